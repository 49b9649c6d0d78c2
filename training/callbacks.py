"""`Trainer` callbacks for the time limit, compilation and the progress bar."""

import json
import time
from pathlib import Path
from typing import Any

from transformers import ProgressCallback, TrainerCallback

from mugen_story.files import write_json

from .checkpoints import read_global_step
from .compilation import compile_for_training, should_compile
from .tasks.base import Task

_TIME_FILE_NAME = "elapsed_time.json"


class TimeLimitCallback(TrainerCallback):
    """Stops training at a time limit, and maps the elapsed time to a step of the learning rate schedule.

    On a machine that is too slow for `max_steps`, `MugenTrainer` uses that step, so the schedule still completes.

    Args:
        max_minutes: The time limit of the whole run, including the time up to the checkpoint that it resumes from.
    """

    def __init__(self, max_minutes: float) -> None:
        self.max_seconds = 60 * max_minutes
        self.previous_seconds = 0.0
        self.start_time: float | None = None

    @property
    def elapsed_fraction(self) -> float:
        """The fraction of the time limit that training has used."""
        current_seconds = 0 if self.start_time is None else time.monotonic() - self.start_time
        return (self.previous_seconds + current_seconds) / self.max_seconds

    def save(self, checkpoint: Path) -> None:
        """Write the elapsed time to the directory `checkpoint`."""
        write_json(checkpoint / _TIME_FILE_NAME, {"seconds": self.elapsed_fraction * self.max_seconds})

    def load(self, checkpoint: Path, max_steps: int) -> None:
        """Restore the elapsed time.

        Args:
            checkpoint: A complete checkpoint. If it has no elapsed time, its step determines the fraction.
            max_steps: The length of the schedule.
        """
        if (path := checkpoint / _TIME_FILE_NAME).is_file():
            self.previous_seconds = json.loads(path.read_bytes())["seconds"]
        else:
            self.previous_seconds = self.max_seconds * read_global_step(checkpoint) / max_steps

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Start the timer. `args`, `state` and `control` are unused."""
        self.start_time = time.monotonic()

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """At the limit, set `control` to log and stop, and to evaluate and save if `args` does. `state` is unused."""
        if self.elapsed_fraction >= 1:
            control.should_training_stop = control.should_log = True
            control.should_evaluate = args.eval_strategy != "no"
            control.should_save = args.save_strategy != "no"


class CompileCallback(TrainerCallback):
    """Compiles a task's model and online tokenizers when training begins, since the step count is known only then.

    Args:
        task: The task in training.
        max_minutes: The run's time limit, or None.
    """

    def __init__(self, task: Task, max_minutes: float | None) -> None:
        self.task = task
        self.max_minutes = max_minutes
        self.is_active = False

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        """Follow `args.compile_blocks` or, if it is None, the steps remaining in `state`. `control` is unused."""
        self.is_active = args.compile_blocks
        if self.is_active is None:
            self.is_active = should_compile(args.device, state.max_steps - state.global_step, self.max_minutes)
        if self.is_active:
            for model in (self.task.model, *self.task.get_online_tokenizers()):
                compile_for_training(model)


class CompactProgressCallback(ProgressCallback):
    """Shows the latest metrics in the progress bar, instead of printing a line for each log entry."""

    def __init__(self) -> None:
        super().__init__()
        self.latest_metrics: dict[str, float] = {}

    def on_log(self, args: Any, state: Any, control: Any, logs: Any = None, **kwargs: Any) -> None:
        """Update the bar's postfix from `logs`. `args`, `state` and `control` are unused."""
        self.latest_metrics |= {name: logs[name] for name in ("loss", "eval_loss", "eval_psnr", "mfu") if name in logs}
        if self.training_bar is not None:
            self.training_bar.mininterval = 0.5
            self.training_bar.set_postfix(self.latest_metrics, refresh=False)
