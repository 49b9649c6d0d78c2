"""Matrix products on a CPU, for weights in float32, bfloat16, int8 or int16.

A matrix is packed as strips of output features (micro-panels, in BLIS), `(strips, in_features / k, STRIP_WIDTH * k)`.
`k` is 1 for floats. Integer strips interleave `k = 2` input features, and take inputs that are quantized to int16: one
instruction then does twice the multiplications of a float32 one. A row's result does not depend on the other rows.
"""

from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as F

from .compilation import compile_kernel

# transformers would treat an import statement as a requirement of every checkpoint that has a transformer block.
numba: Any = import_module("numba")
cgutils: Any = import_module("numba.core.cgutils")
ir: Any = import_module("llvmlite.ir")

# A strip is two vector registers wide. The features are those that numba compiles for, and keys its cache by.
_CPU_FEATURES = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()[2].split(",")
_HAS_AVX512 = "+avx512bw" in _CPU_FEATURES
STRIP_WIDTH = 32 if _HAS_AVX512 else 16
_INT32 = ir.IntType(32)
_INTEGERS, _FLOATS = ir.VectorType(_INT32, STRIP_WIDTH), ir.VectorType(ir.FloatType(), STRIP_WIDTH)
_SHORT_TILE_ROWS = 6
_TILE_ROWS = 12 if _HAS_AVX512 else _SHORT_TILE_ROWS  # the accumulators take three quarters of the registers
_INPUT_BLOCK_BYTES = 600_000 if _HAS_AVX512 else 200_000  # fits in the L2 cache while all strips are applied
_PREFETCH_BYTES, _CACHE_LINE_BYTES = 2048, 64
# Vectors are scaled to this L2 norm. Each value then fits in int16 and, by Cauchy-Schwarz, each dot product in int32.
QUANTIZED_NORM = 32_760
FAST_MATH = {"reassoc", "contract", "nsz", "arcp"}  # NaN and infinity still propagate


class PackedMatrix(NamedTuple):
    """The weights of a linear layer.

    Attributes:
        strips: The packed weights. bfloat16 is stored as uint16.
        scales, bias: float32, one for each output feature, padded to whole strips.
    """

    strips: np.ndarray
    scales: np.ndarray
    bias: np.ndarray


def _emit_broadcast(builder: Any, value: Any) -> Any:
    vector = builder.insert_element(ir.VectorType(value.type, STRIP_WIDTH)(None), value, _INT32(0))
    return builder.shuffle_vector(vector, vector, _INTEGERS(None))


def _emit_product_sum(builder: Any, total: Any, weights: Any, x: Any) -> Any:
    """Emit `total + weights * x` for one strip row and one broadcast input, or pair of inputs."""
    if x.type == _FLOATS:
        if weights.type != _FLOATS:  # bfloat16 is a float32's upper half
            bits = builder.shl(builder.zext(weights, _INTEGERS), _INTEGERS([16] * STRIP_WIDTH))
            weights = builder.bitcast(bits, _FLOATS)
        return builder.fadd(total, builder.fmul(weights, x, flags=["contract"]), flags=["contract"])
    length = 2 * STRIP_WIDTH
    pairs = builder.bitcast(x, ir.VectorType(ir.IntType(16), length))
    products = builder.mul(*(builder.sext(factor, ir.VectorType(_INT32, length)) for factor in (weights, pairs)))
    even, odd = (builder.shuffle_vector(products, products, _INTEGERS([*range(first, length, 2)])) for first in (0, 1))
    return builder.add(total, builder.add(even, odd))  # LLVM selects pmaddwd for this pattern


