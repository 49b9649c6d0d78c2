"""The rows that every kind of source is read into, and the columns that they come from."""

import ast
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from mugen_story.errors import MAX_TEXT_CHARACTERS, MugenStoryError
from mugen_story.hub_datasets.tables import ColumnSchema, Row, normalize_text, parse_seconds

from .locations import Location

MAX_SOURCE_SECONDS = 24 * 3600
# By role, in order of priority.
_DEFAULT_COLUMNS = {
    "video": ("filename", "videofilename", "video", "videopath", "path", "filepath", "file", "mp4", "videoid"),
    "text": ("text", "caption", "captions", "manualtexts", "texts", "prompt", "txt", "sentence", "description"),
    "start": ("start", "starttime", "startseconds", "startsec"),
    "end": ("end", "endtime", "endseconds", "endsec"),
    "split": ("split",),
    "auto_text": ("autotext",),
}
_SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "validate", "valid", "val", "dev"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


class VideoRow(NamedTuple):
    """A time range of one source video, with its captions.

    Args:
        name: The video's path relative to the source, so that no local path is stored.
        location: Where its content is.
        split: The split that the source assigns, if any.
        texts: The captions.
        auto_text: The template caption of an exported game clip.
        start: The start of the range, in seconds.
        end: The end of the range in seconds, or None for the end of the video.
    """

    name: str
    location: Location
    split: str | None = None
    texts: tuple[str, ...] = ()
    auto_text: str = ""
    start: float = 0.0
    end: float | None = None


class SkippedFile(NamedTuple):
    """An entry of `skipped.jsonl`.

    Args:
        name: The file's path relative to the source.
        reason: Why the file, or a range of it, was not imported.
    """

    name: str
    reason: str


@dataclass(frozen=True)
class VideoColumns(ColumnSchema):
    """Finds the column of each role. Letter case and separators in a name are ignored.

    Args:
        names, required: As for `ColumnSchema`, but each role's names are in order of priority.
        overrides: The user's column name by role. An empty name disables the role.
        matched_roles: Filled with the roles that any header had.
    """

    overrides: Mapping[str, str] = field(default_factory=dict)
    matched_roles: set[str] = field(default_factory=set)

    @classmethod
    def from_options(cls, **names: str | None) -> "VideoColumns":
        """Create the schema with the default column names, except where overridden.

        Args:
            **names: The column name of each role. None keeps the defaults, and "" disables the role.

        Returns:
            The schema.
        """
        overrides = {role: name for role, name in names.items() if name is not None}
        replaced = {role: (_normalize_name(name),) * bool(name) for role, name in overrides.items()}
        return cls(_DEFAULT_COLUMNS | replaced, ("video",), overrides)

    def find_indices(self, header: Sequence[Any], location: str) -> dict[str, int]:
        """Return the index in `header` of each role's highest-priority name. Errors name `location`."""
        normalized, indices = [_normalize_name(name) for name in header], {}
        for role, names in self.names.items():
            if (name := next((name for name in names if name in normalized), None)) is not None:
                if normalized.count(name) > 1:
                    raise MugenStoryError(f"{location} has two columns named {name}. Rename one.")
                indices[role] = normalized.index(name)
        self.matched_roles.update(indices)
        return indices

    def describe_missing_header(self, path: object) -> str:
        """Return the error message for a table at `path` without a video column."""
        name = self.overrides.get("video", "file_name")
        return f"{path} has no header with the column {name}. Add one, or name the column with --video-column."

    def check_overrides(self, source: object) -> None:
        """Raise `MugenStoryError` for a column that the user named and no header had.

        Args:
            source: The name of the source, for the error message.
        """
        for role, name in self.overrides.items():
            if name and role not in self.matched_roles:
                raise MugenStoryError(f"{source} has no column {name!r}. Correct --{role}-column.")


def create_row(name: str, location: Location, split: str | None, values: Row, row_location: str) -> VideoRow:
    """Validate one record of a source.

    Args:
        name: The video's path relative to the source.
        location: Where its content is.
        split: The split to use unless `values` has one.
        values: The record's values by role.
        row_location: The record's location, for error messages.

    Returns:
        The row.
    """
    start, end = (_parse_time(values.get(role), row_location) for role in ("start", "end"))
    if end is not None and end <= (start or 0):
        raise MugenStoryError(f"{row_location} has end={end:g} and start={start or 0:g}. Make end greater than start.")
    if not _is_blank(values.get("split")) and (split := find_split([str(values["split"])])) is None:
        raise MugenStoryError(f"{row_location} has the split {values['split']!r:.50}. Use train, validation or test.")
    texts, auto_text = (
        parse_texts(values.get("text"), row_location),
        normalize_text(values.get("auto_text"), row_location),
    )
    return VideoRow(name, location, split=split, texts=texts, auto_text=auto_text, start=start or 0.0, end=end)


def parse_texts(value: Any, row_location: str) -> tuple[str, ...]:
    """Parse a cell of captions.

    Args:
        value: A string, a list, or a list as pandas or `json` writes it to a CSV cell.
        row_location: The cell's location, for error messages.

    Returns:
        The distinct non-empty captions.
    """
    if isinstance(value, str) and value.startswith(("['", '["', "[]")) and len(value) <= 10 * MAX_TEXT_CHARACTERS:
        with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
            value = ast.literal_eval(value)
    texts = (
        normalize_text(text, row_location)
        for text in (value if isinstance(value, list) else [value])
        if not _is_blank(text)
    )
    return tuple(dict.fromkeys(filter(None, texts)))


def find_split(words: Iterable[str]) -> str | None:
    """Find the first word that names a split.

    Args:
        words: Path components or other words, such as "Val" or "training".

    Returns:
        "train", "validation", "test", or None.
    """
    return next(filter(None, (_SPLIT_NAMES.get(word.strip().lower()) for word in words)), None)


def _normalize_name(name: Any) -> str:
    return re.sub(r"[\W_]", "", str(name)).lower()


def _is_blank(value: Any) -> bool:
    return value is None or value != value or (isinstance(value, str) and not value.strip())


def _parse_time(value: Any, row_location: str) -> float | None:
    return None if _is_blank(value) else parse_seconds(value, row_location, MAX_SOURCE_SECONDS)
