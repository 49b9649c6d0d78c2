"""Streaming access to zip members. Nothing is extracted, so a member's name is never used as a path."""

import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_CLIP_FILE_BYTES

MAX_COMPRESSION_RATIO = 250
# zipfile raises RuntimeError for an encrypted member or an unsupported feature.
_READ_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, UnicodeDecodeError)


def open_zip(path: Path) -> zipfile.ZipFile:
    """Open a zip file for reading.

    Args:
        path: The zip file.

    Returns:
        The archive, which the caller must close.

    Raises:
        MugenStoryError: If the file is truncated or is not a zip file.
    """
    try:
        return zipfile.ZipFile(path)
    except _READ_ERRORS:
        raise MugenStoryError(f"{path} is not a valid zip file. Download it again.") from None


@contextmanager
def open_member(archive: zipfile.ZipFile, name: str) -> Iterator[IO[bytes]]:
    """Open a zip member after checking that its decompressed size is bounded.

    Args:
        archive: An open zip file.
        name: The member's name.

    Yields:
        The member as a binary file.

    Raises:
        MugenStoryError: If the member is neither stored nor deflated, exceeds `MAX_COMPRESSION_RATIO`, or turns out
            to be corrupted while the `with` block reads it.
    """
    member, location = archive.getinfo(name), f"{name} in {archive.filename}"
    # zipfile stops these two methods at the declared size. It does not bound the output of a bzip2 or LZMA chunk.
    if member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
        raise MugenStoryError(f"{location} is not compressed with deflate. Extract the zip, and pass its directory.")
    if member.file_size > max(MAX_CLIP_FILE_BYTES, MAX_COMPRESSION_RATIO * member.compress_size):
        raise MugenStoryError(
            f"{location} decompresses to {member.file_size >> 20:,} MB, over the limit of {MAX_COMPRESSION_RATIO} "
            "times its compressed size. If you trust the zip, extract it and pass its directory."
        )
    try:
        if not 0 <= member.header_offset < archive.start_dir:  # zipfile would seek to it without checking
            raise zipfile.BadZipFile("its header offset is out of range")
        with archive.open(member) as file:
            yield file
    except _READ_ERRORS as error:
        raise MugenStoryError(f"{location} is unreadable ({error!s:.200}). Download it again.") from None
