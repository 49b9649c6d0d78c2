"""Triton kernels that run a transformer block on one position in five launches.

With few rows, a decoding step is bound by the number of kernels. With many, it is bound by reads of the key/value
cache, of which the attention kernel reads only the visible positions.
"""

from importlib import import_module
from typing import Any

import torch
from torch import nn

from ..layers.attention import AttentionWindow
from ..layers.transformer_block import PaperLayerNorm

# transformers would treat an import statement as a requirement of the checkpoint's remote code, on every platform.
triton: Any = import_module("triton")
tl: Any = import_module("triton.language")

_TILE_SIZE = 8192  # values that one program loads at a time
_FULL_OCCUPANCY = 512  # programs; fewer leave multiprocessors idle, so each program takes larger tiles


@triton.jit
def _linear_kernel(  # type: ignore[no-untyped-def]
    inputs,
    weight,
    bias,
    norm_weight,
    norm_bias,
    residual,
    outputs,
    IN_FEATURES: tl.constexpr,
    OUT_FEATURES: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_OUT: tl.constexpr,
    HAS_BIAS: tl.constexpr,
    HAS_NORM: tl.constexpr,
    INNER_EPSILON: tl.constexpr,
    OUTER_EPSILON: tl.constexpr,
    EPILOGUE: tl.constexpr,
):
    row = tl.program_id(0)
    features = tl.program_id(1) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    columns = tl.arange(0, BLOCK_IN)[None, :]
    feature_mask, column_mask = features < OUT_FEATURES, columns < IN_FEATURES
    tile = tl.load(weight + features[:, None] * IN_FEATURES + columns, feature_mask[:, None] & column_mask, 0.0)
    x = tl.load(inputs + row * IN_FEATURES + columns, column_mask, 0.0).to(tl.float32)
    if HAS_NORM:
        x = tl.where(column_mask, x - tl.sum(x, 1)[:, None] / IN_FEATURES, 0.0)
        x *= tl.rsqrt(tl.sum(x * x, 1)[:, None] / IN_FEATURES + INNER_EPSILON) + OUTER_EPSILON
        x *= tl.load(norm_weight + columns, column_mask, 0.0).to(tl.float32)
        x += tl.load(norm_bias + columns, column_mask, 0.0).to(tl.float32)
    y = tl.sum(tile.to(tl.float32) * x, 1)
    if HAS_BIAS:
        y += tl.load(bias + features, feature_mask, 0.0).to(tl.float32)
    if EPILOGUE == "relu":
        y = tl.maximum(y, 0.0)
    if EPILOGUE == "gelu":
        y *= tl.sigmoid(1.702 * y)
    if EPILOGUE == "residual":
        y += tl.load(residual + row * OUT_FEATURES + features, feature_mask, 0.0)
    tl.store(outputs + row * OUT_FEATURES + features, y, feature_mask)


