"""Quantizers that map latent vectors to discrete ids and code vectors."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from ..utils.devices import get_constant
from ..utils.distributed import all_reduce_sum, get_rank_and_world_size


class FiniteScalarQuantizer(nn.Module):
    """Finite scalar quantization (Mentzer et al., 2023), which rounds each dimension to a few levels in [-1, 1].

    It has no learned codebook, so it cannot suffer from codebook collapse.

    Args:
        levels: The number of levels of each dimension. Their product is the vocabulary size.
    """

    def __init__(self, levels: Sequence[int]) -> None:
        super().__init__()
        self.levels = tuple(levels)
        self.basis = tuple(prod(self.levels[:index]) for index in range(len(self.levels)))  # of the mixed-radix ids
        self.vocab_size = prod(self.levels)

    def forward(self, latents: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Quantize latents.

        Args:
            latents: Float `(..., len(levels))`.

        Returns:
            Codes like `latents`, with a straight-through gradient, and int64 ids `(...)`.
        """
        half_range = (get_constant(self.levels, latents.device).float() - 1) / 2
        scaled = (latents.float().tanh() + 1) * half_range
        digits = scaled.round()
        codes = (scaled + (digits - scaled).detach()) / half_range - 1
        ids = (digits.long() * get_constant(self.basis, latents.device)).sum(-1)
        return codes.to(latents.dtype), ids

    @staticmethod
    def compute_saturation_penalty(latents: torch.Tensor) -> torch.Tensor:
        """Penalize latents that saturate the tanh, where the gradient of the reconstruction loss vanishes.

        Args:
            latents: Float `(..., len(levels))`.

        Returns:
            A float32 scalar.
        """
        return 0.01 * (latents.float().abs() - 2).relu().square().mean()

    def dequantize(self, ids: torch.Tensor) -> torch.Tensor:
        """Convert ids to codes.

        Args:
            ids: int64, of any shape.

        Returns:
            float32 `(*ids.shape, len(levels))`, in [-1, 1].
        """
        levels = get_constant(self.levels, ids.device)
        digits = ids[..., None] // get_constant(self.basis, ids.device) % levels
        return digits / ((levels - 1) / 2) - 1


class VectorQuantizerOutput(NamedTuple):
    """The output of `VectorQuantizer`.

    Attributes:
        codes: The nearest codes, in the shape of the latents, with a straight-through gradient.
        ids: int64, in the shape of the latents without their last axis.
        commitment_loss: The mean squared error between the latents and their codes.
        perplexity: The perplexity of the batch's code usage.
    """

    codes: torch.Tensor
    ids: torch.Tensor
    commitment_loss: torch.Tensor
    perplexity: torch.Tensor


