"""Timed stories, and their conversion to the records of StoryBench's three tasks."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import pairwise
from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_DURATION_SECONDS

TASKS = ("action_exe", "story_cont", "story_gen")
FPS = 8
PROMPT_SIZE = (96, 160)
CONTEXT_SECONDS = 0.5
_MIN_FIRST_ACTION_SECONDS, _MAX_GAP_SECONDS = 1.5, 0.5
_TOLERANCE = 1e-6  # for decimal times that floats represent inexactly

Span = tuple[int, int]  # a half-open range of frame indices


@dataclass(frozen=True)
class Story:
    """A sequence of timed sentences that describes one video.

    Args:
        id: Unique within a dataset and split.
        video: The name of the source video.
        texts: The sentences.
        times: The start and end of each sentence, in seconds.
        background: A description of the setting.
        labels: The diagnostic labels of each sentence.
        caption: The text that the sentences were split from.
    """

    id: str
    video: str
    texts: Sequence[str]
    times: Sequence[tuple[float, float]]
    background: str | None = None
    labels: Sequence[Sequence[str]] = ()
    caption: str | None = None


@dataclass
class Record:
    """One row of one task. Its target is the concatenation of `spans`, without the gaps between them.

    Args:
        id: The story's id, with the suffix `_<sentence index>` in action_exe.
        video: The name of the source video.
        texts: The sentences to generate.
        spans: The frame range of each sentence.
        context: The frame range that the model is conditioned on. It is empty in story_gen.
        background: A description of the setting, which only story_gen has.
        labels: The diagnostic labels of each sentence.
        caption: The text that the sentences were split from.
        fps: The frame rate of `spans` and `context`.
    """

    id: str
    video: str
    texts: list[str]
    spans: list[Span]
    context: Span
    background: str | None = None
    labels: list[list[str]] = field(default_factory=list)
    caption: str | None = None
    fps: int = FPS

    @property
    def frames_per_text(self) -> list[int]:
        """The number of frames of each sentence."""
        return [end - start for start, end in self.spans]

    @property
    def end_frame(self) -> int:
        """The number of frames of the video that the context and the spans require."""
        return max(end for _, end in (self.context, *self.spans))

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object to store: the fields, and `frames_per_text`."""
        labels = self.labels or [[] for _ in self.texts]
        return vars(self) | {"frames_per_text": self.frames_per_text, "labels": labels}


def get_rejection_reason(story: Story) -> str | None:
    """Apply the filters of the StoryBench paper.

    Args:
        story: The story.

    Returns:
        The reason to drop the story, or None if it passes.
    """
    start, end = story.times[0]
    if end - start < _MIN_FIRST_ACTION_SECONDS - _TOLERANCE:
        return "its first action is under 1.5 s"
    if any(start - end > _MAX_GAP_SECONDS + _TOLERANCE for (_, end), (start, _) in pairwise(story.times)):
        return "two of its actions are over 0.5 s apart"
    return None


def build_records(story: Story, video_frames: int | None = None, fps: int = FPS) -> dict[str, list[Record]]:
    """Convert a story to task records, with the same rounding as the official script.

    Args:
        story: The story.
        video_frames: The length of the video at `fps`, if known. Spans are truncated to it.
        fps: The frame rate of the records.

    Returns:
        The records by task: one per sentence for action_exe, and one each for story_cont and story_gen.

    Raises:
        MugenStoryError: If a sentence has no frames to generate, or the sentences exceed `MAX_DURATION_SECONDS`.
    """
    spans = [(round(fps * start), round(fps * end)) for start, end in story.times]
    if video_frames is not None:
        spans = [(start, min(end, video_frames)) for start, end in spans]
    context_frames, (first_start, first_end) = int(CONTEXT_SECONDS * fps), spans[0]
    for sentence_number, (start, end) in enumerate(spans, 1):
        if video_frames is not None and start >= video_frames:
            problem = f"starts at {start / fps:g} s, and the video ends at {video_frames / fps:g} s"
        elif sentence_number == 1 and end - start <= context_frames:
            problem = f"lasts no longer than the {CONTEXT_SECONDS} s of context"
        elif end <= start:
            problem = f"covers no frame at {fps} fps"
        else:
            continue
        raise MugenStoryError(f"Sentence {sentence_number} of the story {story.id!r} {problem}. Correct its times.")
    if sum(end - start for start, end in spans) > fps * MAX_DURATION_SECONDS:
        raise MugenStoryError(f"The sentences of the story {story.id!r} are over the limit of an hour. Split it.")

    texts, labels = list(story.texts), [list(sentence_labels) for sentence_labels in story.labels]
    action_spans = [(max(first_start, context_frames), first_end), *spans[1:]]
    context_ends = [action_spans[0][0], *(end for _, end in spans)]
    actions = [
        Record(
            id=f"{story.id}_{index}",
            video=story.video,
            texts=[text],
            spans=[span],
            context=(0, context_end),
            labels=labels[index : index + 1],
            fps=fps,
        )
        for index, (text, span, context_end) in enumerate(zip(texts, action_spans, context_ends))
    ]
    create_story_record = partial(
        Record, id=story.id, video=story.video, texts=texts, labels=labels, caption=story.caption, fps=fps
    )
    continuation_start = first_start + context_frames
    continuation_spans = [(continuation_start, first_end), *spans[1:]]
    return {
        "action_exe": actions,
        "story_cont": [create_story_record(spans=continuation_spans, context=(0, continuation_start))],
        "story_gen": [create_story_record(spans=spans, context=(0, 0), background=story.background)],
    }
