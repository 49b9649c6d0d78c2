"""MUGEN's generation protocol, for any of the six directions between text, video and audio."""

import re
from collections.abc import Sequence
from itertools import permutations
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.evaluation.backbones import Backbone
from mugen_story.evaluation.captions import TOKENIZERS, require_scorers
from mugen_story.evaluation.samples import SampleDirectory, check_sample_settings, get_display_name
from mugen_story.evaluation.sampling import select_evenly_spaced_indices
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline

from .backbone_loading import has_feature_method
from .clips import DEFAULT_FRAME_COUNT, DEFAULT_SIZE, create_clip_cases, create_clip_metrics, load_clip_backbones
from .feature_metrics import FeatureMetrics
from .features import FeatureCache
from .report import Report
from .report_builder import SHUFFLE_NOTE, build_report
from .scoring import Metric, Scorer
from .systems import GROUND_TRUTH_SYSTEM, create_baselines, create_directory_system, find_complete_rows

DIRECTIONS = ["-".join(pair) for pair in permutations(("text", "video", "audio"), 2)]
# Name prefixes of the metrics that score a single output against its prompt, and so can rank examples.
_RANKING_METRIC_PREFIXES = ("event accuracy", "true", "rel", "R.Sim", "ROUGE", "VTM", "text match")


def parse_direction(direction: str) -> tuple[str, str]:
    """Parse a generation direction.

    Args:
        direction: Two modalities in any case, such as "text-video". The separators "->", "-to-", "_to_", "_" and
            "2" are also accepted.

    Returns:
        The source and target modalities.
    """
    normalized = re.sub(r"\s*(->|-to-|_to_|[-_2])\s*", "-", direction.strip().lower())
    check_choice("direction", normalized, DIRECTIONS)
    source, target = normalized.split("-")
    return source, target


