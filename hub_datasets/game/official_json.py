"""Parsing and serialization of the MUGEN release's level and clip JSON."""

import reprlib
from operator import itemgetter
from typing import Any

import numpy as np
import orjson

from mugen_story.errors import MugenStoryError, check_count

from .episode_state import EpisodeState
from .level import check_maze, maze_to_rows, rows_to_maze
from .packing import round_to_json_precision
from .rules import AIR, COIN, MAZE_HEIGHT, MAZE_WIDTH, PARALLAX, SPECIES
from .state import (
    FRAME_DTYPE,
    FRAME_FLOATS,
    FRAMES_PER_STRIDE,
    MAX_FRAMES,
    MAX_MONSTERS,
    MONSTER_DTYPE,
    MONSTER_FLAGS,
    MONSTER_FLOATS,
    MONSTER_INTEGERS,
    MUGEN_COUNTERS,
    MUGEN_FLAGS,
    POSES,
    get_poses,
    is_in_second_pose,
)

_CONSTANT_FIELDS = {
    "bgzoom": PARALLAX,
    "agent_theme_n": 0,
    "background_themes": [
        "backgrounds/background-2/airadventurelevel4.png",
        "backgrounds/spacebackgrounds-0/milky_way_01.png",
    ],
    "ground_themes": ["Snow", "Planet"],
    "agent_themes": ["Yellow"],
    "monster_names": {
        gait: [species.official_name for species in SPECIES if species.gait == gait]
        for gait in ("ground", "flying", "walking")
    },
    "video_res": 1024,
    "maze_w": MAZE_WIDTH,
    "maze_h": MAZE_HEIGHT,
}
_get_agent_floats = itemgetter(*FRAME_FLOATS)
_get_agent_integers = itemgetter(*MUGEN_COUNTERS, *MUGEN_FLAGS)
_get_monster_values = itemgetter(*MONSTER_FLOATS, *MONSTER_INTEGERS)


def parse_episode(content: bytes) -> dict[str, Any]:
    """Parse an official level or clip.

    Args:
        content: UTF-8 JSON, optionally with a byte order mark.

    Returns:
        The keyword arguments of `EpisodeState`.

    Raises:
        MugenStoryError: If the JSON is malformed, or a field is missing or invalid.
    """
    try:
        return _parse_game(orjson.loads(content.decode("utf-8-sig")))
    except MugenStoryError:
        raise
    except (orjson.JSONDecodeError, UnicodeDecodeError) as error:
        raise MugenStoryError(f"It is not valid UTF-8 JSON ({error}). Download or save it again.") from None
    except KeyError as error:
        raise MugenStoryError(f"The field {error} is missing. Pass a complete MUGEN level or clip file.") from None
    except (TypeError, ValueError, IndexError, OverflowError, RecursionError) as error:
        raise MugenStoryError(
            f"A field has an invalid type or value ({error!s:.200}). Pass a MUGEN level or clip file."
        ) from None


