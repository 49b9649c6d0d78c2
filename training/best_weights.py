"""The `best-N.safetensors` files of a run: its best weights overall, and as of each checkpoint."""

from collections.abc import Callable
from math import inf, isfinite
from pathlib import Path

import safetensors.torch
import torch

from mugen_story.errors import translate_save_errors
from mugen_story.files import write_atomically

from .checkpoints import get_checkpoint_step, list_complete_checkpoints


def list_best_weights(directory: Path, max_step: float = inf) -> dict[int, Path]:
    """List the files of best weights. Each was the best when it was written, so the last one is the best overall.

    Args:
        directory: A run's directory.
        max_step: Files of later steps are omitted.

    Returns:
        The paths by step, in ascending order.
    """
    paths = {path.stem.removeprefix("best-"): path for path in directory.glob("best-*.safetensors")}
    return dict(sorted((int(step), path) for step, path in paths.items() if step.isdecimal() and int(step) <= max_step))


def get_best_weights_path(directory: Path, step: int) -> Path:
    """Return the path of the best weights of `step` in the run's `directory`."""
    return directory / f"best-{step}.safetensors"


class BestWeights:
    """Saves the weights of each evaluation that improves a metric. Only the main process uses it.

    Args:
        module: Contains the weights that training changes.
        directory: The run's directory.
        metric_name: A key of the evaluation metrics, such as "eval_loss".
        greater_is_better: Whether the metric is maximized.

    Attributes:
        evaluation: The metrics and the `step` of the best weights. Empty until there are any.
    """

    def __init__(self, module: torch.nn.Module, directory: Path, *, metric_name: str, greater_is_better: bool) -> None:
        self.module = module
        self.directory = directory
        self.metric_name = metric_name
        self.sign = 1 if greater_is_better else -1
        self.evaluation: dict[str, float] = {}

    def update(self, metrics: dict[str, float], step: int) -> None:
        """Save the module's weights if they are the best so far.

        Args:
            metrics: The evaluation of these weights.
            step: Their optimizer step.
        """
        value = metrics[self.metric_name]
        if not isfinite(value) or (self.evaluation and self.sign * (value - self.evaluation[self.metric_name]) <= 0):
            return
        self.evaluation = metrics | {"step": step}
        with translate_save_errors(), write_atomically(get_best_weights_path(self.directory, step)) as temporary_path:
            safetensors.torch.save_model(self.module, str(temporary_path))
        self.delete_superseded_files()

    def resume(self, step: int, evaluate: Callable[[], dict[str, float]]) -> None:
        """Evaluate the best weights as of a step again, since the metric or the data may differ from the logged ones.

        Args:
            step: The step from which training starts. Files of later steps are left from an interrupted attempt.
            evaluate: Returns the metrics of the module's current weights, which this method preserves.
        """
        self.evaluation = {}
        paths = list_best_weights(self.directory, step)
        for path in set(list_best_weights(self.directory).values()) - set(paths.values()):
            path.unlink()
        if not paths:
            return
        current_weights = {name: weight.to("cpu", copy=True) for name, weight in self.module.state_dict().items()}
        self.load(max(paths))
        if isfinite((metrics := evaluate())[self.metric_name]):
            self.evaluation = metrics | {"step": max(paths)}
        self.module.load_state_dict(current_weights)

    def load(self, step: int) -> None:
        """Load the weights of `step`. A file that was copied from a final model lacks training-only modules."""
        safetensors.torch.load_model(self.module, get_best_weights_path(self.directory, step), strict=False)

    def delete_superseded_files(self) -> None:
        """Keep only the best weights overall, and the best as of each checkpoint from which a run could resume."""
        max_steps = [inf, *map(get_checkpoint_step, list_complete_checkpoints(self.directory))]
        retained_steps = {max(list_best_weights(self.directory, max_step), default=None) for max_step in max_steps}
        for step, path in list_best_weights(self.directory).items():
            if step not in retained_steps:
                path.unlink()
