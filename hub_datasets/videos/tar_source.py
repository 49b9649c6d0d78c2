"""Listing the videos in a WebDataset tar, which is read in place."""

import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import orjson

from mugen_story.errors import MugenStoryError
from mugen_story.file_names import VIDEO_SUFFIXES, is_macos_metadata
from mugen_story.privacy import anonymize_path

from .locations import TarLocation
from .rows import SkippedFile, VideoColumns, VideoRow, create_row, find_split, parse_texts

MAX_CAPTION_BYTES = 1 << 20

_ROOT_DIRECTORY_NAMES = {"home", "Users", "root", "Volumes", "mnt", "tmp", "private", "var", "scratch", "workspace"}


def iterate_tar_rows(path: Path, name: str, columns: VideoColumns) -> Iterator[VideoRow | SkippedFile]:
    """List the video members of a tar, with the `txt` and `json` members of the same stem.

    Args:
        path: An uncompressed tar.
        name: Its name in reports and clip ids. A word of it, such as "train", sets the split.
        columns: The keys of the `json` members.

    Yields:
        A row for each video member, and a `SkippedFile` for each invalid sample or for a corrupted tar.
    """
    samples: dict[str, dict[str, TarLocation]] = defaultdict(dict)
    try:
        with tarfile.open(path, "r:") as archive:
            file_size = path.stat().st_size
            for member in archive:
                if member.isfile() and not is_macos_metadata(member.name):
                    if member.offset_data + member.size > file_size:
                        raise tarfile.ReadError("unexpected end of data")
                    member_path = PurePosixPath(member.name.lstrip("/"))
                    stem = str(member_path).removesuffix(member_path.suffix)
                    samples[stem][member_path.suffix.lower()] = TarLocation(path, member.offset_data, member.size)
            if archive.offset + tarfile.BLOCKSIZE > file_size:  # tarfile treats a truncated header as the end
                raise tarfile.ReadError("no end marker")
    except (tarfile.TarError, OSError) as error:
        yield SkippedFile(
            name, f"The tar is truncated, corrupted or compressed ({error}). Only complete members are read."
        )
    split = find_split(re.split(r"[\W\d_]+", name))
    for stem, members in samples.items():
        for suffix in sorted(VIDEO_SUFFIXES.intersection(members)):
            row_name = f"{name}/{_anonymize_member_name(stem)}{suffix}"
            try:
                yield _create_sample_row(row_name, suffix, members, split, columns)
            except MugenStoryError as error:
                yield SkippedFile(row_name, str(error))


def _anonymize_member_name(name: str) -> str:
    """`tar` stores an absolute path without its leading slash, so only the first directory identifies one."""
    return anonymize_path(f"/{name}") if name.rpartition("/")[0].partition("/")[0] in _ROOT_DIRECTORY_NAMES else name


def _create_sample_row(
    name: str, suffix: str, members: dict[str, TarLocation], split: str | None, columns: VideoColumns
) -> VideoRow:
    if any(members[key].byte_count > MAX_CAPTION_BYTES for key in members.keys() & {".txt", ".json"}):
        raise MugenStoryError(f"Its txt or json member is over the limit of {MAX_CAPTION_BYTES >> 20} MB.")
    try:
        record = orjson.loads(members[".json"].load().decode("utf-8-sig")) if ".json" in members else {}
        lines = members[".txt"].load().decode("utf-8-sig").splitlines() if ".txt" in members else []
    except ValueError as error:
        raise MugenStoryError(f"Its txt or json member is invalid ({error}).") from None
    row = create_row(name, members[suffix], split, columns.select_fields(record, "Its json member"), "Its json member")
    if "text" in columns.overrides:
        return row
    return row._replace(texts=parse_texts([*lines, *row.texts], "Its txt member"))
