"""Detection of adapters, hooks and wrappers, which code that reads a module's weights directly would bypass."""

from typing import Any

import torch
from torch import nn


def is_unmodified(module: nn.Module, *expected_classes: type) -> bool:
    """Decide whether a fast path may read a module's weights instead of calling it.

    Args:
        module: The module. Its children are not inspected.
        *expected_classes: The classes whose `forward` the fast path implements.

    Returns:
        Whether `module` has exactly one of these classes, no hooks, and no `forward` of its own, which accelerate sets.
    """
    return (
        type(module) in expected_classes
        and not (module._forward_pre_hooks or module._forward_hooks)
        and not (module._backward_pre_hooks or module._backward_hooks)
        and "forward" not in module.__dict__
    )


def read_table(embedding: Any, row_count: int) -> torch.Tensor:
    """Read all rows of an embedding, with the effect of its adapters and hooks.

    Args:
        embedding: An `nn.Embedding`, or a wrapper of one.
        row_count: Its number of rows.

    Returns:
        `(row_count, embedding_size)`.
    """
    if is_unmodified(embedding, nn.Embedding):
        return embedding.weight
    device = next(embedding.parameters()).device
    return embedding(torch.arange(row_count, device="cpu" if device.type == "meta" else device))  # meta if offloaded


def disable_base_gradients(encoder: nn.Module) -> torch.set_grad_enabled:
    """Create the context in which a frozen pretrained encoder runs, so that only its adapters can train.

    Args:
        encoder: The encoder. Loading a checkpoint makes all its weights trainable again, and peft freezes them.

    Returns:
        A context manager that disables gradients if the encoder's own weights require them.
    """
    return torch.set_grad_enabled(torch.is_grad_enabled() and not next(encoder.parameters()).requires_grad)
