"""The HTML statistics page of a dataset of imported videos."""

from collections import Counter, defaultdict
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.media import encode_mp4
from mugen_story.pages import Section, create_figure, write_page
from mugen_story.progress import create_progress_bar

from .clip import CAPTION_KINDS
from .loading import open_clip_source

_SAMPLE_COUNT, _MAX_BINS = 8, 30


def write_video_stats(data: PathLike, path: PathLike, art: Art | None = None) -> list[tuple[str | int, ...]]:
    """Write a page with the dataset's sizes, histograms and sample clips.

    Args:
        data: The output of `data import-videos`.
        path: The HTML file.
        art: Must be None. It exists because the pages of all kinds of dataset have one signature.

    Returns:
        For each split: its name, and the numbers of videos, clips, captioned clips and clips with audio.
    """
    source = open_clip_source(data, art)
    assert source.size
    manifest = source.shards.manifest
    total = sum(manifest.get_split_sizes().values())
    sample_indices, samples = {total * index // _SAMPLE_COUNT for index in range(_SAMPLE_COUNT)}, []
    clips_by_video: dict[str, Counter[str]] = defaultdict(Counter)
    captioned, with_audio, caption_counts, word_counts = Counter[str](), Counter[str](), Counter[int](), Counter[int]()
    shards = source.shards.check_sizes(manifest.shards)
    clips = ((shard.split, clip) for shard in shards for clip in source.iterate_clips(shard))
    for index, (split, clip) in enumerate(create_progress_bar("Counting", total, iterable=clips)):
        texts = clip.get_texts(CAPTION_KINDS)
        clips_by_video[split][clip.group] += 1
        captioned[split] += bool(texts)
        with_audio[split] += clip.has_audio
        caption_counts[len(texts)] += 1
        word_counts.update(len(text.split()) for text in texts)
        if index in sample_indices:
            video = encode_mp4(clip.read_video(source.size), source.fps, clip.read_audio() if clip.has_audio else None)
            samples.append((clip.caption or clip.id, video))

    table: list[tuple[str | int, ...]] = [
        (split, len(videos), videos.total(), captioned[split], with_audio[split])
        for split, videos in clips_by_video.items()
    ]
    header = ("Split", "Videos", "Clips", "Clips with a caption", "Clips with audio")
    histograms = {
        "clips in a video": Counter(count for videos in clips_by_video.values() for count in videos.values()),
        "captions of a clip": caption_counts,
        "words in a caption": word_counts,
    }
    sections = [
        Section("Size", table=[header, *((split, *(f"{count:,}" for count in counts)) for split, *counts in table)]),
        Section("Distributions", figures=[_plot_histograms(histograms)]),
        Section("Samples", videos=samples),
    ]
    height, width = source.size
    description = f"Imported clips of {source.seconds:g} s at {source.fps:g} fps, {height} px high and {width} px wide."
    write_page(Path(path), "Video statistics", description, sections)
    return table


def _plot_histograms(histograms: dict[str, Counter[int]]) -> Figure:
    figure, axes = create_figure(1, len(histograms), 3.2)
    for plot, (label, counts) in zip(axes, histograms.items()):
        maximum = max(counts, default=0)
        step = maximum // _MAX_BINS + 1
        plot.hist(
            list(counts), [edge - 0.5 for edge in range(0, maximum + step + 1, step)], weights=list(counts.values())
        )
        plot.set(xlabel=label, ylabel="count")
        plot.xaxis.set_major_locator(MaxNLocator(integer=True))
    return figure
