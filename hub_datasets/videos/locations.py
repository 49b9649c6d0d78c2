"""Where a source video's content is: a file, a directory of frames, a tar member, or a row of a dataset."""

import hashlib
import io
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, ClassVar, NamedTuple, Protocol

from mugen_story.errors import MugenStoryError
from mugen_story.frame_directories import list_frame_files

MAX_EMBEDDED_BYTES = 2 << 30
_SAMPLE_BYTES = 1 << 14


class Fingerprint(NamedTuple):
    """Identifies a video's content without reading all of it.

    Args:
        byte_count: The size.
        digest: A hash of the size and of the first, middle and last 16 kB. For a directory of frames, a hash of the
            file sizes and of the middle frame.
    """

    byte_count: int
    digest: bytes


class Location(Protocol):
    """The storage location of a source video."""

    is_seekable: ClassVar[bool]  # whether a range can be read without loading the whole video

    def load(self) -> Path | bytes:
        """Return the video as an input of `VideoReader`."""

    def compute_fingerprint(self) -> Fingerprint:
        """Return the video's fingerprint."""


@dataclass(frozen=True, slots=True)
class PathLocation:
    """A `Location` on the file system.

    Args:
        path: A video file, or a directory of frames.
    """

    is_seekable: ClassVar[bool] = True
    path: str

    def load(self) -> Path:
        """Return the path."""
        return Path(self.path)

    def compute_fingerprint(self) -> Fingerprint:
        """Return the fingerprint of the file or directory."""
        path = self.load()
        if not path.is_dir():
            with path.open("rb") as file:
                return _sample_content(file, 0, path.stat().st_size)
        if not (frames := list_frame_files(path)):
            raise MugenStoryError("The directory has no image files.")
        sizes = [frame.stat().st_size for frame in frames]
        content = repr(sizes).encode() + frames[len(frames) // 2].read_bytes()
        return Fingerprint(sum(sizes), hashlib.sha256(content).digest())


@dataclass(frozen=True, slots=True)
class TarLocation:
    """A `Location` in an uncompressed tar.

    Args:
        path: The tar.
        offset: The position of the member's content, in bytes.
        byte_count: The member's size.
    """

    is_seekable: ClassVar[bool] = False
    path: Path
    offset: int
    byte_count: int

    def load(self) -> bytes:
        """Return the member's content."""
        if self.byte_count > MAX_EMBEDDED_BYTES:
            raise MugenStoryError(f"The member is over the limit of {MAX_EMBEDDED_BYTES >> 30} GB. Extract the tar.")
        with self.path.open("rb") as file:
            file.seek(self.offset)
            return file.read(self.byte_count)

    def compute_fingerprint(self) -> Fingerprint:
        """Return the member's fingerprint."""
        with self.path.open("rb") as file:
            return _sample_content(file, self.offset, self.byte_count)


@dataclass(frozen=True, slots=True)
class DatasetLocation:
    """A `Location` in a `datasets` dataset.

    Args:
        column: A memory-mapped Arrow column of bytes or of `Video` values.
        row_index: The video's row.
    """

    is_seekable: ClassVar[bool] = False
    column: Any
    row_index: int

    def load(self) -> bytes:
        """Return the row's bytes."""
        value = self.column[self.row_index].as_py()
        return value["bytes"] if isinstance(value, dict) else value

    def compute_fingerprint(self) -> Fingerprint:
        """Return the fingerprint of the row's bytes."""
        content = self.load()
        return _sample_content(io.BytesIO(content), 0, len(content))


def _sample_content(file: IO[bytes], offset: int, byte_count: int) -> Fingerprint:
    digest, length = hashlib.sha256(b"%d " % byte_count), min(_SAMPLE_BYTES, byte_count)
    for position in (0, (byte_count - length) // 2, byte_count - length):
        file.seek(offset + position)
        digest.update(file.read(length))
    return Fingerprint(byte_count, digest.digest())
