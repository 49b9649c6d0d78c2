"""What a folder of stories holds, as one page."""

from collections import Counter, defaultdict
from itertools import accumulate
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.mixer import TRACKS
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.shards.reader import ShardFolder
from mugen_story.media import encode_mp4
from mugen_story.pages import Section, new_figure, write_page
from mugen_story.progress import progress_bar

from .loading import list_datasets, open_stories, plan_rows
from .records import FPS, PROMPT_SIZE

_SAMPLES = 4
_MOST_LABELS = 70
_CHARTS = ("sentences in a story", "seconds in a sentence", "words in a sentence")


def write_story_stats(
    data_path: PathLike | ShardFolder, path: PathLike, art: Art | None = None
) -> list[tuple[Any, ...]]:
    """Returns the table of sizes. The charts count each dataset's stories once, in its fullest task."""
    data = open_stories(data_path)
    manifest, is_engine = data.manifest, data.manifest.source == "engine"
    make_row, views = plan_rows(data, 256 if is_engine else PROMPT_SIZE, FPS, None, art, TRACKS, {})
    charted = [
        max(name for name in manifest.configs if name.startswith(f"{each}-")) for each in list_datasets(manifest)
    ]
    charts: dict[str, dict[str, Counter[float]]] = {name: defaultdict(Counter) for name in _CHARTS}
    table, labels, samples = [], Counter[str](), list[tuple[str, bytes]]()
    with progress_bar("Counting", sum(shard.rows for shard in data.check_sizes(manifest.shards)), "row") as bar:
        for config, split in ((name, split) for name in manifest.configs for split in manifest.splits(name)):
            totals, videos, (dataset, task) = Counter[str](), set(), config.split("-")
            for row in (make_row(members) for shard in manifest.select(split, config) for members in data.read(shard)):
                counts = row["frames_per_text"]
                totals.update(rows=1, sentences=len(counts), frames=sum(counts), covered=row["has_video"])
                videos.add(row["video_name"])
                bar.update()
                if config in charted:
                    values = [len(counts)], [count / FPS for count in counts], [len(t.split()) for t in row["texts"]]
                    for name, found in zip(_CHARTS, values):
                        charts[name][dataset].update(found)
                    labels.update(label for ticked in row["labels"] for label in ticked)
                    if (
                        row["has_video"]
                        and totals["covered"] <= -(-_SAMPLES // len(charted))
                        and len(samples) < _SAMPLES
                    ):
                        samples.append(_sample(row, views))
            numbers = (totals["rows"], len(videos), totals["sentences"], totals["frames"], totals["covered"])
            table.append((dataset, task, split, *numbers))

    header = ("Dataset", "Task", "Split", "Rows", "Videos", "Sentences", "Frames to generate", "Rows with video")
    sections = [Section("Size", table=[header, *((*row[:3], *(f"{n:,}" for n in row[3:])) for row in table)])]
    sections.append(Section("Lengths", "The longest one in a hundred is left out.", figures=[_lengths(charts)]))
    if labels:
        sections.append(Section("Diagnostic labels", "How many sentences have each.", figures=[_labels(labels)]))
    if samples:
        sections.append(Section("Samples", "Each sentence follows the second at which it starts.", videos=samples))
    origin = f"Played by the engine, with the {manifest.art} art" if is_engine else "Real videos"
    write_page(Path(path), "Story statistics", f"{origin}, at {FPS} frames a second.", sections)
    return table


def _sample(row: dict[str, Any], views: dict[str, Any]) -> tuple[str, bytes]:
    starts = accumulate(row["frames_per_text"], initial=0)
    caption = " ".join(f"[{start / FPS:.1f}] {text}" for start, text in zip(starts, row["texts"]))
    audio = views["audio"].decode_example(row["audio"]) if "audio" in views else None
    return caption, encode_mp4(views["target"].decode_example(row["target"]), FPS, audio)


def _lengths(charts: dict[str, dict[str, Counter[float]]]) -> Figure:
    figure, axes = new_figure(1, len(charts), 3.2)
    for plot, (name, by_dataset) in zip(axes, charts.items()):
        every = sorted(sum(by_dataset.values(), Counter()).items())
        shares = list(accumulate(count for _, count in every))
        last = next(value for (value, _), share in zip(every, shares) if share >= 0.99 * shares[-1])
        step = 1 if name != _CHARTS[1] else 0.25 if last < 10 else 1
        edges = [(index - 0.5 * (name != _CHARTS[1])) * step for index in range(int(last / step) + 2)]
        for dataset, counts in by_dataset.items():
            weights = [100 * count / counts.total() for count in counts.values()]
            plot.hist(list(counts), edges, weights=weights, histtype="step", linewidth=1.8, label=dataset)
        plot.set(xlabel=name, ylabel="%")
    axes[0].legend(frameon=False)
    return figure


def _labels(labels: Counter[str]) -> Figure:
    shown = sorted(labels.most_common(_MOST_LABELS))
    figure, (plot,) = new_figure(1, 1, 0.8 + 0.22 * len(shown))
    plot.barh(range(len(shown)), [count for _, count in shown], log=True)
    plot.set_yticks(range(len(shown)), [label[:60] for label, _ in shown], parse_math=False)
    plot.set(ylim=(len(shown) - 0.5, -0.5), xlabel="sentences")
    return figure
