"""Incremental decoding for `MugenGPT`, with a preallocated key/value cache and a decoder for each type of device."""

import os
import shutil
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial
from importlib.util import find_spec
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.overrides import TorchFunctionMode

from ..layers.attention import AttentionWindow, compute_causal_attention
from ..layers.transformer_block import NORM_CLASSES, TransformerBlock
from ..utils.module_inspection import is_unmodified

PRECISIONS = ("float32", "bfloat16", "int8")
_LARGE_MODEL_PARAMETERS = 10_000_000  # smaller models fit in the CPU cache, so lower precision gains no speed
_MAX_FUSED_ROWS = 4  # above this, cuBLAS is faster than reading the weights once for each row


def is_large_model(blocks: nn.Module) -> bool:
    """Decide whether a model benefits from packed or reduced-precision weights on a CPU.

    Args:
        blocks: The transformer's blocks.

    Returns:
        Whether they have more than 10 million parameters.
    """
    return sum(weight.numel() for weight in blocks.parameters()) > _LARGE_MODEL_PARAMETERS


class Decoder:
    """Runs blocks incrementally: `prefill` with the prompt, then `step` with one position at a time.

    Args:
        blocks: The transformer's blocks, in eval mode.
        capacity: The number of positions in the key/value cache.
        window: The local attention pattern, or None for full attention.
    """

    def __init__(self, blocks: Sequence[TransformerBlock], capacity: int, window: AttentionWindow | None) -> None:
        self.blocks, self.capacity, self.window, self.length = blocks, capacity, window, 0
        self.kv_caches: list[torch.Tensor] = []  # for each block, (2, rows, heads, capacity, head_size)

    def prefill(self, x: torch.Tensor) -> torch.Tensor:
        """Run the prompt, and cache its keys and values.

        Args:
            x: The input embeddings, `(rows, length, width)`.

        Returns:
            The last position's hidden state, `(rows, 1, width)`.
        """
        return self._extend_cache(x)[:, -1:]

    def step(self, x: torch.Tensor) -> torch.Tensor:
        """Run the next position, and cache its keys and values.

        Args:
            x: The input embeddings, `(rows, 1, width)`.

        Returns:
            The hidden state, `(rows, 1, width)`.
        """
        return self._extend_cache(x)

    def prepare_head(self, weight: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        """Prepare the output layer in this decoder's weight format.

        Args:
            weight: `(id_count, width)`.

        Returns:
            A function from hidden states `(rows, 1, width)` to logits `(rows, 1, id_count)`.
        """
        return partial(F.linear, weight=weight)

    def _extend_cache(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self._run_blocks(x, self._attend)
        self.length += x.shape[1]
        return hidden

    def _project(self, layer: nn.Linear, x: torch.Tensor) -> torch.Tensor:
        return F.linear(x, layer.weight, layer.bias)

    def _run_blocks(self, x: torch.Tensor, attention: Callable[..., torch.Tensor]) -> torch.Tensor:
        for index, block in enumerate(self.blocks):  # `create_decoder` has checked that there is no hook to call
            x = TransformerBlock.forward(block, x, partial(attention, index), self._project)
        return x

    def _attend(self, index: int, qkv: torch.Tensor) -> torch.Tensor:
        if index == len(self.kv_caches):
            self.kv_caches.append(qkv.new_zeros(2, *qkv.shape[1:3], self.capacity, qkv.shape[4]))
        kv_cache, count = self.kv_caches[index], qkv.shape[3]
        kv_cache.narrow(3, self.length, count).copy_(qkv[1:])
        keys, values = kv_cache.narrow(3, 0, self.length + count) if self.length else qkv[1:]
        return compute_causal_attention(qkv[0], keys, values, self.window)


class _LinearOverride(TorchFunctionMode):
    """Within its context and thread, computes `F.linear` for the given weights with other functions of the input."""

    def __init__(self, products: dict[torch.Tensor, Callable[[torch.Tensor], torch.Tensor]]) -> None:
        super().__init__()
        self.products = products

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function is F.linear and len(args) == 3 and args[1] in self.products:
            x, weight, bias = args
            return self.products[weight](x) if bias is None else self.products[weight](x) + bias
        return function(*args, **kwargs or {})


class ModuleDecoder(Decoder):
    """A decoder that calls every module, so that adapters, hooks and wrappers apply. Its cache has the model's dtype.

    Args:
        blocks, capacity, window: As for `Decoder`.
        precision: One of `PRECISIONS`, for the linear layers' weights, or None to use them as they are. An adapter's
            low-rank matrices and offloaded weights are always used as they are.
    """

    def __init__(
        self, blocks: Sequence[TransformerBlock], capacity: int, window: AttentionWindow | None, precision: str | None
    ) -> None:
        super().__init__(blocks, capacity, window)
        self.precision = precision
        self.linear_override: _LinearOverride | None = None

    def prefill(self, x: torch.Tensor) -> torch.Tensor:
        """Convert the weights to this decoder's precision, and run the prompt `x`."""
        if self.precision:
            layers = [layer for block in self.blocks for layer in block.modules() if isinstance(layer, nn.Linear)]
            weights = [layer.weight for layer in layers if min(layer.weight.shape) >= x.shape[2]]
            products = {
                weight: self._convert_weight(weight, self.precision) for weight in weights if not weight.is_meta
            }
            self.linear_override = _LinearOverride(products)
        return super().prefill(x)

    @staticmethod
    def _convert_weight(weight: torch.Tensor, precision: str) -> Callable[[torch.Tensor], torch.Tensor]:
        if weight.is_cpu:
            from ..kernels.cpu_matmul import apply_matrix, pack_matrix, synchronize_thread_count

            synchronize_thread_count()
            return partial(apply_matrix, pack_matrix(weight, None, precision), len(weight))
        converted = weight.to(getattr(torch, precision))
        return lambda x: F.linear(x.to(converted.dtype), converted).to(x.dtype)

    def _run_blocks(self, x: torch.Tensor, attention: Callable[..., torch.Tensor]) -> torch.Tensor:
        with self.linear_override or nullcontext():
            for index, block in enumerate(self.blocks):
                x = block(x, partial(attention, index))
        return x


class PackedDecoder(Decoder):
    """A CPU decoder, whose step is one compiled call that reads packed weights and a packed cache.

    Args:
        blocks, capacity, window: As for `Decoder`.
        precision: One of `PRECISIONS`, for the linear layers and the key/value cache.
    """

    def __init__(
        self, blocks: Sequence[TransformerBlock], capacity: int, window: AttentionWindow | None, precision: str
    ) -> None:
        from ..kernels.cpu_matmul import PackedMatrix, synchronize_thread_count
        from .cpu_decoding import LINEAR_LAYERS, pack_stack

        super().__init__(blocks, capacity, window)
        synchronize_thread_count()
        self.precision, self.stack = precision, pack_stack(blocks, precision)
        self.matrices = {
            getattr(block, name): PackedMatrix(*(array[index] for array in getattr(self.stack, name)))
            for index, block in enumerate(blocks)
            for name in LINEAR_LAYERS
        }
        # With a window, the slots after the prompt are a ring buffer of two chunks.
        self.slot_count = min(capacity, window.prompt_length + 2 * window.chunk_length) if window else capacity

    def prefill(self, x: torch.Tensor) -> torch.Tensor:
        """Allocate the cache, and run the prompt `x` one row at a time."""
        from .cpu_decoding import create_cache, store_prompt

        def store_and_attend(row: int, index: int, qkv: torch.Tensor) -> torch.Tensor:
            store_prompt(qkv[1:, 0].float().contiguous().numpy(), *(array[index, row] for array in self.cache))
            return compute_causal_attention(qkv[0], qkv[1], qkv[2], self.window)

        self.cache = create_cache(self.stack, len(x), self.blocks[0].num_heads, self.slot_count)
        self.length = x.shape[1]
        hidden: list[torch.Tensor] = []
        for row, prompt in enumerate(x.split(1)):
            if row and torch.equal(x[row], x[row - 1]):  # with guidance, all unconditional prompts are equal
                for array in self.cache:
                    array[:, row] = array[:, row - 1]
                hidden.append(hidden[-1])
            else:
                hidden.append(self._run_blocks(prompt, partial(store_and_attend, row))[:, -1:].clone())
        return torch.cat(hidden)

    def step(self, x: torch.Tensor) -> torch.Tensor:
        """Run the position `x` through all blocks in one kernel call."""
        from .cpu_decoding import run_step

        slot, masked_end = self.length, 0
        if self.window and slot >= self.slot_count:
            prompt_length, chunk_length = self.window
            slot = prompt_length + (slot - prompt_length) % (2 * chunk_length)
            # The remaining slots of this chunk are stale.
            masked_end = slot + chunk_length - (slot - prompt_length) % chunk_length
        self.length += 1
        hidden = x.to(torch.float32, memory_format=torch.contiguous_format, copy=True)
        run_step(hidden.numpy()[:, 0], self.stack, self.cache, (slot, masked_end, min(self.length, self.slot_count)))
        return hidden.to(x.dtype)

    def prepare_head(self, weight: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
        """Pack `weight` in this decoder's precision, and return a function that applies it."""
        from ..kernels.cpu_matmul import apply_matrix, pack_matrix

        return partial(apply_matrix, pack_matrix(weight, None, self.precision), len(weight))

    def _project(self, layer: nn.Linear, x: torch.Tensor) -> torch.Tensor:
        from ..kernels.cpu_matmul import apply_matrix

        return apply_matrix(self.matrices[layer], layer.out_features, x)


class StaticDecoder(Decoder):
    """A decoder for accelerators. Its steps have fixed shapes and a position on the device, so they can be captured.

    Args:
        blocks, capacity, window: As for `Decoder`.
        precision: The dtype name of the linear layers and the key/value cache.
    """

    def __init__(
        self, blocks: Sequence[TransformerBlock], capacity: int, window: AttentionWindow | None, precision: str
    ) -> None:
        super().__init__(blocks, capacity, window)
        dtype, device = getattr(torch, precision), blocks[0].qkv.weight.device
        self.position = torch.zeros(1, dtype=torch.long, device=device)
        self.key_positions = torch.arange(capacity, device=device)
        self.weights = {
            layer: (layer.weight.detach().to(dtype).contiguous(), None if layer.bias is None else layer.bias.to(dtype))
            for block in blocks
            for layer in block.modules()
            if isinstance(layer, nn.Linear)
        }

    def prefill(self, x: torch.Tensor) -> torch.Tensor:
        """Run the prompt `x`, and set the position to its length."""
        self.position.fill_(x.shape[1])
        return super().prefill(x)

    def step(self, x: torch.Tensor) -> torch.Tensor:
        """Run the position `x` against the masked cache, and advance the position."""
        hidden = self._run_step(x)
        self.position += 1
        return hidden

    def _project(self, layer: nn.Linear, x: torch.Tensor) -> torch.Tensor:
        weight, bias = self.weights[layer]
        outputs = F.linear(x.to(weight.dtype), weight, bias)
        return outputs if x.dtype == torch.float32 else outputs.to(x.dtype)  # a float32 residual promotes the sum

    def _run_step(self, x: torch.Tensor) -> torch.Tensor:
        visible = self.key_positions <= self.position
        if self.window:
            is_prompt = self.key_positions < self.window.prompt_length
            visible &= is_prompt | (self.key_positions >= self.window.get_start(self.position))

        def attend_with_mask(index: int, qkv: torch.Tensor) -> torch.Tensor:
            kv_cache = self.kv_caches[index].index_copy_(3, self.position, qkv[1:])
            return F.scaled_dot_product_attention(qkv[0], kv_cache[0], kv_cache[1], visible[None])

        return self._run_blocks(x, attend_with_mask)


class TritonDecoder(StaticDecoder):
    """A `StaticDecoder` with fused kernels, for CUDA."""

    def _run_step(self, x: torch.Tensor) -> torch.Tensor:
        from .cuda_decoding import apply_linear, attend_to_cache

        def attend_fused(index: int, qkv: torch.Tensor) -> torch.Tensor:
            flat = qkv.permute(1, 3, 0, 2, 4).flatten(2).contiguous()
            attended = attend_to_cache(flat, self.kv_caches[index], self.position, self.window)
            return attended.view_as(qkv[0])

        if len(x) > _MAX_FUSED_ROWS:
            return self._run_blocks(x, attend_fused)
        hidden = x.float().contiguous()
        for block, kv_cache in zip(self.blocks, self.kv_caches):
            qkv = apply_linear(hidden, *self.weights[block.qkv], block.attention_norm)
            attended = attend_to_cache(qkv, kv_cache, self.position, self.window)
            hidden = apply_linear(attended, *self.weights[block.attention_out], residual=hidden)
            activation = "gelu" if block.paper_style else "relu"
            expanded = apply_linear(hidden, *self.weights[block.expand], block.perceptron_norm, activation)
            hidden = apply_linear(expanded, *self.weights[block.contract], residual=hidden)
        return hidden.to(x.dtype)


def _supports_triton(device: torch.device) -> bool:
    """Triton needs an Ampere GPU or later, and a C compiler for its launchers."""
    has_compiler = any(map(shutil.which, (os.environ.get("CC", "gcc"), "clang")))
    is_installed = find_spec("triton") is not None and has_compiler
    return device.type == "cuda" and is_installed and torch.cuda.get_device_capability(device)[0] >= 8


def create_decoder(
    blocks: Any, capacity: int, window: AttentionWindow | None, precision: str | None, device: torch.device
) -> Decoder:
    """Create the fastest decoder that applies all adapters and hooks of `blocks`.

    Args:
        blocks: An `nn.ModuleList` of `TransformerBlock`.
        capacity, window: As for `Decoder`.
        precision: One of `PRECISIONS`, for the weights while sampling. None keeps their dtype.
        device: The device of the computation.

    Returns:
        A decoder with an empty cache.
    """
    model_precision = str(next(blocks.parameters()).dtype).removeprefix("torch.")
    precision = precision or model_precision
    if precision == "int8" and device.type != "cpu":
        raise ValueError(f"precision=int8 requires a CPU, but the model is on {device}. Use bfloat16.")
    modules = (module for block in blocks for module in block.modules())
    if not all(is_unmodified(module, TransformerBlock, nn.Linear, *NORM_CLASSES) for module in modules):
        return ModuleDecoder(list(blocks), capacity, window, None if precision == model_precision else precision)
    if device.type == "cpu":
        if precision != model_precision or is_large_model(blocks):
            return PackedDecoder(list(blocks), capacity, window, precision)
        return Decoder(list(blocks), capacity, window)
    decoder_class = TritonDecoder if _supports_triton(device) else StaticDecoder
    return decoder_class(list(blocks), capacity, window, precision)
