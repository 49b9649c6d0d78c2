"""Seeded paraphrases of an episode's events. Datasets store this generated text separately from manual captions."""

import random
from dataclasses import dataclass, field
from itertools import groupby

from .annotated_episode import AnnotatedEpisode
from .events import INTERACTIONS, Event
from .narration import MIN_NARRATED_FRAMES

_PHRASES = {
    "walk": "walks|walks|runs|runs|moves|heads|goes|hurries|strolls",
    "stay": "stays in place|waits for a moment|shuffles about|barely moves|lingers",
    "jump": "jumps|jumps|hops|leaps",
    "up": "jumps up|hops up|leaps up|jumps",
    "down": "jumps down|drops down|falls|hops down|drops",
    "side": "to the {direction}|to the {direction}|{direction}|towards the {direction}|from {opposite} to {direction}",
    "ladder": "hangs on a ladder|holds on to a ladder|moves on a ladder",
    "ladder up": "climbs up a ladder|climbs a ladder|goes up a ladder|climbs up the ladder|scales a ladder",
    "ladder down": "climbs down a ladder|goes down a ladder|descends a ladder|climbs down the ladder",
    "over": "over|over|across",
    "ground": "to the ground|to the floor|onto the ground",
    "platform": "onto a platform|to a platform|onto a ledge|to another level",
    "crate": "onto a crate|onto a box|to a crate",
    "onto ladder": "onto a ladder|to a ladder",
    "take": "collects|collects|picks up|grabs|gets|gathers|takes",
    "stomp": "kills {monster}|stomps on {monster}|squashes {monster}|flattens {monster}|crushes {monster}|"
    "lands on {monster} and kills it",
    "killed": "is killed by {monster}|gets killed by {monster}|runs into {monster} and dies|"
    "is hit by {monster} and dies|dies after touching {monster}",
    "dead": "is dead|has been killed|lies dead",
    "shield on": "gains a shield|gets a bubble shield|turns on its shield|powers up",
    "shield off": "loses its shield|loses the bubble|turns off its shield",
    "then": ", then |, then | and then |, and |. Then it |. It then |. Next, it |. After that it |. Mugen then ",
}
_PHRASE_CHOICES = {key: phrases.split("|") for key, phrases in _PHRASES.items()}
_COUNT_WORDS = {2: ["two", "2", "a couple of"], 3: ["three", "3", "a few"], 4: ["four", "several", "some"]}
_SHORT_WALK_FRAMES = 15  # Human captions tend to omit a walk this short between two jumps.


@dataclass
class ActionSegment:
    """Consecutive movements that one clause describes, with the interactions during them.

    Args:
        movement: The event that gives the segment's kind, directions and landing surface.
        jump_count: Total number of jumps.
        jumped_monsters: Names of the monsters that are jumped over.
        interactions: The interactions, in frame order.
    """

    movement: Event
    jump_count: int
    jumped_monsters: list[str]
    interactions: list[Event] = field(default_factory=list)


def paraphrase(episode: AnnotatedEpisode, seed: int = 0) -> str:
    """Generate a caption that mentions every coin, gem, stomp and death in order, and no event that did not occur.

    Args:
        episode: A level or clip.
        seed: Selects the wording, together with the episode's level seed and first frame id.

    Returns:
        A caption that starts with "Mugen".
    """
    rng = random.Random(f"{seed} {episode.level_seed} {episode.frames['frame_id'][0]}")
    segments = _merge_events(episode.events, omit_short_walks=rng.random() < 0.6)
    clauses = [describe_segment(segment, episode, rng) for segment in segments]
    return join_clauses(clauses, rng) + rng.choice([".", ".", ".", ""])


def describe_segment(segment: ActionSegment, episode: AnnotatedEpisode, rng: random.Random) -> str:
    """Generate the clause for one segment.

    Args:
        segment: The segment to describe.
        episode: The episode that contains it.
        rng: Selects the wording.

    Returns:
        A clause without a subject, such as "jumps to the left and grabs a coin".
    """
    shield = episode.frames["power_up_mode"]
    motion = _describe_movement(segment, rng)
    results = describe_interactions(segment.interactions, rng)
    pickup_frames = [event.start for event in segment.interactions if event.kind in ("coin", "gem")]
    if pickup_frames and shield[pickup_frames[0] - 1] != shield[pickup_frames[-1]] and rng.random() < 0.5:
        results.append(_sample_phrase("shield on" if shield[pickup_frames[-1]] else "shield off", rng))
    phrases = [motion, *results] if motion else results
    return " and ".join(phrases) if len(phrases) < 3 else ", ".join(phrases[:-1]) + " and " + phrases[-1]


