"""`Report`, its JSON format, and the merging of several reports."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError, check_version, wrap_parse_errors
from mugen_story.evaluation.fingerprints import compute_component_fingerprints, find_differing_keys
from mugen_story.hub_datasets.tables import read_text
from mugen_story.pages import Section

FORMAT, VERSION = "mugen-story report", 1
# The entries of `Report.about` that must be equal for scores to be comparable.
_COMPARABILITY_KEYS = ("protocol", "dataset", "ids", "task", "direction", "art", "size", "fps")


@dataclass
class Report:
    """The result of an evaluation. Values are unscaled, and None where they are undefined.

    Args:
        title: Title of the page.
        about: Metadata that all scores share, such as the dataset, split and frame size. Its `fingerprints` has
            the component fingerprints of each system whose model is known.
        metrics: For each metric: `backbone`, `weights` (its digest), `unit` and `higher_is_better`.
        scores: As `scores[system][metric]`: the `mean` and standard deviation (`spread`) over sample indices, the
            95% confidence interval (`low`, `high`), and the conditions of the measurement.
        baselines: The systems in `scores` that are baselines.
        by_label: Scores on each diagnostic label, as `by_label[system][label][metric]`.
        notes: Caveats for the reader.
        sections: Additional sections of the HTML page. They are not serialized.
    """

    title: str
    about: dict[str, Any]
    metrics: dict[str, dict[str, Any]]
    scores: dict[str, dict[str, dict[str, Any]]]
    baselines: list[str] = field(default_factory=list)
    by_label: dict[str, dict[str, dict[str, float | None]]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    sections: list[Section] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        """Convert the report to its JSON form.

        Returns:
            The format name and version, and all fields except `sections`.
        """
        return {"format": FORMAT, "version": VERSION} | {
            name: value for name, value in vars(self).items() if name != "sections"
        }

    def check_model(self, system_name: str, model: Any) -> None:
        """Check that a system's scores were computed for a given model.

        Args:
            system_name: A key of `scores`.
            model: A loaded pipeline or model.

        Raises:
            MugenStoryError: If a component differs from the scored one, or the report does not identify the model.
        """
        recorded = self.about.get("fingerprints", {}).get(system_name)
        if not recorded:
            raise MugenStoryError(
                f"The report does not record which model {system_name!r} is. "
                "Run `mugen-story evaluate` on this model with a new --out, and pass that report."
            )
        if names := find_differing_keys(recorded, compute_component_fingerprints(model)):
            raise MugenStoryError(
                f"The report's scores for {system_name!r} are of another model: it differs in {', '.join(names)}. "
                "Run `mugen-story evaluate` on this model, and pass that report."
            )

    @classmethod
    def read(cls, path: Path) -> "Report":
        """Load a report.

        Args:
            path: A JSON file written by `write_report`.

        Returns:
            The report, without `sections`.

        Raises:
            MugenStoryError: If the file is not a valid report, or has a newer format version.
        """
        with wrap_parse_errors(f"{path} is corrupted or is not a report. Pass the JSON file that `evaluate` wrote."):
            content = json.loads(read_text(path, "a report's JSON file"))
            if content.pop("format") != FORMAT:
                raise ValueError
            check_version(path, content.pop("version"), VERSION)
            report = cls(**content)
            scores = (report.scores[name][metric] for name in report.scores for metric in report.metrics)
            if not all(score.keys() >= {"mean", "low"} for score in scores):
                raise ValueError
            return report


def compare_reports(runs: Sequence[tuple[Path, Report]]) -> Report:
    """Merge reports on the same rows.

    Args:
        runs: Each report with its path, which disambiguates systems of the same name.

    Returns:
        A report with the metrics that all share. Models come first, and identical baselines appear once.

    Raises:
        MugenStoryError: If the reports differ in their data or settings, or share no metric.
    """
    (first_path, first), *other_runs = runs
    for path, other in other_runs:
        for key in _COMPARABILITY_KEYS:
            if other.about.get(key) != first.about.get(key):
                raise MugenStoryError(
                    f"{first_path} and {path} differ in their {key}, so their scores are not comparable. "
                    "Evaluate both with the same settings."
                )
    metrics = {
        name: metric
        for name, metric in first.metrics.items()
        if all(other.metrics.get(name) == metric for _, other in other_runs)
    }
    if not metrics:
        raise MugenStoryError("The reports share no metric with the same backbone. Evaluate with the same --backbone.")
    notes = list(dict.fromkeys(note for _, report in runs for note in report.notes))
    fingerprints: dict[str, dict[str, str]] = {}
    metadata = first.about | {"fingerprints": fingerprints}
    merged = Report(title=first.title, about=metadata, metrics=metrics, scores={}, notes=notes)
    for is_baseline in (False, True):
        for path, report in runs:
            for name in (name for name in report.scores if (name in report.baselines) == is_baseline):
                scores = {metric: report.scores[name][metric] for metric in metrics}
                if is_baseline and merged.scores.get(name) == scores:
                    continue
                unique_name = f"{name} ({path})" if name in merged.scores else name
                merged.scores[unique_name] = scores
                if is_baseline:
                    merged.baselines.append(unique_name)
                if name in report.about.get("fingerprints", {}):
                    fingerprints[unique_name] = report.about["fingerprints"][name]
                if name in report.by_label:
                    merged.by_label[unique_name] = report.by_label[name]
    return merged
