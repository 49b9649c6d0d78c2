"""Sampling one token from a decoder's output, eagerly or as a CUDA graph."""

from collections.abc import Callable, Sequence
from functools import cache

import torch
from torch import nn

from ..utils.sampling import Sampling
from .generation_gpt import Decoder


class TokenSampler:
    """Runs a decoder, the output layer, guidance and sampling, for one token of each sample at a time.

    Args:
        decoder: A decoder with an empty cache.
        norm: The layer norm before the output layer.
        head: The output layer, or its weights `(id_count, width)`.
        sampling: With guidance, the inputs have the conditional rows and then as many unconditional ones.
        uniform: `(samples, length)` random numbers in [0, 1), on the device.
        id_ranges: For each of the `length` tokens, its first allowed id and the id after its last.
        process_logits: Maps the guided logits of a token's allowed ids, and the token's index, to new logits.
    """

    def __init__(
        self,
        decoder: Decoder,
        norm: nn.Module,
        head: torch.Tensor | nn.Module,
        sampling: Sampling,
        uniform: torch.Tensor,
        id_ranges: Sequence[tuple[int, int]],
        process_logits: Callable[[torch.Tensor, int], torch.Tensor] | None = None,
    ) -> None:
        self.decoder, self.norm, self.process_logits = decoder, norm, process_logits
        self.head = head if isinstance(head, nn.Module) else decoder.prepare_head(head)
        self.sampling, self.uniform, self.id_ranges = sampling, uniform, id_ranges

    def __call__(self, inputs: torch.Tensor, index: int) -> torch.Tensor:
        """Sample the next token of each sample.

        Args:
            inputs: The input embeddings: the prompt `(rows, length, width)` at index 0, and then `(rows, 1, width)`.
            index: The index of the token in the target. It must increase by one with each call.

        Returns:
            int64 `(samples,)`.
        """
        first, end = self.id_ranges[index]
        logits = self._compute_logits(self.decoder.step(inputs) if index else self.decoder.prefill(inputs))
        logits = self.process_logits(logits[:, first:end], index) if self.process_logits else logits[:, first:end]
        return first + self.sampling.sample_ids(logits, self.uniform[:, index])

    def _compute_logits(self, hidden: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.norm(hidden))[:, 0].float()
        if self.sampling.guidance_scale == 1:
            return logits
        conditional, unconditional = logits.chunk(2)
        return torch.lerp(unconditional, conditional, self.sampling.guidance_scale)


@cache
def _get_capture_stream(device: torch.device) -> torch.cuda.Stream:
    """One stream for all captures, because cuBLAS keeps a workspace for each stream."""
    return torch.cuda.Stream(device)


class StaticTokenSampler(TokenSampler):
    """A sampler for a `StaticDecoder`, without `process_logits`. On CUDA, a whole step is one graph."""

    graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, inputs: torch.Tensor, index: int) -> torch.Tensor:
        """Sample token `index` from `inputs`. The next call may overwrite the returned tensor."""
        if index == 0:
            self.index = torch.ones(1, dtype=torch.long, device=inputs.device)
            self.id_bounds = torch.tensor([(first, end - 1) for first, end in self.id_ranges], device=inputs.device)
            return super().__call__(inputs, index)
        if not inputs.is_cuda:
            return self._sample_step(inputs)
        with torch.cuda.device(inputs.device):
            if self.graph is None:
                return self._run_and_capture(inputs)
            self.static_inputs.copy_(inputs)
            self.graph.replay()
        return self.static_ids

    def _sample_step(self, inputs: torch.Tensor) -> torch.Tensor:
        logits = self._compute_logits(self.decoder.step(inputs))
        first, last = self.id_bounds.index_select(0, self.index)[0].unbind()
        ids = torch.arange(logits.shape[1], device=logits.device)
        logits = logits.masked_fill(ids.clamp(first, last) != ids, -torch.inf)
        uniform = self.uniform.index_select(1, self.index)[:, 0]
        self.index += 1
        # Rounding can make a parallel cumsum increase at a masked id, so clamp the result.
        return self.sampling.sample_ids(logits, uniform).clamp(first, last)

    def _run_and_capture(self, inputs: torch.Tensor) -> torch.Tensor:
        """Run this step eagerly, which loads its kernels. The capture then records the next step without running it."""
        self.static_inputs, self.graph = inputs.clone(), torch.cuda.CUDAGraph()
        stream = _get_capture_stream(inputs.device)
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            ids = self._sample_step(self.static_inputs)
        torch.cuda.current_stream().wait_stream(stream)
        # thread_local: a data loader's thread may pin memory during the capture.
        with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
            self.static_ids = self._sample_step(self.static_inputs)
        return ids