def join_clauses(clauses: list[str], rng: random.Random) -> str:
    """Join clauses with randomly chosen connectives.

    Args:
        clauses: At least one clause without a subject.
        rng: Selects the connectives.

    Returns:
        Text that starts with "Mugen" and has no final punctuation.
    """
    return "Mugen " + clauses[0] + "".join(_sample_phrase("then", rng) + clause for clause in clauses[1:])


def _merge_events(events: list[Event], omit_short_walks: bool) -> list[ActionSegment]:
    """Group `events` into segments. If every movement is filtered out, return one segment for the longest."""
    interactions = [event for event in events if event.kind in INTERACTIONS]
    movements = [event for event in events if event.kind not in INTERACTIONS]
    segments: list[ActionSegment] = []
    for movement in movements:
        overlapping = [event for event in interactions if movement.start <= event.start < movement.end]
        length = movement.end - movement.start
        if length < MIN_NARRATED_FRAMES and segments and movement.kind != "die":
            segments[-1].interactions += overlapping
            continue
        is_filler = (
            movement.kind == "walk" and omit_short_walks and (length < _SHORT_WALK_FRAMES or not movement.horizontal)
        )
        if not overlapping and (length < MIN_NARRATED_FRAMES or is_filler):
            continue
        if not (segments and is_same_action(segments[-1].movement, movement)):
            segments.append(ActionSegment(movement, jump_count=0, jumped_monsters=[]))
        segments[-1].movement = movement
        segments[-1].jump_count += movement.jumps
        segments[-1].jumped_monsters += movement.monsters
        segments[-1].interactions += overlapping
    main_movement = max(movements, key=lambda event: event.end - event.start)
    return segments or [ActionSegment(main_movement, main_movement.jumps, list(main_movement.monsters))]


def is_same_action(before: Event, after: Event) -> bool:
    """Return whether one movement continues another.

    Args:
        before: The first movement.
        after: The second movement.

    Returns:
        True if their kinds and directions are equal.
    """
    return (before.kind, before.horizontal, before.vertical) == (after.kind, after.horizontal, after.vertical)


def _sample_phrase(key: str, rng: random.Random, **fields: str) -> str:
    return rng.choice(_PHRASE_CHOICES[key]).format(**fields)


def _sample_quantity(count: int, noun: str, rng: random.Random) -> str:
    return f"a {noun}" if count == 1 else f"{rng.choice(_COUNT_WORDS.get(count, ['several', 'many']))} {noun}s"


def _describe_movement(segment: ActionSegment, rng: random.Random) -> str:
    movement = segment.movement
    if movement.kind == "die":  # The "killed" interaction describes the death, if the clip contains it.
        return "" if any(event.kind == "killed" for event in segment.interactions) else _sample_phrase("dead", rng)
    if movement.kind == "climb":
        return _sample_phrase(f"ladder {movement.vertical}" if movement.vertical else "ladder", rng)
    opposite = "left" if movement.horizontal == "right" else "right"
    direction_phrase = movement.horizontal and _sample_phrase(
        "side", rng, direction=movement.horizontal, opposite=opposite
    )
    if movement.kind == "walk":
        return f"{_sample_phrase('walk', rng)} {direction_phrase}" if direction_phrase else _sample_phrase("stay", rng)
    words = [_sample_phrase(movement.vertical or "jump", rng)]
    if segment.jump_count > 1:
        words.append("twice" if segment.jump_count == 2 else _sample_quantity(segment.jump_count, "time", rng))
    if direction_phrase:
        words.append(direction_phrase)
    if segment.jumped_monsters:
        words.append(f"{_sample_phrase('over', rng)} a " + " and a ".join(dict.fromkeys(segment.jumped_monsters)))
    if movement.landing and movement.vertical and (words[0] == "jumps" or rng.random() < 0.8):
        words.append(_sample_phrase("onto ladder" if movement.landing == "ladder" else movement.landing, rng))
    return " ".join(words)


def describe_interactions(interactions: list[Event], rng: random.Random) -> list[str]:
    """Generate phrases for interactions.

    Args:
        interactions: Interactions in frame order.
        rng: Selects the wording.

    Returns:
        One phrase for each stomp, each death, and each run of consecutive coins or gems.
    """
    phrases = []
    for kind, group in groupby(interactions, key=lambda event: event.kind):
        if kind in ("coin", "gem"):
            phrases.append(f"{_sample_phrase('take', rng)} {_sample_quantity(len(list(group)), kind, rng)}")
        else:
            phrases += [_sample_phrase(kind, rng, monster=f"a {(*event.monsters, 'monster')[0]}") for event in group]
    return phrases
