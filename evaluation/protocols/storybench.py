"""StoryBench's protocol, which scores the generated frames of one task on one dataset."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from mugen_story.evaluation.backbones import Backbone
from mugen_story.evaluation.judges.timed_events import crop_events, extract_timed_events
from mugen_story.evaluation.samples import (
    SampleDirectory,
    check_sample_settings,
    get_display_name,
    read_sample_metadata,
)
from mugen_story.evaluation.sampling import select_evenly_spaced_indices
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.mugen.samples import load_dataset_art
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.stories.loading import find_config, load_storybench, open_stories
from mugen_story.hub_datasets.stories.records import FPS
from mugen_story.hub_datasets.stories.sources import normalize_split_name
from mugen_story.models.media_tokenizer import MediaTokenizer

from .backbone_loading import GAME_BACKBONES, find_event_judge, has_feature_method, load_backbones
from .cases import Case, Cases, Media
from .event_metrics import EVENT_ACCURACY, EventMetrics
from .feature_metrics import FeatureMetrics
from .features import FeatureCache
from .report import Report
from .report_builder import ENGINE_NOTE, SHUFFLE_NOTE, build_report
from .scoring import Metric, Scorer
from .systems import GROUND_TRUTH_SYSTEM, create_baselines, create_directory_system, find_complete_rows

PAPER_BACKBONES = ("inception", "clip", "i3d_torchscript", "dover")


def load_story_backbones(data: ShardFolder, backbones: Sequence[str] | None, art: Art | None) -> list[Backbone]:
    """Load the backbones for a story dataset.

    Args:
        data: The story dataset.
        backbones: Entries of the form "NAME" or "NAME=WEIGHTS". Defaults to `GAME_BACKBONES` for engine stories,
            and to `PAPER_BACKBONES` for real ones.
        art: Art pack that engine stories are rendered with, or None for the dataset's.

    Returns:
        The backbones.
    """
    if data.manifest.source == "engine":
        return load_backbones(backbones, GAME_BACKBONES, load_dataset_art(data, art).name)
    return load_backbones(backbones, PAPER_BACKBONES, "none")


def evaluate_storybench(
    data: PathLike | ShardFolder,
    folder: PathLike,
    dataset: str | None = None,
    task: str = "story_cont",
    split: str = "validation",
    *,
    backbones: Sequence[str] | Sequence[Backbone] | None = None,
    tokenizer: MediaTokenizer | None = None,
    name: str | None = None,
    samples: int | None = None,
    limit: int | None = None,
    art: Art | None = None,
    allow_incomplete: bool = False,
    with_baselines: bool = True,
    use_cache: bool = True,
) -> Report:
    """Score a directory of samples with StoryBench's metrics.

    Args:
        data: A story dataset, as a directory, Hub id or `ShardFolder`.
        folder: The sample directory, with `<id>.<sample_index>.<suffix>` or `<id>.npz` files. They contain only
            the generated frames, without the context.
        dataset: Name of the StoryBench dataset, if `data` has several.
        task: "action_exe", "story_cont" or "story_gen".
        split: The split that the samples belong to.
        backbones: Loaded backbones, or entries of the form "NAME" or "NAME=WEIGHTS". The default depends on `data`.
        tokenizer: A video tokenizer, which adds the reconstruction baseline.
        name: The model's name in the report. Defaults to the name of `folder`.
        samples: Number of samples per row to score, by default all. It is required for `.npz` files.
        limit: Maximum number of rows, evenly spaced.
        art: Art pack to render engine stories with, instead of the dataset's.
        allow_incomplete: Whether to skip rows with missing samples or reference videos instead of raising.
        with_baselines: Whether to score baselines in addition to the ground truth.
        use_cache: Whether to cache features on disk.

    Returns:
        The report, including scores by diagnostic label.
    """
    source, sample_directory = open_stories(data), Path(folder)
    config_name = find_config(source.manifest, dataset, task)
    is_engine = source.manifest.source == "engine"
    pack = load_dataset_art(source, art) if is_engine else None
    fingerprints = check_sample_settings(
        sample_directory, dataset=source.digest, config=config_name, art=pack.digest if pack else None
    )
    fps = read_sample_metadata(sample_directory).get("fps") or FPS

    annotations: Any = load_storybench(source, dataset=dataset, task=task, split=split, fps=fps, modalities=())
    selected_rows = select_evenly_spaced_indices(len(annotations), limit)
    ids, has_video = annotations["id"][:], annotations["has_video"][:]
    sample_files = SampleDirectory(sample_directory, ids, "video", samples)
    complete_indices = find_complete_rows(
        sample_files,
        [ids[row] for row in selected_rows],
        has_reference=[has_video[row] for row in selected_rows],
        allow_incomplete=allow_incomplete,
    )
    row_indices = [selected_rows[index] for index in complete_indices]
    height, width = sample_files.read(ids[row_indices[0]], sample_files.sample_indices[0]).shape[1:3]
    render_options: dict[str, Any] = {}
    if is_engine:
        render_options = {"size": (height, width), "art": art, "modalities": ("video", "episode")}
    rows = load_storybench(source, dataset=dataset, task=task, split=split, fps=fps, **render_options)

    def create_case(index: int) -> Case:
        row, events = rows[row_indices[index]], None
        if is_engine:
            events = crop_events(extract_timed_events(row["episode"]), row["start_frames"][0] / fps, np.inf)
        return Case(
            id=row["id"],
            texts=row["texts"],
            frames_per_text=row["frames_per_text"],
            reference=Media(row["target"], fps),
            group=row["video_name"],
            labels=row["labels"],
            context=row["context"],
            events=events,
        )

    cases = Cases(len(row_indices), create_case)
    loaded_backbones: Any = backbones
    if not (backbones and isinstance(backbones[0], Backbone)):
        loaded_backbones = load_story_backbones(source, loaded_backbones, art)
    features = FeatureCache(use_cache)
    metrics = _create_paper_metrics(loaded_backbones, FeatureMetrics(features, is_engine), task)
    notes = [ENGINE_NOTE] if is_engine else []
    if judge := find_event_judge(loaded_backbones):
        event_metrics = EventMetrics(judge, features)
        metrics = event_metrics.create_video_metrics() + metrics
        notes.append(event_metrics.describe_reliability())

    systems = [
        GROUND_TRUTH_SYSTEM,
        create_directory_system(name or get_display_name(sample_directory), sample_files, fingerprints),
    ]
    if with_baselines:
        systems += create_baselines(cases, "video", tokenizer)
        notes.append(SHUFFLE_NOTE)
    metadata = {
        "protocol": "storybench",
        "dataset": source.digest,
        "dataset_name": config_name.split("-")[0],
        "task": task,
        "split": normalize_split_name(split),
        "art": pack.name if pack else None,
        "size": f"{width}x{height}",
        "fps": fps,
        "coverage": len(cases) / len(annotations),
    }
    report, _ = build_report(
        Scorer(cases, systems, metrics),
        title=f"{'Engine stories' if is_engine else 'StoryBench'}: {task}",
        metadata=metadata,
        notes=notes,
        ranking_metrics=_select_ranking_metrics(metrics),
    )
    return report


def _create_paper_metrics(backbones: Sequence[Backbone], factory: FeatureMetrics, task: str) -> list[Metric]:
    """Create FID, FVD, SIM, VTM and PQA for each backbone that supports them."""
    frame_backbones, video_backbones, text_backbones, quality_backbones = (
        [backbone for backbone in backbones if has_feature_method(backbone, method)]
        for method in ("frames", "video", "texts", "quality")
    )
    metrics = [metric for backbone in frame_backbones for metric in factory.create_distances(backbone, "frames")]
    metrics += [metric for backbone in video_backbones for metric in factory.create_distances(backbone, "video")]
    if task != "story_gen":  # the paper omits SIM there: without a context, frames do not align with the reference
        metrics += map(factory.create_frame_similarity, frame_backbones)
    visual_backbones = frame_backbones + video_backbones
    metrics += [factory.create_text_match(backbone) for backbone in text_backbones if backbone in visual_backbones]
    metrics += map(factory.create_quality, quality_backbones)
    return metrics


def _select_ranking_metrics(metrics: Sequence[Metric]) -> list[Metric]:
    """Select up to two metrics to rank examples by: event accuracy first, and per-sentence metrics if there are any."""
    candidates = [metric for metric in metrics if metric.granularity == "sentence"]
    candidates = candidates or [metric for metric in metrics if metric.unit == "%"]
    return sorted(candidates, key=lambda metric: metric.name != EVENT_ACCURACY)[:2]
