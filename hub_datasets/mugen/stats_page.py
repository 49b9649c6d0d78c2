"""An HTML page with the MUGEN paper's charts, for any game dataset."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.labels import colour_map
from mugen_story.hub_datasets.art.mixer import Mixer
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.events import INTERACTIONS
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS
from mugen_story.hub_datasets.game.state import POSES
from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.media import encode_mp4
from mugen_story.pages import Section, create_figure, write_page
from mugen_story.progress import create_progress_bar

from .samples import load_dataset_art, load_sample_audio, open_game_dataset
from .stats import ACTIONS, VERBS, Statistics
from .visibility import ENTITIES

_SAMPLE_COUNT = 6
_MAX_PLAYERS = 40
_ENTITY_ORDER = ENTITIES[::-1][:3] + ENTITIES[:-3]
_CATEGORIES = {"entities": _ENTITY_ORDER, "actions": ACTIONS, "interactions": INTERACTIONS}
_INTERACTION_NAMES = {"coin": "collects a coin", "gem": "collects a gem", "stomp": "kills", "killed": "is killed"}


def write_stats_page(data_path: PathLike, path: PathLike, art: Art | None = None) -> Statistics:
    """Compute a dataset's statistics, and write them as a self-contained HTML page.

    Args:
        data_path: A dataset of game clips or levels.
        path: The output HTML file.
        art: A pack or art directory that overrides the dataset's art in the sample videos.

    Returns:
        The statistics.
    """
    dataset = open_game_dataset(data_path)
    manifest, pack = dataset.manifest, load_dataset_art(dataset, art)
    pack.read("mugen/stand")  # Fail before counting if the official art is unavailable.
    total = sum(manifest.get_split_sizes().values())
    stats, samples = Statistics(), []
    sample_indices = {total * index // _SAMPLE_COUNT for index in range(_SAMPLE_COUNT)}
    rows = ((shard.split, members) for shard in dataset.check_sizes(manifest.shards) for members in dataset.read(shard))
    for index, (split, members) in enumerate(create_progress_bar("Counting", total=total, iterable=rows)):
        stats.add(split, orjson.loads(members["json"]), Episode.from_bytes(members["state"]))
        if index in sample_indices:
            samples.append(_render_sample(members, Renderer(256, pack), Mixer(pack)))

    kind = manifest.kind
    table = [
        (split, f"{count:,}", f"{stats.frames[split] / FPS / 60:,.1f}", f"{stats.captions[split]:,}")
        for split, count in stats.rows.items()
    ]
    sections = [
        Section("Size", table=[("Split", kind.capitalize(), "Minutes", "Manual captions"), *table]),
        Section(
            "Samples",
            "Video beside its semantic map. Hover over a clip to show its controls, and unmute it for audio.",
            videos=samples,
            wide_videos=True,
        ),
        Section(
            "Characters and verbs, in video and in text",
            f"The percentage of {kind} that show or name each one. "
            f"Manual text is counted among the {kind} that have any.",
            figures=[_plot_mentions(stats, kind)],
        ),
        Section("Poses of each player", "The percentage of frames in each pose.", figures=[_plot_poses(stats)]),
        Section(
            "Entities, actions and interactions by split",
            f"How many {kind} have each one, on a log scale. An action counts if it lasts 0.2 s.",
            figures=[_plot_occurrences(stats, kind)],
        ),
        Section("Variety", f"How many different ones the {kind} have.", figures=[_plot_variety(stats, kind)]),
        Section(
            "Entity positions",
            "Occurrences at each position in the frame, on a log scale. The camera is centered on Mugen.",
            figures=[_plot_positions(stats)],
        ),
        Section("When interactions happen", "Counts on a log scale.", figures=[_plot_times(stats, kind)]),
    ]
    source = "played by the engine" if manifest.source == "engine" else "imported from a release"
    write_page(
        Path(path), "MUGEN dataset statistics", f"{total:,} {kind}, {source}, with the {pack.name} art.", sections
    )
    return stats


def _render_sample(members: Members, renderer: Renderer, mixer: Mixer) -> tuple[str, bytes]:
    metadata, episode = orjson.loads(members["json"]), Episode.from_bytes(members["state"])
    frame_count = math.ceil(len(episode) / 3)
    video = renderer.render_video(episode, frame_count)
    colored_maps = colour_map(renderer.render_semantic_map(episode, frame_count))
    side_by_side = np.concatenate([video, colored_maps], axis=2)
    captions = [f"Auto-text: {metadata['auto_text']}.", *(f"Manual: {text}" for text in metadata["manual_texts"])]
    return " ".join(captions), encode_mp4(
        side_by_side, FPS * frame_count / len(episode), load_sample_audio(members, episode, mixer)
    )


def _plot_bars(ax: Any, names: Sequence[str], series: Mapping[str, Sequence[float]], **settings: Any) -> None:
    width = 0.8 / len(series)
    for index, (label, values) in enumerate(series.items()):
        ax.bar(np.arange(len(names)) + (index + 0.5) * width - 0.4, values, width, label=label)
    ax.set_xticks(range(len(names)), names)
    ax.set(**settings)
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))


def _plot_mentions(stats: Statistics, kind: str) -> Figure:
    figure, axes = create_figure(2, 1, 5.5)
    for ax, names in zip(axes, (_ENTITY_ORDER, list(VERBS))):
        sources = [source for source in ("auto-text", "manual text", "video") if source in stats.mentions]
        percentages = {
            source: [100 * stats.mentions[source][name] / stats.rows_with_source[source] for name in names]
            for source in (sources if ax is axes[0] else sources[:-1])
        }
        _plot_bars(ax, names, percentages, ylabel=f"% of {kind}")
    return figure


def _plot_poses(stats: Statistics) -> Figure:
    players = sorted(sorted(stats.poses, key=lambda player: -stats.poses[player].sum())[:_MAX_PLAYERS])
    percentages = np.array([100 * stats.poses[player] / stats.poses[player].sum() for player in players])
    figure, (ax,) = create_figure(1, 1, 1.2 + 0.28 * len(players))
    names = np.array([pose.rstrip("12") for pose in POSES])
    left = np.zeros(len(players))
    for name in dict.fromkeys(names):
        width = percentages[:, names == name].sum(axis=1)
        ax.barh(range(len(players)), width, left=left, label=name)
        left += width
    ax.set_yticks(range(len(players)), [player[:60] for player in players], parse_math=False)
    ax.set(xlabel="% of frames", xlim=(0, 100), ylim=(len(players) - 0.5, -0.5))
    ax.legend(frameon=False, loc="upper left", bbox_to_anchor=(1, 1))
    return figure


def _plot_occurrences(stats: Statistics, kind: str) -> Figure:
    figure, axes = create_figure(len(_CATEGORIES), 1, 7.5)
    for ax, (category, names) in zip(axes, _CATEGORIES.items()):
        counts = {
            split: [split_counts[f"{category}/{name}"] for name in names]
            for split, split_counts in stats.occurrences.items()
        }
        labels = [_INTERACTION_NAMES[name] for name in names] if category == "interactions" else names
        ax.set_ylim(0.7, 1.5 * max(stats.rows.values()))
        _plot_bars(ax, labels, counts, title=category.capitalize(), ylabel=kind, yscale="log")
    return figure


def _plot_variety(stats: Statistics, kind: str) -> Figure:
    figure, axes = create_figure(1, len(_CATEGORIES), 3, sharey=True)
    for ax, category in zip(axes, _CATEGORIES):
        counts = stats.variety[category]
        ax.bar(list(counts), list(counts.values()))
        ax.set(xlabel=f"different {category}", xticks=range(max(counts) + 1))
    axes[0].set_ylabel(kind)
    return figure


def _plot_heat_map(ax: Any, counts: np.ndarray, max_count: float, **options: Any) -> Any:
    ax.set_facecolor("#f1f2f6")
    return ax.imshow(np.ma.masked_equal(counts, 0), norm=LogNorm(1, max(max_count, 10)), cmap="magma_r", **options)


def _plot_positions(stats: Statistics) -> Figure:
    figure, axes = create_figure(3, 5, 6.6)
    for ax, name in zip(axes, _ENTITY_ORDER):
        image = _plot_heat_map(ax, stats.position_counts[ENTITIES.index(name)], stats.position_counts.max())
        ax.set(title=name, xticks=[], yticks=[])
    for ax in axes[len(ENTITIES) :]:
        ax.set_visible(False)
    figure.colorbar(image, ax=axes, shrink=0.6, label="occurrences")
    return figure


def _plot_times(stats: Statistics, kind: str) -> Figure:
    figure, (ax,) = create_figure(1, 1, 2.4)
    end, label = (CLIP_FRAMES, "frame") if kind == "clips" else (100, "% of the level")
    image = _plot_heat_map(
        ax, stats.time_counts, stats.time_counts.max(), aspect="auto", extent=(0, end, len(INTERACTIONS) - 0.5, -0.5)
    )
    ax.set_yticks(range(len(INTERACTIONS)), [_INTERACTION_NAMES[name] for name in INTERACTIONS])
    ax.set_xlabel(label)
    figure.colorbar(image, label="events")
    return figure
