"""A cache of decoded training rows in the memory of the training device."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.progress import create_progress_bar

_LOAD_BATCH_SIZE = 256


def load_into_memory(
    rows: Any,
    *,
    collate: Callable[[list[Any]], dict[str, Any]],
    row_count: int,
    device: torch.device,
    worker_count: int,
) -> dict[str, torch.Tensor]:
    """Decode a fixed random sample of rows once, because a GPU trains a small tokenizer faster than workers decode.

    Args:
        rows: A map-style dataset.
        collate: Converts a list of rows to tensors with a leading batch axis.
        row_count: The maximum number of rows to cache.
        device: The device of the cache.
        worker_count: The number of loader processes.

    Returns:
        The collated tensors of `min(row_count, len(rows))` rows.
    """
    indices = np.random.default_rng(0).permutation(len(rows))[:row_count].tolist()
    loader = torch.utils.data.DataLoader(
        rows,
        _LOAD_BATCH_SIZE,
        sampler=indices,
        num_workers=worker_count,
        collate_fn=collate,
        generator=torch.Generator(),
    )
    cache: dict[str, torch.Tensor] = {}
    with create_progress_bar("Caching frames", len(indices), "frame") as bar:
        for start, batch in zip(range(0, len(indices), _LOAD_BATCH_SIZE), loader):
            cache = cache or _allocate_cache(batch, len(indices), device)
            for name, values in batch.items():
                cache[name][start : start + len(values)] = values
            bar.update(len(values))
    return cache


def _allocate_cache(batch: dict[str, torch.Tensor], row_count: int, device: torch.device) -> dict[str, torch.Tensor]:
    try:
        return {name: values.new_empty(row_count, *values.shape[1:], device=device) for name, values in batch.items()}
    except RuntimeError:  # the CPU allocator raises RuntimeError instead of OutOfMemoryError
        gigabytes = row_count * sum(values[0].nbytes for values in batch.values()) / 1e9
        raise MugenStoryError(
            f"cached_frames={row_count} requires {gigabytes:.1f} GB on {device}, which could not be allocated. "
            "Lower it with --set data.cached_frames=N; 0 decodes frames at each step."
        ) from None