@triton.jit
def _attention_kernel(  # type: ignore[no-untyped-def]
    qkv,
    key_cache,
    value_cache,
    position_pointer,
    outputs,
    CAPACITY: tl.constexpr,
    PROMPT_LENGTH: tl.constexpr,
    CHUNK_LENGTH: tl.constexpr,
    HEAD_COUNT: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    SCALE: tl.constexpr,
    BLOCK_HEAD: tl.constexpr,
    BLOCK_KEYS: tl.constexpr,
):
    program = tl.program_id(0).to(tl.int64)
    position = tl.load(position_pointer).to(tl.int32)
    columns = tl.arange(0, BLOCK_HEAD)
    column_mask = columns < HEAD_SIZE
    pointers = qkv + (program // HEAD_COUNT * 3 * HEAD_COUNT + program % HEAD_COUNT) * HEAD_SIZE + columns
    query = tl.load(pointers, column_mask, 0.0).to(tl.float32) * SCALE
    key = tl.load(pointers + HEAD_COUNT * HEAD_SIZE, column_mask, 0.0)
    value = tl.load(pointers + 2 * HEAD_COUNT * HEAD_SIZE, column_mask, 0.0)
    keys, values = key_cache + program * CAPACITY * HEAD_SIZE, value_cache + program * CAPACITY * HEAD_SIZE
    tl.store(keys + position * HEAD_SIZE + columns, key.to(key_cache.dtype.element_ty), column_mask)
    tl.store(values + position * HEAD_SIZE + columns, value.to(value_cache.dtype.element_ty), column_mask)

    # An online softmax that starts from the new position, so the loop never reads what this kernel wrote.
    maximum = tl.sum(query * key.to(tl.float32), 0)
    denominator = tl.full((), 1.0, tl.float32)
    numerator = value.to(tl.float32)
    skipped_count = tl.maximum((position - PROMPT_LENGTH) // CHUNK_LENGTH - 1, 0) * CHUNK_LENGTH
    start = tl.full((), 0, tl.int32)
    while start < position - skipped_count:
        indices = start + tl.arange(0, BLOCK_KEYS)
        indices = tl.where(indices < PROMPT_LENGTH, indices, indices + skipped_count)
        offsets = indices[:, None] * HEAD_SIZE + columns[None, :]
        mask = (indices[:, None] < position) & column_mask[None, :]
        key_tile, value_tile = tl.load(keys + offsets, mask, 0.0), tl.load(values + offsets, mask, 0.0)
        scores = tl.where(indices < position, tl.sum(key_tile.to(tl.float32) * query[None, :], 1), float("-inf"))
        new_maximum = tl.maximum(maximum, tl.max(scores, 0))
        decay, weights = tl.exp(maximum - new_maximum), tl.exp(scores - new_maximum)
        denominator = denominator * decay + tl.sum(weights, 0)
        numerator = numerator * decay + tl.sum(weights[:, None] * value_tile.to(tl.float32), 0)
        maximum = new_maximum
        start += BLOCK_KEYS
    attended = (numerator / denominator).to(outputs.dtype.element_ty)
    tl.store(outputs + program * HEAD_SIZE + columns, attended, column_mask)


def apply_linear(
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor | None,
    norm: nn.LayerNorm | None = None,
    activation: str = "none",
    residual: torch.Tensor | None = None,
) -> torch.Tensor:
    """Apply a layer norm, a linear layer, and an activation or a residual connection, in one kernel.

    Args:
        x: Contiguous `(rows, 1, in_features)`. Each row reads all of `weight`, so this suits few rows.
        weight: Contiguous `(out_features, in_features)`.
        bias: `(out_features,)`, or None.
        norm: Applied to `x` first.
        activation: "none", "relu", or "gelu" for the paper's sigmoid approximation.
        residual: Contiguous float32 `(rows, 1, out_features)`, to add instead of applying `activation`.

    Returns:
        float32 `(rows, 1, out_features)`.
    """
    out_features, in_features = weight.shape
    outputs = x.new_empty(len(x), 1, out_features, dtype=torch.float32)
    block_in = triton.next_power_of_2(in_features)
    block_out = min(max(_TILE_SIZE // block_in, 1), 8)
    inner_epsilon, outer_epsilon = (1e-20, 1e-5) if isinstance(norm, PaperLayerNorm) else (norm.eps if norm else 0, 0)
    _linear_kernel[len(x), triton.cdiv(out_features, block_out)](
        x,
        weight,
        weight if bias is None else bias,
        weight if norm is None else norm.weight,
        weight if norm is None else norm.bias,
        outputs if residual is None else residual,
        outputs,
        IN_FEATURES=in_features,
        OUT_FEATURES=out_features,
        BLOCK_IN=block_in,
        BLOCK_OUT=block_out,
        HAS_BIAS=bias is not None,
        HAS_NORM=norm is not None,
        INNER_EPSILON=float(inner_epsilon),
        OUTER_EPSILON=float(outer_epsilon),
        EPILOGUE=activation if residual is None else "residual",
    )
    return outputs


def attend_to_cache(
    qkv: torch.Tensor, kv_cache: torch.Tensor, position: torch.Tensor, window: AttentionWindow | None
) -> torch.Tensor:
    """Store one position's keys and values in `kv_cache`, and attend to the visible positions up to it.

    Args:
        qkv: Contiguous `(rows, 1, 3 * heads * head_size)`.
        kv_cache: Contiguous `(2, rows, heads, capacity, head_size)`.
        position: int64 `(1,)` on the device, so that a CUDA graph can advance it.
        window: The local attention pattern, or None for full attention.

    Returns:
        `(rows, 1, heads * head_size)` in the dtype of `qkv`.
    """
    _, row_count, head_count, capacity, head_size = kv_cache.shape
    outputs = qkv.new_empty(row_count, 1, head_count * head_size)
    prompt_length, chunk_length = window or (0, capacity)
    block_head = triton.next_power_of_2(head_size)
    tile_size, warp_count = (2 * _TILE_SIZE, 8) if row_count * head_count < _FULL_OCCUPANCY else (_TILE_SIZE // 2, 4)
    _attention_kernel[(row_count * head_count,)](
        qkv,
        kv_cache[0],
        kv_cache[1],
        position,
        outputs,
        CAPACITY=capacity,
        PROMPT_LENGTH=prompt_length,
        CHUNK_LENGTH=chunk_length,
        HEAD_COUNT=head_count,
        HEAD_SIZE=head_size,
        SCALE=head_size**-0.5,
        BLOCK_HEAD=block_head,
        BLOCK_KEYS=min(max(tile_size // block_head, 1), 256),
        num_warps=warp_count,
    )
    return outputs
