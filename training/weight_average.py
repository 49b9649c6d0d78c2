"""An exponential moving average (EMA) of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from transformers import TrainerCallback

from mugen_story.files import write_atomically

AVERAGE_FILE_NAME = "ema.safetensors"


class WeightAverage(TrainerCallback):
    """Updates the average after each optimizer step. Buffers, such as codebooks, are not averaged.

    Step `n` has a decay of at most `n / (n + 9)`, so the initial weights do not dominate a short run.

    Args:
        model: The model in training.
        decay: The weight of the previous average at each step. With 0, every method does nothing.
    """

    def __init__(self, model: torch.nn.Module, decay: float) -> None:
        self.model = model
        self.decay = decay
        self.resume_checkpoint: Path | None = None
        self.weights: dict[str, torch.Tensor] = {}
        self.averages: dict[str, torch.Tensor] = {}

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Initialize the average from `resume_checkpoint` or the model. `args`, `state` and `control` are unused."""
        if not self.decay:
            return
        self.weights = {name: weight.detach() for name, weight in self.model.named_parameters() if weight.requires_grad}
        initial_weights = self.weights
        if self.resume_checkpoint and (self.resume_checkpoint / AVERAGE_FILE_NAME).is_file():
            initial_weights = load_file(self.resume_checkpoint / AVERAGE_FILE_NAME)
        self.averages = {name: initial_weights[name].to(weight, copy=True) for name, weight in self.weights.items()}

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Update the average with the decay for `state.global_step`. `args` and `control` are unused."""
        if self.averages:
            decay = min(self.decay, state.global_step / (state.global_step + 9))
            torch._foreach_lerp_(list(self.averages.values()), list(self.weights.values()), 1 - decay)

    def save(self, checkpoint: Path) -> None:
        """Write the average to `ema.safetensors`.

        Args:
            checkpoint: The checkpoint directory, which is created if necessary.
        """
        if self.averages:
            with write_atomically(checkpoint / AVERAGE_FILE_NAME) as temporary:
                save_file({name: average.contiguous() for name, average in self.averages.items()}, temporary)

    def swap_weights(self) -> None:
        """Exchange the model's weights and their averages."""
        for name, weight in self.weights.items():
            average, self.averages[name] = self.averages[name], weight.clone()
            weight.copy_(average)

    @contextmanager
    def use_average(self) -> Iterator[None]:
        """Load the averaged weights into the model for the duration of the block."""
        self.swap_weights()
        try:
            yield
        finally:
            self.swap_weights()
