"""The files that change when `--resume_from_checkpoint` continues a run with other settings."""

import shutil
from pathlib import Path
from typing import Any

from transformers.utils import SAFE_WEIGHTS_NAME

from mugen_story.file_names import list_paths
from mugen_story.files import write_atomically

from .best_weights import get_best_weights_path, list_best_weights
from .checkpoints import get_checkpoint_step, list_complete_checkpoints, read_global_step
from .lora import ADAPTER_DIRECTORY_NAME

_TRAINING_FILE_PREFIXES = ("checkpoint-", "best-", "previous-", "samples", "runs", ".")


def inherit_best_weights(checkpoint: Path, output_directory: Path, source_record: dict[str, Any] | None) -> None:
    """Copy the best weights as of a checkpoint, so that the continued run replaces them only with better ones.

    Args:
        checkpoint: The checkpoint that is continued.
        output_directory: The directory of the continued run.
        source_record: The `run.json` beside `checkpoint`, if there is one. Without a file of best weights, the final
            model that it describes is used.
    """
    source_directory, max_step = checkpoint.resolve().parent, read_global_step(checkpoint)
    paths = list_best_weights(source_directory, max_step)
    final_step = (source_record or {}).get("evaluation", {}).get("step", max_step + 1)
    if not paths and final_step <= max_step and not (source_directory / ADAPTER_DIRECTORY_NAME).exists():
        model_directory = source_directory / "generator"
        final_path = (model_directory if model_directory.is_dir() else source_directory) / SAFE_WEIGHTS_NAME
        paths = {final_step: final_path} if final_path.is_file() else {}
    if paths and not (destination := get_best_weights_path(output_directory, max(paths))).exists():
        with write_atomically(destination) as temporary_path:
            shutil.copyfile(paths[max(paths)], temporary_path)


def archive_previous_run(directory: Path, archive_directory: Path, step: int) -> None:
    """Preserve what a continued run would overwrite: the final model, `run.json`, and the results of later steps.

    Args:
        directory: The run's directory. Its final model is copied, and so stays loadable.
        archive_directory: A subdirectory of `directory`, which an interrupted call may have created.
        step: The step from which the run continues.
    """
    if not archive_directory.exists():
        staging_directory = directory / ".archiving"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        for path in list_paths(directory):
            if not path.name.startswith(_TRAINING_FILE_PREFIXES):
                (shutil.copytree if path.is_dir() else shutil.copyfile)(path, staging_directory / path.name)
        staging_directory.rename(archive_directory)
    later_paths = [
        *(path for path in list_complete_checkpoints(directory) if get_checkpoint_step(path) > step),
        *(path for best_step, path in list_best_weights(directory).items() if best_step > step),
        *(path for path in directory.glob("samples/step-??????") if path.name > f"step-{step:06d}"),
    ]
    for path in later_paths:
        destination = archive_directory / path.relative_to(directory)
        destination.parent.mkdir(exist_ok=True)
        shutil.rmtree(destination, ignore_errors=True)
        path.replace(destination)
