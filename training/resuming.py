"""Restoration of weights, optimizer and schedule from a checkpoint, with the hyperparameters of the current command."""

import inspect
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file
from torch.optim.lr_scheduler import LambdaLR
from transformers.trainer import OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.utils import SAFE_WEIGHTS_NAME

from mugen_story.errors import MugenStoryError
from mugen_story.models.loading import load_model, wrap_load_errors
from mugen_story.models.modeling_utils import MugenModel

from .checkpoints import read_global_step

FINE_TUNING_ADVICE = "Use that run's settings, or start a new run from its weights with --from-pretrained."
# The presence of these hyperparameters distinguishes optimizers whose states are incompatible.
_ALGORITHM_KEYS = {"betas", "momentum", "alpha", "lr_decay", "decay_rate"}


def load_weights(module: torch.nn.Module, path: Path) -> None:
    """Load all weights of a module. `Trainer` would skip those whose names differ.

    Args:
        module: A model, or the parameters of its adapter.
        path: A safetensors file in a checkpoint.

    Raises:
        MugenStoryError: If the file is unreadable, or its weights have other names or shapes.
    """
    expected_shapes = {name: list(weight.shape) for name, weight in module.state_dict().items()}
    with wrap_load_errors(path.parent):
        weights = load_file(path)
    if path.name == SAFE_WEIGHTS_NAME and weights.keys() != expected_shapes.keys():
        # transformers renames some weights, and omits tied ones, when it saves a model.
        weights = load_model(path.parent, MugenModel, "checkpoint").state_dict()
    shapes = {name: list(weight.shape) for name, weight in weights.items()}
    if shapes != expected_shapes:
        name = min(name for name in shapes | expected_shapes if shapes.get(name) != expected_shapes.get(name))
        raise MugenStoryError(
            f"{name} is {shapes.get(name, 'absent')} in {path.parent}, but {expected_shapes.get(name, 'absent')} "
            f"with these settings. {FINE_TUNING_ADVICE}"
        )
    module.load_state_dict(weights)


def read_optimizer_state(optimizer: torch.optim.Optimizer, checkpoint: Path) -> dict[str, Any]:
    """Read a checkpoint's optimizer state to the CPU.

    Args:
        optimizer: The optimizer that is to load the state.
        checkpoint: A `checkpoint-N` directory.

    Returns:
        The state dict.

    Raises:
        MugenStoryError: If the state is unreadable, or belongs to another type of optimizer.
    """
    with wrap_load_errors(checkpoint):
        state = torch.load(checkpoint / OPTIMIZER_NAME, map_location="cpu", weights_only=True)

    def describe_groups(groups: list[dict[str, Any]]) -> list[Any]:
        return [(len(group["params"]), group.keys() & _ALGORITHM_KEYS) for group in groups]

    if describe_groups(state["param_groups"]) != describe_groups(optimizer.param_groups):
        raise MugenStoryError(f"{checkpoint} has the state of another optimizer. {FINE_TUNING_ADVICE}")
    return state


def restore_optimizer_and_scheduler(optimizer: torch.optim.Optimizer, scheduler: Any, checkpoint: Path) -> None:
    """Restore the optimizer's moments and the schedule's position. `load_state_dict` also restores hyperparameters.

    Args:
        optimizer: Keeps its hyperparameters, such as the peak learning rate, the betas and the weight decay.
        scheduler: A `LambdaLR`, or a scheduler that a metric drives. It keeps its arguments.
        checkpoint: A `checkpoint-N` directory.
    """
    state = read_optimizer_state(optimizer, checkpoint)
    saved_groups = state["param_groups"]
    configured_groups = [
        group | {"params": saved_group["params"]} for group, saved_group in zip(optimizer.param_groups, saved_groups)
    ]
    optimizer.load_state_dict(state | {"param_groups": configured_groups})
    scheduler_state = torch.load(checkpoint / SCHEDULER_NAME, weights_only=True)
    if isinstance(scheduler, LambdaLR):
        # A metric-driven scheduler counts evaluations. A `LambdaLR` omits the steps that the gradient scaler skipped.
        step = scheduler_state["last_epoch"] if "lr_lambdas" in scheduler_state else read_global_step(checkpoint)
        scheduler.last_epoch = step
        for group, compute_factor in zip(optimizer.param_groups, scheduler.lr_lambdas):
            group["lr"] = group["initial_lr"] * compute_factor(step)
        scheduler._last_lr = [group["lr"] for group in optimizer.param_groups]
    elif scheduler_state.keys() == scheduler.state_dict().keys():
        argument_names = {*inspect.signature(type(scheduler)).parameters, "min_lrs", "max_lrs"}
        scheduler.load_state_dict(scheduler_state | _select_entries(scheduler.state_dict(), argument_names))
        for group, saved_group in zip(optimizer.param_groups, saved_groups):
            previous_peak = saved_group.get("initial_lr") or group["initial_lr"]
            group["lr"] = saved_group["lr"] * (group["initial_lr"] / previous_peak if previous_peak else 1)


def _select_entries(state: dict[str, Any], names: set[str]) -> dict[str, Any]:
    return {name: value for name, value in state.items() if name in names}
