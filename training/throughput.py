"""Tokens per second and model FLOP utilization (MFU), for the training log."""

import inspect
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode
from transformers import TrainerCallback

from mugen_story.models.modeling_utils import MugenModel

# Dense bfloat16 TFLOP/s, from NVIDIA's data sheets. The first name that the device's name contains applies.
_PEAK_TERAFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "A100": 312}


def get_peak_flops(device: torch.device) -> float | None:
    """Look up a GPU's peak rate.

    Args:
        device: Any device.

    Returns:
        Dense bfloat16 FLOP/s, or None for a device that is not listed.
    """
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else ""
    return next((1e12 * peak for key, peak in _PEAK_TERAFLOPS.items() if key in name), None)


def count_training_flops(model: MugenModel, **inputs: Any) -> int:
    """Count the matrix arithmetic of a forward and a backward pass, as three times the forward pass.

    Causal attention counts in full, as in PaLM's definition of MFU. Weights and random state do not change.

    Args:
        model: On the device that it trains on.
        inputs: The arguments of `model.forward`.

    Returns:
        Floating-point operations.
    """
    with (
        model.use_eval_mode(),
        _freeze_parameters(model),
        torch.random.fork_rng([model.device] if model.device.type == "cuda" else []),
        torch.compiler.set_stance("force_eager"),
        FlopCounterMode(display=False) as counter,
    ):
        model.forward(**inputs)
    return 3 * counter.get_total_flops()


@contextmanager
def _freeze_parameters(model: MugenModel) -> Iterator[None]:
    """Under `no_grad`, a parameter's view has `requires_grad` but no `grad_fn`, which `FlopCounterMode` rejects."""
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        model.requires_grad_(False)
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


class ThroughputMeter(TrainerCallback):
    """Counts the tokens and FLOPs of a model's training passes. Evaluation and saving are not timed.

    Args:
        model: The model to observe.
        token_fields: The arguments and outputs of `model.forward` whose elements are tokens.
    """

    def __init__(self, model: MugenModel, token_fields: Collection[str]) -> None:
        self.model = model
        self.token_fields = token_fields
        self.parameter_names = list(inspect.signature(model.forward).parameters)
        self.flops_by_shape: dict[str, int] = {}
        self.peak_flops: float | None = None
        self.hook: Any = None
        self.restart()

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Register the forward hook, and look up the peak FLOP/s of `args.device`. `state` and `control` are unused."""
        self.peak_flops = get_peak_flops(args.device)
        # `auto_find_batch_size` begins training again after an out-of-memory error.
        self.hook = self.hook or self.model.register_forward_hook(self._record_pass, with_kwargs=True)
        self.restart()

    def on_train_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Remove the forward hook. `args`, `state` and `control` are unused."""
        self.hook.remove()

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Exclude the time of saving. `args`, `state` and `control` are unused."""
        self.restart()

    def pop_rates(self, world_size: int) -> dict[str, float]:
        """Compute the rates since the last restart, then restart.

        Args:
            world_size: The number of ranks, each of which is assumed to process as many tokens as this one.

        Returns:
            `tokens_per_second` of all ranks, and `mfu` as a fraction. A rate that cannot be measured is omitted.
        """
        seconds = time.perf_counter() - self.start_time
        rates = {}
        if self.token_count:
            rates["tokens_per_second"] = float(round(world_size * self.token_count / seconds))
        if self.flops and self.peak_flops:
            rates["mfu"] = self.flops / seconds / self.peak_flops
        self.restart()
        return rates

    def restart(self) -> None:
        """Reset the counters and the timer."""
        self.token_count = 0
        self.flops = 0
        self.start_time = time.perf_counter()

    def _record_pass(self, model: Any, args: tuple[Any, ...], kwargs: dict[str, Any], outputs: Any) -> None:
        if not model.training:
            return
        inputs = dict(zip(self.parameter_names, args)) | kwargs
        values = inputs | dict(outputs)
        self.token_count += sum(values[name].numel() for name in self.token_fields if values.get(name) is not None)
        if self.peak_flops and self.token_fields:
            shapes = repr([getattr(value, "shape", value) for value in inputs.values()])
            if shapes not in self.flops_by_shape:
                self.flops_by_shape[shapes] = count_training_flops(model, **inputs)
            self.flops += self.flops_by_shape[shapes]
