"""Sprite blitting. A sprite is stored as horizontal runs of pixels, so most of it is drawn by a few `memcpy` calls."""

from typing import Any, NamedTuple

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mugen_story.hub_datasets.compilation import compile_kernel


class Atlas(NamedTuple):
    """Run-length encoded sprites.

    Args:
        run_offsets: Shape `(sprite_count + 1,)`. Sprite `i` has the runs from `run_offsets[i]` to `run_offsets[i + 1]`.
        runs: int32 of shape `(run_count, 5)`: row, column, length, index of the first pixel, and whether it is opaque.
        values: Flat uint8 channel values of all pixels.
        alphas: Flat uint8 alpha of all pixels.
    """

    run_offsets: np.ndarray
    runs: np.ndarray
    values: np.ndarray
    alphas: np.ndarray


def build_atlas(sprites: list[tuple[np.ndarray, np.ndarray]]) -> Atlas:
    """Encode sprites as runs, omitting transparent ones.

    Args:
        sprites: For each sprite, uint8 values of shape `(height, width, channels)` and uint8 alpha `(height, width)`.

    Returns:
        The atlas.
    """
    runs, offset = [], 0
    for _, alpha in sprites:
        width = alpha.shape[1]
        opacity_classes = (
            (alpha > 0).astype(np.int8) + (alpha == 255)
        ).ravel()  # 0: transparent, 1: translucent, 2: opaque.
        is_start = np.r_[True, opacity_classes[1:] != opacity_classes[:-1]]
        is_start[::width] = True
        starts = np.flatnonzero(is_start)
        lengths = np.diff(starts, append=alpha.size)
        table = np.stack(
            [starts // width, starts % width, lengths, offset + starts, opacity_classes[starts] == 2], axis=1
        )
        runs.append(table[opacity_classes[starts] > 0])
        offset += alpha.size
    return Atlas(
        np.cumsum([0, *map(len, runs)]),
        np.concatenate(runs).astype(np.int32),
        np.concatenate([values.ravel() for values, _ in sprites]),
        np.concatenate([alpha.ravel() for _, alpha in sprites]),
    )


@intrinsic
def _memcpy(typing_context: Any, target: Any, source: Any, count: Any) -> Any:
    """Copy `count` bytes between two addresses. Numba's slice assignment is several times slower on short runs."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointers = [builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2]]
        cgutils.raw_memcpy(builder, *pointers, arguments[2], 1)

    return types.void(types.intp, types.intp, types.intp), generate_code


@compile_kernel()
def blit_backdrop(frame: np.ndarray, backdrop: np.ndarray, first_column: int) -> None:
    """Fill a frame with a horizontally repeating backdrop.

    Args:
        frame: C-contiguous uint8 output of shape `(size, size, channels)`.
        backdrop: C-contiguous uint8 array of shape `(size, width, channels)`.
        first_column: The backdrop column at the frame's left edge, modulo `width`.
    """
    size, width, channels = frame.shape[0], backdrop.shape[1], frame.shape[2]
    target, source = np.intp(frame.ctypes.data), np.intp(backdrop.ctypes.data)
    filled_width = 0
    while filled_width < size:
        column = (first_column + filled_width) % width
        count = min(size - filled_width, width - column)
        for row in range(size):
            target_offset, source_offset = (row * size + filled_width) * channels, (row * width + column) * channels
            _memcpy(target + target_offset, source + source_offset, count * channels)
        filled_width += count


@compile_kernel()
def blit_sprites(frame: np.ndarray, atlas: Atlas, placements: np.ndarray, count: int) -> None:
    """Alpha-blend sprites into a frame, in order.

    Args:
        frame: C-contiguous uint8 output of shape `(size, size, channels)`.
        atlas: The sprites.
        placements: int64 rows that start with a sprite index, left, top, and an amount to subtract from the alpha.
        count: Number of rows of `placements` to draw.
    """
    size, channels = frame.shape[0], frame.shape[2]
    run_offsets, runs, values, alphas = atlas
    target, source = np.intp(frame.ctypes.data), np.intp(values.ctypes.data)
    for index in range(count):
        sprite, left, top, fade = placements[index, 0], placements[index, 1], placements[index, 2], placements[index, 3]
        for run in range(np.uint32(run_offsets[sprite]), np.uint32(run_offsets[sprite + 1])):
            row, column = top + runs[run, 0], left + runs[run, 1]
            start, end = max(column, 0), min(column + runs[run, 2], size)
            if start >= end or not 0 <= row < size:
                continue
            pixel = runs[run, 3] + start - column
            if runs[run, 4] and not fade:
                _memcpy(target + (row * size + start) * channels, source + pixel * channels, (end - start) * channels)
                continue
            for x in range(start, end):
                alpha = max(alphas[pixel] - fade, 0)
                for channel in range(channels):  # Rounds as Pillow does.
                    blended = frame[row, x, channel] * (255 - alpha) + values[pixel * channels + channel] * alpha + 128
                    frame[row, x, channel] = (blended + (blended >> 8)) >> 8
                pixel += 1
