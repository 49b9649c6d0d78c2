"""The row sources of streamed datasets. They divide rows evenly among readers, and their shuffle resumes exactly.

`datasets` can only assign whole files to readers, and does not save its shuffle buffer. So these classes implement
the interface of its row sources, instead of using `IterableDataset.from_generator`.
"""

from collections.abc import Callable, Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any, NamedTuple, Self

import numpy as np
from datasets.iterable_dataset import _BaseExamplesIterable

from .manifest import Shard

MAX_READERS = 960  # Many world sizes divide this number.
_SHUFFLE_WINDOW_BLOCKS = 8
_MAX_STRIPED_BLOCKS = 16
_GOLDEN_RATIO = (5**0.5 - 1) / 2


@dataclass(kw_only=True)
class ResumableIterable(_BaseExamplesIterable):
    """A row source whose order is a function of `seed`, so that its whole state is that seed and a row count.

    Args:
        seed: The seed of the shuffle, or None for the stored order.
    """

    seed: int | None = None
    _sleep_on_threads_shutdown = False

    def __post_init__(self) -> None:
        """Initialize the state of the base class."""
        super().__init__()

    def generate_rows(self, seed: int | None, start: int) -> Iterator[dict[str, Any]]:
        """Yield the rows.

        Args:
            seed: The seed of the shuffle, or None for the stored order.
            start: The number of rows to skip.
        """
        raise NotImplementedError

    def __iter__(self) -> Iterator[tuple[int, dict[str, Any]]]:
        state: Any = self._state_dict or {"seed": self.seed, "position": 0}
        for row in self.generate_rows(state["seed"], state["position"]):
            state["position"] += 1
            yield state["position"], row

    def _init_state_dict(self) -> dict[str, Any]:
        self._state_dict = {"seed": self.seed, "position": 0, "type": type(self).__name__}
        return self._state_dict

    def shuffle_data_sources(self, generator: np.random.Generator) -> Self:
        """Return a copy whose seed combines `seed` and `generator`. `shuffle` and `set_epoch` call this."""
        entropy = [self.seed or 0, int(deepcopy(generator).integers(2**32))]
        return replace(self, seed=int(np.random.SeedSequence(entropy).generate_state(1)[0]))

    def reshard_data_sources(self) -> Self:
        """Return this source, which already has the maximum number of shards."""
        return self


class _Block(NamedTuple):
    """Shards that are a representative sample only together, and indices into their concatenated rows."""

    shards: tuple[Shard, ...]
    indices: np.ndarray


@dataclass(kw_only=True)
class ShardIterable(ResumableIterable):
    """Streams stored rows. The row counts of its readers differ by at most 1. Create one with `from_shards`.

    Args:
        blocks: This reader's rows.
        read_shard: Returns the samples of a shard.
        make_row: Converts a sample to a row.
        reader_path: This reader's index at each level of division, such as `(rank, worker)`.
    """

    blocks: list[_Block]
    read_shard: Callable[[Shard], Iterator[Any]]
    make_row: Callable[[Any], dict[str, Any]]
    reader_path: tuple[int, ...] = ()

    @classmethod
    def from_shards(cls, shards: list[Shard], row_ranges: list[range], **fields: Any) -> Self:
        """Create the source of a single reader.

        Args:
            shards: The shards, in row order.
            row_ranges: The row indices to read from each.
            **fields: `read_shard` and `make_row`.

        Returns:
            The source, in which each "main" shard and its "thinned" shard are one block.
        """
        blocks = []
        for _, group in groupby(zip(shards, row_ranges), lambda pair: pair[0].stem):
            block_shards, block_ranges = zip(*group)
            offsets = np.cumsum([0, *(shard.rows for shard in block_shards)])
            indices = [np.arange(rows.start, rows.stop) + offset for rows, offset in zip(block_ranges, offsets)]
            blocks.append(_Block(block_shards, np.concatenate(indices, dtype=np.int32)))
        return cls(blocks=blocks, **fields)

    @property
    def num_shards(self) -> int:
        """The number of readers that `datasets` may divide the rows among."""
        return min(_count_rows(self.blocks), MAX_READERS)

    def shard_data_sources(self, num_shards: int, index: int, contiguous: bool = True) -> Self:
        """Return the rows of reader `index` of `num_shards`. They span the dataset, whatever `contiguous` is."""
        divide_blocks = _stripe_blocks if len(self.blocks) <= _MAX_STRIPED_BLOCKS else _partition_blocks
        blocks = [block for block in divide_blocks(self.blocks, num_shards, index) if len(block.indices)]
        return replace(self, blocks=blocks, reader_path=(*self.reader_path, index))

    def generate_rows(self, seed: int | None, start: int) -> Iterator[dict[str, Any]]:
        """Shuffle the blocks, and the rows within each window of blocks. Windows before `start` are not read."""
        rng = None if seed is None else np.random.default_rng([seed, *self.reader_path])
        blocks = self.blocks if rng is None else [self.blocks[index] for index in rng.permutation(len(self.blocks))]
        window_size = 1 if rng is None else _SHUFFLE_WINDOW_BLOCKS
        for first_block in range(0, len(blocks), window_size):
            window = blocks[first_block : first_block + window_size]
            row_count = _count_rows(window)
            order = np.arange(row_count) if rng is None else rng.permutation(row_count)
            if start < row_count:
                samples = [sample for block in window for sample in self._read_block(block)]
                yield from (self.make_row(samples[index]) for index in order[start:])
            start = max(start - row_count, 0)

    def _read_block(self, block: _Block) -> list[Any]:
        samples = [sample for shard in block.shards for sample in self.read_shard(shard)]
        return [samples[index] for index in block.indices]


def _count_rows(blocks: list[_Block]) -> int:
    return sum(len(block.indices) for block in blocks)


def _stripe_blocks(blocks: list[_Block], reader_count: int, reader_index: int) -> Iterator[_Block]:
    """Select every `reader_count`-th row. Each reader reads every block."""
    offset = 0
    for shards, indices in blocks:
        yield _Block(shards, indices[(reader_index - offset) % reader_count :: reader_count])
        offset += len(indices)


def _partition_blocks(blocks: list[_Block], reader_count: int, reader_index: int) -> Iterator[_Block]:
    """Assign blocks round-robin, and split those at the boundaries between readers to equalize the row counts."""
    quota, remainder = divmod(_count_rows(blocks), reader_count)
    start, stop = (quota * index + min(index, remainder) for index in (reader_index, reader_index + 1))
    for first_block in range(reader_count):
        for shards, indices in blocks[first_block::reader_count]:
            if start < len(indices) and stop > 0:
                # Any slice of this low-discrepancy permutation is spread evenly over the block.
                order = np.argsort(np.arange(len(indices)) * _GOLDEN_RATIO % 1)
                yield _Block(shards, indices[np.sort(order[max(start, 0) : stop])])
            start, stop = start - len(indices), stop - len(indices)
