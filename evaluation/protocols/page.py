"""Rendering of a `Report` as a self-contained HTML page, which is written next to its JSON file."""

from pathlib import Path
from textwrap import fill
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mugen_story.files import PathLike, check_new_file, write_json
from mugen_story.pages import PLOT_COLORS, Section, create_figure, write_page

from .report import Report

_SCALE_BY_UNIT = {"%": 100, "ms": 1000, "": 1}
_DISPLAYED_METADATA_KEYS = ("dataset_name", "task", "direction", "split", "art", "size", "fps", "rows", "coverage")
_LEGEND = (
    "Each score is the mean over sample indices, ± the standard deviation if there are several. Below it is the 95% "
    "confidence interval over the choice of rows. A score that counts only some of the rows states how many. "
    "↑ means that higher is better."
)
_LABEL_CAVEAT = "Distances between sets increase as a label has fewer rows, so compare them across models, not labels."


def prepare_report_paths(path: PathLike, overwrite: bool) -> tuple[Path, Path]:
    """Resolve and check a report's output paths, and complete an interrupted `write_report`.

    Args:
        path: The report's path, with the suffix `.html`, `.json` or neither.
        overwrite: Whether the files may exist.

    Returns:
        The paths of the HTML page and of the JSON file.

    Raises:
        MugenStoryError: If a file exists and `overwrite` is False.
    """
    stem = Path(path).with_suffix("") if Path(path).suffix.lower() in (".html", ".json") else Path(path)
    html_path, json_path = Path(f"{stem}.html"), Path(f"{stem}.json")
    staging_path = _get_staging_path(html_path)
    if json_path.is_file() and staging_path.is_file() and not html_path.exists():
        staging_path.replace(html_path)
    for output_path in (html_path, json_path):
        check_new_file(output_path, overwrite)
    return html_path, json_path


def _get_staging_path(html_path: Path) -> Path:
    """Return the temporary path of a page until its JSON file is written."""
    return html_path.with_name(f".{html_path.name}.ready")


def format_value(value: float | None, unit: str) -> str:
    """Format a score for display.

    Args:
        value: The unscaled score, or None.
        unit: "%", "ms" or "".

    Returns:
        The number scaled to `unit`, without the unit's symbol, or "n/a".
    """
    if value is None:
        return "n/a"
    if unit:
        return f"{value * _SCALE_BY_UNIT[unit]:.{1 if unit == '%' else 0}f}"
    return f"{value:.{2 if abs(value) >= 10 else 3}f}"


def build_score_table(report: Report, with_intervals: bool = True) -> list[list[str]]:
    """Format the scores as a table.

    Args:
        report: The report.
        with_intervals: Whether each cell has the confidence interval on a second line.

    Returns:
        A header row, then a row per metric, with a column per system.
    """

    def format_cell(score: dict[str, Any], unit: str) -> str:
        mean, std, low, high = (format_value(score[key], unit) for key in ("mean", "spread", "low", "high"))
        cell = f"{mean}\u00a0±\u00a0{std}" if score["samples"] > 1 else mean
        if score.get("rows", report.about["rows"]) < report.about["rows"]:
            cell += f" ({score['rows']:,} of {report.about['rows']:,} rows)"
        return f"{cell}\n{low} to {high}" if with_intervals and score["low"] is not None else cell

    table = [["", *report.scores]]
    for name, metric in report.metrics.items():
        cells = [format_cell(scores[name], metric["unit"]) for scores in report.scores.values()]
        table.append([_format_metric_title(name, metric), *cells])
    return table


def write_report(report: Report, path: PathLike, overwrite: bool = False) -> Path:
    """Write a report as an HTML page and a JSON file. The page appears only once the JSON file is complete.

    Args:
        report: The report.
        path: The output path, with the suffix `.html`, `.json` or neither.
        overwrite: Whether to replace existing files.

    Returns:
        The path of the page.
    """
    html_path, json_path = prepare_report_paths(path, overwrite)
    sections = [Section("Scores", _LEGEND, table=build_score_table(report), figures=[_plot_scores(report)])]
    if report.notes:
        sections.append(Section("Notes", points=report.notes))
    sections += [_build_label_section(report, system_name) for system_name in report.by_label]
    sections[2:2] = report.sections
    backbones = {(metric["backbone"], metric["weights"]) for metric in report.metrics.values() if metric["backbone"]}
    if backbones:
        header = ("Name", "Digest of weights and preprocessing")
        sections.append(Section("Backbones", table=[header, *sorted(backbones)]))

    staging_path = _get_staging_path(html_path)
    write_page(staging_path, report.title, _format_metadata(report), sections)
    write_json(json_path, report.to_dict())
    staging_path.replace(html_path)
    return html_path


def _format_metadata(report: Report) -> str:
    metadata = report.about | {"coverage": f"{100 * report.about['coverage']:.4g}%"}
    keys = [key for key in _DISPLAYED_METADATA_KEYS if metadata.get(key) is not None]
    text = "; ".join(f"{key.removesuffix('_name')}: {metadata[key]}" for key in keys)
    return f"{text[0].upper()}{text[1:]}."


def _build_label_section(report: Report, system_name: str) -> Section:
    table = [["Label", "Sentences", *(_format_metric_title(name, metric) for name, metric in report.metrics.items())]]
    for label, values in report.by_label[system_name].items():
        cells = [format_value(values[name], metric["unit"]) for name, metric in report.metrics.items()]
        table.append([label, f"{values['sentences']:,.0f}", *cells])
    return Section(f"{system_name}, by diagnostic label", _LABEL_CAVEAT, table=table)


def _format_metric_title(name: str, metric: dict[str, Any]) -> str:
    unit = f",\u00a0{metric['unit']}" if metric["unit"] else ""
    arrow = "↑" if metric["higher_is_better"] else "↓"
    return f"{name}{unit}\u00a0{arrow}"


def _plot_scores(report: Report) -> Figure:
    """Draw a bar chart per metric, with a bar per system and confidence intervals as error bars."""
    systems, metric_count = list(report.scores), len(report.metrics)
    column_count = 3 if metric_count % 3 == 0 else 4
    row_count = -(-metric_count // column_count)
    height = row_count * (0.9 + 0.24 * len(systems))
    figure, axes = create_figure(row_count, min(metric_count, column_count), height, sharey=True)
    # Baselines are gray, and models cycle through the first six colors.
    colors = [PLOT_COLORS[6 if system in report.baselines else index % 6] for index, system in enumerate(systems)]
    for plot, (name, metric) in zip(axes, report.metrics.items()):
        scores = [[report.scores[system][name][key] for key in ("mean", "low", "high")] for system in systems]
        mean, low, high = _SCALE_BY_UNIT[metric["unit"]] * np.array(scores, float).T
        plot.barh(range(len(systems)), mean, xerr=np.abs([mean - low, high - mean]), color=colors, error_kw={"lw": 1})
        plot.set_title(fill(_format_metric_title(name, metric), 30), fontsize=9, parse_math=False)
        plot.set_yticks(range(len(systems)), [system[:28] for system in systems], parse_math=False)
        plot.set_ylim(len(systems) - 0.5, -0.5)
        if metric["unit"] == "%" and not np.fmax(mean, high).max() > 100:
            plot.set_xlim(right=100)
        plot.tick_params(labelsize=8)
    for plot in axes[metric_count:]:
        plot.set_visible(False)
    return figure