def _parse_game(game: dict[str, Any]) -> dict[str, Any]:
    check_maze(game["maze"])
    json_frames = game["frames"]
    check_count("The number of frames", len(json_frames), 1, MAX_FRAMES)
    monster_count, eaten = len(json_frames[0]["monsters"]), json_frames[-1]["coins_eaten"]
    check_count("The number of monsters", monster_count, 0, MAX_MONSTERS)
    for index, frame in enumerate(json_frames):
        if len(frame["monsters"]) != monster_count or frame["coins_eaten"] != eaten[: len(frame["coins_eaten"])]:
            raise MugenStoryError(
                f"Frame {index} has `monsters` or `coins_eaten` that are inconsistent with the other frames. "
                "Pass the frames of one level."
            )

    frames = np.array([_parse_frame(frame) for frame in json_frames], FRAME_DTYPE)
    monsters = np.array(
        [_get_monster_values(monster) for frame in json_frames for monster in frame["monsters"]], MONSTER_DTYPE
    )
    monsters = monsters.reshape(len(frames), monster_count)
    for records, float_fields in ((frames, FRAME_FLOATS), (monsters, MONSTER_FLOATS)):
        if any(np.isnan(records[name]).any() for name in float_fields):
            raise ValueError("a position or velocity is not a number")
    round_to_json_precision(frames, monsters)
    maze = rows_to_maze(game["maze"])
    for x, y in eaten:  # Some released clips omit the collected coins from the maze.
        if maze[y, x] == AIR:
            maze[y, x] = COIN
    return {
        "maze": maze,
        "eaten": np.array(eaten, np.uint8).reshape(-1, 2),
        "frames": frames,
        "monsters": monsters,
        "theme": _get_integer(game, "world_theme_n"),
        "level_seed": _get_integer(game, "level_seed"),
        "game_id": _get_integer(game, "game_id"),
        "agent_seed": _get_integer(game, "rl_agent_seed"),
        "zoom": float(game["zoom"]),
    }


def _parse_frame(frame: dict[str, Any]) -> tuple[Any, ...]:
    """Return the values of `frame` in the field order of `FRAME_DTYPE`."""
    agent = frame["agent"]
    return (
        *_get_agent_floats(agent),
        frame["frame_id"],
        frame["state_time"],
        len(frame["coins_eaten"]),
        *_get_agent_integers(agent),
    )


def _get_integer(game: dict[str, Any], field: str) -> int:
    value = game[field]
    if type(value) not in (int, float) or value % 1 or abs(value) > 2**63:
        raise ValueError(f"{field} is {reprlib.repr(value)}, not a 64-bit integer")
    return int(value)


def _record_to_dict(record: np.void, flags: tuple[str, ...]) -> dict[str, Any]:
    """Convert `record` to JSON values: `flags` become booleans, and floats keep six significant digits."""
    return {
        name: bool(value) if name in flags else float(f"{value:.6g}") if isinstance(value, float) else value
        for name, value in zip(record.dtype.names or (), record.item())
    }


def _serialize_monster(record: np.void) -> dict[str, Any]:
    monster = _record_to_dict(record, MONSTER_FLAGS)
    return monster | {"walk1_mode": not is_in_second_pose(record)}


def _serialize_frame(episode: EpisodeState, index: int, pose: int) -> dict[str, Any]:
    agent = _record_to_dict(episode.frames[index], MUGEN_FLAGS)
    frame_id, state_time, eaten = (agent.pop(name) for name in ("frame_id", "state_time", "eaten"))
    agent["anim_freq"] = FRAMES_PER_STRIDE
    agent["is_facing_right"] = agent["vx"] >= 0
    agent["walk1_mode"] = agent["time_alive"] // FRAMES_PER_STRIDE % 2 == 0
    agent["pose"] = POSES[pose]
    return {
        "frame_id": frame_id,
        "file_name": f"level_{episode.game_id:04d}_frame_{frame_id:04d}.png",
        "state_time": state_time,
        "coins_eaten": episode.eaten[:eaten].tolist(),
        "agent": agent,
        "monsters": [_serialize_monster(monster) for monster in episode.monsters[index]],
    }


def serialize_episode(episode: EpisodeState) -> bytes:
    """Serialize an episode in the official format.

    Args:
        episode: A level or clip.

    Returns:
        UTF-8 JSON.
    """
    return orjson.dumps(
        {
            "game_id": episode.game_id,
            "level_seed": episode.level_seed,
            "rl_agent_seed": episode.agent_seed,
            "zoom": episode.zoom,
            "world_theme_n": episode.theme,
            **_CONSTANT_FIELDS,
            "maze": maze_to_rows(episode.maze),
            "frames": [_serialize_frame(episode, index, pose) for index, pose in enumerate(get_poses(episode.frames))],
        }
    )
