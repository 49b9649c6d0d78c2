"""Segmentation of a level into a story: contiguous sentences whose boundaries are changes of action."""

import random
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from .annotated_episode import AnnotatedEpisode
from .events import INTERACTIONS, Event
from .paraphrase import ActionSegment, describe_segment, is_same_action, join_clauses
from .rules import THEMES

BACKGROUND_DESCRIPTIONS = {
    "snow": "In the background there is snow, under a pale sky.",
    "space": "In the background there is space, with a dark sky.",
}
_MIN_SEGMENT_FRAMES = 9  # A shorter movement is merged into the previous segment.
_MIN_SENTENCE_FRAMES = 15
_MIN_FIRST_SENTENCE_FRAMES = 45  # StoryBench's minimum of 1.5 seconds.
_MIN_SPEED = 0.03  # In cells per frame. Slower movement counts as standing.


class Sentence(NamedTuple):
    """One sentence of a story.

    Args:
        text: The sentence, with a final period.
        start: First frame.
        end: Exclusive last frame.
        labels: Sorted labels such as "action/jump" and "monster/bee".
    """

    text: str
    start: int
    end: int
    labels: list[str]


class _FirstChoiceRandom(random.Random):
    """A deterministic `Random` that always selects the first phrase."""

    def choice(self, choices: Any) -> Any:
        return choices[0]

    def random(self) -> float:
        return 0.0


def describe_background(episode: AnnotatedEpisode) -> str:
    """Return the background description of a story.

    Args:
        episode: A level or clip.

    Returns:
        The fixed sentence for the episode's theme.
    """
    return BACKGROUND_DESCRIPTIONS[THEMES[episode.theme]]


def segment_story(episode: AnnotatedEpisode, wording_seed: int | None = None) -> list[Sentence]:
    """Split an episode into timed sentences.

    Args:
        episode: A level or clip.
        wording_seed: Seed of the paraphraser, or None for a fixed wording. It does not affect the frame ranges.

    Returns:
        Contiguous sentences that cover the episode, or an empty list if it has no action segment.
    """
    rng = _FirstChoiceRandom() if wording_seed is None else random.Random(f"{wording_seed} {episode.level_seed}")
    groups: list[list[ActionSegment]] = []
    for segment in find_action_segments(episode):
        min_frames = _MIN_FIRST_SENTENCE_FRAMES if len(groups) == 1 else _MIN_SENTENCE_FRAMES
        is_near_end = len(episode) - segment.movement.start < _MIN_SENTENCE_FRAMES
        if groups and (_count_frames(groups[-1]) < min_frames or is_near_end):
            groups[-1].append(segment)
        else:
            groups.append([segment])
    sentences = []
    for segments in groups:
        clauses = [describe_segment(segment, episode, rng) for segment in segments]
        text = join_clauses(clauses, rng) + "."
        labels = sorted({label for segment in segments for label in _list_labels(segment)})
        sentences.append(Sentence(text, start=segments[0].movement.start, end=segments[-1].movement.end, labels=labels))
    return sentences


def _count_frames(segments: list[ActionSegment]) -> int:
    return segments[-1].movement.end - segments[0].movement.start


def find_action_segments(episode: AnnotatedEpisode, min_frames: int = _MIN_SEGMENT_FRAMES) -> list[ActionSegment]:
    """Split an episode into segments of constant action and direction.

    Args:
        episode: A level or clip.
        min_frames: A shorter movement is merged into an adjacent segment, unless it is a death or a jump that changes
            Mugen's height.

    Returns:
        Contiguous segments that cover the episode, or an empty list if every movement is too short.
    """
    movements = [event for event in episode.events if event.kind not in INTERACTIONS]
    segments: list[ActionSegment] = []
    for submovement in (submovement for movement in movements for submovement in _split_at_turns(episode, movement)):
        if (
            submovement.end - submovement.start < min_frames
            and submovement.kind != "die"
            and not _is_vertical_jump(submovement)
        ):
            if segments:
                segments[-1].movement = segments[-1].movement._replace(end=submovement.end)
            continue
        if segments and is_same_action(segments[-1].movement, submovement):
            segments[-1].movement = submovement._replace(start=segments[-1].movement.start)
        else:
            movement = submovement if segments else submovement._replace(start=0)
            segments.append(ActionSegment(movement, jump_count=0, jumped_monsters=[]))
        segments[-1].jump_count += submovement.jumps
        segments[-1].jumped_monsters += submovement.monsters if submovement.kind == "jump" else ()
    interactions = [event for event in episode.events if event.kind in INTERACTIONS]
    for segment in segments:
        segment.interactions = [
            event for event in interactions if segment.movement.start <= event.start < segment.movement.end
        ]
    return segments


def _is_vertical_jump(submovement: Event) -> bool:
    return submovement.kind == "jump" and submovement.vertical is not None


def _split_at_turns(episode: AnnotatedEpisode, movement: Event) -> list[Event]:
    """Split a walk or climb wherever Mugen stops or reverses. An `Event` records only the net displacement."""
    if movement.kind not in ("walk", "climb"):
        return [movement]
    if movement.kind == "walk":
        axis, field, direction_names = "x", "horizontal", ("left", "right")
    else:
        axis, field, direction_names = "y", "vertical", ("down", "up")
    positions = episode.frames[axis]
    velocities = np.diff(positions, prepend=positions[0])[movement.start : movement.end]
    signs = np.sign(velocities) * (np.abs(velocities) > _MIN_SPEED)
    submovements, start = [], movement.start
    for sign, run in groupby(signs.tolist()):
        end = start + len(list(run))
        directions: dict[str, Any] = {"horizontal": None, "vertical": None}
        if sign:
            directions[field] = direction_names[sign > 0]
        submovements.append(movement._replace(start=start, end=end, **directions))
        start = end
    return submovements


def get_action_name(movement: Event) -> str:
    """Return the action of a movement.

    Args:
        movement: A movement event.

    Returns:
        `movement.kind`, except "stand" for a walk and "hang" for a climb that have no direction.
    """
    is_moving = movement.horizontal or movement.vertical
    return movement.kind if is_moving else {"walk": "stand", "climb": "hang"}.get(movement.kind, movement.kind)


def _list_labels(segment: ActionSegment) -> list[str]:
    movement = segment.movement
    directions = [
        direction for direction in (movement.horizontal, movement.vertical) if direction and movement.kind != "die"
    ]
    monsters = [*segment.jumped_monsters, *(monster for event in segment.interactions for monster in event.monsters)]
    return [
        f"action/{get_action_name(movement)}",
        *(f"direction/{direction}" for direction in directions),
        *(f"monster/{monster}" for monster in monsters),
        *(f"interaction/{event.kind}" for event in segment.interactions),
    ]
