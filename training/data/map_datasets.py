"""Generic map-style datasets whose items depend only on their index, so that training resumes exactly."""

from collections.abc import Callable
from typing import Any

import numpy as np
from torch.utils.data import Dataset


class SeededDataset(Dataset):
    """Randomly generated items, each from a generator that is seeded with the item's index.

    Args:
        item_count: The length of the dataset.
        create_item: Maps an index and its generator to an item.
    """

    def __init__(self, item_count: int, create_item: Callable[[int, np.random.Generator], Any]) -> None:
        self.item_count = item_count
        self.create_item = create_item

    def __len__(self) -> int:
        return self.item_count

    def __getitem__(self, index: int) -> Any:
        return self.create_item(index, np.random.default_rng(index))


class MappedDataset(Dataset):
    """A dataset whose items are converted when they are read.

    Args:
        rows: A map-style dataset.
        convert_row: Maps a row to an item.
    """

    def __init__(self, rows: Any, convert_row: Callable[[Any], Any]) -> None:
        self.rows = rows
        self.convert_row = convert_row

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Any:
        return self.convert_row(self.rows[index])


class ChunkedDataset(Dataset):
    """Several chunks of each row, such as frames or audio crops, as separate items.

    Args:
        rows: A map-style dataset.
        chunks_per_row: The number of items that each row gives.
        extract_chunk: Maps a row and a chunk index to an item.
    """

    def __init__(self, rows: Any, chunks_per_row: int, extract_chunk: Callable[[Any, int], Any]) -> None:
        self.rows = rows
        self.chunks_per_row = chunks_per_row
        self.extract_chunk = extract_chunk

    def __len__(self) -> int:
        return len(self.rows) * self.chunks_per_row

    def __getitem__(self, index: int) -> Any:
        chunk_index, row_index = divmod(index, len(self.rows))
        return self.extract_chunk(self.rows[row_index], chunk_index)
