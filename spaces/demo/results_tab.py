"""The Results tab: evaluation reports side by side."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import gradio as gr

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.protocols.page import build_score_table
from mugen_story.evaluation.protocols.report import Report, compare_reports
from mugen_story.spaces.demo.handlers import register_handler, strip_directories
from mugen_story.spaces.demo.outputs import render_template

_METADATA_KEYS = ("split", "rows", "size", "fps", "art")

Run = tuple[Path, Report]


def build_tab(report_paths: Sequence[Path]) -> None:
    """Add the tab's components and handlers to the current Gradio context.

    Args:
        report_paths: The JSON files of the reports that can be selected. Visitors can upload more.
    """

    def show_reports(selected_indices: list[int], uploads: list[str] | None) -> str:
        selected_paths = [report_paths[index] for index in selected_indices]
        return render_reports(selected_paths + [Path(upload) for upload in uploads or ()])

    choices = [(path.stem, index) for index, path in enumerate(report_paths)]
    with gr.Row():
        selection_input = gr.CheckboxGroup(choices, value=list(range(len(choices))), label="Reports", scale=2)
        upload_input = gr.File(
            label="Add your own reports' JSON", file_count="multiple", file_types=[".json"], elem_id="report-upload"
        )
    tables_output = gr.HTML(render_reports(report_paths))
    register_handler(
        show_reports,
        triggers=[selection_input.change, upload_input.change],
        inputs=[selection_input, upload_input],
        outputs=[tables_output],
    )


def render_reports(paths: Sequence[Path]) -> str:
    """Render score tables. Reports share a table only if they are comparable, which requires the same dataset rows.

    Args:
        paths: The JSON files of the reports.

    Returns:
        HTML with the tables, and an error message for each invalid report.
    """
    groups: list[list[Run]] = []
    errors = []
    for path in paths:
        try:
            run = (path, Report.read(path))
            _build_table([run])  # validates the report's content
        except MugenStoryError as error:
            errors.append(strip_directories(str(error), [path]))
        except (KeyError, TypeError, ValueError, AttributeError):
            errors.append(f"{path.name} is not a valid report. Use the JSON file that `evaluate` wrote.")
        else:
            if group := next((group for group in groups if _is_comparable([*group, run])), None):
                group.append(run)
            else:
                groups.append([run])
    return render_template("results.html", tables=[_build_table(group) for group in groups], errors=errors)


def _is_comparable(runs: Sequence[Run]) -> bool:
    try:
        compare_reports(runs)
    except MugenStoryError:
        return False
    return True


def _build_table(runs: Sequence[Run]) -> dict[str, Any]:
    """Return one element of `tables` for `results.html`."""
    report = compare_reports(runs)
    paths = [path for path, _ in runs]
    header, *score_rows = build_score_table(report)
    rows = []
    for metric, (title, *texts) in zip(report.metrics, score_rows):
        cells = []
        for text, bar_width in zip(texts, _compute_bar_widths(report, metric)):
            score, _, interval = text.partition("\n")
            cells.append((score, interval, bar_width))
        rows.append((title, cells))
    return {
        "title": report.title,
        "metadata": " · ".join(f"{key}: {report.about[key]}" for key in _METADATA_KEYS if report.about.get(key)),
        "columns": [(strip_directories(name, paths), name in report.baselines) for name in header[1:]],
        "rows": rows,
        "notes": report.notes,
    }


def _compute_bar_widths(report: Report, metric: str) -> list[float]:
    """Return each score as a percentage of the row's maximum, which is at least 100% if the metric's unit is %."""
    means = [max(scores[metric]["mean"] or 0, 0) for scores in report.scores.values()]
    full_scale = max([*means, 1 if report.metrics[metric]["unit"] == "%" else 0]) or 1
    return [100 * mean / full_scale for mean in means]
