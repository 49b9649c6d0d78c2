"""Validation of a generator's directions, such as `"text->video"`, and of the shape of its token ids."""

from collections.abc import Collection, Sequence
from math import prod

import torch


def check_directions(directions: Sequence[str], modalities: Collection[str]) -> None:
    """Validate the directions of a config.

    Args:
        directions: Must be non-empty, and each must have the form `"source->target"`, with two different modalities.
        modalities: The names of the config's modalities.
    """
    if not directions:
        raise ValueError("directions is empty. Pass a list, such as [text->video].")
    for direction in directions:
        pair = set(direction.split("->"))
        if len(pair) != 2 or not pair <= set(modalities):
            raise ValueError(f"The direction {direction!r} must join two of {list(modalities)} with '->'.")


def split_direction(direction: str | None, supported_directions: Sequence[str]) -> list[str]:
    """Resolve a requested direction.

    Args:
        direction: Such as `"text->video"`. May be None if only one direction is supported.
        supported_directions: The directions that the model was trained for.

    Returns:
        The source modality and the target modality.
    """
    if direction is None and len(supported_directions) == 1:
        direction = supported_directions[0]
    if direction is None or direction not in supported_directions:
        raise ValueError(f"This model was not trained for {direction}. Choose from: {', '.join(supported_directions)}.")
    return direction.split("->")


def reshape_to_grid(ids: torch.Tensor, grid: list[int], vocab_size: int, check_range: bool = True) -> torch.Tensor:
    """Validate a batch of token ids, and restore its grid shape.

    Args:
        ids: Integer `(batch_size, *grid)` or `(batch_size, prod(grid))`.
        grid: The shape of one sample.
        vocab_size: The exclusive upper bound of the ids.
        check_range: Whether to check that the ids are in `[0, vocab_size)`, which synchronizes the host with a GPU.

    Returns:
        int64 `(batch_size, *grid)`.
    """
    has_valid_shape = list(ids.shape[1:]) in (grid, [prod(grid)])
    if not has_valid_shape or (check_range and ((ids < 0) | (ids >= vocab_size)).any()):
        raise ValueError(
            f"Expected a batch of ids on a grid of {grid}, from 0 to {vocab_size - 1}, got shape "
            f"{tuple(ids.shape)}. Encode with the tokenizer that this model was trained with."
        )
    return ids.long().reshape(-1, *grid)
