"""`EventJudge`, which decodes the event reader's per-frame classes into timed events."""

import json
from itertools import groupby, product
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.backbones.base import Backbone, to_numpy
from mugen_story.evaluation.backbones.weights import hash_weights
from mugen_story.files import PathLike
from mugen_story.hub_datasets.game.frame_labels import (
    ACTIONS,
    CLASS_COUNTS,
    HORIZONTAL_DIRECTIONS,
    MONSTER_EVENTS,
    POINT_EVENTS,
    SUBFRAME_BINS,
    VERTICAL_DIRECTIONS,
)
from mugen_story.hub_datasets.game.rules import MONSTERS
from mugen_story.models.event_reader.modeling_event_reader import EventReader
from mugen_story.models.loading import load_model
from mugen_story.models.starters import starter
from mugen_story.models.validation import check_fps, check_video
from mugen_story.video_files import FrameResizer

from .timed_events import TimedEvent

RELIABILITY_FILE_NAME = "reliability.json"
_MOVEMENTS = [
    *(("jump", *directions) for directions in product(HORIZONTAL_DIRECTIONS, VERTICAL_DIRECTIONS)),
    *(("walk", direction, None) for direction in HORIZONTAL_DIRECTIONS[1:]),
    *(("climb", None, direction) for direction in VERTICAL_DIRECTIONS[1:]),
    *((kind, None, None) for kind in ("stand", "hang", "die")),
]
_SWITCH_COST = 0.5  # transition penalty in nats, so that one uncertain frame does not split a movement


class EventJudgeOutput(NamedTuple):
    """The events detected in one video.

    Args:
        events: Movements and point events, sorted by start time.
        mugens: Number of player sprites in each classified frame, of shape `(frame_count,)`: 0, 1, or 2 for two or
            more. Frames of the `die` movement count as 1, because the sprite fades out.
    """

    events: list[TimedEvent]
    mugens: np.ndarray


class EventJudge(Backbone):
    """Detects events in game videos of any size and length.

    Videos above the event reader's `highest_fps` are subsampled with an integer stride.

    Args:
        weights: Directory or Hub id of an `EventReader`. Defaults to the starter.

    Attributes:
        reliability: F1 scores stored with the model, under `engine` and `reconstructed`. Empty if there are none.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        network = load_model(weights or starter("event_reader"), EventReader, "event reader", dtype=torch.float32)
        self.config = network.config
        if self.config.classes != CLASS_COUNTS:
            raise MugenStoryError(
                f"config.classes of {weights} differs from this release's classes. Retrain the model."
            )
        reliability_path = Path(str(network.name_or_path), RELIABILITY_FILE_NAME)
        self.reliability: dict[str, float] = (
            json.loads(reliability_path.read_bytes()) if reliability_path.is_file() else {}
        )
        super().__init__("event reader", network, hash_weights(network), is_official=False)

    def read(self, video: np.ndarray, fps: float) -> EventJudgeOutput:
        """Detect the events in a video.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.
            fps: Frame rate of `video`.

        Returns:
            The events and the per-frame player counts.
        """
        return self.decode(self.logits(video, fps), fps)

    @torch.inference_mode()
    def logits(self, video: np.ndarray, fps: float) -> np.ndarray:
        """Classify each frame. This is the feature method that `FeatureCache` stores under its name.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.
            fps: Frame rate of `video`.

        Returns:
            Float32 logits of all heads, of shape `(ceil(frame_count / stride), total_class_count)`.
        """
        stride, size = self._get_frame_stride(fps), self.config.size
        frames = np.stack(list(map(FrameResizer((size, size)), check_video(video)[::stride])))
        return to_numpy(self.network(frames[None], max(fps / stride, self.config.lowest_fps)).logits[0])

    def decode(self, logits: np.ndarray, fps: float) -> EventJudgeOutput:
        """Decode per-frame logits into timed events.

        Args:
            logits: The output of `logits`.
            fps: Frame rate of the video before subsampling.

        Returns:
            The events and the per-frame player counts.
        """
        fps /= self._get_frame_stride(fps)
        head_logits = self.network.split_logits(torch.tensor(logits))
        log_probs = {name: values.log_softmax(1).numpy() for name, values in head_logits.items()}
        movements = _decode_movements(log_probs)
        events, frame = [], 0
        for (kind, horizontal, vertical), run in groupby(movements):
            end = frame + len(list(run))
            events.append(TimedEvent(kind, max(frame - 0.5, 0) / fps, (end - 0.5) / fps, horizontal, vertical))
            frame = end
        events += [event for kind in POINT_EVENTS for event in _detect_point_events(kind, log_probs, fps)]
        mugens = np.where([kind == "die" for kind, *_ in movements], 1, log_probs["mugens"].argmax(1))
        return EventJudgeOutput(sorted(events, key=lambda event: event.start), mugens)

    def _get_frame_stride(self, fps: float) -> int:
        check_fps(fps)
        return ceil(fps / self.config.highest_fps - 1e-6)


def _decode_movements(log_probs: dict[str, np.ndarray]) -> list[tuple[str, str | None, str | None]]:
    """Return the most likely entry of `_MOVEMENTS` for each frame, by Viterbi decoding with `_SWITCH_COST`."""
    heads = ("action", ACTIONS), ("horizontal", HORIZONTAL_DIRECTIONS), ("vertical", VERTICAL_DIRECTIONS)
    scores: Any = sum(
        log_probs[name][:, [classes.index(movement[index]) for movement in _MOVEMENTS]]
        for index, (name, classes) in enumerate(heads)
    )
    totals = [scores[0]]
    for frame_scores in scores[1:]:
        totals.append(frame_scores + np.maximum(totals[-1], totals[-1].max() - _SWITCH_COST))
    path = [int(totals[-1].argmax())]
    for total in totals[-2::-1]:
        path.append(path[-1] if total[path[-1]] >= total.max() - _SWITCH_COST else int(total.argmax()))
    return [_MOVEMENTS[index] for index in path[::-1]]


def _detect_point_events(kind: str, log_probs: dict[str, np.ndarray], fps: float) -> list[TimedEvent]:
    """Detect the events of one `kind`, with sub-frame timing.

    An event near a frame boundary splits its probability between two frames, so a local maximum is summed with its
    neighbors.
    """
    bin_probs = np.exp(log_probs[kind][:, 1:])
    bin_probs[0] = 0  # the bins divide the interval before a frame, and the first frame has none
    frame_probs, events = np.pad(bin_probs.sum(1), 1), []
    for frame in range(1, len(bin_probs)):
        previous, current, following = frame_probs[frame : frame + 3]
        if current > 0.5 or (previous < current >= following and previous + current + following > 0.5):
            mean_bin = bin_probs[frame] @ np.arange(SUBFRAME_BINS) / current
            time = (frame - 1 + (mean_bin + 0.5) / SUBFRAME_BINS) / fps
            monster = MONSTERS[log_probs["monster"][frame - 1 : frame + 1, 1:].sum(0).argmax()]
            events.append(
                TimedEvent(kind, float(time), float(time), monster=monster if kind in MONSTER_EVENTS else None)
            )
    return events
