"""A linear layer for training on x86 CPUs without bfloat16 instructions, where int16 products beat float32.

Each of the three products rounds both operands to int16, with a scale for each vector along the summed axis, and sums
exactly in int32. The relative error, about 5e-4, is that of TF32 on a GPU. Weights and gradients stay in float32.
"""

from importlib import import_module
from typing import Any

import numpy as np
import torch

from .compilation import compile_kernel
from .cpu_matmul import (
    FAST_MATH,
    QUANTIZED_NORM,
    STRIP_WIDTH,
    allocate_aligned,
    multiply_strips,
    quantize_vector,
    synchronize_thread_count,
)

numba: Any = import_module("numba")  # not an import statement; see `cpu_matmul`

_BLOCK_PAIRS = STRIP_WIDTH  # pairs of rows in one parallel task
_Quantized = tuple[np.ndarray, np.ndarray]  # int16 rows or strips, and their float32 scales


@compile_kernel(parallel=True, nogil=True)
def _quantize_rows(x: np.ndarray) -> _Quantized:
    rows, scales = np.empty(x.shape, np.int16), np.empty(len(x), np.float32)
    for row in numba.prange(len(x)):
        scales[row] = quantize_vector(x[row], rows[row])
    return rows, scales


@compile_kernel(fastmath=FAST_MATH, parallel=True, nogil=True)
def _sum_column_squares(x: np.ndarray) -> np.ndarray:
    """Return the sums of each of 8 blocks of rows. A fixed count keeps the result independent of the threads."""
    sums = np.zeros((8, x.shape[1]), np.float32)
    for block in numba.prange(8):
        for row in range(block * len(x) // 8, (block + 1) * len(x) // 8):
            for column in range(x.shape[1]):
                sums[block, column] += x[row, column] * x[row, column]
    return sums


@compile_kernel(fastmath=FAST_MATH, parallel=True, nogil=True)
def _round_columns(x: np.ndarray, inverse_scales: np.ndarray, strips: np.ndarray) -> None:
    pair_count, column_count = len(x) // 2, x.shape[1]
    for block in numba.prange(pair_count // _BLOCK_PAIRS):
        pairs = np.empty((_BLOCK_PAIRS, column_count), np.int32)
        for offset in range(_BLOCK_PAIRS):
            row = 2 * (block * _BLOCK_PAIRS + offset)
            for column in range(column_count):
                low = np.int32(np.rint(x[row, column] * inverse_scales[column]))
                high = np.int32(np.rint(x[row + 1, column] * inverse_scales[column]))
                pairs[offset, column] = (low & 0xFFFF) | (high << 16)
        for index in range(len(strips)):
            for offset in range(_BLOCK_PAIRS):
                source, target = pairs[offset, index * STRIP_WIDTH :], strips[index, block * _BLOCK_PAIRS + offset]
                for lane in range(STRIP_WIDTH):
                    target[lane] = source[lane]


def _quantize_columns(x: np.ndarray) -> _Quantized:
    """Return the columns of `x` as strips."""
    scales = np.sqrt(_sum_column_squares(x).sum(0)) / np.float32(QUANTIZED_NORM) + np.float32(1e-30)
    strips = allocate_aligned((x.shape[1] // STRIP_WIDTH, len(x) // 2, STRIP_WIDTH), np.int32)
    _round_columns(x, 1 / scales, strips)
    return strips.view(np.int16), scales


@compile_kernel(parallel=True, nogil=True)
def _transpose_blocks(blocks: np.ndarray, outputs: np.ndarray) -> None:
    count, row_count, column_count = blocks.shape
    for index in numba.prange(count):
        for first_row in range(0, row_count, STRIP_WIDTH):
            source = blocks[index, first_row:]
            for column in range(column_count):
                target = outputs[index, column, first_row:]
                for row in range(STRIP_WIDTH):
                    target[row] = source[row, column]


def _transpose_pairs(blocks: np.ndarray) -> np.ndarray:
    """Convert between blocks of `STRIP_WIDTH` int16 rows and strips."""
    outputs = allocate_aligned((len(blocks), blocks.shape[2] // 2, blocks.shape[1]), np.int32)
    _transpose_blocks(blocks.view(np.int32), outputs)
    return outputs.view(np.int16)


def _multiply_quantized(rows: _Quantized, strips: _Quantized, bias: np.ndarray | None = None) -> np.ndarray:
    return multiply_strips(*rows, *strips, np.zeros_like(strips[1]) if bias is None else bias)


def _to_matrix(tensor: torch.Tensor) -> np.ndarray:
    return tensor.detach().flatten(0, -2).contiguous().numpy()


class Int16Linear(torch.autograd.Function):
    """`apply(x, weight, bias)` is `F.linear` for float32 CPU tensors whose feature counts are multiples of 64."""

    @staticmethod
    def forward(context: Any, x: torch.Tensor, weight: torch.Tensor, bias: torch.Tensor | None) -> torch.Tensor:
        """Save `x` and `weight` in `context`, and return `x @ weight.T + bias`, float32 `(..., out_features)`."""
        synchronize_thread_count()
        context.save_for_backward(x, weight)
        rows, scales = _quantize_rows(_to_matrix(weight))
        strips = _transpose_pairs(rows.reshape(-1, STRIP_WIDTH, rows.shape[1])), scales
        outputs = _multiply_quantized(
            _quantize_rows(_to_matrix(x)), strips, None if bias is None else bias.detach().numpy()
        )
        return torch.from_numpy(outputs.reshape(*x.shape[:-1], -1))

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor | None]:
        """Return the gradients of `x`, `weight` and `bias`, from `context` and the output's `gradient`."""
        x, weight = context.saved_tensors
        inputs, gradients = _to_matrix(x), _to_matrix(gradient)
        input_gradient = _multiply_quantized(_quantize_rows(gradients), _quantize_columns(_to_matrix(weight)))
        if padding := -len(inputs) % (2 * _BLOCK_PAIRS):
            inputs, gradients = (np.pad(matrix, ((0, padding), (0, 0))) for matrix in (inputs, gradients))
        strips, scales = _quantize_columns(gradients)
        columns = _transpose_pairs(strips).reshape(len(weight), -1), scales
        weight_gradient = _multiply_quantized(columns, _quantize_columns(inputs))
        bias_gradient = torch.from_numpy(gradients).sum(0) if context.needs_input_grad[2] else None
        return torch.from_numpy(input_gradient).view(x.shape), torch.from_numpy(weight_gradient), bias_gradient
