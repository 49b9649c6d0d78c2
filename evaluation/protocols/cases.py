"""The data types of a protocol: test cases with reference outputs, and the systems that are evaluated on them."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from mugen_story.evaluation.judges.timed_events import TimedEvent


@dataclass(frozen=True, eq=False)
class Media:
    """One output of a system. Modalities that the system did not generate hold the reference's, as do its inputs.

    Args:
        video: uint8 array of shape `(frame_count, height, width, 3)`, or None.
        fps: Frame rate of `video`.
        audio: Float mono waveform at 22,050 Hz, or None.
        text: A caption, or None.

    Attributes:
        cache: Features and other results that metrics share. A copy made by `dataclasses.replace` starts empty.
    """

    video: Any = None
    fps: float = 0
    audio: Any = None
    text: str | None = None
    cache: dict[Any, Any] = field(default_factory=dict, init=False)

    @cached_property
    def digests(self) -> dict[str, str]:
        """The content hash, shape and dtype of `video` and `audio` by name, for cache keys."""
        arrays = {"video": self.video, "audio": self.audio}
        return {
            name: hashlib.sha256(np.ascontiguousarray(array).data).hexdigest() + f" {array.shape} {array.dtype}"
            for name, array in arrays.items()
            if array is not None
        }


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    """One dataset row to evaluate on.

    Args:
        id: The row id.
        texts: The prompt's sentences, or the reference captions if the target is text.
        frames_per_text: Frame count of each sentence.
        reference: The ground-truth output.
        group: Id of the source video or level. Its cases are correlated, so the jackknife leaves them out together.
        labels: Diagnostic labels of each sentence.
        context: uint8 conditioning frames of shape `(frame_count, height, width, 3)`, or None.
        events: Ground-truth events, if the data has game state.
        episode: The `Episode`, if the data has game state.
    """

    id: str
    texts: Sequence[str]
    frames_per_text: Sequence[int]
    reference: Media
    group: str
    labels: Sequence[Sequence[str]] = ()
    context: Any = None
    events: Sequence[TimedEvent] | None = None
    episode: Any = None


@dataclass(frozen=True)
class System:
    """A model or baseline under evaluation.

    Args:
        name: Its name in the report.
        get_output: Maps `(case_index, case, sample_index)` to the output.
        sample_count: Number of outputs per case.
        is_baseline: Whether the report lists it as a baseline.
        fingerprints: The fingerprints of the model's components, if they are known.
    """

    name: str
    get_output: Callable[[int, Case, int], Media]
    sample_count: int = 1
    is_baseline: bool = True
    fingerprints: dict[str, str] | None = None


@dataclass(frozen=True)
class Cases:
    """A lazy sequence of cases, so that the frames of only one are in memory at a time.

    Args:
        count: Number of cases.
        create_case: Builds the case at an index, on every access.
    """

    count: int
    create_case: Callable[[int], Case]

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, index: int) -> Case:
        if not 0 <= index < self.count:
            raise IndexError(index)
        return self.create_case(index)
