"""`train`, the entry point that runs a recipe on a dataset and writes a model directory."""

import logging
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from transformers import set_seed
from transformers.integrations import get_available_reporting_integrations

from mugen_story import ranks
from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.files import PathLike
from mugen_story.hub_datasets.clips.base import MissingModalityError
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.publishing import create_model_artifact
from mugen_story.models.utils.devices import get_default_device
from mugen_story.uploads import upload_artifact

from .arguments import MugenTrainingArguments, get_device_defaults
from .hub_arguments import extract_hub_arguments
from .provenance import collect_run_origins, describe_datasets
from .recipe import Recipe, parse_flags
from .run_directory import RunDirectory
from .run_inputs import compute_input_digests
from .tasks.base import Task
from .tasks.registry import TASKS
from .trainer import MugenTrainer

logger = logging.getLogger(__name__)


@ranks.all_ranks()
def train(
    recipe: Recipe,
    data_path: PathLike | None,
    output_dir: PathLike,
    flags: Sequence[str] = (),
    max_minutes: float | None = None,
) -> dict[str, Any]:
    """Train a model. Repeating the call resumes an interrupted run, and trains nothing if the run has finished.

    Args:
        recipe: From `load_recipe`.
        data_path: A dataset directory or Hub id. None for the `agent` task.
        output_dir: Receives the checkpoints, the samples, the final model and `run.json`.
        flags: Command-line arguments, such as `["--max_steps", "100"]`, that override `recipe.training`.
        max_minutes: A time limit for the whole run, within which the learning rate schedule completes. Requires a
            single process.

    Returns:
        The content of `run.json`: the settings, the log history and the best evaluation.

    Raises:
        MugenStoryError: If the settings are invalid or do not match the data, or if training diverges.
    """
    check_choice("task", recipe.task, [*TASKS, "agent"])
    output_directory = Path(output_dir)
    recipe, flags, destination = extract_hub_arguments(recipe, flags, output_directory)
    # Authenticate first, so that a missing token fails before training.
    destination = destination.authenticate() if destination is not None and ranks.is_main_process() else None

    if recipe.task == "agent":
        if data_path is not None or max_minutes is not None or recipe.from_pretrained:
            raise MugenStoryError(
                "The agent task trains from scratch in the game. Omit --data, --max-minutes and --from-pretrained."
            )
        for name in ("optimizer", "evaluation_rows", "sampling"):
            if getattr(recipe, name) != getattr(Recipe(recipe.task), name):
                raise MugenStoryError(f"`{name}` has no effect on the agent task. Remove it from the recipe.")
        record = _train_with_ppo(recipe, output_directory, flags)
    else:
        if data_path is None:
            raise MugenStoryError(f"The {recipe.task} task requires a dataset. Pass one with --data.")
        if max_minutes is not None and not max_minutes > 0:
            raise MugenStoryError(f"--max-minutes must be greater than 0, got {max_minutes}.")
        data = ShardFolder.open(data_path)
        record = _train_on_dataset(recipe, data, output_directory, flags=flags, max_minutes=max_minutes)

    if destination is not None:
        try:
            result = upload_artifact(create_model_artifact(output_directory), destination)
        except MugenStoryError as error:
            raise MugenStoryError(f"The model is trained, and saved in {output_dir}. {error}") from None
        logger.info("Published at %s (%s).", result.url, "private" if result.is_private else "public")
    return record


def _train_with_ppo(recipe: Recipe, output_directory: Path, flags: Sequence[str]) -> dict[str, Any]:
    if (world_size := ranks.get_world_size()) > 1:
        raise MugenStoryError(
            f"The agent task requires world_size=1, got {world_size}. Run it without a launcher, and use --num_envs."
        )
    if not find_spec("stable_baselines3"):
        raise MugenStoryError('The agent task requires stable-baselines3. Run: pip install "stable-baselines3>=2.9"')
    from .rl.ppo import train_agent

    return train_agent(recipe, output_directory, flags)


