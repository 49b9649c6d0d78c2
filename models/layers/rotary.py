"""Rotary position embeddings (Su et al., 2021) over a grid with any number of axes."""

from collections.abc import Sequence

import torch
from torch.nn import functional as F


def compute_rotary_embedding(grid: Sequence[int], head_size: int, device: torch.device) -> torch.Tensor:
    """Compute the rotation of each grid position.

    The axes share three quarters of a head's channels. The remainder is not rotated, so it can match content, such as a
    text prompt, regardless of position.

    Args:
        grid: The length of each axis.
        head_size: The number of channels in an attention head.
        device: The device of the result.

    Returns:
        float32 `(prod(grid), head_size // 2, 2)`: cosines and sines, with positions in row-major order.
    """
    pairs_per_axis = 3 * head_size // 8 // len(grid)
    frequencies = 1.5 * 0.04 ** torch.linspace(0, 1, pairs_per_axis, device=device)
    coordinates = torch.stack(torch.meshgrid([torch.arange(size, device=device) for size in grid], indexing="ij"), -1)
    angles = (coordinates.flatten(0, -2)[..., None] * frequencies).flatten(1)
    angles = F.pad(angles, (0, head_size // 2 - angles.shape[1]))
    return torch.stack([angles.cos(), angles.sin()], -1)


def apply_rotary_embedding(qkv: torch.Tensor, rotary: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Rotate the queries and keys.

    Args:
        qkv: `(3, batch_size, num_heads, length, head_size)`.
        rotary: `(length, head_size // 2, 2)`, from `compute_rotary_embedding`.

    Returns:
        The rotated queries, the rotated keys and the values, each `(batch_size, num_heads, length, head_size)`.
    """
    query, key, value = qkv.unbind()
    return _rotate_pairs(query, rotary), _rotate_pairs(key, rotary), value


def _rotate_pairs(x: torch.Tensor, rotary: torch.Tensor) -> torch.Tensor:
    pairs = x.float().unflatten(3, (-1, 2))
    if torch.compiler.is_compiling():  # Inductor generates no code for complex numbers
        (real, imaginary), (cos, sin) = pairs.unbind(-1), rotary.unbind(-1)
        rotated = torch.stack([real * cos - imaginary * sin, real * sin + imaginary * cos], -1)
    else:
        rotated = torch.view_as_real(torch.view_as_complex(pairs) * torch.view_as_complex(rotary))
    return rotated.flatten(3).to(x.dtype)
