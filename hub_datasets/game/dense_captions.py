"""Dense captions: one timed sentence for every event, including the short ones that auto-text omits."""

from typing import NamedTuple

import numpy as np

from .episode_state import EpisodeState
from .events import Event
from .narration import format_motion
from .rules import FPS, MONSTERS
from .state import DUCK, get_poses

_MIN_STEP_DISTANCE = 0.1  # In cells. A smaller displacement is about one pixel of a 128 px frame.
_CONTACT_DISTANCE = 1.001  # The engine's limit of 1 cell, plus the rounding error of stored positions.


class DenseCaption(NamedTuple):
    """The description of one event.

    Args:
        text: A sentence such as "Mugen collects a coin".
        start: First game frame.
        end: Exclusive last game frame.
        start_seconds: `start` in seconds.
        end_seconds: `end` in seconds.
    """

    text: str
    start: int
    end: int
    start_seconds: float
    end_seconds: float


def caption_event(episode: EpisodeState, event: Event) -> DenseCaption:
    """Describe one event.

    Args:
        episode: A level or clip.
        event: One of its movements or interactions.

    Returns:
        The caption, whose wording is a function of the game state.
    """
    text = f"Mugen {_describe_event(episode, event)}"
    return DenseCaption(text, event.start, event.end, event.start / FPS, event.end / FPS)


def _describe_event(episode: EpisodeState, event: Event) -> str:
    match event.kind:
        case "walk":
            return format_motion(event) if event.horizontal else _describe_short_walk(episode, event)
        case "jump":
            has_ascent = (episode.frames["vy"][event.start : event.end] > 0).any()
            return format_motion(event) if has_ascent else format_motion(event).replace("jumps", "falls", 1)
        case "climb":
            return format_motion(event) if event.vertical else "holds on to a ladder"
        case "die":
            return "is dead"
        case "stomp":
            return f"stomps on a {event.monsters[0]}"
        case "killed":
            return _describe_death(episode, event.start)
    had_shield, has_shield = episode.frames["power_up_mode"][event.start - 1 : event.end]
    if had_shield != has_shield and has_shield == (event.kind == "gem"):
        return f"collects a {event.kind} and {'gains a' if has_shield else 'loses its'} shield"
    return f"collects a {event.kind}"


def _describe_short_walk(episode: EpisodeState, event: Event) -> str:
    """Describe a "walk" whose net displacement is at most half a cell."""
    frames = episode.frames[event.start : event.end]
    displacement = frames["x"][-1] - frames["x"][0]
    if np.ptp(frames["x"]) > 0.5:
        return "walks back and forth"
    if (get_poses(frames) == DUCK).mean() >= 0.5:
        return "crouches"
    if abs(displacement) >= _MIN_STEP_DISTANCE:
        return f"takes a step to the {'right' if displacement > 0 else 'left'}"
    return "stays in place"


def _describe_death(episode: EpisodeState, frame_index: int) -> str:
    """Name the living monster that touches Mugen. `Event.monsters` has the nearest one, even after a death in lava."""
    mugen, monsters = episode.frames[frame_index], episode.monsters[frame_index]
    monsters = monsters[monsters["is_dead"] == 0]
    distances = np.abs(monsters["x"] - mugen["x"]) + np.abs(monsters["y"] - mugen["y"])
    if (distances < _CONTACT_DISTANCE).any():
        return f"is killed by a {MONSTERS[monsters['theme'][distances.argmin()]]}"
    return "is killed"