def _train_on_dataset(
    recipe: Recipe, data: ShardFolder, output_directory: Path, *, flags: Sequence[str], max_minutes: float | None
) -> dict[str, Any]:
    check_choice("split", "train", data.manifest.get_split_sizes())
    can_evaluate = "validation" in data.manifest.get_split_sizes()
    args = _parse_training_arguments(recipe, output_directory, flags, can_evaluate=can_evaluate)
    if max_minutes and args.world_size > 1:  # each rank's clock would give another learning rate and final step
        raise MugenStoryError(f"--max-minutes requires world_size=1, got {args.world_size}. Use --max_steps.")

    set_seed(args.seed)
    task = TASKS[recipe.task](recipe, data)
    run = RunDirectory(
        output_directory,
        recipe,
        flags,
        dataset_digest=data.digest,
        max_minutes=max_minutes,
        inputs=compute_input_digests(recipe, task),
        initial_checkpoint=Path(args.resume_from_checkpoint) if args.resume_from_checkpoint else None,
    )
    if run.is_finished:
        return run.record

    if can_evaluate and not _has_usable_validation_split(task):
        can_evaluate = False
        args = _parse_training_arguments(recipe, output_directory, flags, can_evaluate=False)
    use_muon = recipe.optimizer == "muon" and "optim" not in {*recipe.training, *_list_flag_names(flags)}
    if args.optim_args and (use_muon or args.optim in ("adamw_torch", "adamw_torch_fused")):
        raise MugenStoryError("--optim_args has no effect on Muon or AdamW. Omit it, or select another --optim.")
    dataset_descriptions = describe_datasets(recipe, data)
    # Set before training, so that checkpoints record the origins too.
    task.model.config.origins = collect_run_origins(task, dataset_descriptions)
    eval_split = "validation" if can_evaluate else "train"
    trainer = MugenTrainer(task, args, recipe=recipe, use_muon=use_muon, eval_split=eval_split, max_minutes=max_minutes)
    trainer.check_settings()
    if run.resume_checkpoint and run.is_continuation:
        trainer.check_continuation(run.resume_checkpoint, requires_steps=run.replaces_final_model)
    with run.lock_for_writing():
        trainer.train(resume_from_checkpoint=run.resume_checkpoint and str(run.resume_checkpoint))
        if ranks.is_main_process():
            evaluation = trainer.load_final_weights()
            if not all(weight.isfinite().all() for weight in task.model.parameters()):
                raise MugenStoryError(
                    f"Training diverged with learning_rate={args.learning_rate}: the weights are not finite. "
                    "Lower --learning_rate, and pass a new --output-dir."
                )
            run.finish(
                task.model,
                save=trainer.save_task,
                data_source=data.manifest.source,
                summary=_format_summary(trainer.state.global_step, evaluation),
                data=dataset_descriptions,
                evaluation=evaluation,
                history=trainer.state.log_history,
            )
    return ranks.all_gather_object(run.record)[0]


def _list_flag_names(flags: Sequence[str]) -> list[str]:
    return [flag[2:].partition("=")[0].replace("-", "_") for flag in flags if flag.startswith("--")]


def _has_usable_validation_split(task: Task) -> bool:
    """Return False, with a warning, if only the validation split lacks the text or audio that `task` requires."""
    try:
        task.load_dataset("validation")
    except MissingModalityError as error:
        task.load_dataset("train")  # raises if the training split lacks it too
        logger.warning("Training runs without evaluation. %s", error)
        return False
    return True


def _format_summary(step_count: int, evaluation: dict[str, float]) -> str:
    if not evaluation:
        return f"{step_count:,} steps."
    names = [name for name in evaluation if name.endswith(("loss", "psnr", "accuracy"))]
    scores = ", ".join(f"{name.removeprefix('eval_')} {evaluation[name]:.3g}" for name in names)
    return f"{step_count:,} steps; on validation at step {evaluation['step']:,}, {scores}."


def _parse_training_arguments(
    recipe: Recipe, output_directory: Path, flags: Sequence[str], *, can_evaluate: bool
) -> MugenTrainingArguments:
    """Merge the defaults, `recipe.training` and `flags`, in ascending priority, and validate the result."""
    settings: dict[str, Any] = {"disable_tqdm": False, "save_total_limit": 2}
    settings |= get_device_defaults(get_default_device())
    flag_names = _list_flag_names(flags)
    settings |= recipe.training | {"output_dir": output_directory}
    if "fp16" in flag_names or recipe.training.get("fp16"):
        settings["bf16"] = False
    if "num_train_epochs" in flag_names:  # `max_steps` would take precedence
        settings.pop("max_steps", None)
    if not can_evaluate:
        settings["eval_strategy"] = "no"
    args = parse_flags(MugenTrainingArguments, settings, flags)

    if Path(str(args.output_dir)) != output_directory.expanduser():
        raise MugenStoryError(f"--output_dir {args.output_dir} differs from output_dir={output_directory}. Omit it.")
    if args.eval_strategy != "no" and not can_evaluate:
        raise MugenStoryError("--eval_strategy requires a usable validation split, which the dataset lacks. Omit it.")
    if args.report_to and (missing_names := set(args.report_to) - set(get_available_reporting_integrations())):
        raise MugenStoryError(f"--report_to {min(missing_names)} is unknown or not installed. Install its package.")
    for name in (
        "per_device_train_batch_size",
        "per_device_eval_batch_size",
        "gradient_accumulation_steps",
        "lora_r",
        "lora_alpha",
    ):
        check_count(name, getattr(args, name), 1, 10**6)
    if args.max_steps != -1:  # -1 selects num_train_epochs
        check_count("max_steps", args.max_steps, 1, 10**9)
    if args.learning_rate < 0:
        raise MugenStoryError(f"learning_rate must be at least 0, got {args.learning_rate}.")
    return args
