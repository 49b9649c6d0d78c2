"""Parsers for StoryBench's task files and raw annotations, and for its DiDeMo and narrative training files."""

import reprlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from itertools import accumulate, pairwise
from pathlib import PurePosixPath
from typing import Any

from mugen_story.errors import MAX_TEXT_CHARACTERS, MugenStoryError
from mugen_story.limits import MAX_DURATION_SECONDS

from .records import CONTEXT_SECONDS, FPS, Record, Story
from .sources import AnnotationFile

DEFAULT_SOURCE_FPS = 30  # assumed for a narrative whose video is unavailable
_MAX_SENTENCES = 1000
_DIDEMO_CHUNK_SECONDS = 5
_LABEL_KEYS = ("label", "categor", "diagnos")
FpsGetter = Callable[[str], float]  # returns a source video's frame rate by name


@contextmanager
def wrap_record_errors(record_number: int, source: AnnotationFile) -> Iterator[None]:
    """Convert the errors of parsing a malformed record to a `MugenStoryError` that identifies the record.

    Args:
        record_number: The record's 1-based position in the file.
        source: The file.
    """
    try:
        yield
    except MugenStoryError:
        raise
    except (KeyError, IndexError, TypeError, ValueError, AttributeError, OverflowError) as error:
        description = f"lacks {error}" if isinstance(error, KeyError) else f"is malformed ({error!s:.200})"
        raise MugenStoryError(
            f"Record {record_number} of {source} {description}. Correct it, or download the file again."
        ) from None


def _parse_text(value: Any) -> str:
    if not isinstance(value, str) or not value.strip() or len(value) > MAX_TEXT_CHARACTERS:
        raise ValueError(f"{reprlib.repr(value)} is not a string of 1 to {MAX_TEXT_CHARACTERS:,} characters")
    return value


def _parse_optional_text(value: Any) -> str | None:
    return value if value in (None, "") else _parse_text(value)


def _parse_sentences(values: Any, *parallel_lists: Any) -> list[str]:
    """Validate a list of sentences, and that each of `parallel_lists` has one item per sentence."""
    if not isinstance(values, list) or not values or any(len(other) != len(values) for other in parallel_lists):
        raise ValueError("expected a non-empty list of sentences, with one time or frame count for each")
    if len(values) > _MAX_SENTENCES:
        raise ValueError(f"it is over the limit of {_MAX_SENTENCES:,} sentences")
    return [_parse_text(value) for value in values]


def _parse_seconds(value: Any) -> float:
    if type(value) not in (int, float) or not 0 <= value <= MAX_DURATION_SECONDS:
        raise ValueError(f"{reprlib.repr(value)} is not a time from 0 to {MAX_DURATION_SECONDS} s")
    return value


def _parse_frame_count(value: Any, minimum: int = 0) -> int:
    if type(value) not in (int, float) or value % 1 or not minimum <= value <= FPS * MAX_DURATION_SECONDS:
        raise ValueError(f"{reprlib.repr(value)} is not a frame count from {minimum} to {FPS * MAX_DURATION_SECONDS:,}")
    return int(value)  # pandas saves 16 as 16.0 in a column that has nulls


def is_background(actor: Mapping[str, Any]) -> bool:
    """Test whether an actor is the entry with which a narrative describes its background.

    Args:
        actor: An entry of a narrative's `actor_narratives`.

    Returns:
        True if the actor's name is "background".
    """
    return actor["actor_name"].strip().lower() == "background"


def _detokenize(text: str) -> str:
    return text.replace(" - ", "-").replace(" ,", ",")


