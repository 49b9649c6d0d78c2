"""Reading custom stories from a CSV or JSON Lines file of timed sentences."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple
from unicodedata import normalize

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.tables import ColumnSchema, Row, normalize_text, parse_seconds, read_table

from .records import Story
from .sources import normalize_split_name

_COLUMNS = ColumnSchema(
    {
        "story": ("storyid", "storyname"),
        "id": (),
        "video": ("videoname", "videoid", "videofile", "file", "filename", "clip"),
        "text": ("sentence", "caption", "description", "action"),
        "start": ("starttime", "starts", "startseconds", "begin", "from"),
        "end": ("endtime", "ends", "endseconds", "stop", "to"),
        "background": ("backgrounddescription",),
        "split": (),
        "labels": ("label",),
        "sentences": (),
    },
    required=("video", "text", "start", "end"),
)
_STORY_FIELDS = ("video", "background", "split")


class _Sentence(NamedTuple):
    start: float
    end: float
    line: int
    text: str
    labels: list[str]


@dataclass
class _PartialStory:
    line: int
    is_complete: bool  # defined by one record, so no other row may extend it
    fields: dict[str, str] = field(default_factory=dict)
    sentences: list[_Sentence] = field(default_factory=list)


def read_custom_stories(path: Path, default_split: str) -> Iterator[tuple[str, Story]]:
    """Read and validate custom stories.

    Rows are grouped into stories by their `story` column, or else by `id`, or else by `video`, in any row order. A
    JSON row with a `sentences` list is a complete story.

    Args:
        path: The CSV or JSON Lines file.
        default_split: The split of the stories that do not specify one.

    Yields:
        Each story's split, and the story.
    """
    stories: dict[str, _PartialStory] = {}
    spellings: dict[str, str] = {}
    sentence_ids: dict[str, int] = {}
    for line, row in read_table(path, _COLUMNS):
        location = f"Line {line} of {path}"
        cells = {name: _parse_name(row.get(name), location) for name in ("story", "id", *_STORY_FIELDS)}
        story_id = cells["story"] or cells["id"] or cells["video"]
        is_complete = "sentences" in row
        story = stories.setdefault(story_id, _PartialStory(line, is_complete))
        if (previous_id := spellings.setdefault(normalize("NFKC", story_id).casefold(), story_id)) != story_id:
            raise MugenStoryError(
                f"{location} has the id {story_id!r}, and an earlier line has {previous_id!r}. Use one spelling."
            )
        if story.line != line and (is_complete or story.is_complete):
            raise MugenStoryError(
                f"{location} repeats the id {story_id!r} of line {story.line}. Use a unique id for each story."
            )
        if cells["story"] and cells["id"] and (first_line := sentence_ids.setdefault(cells["id"], line)) != line:
            raise MugenStoryError(
                f"{location} repeats the id {cells['id']!r} of line {first_line}. Use a unique id for each row."
            )
        for name in _STORY_FIELDS:
            if cells[name] and story.fields.setdefault(name, cells[name]) != cells[name]:
                raise MugenStoryError(
                    f"{location} repeats the id {story_id!r} of line {story.line}, with another {name}. "
                    "Add a `story` column with a unique id for each story."
                )
        if "video" not in story.fields:
            raise MugenStoryError(f"{location} has no video. Each row needs video, text, start and end.")
        if cells["background"].isdigit():
            raise MugenStoryError(f"{location} has a number for its background. Quote times that contain a comma.")
        if is_complete and not (isinstance(row["sentences"], list) and row["sentences"]):
            raise MugenStoryError(f"{location} has no list of sentences. Each needs text, start and end.")
        rows = [_COLUMNS.select_fields(sentence, location) for sentence in row["sentences"]] if is_complete else [row]
        story.sentences += [
            _read_sentence(sentence, line, f"{location}, in the story {story_id!r},") for sentence in rows
        ]
    if not stories:
        raise MugenStoryError(f"{path} has no stories. Add rows with video, text, start and end.")
    for story_id, story in stories.items():
        yield normalize_split_name(story.fields.get("split", default_split)), _build_story(story_id, story, path)


def _parse_name(value: Any, location: str) -> str:
    """Return the cell stripped and NFC-normalized. Inner whitespace is preserved, because it may be in a file name."""
    text = str(value) if isinstance(value, int) else value
    return normalize("NFC", text.strip()) if normalize_text(text, location) else ""


def _read_sentence(row: Row, line: int, location: str) -> _Sentence:
    if missing := [name for name in ("text", "start", "end") if row.get(name) is None or not str(row[name]).strip()]:
        raise MugenStoryError(f"{location} has no {missing[0]}. Each sentence needs text, start and end.")
    start, end = parse_seconds(row["start"], location), parse_seconds(row["end"], location)
    if end <= start:
        raise MugenStoryError(f"{location} starts at {start:g} s and ends at {end:g} s. Make end greater than start.")
    labels = row.get("labels")
    names = labels if isinstance(labels, list) else re.split("[,;|]", normalize_text(labels, location))
    if any(isinstance(name, str) and name.strip().isdigit() for name in names) and not isinstance(labels, list):
        raise MugenStoryError(f"{location} has a number for a label. Quote times that contain a comma.")
    names = sorted({normalize_text(name, location) for name in names} - {""})
    return _Sentence(start=start, end=end, line=line, text=normalize_text(row["text"], location), labels=names)


def _build_story(story_id: str, story: _PartialStory, path: Path) -> Story:
    sentences = sorted(story.sentences)
    for previous, current in pairwise(sentences):
        if current.start < previous.end:
            raise MugenStoryError(
                f"Line {current.line} of {path}, in the story {story_id!r}, starts at {current.start:g} s, and so "
                f"overlaps line {previous.line}, which ends at {previous.end:g} s. Correct the times, or move it to "
                "another `story`."
            )
    return Story(
        id=story_id,
        video=story.fields["video"],
        texts=[sentence.text for sentence in sentences],
        times=[(sentence.start, sentence.end) for sentence in sentences],
        background=story.fields.get("background"),
        labels=[sentence.labels for sentence in sentences],
    )
