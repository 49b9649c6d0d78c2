"""`TrainingArguments` with this library's additional flags, and the defaults for each device."""

import multiprocessing
from dataclasses import dataclass, field, fields
from typing import Any

import torch
from transformers import TrainingArguments

from mugen_story.models.utils.devices import has_fast_bfloat16
from mugen_story.progress import resolve_worker_count

_MAX_DEFAULT_WORKERS = 8
# The fields of `TrainingArguments` that `train` honors. Every other field, including those that a later version of
# transformers adds, is rejected unless it has its default value.
SUPPORTED_FIELDS = frozenset(
    """
    output_dir resume_from_checkpoint ignore_data_skip seed data_seed full_determinism
    max_steps num_train_epochs per_device_train_batch_size gradient_accumulation_steps auto_find_batch_size
    learning_rate lr_scheduler_type lr_scheduler_kwargs warmup_steps warmup_ratio
    optim optim_args weight_decay adam_beta1 adam_beta2 adam_epsilon max_grad_norm
    use_cpu bf16 fp16 tf32 accelerator_config torch_empty_cache_steps
    torch_compile torch_compile_backend torch_compile_mode
    activation_checkpointing activation_checkpointing_kwargs gradient_checkpointing gradient_checkpointing_kwargs
    logging_strategy logging_steps logging_first_step logging_nan_inf_filter log_on_each_node log_level
    log_level_replica disable_tqdm debug skip_memory_metrics
    report_to run_name project trackio_space_id trackio_bucket_id trackio_static_space_id
    do_eval eval_strategy eval_steps eval_delay eval_on_start per_device_eval_batch_size
    save_strategy save_steps save_total_limit load_best_model_at_end metric_for_best_model greater_is_better
    dataloader_drop_last dataloader_num_workers dataloader_pin_memory dataloader_persistent_workers
    dataloader_prefetch_factor dataloader_multiprocessing_context dataloader_in_order train_sampling_strategy
    ddp_find_unused_parameters ddp_bucket_cap_mb ddp_broadcast_buffers ddp_static_graph ddp_backend ddp_timeout
    local_rank
    """.split()  # noqa: SIM905
)


@dataclass
class MugenTrainingArguments(TrainingArguments):
    """`TrainingArguments` with weight averaging, regional compilation and LoRA. A field with no effect is rejected.

    Args:
        ema_decay: The decay of an exponential moving average of the weights, in [0, 1). Evaluation and the saved model
            use the average. 0 disables it.
        compile_blocks: Whether to pass the model's blocks and loss to `torch.compile`. By default, true on CUDA for a
            run that is long enough to amortize compilation.
        lora: Whether to train a low-rank adapter, instead of the weights of the pretrained model.
        lora_r: The adapter's rank.
        lora_alpha: The adapter's update is scaled by `lora_alpha / lora_r`.
        lora_dropout: The dropout probability of the adapter's input.
        lora_target_modules: The names of the layers to adapt, or "all-linear". By default, the hidden linear layers.
        dataloader_persistent_workers: Whether workers persist between epochs. By default, true on a GPU.
        load_best_model_at_end: Whether the final model has the weights of the best evaluation, or else the last
            weights. By default, true for a run with evaluation. The save and evaluation intervals need not match.
    """

    ema_decay: float = field(default=0.0, metadata={"help": "Decay of the weight average; 0 disables it."})
    compile_blocks: bool | None = field(default=None, metadata={"help": "Compile the model's blocks and loss."})
    lora: bool = False
    lora_r: int = 16
    lora_alpha: int = 32
    lora_dropout: float = 0.0
    lora_target_modules: list[str] | None = None
    dataloader_persistent_workers: bool | None = None  # type: ignore[assignment]
    load_best_model_at_end: bool | None = None  # type: ignore[assignment]
    do_eval: bool | None = None  # type: ignore[assignment]
    # `train` supports only these values, which differ from the defaults of `TrainingArguments`.
    do_train: bool = True
    remove_unused_columns: bool = False
    average_tokens_across_devices: bool = False
    hub_strategy: str = "end"
    include_num_input_tokens_seen: bool = False

    def __post_init__(self) -> None:
        self._check_supported_fields()
        self._check_evaluation_fields()
        for name in ("ema_decay", "lora_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be in [0, 1), got {getattr(self, name)}")
        if (strategy := self.train_sampling_strategy) not in ("random", "sequential"):
            raise ValueError(f"train_sampling_strategy must be random or sequential, got {strategy}")
        if self.fp16 and self.use_cpu:
            raise ValueError("fp16 has no effect on a CPU; use --bf16")
        if self.dataloader_persistent_workers is None:
            self.dataloader_persistent_workers = self.dataloader_num_workers > 0 and not self.use_cpu
        self.do_eval = self.eval_strategy != "no"
        self.metric_for_best_model = self.metric_for_best_model or ("loss" if self.do_eval else None)
        # `MugenTrainer` stores the best weights outside the checkpoints, so `Trainer`'s own mechanism is disabled.
        self.restore_best_weights = self.load_best_model_at_end is not False
        self.load_best_model_at_end = False
        super().__post_init__()

    def _check_supported_fields(self) -> None:
        inherited_names = {argument.name for argument in fields(TrainingArguments)}
        for argument in fields(self):
            name = argument.name
            default = argument.default_factory() if callable(argument.default_factory) else argument.default
            if not argument.init or (value := getattr(self, name)) == default:
                continue
            if name in inherited_names - SUPPORTED_FIELDS:
                raise ValueError(f"{name}={value} is not supported; omit it, or use the model with a stock Trainer")
            if name.startswith("lora_") and not self.lora:
                raise ValueError(f"{name}={value} has no effect without --lora")

    def _check_evaluation_fields(self) -> None:
        if self.eval_strategy != "no":
            if self.do_eval is False:
                raise ValueError("do_eval=False requires --eval_strategy no")
            return
        is_set = {
            "do_eval": self.do_eval,
            "eval_on_start": self.eval_on_start,
            "load_best_model_at_end": self.load_best_model_at_end,
            "metric_for_best_model": self.metric_for_best_model,
            "greater_is_better": self.greater_is_better is not None,
            "save_strategy=best": self.save_strategy == "best",
        }
        if names := [name for name, value in is_set.items() if value]:
            raise ValueError(f"{names[0]} requires a validation split, and --eval_strategy steps or epoch")

    @property
    def n_gpu(self) -> int:
        """At most 1. With more, `Trainer` would use `DataParallel`, which discards in-place codebook updates."""
        return min(super().n_gpu, 1)


def get_device_defaults(device: torch.device) -> dict[str, Any]:
    """Return the fastest settings for a device.

    Args:
        device: The training device.

    Returns:
        Fields of `MugenTrainingArguments`, which a recipe and flags override.
    """
    defaults: dict[str, Any] = {"use_cpu": device.type == "cpu", "bf16": has_fast_bfloat16(device)}
    if device.type != "cuda":
        return defaults | {"dataloader_pin_memory": False}
    return defaults | {
        "dataloader_num_workers": count_loader_workers(),
        "accelerator_config": {"non_blocking": True},
        "logging_nan_inf_filter": False,  # the filter synchronizes with the host at each step
    }


def count_loader_workers() -> int:
    """Return this rank's core count minus one for the training loop, at most 8. It is 0 unless workers are forked."""
    if multiprocessing.get_all_start_methods()[0] != "fork":
        return 0
    return min(resolve_worker_count(None) - 1, _MAX_DEFAULT_WORKERS)
