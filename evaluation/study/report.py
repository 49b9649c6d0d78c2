"""A study's report: an HTML page, its statistics as JSON, and every answer as CSV."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from mugen_story.evaluation.protocols.page import format_value, prepare_report_paths
from mugen_story.files import PathLike, check_new_file, write_bytes, write_json
from mugen_story.pages import PLOT_COLORS, Section, create_figure, write_page

from .aggregation import OUTCOMES, aggregate_votes, compute_rater_statistics, select_fully_rated_items
from .storage import Study
from .tasks import CAPTION
from .votes import FIRST, SECOND, TIE, Vote, read_votes

FORMAT, VERSION = "mugen-story study report", 1
_TITLES = {"mugen": "MUGEN's human study", "storybench": "StoryBench's human study", "captions": "Captions"}
_MAX_DISPLAYED_CAPTIONS = 200
# Matches the start of a cell that a spreadsheet would evaluate as a formula, even if it splits cells at semicolons.
_FORMULA_START = re.compile(r"(^|[;\t\r\n])(?=[\s\"]*[-=+@－＝＋＠])")


def write_study_report(
    study_directory: PathLike, output_path: PathLike, *, excluded_raters: Collection[str] = (), overwrite: bool = False
) -> tuple[Path, dict[str, Any]]:
    """Write the report of a study, which may still be running.

    Args:
        study_directory: The study.
        output_path: The path to which the suffixes .html, .json and .csv are added.
        excluded_raters: Raters whose votes do not count.
        overwrite: Whether to replace existing files.

    Returns:
        The path of the HTML page, and the content of the JSON file.
    """
    html_path, json_path = prepare_report_paths(output_path, overwrite)
    csv_path = html_path.with_suffix(".csv")
    check_new_file(csv_path, overwrite)
    study = Study.open(study_directory)
    votes, excluded_votes = read_votes(study, excluded_raters)
    report = {
        "format": FORMAT,
        "version": VERSION,
        "protocol": study.protocol,
        "about": study.about,
        "items": len(study.items),
        "raters_per_item": study.raters,
        "rated": len(select_fully_rated_items(study, votes)),
        "votes": len(votes),
        "left_out": sorted({vote.rater for vote in excluded_votes}),
        "results": aggregate_votes(study, votes),
        "raters": compute_rater_statistics(votes),
    }
    if study.protocol == "captions":
        sections = _build_caption_sections(study, votes, report)
    else:
        sections = _build_comparison_sections(report)
    write_page(html_path, _TITLES[study.protocol], format_summary(report), sections)
    write_bytes(csv_path, _encode_csv(study, votes))
    write_json(json_path, report)
    return html_path, report


def format_summary(report: dict[str, Any]) -> str:
    """Summarize a study's progress.

    Args:
        report: A report from `write_study_report`.

    Returns:
        One line with the numbers of raters, answers and fully rated items, and the excluded raters.
    """
    summary = (
        f"Raters: {len(report['raters']):,}. Answers: {report['votes']:,}. "
        f"Items with {report['raters_per_item']} or more: {report['rated']:,} of {report['items']:,}."
    )
    if report["left_out"]:
        summary += f" Excluded: {', '.join(report['left_out'])}."
    return summary


def group_results_by_comparison(report: dict[str, Any]) -> dict[str, list[dict[str, Any]]]:
    """Group a report's results by task and pair of systems.

    Args:
        report: A report from `write_study_report`.

    Returns:
        The results, one per question, by titles such as "text to video: model against ground truth".
    """
    results_by_title: dict[str, list[dict[str, Any]]] = {}
    for result in report["results"]:
        task = report["about"].get("task") or result["task"].replace("-", " to ")
        results_by_title.setdefault(f"{task}: {' against '.join(result['names'])}", []).append(result)
    return results_by_title


def format_result_table(results: Sequence[dict[str, Any]], separator: str = "\n") -> list[list[str]]:
    """Format the results of one comparison as a table.

    Args:
        results: A value of `group_results_by_comparison`.
        separator: The text between a win rate and its confidence interval.

    Returns:
        The header row, followed by one row per question.
    """

    def format_win_rate(estimate: dict[str, Any]) -> str:
        rate, low, high = (format_value(estimate[name], "%") for name in ("rate", "low", "high"))
        return rate if estimate["rate"] is None else f"{rate}{separator}({low} to {high})"

    first_name, second_name = results[0]["names"]
    header = ["", f"{first_name} wins, %", "ties, %", f"{second_name} wins, %", "items", "agreement, %", "kappa"]
    rows = [
        [
            result["question"],
            format_win_rate(result[FIRST]),
            format_value(result[TIE]["rate"], "%"),
            format_win_rate(result[SECOND]),
            f"{result['rated']:,} of {result['items']:,}",
            format_value(result["agreement"], "%"),
            format_value(result["kappa"], ""),
        ]
        for result in results
    ]
    return [header, *rows]


def _build_comparison_sections(report: dict[str, Any]) -> list[Section]:
    notes = [
        "Only fully rated items count. A system wins an item with more than half of its votes; other items are ties.",
        "Under each win rate is its 95% continuity-corrected Wilson interval, which covers the sampling of items.",
        "Agreement is the fraction of rater pairs that gave an item the same answer. Fleiss' kappa rescales it so that "
        "chance agreement is 0. If nearly all votes are equal, kappa is near 0 however well raters agree.",
    ]
    if report["protocol"] == "mugen":
        notes.append("Samples that are indistinguishable from the ground truth win about 50%.")
    sections = [
        Section(title, table=format_result_table(results), figures=[_plot_win_rates(results)])
        for title, results in group_results_by_comparison(report).items()
    ]
    rater_columns = {"left": "chose the left, %", "agreement": "agrees with others, %"}
    return [*sections, _build_rater_section(report, rater_columns, scale=100), Section("Notes", points=notes)]


def _build_caption_sections(study: Study, votes: Sequence[Vote], report: dict[str, Any]) -> list[Section]:
    figure, (axes,) = create_figure(1, 1, 2.6)
    word_counts = [len(vote.answers[CAPTION].split()) for vote in votes]
    axes.bar(*np.unique(word_counts, return_counts=True))
    axes.set(xlabel="words", ylabel="captions", xlim=(0, max(*word_counts, 20) + 1))
    axes.locator_params(integer=True)
    rows = [(vote.answers[CAPTION], vote.rater, study.items[vote.item].id) for vote in votes[-_MAX_DISPLAYED_CAPTIONS:]]
    return [
        _build_rater_section(report, {"words": "words in a caption"}, scale=1),
        Section("Lengths", figures=[figure]),
        Section("The latest captions", "The CSV file has all captions.", [("Caption", "Rater", "Clip"), *rows]),
    ]


def _build_rater_section(report: dict[str, Any], columns: dict[str, str], scale: int) -> Section:
    """`columns` maps the keys of rater statistics to their headers. Their values are multiplied by `scale`."""
    rows = [
        [rater["rater"], f"{rater['items']:,}", f"{rater['seconds']:.1f}"]
        + ["n/a" if rater[name] is None else f"{scale * rater[name]:.1f}" for name in columns]
        for rater in report["raters"]
    ]
    header = ["", "items", "median seconds", *columns.values()]
    return Section("Raters", "To exclude a rater's answers, pass --without NAME.", [header, *rows])


def _plot_win_rates(results: Sequence[dict[str, Any]]) -> Figure:
    """Plot one stacked bar of `OUTCOMES` per question, with the confidence interval of the first system's win rate."""
    figure, (axes,) = create_figure(1, 1, 1.1 + 0.42 * len(results))
    positions = range(len(results))
    offsets = np.zeros(len(results))
    error_style = {"lw": 1, "capsize": 3}
    bars = []
    for outcome, color in zip(OUTCOMES, (PLOT_COLORS[0], "#d5d8e0", PLOT_COLORS[1])):
        estimates = [[result[outcome][name] or 0 for name in ("rate", "low", "high")] for result in results]
        rates, lows, highs = 100 * np.array(estimates, float).T
        errors = np.abs([rates - lows, highs - rates]) if outcome == FIRST else None
        bars.append(axes.barh(positions, rates, 0.7, left=offsets, color=color, xerr=errors, error_kw=error_style))
        offsets = offsets + rates
    axes.axvline(50, color="white", linestyle=":")
    axes.set_yticks(positions, [result["question"] for result in results])
    axes.set(xlim=(0, 100), ylim=(len(results) - 0.5, -0.5), xlabel="% of items")
    first_name, second_name = results[0]["names"]
    labels = [first_name[:40], "tie", second_name[:40]]
    legend = figure.legend(bars, labels, loc="outside upper center", ncols=3, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    return figure


def _encode_csv(study: Study, votes: Sequence[Vote]) -> bytes:
    """Return one row per answer. Spreadsheets need the byte order mark to detect UTF-8."""
    buffer = io.StringIO()
    writer = csv.writer(buffer)
    is_captioning = study.protocol == "captions"
    answer_columns = ["text"] if is_captioning else ["task", "sample", "left", "right", "question", "choice"]
    writer.writerow(["item", "id", "rater", "time", "seconds", *answer_columns])
    for vote in votes:
        item = study.items[vote.item]
        timestamp = datetime.fromtimestamp(vote.answered_at, UTC).isoformat(timespec="seconds")
        displayed_names = item.names[::-1] if vote.swapped else item.names
        names_by_outcome = dict(zip((FIRST, SECOND), item.names))
        for question, answer in vote.answers.items():
            cells: list[Any] = [vote.item, item.id, vote.rater, timestamp, round(vote.response_seconds, 1)]
            if item.sides:
                cells += [item.task, item.sample, *displayed_names, question, names_by_outcome.get(answer, TIE)]
            else:
                cells.append(answer)
            writer.writerow([_FORMULA_START.sub(r"\1'", cell) if isinstance(cell, str) else cell for cell in cells])
    return buffer.getvalue().encode("utf-8-sig")
