"""Cases, backbones and metrics for clip datasets."""

from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Any, NamedTuple

import numpy as np

from mugen_story.evaluation.backbones import Backbone
from mugen_story.evaluation.fingerprints import compute_component_fingerprints, get_sampling_settings, hash_json
from mugen_story.evaluation.judges.timed_events import extract_timed_events
from mugen_story.hub_datasets.clips.base import ClipDataset, ClipSource
from mugen_story.hub_datasets.clips.clip import FrameSize
from mugen_story.hub_datasets.clips.game import GameClipSource
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline

from .backbone_loading import GAME_BACKBONES, find_event_judge, has_feature_method, load_backbones
from .cases import Case, Cases, Media
from .event_metrics import EventMetrics, create_caption_accuracy_metric
from .feature_metrics import FeatureMetrics, create_caption_metrics
from .features import FeatureCache
from .report_builder import ENGINE_NOTE
from .scoring import Metric

DEFAULT_SIZE = 128
DEFAULT_FRAME_COUNT = 16
_REAL_VIDEO_BACKBONES = {"video": ("clip", "i3d_torchscript"), "audio": ("vggsound",), "text": ()}


class _CaptionerInfo(NamedTuple):
    """Identifies a captioning pipeline in a report, in place of a `Backbone`."""

    name: str
    digest: str


def create_clip_cases(
    clips: ClipDataset,
    row_indices: Sequence[int],
    *,
    size: FrameSize,
    frame_count: int,
    all_captions: bool = False,
    with_audio: bool = True,
) -> Cases:
    """Wrap clips as lazily loaded cases.

    Args:
        clips: The clips of a split.
        row_indices: The clips to include.
        size: Size of the reference videos, as an integer or `(height, width)`.
        frame_count: Number of evenly spaced frames in each reference video.
        all_captions: Whether `Case.texts` has all manual captions, as references, or only the first, as the prompt.
        with_audio: Whether to load the reference audio.

    Returns:
        One case per row index.
    """

    def create_case(index: int) -> Case:
        clip = clips[row_indices[index]]
        audio = clip.read_audio() if with_audio else None
        video = clip.read_video(size, frame_count)
        return Case(
            id=clip.id,
            texts=clip.manual_texts if all_captions and clip.manual_texts else [clip.caption],
            frames_per_text=[frame_count],
            reference=Media(video=video, fps=clips.source.get_frame_rate(frame_count), audio=audio, text=clip.caption),
            group=clip.group,
            events=None if clip.episode is None else extract_timed_events(clip.episode),
            episode=clip.episode,
        )

    return Cases(len(row_indices), create_case)


def load_clip_backbones(names: Sequence[str] | None, source: ClipSource, target: str) -> list[Backbone]:
    """Load the backbones for a clip dataset.

    Args:
        names: Entries of the form "NAME" or "NAME=WEIGHTS", or None for the defaults of `source` and `target`.
        source: The clip dataset.
        target: The generated modality.

    Returns:
        The backbones.
    """
    return load_backbones(names, GAME_BACKBONES if source.has_game_state else _REAL_VIDEO_BACKBONES[target], source.art)


def create_clip_metrics(
    backbones: Sequence[Backbone],
    features: FeatureCache,
    clips: ClipSource,
    *,
    direction: Sequence[str],
    has_soundtrack: bool = False,
    captioner: MugenPipeline | None = None,
    tokenize: str = "none",
) -> tuple[list[Metric], list[str]]:
    """Create the event, distance, similarity and caption metrics that apply to a direction.

    Args:
        backbones: The loaded backbones.
        features: The feature cache.
        clips: The clip dataset.
        direction: The source and target modalities.
        has_soundtrack: Whether generated videos have generated audio.
        captioner: A pipeline that captions generated video or audio. Without it, the event judge captions video.
        tokenize: Caption tokenization, "none" or "ptb".

    Returns:
        The metrics, and notes for the report.
    """
    source, target = direction
    is_engine = clips.shards.manifest.source == "engine"
    metrics = [create_caption_accuracy_metric()] if target == "text" and clips.has_game_state else []
    notes = [ENGINE_NOTE] if is_engine else []

    judge = find_event_judge(backbones)
    event_metrics = EventMetrics(judge, features) if judge else None
    if event_metrics and isinstance(clips, GameClipSource) and (target == "video" or "text" not in direction):
        if target == "video":
            metrics += event_metrics.create_video_metrics()
        if "audio" in direction or has_soundtrack:
            metrics += event_metrics.create_sync_metrics(clips.pack)
        notes.append(event_metrics.describe_reliability())

    feature_metrics = FeatureMetrics(features, is_engine)
    for backbone in backbones:
        if target != "text" and has_feature_method(backbone, target):
            metrics += feature_metrics.create_distances(backbone, target)
        if all(has_feature_method(backbone, "texts" if modality == "text" else modality) for modality in direction):
            metrics.append(feature_metrics.create_relative_similarity(backbone, source, target))

    caption_model: Any
    get_caption: Callable[[Media], str]
    if target == "text":
        caption_model, get_caption = None, lambda media: media.text or ""
    elif captioner and f"{target}->text" in captioner.generator.config.directions:
        caption_model, get_caption = _wrap_captioner(captioner, target, features)
    elif event_metrics and target == "video":
        caption_model, get_caption = judge, event_metrics.generate_caption
    else:
        return metrics, [*notes, f"Caption metrics are omitted. They require a --captioner for {target} to text."]
    if target != "text" and not find_spec("pycocoevalcap"):
        return metrics, [*notes, "Caption metrics are omitted. They require an extra: pip install pycocoevalcap"]
    caption_metrics, meteor_note = create_caption_metrics(caption_model, get_caption, tokenize)
    if meteor_note:
        notes.append(meteor_note)
    return metrics + caption_metrics, notes


def _wrap_captioner(
    pipe: MugenPipeline, modality: str, features: FeatureCache
) -> tuple[_CaptionerInfo, Callable[[Media], str]]:
    """Return the identity of `pipe`, and a cached function that captions the `modality` of an output with it."""
    digest = hash_json([compute_component_fingerprints(pipe), get_sampling_settings(pipe)])

    def get_caption(media: Media) -> str:
        def generate_caption() -> np.ndarray:
            inputs: Any = {modality: [getattr(media, modality)]}
            return np.array(pipe(**inputs, output="text", seed=0, precision="float32", progress=False).text)

        return str(features.get_or_compute(media, f"{digest} caption {media.digests[modality]}", generate_caption)[0])

    return _CaptionerInfo("captioner", digest), get_caption