def evaluate_mugen(
    data: PathLike | ShardFolder,
    folder: PathLike,
    direction: str = "text-video",
    split: str = "test",
    *,
    backbones: Sequence[str] | Sequence[Backbone] | None = None,
    tokenizer: MediaTokenizer | None = None,
    captioner: MugenPipeline | None = None,
    name: str | None = None,
    samples: int | None = None,
    limit: int | None = None,
    art: Art | None = None,
    tokenize: str = "none",
    allow_incomplete: bool = False,
    with_baselines: bool = True,
    use_cache: bool = True,
) -> Report:
    """Score a directory of samples with MUGEN's generation metrics.

    If the samples are videos, the reference videos are read with their frame size and frame count.

    Args:
        data: A clip dataset, as a directory, Hub id or `ShardFolder`.
        folder: The sample directory, with files named `<id>.<sample_index>.<suffix>`.
        direction: The source and target modalities, such as "video-text".
        split: The split that the samples belong to.
        backbones: Loaded backbones, or entries of the form "NAME" or "NAME=WEIGHTS". The default depends on `data`.
        tokenizer: A tokenizer of the target modality, which adds the reconstruction baseline.
        captioner: A pipeline that captions generated video or audio, for the caption metrics.
        name: The model's name in the report. Defaults to the name of `folder`.
        samples: Number of samples per row to score, by default all. It is required for `.npz` files.
        limit: Maximum number of clips, evenly spaced.
        art: Art pack to render the reference clips with, instead of the default.
        tokenize: Caption tokenization, "none" or "ptb".
        allow_incomplete: Whether to skip clips with missing samples instead of raising.
        with_baselines: Whether to score baselines in addition to the ground truth.
        use_cache: Whether to cache features on disk.

    Returns:
        The report.
    """
    clips, sample_directory = open_clip_source(data, art), Path(folder)
    source, target = parse_direction(direction)
    check_choice("caption tokenizer", tokenize, TOKENIZERS)
    if target == "text":
        require_scorers()
    if tokenizer and tokenizer.modality != target:
        raise MugenStoryError(f"tokenizer must be for the target modality {target}, got one for {tokenizer.modality}.")

    fingerprints = check_sample_settings(
        sample_directory, dataset=clips.shards.digest, direction=[source, target], split=split, art=clips.art_digest
    )
    eligible_clips = clips.load_clips_with(split, (source, target))
    all_ids = eligible_clips.ids
    selected_rows = select_evenly_spaced_indices(len(all_ids), limit)
    sample_files = SampleDirectory(sample_directory, all_ids, target, samples)
    selected_ids = [all_ids[row] for row in selected_rows]
    complete_indices = find_complete_rows(sample_files, selected_ids, allow_incomplete=allow_incomplete)
    ids = [selected_ids[index] for index in complete_indices]

    height, width = clips.size or (DEFAULT_SIZE, DEFAULT_SIZE)
    frame_count = clips.frame_count if clips.size else DEFAULT_FRAME_COUNT
    soundtracks = None
    if target == "video":
        first_index = sample_files.sample_indices[0]
        frame_count, height, width = sample_files.read(ids[0], first_index).shape[:3]
        clips.check_frame_count(frame_count, sample_files.files[ids[0]][first_index])
        audio_files = SampleDirectory(sample_directory, ids, "audio", samples)
        has_same_indices = audio_files.sample_indices == sample_files.sample_indices
        if source == "text" and has_same_indices and all(map(audio_files.is_complete, ids)):
            soundtracks = audio_files
    has_soundtrack = soundtracks is not None
    cases = create_clip_cases(
        eligible_clips,
        [selected_rows[index] for index in complete_indices],
        size=(height, width),
        frame_count=frame_count,
        all_captions=target == "text",
        with_audio="audio" in (source, target) or target == "text" or has_soundtrack,
    )

    loaded_backbones: Any = backbones
    if not (backbones and isinstance(backbones[0], Backbone)):
        loaded_backbones = load_clip_backbones(loaded_backbones, clips, target)
    features = FeatureCache(use_cache)
    metrics, notes = create_clip_metrics(
        loaded_backbones,
        features,
        clips,
        direction=(source, target),
        has_soundtrack=has_soundtrack,
        captioner=captioner,
        tokenize=tokenize,
    )
    if target == "video":
        feature_metrics = FeatureMetrics(features, is_engine_data=clips.shards.manifest.source == "engine")
        metrics += _create_frame_metrics(loaded_backbones, feature_metrics, source)
    if not metrics:
        raise MugenStoryError(f"None of these backbones can score {source} to {target}. Choose others with --backbone.")

    model = create_directory_system(name or get_display_name(sample_directory), sample_files, fingerprints, soundtracks)
    systems = [GROUND_TRUTH_SYSTEM, model]
    if with_baselines:
        systems += create_baselines(cases, target, tokenizer, with_audio=has_soundtrack)
        notes.append(SHUFFLE_NOTE)
    metadata = {
        "protocol": "mugen",
        "dataset": clips.shards.digest,
        "direction": f"{source} to {target}",
        "split": split,
        "art": clips.art,
        "size": f"{width}x{height}",
        "fps": clips.get_frame_rate(frame_count),
        "coverage": len(cases) / clips.shards.manifest.get_split_sizes()[split],
    }
    report, _ = build_report(
        Scorer(cases, systems, metrics),
        title=f"MUGEN: {source} to {target}",
        metadata=metadata,
        notes=notes,
        ranking_metrics=[metric for metric in metrics if metric.name.startswith(_RANKING_METRIC_PREFIXES)][:2],
    )
    return report


def _create_frame_metrics(backbones: Sequence[Backbone], feature_metrics: FeatureMetrics, source: str) -> list[Metric]:
    """Create the metrics of image backbones, such as CLIP, which score a video by its frames."""
    metrics = []
    for backbone in backbones:
        if has_feature_method(backbone, "frames") and not has_feature_method(backbone, "video"):
            metrics += feature_metrics.create_distances(backbone, "frames")
            if source == "text" and has_feature_method(backbone, "texts"):
                metrics.append(feature_metrics.create_text_match(backbone))
    return metrics