def _emit_tile(builder: Any, inputs: list[Any], strip: Any, depth: Any, weight_type: Any) -> list[Any]:
    """Emit the loop over `depth` strip rows. Returns a float32 vector of sums for each row pointer in `inputs`."""
    is_integer = weight_type in (numba.int8, numba.int16)
    sum_type = _INTEGERS if is_integer else _FLOATS
    element_type = ir.FloatType() if weight_type == numba.float32 else ir.IntType(weight_type.bitwidth)
    strip = builder.bitcast(strip, ir.VectorType(element_type, STRIP_WIDTH * (1 + is_integer)).as_pointer())
    byte_pointer = ir.IntType(8).as_pointer()
    prefetch_type = ir.FunctionType(ir.VoidType(), [byte_pointer, _INT32, _INT32, _INT32])
    prefetch = cgutils.get_or_insert_function(builder.module, prefetch_type, "llvm.prefetch.p0")
    sums = [cgutils.alloca_once_value(builder, sum_type(None)) for _ in inputs]
    with cgutils.for_range(builder, depth) as loop:
        pointer = builder.gep(strip, [loop.index])
        for offset in range(0, STRIP_WIDTH * (1 + is_integer) * weight_type.bitwidth // 8, _CACHE_LINE_BYTES):
            prefetch_address = builder.gep(builder.bitcast(pointer, byte_pointer), [_INT32(_PREFETCH_BYTES + offset)])
            # A read of data, into every cache level.
            builder.call(prefetch, [prefetch_address, _INT32(0), _INT32(3), _INT32(1)])
        weights = builder.load(pointer, align=1)
        for row, total in zip(inputs, sums):
            value = builder.load(builder.gep(builder.bitcast(row, sum_type.element.as_pointer()), [loop.index]))
            x = _emit_broadcast(builder, value)
            builder.store(_emit_product_sum(builder, builder.load(total), weights, x), total)
    return [builder.sitofp(builder.load(total), _FLOATS) if is_integer else builder.load(total) for total in sums]


def _create_tile_intrinsic(row_counts: list[int]) -> Any:
    @numba.extending.intrinsic
    def multiply_tile(
        typing_context: Any, x: Any, row: Any, row_count: Any, strip: Any, depth: Any, outputs: Any, column: Any
    ) -> Any:
        """Write the unscaled product of `x[row : row + row_count]` and `strip[:depth]` to those rows of `outputs`,
        from `column` on. The arrays are 2D, with contiguous rows, and `strip` is contiguous."""

        def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
            def get_pointer(argument: int, *indices: Any) -> Any:
                array_type = signature.args[argument]
                array = context.make_array(array_type)(context, builder, values[argument])
                return cgutils.get_item_pointer(context, builder, array_type, array, indices)

            index_type = values[1].type
            for count in row_counts:
                with builder.if_then(builder.icmp_signed("==", values[2], index_type(count))):
                    rows = [builder.add(values[1], index_type(offset)) for offset in range(count)]
                    inputs = [get_pointer(0, index, index_type(0)) for index in rows]
                    sums = _emit_tile(builder, inputs, get_pointer(3, *[index_type(0)] * 2), values[4], strip.dtype)
                    for index, vector in zip(rows, sums):
                        pointer = builder.bitcast(get_pointer(5, index, values[6]), _FLOATS.as_pointer())
                        builder.store(vector, pointer, align=4)

        return numba.void(x, numba.intp, numba.intp, strip, numba.intp, outputs, numba.intp), generate_code

    return multiply_tile


multiply_row = _create_tile_intrinsic([1])
multiply_rows = _create_tile_intrinsic(sorted({*range(1, _SHORT_TILE_ROWS + 1), _TILE_ROWS}))


@compile_kernel(inline="always")
def choose_tile_rows(remaining_count: int) -> int:
    """Choose the height of the next tile.

    Args:
        remaining_count: The number of rows that remain to be multiplied.

    Returns:
        The largest `row_count` that `multiply_rows` supports and that is at most `remaining_count`.
    """
    return _TILE_ROWS if remaining_count >= _TILE_ROWS else min(remaining_count, _SHORT_TILE_ROWS)


@numba.extending.intrinsic
def _sum_strips(typing_context: Any, values: Any, strip_count: Any, center: Any, is_squared: Any) -> Any:
    """Like `sum_deviations`, for the first `strip_count * STRIP_WIDTH` values, with one partial sum for each lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        strips, sums = (
            builder.bitcast(array.data, _FLOATS.as_pointer()),
            cgutils.alloca_once_value(builder, _FLOATS(None)),
        )
        with cgutils.for_range(builder, arguments[1]) as loop:
            strip = builder.load(builder.gep(strips, [loop.index]), align=4)
            terms = builder.fsub(strip, _emit_broadcast(builder, arguments[2]))
            terms = builder.select(arguments[3], builder.fmul(terms, terms), terms)
            builder.store(builder.fadd(builder.load(sums), terms), sums)
        total = builder.load(sums)
        for bit in reversed(range(STRIP_WIDTH.bit_length() - 1)):
            partners = _INTEGERS([lane ^ 1 << bit for lane in range(STRIP_WIDTH)])
            total = builder.fadd(total, builder.shuffle_vector(total, total, partners))
        return builder.extract_element(total, _INT32(0))

    return numba.float32(values, numba.intp, numba.float32, numba.boolean), generate_code


@compile_kernel(inline="always")
def sum_deviations(values: np.ndarray, center: np.float32, is_squared: bool) -> np.float32:
    """Sum with vector instructions in a fixed order, which the compiler would otherwise choose.

    Args:
        values: Contiguous float32 `(length,)`.
        center: The number to subtract from each value.
        is_squared: Whether to square each difference.

    Returns:
        The sum.
    """
    strip_count = len(values) // STRIP_WIDTH
    total = _sum_strips(values, strip_count, center, is_squared)
    for index in range(strip_count * STRIP_WIDTH, len(values)):
        term = values[index] - center
        total += term * term if is_squared else term
    return total


@compile_kernel(fastmath=FAST_MATH, error_model="numpy")
def quantize_vector(values: np.ndarray, outputs: np.ndarray) -> np.float32:
    """Scale a vector to the L2 norm `QUANTIZED_NORM`, and round it.

    Args:
        values: float32 `(length,)`.
        outputs: int16, whose first `length` elements receive the result.

    Returns:
        The scale that converts the result back.
    """
    sum_of_squares = np.float32(0)
    for index in range(len(values)):
        sum_of_squares += values[index] * values[index]
    scale = np.float32(np.sqrt(sum_of_squares) / QUANTIZED_NORM + 1e-30)
    inverse = np.float32(1) / scale
    for index in range(len(values)):
        outputs[index] = np.int32(np.rint(values[index] * inverse))
    return scale


@compile_kernel(nogil=True)
def quantize_rows(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Apply `quantize_vector` to each row.

    Args:
        x: float32 `(rows, length)`.

    Returns:
        The int16 rows, zero-padded to an even length, and their float32 scales `(rows,)`.
    """
    rows, scales = np.empty((len(x), x.shape[1] + x.shape[1] % 2), np.int16), np.empty(len(x), np.float32)
    for row in range(len(x)):
        rows[row, -1] = 0
        scales[row] = quantize_vector(x[row], rows[row])
    return rows, scales


@compile_kernel(fastmath=FAST_MATH, parallel=True, nogil=True)
def multiply_strips(
    x: np.ndarray, row_scales: np.ndarray, strips: np.ndarray, scales: np.ndarray, bias: np.ndarray
) -> np.ndarray:
    """Multiply rows by a packed matrix, in parallel.

    Args:
        x: `(rows, in_features)`: int16 for integer strips, and otherwise float32.
        row_scales: float32 `(rows,)`.
        strips: `PackedMatrix.strips`.
        scales: `PackedMatrix.scales`.
        bias: `PackedMatrix.bias`.

    Returns:
        float32 `(rows, len(strips) * STRIP_WIDTH)`.
    """
    row_count, strip_count = len(x), len(strips)
    outputs = np.empty((row_count, strip_count * STRIP_WIDTH), np.float32)
    block_rows = max(_INPUT_BLOCK_BYTES // (x.strides[0] * _TILE_ROWS), 4) * _TILE_ROWS
    for task in numba.prange((row_count + block_rows - 1) // block_rows * strip_count):
        first_row, index = numba.intp(task) // strip_count * block_rows, numba.intp(task) % strip_count
        column, end_row = index * STRIP_WIDTH, min(first_row + block_rows, row_count)
        strip_scales, strip_bias = scales[column:], bias[column:]
        row = first_row
        while row < end_row:
            count = choose_tile_rows(end_row - row)
            multiply_rows(x, row, count, strips[index], strips.shape[1], outputs, column)
            for offset in range(count):
                _scale_tile_row(outputs[row + offset, column:], row_scales[row + offset], strip_scales, strip_bias)
            row += count
    return outputs


@numba.extending.intrinsic
def _scale_tile_row(typing_context: Any, outputs: Any, row_scale: Any, scales: Any, bias: Any) -> Any:
    """Set the first `STRIP_WIDTH` values of `outputs` to `outputs * row_scale * scales + bias`."""

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        arrays = (context.make_array(signature.args[index])(context, builder, values[index]) for index in (0, 2, 3))
        pointers = [builder.bitcast(array.data, _FLOATS.as_pointer()) for array in arrays]
        sums, column_scales, offsets = (builder.load(pointer, align=4) for pointer in pointers)
        scaled = builder.fmul(builder.fmul(sums, _emit_broadcast(builder, values[1])), column_scales)
        builder.store(builder.fadd(scaled, offsets), pointers[0], align=4)

    return numba.void(outputs, numba.float32, scales, bias), generate_code


def prepare_rows(x: np.ndarray, strips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Convert inputs for `multiply_strips`. It can also be called from compiled code.

    Args:
        x: float32 `(rows, in_features)`.
        strips: The packed weights. If they are integers, `x` is quantized.

    Returns:
        The arguments `x` and `row_scales` of `multiply_strips`.
    """
    return quantize_rows(x) if strips.dtype.kind == "i" else (x, np.ones(len(x), np.float32))


@numba.extending.overload(prepare_rows, strict=False)
def _compile_prepare_rows(x: Any, strips: Any) -> Any:
    if strips.dtype == numba.int8:
        return lambda x, strips: quantize_rows(x)
    return lambda x, strips: (x, np.ones(len(x), np.float32))


def allocate_aligned(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """Allocate an array that starts on a cache line, so that no vector load of a strip spans two lines.

    Unlike torch and numba, NumPy requests huge pages from Linux, which make page faults and TLB misses rare.

    Args:
        shape: The array's shape.
        dtype: Its NumPy dtype.

    Returns:
        An uninitialized C-contiguous array.
    """
    size = prod(shape) * np.dtype(dtype).itemsize
    memory = np.empty(size + _CACHE_LINE_BYTES, np.uint8)
    return memory[-memory.ctypes.data % _CACHE_LINE_BYTES :][:size].view(dtype).reshape(shape)


def synchronize_thread_count() -> None:
    """Set numba's thread count to that of torch."""
    thread_count = torch.get_num_threads()
    numba.set_num_threads(min(thread_count, numba.config.NUMBA_NUM_THREADS))
    torch.set_num_threads(thread_count)  # both use OpenMP, whose thread count numba resets when it starts


def round_weights(weight: torch.Tensor, precision: str) -> tuple[torch.Tensor, torch.Tensor]:
    """Round a weight matrix. int8 uses symmetric quantization with one scale for each row.

    Args:
        weight: `(out_features, in_features)`.
        precision: `"float32"`, `"bfloat16"` or `"int8"`.

    Returns:
        The weights in `precision`, and float32 scales `(out_features,)`, which are 1 for the float formats.
    """
    weight = weight.detach().float()
    if precision != "int8":
        return weight.to(getattr(torch, precision)), torch.ones(len(weight))
    scales = weight.abs().amax(1).clamp(min=1e-30) / 127
    return (weight / scales[:, None]).round_().to(torch.int8), scales


def pack_matrix(weight: torch.Tensor, bias: torch.Tensor | None, precision: str) -> PackedMatrix:
    """Round and pack a linear layer.

    Args:
        weight: `(out_features, in_features)`.
        bias: `(out_features,)`, or None.
        precision: "float32", "bfloat16" or "int8".

    Returns:
        A copy for `apply_matrix`.
    """
    interleave, padding = 2 if precision == "int8" else 1, -len(weight) % STRIP_WIDTH
    rounded, scales = round_weights(F.pad(weight, (0, weight.shape[1] % interleave, 0, padding)), precision)
    strips = (
        rounded.view(len(rounded) // STRIP_WIDTH, STRIP_WIDTH, -1, interleave).transpose(1, 2).flatten(2).contiguous()
    )
    bias = torch.zeros(len(scales)) if bias is None else F.pad(bias.detach().float(), (0, padding))
    strips = strips.view(torch.uint16) if precision == "bfloat16" else strips
    return PackedMatrix(strips.numpy(), scales.numpy(), bias.numpy())


def apply_matrix(matrix: PackedMatrix, out_features: int, x: torch.Tensor) -> torch.Tensor:
    """Apply a packed linear layer.

    Args:
        matrix: From `pack_matrix`.
        out_features: The layer's size before padding.
        x: `(..., in_features)`, on the CPU.

    Returns:
        `(..., out_features)`, in the dtype of `x`.
    """
    rows = np.ascontiguousarray(x.float().numpy()).reshape(-1, x.shape[-1])
    outputs = multiply_strips(*prepare_rows(rows, matrix.strips), *matrix)
    return torch.from_numpy(outputs[:, :out_features].reshape(*x.shape[:-1], -1)).to(x.dtype)
