"""The binary format of episode state, about a kilobyte per clip. docs/formats.md specifies the layout."""

import struct
import zlib
from typing import Any

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.compilation import compile_kernel

from .episode_state import EpisodeState
from .rules import MAZE_HEIGHT, MAZE_WIDTH
from .state import (
    FRAME_DTYPE,
    FRAME_FLOATS,
    FRAME_INTEGERS,
    MAX_FRAMES,
    MAX_MONSTERS,
    MONSTER_DTYPE,
    MONSTER_FLOATS,
    MONSTER_INTEGERS,
)

FORMAT_VERSION = 1
_MAGIC = b"MUGN"
_CORRUPTION_MESSAGE = "The packed game state is corrupted. Build or download its dataset again."
_HEADER = struct.Struct("<4sBBBBIqqqd")
_FRAME_FIELD_COUNTS = (len(FRAME_FLOATS), len(FRAME_INTEGERS))
_MONSTER_FIELD_COUNTS = (len(MONSTER_FLOATS), len(MONSTER_INTEGERS))
_DECADE_COUNT = 52  # From 1e-46, which is below the smallest positive float32, to 1e6.
_SCALES = np.array([float(f"1e{_DECADE_COUNT - 1 - decade}") for decade in range(_DECADE_COUNT)])


@compile_kernel()
def _encode_float(value: float) -> int:
    """Return the signed rank of `value` among numbers of six significant digits. Uniform motion has constant deltas."""
    if not abs(value) >= 1e-46:
        return 0
    magnitude, decade = min(abs(value), 999_999.0), _DECADE_COUNT - 1
    while decade > 0 and magnitude * _SCALES[decade] < 100_000:
        decade -= 1
    digits = int(np.rint(min(magnitude * _SCALES[decade], 1e6)))
    return int(np.sign(value)) * (decade * 900_000 + digits - 99_999)


@compile_kernel()
def _decode_float(code: int) -> float:
    if code == 0:
        return 0.0
    decade, digits = divmod(abs(code) - 1, 900_000)
    return np.sign(code) * (digits + 100_000) / _SCALES[min(decade, _DECADE_COUNT - 1)]


@compile_kernel(nogil=True)
def _round_floats(floats: np.ndarray, field_count: int) -> None:
    for index in np.ndindex(floats.shape[0], floats.shape[1], field_count):
        floats[index] = _decode_float(_encode_float(floats[index]))


@compile_kernel(nogil=True)
def _encode_deltas(floats: np.ndarray, integers: np.ndarray, field_counts: tuple[int, int]) -> np.ndarray:
    """Return the temporal differences of the codes, as int32 of shape `(actor_count, field_count, frame_count)`."""
    frame_count, actor_count = floats.shape[:2]
    deltas = np.empty((actor_count, sum(field_counts), frame_count), np.int32)
    for actor, field in np.ndindex(actor_count, sum(field_counts)):
        previous_code = 0
        for frame_index in range(frame_count):
            is_float = field < field_counts[0]
            code = (
                _encode_float(floats[frame_index, actor, field])
                if is_float
                else integers[frame_index, actor, field_counts[0] + field]
            )
            deltas[actor, field, frame_index], previous_code = code - previous_code, code
    return deltas


@compile_kernel(nogil=True)
def _decode_deltas(deltas: np.ndarray, floats: np.ndarray, integers: np.ndarray, field_counts: tuple[int, int]) -> None:
    frame_count, actor_count = floats.shape[:2]
    for actor, field in np.ndindex(actor_count, sum(field_counts)):
        code, offset = 0, (actor * sum(field_counts) + field) * frame_count
        for frame_index in range(frame_count):
            code += deltas[offset + frame_index]
            if field < field_counts[0]:
                floats[frame_index, actor, field] = _decode_float(code)
            else:
                integers[frame_index, actor, field_counts[0] + field] = code


