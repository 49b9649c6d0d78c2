"""Regional compilation: a model's blocks share one compiled function, so compiling takes seconds, not minutes."""

from importlib.util import find_spec

import torch

from mugen_story.models.modeling_utils import MugenModel

MIN_COMPILED_STEPS = 5000
MIN_COMPILED_MINUTES = 2


def compile_for_training(model: MugenModel) -> None:
    """Compile the methods that `model.compiled_methods` names, in place. The state dict does not change.

    Args:
        model: The model to compile. Each new input shape triggers recompilation, so run other batch sizes under
            `torch.compiler.set_stance("force_eager")`.
    """
    for name in model.compiled_methods:
        setattr(model, name, torch.compile(getattr(model, name), dynamic=False))


def should_compile(device: torch.device, max_steps: int, max_minutes: float | None) -> bool:
    """Decide whether a run is long enough to amortize compilation.

    Args:
        device: The training device. Only CUDA with Triton gains enough.
        max_steps: The number of optimizer steps.
        max_minutes: The run's time limit, if it has one.

    Returns:
        The default of `compile_blocks`.
    """
    is_long = max_steps >= MIN_COMPILED_STEPS and (max_minutes is None or max_minutes >= MIN_COMPILED_MINUTES)
    return is_long and device.type == "cuda" and find_spec("triton") is not None
