"""Resumable generation of samples for a dataset split or a set of prompts, into a sample directory."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import datasets
import numpy as np

from mugen_story import ranks
from mugen_story.errors import MugenStoryError, check_count
from mugen_story.files import PathLike, write_atomically, write_bytes
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.clips.base import ClipDataset
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS, THEMES
from mugen_story.hub_datasets.mugen.samples import load_art_for_model
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.stories.loading import find_config, load_storybench, open_stories
from mugen_story.media import encode_audio
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.progress import advance_progress_bar, create_progress_bar
from mugen_story.video_files import write_lossless_video

from .fingerprints import compute_component_fingerprints, get_sampling_settings
from .samples import FINGERPRINTS_KEY, SUFFIXES, escape_sample_id, lock_sample_directory

_BATCH_SIZE = 16


@dataclass(frozen=True)
class _Batch:
    """The dataset row, output path and seed of each sample in a batch."""

    rows: list[Any]
    paths: list[Path]
    seeds: list[int]


def select_evenly_spaced_indices(count: int, limit: int | None) -> list[int]:
    """Subsample row indices evenly, because adjacent rows come from the same level or video.

    Args:
        count: Number of rows.
        limit: Maximum number of indices, or None for all.

    Returns:
        Ascending indices in `[0, count)`.
    """
    if limit is not None:
        check_count("limit", limit, 1, 10**9)
    selected_count = min(count, limit or count)
    return [index * count // selected_count for index in range(selected_count)]


def select_evenly_spaced_rows(rows: Any, limit: int | None) -> Any:
    """Subsample a dataset with `select_evenly_spaced_indices`.

    Args:
        rows: A `datasets.Dataset`.
        limit: Maximum number of rows, or None for all.

    Returns:
        The selected rows.
    """
    return rows.select(select_evenly_spaced_indices(len(rows), limit))


def _derive_seed(seed: int, id: str, sample_index: int) -> int:
    return int.from_bytes(hashlib.sha256(f"{seed} {id} {sample_index}".encode()).digest()[:7])


def _iterate_batches(rows: Any, directory: Path, *, samples: int, suffix: str, seed: int) -> Iterator[_Batch]:
    """Yield this rank's batches that still lack an output file.

    Batch boundaries and seeds are fixed, so samples depend neither on interruptions nor on the world size.
    """
    check_count("samples", samples, 1, 1000)
    check_count("seed", seed, 0, 2**63 - 1)
    ids = rows.ids if isinstance(rows, ClipDataset) else rows["id"]
    jobs = [(row_index, id, sample_index) for row_index, id in enumerate(ids) for sample_index in range(samples)]
    with create_progress_bar("Sampling", len(jobs), "sample") as bar:
        for start in range(0, len(jobs), _BATCH_SIZE)[ranks.get_rank() :: ranks.get_world_size()]:
            batch_jobs = jobs[start : start + _BATCH_SIZE]
            paths = [directory / f"{escape_sample_id(id)}.{sample_index}{suffix}" for _, id, sample_index in batch_jobs]
            if not all(path.exists() for path in paths):
                row_indices = [row_index for row_index, _, _ in batch_jobs]
                row_by_index = {row_index: rows[row_index] for row_index in set(row_indices)}
                yield _Batch(
                    rows=[row_by_index[row_index] for row_index in row_indices],
                    paths=paths,
                    seeds=[_derive_seed(seed, id, sample_index) for _, id, sample_index in batch_jobs],
                )
            advance_progress_bar(bar, len(batch_jobs))


def _write_video(path: Path, video: np.ndarray, fps: float) -> None:
    with write_atomically(path) as temporary, temporary.open("wb") as file:
        write_lossless_video(file, video, fps)


def _get_pipeline_settings(pipe: Any, overrides: dict[str, Any]) -> dict[str, Any]:
    """Return the component fingerprints and the effective sampling settings, which identify a run for resuming."""
    settings = {FINGERPRINTS_KEY: compute_component_fingerprints(pipe), **get_sampling_settings(pipe)}
    return settings | {name: value for name, value in overrides.items() if value is not None}


def sample_stories(
    pipe: StoryPipeline,
    data: PathLike | ShardFolder,
    output_directory: PathLike,
    *,
    dataset: str | None = None,
    task: str = "story_cont",
    split: str = "validation",
    samples: int = 4,
    seed: int = 0,
    limit: int | None = None,
    art: Art | None = None,
    **options: Any,
) -> int:
    """Generate videos for a story split, and write their new frames losslessly. Repeating the call resumes it.

    Args:
        pipe: The story pipeline.
        data: A story dataset, as a directory, Hub id or `ShardFolder`.
        output_directory: Where to write `<id>.<sample_index>.mp4`.
        dataset: Name of the StoryBench dataset, if `data` has several.
        task: "action_exe", "story_cont" or "story_gen".
        split: The split to sample.
        samples: Number of samples per row.
        seed: Base seed, from which each sample's seed is derived.
        limit: Maximum number of rows, evenly spaced.
        art: Art pack to render engine stories with, instead of the default.
        **options: Sampling arguments of `pipe`.

    Returns:
        The number of rows sampled. Rows that lack a required context video are skipped.
    """
    source, output_directory = open_stories(data), Path(output_directory)
    is_engine, needs_context = source.manifest.source == "engine", task != "story_gen"
    if not is_engine and not pipe.generator.supports_real_video:
        raise MugenStoryError(
            f"{source.location} has real videos, and this model supports only the game. Use a MaskGiT."
        )
    model_art = None if pipe.generator.config.art == "none" else pipe.generator.config.art
    render_options: dict[str, Any] = {"art": load_art_for_model(source, art, model_art)} if is_engine else {}
    rows: Any = load_storybench(
        source,
        dataset=dataset,
        task=task,
        split=split,
        size=pipe.size,
        fps=pipe.fps,
        modalities=["video"] if needs_context else [],
        **render_options,
    )
    rows = select_evenly_spaced_rows(rows, limit)
    if needs_context:
        rows = rows.remove_columns("target").select(np.flatnonzero(list(rows["has_video"])))
    if not len(rows):
        raise MugenStoryError(f"No {split} row has the context video that {task} requires. Import them with --videos.")
    settings = {
        "dataset": source.digest,
        "config": find_config(source.manifest, dataset, task),
        "split": split,
        "seed": seed,
        "art": render_options["art"].digest if is_engine else None,
        **_get_pipeline_settings(pipe, options),
    }
    with lock_sample_directory(output_directory, settings, fps=pipe.fps):
        for batch in _iterate_batches(rows, output_directory, samples=samples, suffix=".mp4", seed=seed):
            output = pipe(
                [row["texts"] for row in batch.rows],
                frames_per_text=[row["frames_per_text"] for row in batch.rows],
                context=[row.get("context") for row in batch.rows],
                background=[row.get("background") for row in batch.rows],
                seed=batch.seeds,
                progress=False,
                **options,
            )
            for path, video in zip(batch.paths, output.video):
                _write_video(path, video, pipe.fps)
    return len(rows)


def sample_clips(
    pipe: MugenPipeline,
    data: PathLike | ShardFolder,
    folder: PathLike,
    direction: Sequence[str],
    *,
    split: str = "test",
    samples: int = 1,
    seed: int = 0,
    limit: int | None = None,
    art: Art | None = None,
    **options: Any,
) -> int:
    """Generate samples from each clip's first caption, video or audio. Repeating the call resumes it.

    If a text-to-video pipeline also generates a soundtrack, that is written next to the video as `.wav`.

    Args:
        pipe: The pipeline.
        data: A clip dataset, as a directory, Hub id or `ShardFolder`.
        folder: The output directory, for `<id>.<sample_index>.mp4`, `.wav` or `.txt`.
        direction: The source and target modalities, such as `("text", "video")`.
        split: The split to sample.
        samples: Number of samples per clip.
        seed: Base seed, from which each sample's seed is derived.
        limit: Maximum number of clips, evenly spaced.
        art: Art pack to render the input clips with, instead of the default.
        **options: Sampling arguments of `pipe`.

    Returns:
        The number of clips sampled.
    """
    clips, output_directory = open_clip_source(data, art, pipe.generator.config.art), Path(folder)
    source, target = direction
    rows = ClipDataset(clips, select_evenly_spaced_rows(clips.load_clips_with(split, direction).rows, limit))
    settings = {
        "dataset": clips.shards.digest,
        "direction": list(direction),
        "split": split,
        "seed": seed,
        "art": clips.art_digest,
        **_get_pipeline_settings(pipe, options),
    }
    with lock_sample_directory(output_directory, settings, fps=pipe.fps if target == "video" else None):
        for batch in _iterate_batches(rows, output_directory, samples=samples, suffix=SUFFIXES[target][0], seed=seed):
            inputs: Any = {source: [_read_input(clip, source, pipe) for clip in batch.rows]}
            output = pipe(**inputs, output=target, seed=batch.seeds, progress=False, **options)
            for index, path in enumerate(batch.paths):
                if output.audio is not None:
                    write_bytes(path.with_suffix(".wav"), encode_audio(output.audio[index], "wav"))
                if output.video is not None:
                    _write_video(path, output.video[index], pipe.fps)
                if output.text is not None:
                    write_bytes(path, f"{output.text[index]}\n".encode())
    return len(rows)


def _read_input(clip: Clip, modality: str, pipe: MugenPipeline) -> Any:
    if modality == "text":
        return clip.caption
    if (tokenizer := getattr(pipe, f"{modality}_tokenizer")) is None:
        raise MugenStoryError(f"This model was not trained for {modality} input. Choose another direction or model.")
    config = tokenizer.config
    return clip.read_video(config.size, config.frames) if modality == "video" else clip.read_audio(config.tracks)


def sample_prompts(
    pipe: MugenPipeline | StoryPipeline,
    prompts: Mapping[str, str],
    output_directory: PathLike,
    *,
    samples: int,
    seed: int = 0,
) -> None:
    """Generate silent videos of one clip's duration for each prompt. Repeating the call resumes it.

    Args:
        pipe: The pipeline. For a `StoryPipeline`, each sample's seed selects one of the two background themes.
        prompts: The prompts by id.
        output_directory: Where to write `<id>.<sample_index>.mp4`.
        samples: Number of samples per prompt.
        seed: Base seed, from which each sample's seed is derived.
    """
    output_directory = Path(output_directory)
    rows = datasets.Dataset.from_dict({"id": list(prompts), "text": list(prompts.values())})
    settings = {"prompts": prompts, "seed": seed, **_get_pipeline_settings(pipe, {})}
    with lock_sample_directory(output_directory, settings, fps=pipe.fps):
        for batch in _iterate_batches(rows, output_directory, samples=samples, suffix=".mp4", seed=seed):
            texts = [row["text"] for row in batch.rows]
            if isinstance(pipe, StoryPipeline):
                videos = pipe(
                    [[text] for text in texts],
                    frames_per_text=[[round(pipe.fps * CLIP_FRAMES / FPS)]] * len(texts),
                    background=[THEMES[sample_seed % 2] for sample_seed in batch.seeds],
                    seed=batch.seeds,
                    progress=False,
                ).video
            else:
                videos = pipe(texts, output="video", seed=batch.seeds, soundtrack=False, progress=False).video
            for path, video in zip(batch.paths, videos):
                _write_video(path, video, pipe.fps)
