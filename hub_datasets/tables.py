"""Tolerant parsing of user-supplied CSV and JSON Lines tables, and of the times and texts in their cells."""

import csv
import json
import re
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from mugen_story.errors import MAX_TEXT_CHARACTERS, MugenStoryError
from mugen_story.limits import MAX_DURATION_SECONDS, MAX_NESTING_DEPTH, check_file

from .json_records import MAX_RECORD_BYTES, NestingValidator

Row = dict[str, Any]
_SEPARATORS = ",;\t|"
_MAX_HEADER_SEARCH_LINES = 50
_MAX_FILE_BYTES = 1 << 30
_TIME_PATTERN = re.compile(
    r"(?:(?:(\d{1,3}):)?(\d{1,3}):)?(\d{1,9}(?:[.,]\d*)?(?:e[-+]?\d\d?)?|[.,]\d+) ?(?:s|secs?|seconds?)?", re.IGNORECASE
)


@dataclass(frozen=True)
class ColumnSchema:
    """The columns of a table, each identified by a role such as "video" or "text".

    Args:
        names: Maps each role to its alternative column names, in lower case without separators. A column that is
            named after the role itself takes priority.
        required: The roles that a CSV header must have.
    """

    names: Mapping[str, Sequence[str]]
    required: Sequence[str]

    def find_indices(self, header: Sequence[Any], location: str) -> dict[str, int]:
        """Match a header to the roles, ignoring letter case and separators.

        Args:
            header: The column names.
            location: The header's location, for error messages.

        Returns:
            The index in `header` of each role that it has.

        Raises:
            MugenStoryError: If several columns match one role.
        """
        normalized = [re.sub(r"[\W_]", "", str(name)).lower() for name in header]
        indices = {}
        for role, aliases in self.names.items():
            matches = [index for index, name in enumerate(normalized) if name == role]
            matches = matches or [index for index, name in enumerate(normalized) if name in aliases]
            if len(matches) > 1:
                raise MugenStoryError(
                    f"{location} has {len(matches)} columns that could be the {role}. Keep one, named {role}."
                )
            if matches:
                indices[role] = matches[0]
        return indices

    def describe_missing_header(self, path: object) -> str:
        """Format the error for a table without the required columns.

        Args:
            path: The table's path.

        Returns:
            The error message.
        """
        *leading, last = self.required
        return (
            f"{path} has no header with the columns {', '.join(leading)} and {last}. "
            f"Add the line `{','.join(self.required)}` at the top."
        )

    def select_fields(self, record: Any, location: str) -> Row:
        """Extract the fields of a JSON or YAML object that match a role.

        Args:
            record: The parsed object. Any other type has no fields.
            location: The record's location, for error messages.

        Returns:
            The values by role.
        """
        values = list(record.values()) if isinstance(record, dict) else []
        return {
            role: values[index] for role, index in self.find_indices(list(record) if values else [], location).items()
        }


def read_text(path: Path, description: str, max_bytes: int = _MAX_FILE_BYTES) -> str:
    """Read a UTF-8 text file of bounded size.

    Args:
        path: The file. A byte order mark is skipped.
        description: The expected content, such as "a caption", for error messages.
        max_bytes: The maximum file size.

    Returns:
        The file's text.
    """
    return "".join(_read_lines(path, description, max_bytes, max_bytes))


def read_table(path: Path, columns: ColumnSchema) -> Iterator[tuple[int, Row]]:
    """Read a CSV or JSON Lines file. A CSV file's separator and header line are detected.

    Args:
        path: The file.
        columns: The columns to extract.

    Returns:
        An iterator of `(line_number, row)` for each non-empty row, with values by role. A JSON row may lack required
        roles.
    """
    description = f"a CSV or JSON Lines file with the columns {', '.join(columns.required)}"
    lines = _read_lines(path, description, _MAX_FILE_BYTES, MAX_RECORD_BYTES)
    non_empty_lines = ((line_number, line) for line_number, line in enumerate(lines, 1) if line.strip())
    first_line_number, first_line = next(non_empty_lines, (1, ""))
    is_json = path.suffix.lower() in (".jsonl", ".ndjson", ".json") or first_line.lstrip().startswith("{")
    iterate_rows = _iterate_json_rows if is_json else _iterate_csv_rows
    return iterate_rows(chain([first_line], lines), first_line_number, path, columns)


