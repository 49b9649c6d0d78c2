"""Sensitivity analysis of the metrics: which of them detect known perturbations of ground-truth clips."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image, ImageFilter

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.intervals import compute_jackknife_margin
from mugen_story.evaluation.sampling import select_evenly_spaced_indices
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art, ArtPack
from mugen_story.hub_datasets.clips.game import GameClipSource
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS, MONSTERS
from mugen_story.hub_datasets.mugen.samples import load_dataset_art, open_clip_dataset
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.media import SAMPLE_RATE
from mugen_story.pages import Section

from .backbone_loading import GAME_BACKBONES, has_feature_method, load_backbones
from .cases import Case, Cases, System
from .clips import DEFAULT_FRAME_COUNT, DEFAULT_SIZE, create_clip_cases, create_clip_metrics
from .feature_metrics import FeatureMetrics
from .features import FeatureCache
from .report import Report
from .report_builder import build_report, encode_comparison_video
from .scoring import GROUND_TRUTH, Estimate, Metric, Scorer
from .systems import GROUND_TRUTH_SYSTEM, create_transform_system, freeze_last_frame

_AUDIO_DELAY_SECONDS = 0.3
_BLUR_RADIUS = 1.5  # pixels
_PLAYER_COLUMN = 62  # at `DEFAULT_SIZE`, slightly left of the frame's center


def create_perturbations(pack: ArtPack) -> list[System]:
    """Create the six perturbations, as baselines.

    Args:
        pack: The art pack for rendering clips with swapped monsters.

    Returns:
        The baselines. They expect cases of `DEFAULT_SIZE` and `DEFAULT_FRAME_COUNT`, with audio and an episode.
    """

    def swap_monsters(case: Case) -> dict[str, Any]:
        monsters = case.episode.monsters.copy()
        monsters["theme"] = (monsters["theme"] + 2) % len(MONSTERS)
        return {"video": replace(case.episode, monsters=monsters).render(DEFAULT_SIZE, DEFAULT_FRAME_COUNT, art=pack)}

    def mirror_video(case: Case) -> dict[str, Any]:
        """Mirror about the player's column, so that the player's position does not change."""
        columns = (2 * _PLAYER_COLUMN - np.arange(DEFAULT_SIZE)).clip(min=0)
        return {"video": case.reference.video[:, :, columns].copy()}

    def blur_video(case: Case) -> dict[str, Any]:
        blur = ImageFilter.GaussianBlur(_BLUR_RADIUS)
        return {"video": np.stack([np.asarray(Image.fromarray(frame).filter(blur)) for frame in case.reference.video])}

    def delay_audio(case: Case) -> dict[str, Any]:
        audio = case.reference.audio
        return {"audio": np.pad(audio, (int(_AUDIO_DELAY_SECONDS * SAMPLE_RATE), 0))[: len(audio)]}

    return [
        create_transform_system("frozen", freeze_last_frame),
        create_transform_system("reversed", lambda case: {"video": case.reference.video[::-1].copy()}),
        create_transform_system("wrong monster", swap_monsters),
        create_transform_system("wrong direction", mirror_video),
        create_transform_system("blurred", blur_video),
        create_transform_system("late sound", delay_audio),
    ]


def evaluate_perturbations(
    data: PathLike | ShardFolder,
    split: str = "test",
    *,
    backbones: Sequence[str] | None = None,
    limit: int | None = None,
    art: Art | None = None,
    use_cache: bool = True,
) -> Report:
    """Score perturbed ground-truth clips with every metric.

    Half of the clips are perturbed. Distances between sets use the other half as the reference, because the distance
    of a set to itself is 0.

    Args:
        data: A dataset of game clips, as a directory, Hub id or `ShardFolder`.
        split: The split to use.
        backbones: Entries of the form "NAME" or "NAME=WEIGHTS". Defaults to `GAME_BACKBONES`.
        limit: Maximum number of clips, evenly spaced. At least 4 are required.
        art: Art pack to render the clips with, instead of the dataset's.
        use_cache: Whether to cache features on disk.

    Returns:
        The report. Each perturbation's score has the boolean `notices`: whether it is worse than the ground truth's
        by more than the 95% margin of their difference.
    """
    shards = open_clip_dataset(data)
    pack, features = load_dataset_art(shards, art), FeatureCache(use_cache)
    source = GameClipSource(shards, pack)
    split_size = sum(shard.rows for shard in shards.manifest.select(split))
    rows = select_evenly_spaced_indices(split_size, limit)
    if len(rows) < 4:
        raise MugenStoryError(
            f"The analysis requires at least 4 clips, got {len(rows)}. Increase --limit or the split."
        )
    half = len(rows) // 2
    loaded_backbones = load_backbones(backbones, GAME_BACKBONES, pack.name)
    cases, reference_cases = (
        create_clip_cases(source.load_clips(split), row_indices, size=DEFAULT_SIZE, frame_count=DEFAULT_FRAME_COUNT)
        for row_indices in (rows[:half], rows[half : 2 * half])
    )

    metrics, notes = create_clip_metrics(
        loaded_backbones, features, source, direction=("text", "video"), has_soundtrack=True
    )
    feature_metrics = FeatureMetrics(features, is_engine_data=shards.manifest.source == "engine")
    for backbone in loaded_backbones:
        if has_feature_method(backbone, "frames"):
            metrics += feature_metrics.create_distances(backbone, "frames")
            metrics.append(feature_metrics.create_frame_similarity(backbone))
        if has_feature_method(backbone, "audio"):
            metrics += feature_metrics.create_distances(backbone, "audio")[:1]
        if has_feature_method(backbone, "quality"):
            metrics.append(feature_metrics.create_quality(backbone))

    perturbations = create_perturbations(pack)
    metadata = {
        "protocol": "faults",
        "dataset": shards.digest,
        "split": split,
        "art": pack.name,
        "coverage": 2 * half / split_size,
        "size": f"{DEFAULT_SIZE}x{DEFAULT_SIZE}",
        "fps": FPS * DEFAULT_FRAME_COUNT / CLIP_FRAMES,
    }
    scorer = Scorer(cases, [GROUND_TRUTH_SYSTEM, *perturbations], metrics, reference_cases)
    report, estimates = build_report(
        scorer, title="Sensitivity of the metrics to perturbations", metadata=metadata, notes=notes
    )

    table = [["", *(perturbation.name for perturbation in perturbations)]]
    for metric in metrics:
        table.append([metric.name])
        for perturbation in perturbations:
            is_detected = is_significantly_worse(
                metric, estimates[perturbation.name, metric.name], estimates[GROUND_TRUTH, metric.name]
            )
            report.scores[perturbation.name][metric.name]["notices"] = is_detected
            table[-1].append("yes" if is_detected else "–")
    text = "Whether the score is worse than the ground truth's by more than the 95% margin of their difference."
    report.sections = [
        Section("Detected perturbations", text, table=table),
        _build_example_section(cases, perturbations),
    ]
    return report


def is_significantly_worse(metric: Metric, estimate: Estimate, reference: Estimate) -> bool:
    """Compare two scores on the same cases by a paired jackknife t test, one-sided at the 2.5% level.

    Args:
        metric: The metric of both scores.
        estimate: The score on the perturbed clips.
        reference: The score on the unperturbed clips.

    Returns:
        Whether `estimate` is worse than `reference` by more than the 95% margin of their difference.
    """
    sign = 1 if metric.higher_is_better else -1
    margin = compute_jackknife_margin(reference.replicates - estimate.replicates)
    return bool(sign * (reference.value - estimate.value) > margin)


def _build_example_section(cases: Cases, perturbations: Sequence[System]) -> Section:
    """Show every perturbation of one clip, preferably one in which a monster is killed."""
    example = next((case for case in cases if "killed a" in case.texts[0]), cases[0])  # type: ignore[attr-defined]
    videos = [
        (perturbation.name, encode_comparison_video(example, perturbation.get_output(0, example, 0)))
        for perturbation in perturbations
    ]
    text = f"Each perturbation next to the ground truth: {example.texts[0]}"
    return Section("Perturbations", text, videos=videos, wide_videos=True)
