"""`TimedEvent`, with ground-truth extraction, cropping, matching and captioning of event lists."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.events import Event
from mugen_story.hub_datasets.game.frame_labels import ACTIONS, MIN_MOVEMENT_FRAMES, find_point_events
from mugen_story.hub_datasets.game.narration import narrate_events
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.hub_datasets.game.story_segmentation import find_action_segments, get_action_name

MIN_SCORED_DURATION = 0.4  # seconds: two frames at 5 fps


class TimedEvent(NamedTuple):
    """A movement, which has a duration, or a point event, for which `start == end`.

    Args:
        kind: For a movement: stand, walk, jump, climb, hang or die. For a point event: coin, gem, stomp, killed, over
            or takeoff.
        start: Start time in seconds.
        end: End time in seconds.
        horizontal: "left", "right" or None.
        vertical: "up", "down" or None.
        monster: Name of the monster involved, or None.
    """

    kind: str
    start: float
    end: float
    horizontal: str | None = None
    vertical: str | None = None
    monster: str | None = None

    @property
    def is_movement(self) -> bool:
        """Whether this is a movement rather than a point event."""
        return self.kind in ACTIONS

    @property
    def label(self) -> tuple[str | None, ...]:
        """All fields except the times: `(kind, horizontal, vertical, monster)`."""
        return self.kind, self.horizontal, self.vertical, self.monster


def extract_timed_events(episode: Episode) -> list[TimedEvent]:
    """Extract the ground-truth events from the game state.

    Movements are segmented as in the engine's stories, but include the brief ones that stories omit.

    Args:
        episode: The episode.

    Returns:
        Movements and point events, sorted by start time.
    """
    events = []
    for movement in (segment.movement for segment in find_action_segments(episode, MIN_MOVEMENT_FRAMES)):
        directions = () if movement.kind == "die" else (movement.horizontal, movement.vertical)
        events.append(TimedEvent(get_action_name(movement), movement.start / FPS, movement.end / FPS, *directions))
    for event in find_point_events(episode):
        monster = event.monsters[0] if event.monsters else None
        events.append(TimedEvent(event.kind, event.start / FPS, event.start / FPS, monster=monster))
    return sorted(events, key=lambda event: event.start)


def crop_events(events: Sequence[TimedEvent], start: float, end: float) -> list[TimedEvent]:
    """Restrict events to a time span.

    Args:
        events: The events.
        start: Start of the span in seconds.
        end: End of the span in seconds.

    Returns:
        The events that overlap the span, clipped to it, with times relative to `start`.
    """

    def is_overlapping(event: TimedEvent) -> bool:
        if event.is_movement:
            return min(event.end, end) - max(event.start, start) > 1e-6
        return start <= event.start <= end

    return [
        event._replace(start=max(event.start, start) - start, end=min(event.end, end) - start)
        for event in events
        if is_overlapping(event)
    ]


def count_event_matches(predicted: Sequence[TimedEvent], reference: Sequence[TimedEvent], fps: float) -> np.ndarray:
    """Count the terms of precision and recall.

    Two events match if they have the same `label` and are at most one frame apart. Takeoffs, which are part of a jump,
    and movements under `MIN_SCORED_DURATION` can be matched against, but are not counted.

    Args:
        predicted: Detected events.
        reference: Ground-truth events.
        fps: Frame rate, which sets the time tolerance.

    Returns:
        Integer array `[matched predicted, all predicted, matched reference, all reference]`.
    """

    def count_matched(queries: Sequence[TimedEvent], candidates: Sequence[TimedEvent]) -> list[int]:
        scored = [
            event
            for event in queries
            if event.kind != "takeoff"
            and (not event.is_movement or event.end - event.start >= MIN_SCORED_DURATION - 1e-6)
        ]
        is_matched = (
            any(
                candidate.label == event.label
                and max(event.start - candidate.end, candidate.start - event.end) <= 1 / fps
                for candidate in candidates
            )
            for event in scored
        )
        return [sum(is_matched), len(scored)]

    return np.array(count_matched(predicted, reference) + count_matched(reference, predicted))


def compute_f1(counts: np.ndarray) -> float:
    """Compute the micro-averaged F1 score.

    Args:
        counts: Stacked outputs of `count_event_matches`, of shape `(video_count, 4)`.

    Returns:
        The score, in [0, 1].
    """
    matched_predicted, predicted_count, matched_reference, reference_count = counts.sum(0)
    precision, recall = matched_predicted / max(predicted_count, 1), matched_reference / max(reference_count, 1)
    return float(2 * precision * recall / (precision + recall)) if matched_predicted or matched_reference else 0.0


def describe_events(events: Sequence[TimedEvent]) -> str:
    """Caption events with the grammar of MUGEN's auto-text, omitting the surface that a jump lands on.

    Args:
        events: Events in time order.

    Returns:
        The caption.
    """
    movements, interactions = [], []
    for event in events:
        start, end = round(event.start * FPS), round(event.end * FPS)
        if not event.is_movement:
            interactions.append(Event(event.kind, start, start + 1, monsters=(event.monster,) if event.monster else ()))
            continue
        # The point event "killed" may slightly precede its "die" movement.
        window_start = event.start - 0.2 if event.kind == "die" else event.start
        monster_event_kind = {"die": "killed", "jump": "over"}.get(event.kind)
        monsters = [
            other.monster
            for other in events
            if other.kind == monster_event_kind and window_start <= other.start < event.end
        ]
        kind = {"stand": "walk", "hang": "climb"}.get(event.kind, event.kind)
        movements.append(
            Event(kind, start, end, event.horizontal, event.vertical, tuple(filter(None, monsters)), shield=(False,))
        )
    return narrate_events(movements, interactions)