def _read_lines(path: Path, description: str, max_bytes: int, max_line_length: int) -> Iterator[str]:
    check_file(path, description, max_bytes)
    try:
        with path.open(encoding="utf-8-sig") as file:
            for line in iter(partial(file.readline, max_line_length + 1), ""):
                if len(line) > max_line_length:
                    raise MugenStoryError(
                        f"{path} has a line over the limit of {max_line_length >> 20} MB. Expected {description}."
                    )
                yield line
    except UnicodeDecodeError:
        raise MugenStoryError(
            f"{path} is not UTF-8 text. Save it as UTF-8 ('CSV UTF-8' in a spreadsheet program)."
        ) from None


def parse_seconds(value: Any, location: str, max_seconds: int = MAX_DURATION_SECONDS) -> float:
    """Parse a non-negative time.

    Args:
        value: A number, or text such as "1.5", "1,5", "1.5s" or "00:01.5".
        location: The value's location, for error messages.
        max_seconds: The maximum accepted time.

    Returns:
        The time in seconds.
    """
    text = ""
    if isinstance(value, float):
        text = f"{value:.6f}"
    elif isinstance(value, str | int):
        text = str(value).strip()
    if not (match := _TIME_PATTERN.fullmatch(text)):
        raise MugenStoryError(
            f"{location} has the time {reprlib.repr(value)}. Expected non-negative seconds, such as 1.5 or 00:01.5."
        )
    seconds = 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))
    if seconds > max_seconds:
        limit = "an hour" if max_seconds == 3600 else f"{max_seconds / 3600:g} hours"
        raise MugenStoryError(
            f"{location} has the time {reprlib.repr(value)}, over the limit of {limit}. Specify it in seconds."
        )
    return seconds


def normalize_text(text: Any, location: str) -> str:
    """Validate a text cell, and collapse its whitespace and NUL characters to single spaces.

    Args:
        text: A string of at most `MAX_TEXT_CHARACTERS`, or None.
        location: The cell's location, for error messages.

    Returns:
        The normalized text, which is empty for None.
    """
    if not isinstance(text, str | None):
        raise MugenStoryError(f"{location} has {reprlib.repr(text)} instead of a string. Put it in quotes.")
    if len(text or "") > MAX_TEXT_CHARACTERS:
        raise MugenStoryError(f"{location} is over {MAX_TEXT_CHARACTERS:,} characters. Check its quotes.")
    return " ".join((text or "").replace("\0", " ").split())


def _iterate_json_rows(
    lines: Iterator[str], first_line_number: int, path: Path, columns: ColumnSchema
) -> Iterator[tuple[int, Row]]:
    for line_number, line in enumerate(lines, first_line_number):
        if line.strip():
            location = f"Line {line_number} of {path}"
            if line.count("[") + line.count("{") > MAX_NESTING_DEPTH:
                NestingValidator(location).check(line.encode())
            try:
                record = json.loads(line)
                json.dumps(record, ensure_ascii=False).encode()  # rejects unpaired surrogates, which cannot be stored
            except ValueError:
                raise MugenStoryError(f"{location} is not JSON. Write one complete object per line.") from None
            yield line_number, columns.select_fields(record, location)


def _iterate_csv_rows(
    lines: Iterator[str], first_line_number: int, path: Path, columns: ColumnSchema
) -> Iterator[tuple[int, Row]]:
    header_line, separator, header, indices = _find_header(lines, first_line_number, path, columns)
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line_number = header_line + 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells[len(header) :]):
                raise MugenStoryError(
                    f"Line {line_number} of {path} has more cells than the header. "
                    f"Quote cells that contain {separator!r}."
                )
            row = {role: cells[index] if index < len(cells) else "" for role, index in indices.items()}
            if any(cell.strip() for cell in row.values()) and cells != header:
                yield line_number, row
            line_number = header_line + reader.line_num + 1
    except csv.Error as error:
        raise MugenStoryError(f"Line {line_number} of {path} is not valid CSV ({error}). Check its quotes.") from None


def _find_header(
    lines: Iterator[str], first_line_number: int, path: Path, columns: ColumnSchema
) -> tuple[int, str, list[str], dict[str, int]]:
    """Return the line number, separator, cells and role indices of the first line with the required columns.

    The header determines the separator, because data rows may contain any number of commas.
    """
    for line_number, line in enumerate(islice(lines, _MAX_HEADER_SEARCH_LINES), first_line_number):
        for separator in _SEPARATORS:
            header = next(csv.reader([line[:MAX_TEXT_CHARACTERS]], delimiter=separator, skipinitialspace=True))
            indices = columns.find_indices(header, f"Line {line_number} of {path}")
            if set(columns.required) <= set(indices):
                return line_number, separator, header, indices
    raise MugenStoryError(columns.describe_missing_header(path))
