"""The minimal-pairs protocol: prompts that differ in one attribute, to test whether a model follows its prompt."""

from collections.abc import Collection, Sequence
from functools import cache
from itertools import islice
from pathlib import Path

import numpy as np

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.evaluation.judges.event_judge import EventJudge
from mugen_story.evaluation.judges.prompts import is_fulfilled, parse_prompt
from mugen_story.evaluation.judges.timed_events import TimedEvent, extract_timed_events
from mugen_story.evaluation.samples import SampleDirectory, check_sample_settings, read_sample_metadata
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS
from mugen_story.hub_datasets.loading import stream_mugen
from mugen_story.models.media_tokenizer import MediaTokenizer

from .cases import Case, Cases, Media, System
from .event_metrics import EventMetrics
from .features import FeatureCache
from .report import Report
from .report_builder import build_report
from .scoring import Metric, Scorer
from .systems import (
    GROUND_TRUTH_SYSTEM,
    create_reconstruction_system,
    create_transform_system,
    find_complete_rows,
    freeze_last_frame,
)

PAIRS = {
    "walks left or right": ("Mugen walks to the left", "Mugen walks to the right"),
    "jumps left or right": ("Mugen jumps to the left", "Mugen jumps to the right"),
    "climbs up or down": ("Mugen climbs up on a ladder", "Mugen climbs down on a ladder"),
    "coin or gem": ("Mugen walks to the right and collects a coin", "Mugen walks to the right and collects a gem"),
    "snail or worm": ("Mugen jumps to the right and killed a snail", "Mugen jumps to the right and killed a worm"),
    "kills or is killed": ("Mugen killed a face", "Mugen killed by a face"),
}
PROMPTS = {prompt.lower().replace(" ", "_"): prompt for pair in PAIRS.values() for prompt in pair}
_PAIR_NAME_BY_PROMPT = {prompt: name for name, pair in PAIRS.items() for prompt in pair}
_COUNTERPART_BY_PROMPT = {pair[index]: pair[1 - index] for pair in PAIRS.values() for index in (0, 1)}
_MAX_SEARCHED_CLIPS = 200_000
_SCORING_NOTE = (
    "A sample is correct if it shows its prompt's event and not that of the paired prompt. The last baseline swaps "
    "the samples within each pair, which leaves the score of a model that ignores its prompt unchanged. The ground "
    "truth consists of engine clips that were selected to be correct."
)


def is_pair_distinguished(prompt: str, events: Sequence[TimedEvent]) -> bool:
    """Check a video against a prompt and its counterpart. Events that both prompts request are ignored.

    Args:
        prompt: A prompt in `PAIRS`.
        events: The events of the video.

    Returns:
        Whether `events` fulfill `prompt` and do not fulfill its counterpart.
    """
    specs, counterpart_specs = parse_prompt(prompt), parse_prompt(_COUNTERPART_BY_PROMPT[prompt])
    required = [spec for spec in specs if spec not in counterpart_specs]
    forbidden = [spec for spec in counterpart_specs if spec not in specs]
    return is_fulfilled(required, events) and not is_fulfilled(forbidden, events)


@cache
def find_reference_clips(sample_count: int) -> dict[str, list[Episode]]:
    """Search engine-generated test clips for correct examples of each prompt.

    Args:
        sample_count: Number of clips per prompt.

    Returns:
        The clips by prompt. No clip is used for two prompts.
    """
    clips_by_prompt: dict[str, list[Episode]] = {prompt: [] for prompt in PROMPTS.values()}
    players = ["daredevil", "hunter", "climber", "gem_seeker"]
    for row in islice(stream_mugen(split="test", modalities=["episode"], players=players), _MAX_SEARCHED_CLIPS):
        events = extract_timed_events(row["episode"][: CLIP_FRAMES - 6])  # up to the last frame that 5 fps samples
        matching_prompts = [
            prompt
            for prompt, clips in clips_by_prompt.items()
            if len(clips) < sample_count and is_pair_distinguished(prompt, events)
        ]
        if matching_prompts:
            clips_by_prompt[matching_prompts[-1]].append(row["episode"])
        if all(len(clips) == sample_count for clips in clips_by_prompt.values()):
            break
    return clips_by_prompt


