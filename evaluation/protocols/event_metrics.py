"""Metrics on the events in game videos: prompt accuracy, event F1 and audio synchronization."""

from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from mugen_story.evaluation.judges.event_judge import EventJudge, EventJudgeOutput
from mugen_story.evaluation.judges.prompts import is_fulfilled, parse_prompt
from mugen_story.evaluation.judges.sound_onsets import MAX_SYNC_ERROR, compute_sync_errors
from mugen_story.evaluation.judges.timed_events import compute_f1, count_event_matches, crop_events, describe_events
from mugen_story.hub_datasets.art.packs import ArtPack
from mugen_story.video_files import FrameResizer

from .cases import Case, Media
from .features import FeatureCache
from .scoring import Metric

EVENT_ACCURACY = "event accuracy"
SYNC_TOLERANCE = 0.15  # seconds
_MIN_SINGLE_PLAYER_FRACTION = 0.9
_CONTEXT_FRAMES = 8


class EventMetrics:
    """Factory of the metrics that use an event judge.

    Args:
        judge: The event detector.
        features: The cache for its logits.
    """

    def __init__(self, judge: EventJudge, features: FeatureCache) -> None:
        self.judge, self.features = judge, features

    def detect_events(self, media: Media, context: Any = None) -> EventJudgeOutput:
        """Detect the events of an output. The result is cached in `media`.

        Args:
            media: The output.
            context: uint8 frames that precede it, or None. The last ones are prepended, because motion is only
                visible relative to the previous frame.

        Returns:
            Events timed from the first frame of `media`, and a player count for each of its frames.
        """
        if (key := ("events", context is None)) in media.cache:
            return media.cache[key]
        prefix = [] if context is None else list(map(FrameResizer(media.video.shape[1:3]), context[-_CONTEXT_FRAMES:]))
        extended = replace(media, video=np.concatenate([prefix, media.video])) if prefix else media
        logits = self.features.get_media_features(self.judge, "logits", extended)
        events, player_counts = self.judge.decode(logits, media.fps)

        # Crop half a frame before the first generated frame, then shift the times so that this frame is at 0.
        shift = 0.5 / media.fps if prefix else 0.0
        events = crop_events(events, len(prefix) / media.fps - shift, np.inf)
        events = [event._replace(start=event.start - shift, end=event.end - shift) for event in events]
        # The judge subsamples high frame rates, so map each frame to the one that it classified.
        count_indices = np.arange(len(prefix), len(extended.video)) * len(player_counts) // len(extended.video)
        media.cache[key] = EventJudgeOutput(events, player_counts[count_indices])
        return media.cache[key]

    def generate_caption(self, media: Media) -> str:
        """Caption a video from its detected events.

        Args:
            media: The output.

        Returns:
            A caption in the style of the auto-text.
        """
        return describe_events(self.detect_events(media).events)

    def score_sentences(self, case: Case, media: Media) -> np.ndarray:
        """Check each sentence of a prompt against its segment of the video.

        Args:
            case: The case, for its sentences, their frame counts and its context.
            media: The output.

        Returns:
            Float array of shape `(sentence_count, 2)`, with 0 or 1 for whether the sentence's events occur, and for
            whether 90% of its frames show exactly one player. A sentence that requests no event has NaN.
        """
        detection, rows = self.detect_events(media, case.context), []
        movements = [event for event in detection.events if event.is_movement]
        point_events = [event for event in detection.events if not event.is_movement]
        for text, (start, end) in zip(case.texts, pairwise(accumulate(case.frames_per_text, initial=0))):
            start_time = (start - 0.5) / media.fps
            events = crop_events(movements, start_time, (end - 0.5) / media.fps)
            # Sentence boundaries are accurate to one frame, so point events get that tolerance at both ends.
            events += [
                event._replace(start=event.start - start_time)
                for event in point_events
                if start - 1.5 <= event.start * media.fps <= end + 0.5
            ]
            has_single_player = (detection.mugens[start:end] == 1).mean() >= _MIN_SINGLE_PLAYER_FRACTION
            specs = parse_prompt(text)
            rows.append((is_fulfilled(specs, events), has_single_player) if specs else (np.nan, np.nan))
        return np.array(rows, float)

    def create_video_metrics(self) -> list[Metric]:
        """Create the metrics on generated video.

        Returns:
            "event accuracy", "one Mugen" and "event F1".
        """

        def measure_accuracy(case: Case, media: Media) -> np.ndarray:
            return self.score_sentences(case, media).prod(1)

        def measure_single_player(case: Case, media: Media) -> np.ndarray:
            return (self.detect_events(media, case.context).mugens == 1).astype(float)

        def count_matches(case: Case, media: Media) -> np.ndarray:
            end_time = (len(media.video) - 1) / media.fps
            predicted = crop_events(self.detect_events(media, case.context).events, 0, end_time)
            return count_event_matches(predicted, crop_events(case.events or (), 0, end_time), media.fps)[None]

        return [
            Metric(EVENT_ACCURACY, self.judge, measure_accuracy, granularity="sentence"),
            Metric("one Mugen", self.judge, measure_single_player, granularity="frame"),
            Metric("event F1", self.judge, count_matches, statistic=lambda counts, _: compute_f1(counts)),
        ]

    def create_sync_metrics(self, pack: ArtPack) -> list[Metric]:
        """Create the metrics on audio-video synchronization.

        Args:
            pack: The art pack whose sound effects are detected.

        Returns:
            "sync error" and "sounds on time".
        """

        def measure_errors(case: Case, media: Media) -> np.ndarray:
            if "sync" not in media.cache:
                events = self.detect_events(media, case.context).events
                media.cache["sync"] = compute_sync_errors(events, media.audio, pack)
            return media.cache["sync"]

        def measure_on_time(case: Case, media: Media) -> np.ndarray:
            return (measure_errors(case, media) <= SYNC_TOLERANCE).astype(float)

        return [
            Metric(
                "sync error", self.judge, measure_errors, unit="ms", higher_is_better=False, bounds=(0, MAX_SYNC_ERROR)
            ),
            Metric("sounds on time", self.judge, measure_on_time),
        ]

    def describe_reliability(self) -> str:
        """Describe the accuracy of the judge itself.

        Returns:
            A note for the report.
        """
        reliability = self.judge.reliability
        if not reliability:
            return "The event reader has no stored F1 on reconstructions. With --tokenizer, this report measures it."
        return (
            f"The event reader's F1 is {reliability['engine']:.3f} on held-out engine clips, and "
            f"{reliability['reconstructed']:.3f} on their reconstructions by the tokenizer used in its training. "
            "If this report has a reconstruction baseline, its event F1 is that figure for this model's tokenizer."
        )


def create_caption_accuracy_metric() -> Metric:
    """Create "true captions": whether all events in a generated caption occur in the game state, in order.

    Returns:
        The metric, which needs no backbone. A caption without any event scores 0.
    """

    def measure_accuracy(case: Case, media: Media) -> list[float]:
        specs = parse_prompt(media.text or "")
        return [float(bool(specs) and is_fulfilled(specs, case.events or ()))]

    return Metric("true captions", None, measure_accuracy)
