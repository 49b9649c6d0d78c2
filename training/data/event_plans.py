"""Event plans: Mugen's motion, plus the next monster and the next item that Mugen interacts with.

With them, a generator maps "jumps over a frog" to the frog's position in every frame before it generates pixels.
"""

from collections.abc import Sequence
from math import inf
from typing import Any, NamedTuple

import numpy as np

from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.rules import FPS, MAZE_HEIGHT, MONSTERS

from .plan_labels import WINDOW_PLAN_SIZES, create_window_plan

_ENCOUNTER_TYPES = (None, "near", "over", "stomp", "killed", "stomped")
_ITEM_TYPES = (None, "coin", "gem", "climb up", "climb down")
_PHASE_COUNT = 11  # one for each pixel of a tile, at 128 px
_MAX_OFFSET = 14  # in half cells from Mugen; beyond 12 is out of view
_OFFSET_COUNT = 2 + 2 * _MAX_OFFSET
_ENCOUNTER_TAIL_FRAMES = 8  # a monster remains the target for this long after its encounter
_MIN_CLIMB_FRAMES = 6
EVENT_PLAN_SIZES = [
    *WINDOW_PLAN_SIZES,  # the camera's movement in pixels, and Mugen's height and pose
    _PHASE_COUNT,  # the camera's position within a tile
    *(
        len(_ENCOUNTER_TYPES),
        1 + len(MONSTERS),
        _OFFSET_COUNT,
        1 + 2 * MAZE_HEIGHT,
    ),  # encounter, species, offset and height
    *(len(_ITEM_TYPES), _OFFSET_COUNT, 1 + MAZE_HEIGHT),  # item type, offset and height
    6,  # the item collected since the previous frame (none, coin or gem), plus 3 with the shield on
]


class Target(NamedTuple):
    """A monster or an item that Mugen interacts with.

    Args:
        kind: One of `_ENCOUNTER_TYPES` or `_ITEM_TYPES`.
        start: The game frame at which the interaction begins.
        end: The last game frame at which the object is a target.
        monster_index: The monster's index in the episode, or None for an item.
        cell: An item's `(x, y)`. For a ladder, the cell at which the climb ends.
    """

    kind: str
    start: int
    end: float
    monster_index: int | None = None
    cell: tuple[int, int] = (0, 0)


def find_targets(episode: Episode) -> list[Target]:
    """Find an episode's interactions with monsters and items.

    Args:
        episode: The game state.

    Returns:
        Targets by descending priority: in order of time, with encounters of the type "near" last.
    """
    frames = episode.frames
    targets = [
        Target(kind, frame_index, inf if kind == "killed" else frame_index + _ENCOUNTER_TAIL_FRAMES, monster_index)
        for kind, frame_index, monster_index in find_encounters(episode)
    ]
    for event in episode.events:
        if event.kind in ("coin", "gem"):
            x, y = episode.eaten[frames["eaten"][event.start] - 1].tolist()
            targets.append(Target(event.kind, event.start, event.start - 1, cell=(x, y)))
        elif event.kind == "climb" and event.vertical and event.end - event.start >= _MIN_CLIMB_FRAMES:
            cell = round(frames["x"][(event.start + event.end) // 2]), round(frames["y"][event.end - 1])
            targets.append(Target(f"climb {event.vertical}", event.start, event.end - 1, cell=cell))
    return sorted(targets, key=lambda target: (target.kind == "near", target.start))


def select_targets(targets: Sequence[Target], first_frame: float, last_frame: float) -> list[Target]:
    """Filter targets by time.

    Args:
        targets: From `find_targets`.
        first_frame: The first game frame of the range.
        last_frame: The last game frame of the range, inclusive.

    Returns:
        The targets that overlap the range, in their original order.
    """
    return [target for target in targets if target.end >= first_frame and target.start <= last_frame]


def create_event_plan(
    episode: Episode, frame_indices: np.ndarray, targets: Sequence[Target], frame_size: int
) -> np.ndarray:
    """Label frames with the fields of `EVENT_PLAN_SIZES`. A field without a target is 0.

    Args:
        episode: The game state.
        frame_indices: `(frames,)`, ascending indices of game frames.
        targets: From `find_targets`, limited to those that the text covers.
        frame_size: The longer edge of a video frame, in pixels.

    Returns:
        uint8 `(frames, 12)`.
    """
    frames = episode.frames[frame_indices]
    monster_fields, item_fields = np.zeros((len(frame_indices), 4)), np.zeros((len(frame_indices), 3))

    def quantize_offset(x: np.ndarray | int) -> np.ndarray:
        return np.rint(2 * (x - frames["x"])).clip(-_MAX_OFFSET, _MAX_OFFSET) + _MAX_OFFSET + 1

    for target in reversed(targets):  # a target of higher priority overwrites the others
        is_active = frame_indices <= target.end
        if target.monster_index is None:
            x, y = target.cell
            fields = np.broadcast_arrays(_ITEM_TYPES.index(target.kind), quantize_offset(x), y + 1)
            item_fields[is_active] = np.stack(fields, 1)[is_active]
        else:
            monster = episode.monsters[frame_indices, target.monster_index]
            kind = np.where(monster["is_dead"], _ENCOUNTER_TYPES.index("stomped"), _ENCOUNTER_TYPES.index(target.kind))
            height = np.rint(2 * monster["y"]).clip(0, 2 * MAZE_HEIGHT - 1) + 1
            fields = kind, monster["theme"] + 1, quantize_offset(monster["x"]), height
            monster_fields[is_active] = np.stack(fields, 1)[is_active]

    def detect_pickups(field_name: str) -> np.ndarray:
        totals = episode.frames[field_name].cumsum()[frame_indices]
        return np.diff(totals, prepend=totals[0]) > 0

    has_new_coin, has_new_gem = detect_pickups("collected_coin"), detect_pickups("collected_gem")
    status = np.where(has_new_gem, 2, has_new_coin) + 3 * (frames["power_up_mode"] != 0)
    phase = np.rint(frames["x"] * _PHASE_COUNT) % _PHASE_COUNT
    motion = create_window_plan(episode, frame_indices, frame_size)
    return np.column_stack([motion, phase, monster_fields, item_fields, status]).astype(np.uint8)


def create_window_event_plans(
    windows: Sequence[Any], *, fps: float, context_frames: int, frame_size: int
) -> list[np.ndarray]:
    """Apply `create_event_plan` to windows, each with the targets that overlap its sentence.

    Args:
        windows: `Window`s with game state.
        fps: Their frame rate.
        context_frames: The number of frames before a window's new frames.
        frame_size: The longer edge of a video frame, in pixels.

    Returns:
        For each window, uint8 `(frames, 12)`.
    """
    frame_stride = FPS / fps
    targets_by_episode: dict[int, list[Target]] = {}  # several windows may share an episode
    plans = []
    for window in windows:
        episode, frame_indices = window.state
        if id(episode) not in targets_by_episode:
            targets_by_episode[id(episode)] = find_targets(episode)
        elapsed_frames, remaining_frames = window.timing
        first_new_frame = frame_indices[context_frames]
        targets = select_targets(
            targets_by_episode[id(episode)],
            first_frame=first_new_frame - (elapsed_frames + 1) * frame_stride,
            last_frame=first_new_frame + (remaining_frames - 1) * frame_stride + 1,
        )
        plans.append(create_event_plan(episode, frame_indices, targets, frame_size))
    return plans
