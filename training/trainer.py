"""`MugenTrainer`, the `Trainer` subclass that trains every `Task`."""

from collections import defaultdict
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.torch
import torch
from accelerate.utils import send_to_device
from torch.utils.data import DataLoader, Subset
from transformers import ProgressCallback, Trainer
from transformers.trainer_utils import EvalLoopOutput
from transformers.utils import SAFE_WEIGHTS_NAME

from mugen_story import ranks
from mugen_story.errors import MugenStoryError, check_choice, translate_save_errors
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.utils.distributed import synchronize_batch_norm

from .arguments import MugenTrainingArguments
from .best_weights import BestWeights
from .callbacks import CompactProgressCallback, CompileCallback, TimeLimitCallback
from .checkpoints import read_global_step, wrap_write_errors
from .lora import LoraAdapter
from .optimizers import MuonWithAdamW
from .recipe import Recipe
from .resuming import FINE_TUNING_ADVICE, load_weights, read_optimizer_state, restore_optimizer_and_scheduler
from .tasks.base import Batch, Task
from .throughput import ThroughputMeter
from .weight_average import WeightAverage

_LORA_STATE_FILE_NAME = "lora_state.safetensors"


class MugenTrainer(Trainer):
    """Trains a task's model, and logs every scalar that `Task.compute_losses` returns.

    Each evaluation also writes samples to `samples/step-N/`, and the weights to `best-N.safetensors` if they are
    the best so far.

    Args:
        task: Provides the model, the datasets, the collator and the loss.
        args: The training arguments.
        recipe: Selects the number of evaluation rows, and the base model of an adapter.
        use_muon: Whether to use `MuonWithAdamW` instead of `args.optim`.
        eval_split: The split to evaluate on.
        max_minutes: The time limit, or None.
    """

    def __init__(
        self,
        task: Task,
        args: MugenTrainingArguments,
        *,
        recipe: Recipe,
        use_muon: bool,
        eval_split: str,
        max_minutes: float | None,
    ) -> None:
        self.task = task
        self.eval_split = eval_split
        self.use_muon = use_muon
        self.output_directory = Path(str(args.output_dir))
        self.adapter = LoraAdapter(task.model, recipe, args) if args.lora else None
        self.restore_best_weights = args.restore_best_weights
        self.best_weights = BestWeights(
            self.adapter.parameters if self.adapter else task.model,
            self.output_directory,
            metric_name="eval_" + str(args.metric_for_best_model).removeprefix("eval_"),
            greater_is_better=bool(args.greater_is_better),
        )
        self._last_evaluation: dict[str, float] = {}
        self.time_limit = None if max_minutes is None else TimeLimitCallback(max_minutes)
        self.compiler = CompileCallback(task, max_minutes)
        self.throughput = ThroughputMeter(task.model, task.token_fields)
        self.weight_average = WeightAverage(task.model, args.ema_decay)
        self._unlogged_scalars: dict[str, list[torch.Tensor]] = defaultdict(list)

        eval_dataset: Any = task.load_dataset(eval_split)
        eval_row_count = min(len(eval_dataset), recipe.evaluation_rows)
        eval_indices = torch.linspace(0, len(eval_dataset) - 1, eval_row_count).long().tolist()
        self.eval_rows = Subset(eval_dataset, eval_indices)
        callbacks = [self.time_limit, self.compiler, self.throughput, self.weight_average]
        super().__init__(
            model=task.model,
            args=args,
            data_collator=task.collate,
            train_dataset=task.load_dataset("train"),
            eval_dataset=self.eval_rows,
            callbacks=[callback for callback in callbacks if callback is not None],
        )
        if args.world_size > 1:
            synchronize_batch_norm(task.model)
        if self.pop_callback(ProgressCallback):
            self.add_callback(CompactProgressCallback())

    def check_settings(self) -> None:
        """Reject the settings that would otherwise fail after the run has written to its directory."""
        model = self.task.model
        if self.args.gradient_checkpointing and not model.supports_gradient_checkpointing:
            raise MugenStoryError(
                f"{type(model).__name__} does not support --gradient_checkpointing (--activation_checkpointing). "
                "To save memory, lower --per_device_train_batch_size and raise --gradient_accumulation_steps."
            )
        if self.is_fsdp_enabled or self.is_deepspeed_enabled:
            raise MugenStoryError("`train` supports neither FSDP nor DeepSpeed. Launch it with plain data parallelism.")
        try:
            self.create_optimizer()
        except (ImportError, ValueError, TypeError) as error:
            cause = " ".join(str(error).split())
            raise MugenStoryError(f"The optimizer cannot be created ({cause:.300}). Check --optim.") from None
        if self.args.eval_strategy != "no" and self.best_weights.metric_name != "eval_loss":
            with torch.random.fork_rng([]):
                metrics = self._compute_metrics(Subset(self.eval_rows, range(min(2, len(self.eval_rows)))))
            metric_names = sorted(name.removeprefix("eval_") for name in metrics)
            check_choice("metric_for_best_model", self.best_weights.metric_name.removeprefix("eval_"), metric_names)

    def check_continuation(self, checkpoint: Path, *, requires_steps: bool) -> None:
        """Check that training can continue from a checkpoint that had other settings.

        Args:
            checkpoint: A complete checkpoint. Its weights are loaded.
            requires_steps: Whether to reject a schedule that ends at the checkpoint, besides one that ends before it.
        """
        if (checkpoint / _LORA_STATE_FILE_NAME).exists() != bool(self.adapter):
            raise MugenStoryError(
                f"{checkpoint} was trained {'without' if self.adapter else 'with'} --lora. {FINE_TUNING_ADVICE}"
            )
        self._load_from_checkpoint(str(checkpoint))
        read_optimizer_state(self.create_optimizer(), checkpoint)
        step = read_global_step(checkpoint)
        max_steps = self.set_initial_training_values(self.args, self.get_train_dataloader())[-1]
        if max_steps < step + requires_steps:
            raise MugenStoryError(
                f"{checkpoint} is at step {step}, and the schedule ends at step {max_steps}. "
                "Raise --max_steps, which counts from the start of the run."
            )
        if self.time_limit and requires_steps:
            self.time_limit.load(checkpoint, max_steps)
            if self.time_limit.elapsed_fraction >= 1:
                raise MugenStoryError(
                    f"{checkpoint} has trained for {self.time_limit.previous_seconds / 60:.3g} minutes. "
                    "Raise --max-minutes, which counts from the start of the run."
                )

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        """Return `MuonWithAdamW` if `use_muon` is set, and otherwise `Trainer`'s optimizer for `model`."""
        if self.use_muon and self.optimizer is None:
            self.optimizer = MuonWithAdamW(self.task.model, self.args)
        return super().create_optimizer(model)

    def create_scheduler(self, num_training_steps: int, optimizer: torch.optim.Optimizer | None = None) -> Any:
        """Create the learning rate scheduler. With a time limit, elapsed time can advance it after the warmup.

        Args:
            num_training_steps: The length of the schedule.
            optimizer: By default, `self.optimizer`.

        Returns:
            The scheduler.
        """
        scheduler = super().create_scheduler(num_training_steps, optimizer)
        for group in scheduler.optimizer.param_groups:  # metric-driven schedulers do not record the peak
            group.setdefault("initial_lr", group["lr"])
        self.schedule_length = num_training_steps
        time_limit = self.time_limit
        if time_limit and isinstance(scheduler, torch.optim.lr_scheduler.LambdaLR):
            schedule = scheduler.lr_lambdas[0]
            warmup_steps = self.args.get_warmup_steps(num_training_steps)

            def compute_factor(step: int) -> float:
                if step >= warmup_steps:
                    step = min(max(step, int(time_limit.elapsed_fraction * num_training_steps)), num_training_steps)
                return schedule(step)

            scheduler.lr_lambdas = [compute_factor] * len(scheduler.lr_lambdas)
        return scheduler

    def compute_loss(
        self, model: Any, inputs: Batch, return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Compute the task's loss, and buffer its other scalars for the next log entry.

        Args:
            model: The task's model, possibly wrapped.
            inputs: A batch from `Task.collate`.
            return_outputs: Whether to also return all the scalars.
            num_items_in_batch: Unused.

        Returns:
            The scalar loss, or `(loss, scalars)`.
        """
        outputs = self.task.compute_losses(model, inputs)
        for name in outputs.keys() - {"loss"}:
            self._unlogged_scalars[name].append(outputs[name].detach())
        return (outputs["loss"], outputs) if return_outputs else outputs["loss"]

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        """Add the buffered scalars, averaged over steps and ranks, and the throughput to a training log entry.

        Args:
            logs: The entry, which is modified in place.
            start_time: Passed to `Trainer.log`.
        """
        if "eval_loss" not in logs:
            local_scalars = {name: torch.stack(values).tolist() for name, values in self._unlogged_scalars.items()}
            self._unlogged_scalars.clear()
            gathered = ranks.all_gather_object(local_scalars)
            for name in sorted(set().union(*gathered)):
                logs[name] = float(np.mean([value for scalars in gathered for value in scalars.get(name, ())]))
        if "loss" in logs:
            logs |= self.throughput.pop_rates(self.args.world_size)
        super().log(logs, start_time)

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """Run `Trainer.train`. The weight average also resumes from `resume_from_checkpoint`, a path or None."""
        self.weight_average.resume_checkpoint = resume_from_checkpoint and Path(resume_from_checkpoint)
        with wrap_write_errors(self.output_directory):
            return super().train(resume_from_checkpoint, *args, **kwargs)

    def save_model(self, output_dir: str | None = None, *args: Any, **kwargs: Any) -> None:
        """Save the model, and what loads or resumes it, in `output_dir`. `Trainer` calls this for each checkpoint."""
        checkpoint = Path(output_dir or self.output_directory)
        with translate_save_errors():
            with self._use_merged_layers():
                super().save_model(output_dir, *args, **kwargs)
            if not self.args.should_save:
                return
            self.weight_average.save(checkpoint)
            if self.time_limit:
                self.time_limit.save(checkpoint)
            if self.adapter:
                safetensors.torch.save_model(self.adapter.parameters, str(checkpoint / _LORA_STATE_FILE_NAME))
            if hasattr(self.task, "pipeline"):
                with self.weight_average.use_average():
                    self.save_task(checkpoint)
                return
            if self.adapter:
                self.adapter.save(checkpoint)
            if processor := getattr(self.task, "processor", None):
                processor.save_pretrained(checkpoint)
            elif isinstance(self.task.model, MediaTokenizer):
                MugenProcessor.from_model_config(self.task.model.config).save_pretrained(checkpoint)

    def save_task(self, directory: Path) -> None:
        """Run `Task.save` on `directory`. An adapter is merged into the saved weights, and also saved separately."""
        with self._use_merged_layers():
            self.task.save(directory)
        if self.adapter:
            self.adapter.save(directory)

    def evaluation_loop(self, dataloader: Any, *args: Any, **kwargs: Any) -> EvalLoopOutput:
        """Evaluate all rows on every rank. Sharding would duplicate rows as padding, and could change the best step.

        Args:
            dataloader: Only its dataset is used.

        Returns:
            In `metrics`, the mean over rows of each of the task's scalars, with the prefix `eval_`.
        """
        metrics, row_count = self._compute_metrics(dataloader.dataset), len(dataloader.dataset)
        return EvalLoopOutput(predictions=np.empty(0), label_ids=None, metrics=metrics, num_samples=row_count)

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        """Run `Trainer.evaluate` with the averaged weights, write samples, and save the weights if they are the best.

        Returns:
            The evaluation metrics.
        """
        with self._use_eager_mode(), self.weight_average.use_average():
            metrics = super().evaluate(*args, **kwargs)
            step = self.state.global_step
            self._last_evaluation = metrics | {"step": step}
            if self.is_world_process_zero():
                with self._use_merged_layers():
                    self.task.write_samples(self.output_directory / "samples" / f"step-{step:06d}", self.eval_split)
                if step:  # `eval_on_start` evaluates weights that are not a result of this run
                    self.best_weights.update(metrics, step)
        self.throughput.restart()
        return metrics

    def load_final_weights(self) -> dict[str, float]:
        """Load the best weights or, without `load_best_model_at_end` or an evaluation, the last averaged weights.

        Returns:
            The metrics and the `step` of the loaded weights. Empty for a run without evaluation.
        """
        self.best_weights.delete_superseded_files()
        if self.restore_best_weights and self.best_weights.evaluation:
            self.best_weights.load(int(self.best_weights.evaluation["step"]))
            return self.best_weights.evaluation
        self.weight_average.swap_weights()
        if self.args.eval_strategy == "no" or self._last_evaluation.get("step") == self.state.global_step:
            return self._last_evaluation
        return self._compute_metrics(self.eval_rows) | {"step": self.state.global_step}

    @torch.no_grad()
    def _compute_metrics(self, dataset: Any) -> dict[str, float]:
        batch_size, worker_count = self.args.eval_batch_size, self.args.dataloader_num_workers
        context = getattr(self.args, "dataloader_multiprocessing_context", None) if worker_count else None
        batches = DataLoader(
            dataset, batch_size, num_workers=worker_count, collate_fn=self.task.collate, multiprocessing_context=context
        )
        row_scores: dict[str, list[float]] = defaultdict(list)  # each row has its batch's mean
        self.task.model.eval()
        for start, batch in zip(range(0, len(dataset), batch_size), batches):
            with self._use_eager_mode(), self.compute_loss_context_manager():
                scalars = self.task.compute_losses(self.task.model, send_to_device(batch, self.args.device))
            row_count = min(batch_size, len(dataset) - start)
            for name, value in scalars.items():
                row_scores[f"eval_{name}"] += [value.item()] * row_count
        return {name: float(np.mean(scores)) for name, scores in row_scores.items()}

    def _use_eager_mode(self) -> Any:
        """Run compiled methods eagerly, because other input shapes would trigger recompilation."""
        return torch.compiler.set_stance("force_eager") if self.compiler.is_active else nullcontext()

    def _use_merged_layers(self) -> AbstractContextManager[None]:
        return self.adapter.use_merged_layers() if self.adapter else nullcontext()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        file_name = _LORA_STATE_FILE_NAME if self.adapter else SAFE_WEIGHTS_NAME
        load_weights(
            self.adapter.parameters if self.adapter else self.task.model, Path(resume_from_checkpoint, file_name)
        )

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint is not None:
            if self.time_limit:
                self.time_limit.load(Path(checkpoint), self.schedule_length)
            restore_optimizer_and_scheduler(self.create_optimizer(), self.lr_scheduler, Path(checkpoint))

    def _prepare_for_training(self, max_steps: int, *args: Any, **kwargs: Any) -> Any:
        # `Trainer` has no public hook between enabling mixed precision and starting the time limit's clock.
        prepared = super()._prepare_for_training(max_steps, *args, **kwargs)
        self.state.compute_steps(self.args, max_steps)  # `Trainer` restores the checkpoint's intervals
        if self.args.eval_strategy != "no" and self.is_world_process_zero():
            self.best_weights.resume(self.state.global_step, lambda: self._compute_metrics(self.eval_rows))
        return prepared

    def _determine_best_metric(self, *args: Any, **kwargs: Any) -> bool:
        # This drives `save_strategy=best`. `Trainer`'s version would delete the last checkpoint to keep the best one.
        return ranks.all_gather_object(self.best_weights.evaluation.get("step") == self.state.global_step)[0]

    def _run_epoch(self, *args: Any, **kwargs: Any) -> None:
        # `Trainer` has no public hook for this. It reads `should_training_stop` only after a step, so resuming from
        # the final checkpoint would take one step beyond `max_steps` or the time limit.
        has_timed_out = self.time_limit and self.time_limit.previous_seconds >= self.time_limit.max_seconds
        if self.state.global_step >= self.state.max_steps or has_timed_out:
            self.control.should_training_stop = True
        else:
            super()._run_epoch(*args, **kwargs)

    def _save_rng_state(self, output_dir: str) -> None:
        # `Trainer` has no public hook between each rank's last write and the main process's `trainer_state.json`,
        # which marks the checkpoint as complete.
        super()._save_rng_state(output_dir)
        ranks.wait_for_everyone()