def read_task_file(source: AnnotationFile) -> list[Record]:
    """Read one of the official task files.

    Only action_exe stores the positions of its sentences. The spans of the other tasks are contiguous until
    `align_story_spans` corrects them.

    Args:
        source: The task file.

    Returns:
        Its records.
    """
    records = []
    for record_number, entry in enumerate(source.iterate_records(), 1):
        with wrap_record_errors(record_number, source):
            frame_counts = [_parse_frame_count(count, 1) for count in entry["exact_frames_per_prompt"]]
            context_start = _parse_frame_count(entry["npz_video_start_frame"])
            context_end = _parse_frame_count(entry["npz_video_end_frame"], context_start)
            end = entry.get("npz_gt_video_end_frame")
            start = context_end if end is None else _parse_frame_count(end - sum(frame_counts))
            boundaries = [_parse_frame_count(boundary) for boundary in accumulate(frame_counts, initial=start)]
            video = PurePosixPath(_parse_text(entry["npz_video"])).name.removesuffix(".npy")
            texts = _parse_sentences(entry["texts"], frame_counts)
            background = _parse_optional_text(entry["background"])
            record = Record(
                id=_parse_text(entry["comment"]),
                video=video,
                texts=texts,
                spans=list(pairwise(boundaries)),
                context=(context_start, context_end),
                background=background,
            )
            records.append(record)
    return records


def align_story_spans(tasks: Mapping[str, list[Record]]) -> int:
    """Move the spans of story_cont and story_gen records, in place, to their positions in action_exe.

    Args:
        tasks: The records of one dataset and split, by task.

    Returns:
        The number of records without matching action_exe records. Their spans remain contiguous.
    """
    action_ends = {record.id: record.spans[-1][1] for record in tasks.get("action_exe", ())}
    starts = {record.id: record.context[1] - int(CONTEXT_SECONDS * FPS) for record in tasks.get("story_cont", ())}
    unaligned_count = 0
    for task in ("story_cont", "story_gen"):
        for record in tasks.get(task, ()):
            shift = max(starts.get(record.id, 0), 0) if task == "story_gen" else 0
            ends = [action_ends.get(f"{record.id}_{index}", 0) for index in range(len(record.texts))]
            if all(end >= count for end, count in zip(ends, record.frames_per_text)):
                record.spans = [(end - count, end) for end, count in zip(ends, record.frames_per_text)]
            else:
                record.spans = [(start + shift, end + shift) for start, end in record.spans]
                unaligned_count += 1
    return unaligned_count


def read_raw_labels(source: AnnotationFile) -> Iterator[tuple[str, list[list[str]]]]:
    """Read only the diagnostic labels of a file of raw annotations.

    Args:
        source: A file in `RAW_FORMAT`.

    Yields:
        Each annotation's id, and the labels of each of its sentences.
    """
    for record_number, entry in enumerate(source.iterate_records(), 1):
        with wrap_record_errors(record_number, source):
            story_id = _parse_text(entry["question_info"])
            yield story_id, _parse_labels(entry, len(entry[RAW_FORMAT][:_MAX_SENTENCES]))


def _parse_labels(entry: Mapping[str, Any], sentence_count: int) -> list[list[str]]:
    """Return each sentence's labels. The field names are unpublished, so they are matched by `_LABEL_KEYS`."""

    def iterate_labels(value: Any, sentence_index: int | None, path: tuple[str, ...]) -> Iterator[str]:
        if isinstance(value, dict):
            for key, item in value.items():
                yield from iterate_labels(item, sentence_index, (*path, key))
        elif isinstance(value, list) and sentence_index is not None and len(value) == sentence_count > 1:
            yield from iterate_labels(value[sentence_index], None, path)
        elif isinstance(value, list):
            for item in value:
                yield from iterate_labels(item, sentence_index, path)
        elif value:
            yield "/".join((*path, value) if isinstance(value, str) else path)

    fields = {key: value for key, value in entry.items() if any(word in key.lower() for word in _LABEL_KEYS)}
    labels = next(iter(fields.values())) if len(fields) == 1 else fields
    return [
        sorted(set(filter(None, iterate_labels(labels, sentence_index, ()))))
        for sentence_index in range(sentence_count)
    ]


