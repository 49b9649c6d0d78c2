"""Extraction of timed events and sound triggers from episode state."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from .episode_state import EpisodeState
from .rules import AIR, COIN, CRATE_TILES, DEATH_FRAMES, GEM, LADDER, MAZE_HEIGHT, MAZE_WIDTH, MONSTERS, SOLID_TILES
from .state import FRAMES_PER_STRIDE, POSES, get_poses

MOVEMENTS = ("walk", "jump", "climb", "die")
INTERACTIONS = ("coin", "gem", "stomp", "killed")
_MOVEMENT_OF_POSE = np.array(
    [{"jump": 1, "climb1": 2, "climb2": 2, "hit": 3}.get(pose, 0) for pose in POSES]  # Indices into MOVEMENTS.
)
_EMPTY_TILES = (AIR, COIN, GEM)


class Event(NamedTuple):
    """A movement, which spans frames, or an interaction, which takes one frame. Movements cover every frame.

    Args:
        kind: One of `MOVEMENTS` or `INTERACTIONS`. Standing is a "walk" without a direction, and any fall is a "jump".
        start: First frame.
        end: Exclusive last frame.
        horizontal: "left" or "right" if Mugen moves more than half a cell in that direction.
        vertical: "up" or "down" if Mugen moves more than half a cell in that direction.
        monsters: Names of the monsters that are jumped over, the one that is stomped, or the one that kills Mugen.
        landing: The surface that a jump ends on: "ground", "platform", "crate" or "ladder".
        jumps: Number of consecutive jumps that this event merges.
        shield: Whether the shield is on at `start`, and then after each change.
    """

    kind: str
    start: int
    end: int
    horizontal: str | None = None
    vertical: str | None = None
    monsters: tuple[str, ...] = ()
    landing: str | None = None
    jumps: int = 0
    shield: tuple[bool, ...] = ()


class _MovementRun(NamedTuple):
    """Consecutive frames of one movement. Its displacement is measured from frame `origin` to frame `destination`."""

    kind: str
    start: int
    end: int
    origin: int
    destination: int
    jumps: int


def find_interactions(episode: EpisodeState) -> list[Event]:
    """Find the pickups, stomps and death. They are changes from the previous frame, so frame 0 has none.

    Args:
        episode: A level or clip.

    Returns:
        One-frame events, sorted by start frame.
    """
    frames, monsters = episode.frames, episode.monsters
    events = []
    pickup_counts = frames["eaten"]
    for frame_index in (np.flatnonzero(pickup_counts[1:] > pickup_counts[:-1]) + 1).tolist():
        for x, y in episode.eaten[pickup_counts[frame_index - 1] : pickup_counts[frame_index]]:
            events.append(Event("gem" if episode.maze[y, x] == GEM else "coin", frame_index, frame_index + 1))
    is_dead = monsters["is_dead"]
    for previous_frame, monster_index in np.argwhere(is_dead[1:] > is_dead[:-1]).tolist():
        events.append(
            Event(
                "stomp",
                previous_frame + 1,
                previous_frame + 2,
                monsters=(MONSTERS[monsters["theme"][previous_frame, monster_index]],),
            )
        )
    is_killed = frames["is_killed"]
    for frame_index in (np.flatnonzero(is_killed[1:] > is_killed[:-1]) + 1).tolist():
        events.append(
            Event("killed", frame_index, frame_index + 1, monsters=_find_nearest_monster(episode, frame_index))
        )
    return sorted(events, key=lambda event: event.start)


def find_movements(episode: EpisodeState, start: int, end: int) -> list[Event]:
    """Split a frame range into movements.

    Args:
        episode: A level or clip.
        start: First frame.
        end: Exclusive last frame.

    Returns:
        Consecutive events that cover the range.
    """
    runs = _split_by_pose(episode, start, end)
    heights = episode.frames["y"]

    def is_head_bump(before: _MovementRun, ground: _MovementRun, after: _MovementRun) -> bool:
        return ground.end - ground.start <= 2 and _get_tile_below(episode, ground) in _EMPTY_TILES

    def is_brief_landing(before: _MovementRun, ground: _MovementRun, after: _MovementRun) -> bool:
        is_same_height = all(abs(heights[jump.destination] - heights[jump.origin]) <= 0.5 for jump in (before, after))
        return is_same_height and ground.end - ground.start <= 5

    # A head bump appears as a short walk inside one jump. A short contact with solid ground starts a new jump.
    for should_merge, added_jumps in ((is_head_bump, 0), (is_brief_landing, 1)):
        merged: list[_MovementRun] = []
        for after in runs:
            window = (*merged[-2:], after)
            if [run.kind for run in window] == ["jump", "walk", "jump"] and should_merge(*window):
                jumps = window[0].jumps + after.jumps - 1 + added_jumps
                merged[-2:] = [window[0]._replace(end=after.end, destination=after.destination, jumps=jumps)]
            else:
                merged.append(after)
        runs = merged
    return [_to_event(episode, run) for run in runs]


def find_sound_triggers(frames: np.ndarray) -> dict[str, np.ndarray]:
    """Find the frames that trigger each sound effect.

    Args:
        frames: `FRAME_DTYPE` records of shape `(frame_count,)`.

    Returns:
        A boolean mask of shape `(frame_count,)` for each effect name.
    """
    is_stride_start = frames["time_alive"] % FRAMES_PER_STRIDE == 0
    is_ladder_step = (frames["ladder"] != 0) & is_stride_start
    is_walking = (frames["vx"] != 0) & (frames["vy"] == 0) & (frames["spring"] == 0)
    return {
        "killed": (frames["is_killed"] != 0) & (frames["killed_animation_frame_cnt"] == DEATH_FRAMES),
        "gem": frames["collected_gem"] != 0,
        "coin": frames["collected_coin"] != 0,
        "stomp": frames["killed_monster"] != 0,
        "jump": (frames["vy"] == 0.9) & ~is_ladder_step,
        "bump": frames["bumped_head"] != 0,
        "ladder": is_ladder_step,
        "walk": is_walking & is_stride_start & ~is_ladder_step,
    }


def _split_by_pose(episode: EpisodeState, start: int, end: int) -> list[_MovementRun]:
    movement_ids = _MOVEMENT_OF_POSE[get_poses(episode.frames[start:end])]
    changes = np.flatnonzero(movement_ids[1:] != movement_ids[:-1]) + start + 1
    runs = []
    for run_start, run_end in pairwise([start, *changes.tolist(), end]):
        kind = MOVEMENTS[movement_ids[run_start - start]]
        if kind == "jump":  # Measured from takeoff to landing, which are the frames before and after the run.
            origin, destination, jump_count = max(run_start - 1, 0), min(run_end, end - 1), 1
        else:
            origin, destination, jump_count = run_start, run_end - 1, 0
        runs.append(_MovementRun(kind, run_start, run_end, origin, destination, jump_count))
    return runs


def _to_event(episode: EpisodeState, run: _MovementRun) -> Event:
    origin, destination = episode.frames[run.origin], episode.frames[run.destination]
    dx, dy = destination["x"] - origin["x"], destination["y"] - origin["y"]
    shield = episode.frames["power_up_mode"][run.start : run.end].tolist()
    event = Event(
        run.kind,
        run.start,
        run.end,
        horizontal="right" if dx > 0.5 else "left" if dx < -0.5 else None,
        vertical="up" if dy > 0.5 else "down" if dy < -0.5 else None,
        jumps=run.jumps,
        shield=tuple(bool(current) for previous, current in pairwise([None, *shield]) if current != previous),
    )
    if run.kind == "die":
        return event._replace(monsters=_find_nearest_monster(episode, run.start))
    if run.kind == "jump":
        return event._replace(monsters=_find_jumped_monsters(episode, run), landing=_get_landing_surface(episode, run))
    return event


def _get_tile_below(episode: EpisodeState, run: _MovementRun) -> int:
    frame = episode.frames[run.destination]
    x, row = float(frame["x"]), (round(frame["y"]) - 1) % MAZE_HEIGHT
    tile = episode.maze[row, round(x)]
    if run.kind == "jump" and tile in _EMPTY_TILES:  # Mugen may have landed on the edge of the adjacent cell.
        tile = episode.maze[row, min(2 * int(x) + 1 - round(x), MAZE_WIDTH - 1)]
    return int(tile)


def _get_landing_surface(episode: EpisodeState, jump: _MovementRun) -> str | None:
    tile = _get_tile_below(episode, jump)
    if tile in SOLID_TILES:
        return "ground" if episode.frames["y"][jump.destination] < 1.5 else "platform"
    return "crate" if tile in CRATE_TILES else "ladder" if tile == LADDER else None


def _find_jumped_monsters(episode: EpisodeState, jump: _MovementRun) -> tuple[str, ...]:
    """Return the monsters that pass under Mugen at the takeoff height and are alive at the landing."""
    mugen, monsters = episode.frames[jump.start : jump.end], episode.monsters[jump.start : jump.end]
    is_below = np.rint(monsters["x"]) == np.rint(mugen["x"])[:, None]
    is_below &= np.rint(monsters["y"]) == np.rint(episode.frames["y"][jump.origin])
    monsters_at_landing = episode.monsters[min(jump.end, len(episode) - 1)]
    passed_indices = set(np.nonzero(is_below)[1].tolist())  # The published captions use Python's set order.
    return tuple(
        MONSTERS[monsters_at_landing["theme"][index]]
        for index in passed_indices
        if not monsters_at_landing["is_dead"][index]
    )


def _find_nearest_monster(episode: EpisodeState, frame_index: int) -> tuple[str, ...]:
    """Return the nearest monster's name as a 1-tuple, or `()` if the level has no monsters."""
    mugen, monsters = episode.frames[frame_index], episode.monsters[frame_index]
    squared_distances = (monsters["x"] - mugen["x"]) ** 2 + (monsters["y"] - mugen["y"]) ** 2
    return (MONSTERS[monsters["theme"][squared_distances.argmin()]],) if len(monsters) else ()
