"""Token sampling with temperature, top-k and top-p filters, from random numbers that depend only on a sample's seed."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields

import numpy as np
import torch

_MIN_TEMPERATURE = 1e-6  # below this, decoding is greedy: dividing by a much smaller value overflows the logits
_MIN_NUMPY_SORT = 256  # candidates; for fewer, `topk` is faster


@dataclass(frozen=True)
class Sampling:
    """Settings for sampling tokens.

    Args:
        temperature: Divides the logits. 0 is greedy decoding.
        top_k: The number of most probable tokens to sample from. 0 disables the filter.
        top_p: The probability mass of nucleus sampling, in (0, 1]. 1 disables the filter.
        guidance_scale: The scale of classifier-free guidance, which the generator applies. 1 disables it.
    """

    temperature: float = 1.0
    top_k: int = 0
    top_p: float = 1.0
    guidance_scale: float = 1.0

    def __post_init__(self) -> None:
        for name, maximum in (("temperature", 10**9), ("top_k", 10**9), ("guidance_scale", 1000)):
            if not 0 <= (value := getattr(self, name)) <= maximum:
                raise ValueError(f"{name} must be in [0, {maximum:,}], got {value}.")
        if not 0 < self.top_p <= 1:
            raise ValueError(f"top_p must be in (0, 1], got {self.top_p}.")

    def sample_ids(self, logits: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
        """Sample one token for each row, by inverting the cumulative distribution.

        Args:
            logits: Float `(rows, vocab_size)`.
            uniform: Float `(rows,)` random numbers in [0, 1).

        Returns:
            int64 `(rows,)`.
        """
        if self.temperature < _MIN_TEMPERATURE:
            return logits.argmax(-1)
        if not self.top_k and self.top_p == 1:  # without a filter there is no need to sort
            cumulative = (logits / self.temperature).softmax(-1).cumsum_(-1)
            sampled_ids = torch.searchsorted(cumulative, uniform[:, None] * cumulative[:, -1:], right=True)
            return sampled_ids[:, 0].clamp(max=logits.shape[-1] - 1)
        candidate_count = min(int(self.top_k) or logits.shape[-1], logits.shape[-1])
        if candidate_count < _MIN_NUMPY_SORT or not logits.is_cpu:
            sorted_logits, ids = logits.topk(candidate_count)
            return ids.gather(-1, self._sample_rank(sorted_logits, uniform))[:, 0]
        # NumPy sorts values over ten times faster than torch sorts them with their ids. Equal logits rank by id.
        values = logits.detach().float().nan_to_num(-torch.inf, neginf=-torch.inf).numpy()
        sorted_values = -np.sort(-values)[:, :candidate_count]
        ranks = self._sample_rank(torch.from_numpy(sorted_values), uniform)[:, 0].tolist()
        selected_ids = [
            np.flatnonzero(row == sorted_row[rank])[rank - np.count_nonzero(row > sorted_row[rank])]
            for row, sorted_row, rank in zip(values, sorted_values, ranks)
        ]
        return torch.tensor(selected_ids, dtype=torch.long)

    def _sample_rank(self, sorted_logits: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
        """Return int64 `(rows, 1)` indices into `sorted_logits`, which are in descending order."""
        cumulative = ((sorted_logits - sorted_logits[:, :1]) / self.temperature).softmax(-1).cumsum(-1)
        last_rank = (cumulative[:, :-1] < self.top_p).sum(-1, keepdim=True)  # includes the token that crosses top_p
        return (cumulative < uniform[:, None] * cumulative.gather(-1, last_rank)).sum(-1, keepdim=True)


SAMPLING_FIELDS = tuple(field.name for field in fields(Sampling))


def resolve_seeds(seed: int | Sequence[int] | None, sample_count: int) -> list[int]:
    """Determine the seed of each sample of a batch.

    Args:
        seed: An integer, of which sample `i` uses `seed + i`, or one seed for each sample. None takes an integer from
            torch's global generator.
        sample_count: The batch size.

    Returns:
        `sample_count` seeds.
    """
    if seed is None:
        seed = int(torch.randint(2**31, ()))
    if isinstance(seed, Iterable):
        seeds = [int(value) for value in seed]
    else:
        seeds = [int(seed) + index for index in range(sample_count)]
    if len(seeds) != sample_count or not all(0 <= value < 2**63 for value in seeds):
        raise ValueError(
            f"seed must be an integer in [0, 2**63), or one for each of {sample_count} samples, got {seed}."
        )
    return seeds


def sample_uniform(seeds: list[int], count: int) -> torch.Tensor:
    """Generate random numbers that depend on a sample's seed, and not on the device or the rest of the batch.

    Args:
        seeds: One seed for each sample.
        count: The number of values for each sample.

    Returns:
        float32 `(len(seeds), count)` in [0, 1), on the CPU.
    """
    return torch.stack([torch.rand(count, generator=torch.Generator().manual_seed(seed)) for seed in seeds])
