"""Float32 3D convolutions on a CPU, for inference. Wide layers use Winograd's method.

Along each axis, a tile of four positions takes 6 products in place of 12 at stride 1, and 9 at stride 2. A layer of the
video VQ-VAE then needs 28% or 42% of its multiplications. Results differ from a direct convolution by rounding alone.
"""

from functools import cache, reduce
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from .compilation import compile_kernel
from .cpu_matmul import (
    FAST_MATH,
    STRIP_WIDTH,
    allocate_aligned,
    choose_tile_rows,
    multiply_rows,
    multiply_strips,
    pack_matrix,
    synchronize_thread_count,
)

numba: Any = import_module("numba")  # not an import statement; see `cpu_matmul`

_TILE_SIZE = 4
_POINTS = (0, 1, -1, 2, -0.5)  # the interpolation points of Toom-Cook, in addition to infinity
_TILES_PER_PRODUCT = 256


class _AxisPlan(NamedTuple):
    """One tile's outputs are `output_matrix @ ((kernel_matrix @ taps) * (input_matrix @ inputs))`."""

    input_matrix: np.ndarray
    kernel_matrix: np.ndarray
    output_matrix: np.ndarray
    input_offset: int  # of the first tile's first input
    input_step: int  # from one tile to the next


def _create_correlation(tap_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the input, kernel and output matrices of the Toom-Cook algorithm for a correlation of stride 1."""
    if tap_count == 1:
        return np.eye(_TILE_SIZE), np.ones((_TILE_SIZE, 1)), np.eye(_TILE_SIZE)
    point_count = _TILE_SIZE + tap_count - 1

    def evaluate_powers(count: int) -> np.ndarray:
        return np.vstack([np.vander(_POINTS[: point_count - 1], count, increasing=True), np.eye(count)[-1]])

    inverse = np.linalg.inv(evaluate_powers(point_count)).round(12)
    return inverse.T, evaluate_powers(tap_count), evaluate_powers(_TILE_SIZE).T


@cache
def _plan_axis(kernel_size: int, stride: int, padding: int, is_transposed: bool) -> _AxisPlan:
    """Split an axis into one correlation for each phase of its stride, and stack their matrices."""
    output_count, phases = _TILE_SIZE * (stride if is_transposed else 1), []
    for phase in range(stride):
        taps = np.arange(phase, kernel_size, stride)
        inputs, outputs = np.arange(_TILE_SIZE + len(taps) - 1), np.arange(_TILE_SIZE)
        if is_transposed:
            first_output = (phase - padding) % stride
            inputs = inputs + (first_output + padding) // stride - (len(taps) - 1)
            phases.append((inputs, taps[::-1], outputs * stride + first_output))
        else:
            phases.append((inputs * stride + phase - padding, taps, outputs))
    all_inputs = np.concatenate([inputs for inputs, _, _ in phases])
    matrices = []
    for inputs, taps, outputs in phases:
        input_matrix, kernel_matrix, output_matrix = _create_correlation(len(taps))
        matrices.append(
            (
                input_matrix @ np.eye(np.ptp(all_inputs) + 1)[inputs - all_inputs.min()],
                kernel_matrix @ np.eye(kernel_size)[taps],
                output_matrix.T @ np.eye(output_count)[outputs],
            )
        )
    input_matrix, kernel_matrix, output_matrix = (np.vstack(blocks).astype(np.float32) for blocks in zip(*matrices))
    step = _TILE_SIZE * (1 if is_transposed else stride)
    return _AxisPlan(input_matrix, kernel_matrix, output_matrix.T.copy(), int(all_inputs.min()), step)


@compile_kernel(fastmath=FAST_MATH)
def _transform_axis(source: np.ndarray, matrix: np.ndarray, outer: int, inner: int, target: np.ndarray) -> None:
    """Set flat `target` to `matrix @ source`, for flat `source` of shape `(outer, columns, inner)`. Skips zeros."""
    row_count, column_count = matrix.shape
    for block in range(outer):
        for row in range(row_count):
            outputs, is_first = target[(block * row_count + row) * inner :], True
            for column in range(column_count):
                inputs, coefficient = source[(block * column_count + column) * inner :], matrix[row, column]
                if coefficient != 0 and is_first:
                    is_first = False
                    for index in range(inner):
                        outputs[index] = coefficient * inputs[index]
                elif coefficient != 0:
                    for index in range(inner):
                        outputs[index] += coefficient * inputs[index]


@compile_kernel()
def _transform_tile(
    source: np.ndarray, buffers: np.ndarray, matrices: Any, channel_count: int, target: np.ndarray
) -> None:
    """Apply one matrix along each axis of the channels-last tile `source`, which may be `buffers[0]`."""
    time, height, width = matrices
    _transform_axis(source, time, 1, height.shape[1] * width.shape[1] * channel_count, buffers[1])
    _transform_axis(buffers[1], height, len(time), width.shape[1] * channel_count, buffers[0])
    _transform_axis(buffers[0], width, len(time) * len(height), channel_count, target)


@compile_kernel()
def _transform_input_tile(x: np.ndarray, origin: np.ndarray, matrices: Any, target: np.ndarray) -> None:
    buffers, channel_count = np.empty((2, len(target)), np.float32), x.shape[3]
    for row, offsets in enumerate(np.ndindex(matrices[0].shape[1], matrices[1].shape[1], matrices[2].shape[1])):
        t, h, w = origin[0] + offsets[0], origin[1] + offsets[1], origin[2] + offsets[2]
        values = buffers[0, row * channel_count :]
        if 0 <= t < x.shape[0] and 0 <= h < x.shape[1] and 0 <= w < x.shape[2]:
            for channel in range(channel_count):
                values[channel] = x[t, h, w, channel]
        else:
            values[:channel_count] = 0
    _transform_tile(buffers[0], buffers, matrices, channel_count, target)


@compile_kernel()
def _transform_output_tile(
    products: np.ndarray, origin: np.ndarray, matrices: Any, bias: np.ndarray, floor: float, y: np.ndarray
) -> None:
    buffers, channel_count = np.empty((2, products.size), np.float32), products.shape[1]
    _transform_tile(products.reshape(-1), buffers, matrices, channel_count, buffers[1])
    for row, offsets in enumerate(np.ndindex(len(matrices[0]), len(matrices[1]), len(matrices[2]))):
        t, h, w = origin[0] + offsets[0], origin[1] + offsets[1], origin[2] + offsets[2]
        if t < y.shape[0] and h < y.shape[1] and w < y.shape[2]:
            values, outputs = buffers[1, row * channel_count :], y[t, h, w]
            for channel in range(len(bias)):
                value = values[channel] + bias[channel]
                outputs[channel] = floor if value < floor else value


@compile_kernel(parallel=True, nogil=True)
def _transform_inputs(x: np.ndarray, origins: np.ndarray, matrices: Any, tiles: np.ndarray) -> None:
    for tile in numba.prange(len(origins)):
        _transform_input_tile(x, origins[tile], (matrices[0], matrices[1], matrices[2]), tiles[tile])


@compile_kernel(parallel=True, nogil=True)
def _multiply_points(tiles: np.ndarray, kernels: np.ndarray, products: np.ndarray) -> None:
    """Multiply `tiles` `(tiles, points, in_channels)` by each point's strips, into `(tiles, points, out_channels)`."""
    for point in numba.prange(len(kernels)):
        inputs, outputs = tiles[:, point], products[:, point]
        row = 0
        while row < len(tiles):
            count = choose_tile_rows(len(tiles) - row)
            for index in range(kernels.shape[1]):
                multiply_rows(inputs, row, count, kernels[point, index], tiles.shape[2], outputs, index * STRIP_WIDTH)
            row += count


@compile_kernel(parallel=True, nogil=True)
def _transform_outputs(
    products: np.ndarray, origins: np.ndarray, matrices: Any, bias: np.ndarray, floor: float, y: np.ndarray
) -> None:
    for tile in numba.prange(len(origins)):
        _transform_output_tile(products[tile], origins[tile], (matrices[0], matrices[1], matrices[2]), bias, floor, y)


def convolve_winograd(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    stride: tuple[int, ...],
    padding: tuple[int, ...],
    is_transposed: bool,
) -> torch.Tensor:
    """Compute a convolution, or a transposed convolution and a ReLU, without gradients.

    Args:
        x: float32 `(batch_size, in_channels, T, H, W)`.
        weight: As in `nn.Conv3d` or `nn.ConvTranspose3d`, with a kernel size of 3.
        bias: `(out_channels,)`, or None.
        stride: 1 or 2 for each axis.
        padding: For each axis, the zeros before the input or, if transposed, the outputs that are dropped in front.
        is_transposed: Whether to compute a transposed convolution, which multiplies each axis by `stride`.

    Returns:
        Channels-last float32 `(batch_size, out_channels, T', H', W')`.
    """
    synchronize_thread_count()
    plans = [_plan_axis(*axis, is_transposed) for axis in zip(weight.shape[2:], stride, padding)]
    input_matrices, kernel_matrices, output_matrices, input_offsets, input_steps = zip(*plans)
    taps = weight.detach().permute(2, 3, 4, *((0, 1) if is_transposed else (1, 0)))
    in_channels, out_channels = taps.shape[3:]
    strips = F.pad(taps, (0, -out_channels % STRIP_WIDTH)).flatten(0, 2).unflatten(2, (-1, STRIP_WIDTH)).transpose(1, 2)
    kernel_matrix = torch.from_numpy(reduce(np.kron, kernel_matrices))
    kernels = allocate_aligned((len(kernel_matrix), *strips.shape[1:]), np.float32)
    torch.mm(kernel_matrix, strips.flatten(1), out=torch.from_numpy(kernels).flatten(1))
    offsets = np.zeros(out_channels, np.float32) if bias is None else bias.detach().numpy()
    floor = np.float32(0 if is_transposed else -np.inf)  # a lower bound of 0 is the ReLU

    sizes = [size * step if is_transposed else size // step for size, step in zip(x.shape[2:], stride)]
    output_steps = [len(matrix) for matrix in output_matrices]
    indices = np.array(list(np.ndindex(*(-(-size // step) for size, step in zip(sizes, output_steps)))))
    chunks = np.array_split(indices, -(-len(indices) // _TILES_PER_PRODUCT))
    tiles = allocate_aligned((len(chunks[0]), len(kernels), in_channels), np.float32)
    products = allocate_aligned((len(tiles), len(kernels), kernels.shape[1] * STRIP_WIDTH), np.float32)
    output = allocate_aligned((len(x), *sizes, out_channels), np.float32)
    for inputs, outputs in zip(x.detach().movedim(1, -1).contiguous().numpy(), output):
        for chunk in chunks:
            _transform_inputs(
                inputs, chunk * input_steps + input_offsets, input_matrices, tiles.reshape(len(tiles), -1)
            )
            _multiply_points(tiles[: len(chunk)], kernels, products)
            _transform_outputs(products, chunk * output_steps, output_matrices, offsets, floor, outputs)
    return torch.from_numpy(output).movedim(-1, 1)


@compile_kernel(nogil=True)
def _add_taps(taps: np.ndarray, kernel_size: int, stride: tuple[int, int], target: np.ndarray) -> None:
    """Add one frame's `taps` `(H, W, k * k * k * channels)` into the frames `target` `(k, H', W', channels)`."""
    channel_count = target.shape[3]
    run_length = kernel_size * channel_count
    for h in range(len(taps)):
        for tap_row in range(kernel_size**2):
            outputs = target[tap_row // kernel_size, h * stride[0] + tap_row % kernel_size].reshape(-1)
            for w in range(taps.shape[1]):
                source, run = taps[h, w, tap_row * run_length :], outputs[w * stride[1] * channel_count :]
                for index in range(run_length):
                    run[index] += source[index]


def convolve_transposed_narrow(x: torch.Tensor, weight: torch.Tensor, stride: tuple[int, ...]) -> torch.Tensor:
    """Compute a transposed convolution to few channels, without gradients. One product gives all taps of a frame.

    Args:
        x: float32 `(batch_size, in_channels, T, H, W)`.
        weight: `(in_channels, out_channels, k, k, k)`.
        stride: For each axis.

    Returns:
        `F.conv_transpose3d(x, weight, stride=stride)`, channels-last.
    """
    synchronize_thread_count()
    kernel_size, (height, width) = weight.shape[2], x.shape[3:]
    matrix = pack_matrix(weight.movedim(1, -1).flatten(1).T, None, "float32")
    scales = np.ones(height * width, np.float32)
    sizes = [(size - 1) * step + kernel_size for size, step in zip(x.shape[2:], stride)]
    output = x.new_zeros(len(x), *sizes, weight.shape[1])
    for frames, outputs in zip(x.detach().movedim(1, -1).contiguous().flatten(2, 3).numpy(), output.numpy()):
        for index, frame in enumerate(frames):
            taps = multiply_strips(frame, scales, *matrix).reshape(height, width, -1)
            _add_taps(taps, kernel_size, stride[1:], outputs[index * stride[0] :])
    return output.movedim(-1, 1)
