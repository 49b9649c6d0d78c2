"""Activation checkpointing, which transformers enables through a module's `gradient_checkpointing` attribute."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, TypeVar

import torch
from torch import nn

Result = TypeVar("Result")


class CheckpointingModule(nn.Module):
    """A module that can recompute the activations of its layers in the backward pass, instead of storing them."""

    gradient_checkpointing = False
    _gradient_checkpointing_func: Any

    def run_checkpointed(self, function: Callable[..., Result], *args: Any) -> Result:
        """Call a layer, with activation checkpointing if it is enabled and this module is training.

        Args:
            function: The layer, or a function that calls it.
            *args: Its arguments.

        Returns:
            The result of `function`.
        """
        if not (self.gradient_checkpointing and self.training and torch.is_grad_enabled()):
            return function(*args)
        options = {}
        if norms := [module for module in self.modules() if isinstance(module, nn.modules.batchnorm._BatchNorm)]:
            options["context_fn"] = lambda: (nullcontext(), _discard_buffer_updates(norms))
        # The reentrant implementation gives no gradient to a layer whose inputs require none, such as an adapter.
        return self._gradient_checkpointing_func(function, *args, use_reentrant=False, **options)


@contextmanager
def _discard_buffer_updates(modules: list[Any]) -> Iterator[None]:
    """Give `modules` copies of their buffers, so that recomputation does not update running statistics again."""
    buffers = [(module, name, buffer) for module in modules for name, buffer in module.named_buffers(recurse=False)]
    for module, name, buffer in buffers:
        setattr(module, name, buffer.clone())
    try:
        yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
