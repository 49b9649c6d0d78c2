"""Sampling of training prompts that resemble user input: partial summaries, with synonyms, other tenses and typos.

Every event that a prompt mentions occurs in its clip, and a death is always mentioned.
"""

import random
import re
from dataclasses import replace

from .annotated_episode import AnnotatedEpisode
from .encounters import Encounter
from .narration import narrate_events
from .paraphrase import ActionSegment, describe_interactions, describe_segment, join_clauses, paraphrase
from .rules import MONSTERS, THEMES
from .story_segmentation import BACKGROUND_DESCRIPTIONS, find_action_segments, get_action_name
from .text_augmentation import augment_text

_LOCATION_PHRASES = {
    "snow": "in the snow|in a snowy world|on a snowy day|in winter|among the mountains|on the ice|under a blue sky",
    "space": "in space|in outer space|at night|on a planet|under the stars|on the moon|in the dark|under a dark sky",
}
_SCENE_PHRASES = {
    "snow": "snow|Snow|snowy|a snowy landscape|snowy mountains|winter|ice|a winter day|daytime|mountains",
    "space": "space|Space|outer space|night|a starry night|a purple planet|the moon|stars|a dark sky|planets",
}
_NEARBY_PHRASES = (
    "near a {}|past a {}|next to a {}|by a {}|and sees a {}|and meets a {}|and avoids a {}|with a {} nearby"
)
_DIRECTION_PATTERN = re.compile(r" ((to|towards) the |from \w+ to )?(left|right)\b")
_SALIENCE = {"coin": 0.5, "gem": 2, "stomp": 4, "killed": 4, "jump": 0.5, "climb": 2}
# The fraction of a clip that these actions must cover to be salient without an interaction.
_MIN_DURATION_FRACTION = {"walk": 0.45, "stand": 0.75, "hang": 0.4}
# A prompt names a direction only if the distance in the opposite one is at most this fraction of the distance in it.
_MAX_BACKTRACKING_RATIO = 0.2


def sample_scene_prompt(theme: int, rng: random.Random) -> str:
    """Sample a prompt that describes only the setting.

    Args:
        theme: Index into `THEMES`.
        rng: Selects the wording.

    Returns:
        A prompt such as "in the snow".
    """
    name = THEMES[theme]
    phrases = [
        *_SCENE_PHRASES[name].split("|"),
        *_LOCATION_PHRASES[name].split("|"),
        *[BACKGROUND_DESCRIPTIONS[name]] * 3,
    ]
    return rng.choice(phrases)


def sample_prompt(episode: AnnotatedEpisode, encounters: list[Encounter], rng: random.Random) -> str:
    """Sample a prompt for a clip: its auto-text, a paraphrase or a summary. The last two are randomly augmented.

    Args:
        episode: The clip.
        encounters: The clip's encounters. The prompt may mention the monster of one "near" encounter.
        rng: Source of all random choices.

    Returns:
        The prompt.
    """
    style = rng.random()
    if style < 0.12:
        return episode.describe()
    text = _sample_summary(episode, rng) if style > 0.35 else None
    if not text:
        text = paraphrase(episode, rng.getrandbits(32)).rstrip(".")
    near_encounters = [encounter for encounter in encounters if encounter.kind == "near"]
    if near_encounters and rng.random() < 0.4:
        name = MONSTERS[episode.monsters["theme"][0, rng.choice(near_encounters).monster_index]]
        text += " " + rng.choice(_NEARBY_PHRASES.split("|")).format(name)
    if rng.random() < 0.15:
        location = rng.choice(_LOCATION_PHRASES[THEMES[episode.theme]].split("|"))
        text = f"{text} {location}" if rng.random() < 0.7 else f"{location}, {text}"
    return augment_text(text, rng) if rng.random() < 0.65 else text + rng.choice(["", "."])


def _sample_summary(episode: AnnotatedEpisode, rng: random.Random) -> str | None:
    """Describe a few segments, sampled by salience, with a subset of their details. Return None if none is salient."""
    segments = find_action_segments(episode)
    candidates = [index for index, segment in enumerate(segments) if _compute_salience(segment, len(episode))]
    if not candidates:
        return None
    weights = [_compute_salience(segments[index], len(episode)) for index in candidates]
    selected = set(rng.choices(candidates, weights, k=rng.choice([1, 1, 1, 2, 2, 4])))
    selected |= {index for index, segment in enumerate(segments) if segment.movement.kind == "die"}
    if min(selected) and rng.random() < 0.25:  # Include the segment that leads up to the first one.
        selected.add(min(selected) - 1)
    x = episode.frames["x"]
    omitted_distance = {"left": 0.0, "right": 0.0, None: 0.0}
    for movement in (segment.movement for index, segment in enumerate(segments) if index not in selected):
        omitted_distance[movement.horizontal] += abs(x[movement.end - 1] - x[movement.start])
    clauses = []
    for segment in (segments[index] for index in sorted(selected)):
        direction = segment.movement.horizontal
        opposite = "left" if direction == "right" else "right"
        distance = abs(x[segment.movement.end - 1] - x[segment.movement.start])
        total_distance = distance + omitted_distance[direction]
        is_main_direction = omitted_distance[opposite] <= _MAX_BACKTRACKING_RATIO * total_distance
        include_direction = is_main_direction and rng.random() < 0.8
        clauses.append(_describe_partially(segment, episode, include_direction, rng))
    return join_clauses(clauses, rng)


def _compute_salience(segment: ActionSegment, frame_count: int) -> float:
    movement, action = segment.movement, get_action_name(segment.movement)
    duration_fraction = (movement.end - movement.start) / frame_count
    interaction_kinds = {event.kind for event in segment.interactions}
    movement_salience = 0.0
    if duration_fraction >= _MIN_DURATION_FRACTION.get(action, 0):
        movement_salience = 3 * duration_fraction + _SALIENCE.get(action, 0)
    return movement_salience + sum(_SALIENCE[kind] for kind in interaction_kinds) + 4 * bool(segment.jumped_monsters)


def _describe_partially(
    segment: ActionSegment, episode: AnnotatedEpisode, include_direction: bool, rng: random.Random
) -> str:
    is_omitted = {
        "coin": rng.random() < 0.35 and get_action_name(segment.movement) != "stand",
        "gem": rng.random() < 0.1,
    }
    interactions = [event for event in segment.interactions if not is_omitted.get(event.kind)]
    if interactions and not segment.jumped_monsters and rng.random() < 0.4:
        return " and ".join(describe_interactions(interactions, rng))
    movement = segment.movement._replace(landing=None) if rng.random() < 0.5 else segment.movement
    if movement.kind == "jump" and (segment.jumped_monsters or interactions) and rng.random() < 0.6:
        movement = movement._replace(vertical=None)
        include_direction = include_direction and rng.random() < 0.5
    jump_count = segment.jump_count if rng.random() < 0.7 else 1
    segment = replace(segment, movement=movement, interactions=interactions, jump_count=jump_count)
    if rng.random() < 0.3 and movement.end - movement.start >= 6:
        monsters = tuple(segment.jumped_monsters) or movement.monsters
        narrated = movement._replace(monsters=monsters, jumps=segment.jump_count, shield=(False,))
        clause = narrate_events([narrated], interactions).removeprefix("Mugen ")
    else:
        clause = describe_segment(segment, episode, rng)
    return clause if include_direction else _DIRECTION_PATTERN.sub("", clause)
