"""Reads the files of a MUGEN release from its zip archive or directory, without extracting them."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path, PurePosixPath
from typing import IO, Any

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.archives import open_member, open_zip
from mugen_story.hub_datasets.json_records import read_records
from mugen_story.limits import MAX_CLIP_FILE_BYTES

_INDEX_DIRECTORY = "coinrun_dataset_jsons/release"
INDEXES = {"train": "train.json", "validation": "val.json", "test": "test.json"}
DOWNSAMPLED_INDEX = "train_downsampled.json"
_INDEX_SUFFIXES = tuple(f"/{_INDEX_DIRECTORY}/{name}" for name in INDEXES.values())


def _find_index_files(directory: Path) -> list[str]:
    """Find index files. `directory` may be the release root, one or two levels above it, or an index directory."""
    root = directory.absolute()
    bases = [root, *root.parents[:2]] if directory.name in _INDEX_DIRECTORY.split("/") else [root]
    candidates = [base / suffix[1:] for base in bases for suffix in _INDEX_SUFFIXES]
    candidates += [path for depth in ("*", "*/*") for suffix in _INDEX_SUFFIXES for path in root.glob(depth + suffix)]
    return [path.as_posix() for path in candidates if path.is_file()]


class Release:
    """Read access to a release. File names are relative to its `coinrun/` directory, as in its index files.

    Args:
        path: The zip archive, or a directory in or just above the release.

    Raises:
        MugenStoryError: If `path` does not contain exactly one release.
    """

    def __init__(self, path: Path) -> None:
        self.path, self._archive = path, None
        if path.is_dir():
            names = _find_index_files(path)
        elif path.is_file():
            self._archive = open_zip(path)
            names = [name for name in self._archive.namelist() if f"/{name}".endswith(_INDEX_SUFFIXES)]
        else:
            raise MugenStoryError(f"There is no file or directory {path}. Pass coinrun.zip or its extracted directory.")
        roots = sorted({name.rpartition(_INDEX_DIRECTORY)[0] for name in names})
        if not roots:
            raise MugenStoryError(
                f"{path} has no {_INDEX_DIRECTORY}/train.json. Pass coinrun.zip or its extracted directory."
            )
        if len(roots) > 1:
            raise MugenStoryError(f"{path} contains several releases, in {' and '.join(roots)}. Pass one of them.")
        self._root = roots[0]

    def close(self) -> None:
        """Close the zip archive, if there is one."""
        if self._archive:
            self._archive.close()

    def has_file(self, name: str) -> bool:
        """Check whether a file exists.

        Args:
            name: File name relative to the release.

        Returns:
            True if the file exists, unless `name` is absolute or contains "..".
        """
        if PurePosixPath(name).is_absolute() or ".." in PurePosixPath(name).parts:
            return False  # An index must not reference files outside the release.
        if self._archive:
            return self._root + name in self._archive.NameToInfo
        return os.path.isfile(Path(self._root, name))  # noqa: PTH113, since Path.is_file raises for a long name

    def get_file_size(self, name: str) -> int:
        """Return the size of a file.

        Args:
            name: File name relative to the release.

        Returns:
            The uncompressed size in bytes.
        """
        if self._archive:
            return self._archive.getinfo(self._root + name).file_size
        return Path(self._root, name).stat().st_size

    def has_index(self, name: str) -> bool:
        """Check whether an index file exists.

        Args:
            name: The index's base name, such as "train.json".

        Returns:
            True if it exists.
        """
        return self.has_file(f"{_INDEX_DIRECTORY}/{name}")

    def read(self, name: str) -> bytes:
        """Read a file of at most 64 MB.

        Args:
            name: File name relative to the release.

        Returns:
            The file's content.
        """
        with self._open(name) as file:
            if self.get_file_size(name) > MAX_CLIP_FILE_BYTES:
                raise MugenStoryError(f"{name} in {self.path} is over the limit of 64 MB. Check that it is one clip.")
            return file.read(
                self.get_file_size(name) + 1
            )  # Without a limit, zipfile can decompress beyond the declared size.

    def compute_index_checksum(self, name: str) -> str:
        """Hash an index file.

        Args:
            name: The index's base name, such as "train.json".

        Returns:
            The SHA-256 hex digest.
        """
        with self._open(f"{_INDEX_DIRECTORY}/{name}") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]

    def iter_entries(self, name: str) -> Iterator[Any]:
        """Parse an index incrementally, because the official training index is too large to load at once.

        Args:
            name: The index's base name, such as "train.json".

        Yields:
            Each element of its `data` list.
        """
        with self._open(f"{_INDEX_DIRECTORY}/{name}") as file:
            yield from read_records(file, f"{name} in {self.path}", "data")

    def _open(self, name: str) -> AbstractContextManager[IO[bytes]]:
        if not self.has_file(name):
            raise MugenStoryError(
                f"{name} is named in an index but is not in {self.path}. Download the complete release."
            )
        return open_member(self._archive, self._root + name) if self._archive else Path(self._root, name).open("rb")
