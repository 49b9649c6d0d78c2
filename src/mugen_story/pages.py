"""Self-contained HTML pages of text, tables, plots and videos. All text is escaped."""

import base64
import io
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2
from matplotlib.figure import Figure

from mugen_story.files import write_bytes

PLOT_COLORS = ("#d6246e", "#2f6fde", "#e8a013", "#1a9e6c", "#8a4fd6", "#14a9c2", "#7a7f8c", "#e0592a")


@dataclass
class Section:
    """A section of a page. Empty fields are omitted.

    Args:
        title: The heading.
        text: A paragraph.
        table: Rows of cells. The first row is the header.
        figures: Plots, which are embedded as PNG images.
        videos: `(caption, MP4 content)` pairs, displayed in a grid.
        wide_videos: Use wider grid columns, as for side-by-side videos.
        points: The items of a bulleted list.
    """

    title: str
    text: str = ""
    table: Sequence[Sequence[object]] = ()
    figures: Sequence[Figure] = ()
    videos: Sequence[tuple[str, bytes]] = ()
    wide_videos: bool = False
    points: Sequence[str] = ()


def create_figure(rows: int, columns: int, height: float, **options: Any) -> tuple[Figure, Any]:
    """Create a figure with the page's width and style.

    Args:
        rows: The number of subplot rows.
        columns: The number of subplot columns.
        height: The figure's height, in inches.
        **options: Passed to `Figure.subplots`.

    Returns:
        The figure, and its axes as an array of shape `(rows * columns,)`.
    """
    figure = Figure(figsize=(11, height), dpi=110, layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for subplot in axes:
        subplot.spines[["top", "right"]].set_visible(False)
        subplot.set_prop_cycle(color=PLOT_COLORS)
    return figure, axes


def write_page(path: Path, title: str, introduction: str, sections: Sequence[Section]) -> None:
    """Write an HTML file atomically, with its images and videos embedded.

    Args:
        path: The output file, which is replaced if it exists.
        title: The page's title and heading.
        introduction: The paragraph below the heading.
        sections: The content, in order.
    """
    environment = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)
    environment.filters.update(base64=lambda content: base64.b64encode(content).decode(), png=_encode_png)
    page = environment.get_template("page.html").render(title=title, introduction=introduction, sections=sections)
    write_bytes(path, page.encode())


def _encode_png(figure: Figure) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format="png")
    return buffer.getvalue()