def evaluate_pairs(
    sample_directory: Path,
    *,
    name: str,
    judge: EventJudge,
    tokenizer: MediaTokenizer | None = None,
    fps: float | None = None,
    samples: int | None = None,
    use_cache: bool = True,
) -> Report:
    """Score videos on the minimal pairs.

    Args:
        sample_directory: Videos whose ids are the keys of `PROMPTS`, with 1 to 200 samples each.
        name: The model's name in the report.
        judge: The event detector.
        tokenizer: A video tokenizer, which adds the reconstruction baseline.
        fps: Frame rate of the videos. Defaults to the one that the directory records, or else to a length of 3.2 s.
        samples: Number of samples per prompt to score, by default all.
        use_cache: Whether to cache features on disk.

    Returns:
        The report, with the accuracy on all pairs and on each pair.
    """
    ids = list(PROMPTS)
    fingerprints = check_sample_settings(sample_directory, prompts=PROMPTS)
    sample_files = SampleDirectory(sample_directory, ids, "video", samples)
    find_complete_rows(sample_files, ids)
    sample_count = len(sample_files.sample_indices)
    check_count("The number of samples per prompt", sample_count, 1, 200)
    frame_count, height, width = sample_files.read(ids[0], sample_files.sample_indices[0]).shape[:3]
    fps = fps or read_sample_metadata(sample_directory).get("fps") or FPS * frame_count / CLIP_FRAMES
    reference_clips = find_reference_clips(sample_count)
    frame_indices = (np.arange(frame_count) * FPS / fps).astype(int).clip(max=CLIP_FRAMES - 1)

    # Each sample is a separate case. The prompts of a pair are adjacent, so `case_index ^ 1` is the counterpart.
    def create_case(case_index: int) -> Case:
        sample_index, prompt_index = divmod(case_index, len(ids))
        prompt = PROMPTS[ids[prompt_index]]
        video = Renderer(height).render_frames(reference_clips[prompt][sample_index], frame_indices)
        return Case(
            id=ids[prompt_index],
            texts=[prompt],
            frames_per_text=[frame_count],
            reference=Media(video, fps),
            group=str(case_index),
        )

    def read_output(case_index: int, case: Case, _: int) -> Media:
        video = sample_files.read(case.id, sample_files.sample_indices[case_index // len(ids)])
        if len(video) != frame_count:
            raise MugenStoryError(f"All samples must have {frame_count} frames, but one of {case.id} has {len(video)}.")
        return Media(video, fps)

    def read_counterpart_output(case_index: int, case: Case, _: int) -> Media:
        return read_output(case_index ^ 1, cases[case_index ^ 1], 0)

    cases = Cases(sample_count * len(ids), create_case)
    event_metrics = EventMetrics(judge, FeatureCache(use_cache))
    metrics = [_create_pair_metric("all pairs", PAIRS, event_metrics)]
    metrics += [_create_pair_metric(pair_name, [pair_name], event_metrics) for pair_name in PAIRS]
    systems = [GROUND_TRUTH_SYSTEM, System(name, read_output, is_baseline=False, fingerprints=fingerprints)]
    if tokenizer:
        systems.append(create_reconstruction_system(tokenizer))
    systems.append(create_transform_system("frozen last frame", freeze_last_frame))
    systems.append(System("its twin's samples", read_counterpart_output))
    report, _ = build_report(
        Scorer(cases, systems, metrics),
        title="Minimal pairs",
        metadata={"protocol": "pairs", "art": "builtin", "size": f"{width}x{height}", "fps": fps, "coverage": 1.0},
        notes=[_SCORING_NOTE, event_metrics.describe_reliability()],
        ranking_metrics=metrics[:1],
    )
    return report


def _create_pair_metric(name: str, pair_names: Collection[str], event_metrics: EventMetrics) -> Metric:
    """Create the accuracy on the prompts of `pair_names`. Other prompts are measured as NaN, which the mean ignores."""

    def measure_accuracy(case: Case, media: Media) -> list[float]:
        prompt = case.texts[0]
        if _PAIR_NAME_BY_PROMPT[prompt] not in pair_names:
            return [np.nan]
        return [float(is_pair_distinguished(prompt, event_metrics.detect_events(media).events))]

    return Metric(name, event_metrics.judge, measure_accuracy)
