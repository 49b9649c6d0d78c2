"""The prompts for scoring the starters. They are model-written."""

from itertools import product

from mugen_story.hub_datasets.game.rules import MONSTERS

DIRECTIONS = ("left", "right")
TEMPLATE_PROMPTS = [
    (f"Mugen {action} to the {direction}{result}", direction)
    for action, result in (("walks", ""), ("jumps", ""), ("jumps a few times", ""), ("walks", " and collects a coin"))
    for direction in DIRECTIONS
]
# Each has a verb, and most have a sentence structure, that no training prompt has.
_FREE_FORM_TEMPLATES = (
    "Mugen trots {}",
    "MUGEN SCAMPERS OFF TO THE {}!!",
    "our kitty ambles along, heading {} the whole time",
    "To the {} he scurries.",
    "Watch Mugen zoom {}wards across the level",
    "mugen sneaks toward the {} edge of the screen",
    "The protagonist waddles in the {} direction.",
    "Show me Mugen darting {}",
    "a small animal tiptoes to its {}",
    "Mugen, bored, saunters {}-hand side",
    "Mugen flees to the far {}",
    "gallop {}, Mugen",
    "I want a clip in which the avatar treks {}.",
    "Mugen somersaults to the {}",
    "Facing {}, Mugen plods onward",
)
FREE_FORM_PROMPTS = [
    (text.format(direction.upper() if text.isupper() else direction), direction)
    for text, direction in product(_FREE_FORM_TEMPLATES, DIRECTIONS)
]
EVENT_PROMPTS = {
    "coin": ["Mugen collects a coin", "Mugen walks to the left and collects a few coins"],
    "gem": ["Mugen collects a gem", "Mugen jumps to the right and collects a gem"],
    "ladder": ["Mugen climbs up on a ladder", "Mugen climbs down on a ladder"],
    "jump over": [f"Mugen jumps over a {name}" for name in MONSTERS],
    "kill": [f"Mugen kills a {name}" for name in ("snail", "worm", "face")],
    "death": [f"Mugen is killed by a {name}" for name in MONSTERS],
}
STORY_STEPS = [
    *(f"Mugen {verb} to the {direction}." for verb in ("walks", "runs", "jumps") for direction in DIRECTIONS),
    "Mugen climbs up a ladder.",
    "Mugen climbs down a ladder.",
    "Mugen collects a coin.",
    "Mugen collects a gem.",
    "Mugen jumps over a slime.",
    "Mugen stomps on a snail.",
    "Mugen jumps up onto a platform.",
    "Mugen stays in place.",
]
