"""The unmasking schedule of MaskGiT. It has no weights, and receives its random numbers as arguments."""

from collections.abc import Sequence
from functools import lru_cache
from math import cos, isfinite, pi, prod

import torch
from diffusers import ConfigMixin, SchedulerMixin
from diffusers.configuration_utils import register_to_config

from ..utils.sampling import Sampling

SCHEDULER_FIELDS = ("num_steps", "token_order", "order_temperature")
TOKEN_ORDERS = ("confidence", "halton")
_HALTON_BASES = (5, 2, 3)


class MaskScheduler(SchedulerMixin, ConfigMixin):
    """A cosine schedule over the masked tokens: early steps unmask few tokens, and late steps many.

    Args:
        num_steps: Forward passes for one span of tokens. A span with fewer masked tokens takes one step per token.
        token_order: `"confidence"` unmasks the most confident predictions first. `"halton"` spreads each step's tokens
            evenly over space and time (Besnier et al., 2025), and needs logits only for those tokens.
        order_temperature: The scale of the Gumbel noise on the confidences. It decays linearly to 0 at the last step.
    """

    @register_to_config
    def __init__(self, num_steps: int = 12, token_order: str = "halton", order_temperature: float = 4.5) -> None:
        if isinstance(num_steps, bool) or not isinstance(num_steps, int) or num_steps < 1:
            raise ValueError(f"num_steps must be a positive integer, got {num_steps!r}.")
        if token_order not in TOKEN_ORDERS:
            raise ValueError(f"Unknown token_order {token_order!r}. Choose from: {', '.join(TOKEN_ORDERS)}.")
        if not (isfinite(order_temperature) and order_temperature >= 0):
            raise ValueError(f"order_temperature must be finite and at least 0, got {order_temperature}.")

    def compute_unmask_counts(self, masked_count: int) -> list[int]:
        """Compute the number of tokens that each step unmasks.

        Args:
            masked_count: The number of masked tokens before the first step.

        Returns:
            One positive count per step. Their sum is `masked_count`.
        """
        step_count = min(self.config.num_steps, masked_count)
        remaining, counts = masked_count, []
        for step in range(1, step_count + 1):
            scheduled = int(masked_count * cos(pi / 2 * step / step_count))
            next_remaining = max(min(scheduled, remaining - 1), step_count - step)  # at least one token per step
            counts.append(remaining - next_remaining)
            remaining = next_remaining
        return counts

    def select_candidates(self, is_masked: torch.Tensor, unmask_count: int, grid: Sequence[int]) -> torch.Tensor:
        """Select the positions for which a step needs logits.

        Args:
            is_masked: Boolean `(batch_size, prod(grid))`, with the same number of True values in each row.
            unmask_count: The number of tokens that the step unmasks.
            grid: The span's shape, `(steps, height, width)`.

        Returns:
            int64 `(batch_size, candidate_count)`: all masked positions for the confidence order, and the next
            `unmask_count` of them for the Halton order.
        """
        uses_confidence = self.config.token_order == "confidence"
        order = torch.arange(is_masked.shape[1]) if uses_confidence else _compute_halton_order(tuple(grid))
        order = order.to(is_masked.device).expand_as(is_masked)
        candidates = order[is_masked.gather(1, order)].view(len(is_masked), -1)
        return candidates if uses_confidence else candidates[:, :unmask_count]

    def step(
        self,
        logits: torch.Tensor,
        candidates: torch.Tensor,
        ids: torch.Tensor,
        *,
        unmask_count: int,
        progress: float,
        uniform: torch.Tensor,
        sampling: Sampling,
    ) -> torch.Tensor:
        """Sample a token for each candidate, and keep the `unmask_count` most confident ones.

        Args:
            logits: Float `(batch_size, candidate_count, vocab_size)`.
            candidates: The result of `select_candidates`.
            ids: The span's current tokens, int64 `(batch_size, token_count)`.
            unmask_count: The number of tokens to unmask.
            progress: The fraction of the steps that are complete after this one.
            uniform: Random numbers in [0, 1), `(batch_size, candidate_count, 2)`, for the token and the Gumbel noise.
            sampling: The sampling settings.

        Returns:
            An updated copy of `ids`.
        """
        sampled_ids = sampling.sample_ids(logits.flatten(0, 1), uniform[..., 0].flatten()).view_as(candidates)
        if unmask_count < candidates.shape[1]:
            confidence = logits.gather(2, sampled_ids[..., None])[..., 0] - logits.logsumexp(2)
            gumbel_noise = -(-uniform[..., 1].clamp(min=1e-20).log()).log()
            scores = confidence + self.config.order_temperature * (1 - progress) * gumbel_noise
            best_indices = scores.topk(unmask_count).indices
            candidates, sampled_ids = candidates.gather(1, best_indices), sampled_ids.gather(1, best_indices)
        return ids.scatter(1, candidates, sampled_ids)


@lru_cache(maxsize=16)
def _compute_halton_order(grid: tuple[int, ...]) -> torch.Tensor:
    """Return the flat indices of `grid`, in the order in which the Halton sequence first visits them."""
    point_count = 8 * prod(grid)
    while True:
        cells = torch.zeros(point_count, dtype=torch.long)
        for size, base in zip(grid, _HALTON_BASES):
            coordinates = _compute_radical_inverses(point_count, base)
            cells = cells * size + (coordinates * size).long().clamp(max=size - 1)
        order = list(dict.fromkeys(cells.tolist()))
        if len(order) == prod(grid):
            return torch.tensor(order)
        point_count *= 2


def _compute_radical_inverses(count: int, base: int) -> torch.Tensor:
    """Return elements 1 to `count` of the van der Corput sequence in `base`."""
    digits, inverses, scale = torch.arange(1, count + 1), torch.zeros(count, dtype=torch.float64), 1.0
    while digits.any():
        scale /= base
        inverses, digits = inverses + digits % base * scale, digits // base
    return inverses
