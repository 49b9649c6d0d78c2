"""Infinite datasets whose levels are generated on demand."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, Self

import datasets
import numpy as np

from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.hub_datasets.shards.streaming import MAX_READERS, ResumableIterable

_SHUFFLE_WINDOW_ROWS = 1000


@dataclass(kw_only=True)
class _LevelIterable(ResumableIterable):
    """Shard `i` is the levels `i`, `i + MAX_READERS` and so on. It is infinite, so a reader plays only one shard."""

    play_levels: Callable[[Iterable[int]], Iterable[Members]]
    make_row: Callable[[Members], dict[str, Any]]
    shard_indices: tuple[int, ...] = tuple(range(MAX_READERS))

    @property
    def num_shards(self) -> int:
        return len(self.shard_indices)

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        positions = self.split_shard_indices_by_worker(num_shards, index, contiguous)
        return replace(self, shard_indices=tuple(self.shard_indices[position] for position in positions))

    def generate_rows(self, seed: int | None, start: int) -> Iterator[dict[str, Any]]:
        if seed is None:
            samples = self.play_levels(count(self.shard_indices[0], MAX_READERS))
        else:
            samples = self._generate_shuffled_samples(np.random.default_rng(seed))
        return map(self.make_row, islice(samples, start, None))

    def _generate_shuffled_samples(self, rng: np.random.Generator) -> Iterator[Members]:
        samples = iter(self.play_levels(count(int(rng.choice(self.shard_indices)), MAX_READERS)))
        while window := list(islice(samples, _SHUFFLE_WINDOW_ROWS)):
            yield from (window[index] for index in rng.permutation(len(window)))


def create_infinite_stream(
    play_levels: Callable[[Iterable[int]], Iterable[Members]],
    make_row: Callable[[Members], dict[str, Any]],
    features: datasets.Features,
) -> datasets.IterableDataset:
    """Create an infinite dataset in which no two workers or ranks play the same level.

    Args:
        play_levels: Yields the samples of the levels with the given indices.
        make_row: Converts a sample to a row.
        features: The features of those rows.

    Returns:
        The dataset, which has 960 shards.
    """
    rows = _LevelIterable(play_levels=play_levels, make_row=make_row)
    return datasets.IterableDataset(rows, datasets.DatasetInfo(features=features), datasets.Split.TRAIN)
