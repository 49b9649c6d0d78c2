"""Collective operations that make a data-parallel batch train like the same batch in a single process.

Every process must hold the same number of rows. Outside distributed training, no function communicates.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import distributed, nn


class _AllReduceSum(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, tensor: torch.Tensor) -> torch.Tensor:
        total = tensor.clone(memory_format=torch.contiguous_format)
        distributed.all_reduce(total)
        return total

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> torch.Tensor:
        return _AllReduceSum.apply(gradient)


def get_rank_and_world_size(module: nn.Module) -> tuple[int, int]:
    """Describe how the current batch is split across processes.

    Args:
        module: The calling module.

    Returns:
        `(rank, world_size)`, or `(0, 1)` if `module` is in eval mode or `torch.distributed` is not initialized.
    """
    if module.training and distributed.is_available() and distributed.is_initialized():
        return distributed.get_rank(), distributed.get_world_size()
    return 0, 1


def all_reduce_sum(module: nn.Module, tensor: torch.Tensor) -> torch.Tensor:
    """Sum a tensor over all processes. Gradients flow back to every process.

    Args:
        module: The calling module. In eval mode, `tensor` is returned unchanged.
        tensor: This process's term.

    Returns:
        The sum, with the shape of `tensor`.
    """
    _, world_size = get_rank_and_world_size(module)
    return _AllReduceSum.apply(tensor) if world_size > 1 else tensor


def all_gather_rows(module: nn.Module, local_rows: torch.Tensor) -> torch.Tensor:
    """Concatenate the rows of all processes. Gradients flow back to every process.

    Args:
        module: The calling module. In eval mode, only `local_rows` are returned.
        local_rows: `(row_count, ...)`.

    Returns:
        `(world_size * row_count, ...)`, in rank order.
    """
    rank, world_size = get_rank_and_world_size(module)
    chunks = [local_rows if index == rank else torch.zeros_like(local_rows) for index in range(world_size)]
    return all_reduce_sum(module, torch.cat(chunks))


def sample_local_rows(
    module: nn.Module, sample_function: Callable[..., torch.Tensor], row_count: int, *shape: int, **options: Any
) -> Any:
    """Sample random values for the global batch, and return this process's rows.

    Trainer gives all processes the same seed, so sampling only the local rows would repeat values across processes.

    Args:
        module: The calling module. In eval mode, the local batch is the global batch.
        sample_function: Takes a shape, like `torch.rand`.
        row_count: The local batch size.
        *shape: The shape of one row.
        **options: Keyword arguments of `sample_function`.

    Returns:
        `(row_count, *shape)`.
    """
    rank, world_size = get_rank_and_world_size(module)
    global_rows = sample_function((row_count * world_size, *shape), **options)
    return global_rows[rank * row_count : (rank + 1) * row_count]


def synchronize_batch_norm(model: nn.Module) -> None:
    """Make batch normalization use the statistics of the global batch. torch's `SyncBatchNorm` has no CPU support.

    Args:
        model: The model whose batch norm layers are patched in place. Its state dict does not change.
    """
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d | nn.BatchNorm3d):
            module.forward = partial(_apply_synchronized_batch_norm, module)  # type: ignore[method-assign]


def _apply_synchronized_batch_norm(norm: Any, x: torch.Tensor) -> torch.Tensor:
    if not norm.training:
        return type(norm).forward(norm, x)
    channels_last = x.movedim(1, -1).float()
    local_statistics = torch.stack(torch.var_mean(channels_last, tuple(range(x.ndim - 1)), correction=0))
    variances, means = all_gather_rows(norm, local_statistics[None]).unbind(1)
    mean, variance = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    with torch.no_grad():
        value_count = len(means) * x.numel() // x.shape[1]
        norm.running_mean.lerp_(mean, norm.momentum)
        norm.running_var.lerp_(variance * value_count / (value_count - 1), norm.momentum)
        norm.num_batches_tracked += 1
    scale = norm.weight * (variance + norm.eps).rsqrt()
    return torch.addcmul(norm.bias - mean * scale, channels_last, scale).movedim(-1, 1).to(x.dtype)
