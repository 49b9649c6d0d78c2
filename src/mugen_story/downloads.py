"""Cached downloads of files that are pinned by a checksum."""

import hashlib
from functools import partial
from http.client import HTTPException
from itertools import islice
from math import ceil
from pathlib import Path
from urllib.request import urlopen

from mugen_story.errors import MugenStoryError
from mugen_story.files import write_bytes
from mugen_story.progress import create_progress_bar

_MEGABYTE = 1 << 20
_MAX_MEGABYTES = 1024


class FileUnavailableError(MugenStoryError):
    """A file could not be obtained. A file with the wrong content raises `MugenStoryError` itself."""


def read_pinned_file(url: str, local_path: Path, checksum: str, description: str, instructions: str) -> bytes:
    """Read a file, downloading it first if necessary. The checksum is verified on every call.

    Args:
        url: The download address.
        local_path: The cached copy. A download is saved there only if its checksum matches.
        checksum: A hexadecimal SHA-256, or "git:" followed by a Git blob id.
        description: The file's name in error messages.
        instructions: A sentence on how to obtain the file manually, which ends each error message.

    Returns:
        The content of the file.

    Raises:
        FileUnavailableError: If the download fails, or `HF_HUB_OFFLINE` is set.
        MugenStoryError: If the checksum does not match.
    """
    content = local_path.read_bytes() if local_path.is_file() else _download_file(url, description, instructions)
    if not _has_checksum(content, checksum):
        raise MugenStoryError(f"{description} is modified or truncated: its checksum is wrong. {instructions}")
    if not local_path.is_file():
        write_bytes(local_path, content)
    return content


def _download_file(url: str, description: str, instructions: str) -> bytes:
    from huggingface_hub import is_offline_mode

    if is_offline_mode():
        raise FileUnavailableError(f"{description} is not downloaded, because HF_HUB_OFFLINE is set. {instructions}")
    try:
        with urlopen(url, timeout=30) as response:
            chunks = islice(iter(partial(response.read, _MEGABYTE), b""), _MAX_MEGABYTES)
            chunk_count = response.length and ceil(response.length / _MEGABYTE)
            return b"".join(create_progress_bar("Downloading", chunk_count, "MB", chunks))
    except (OSError, HTTPException) as error:
        raise FileUnavailableError(f"{description} could not be downloaded ({error}). {instructions}") from None


def _has_checksum(content: bytes, checksum: str) -> bool:
    if checksum.startswith("git:"):
        return checksum == "git:" + hashlib.sha1(b"blob %d\0" % len(content) + content).hexdigest()
    return checksum == hashlib.sha256(content).hexdigest()
