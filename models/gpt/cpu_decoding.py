"""One decoding step of a whole stack of blocks, compiled for the CPU.

The key/value cache has the weights' precision and is stored as strips (see `cpu_matmul`), so that attention uses
the same product: a key strip spans positions, and a value strip spans channels. int8 has a scale for each position
and head.

No arithmetic here uses fastmath. numba optimizes a callee again within each caller, and the process that compiles runs
another of these copies than one that loads the cache. With fastmath they round differently, so tokens would differ.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import torch

from ..kernels.compilation import compile_kernel
from ..kernels.cpu_matmul import (
    STRIP_WIDTH,
    PackedMatrix,
    allocate_aligned,
    multiply_row,
    multiply_strips,
    pack_matrix,
    prepare_rows,
    quantize_vector,
    sum_deviations,
)
from ..layers.transformer_block import PaperLayerNorm, TransformerBlock

numba: Any = import_module("numba")  # not an import statement; see `cpu_matmul`
LINEAR_LAYERS = ("qkv", "attention_out", "expand", "contract")


class PackedStack(NamedTuple):
    """The weights of all blocks. Each array has a leading axis of blocks.

    Attributes:
        qkv, attention_out, expand, contract: The linear layers.
        norms: float32 `(blocks, 2, 2, width)`: the weight and bias of the attention's norm, then of the MLP's.
        epsilons: The terms that the norms add inside and outside the reciprocal square root.
        paper_style: Whether the activation is the paper's sigmoid-approximated GELU, instead of a ReLU.
    """

    qkv: PackedMatrix
    attention_out: PackedMatrix
    expand: PackedMatrix
    contract: PackedMatrix
    norms: np.ndarray
    epsilons: tuple[float, float]
    paper_style: bool


class PackedCache(NamedTuple):
    """Keys and values. Each array has the leading axes `(blocks, rows, heads)`.

    Attributes:
        keys, values: Strips.
        scales: float32 `(..., 2, slots)`, of each key and each value.
    """

    keys: np.ndarray
    values: np.ndarray
    scales: np.ndarray


_packed_stacks: WeakKeyDictionary[TransformerBlock, tuple[Any, PackedStack]] = WeakKeyDictionary()


def _stack_aligned(arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.stack(arrays, out=allocate_aligned((len(arrays), *arrays[0].shape), arrays[0].dtype))


def pack_stack(blocks: Sequence[TransformerBlock], precision: str) -> PackedStack:
    """Pack the weights of all blocks, or return the previous result if they have not changed.

    The weights' sums detect a change, because writes through `.data` do not advance torch's version counter.

    Args:
        blocks: The transformer's blocks.
        precision: `"float32"`, `"bfloat16"` or `"int8"`.

    Returns:
        The packed weights.
    """
    weights = [weight.detach() for block in blocks for weight in block.parameters()]
    cache_key = precision, [(weight.data_ptr(), weight.sum(dtype=torch.float32).item()) for weight in weights]
    first_block = blocks[0]
    if first_block not in _packed_stacks or _packed_stacks[first_block][0] != cache_key:
        matrices = {}
        for name in LINEAR_LAYERS:
            layers = [getattr(block, name) for block in blocks]
            packed = [pack_matrix(layer.weight, layer.bias, precision) for layer in layers]
            matrices[name] = PackedMatrix(*map(_stack_aligned, zip(*packed)))
        norms = [norm for block in blocks for norm in (block.attention_norm, block.perceptron_norm)]
        affine = torch.stack([torch.stack([norm.weight, norm.bias]) for norm in norms]).detach().float()
        epsilons = (1e-20, 1e-5) if isinstance(norms[0], PaperLayerNorm) else (norms[0].eps, 0.0)
        stack = PackedStack(
            **matrices,
            norms=affine.unflatten(0, (-1, 2)).numpy(),
            epsilons=epsilons,
            paper_style=first_block.paper_style,
        )
        _packed_stacks[first_block] = cache_key, stack
    return _packed_stacks[first_block][1]


def create_cache(stack: PackedStack, row_count: int, head_count: int, slot_count: int) -> PackedCache:
    """Allocate a zeroed key/value cache.

    Args:
        stack: The packed weights, whose dtype the cache has too.
        row_count: The batch size.
        head_count: The number of attention heads.
        slot_count: The number of positions to store.

    Returns:
        The cache, padded to whole strips.
    """
    strips, head_size = stack.qkv.strips, stack.norms.shape[3] // head_count
    interleave, shape = strips.shape[3] // STRIP_WIDTH, (len(strips), row_count, head_count)
    slot_count, head_size = (size + -size % STRIP_WIDTH for size in (slot_count, head_size))
    keys = allocate_aligned(
        (*shape, slot_count // STRIP_WIDTH, head_size // interleave, STRIP_WIDTH * interleave), strips.dtype
    )
    values = allocate_aligned(
        (*shape, head_size // STRIP_WIDTH, slot_count // interleave, STRIP_WIDTH * interleave), strips.dtype
    )
    keys[:] = values[:] = 0
    return PackedCache(keys, values, np.zeros((*shape, 2, slot_count), np.float32))


def _round_to_cache(values: np.ndarray, strips: np.ndarray) -> tuple[np.ndarray, np.float32]:
    """In compiled code: return float32 `values` in the dtype of `strips`, and their scale."""
    raise NotImplementedError


@numba.extending.overload(_round_to_cache, strict=False, jit_options={"error_model": "numpy"})
def _compile_round_to_cache(values: Any, strips: Any) -> Any:
    def round_to_int8(values: Any, strips: Any) -> Any:
        maximum, rounded = np.float32(1e-30), np.empty(len(values), np.int8)
        for value in values:
            maximum = max(maximum, abs(value))
        inverse = np.float32(127) / maximum
        for index in range(len(values)):
            rounded[index] = np.int32(np.rint(values[index] * inverse))
        return rounded, maximum / np.float32(127)

    def round_to_bfloat16(values: Any, strips: Any) -> Any:
        rounded = np.empty(len(values), np.uint16)
        for index in range(len(values)):
            rounded[index] = (np.float32(values[index]).view(np.uint32) + 0x8000) >> 16
        return rounded, np.float32(1)

    implementations = {numba.int8: round_to_int8, numba.uint16: round_to_bfloat16}
    return implementations.get(strips.dtype, lambda values, strips: (values, np.float32(1)))


def _prepare_row(x: np.ndarray, strips: np.ndarray) -> tuple[np.ndarray, np.float32]:
    """In compiled code: return float32 `x` `(1, length)` as the input for `strips`, and its scale."""
    raise NotImplementedError


@numba.extending.overload(_prepare_row, strict=False)
def _compile_prepare_row(x: Any, strips: Any) -> Any:
    def quantize_row(x: Any, strips: Any) -> Any:
        quantized = np.empty(x.shape, np.int16)
        return quantized, quantize_vector(x[0], quantized[0])

    return quantize_row if strips.dtype == numba.int8 else lambda x, strips: (x, np.float32(1))


@compile_kernel(error_model="numpy", inline="always")
def _compute_exp(x: np.float32) -> np.float32:
    """exp(x) to a relative error of about 1e-6, for x clamped to [-80, 80]. Unlike `np.exp`, it vectorizes."""
    x = np.float32(-80) if x < np.float32(-80) else x
    x = (np.float32(80) if x > np.float32(80) else x) * np.float32(1.4426950408889634)
    exponent = np.rint(x)
    remainder, series = (x - exponent) * np.float32(0.6931471805599453), np.float32(1 / 720)
    for coefficient in (1 / 120, 1 / 24, 1 / 6, 1 / 2, 1.0, 1.0):
        series = series * remainder + np.float32(coefficient)
    return series * np.int32((np.int32(exponent) + 127) << 23).view(np.float32)


@compile_kernel(fastmath={"nnan", "nsz"})  # these flags let it vectorize, and a maximum has no rounding
def _find_maximum(values: np.ndarray) -> np.float32:
    maximum = np.float32(-1e30)
    for index in range(len(values)):
        maximum = values[index] if values[index] > maximum else maximum
    return maximum


@compile_kernel(error_model="numpy")
def _store_position(
    key: np.ndarray, value: np.ndarray, keys: np.ndarray, values: np.ndarray, scales: np.ndarray, slot: int
) -> None:
    """Write one head's key and value into its strips."""
    shift = keys.shape[2] // STRIP_WIDTH - 1  # 1 where pairs are interleaved, otherwise 0
    rounded_key, scales[0, slot] = _round_to_cache(key, keys)
    rounded_value, scales[1, slot] = _round_to_cache(value, values)
    key_strip, key_column = keys[slot // STRIP_WIDTH], slot % STRIP_WIDTH << shift
    for channel in range(len(key)):
        key_strip[channel >> shift, key_column + (channel & shift)] = rounded_key[channel]
        value_column = (channel % STRIP_WIDTH << shift) + (slot & shift)
        values[channel // STRIP_WIDTH, slot >> shift, value_column] = rounded_value[channel]


@compile_kernel(nogil=True)
def store_prompt(kv: np.ndarray, keys: np.ndarray, values: np.ndarray, scales: np.ndarray) -> None:
    """Write a prompt into the cache of one block and row.

    Args:
        kv: float32 `(2, heads, length, head_size)`: the prompt's keys and values.
        keys: That block's and row's slice of `PackedCache.keys`.
        values: Its slice of `PackedCache.values`.
        scales: Its slice of `PackedCache.scales`.
    """
    for head in range(len(keys)):
        for slot in range(kv.shape[2]):
            _store_position(kv[0, head, slot], kv[1, head, slot], keys[head], values[head], scales[head], slot)


@compile_kernel(error_model="numpy")
def _attend_head(
    query: np.ndarray,
    keys: np.ndarray,
    values: np.ndarray,
    scales: np.ndarray,
    slots: tuple[int, int, int],
    outputs: np.ndarray,
) -> None:
    slot, masked_end, slot_count = slots
    interleave, head_size = keys.shape[2] // STRIP_WIDTH, len(query)
    padded = np.zeros((1, keys.shape[1] * interleave), np.float32)
    for channel in range(head_size):
        padded[0, channel] = query[channel]
    inputs, scale = _prepare_row(padded, keys)
    strip_count = (slot_count + STRIP_WIDTH - 1) // STRIP_WIDTH
    weights = np.empty((1, strip_count * STRIP_WIDTH), np.float32)
    for index in range(strip_count):
        multiply_row(inputs, 0, 1, keys[index], keys.shape[1], weights, index * STRIP_WIDTH)

    scores, scale = weights[0], np.float32(scale / np.sqrt(head_size))
    for index in range(slot_count):
        scores[index] *= scale * scales[0, index]
    for index in range(slot + 1, masked_end):
        scores[index] = -1e30
    maximum = _find_maximum(scores[:slot_count])
    for index in range(slot_count):
        scores[index] = _compute_exp(scores[index] - maximum)
    total = sum_deviations(scores[:slot_count], np.float32(0), False)
    for index in range(slot_count):
        scores[index] *= scales[1, index]

    inputs, scale = _prepare_row(weights, values)  # the slots past `slot_count` have zero keys, so zero weights
    for index in range(len(values)):
        multiply_row(
            inputs, 0, 1, values[index], (slot_count + interleave - 1) // interleave, padded, index * STRIP_WIDTH
        )
    for channel in range(head_size):
        outputs[channel] = padded[0, channel] * scale / total


@compile_kernel(parallel=True, nogil=True)
def _attend_heads(
    qkv: np.ndarray, keys: np.ndarray, values: np.ndarray, scales: np.ndarray, slots: tuple[int, int, int], width: int
) -> np.ndarray:
    row_count, head_count = keys.shape[:2]
    outputs, size = np.empty((row_count, width), np.float32), width // head_count
    slot, masked_end, slot_count = slots
    for task in numba.prange(row_count * head_count):
        row, head = divmod(np.int64(task), head_count)
        projections, cache = qkv[row, head * size :], (keys[row, head], values[row, head], scales[row, head])
        key, value = projections[width : width + size], projections[2 * width : 2 * width + size]
        _store_position(key, value, cache[0], cache[1], cache[2], slot)
        attended = outputs[row, head * size :]
        _attend_head(projections[:size], cache[0], cache[1], cache[2], (slot, masked_end, slot_count), attended)
    return outputs


@compile_kernel(error_model="numpy")
def _apply_layer_norm(x: np.ndarray, affine: np.ndarray, epsilons: tuple[float, float]) -> np.ndarray:
    outputs, width = np.empty_like(x), x.shape[1]
    for row in range(len(x)):
        mean = np.float32(sum_deviations(x[row], np.float32(0), False) / width)
        sum_of_squares = sum_deviations(x[row], mean, True)
        scale = np.float32(1 / np.sqrt(sum_of_squares / width + epsilons[0]) + epsilons[1])
        for column in range(width):
            outputs[row, column] = (x[row, column] - mean) * scale * affine[0, column] + affine[1, column]
    return outputs


@compile_kernel(error_model="numpy")
def _apply_activation(x: np.ndarray, width: int, paper_style: bool) -> np.ndarray:
    outputs = np.empty((len(x), width), np.float32)
    for row in range(len(x)):
        if paper_style:
            for column in range(width):
                value = x[row, column]
                outputs[row, column] = value / (np.float32(1) + _compute_exp(np.float32(-1.702) * value))
        else:
            for column in range(width):
                outputs[row, column] = np.float32(0) if x[row, column] < 0 else x[row, column]
    return outputs


@compile_kernel()
def _apply_linear(x: np.ndarray, matrices: PackedMatrix, index: int) -> np.ndarray:
    rows, row_scales = prepare_rows(x, matrices.strips)
    return multiply_strips(rows, row_scales, matrices.strips[index], matrices.scales[index], matrices.bias[index])


@compile_kernel()
def _add_residual(x: np.ndarray, update: np.ndarray) -> None:
    for row in range(len(x)):
        for column in range(x.shape[1]):
            x[row, column] += update[row, column]


@compile_kernel(nogil=True)
def run_step(x: np.ndarray, stack: PackedStack, cache: PackedCache, slots: tuple[int, int, int]) -> None:
    """Run every block on one position.

    Args:
        x: float32 `(rows, width)`, which is updated in place.
        stack: The weights.
        cache: Receives the position's keys and values.
        slots: The position's slot, the end of the masked slots that follow it, and the number of slots in use.
    """
    width = x.shape[1]
    for index in range(len(stack.norms)):
        qkv = _apply_linear(_apply_layer_norm(x, stack.norms[index, 0], stack.epsilons), stack.qkv, index)
        attended = _attend_heads(qkv, cache.keys[index], cache.values[index], cache.scales[index], slots, width)
        _add_residual(x, _apply_linear(attended, stack.attention_out, index))
        hidden = _apply_linear(_apply_layer_norm(x, stack.norms[index, 1], stack.epsilons), stack.expand, index)
        _add_residual(x, _apply_linear(_apply_activation(hidden, 4 * width, stack.paper_style), stack.contract, index))