class VectorQuantizer(nn.Module):
    """Vector quantization with a codebook that tracks exponential moving averages of the latents.

    Args:
        vocab_size: The number of codes.
        code_size: The size of a code vector.
        decay: The decay of the moving averages.
        restart_below: A code is reinitialized from a random latent when its average count in a batch falls below this.
    """

    codes: torch.Tensor
    counts: torch.Tensor
    sums: torch.Tensor
    track_running_stats = True  # as for a batch norm: training mode updates the buffers

    def __init__(self, vocab_size: int, code_size: int, decay: float, restart_below: float) -> None:
        super().__init__()
        if code_size < 1:
            raise ValueError(f"code_size must be at least 1, got {code_size}.")
        self.vocab_size, self.decay, self.restart_below = vocab_size, decay, restart_below
        self.register_buffer("codes", torch.zeros(vocab_size, code_size))
        self.register_buffer("sums", torch.zeros(vocab_size, code_size))
        # Zero until the first training batch. The counts are saved, so a loaded model does not reinitialize its codes.
        self.register_buffer("counts", torch.zeros(vocab_size))
        self._has_counts = False  # caches `counts.any()`, which synchronizes with the host

    def reset_codebook(self) -> None:
        """Initialize the buffers, for use in `_init_weights`. The first training batch then replaces the codes."""
        init.normal_(self.codes)
        init.zeros_(self.sums)
        init.zeros_(self.counts)
        self._has_counts = False

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        self._has_counts = False
        super()._load_from_state_dict(*args, **kwargs)

    def forward(self, latents: torch.Tensor) -> VectorQuantizerOutput:
        """Quantize latents in float32. In training mode, also update the codebook from the global batch.

        Args:
            latents: Float `(..., code_size)`.

        Returns:
            The codes, their ids, the commitment loss and the perplexity.
        """
        with torch.autocast(latents.device.type, enabled=False):
            flat_latents = latents.flatten(0, -2).float()
            if self.training and not self._has_counts:
                if not self.counts.any():
                    self._restart_codes(
                        torch.ones_like(self.counts, dtype=torch.bool), flat_latents, count=self.restart_below
                    )
                self._has_counts = True
            ids = self.find_nearest_ids(flat_latents)
            nearest_codes = self.codes[ids].float()
            local_counts = flat_latents.new_zeros(self.vocab_size).index_add_(0, ids, flat_latents.new_ones(len(ids)))
            counts = all_reduce_sum(self, local_counts)
            perplexity = torch.special.entr(counts / counts.sum()).sum().exp()
            if self.training:
                self._update_codebook(flat_latents, ids, counts)
            codes = (flat_latents + (nearest_codes - flat_latents).detach()).view_as(latents).to(latents.dtype)
            commitment_loss = F.mse_loss(flat_latents, nearest_codes)
            return VectorQuantizerOutput(codes, ids.view(latents.shape[:-1]), commitment_loss, perplexity)

    @torch.no_grad()
    def find_nearest_ids(self, latents: torch.Tensor) -> torch.Tensor:
        """Find the nearest code by Euclidean distance, without updating the codebook.

        Args:
            latents: Float `(..., code_size)`.

        Returns:
            int64 `(...)`.
        """
        with torch.autocast(latents.device.type, enabled=False):
            codes = self.codes.float()
            return (codes.square().sum(1) - 2 * latents.float() @ codes.T).argmin(-1)

    @torch.no_grad()
    def _update_codebook(self, flat_latents: torch.Tensor, ids: torch.Tensor, counts: torch.Tensor) -> None:
        sums = all_reduce_sum(self, flat_latents.new_zeros(self.sums.shape).index_add_(0, ids, flat_latents))
        self.counts.lerp_(counts.to(self.counts.dtype), 1 - self.decay)
        self.sums.lerp_(sums.to(self.sums.dtype), 1 - self.decay)
        self.codes.copy_(self.sums / (self.counts[:, None] + 1e-7))
        self._restart_codes(self.counts < self.restart_below, flat_latents)

    @torch.no_grad()
    def _restart_codes(self, unused: torch.Tensor, flat_latents: torch.Tensor, count: float | None = None) -> None:
        """Replace `unused` codes by random latents of the global batch. Noise separates codes that get the same one."""
        rank, world_size = get_rank_and_world_size(self)
        latent_count = len(flat_latents) * world_size
        indices = (
            torch.randperm(max(latent_count, self.vocab_size), device=flat_latents.device)[: self.vocab_size]
            % latent_count
        )
        noise = torch.randn(self.codes.shape, device=flat_latents.device) * 0.01 * flat_latents.shape[1] ** -0.5
        indices = all_reduce_sum(self, indices * (rank == 0))  # broadcast, because the processes' RNG states may differ
        is_local = (indices // len(flat_latents) == rank)[:, None]
        new_codes = all_reduce_sum(self, (flat_latents[indices % len(flat_latents)] + noise) * is_local)
        if count is not None:
            self.counts.fill_(max(count, 1))
        self.codes.copy_(torch.where(unused[:, None], new_codes, self.codes))
        self.sums.copy_(torch.where(unused[:, None], new_codes * self.counts[:, None], self.sums))
