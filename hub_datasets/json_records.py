"""Incremental parsing of large JSON and JSON Lines files, with bounded memory."""

import codecs
from collections.abc import Iterator
from typing import IO, Any

import ijson
import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_NESTING_DEPTH

MAX_RECORD_BYTES = 16 << 20
_NON_DELIMITER_BYTES = bytes(set(range(256)) - set(b'"[]{}'))
_DEPTH_CHANGE_BY_BYTE = np.array([(byte in b"[{") - (byte in b"]}") for byte in range(256)])


class NestingValidator:
    """Tracks the nesting depth of JSON text across chunks, because ijson's memory is quadratic in that depth.

    Args:
        name: The name of the input, for error messages.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._depth = 0
        self._in_string = 0
        self._pending_escape = b""

    def check(self, chunk: bytes) -> None:
        """Consume the next chunk of the input.

        Args:
            chunk: UTF-8 bytes. They may end inside a string or an escape sequence.

        Raises:
            MugenStoryError: If the depth exceeds `MAX_NESTING_DEPTH`.
        """
        unescaped = (self._pending_escape + chunk).replace(b"\\\\", b"").replace(b'\\"', b"")
        self._pending_escape = b"\\" if unescaped.endswith(b"\\") else b""
        if delimiters := unescaped.translate(None, _NON_DELIMITER_BYTES):
            codes = np.frombuffer(delimiters, np.uint8)
            in_string = (self._in_string + np.cumsum(codes == ord('"'))) & 1
            depths = self._depth + np.cumsum(_DEPTH_CHANGE_BY_BYTE[codes] * (1 - in_string))
            if depths.max() > MAX_NESTING_DEPTH:
                raise MugenStoryError(
                    f"{self._name} is nested past the limit of {MAX_NESTING_DEPTH} levels. Check its brackets."
                )
            self._depth, self._in_string = depths[-1], in_string[-1]


class _BoundedReader:
    """A file wrapper that raises before a record's size or depth can exhaust the parser's memory."""

    def __init__(self, file: IO[bytes], name: str) -> None:
        self._file, self._name, self._validator = file, name, NestingValidator(name)
        self.bytes_in_record = 0

    def read(self, size: int) -> bytes:
        if self.bytes_in_record > MAX_RECORD_BYTES:
            raise MugenStoryError(
                f"{self._name} has no record within the limit of {MAX_RECORD_BYTES >> 20} MB. Check that it is the "
                "correct file."
            )
        chunk = self._file.read(size)
        self._validator.check(chunk)
        self.bytes_in_record += len(chunk)
        return chunk


def read_records(file: IO[bytes], name: str, field: str | None = None) -> Iterator[Any]:
    """Parse the records of a JSON or JSON Lines file one at a time.

    Args:
        file: A seekable UTF-8 file at position 0. A byte order mark is skipped.
        name: The name of the file, for error messages.
        field: The top-level key whose list holds the records. If None, the records are the items of a top-level
            list, or the lines of JSON Lines.

    Yields:
        Each record.

    Raises:
        MugenStoryError: If the JSON is invalid, or a record exceeds `MAX_RECORD_BYTES` or `MAX_NESTING_DEPTH`.
    """
    head = file.read(1024)
    file.seek(len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0)
    if field:
        prefix = f"{field}.item"
    else:
        is_list = head.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"[")
        prefix = "item" if is_list else ""
    reader = _BoundedReader(file, name)
    try:
        # Without use_float, a number with thousands of digits crashes ijson's C parser.
        for record in ijson.items(reader, prefix, use_float=True, multiple_values=not prefix):
            reader.bytes_in_record = 0
            yield record
    except (ijson.JSONError, UnicodeDecodeError) as error:
        cause = error.args[0].decode("latin-1") if isinstance(error.args[0], bytes) else str(error)
        raise MugenStoryError(
            f"{name} is not valid UTF-8 JSON ({cause.splitlines()[0].rstrip('.')}). Download or save it again."
        ) from None
