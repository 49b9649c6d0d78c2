"""Convert an evaluation report to the `EvalResult` entries of a model card's `model-index`."""

from pathlib import Path
from typing import Any

from huggingface_hub import EvalResult

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.privacy import redact_local_paths

from .report import Report

_DATASET_ARGUMENTS = ("art", "size", "fps", "rows")
_METRIC_ARGUMENTS = ("low", "high", "backbone", "samples", "rows", "coverage")


def load_eval_results(path: Path, model: Any, system_name: str | None = None) -> list[EvalResult]:
    """Read one system's scores from a report.

    Args:
        path: The report's JSON file.
        model: The loaded model or pipeline that the scores must be of.
        system_name: The system's name in the report. May be None if the report has one system besides its baselines.

    Returns:
        One result per metric. Values are unscaled, and `metric_args` holds the confidence interval and the backbone.

    Raises:
        MugenStoryError: If `system_name` is ambiguous or unknown, or the system is not `model` or has no scores.
    """
    report = Report.read(path)
    metadata = report.about
    system_names = [name for name in report.scores if name not in report.baselines]
    if system_name is None and len(system_names) != 1:
        raise MugenStoryError(
            f"{path} has scores for {', '.join(system_names) or 'baselines only'}. "
            "Select one model with --entrant, or pass another report."
        )
    system_name = system_name or system_names[0]
    check_choice("entrant", system_name, system_names)
    report.check_model(system_name, model)
    results = [
        EvalResult(
            task_type=metadata.get("task") or metadata.get("direction", "retrieval").replace(" ", "-"),
            dataset_type=metadata.get("dataset_name", "mugen"),
            dataset_name=report.title,
            dataset_split=metadata.get("split"),
            dataset_revision=metadata.get("dataset"),
            dataset_args=_select_items(metadata, _DATASET_ARGUMENTS),
            metric_type=metric_name,
            metric_value=score["mean"],
            metric_args=_select_items(score, _METRIC_ARGUMENTS),
        )
        for metric_name, score in report.scores[system_name].items()
        if score["mean"] is not None
    ]
    if not results:
        raise MugenStoryError(f"{path} has no score for {system_name}. Pass another report.")
    return results


def _select_items(mapping: dict[str, Any], keys: tuple[str, ...]) -> dict[str, Any]:
    return redact_local_paths({key: mapping[key] for key in keys if mapping.get(key) is not None})