def _get_flat_views(records: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return float64 and int32 views of `records`, as `(frame_count, actor_count, -1)`. A float spans two integers."""
    reshaped = records.reshape(len(records), records.size // len(records), 1)
    return reshaped.view("<f8"), reshaped.view("<i4")


def round_to_json_precision(frames: np.ndarray, monsters: np.ndarray) -> None:
    """Round float fields in place to six significant digits, the precision of the official JSON and of packing.

    Args:
        frames: `FRAME_DTYPE` records of shape `(frame_count,)`.
        monsters: `MONSTER_DTYPE` records of shape `(frame_count, monster_count)`.
    """
    _round_floats(_get_flat_views(frames)[0], _FRAME_FIELD_COUNTS[0])
    _round_floats(_get_flat_views(monsters)[0], _MONSTER_FIELD_COUNTS[0])


def pack_episode(episode: EpisodeState) -> bytes:
    """Encode an episode in the binary format.

    Args:
        episode: A level or clip.

    Returns:
        A fixed-size header, followed by the zlib-compressed arrays. Recorded actions are a second zlib stream.
    """
    counts = (episode.theme, episode.monsters.shape[1], len(episode.eaten), len(episode))
    header = _HEADER.pack(
        _MAGIC, FORMAT_VERSION, *counts, episode.level_seed, episode.game_id, episode.agent_seed, episode.zoom
    )
    arrays = (
        _encode_deltas(*_get_flat_views(episode.frames), _FRAME_FIELD_COUNTS),
        _encode_deltas(*_get_flat_views(episode.monsters), _MONSTER_FIELD_COUNTS),
        episode.maze,
        episode.eaten,
    )
    actions = b"" if episode.actions is None else zlib.compress(episode.actions.tobytes())
    return header + zlib.compress(b"".join(array.tobytes() for array in arrays)) + actions


def unpack_episode(packed: bytes) -> dict[str, Any]:
    """Decode the binary format.

    Args:
        packed: The output of `pack_episode`.

    Returns:
        The keyword arguments of `EpisodeState`.

    Raises:
        MugenStoryError: If `packed` is corrupted, or has a newer format version.
    """
    if len(packed) < _HEADER.size or not packed.startswith(_MAGIC):
        raise MugenStoryError(
            f"The data is not packed game state: it has no {_MAGIC.decode()} header. "
            "Pass the `state` member of a shard."
        )
    header = _HEADER.unpack_from(packed)
    _, version, theme, monster_count, pickup_count, frame_count, level_seed, game_id, agent_seed, zoom = header
    if version > FORMAT_VERSION:
        raise MugenStoryError(f"The game state has format {version}, newer than {FORMAT_VERSION}. Upgrade mugen-story.")
    frame_delta_count = sum(_FRAME_FIELD_COUNTS) * frame_count
    delta_count = frame_delta_count + sum(_MONSTER_FIELD_COUNTS) * frame_count * monster_count
    body_size = 4 * delta_count + MAZE_HEIGHT * MAZE_WIDTH + 2 * pickup_count
    if not (0 < frame_count <= MAX_FRAMES and monster_count <= MAX_MONSTERS):
        raise MugenStoryError(_CORRUPTION_MESSAGE)
    body, remainder = _decompress_exact(packed[_HEADER.size :], body_size)
    actions = np.frombuffer(_decompress_exact(remainder, frame_count)[0], np.uint8).copy() if remainder else None

    deltas = np.frombuffer(body, "<i4", delta_count)
    cells = np.frombuffer(body, np.uint8, offset=4 * delta_count).copy()
    frames, monsters = np.zeros(frame_count, FRAME_DTYPE), np.zeros((frame_count, monster_count), MONSTER_DTYPE)
    _decode_deltas(deltas, *_get_flat_views(frames), _FRAME_FIELD_COUNTS)
    _decode_deltas(deltas[frame_delta_count:], *_get_flat_views(monsters), _MONSTER_FIELD_COUNTS)
    return {
        "maze": cells[: MAZE_HEIGHT * MAZE_WIDTH].reshape(MAZE_HEIGHT, MAZE_WIDTH),
        "eaten": cells[MAZE_HEIGHT * MAZE_WIDTH :].reshape(-1, 2),
        "frames": frames,
        "monsters": monsters,
        "theme": theme,
        "level_seed": level_seed,
        "game_id": game_id,
        "agent_seed": agent_seed,
        "zoom": zoom,
        "actions": actions,
    }


def _decompress_exact(compressed: bytes, size: int) -> tuple[bytes, bytes]:
    """Return the `size` bytes of the first zlib stream, and the input after it. Memory use is bounded by `size`."""
    decompressor = zlib.decompressobj()
    try:
        body = decompressor.decompress(compressed, size + 1)
    except zlib.error:
        raise MugenStoryError(_CORRUPTION_MESSAGE) from None
    if not decompressor.eof or len(body) != size:
        raise MugenStoryError(_CORRUPTION_MESSAGE)
    return body, decompressor.unused_data
