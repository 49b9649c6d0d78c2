"""`collate_rows`: a `DataLoader` collate function for the rows of any loader, including ragged columns."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import default_collate


def collate_rows(rows: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Combine rows into a batch. Pass it to a `DataLoader` as `collate_fn`.

    Args:
        rows: Rows with the same columns, such as those of `load_mugen` or `load_storybench`.

    Returns:
        A column of arrays becomes one tensor `(batch, length, ...)` of the same dtype, zero-padded at the end of its
        `length` axis, and adds `<column>_lengths`, int64 `(batch,)`. A value of None has length 0. A column of numbers
        becomes a tensor `(batch,)`. Every other column is a list with one value per row: texts, lists, episodes, a
        column that is None in all rows, and videos with different frame sizes.
    """
    batch: dict[str, Any] = {}
    for column in rows[0]:
        values = [_convert_array(row[column]) for row in rows]
        non_null_values = [value for value in values if value is not None]
        if non_null_values and all(isinstance(value, torch.Tensor) and value.ndim for value in non_null_values):
            lengths = torch.tensor([0 if value is None else len(value) for value in values])
            batch |= {column: _pad_tensors(values), f"{column}_lengths": lengths}
        elif all(isinstance(value, Real | np.bool_ | torch.Tensor) for value in values):
            batch[column] = default_collate(values)
        else:
            batch[column] = values
    return batch


def _convert_array(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        is_numeric = value.dtype.kind in "biuf"
        return torch.from_numpy(np.require(value, requirements=["C", "W"])) if is_numeric else value.tolist()
    return value


def _pad_tensors(values: list[Any]) -> Any:
    """Stack tensors that differ only in their first axis. Otherwise, return `values`."""
    non_null_values = [value for value in values if value is not None]
    non_empty = [value for value in non_null_values if len(value)] or non_null_values
    if len({value.shape[1:] for value in non_empty}) > 1:
        return values
    tensors = [non_empty[0][:0] if value is None or not len(value) else value for value in values]
    if len({len(tensor) for tensor in tensors}) == 1:
        return default_collate(tensors)  # in a worker, this stacks directly into shared memory
    return pad_sequence(tensors, batch_first=True)