def _parse_raw_annotation(entry: Any, get_source_fps: FpsGetter) -> Iterator[Story]:
    texts = _parse_sentences(entry["sentence_parts"], entry["start_times"], entry["end_times"])
    yield Story(
        id=_parse_text(entry["question_info"]),
        video=_parse_text(entry["video_name"]),
        texts=[_detokenize(text) for text in texts],
        times=[
            (_parse_seconds(start), _parse_seconds(end)) for start, end in zip(entry["start_times"], entry["end_times"])
        ],
        background=_parse_optional_text(entry["background_description"]),
        labels=_parse_labels(entry, len(texts)),
    )


def _parse_didemo_moment(entry: Any, get_source_fps: FpsGetter) -> Iterator[Story]:
    """Yield a story of one sentence, with the range of chunks that its annotators chose most often."""
    first, last = Counter(map(tuple, entry["times"])).most_common(1)[0][0]
    times = _parse_seconds(first * _DIDEMO_CHUNK_SECONDS), _parse_seconds((last + 1) * _DIDEMO_CHUNK_SECONDS)
    video = _parse_text(entry["video"])
    yield Story(
        id=f"{video}_{entry['annotation_id']}", video=video, texts=[_parse_text(entry["description"])], times=[times]
    )


def _parse_narrative(entry: Any, get_source_fps: FpsGetter) -> Iterator[Story]:
    """Yield one story per actor. The file's spans are frame indices in the source video."""
    video, actors = _parse_text(entry["video_id"]), entry["actor_narratives"]
    fps = entry.get("fps") or get_source_fps(video)
    backgrounds = list(filter(is_background, actors))
    for index, actor in enumerate(actors):
        if not is_background(actor):
            spans = actor["captions_lm_merge_frames"]
            sentences = _parse_sentences(actor["captions_lm_merge_tok"], spans)
            yield Story(
                id=f"{entry['dataset_id']}_{entry['vidln_id']}_{actor.get('actor_index', index)}",
                video=video,
                texts=[_detokenize(text).replace(" 's", "'s") for text in sentences],
                times=[(_parse_seconds(span[0] / fps), _parse_seconds((span[-1] + 1) / fps)) for span in spans],
                background=_parse_text(backgrounds[0]["caption"]) if backgrounds else None,
                caption=_parse_text(actor["caption"]),
            )


TASK_FORMAT, RAW_FORMAT = "exact_frames_per_prompt", "sentence_parts"
_PARSERS = {
    RAW_FORMAT: _parse_raw_annotation,
    "annotation_id": _parse_didemo_moment,
    "actor_narratives": _parse_narrative,
}


def detect_format(source: AnnotationFile) -> str | None:
    """Detect which StoryBench format a file has, from its first record.

    Args:
        source: The file.

    Returns:
        The key that identifies the format, such as `TASK_FORMAT` or `RAW_FORMAT`, or None for any other file.
    """
    if source.name.suffix not in (".json", ".jsonl"):
        return None
    try:
        first_record = next(source.iterate_records(), None)
    except MugenStoryError:
        if source.name.suffix == ".json":
            raise
        return None  # `read_custom_stories` reports the error with its line number
    if first_record is None and source.name.suffix == ".json":
        raise MugenStoryError(f"{source} holds no records. Pass a file with at least one story.")
    keys = (TASK_FORMAT, *_PARSERS)
    return next((key for key in keys if isinstance(first_record, dict) and key in first_record), None)


def read_stories(source: AnnotationFile, format: str, get_source_fps: FpsGetter) -> list[Story]:
    """Read a file of raw annotations, DiDeMo moments or narratives.

    Args:
        source: The file.
        format: The result of `detect_format`. It must not be `TASK_FORMAT`.
        get_source_fps: Returns a source video's frame rate by name, for narratives that do not store it.

    Returns:
        The stories.
    """
    stories: list[Story] = []
    for record_number, entry in enumerate(source.iterate_records(), 1):
        with wrap_record_errors(record_number, source):
            stories += _PARSERS[format](entry, get_source_fps)
    return stories
