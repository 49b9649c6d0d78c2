"""The output directory of a training run: its `run.json` record, its lock, and the final save."""

import json
import shutil
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict
from pathlib import Path
from typing import Any

from mugen_story import ranks
from mugen_story.errors import MugenStoryError, check_version, translate_save_errors
from mugen_story.file_names import list_paths
from mugen_story.files import check_empty_directory, lock_directory, write_json
from mugen_story.models.model_card import RUN_FILE_NAME, RUN_FORMAT_VERSION, write_model_card
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.publishing import collect_origins

from .checkpoints import get_checkpoint_step, is_checkpoint_complete, list_complete_checkpoints, read_global_step
from .continuation import archive_previous_run, inherit_best_weights
from .provenance import describe_hardware
from .recipe import Recipe
from .resuming import FINE_TUNING_ADVICE
from .run_inputs import REPLACEABLE_INPUTS, compute_model_digest


class RunDirectory:
    """A directory that is empty, or that contains a run with the same settings and inputs.

    `record` is the content of its `run.json`. The constructor writes nothing.

    Args:
        path: The output directory.
        recipe: Compared by its parsed values, so the comments in a recipe file do not matter.
        flags: The command-line training arguments.
        dataset_digest: Identifies the training data. None for an agent.
        max_minutes: The time limit, or None.
        inputs: The digests of the run's other inputs, by name.
        initial_checkpoint: The value of `--resume_from_checkpoint`. If it is in `path`, the run there may have other
            settings, and is continued.

    Attributes:
        resume_checkpoint: The checkpoint to resume an unfinished run from, or None to start at step 0.
        is_continuation: Whether this is the first command that trains from `initial_checkpoint` with these settings.

    Raises:
        MugenStoryError: If `path` contains other files or another run, or if `initial_checkpoint` cannot be continued.
    """

    def __init__(
        self,
        path: Path,
        recipe: Recipe,
        flags: Sequence[str],
        *,
        dataset_digest: str | None,
        max_minutes: float | None = None,
        inputs: Mapping[str, str] | None = None,
        initial_checkpoint: Path | None = None,
    ) -> None:
        settings = {"recipe": asdict(recipe), "flags": list(flags), "dataset": dataset_digest}
        settings = json.loads(json.dumps(settings | {"max_minutes": max_minutes}, default=str))  # in stored form
        inputs = dict(inputs or {})
        is_checkpoint_of_this_run = (
            initial_checkpoint is not None and initial_checkpoint.resolve().parent == path.resolve()
        )
        if initial_checkpoint and not is_checkpoint_of_this_run and is_checkpoint_complete(initial_checkpoint):
            inputs["resume_from_checkpoint"] = compute_model_digest(initial_checkpoint)
        self.path = path
        self.record: dict[str, Any] = {"version": RUN_FORMAT_VERSION, "settings": settings, "inputs": inputs}
        self.record["finished"] = False
        self.resume_checkpoint = initial_checkpoint
        self.is_continuation = initial_checkpoint is not None
        self._start_time = time.monotonic()
        self._previous_record = previous_record = _read_record(path)
        if previous_record is None:
            check_empty_directory(path)
        elif not (difference := self._find_difference(previous_record)):
            self.record = previous_record | {"settings": settings, "inputs": previous_record.get("inputs", {}) | inputs}
            checkpoints = list_complete_checkpoints(path)
            self.resume_checkpoint = max(checkpoints, key=get_checkpoint_step, default=initial_checkpoint)
            self.is_continuation &= not checkpoints and not self.is_finished
        elif is_checkpoint_of_this_run:
            self.record["seconds"] = previous_record.get("seconds", 0)
            self.record["continuation_count"] = previous_record.get("continuation_count", 0) + 1
        else:
            can_continue = set(self._list_changed_inputs(previous_record)) <= set(REPLACEABLE_INPUTS)
            raise MugenStoryError(
                f"{path} contains a run with {difference}. Pass a new --output-dir, or repeat that run's command."
                + (_format_continuation_advice(path) if can_continue else "")
            )
        if initial_checkpoint and self.is_continuation:
            self._check_initial_checkpoint(initial_checkpoint)

    @property
    def is_finished(self) -> bool:
        """Whether the directory contains the final model."""
        return self.record["finished"]

    @property
    def replaces_final_model(self) -> bool:
        """Whether this command continues a finished run in that run's directory."""
        return self.is_continuation and bool(self._previous_record and self._previous_record["finished"])

    def lock_for_writing(self) -> AbstractContextManager[None]:
        """Return a context manager that locks the directory and writes the unfinished record.

        Raises:
            MugenStoryError: On entry, if another process has changed `run.json` since this object was created.
        """

        def write_initial_record() -> None:
            if json.dumps(_read_record(self.path)) != json.dumps(self._previous_record):
                raise MugenStoryError(f"Another command has just written to {self.path}. Pass a new --output-dir.")
            self.record["seconds"] = self.record.get("seconds", 0) + self._estimate_interrupted_seconds()
            self.record["processes"] = ranks.get_world_size()
            checkpoint = self.resume_checkpoint if self.is_continuation else None
            if checkpoint and checkpoint.resolve().parent == self.path.resolve():
                self._prepare_continuation(checkpoint)
            write_json(self.path / RUN_FILE_NAME, self.record)
            if checkpoint and checkpoint.resolve().parent != self.path.resolve():
                inherit_best_weights(checkpoint, self.path, _read_record(checkpoint.resolve().parent))
            self._start_time = time.monotonic()

        return lock_directory(self.path, write_initial_record)

    def finish(
        self, model: MugenModel, *, save: Callable[[Path], Any], data_source: str, summary: str, **results: Any
    ) -> dict[str, Any]:
        """Save the final model and its card, and mark the run as finished.

        Args:
            model: The trained model.
            save: Writes the model, or its pipeline, to a directory.
            data_source: The training data's source, such as "engine", to add to `model.config.origins`.
            summary: A one-line description of the result.
            results: Further entries of the record.

        Returns:
            The final record.
        """
        model.config.origins = sorted({*collect_origins(model), data_source})
        self.record["seconds"] += round(time.monotonic() - self._start_time)
        self._save_through_staging(save)
        self.record |= {"finished": True, "summary": summary, "hardware": describe_hardware(model.device), **results}
        write_model_card(self.path, model, model.config.origins, self.record)
        write_json(self.path / RUN_FILE_NAME, self.record)
        return self.record

    def _save_through_staging(self, save: Callable[[Path], Any]) -> None:
        staging_directory = self.path / ".saving"
        shutil.rmtree(staging_directory, ignore_errors=True)
        with translate_save_errors():
            save(staging_directory)
        # These files make the directory loadable, so they are moved last.
        marker_names = ("config.json", "model_index.json")
        for staged_path in sorted(list_paths(staging_directory), key=lambda path: path.name in marker_names):
            shutil.rmtree(self.path / staged_path.name, ignore_errors=True)
            staged_path.replace(self.path / staged_path.name)
        staging_directory.rmdir()

    def _find_difference(self, previous_record: dict[str, Any]) -> str | None:
        """Describe how the recorded run differs from this one. An entry that the record lacks is not compared."""
        settings, previous_settings = self.record["settings"], previous_record["settings"]
        if any(settings[name] != previous_settings.get(name) for name in ("recipe", "flags", "dataset")):
            return "another recipe, flags or dataset"
        if (max_minutes := previous_settings.get("max_minutes", settings["max_minutes"])) != settings["max_minutes"]:
            return f"--max-minutes {max_minutes:g}" if max_minutes else "no --max-minutes"
        if changed_names := self._list_changed_inputs(previous_record):
            return f"other content in {', '.join(changed_names)}"
        world_size = previous_record.get("processes", ranks.get_world_size())
        has_results = previous_record["finished"] or list_complete_checkpoints(self.path)
        if has_results and world_size != ranks.get_world_size():
            return f"a world size of {world_size}, which determines its batch size, got {ranks.get_world_size()}"
        return None

    def _list_changed_inputs(self, record: dict[str, Any]) -> list[str]:
        recorded_inputs = record.get("inputs", {})
        return [name for name, digest in self.record["inputs"].items() if recorded_inputs.get(name, digest) != digest]

    def _check_initial_checkpoint(self, checkpoint: Path) -> None:
        if not is_checkpoint_complete(checkpoint):
            raise MugenStoryError(
                f"--resume_from_checkpoint must be a complete checkpoint-N directory, got {checkpoint}."
                + _format_continuation_advice(checkpoint.parent)
            )
        source_record = _read_record(checkpoint.resolve().parent) or {}
        if changed_names := [
            name for name in self._list_changed_inputs(source_record) if name not in REPLACEABLE_INPUTS
        ]:
            raise MugenStoryError(
                f"{checkpoint} was trained with other content in {', '.join(changed_names)}. {FINE_TUNING_ADVICE}"
            )

    def _prepare_continuation(self, checkpoint: Path) -> None:
        """Every step can be repeated, because an interrupted command runs it again until `run.json` is replaced."""
        inherit_best_weights(checkpoint, self.path, self._previous_record)
        archive_directory = self.path / f"previous-{self.record['continuation_count']}"
        archive_previous_run(self.path, archive_directory, read_global_step(checkpoint))

    def _estimate_interrupted_seconds(self) -> int:
        """Return the time from `run.json` to the last checkpoint, since a killed run does not record its duration."""
        record_path = self.path / RUN_FILE_NAME
        if not record_path.is_file():
            return 0
        start_time = record_path.stat().st_mtime
        checkpoint_times = [checkpoint.stat().st_mtime for checkpoint in self.path.glob("checkpoint*")]
        return round(max([start_time, *checkpoint_times]) - start_time)


def _read_record(directory: Path) -> dict[str, Any] | None:
    """Return the content of `run.json`, or None if it is missing or malformed."""
    try:
        record = json.loads((directory / RUN_FILE_NAME).read_bytes())
        version = int(record["version"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
    if "settings" not in record:
        return None
    check_version(directory, version, RUN_FORMAT_VERSION)
    return record


def _format_continuation_advice(directory: Path) -> str:
    checkpoint = max(list_complete_checkpoints(directory), key=get_checkpoint_step, default=None)
    return f" To continue that run, use --resume_from_checkpoint {checkpoint}." if checkpoint else ""
