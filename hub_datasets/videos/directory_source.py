"""Listing a directory of videos: with metadata files, with sidecar captions, as frames, or in tars."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from mugen_story.errors import MugenStoryError
from mugen_story.file_names import IMAGE_SUFFIXES, VIDEO_SUFFIXES, is_macos_metadata
from mugen_story.hub_datasets.tables import Row, read_table, read_text

from .locations import PathLocation
from .rows import SkippedFile, VideoColumns, VideoRow, create_row, find_split, parse_texts
from .tar_source import MAX_CAPTION_BYTES, iterate_tar_rows

METADATA_SUFFIXES = (".csv", ".tsv", ".jsonl", ".parquet")
# Any other file is reported as skipped, because it may be a video.
_NON_VIDEO_SUFFIXES = {*IMAGE_SUFFIXES, *METADATA_SUFFIXES, "", ".txt", ".json", ".md", ".wav", ".flac", ".db", ".ini"}


@dataclass
class DirectoryListing:
    """The relevant files under a directory, as sorted POSIX paths relative to it.

    Args:
        root: The directory.
        videos: Video files, and directories of frames.
        tars: WebDataset tars.
        metadata_files: Files named `metadata` with one of `METADATA_SUFFIXES`.
        parquet_files: All other Parquet files.
        skipped: Unreadable directories, and files with an unknown suffix.
    """

    root: Path
    videos: list[str] = field(default_factory=list)  # files, and directories of frames
    tars: list[str] = field(default_factory=list)
    metadata_files: list[str] = field(default_factory=list)
    parquet_files: list[str] = field(default_factory=list)
    skipped: list[SkippedFile] = field(default_factory=list)

    @cached_property
    def _videos_by_key(self) -> dict[str, list[str]]:
        videos = defaultdict(list)
        for name in self.videos:
            for key in {_normalize_path(name), _normalize_path(os.path.splitext(name)[0])}:  # noqa: PTH122
                videos[key].append(name)
        return videos

    def resolve_name(self, name: str) -> str:
        """Match a name to a listed video, ignoring letter case, Unicode form, separators and a missing suffix.

        Args:
            name: A path relative to `root`.

        Returns:
            The only match, or `name` if that exists or the match is not unique.
        """
        if os.path.exists(self.root / name):  # noqa: PTH110, since Path.exists raises for a name that is too long
            return name
        matches = self._videos_by_key.get(_normalize_path(name), ())
        return matches[0] if len(matches) == 1 else name


def list_directory(root: Path, excluded_directory: Path) -> DirectoryListing:
    """Walk a directory, following symlinks. Hidden names and macOS metadata are ignored.

    Args:
        root: The directory.
        excluded_directory: A subdirectory to skip, such as the output directory.

    Returns:
        The files by category.
    """
    listing, excluded = DirectoryListing(root), excluded_directory.resolve()

    def visit_directory(directory: Path, prefix: str, ancestors: frozenset[Path]) -> None:
        try:
            names = sorted(name for name in os.listdir(directory) if name[0] != "." and not is_macos_metadata(name))  # noqa: PTH208
        except OSError as error:
            listing.skipped.append(SkippedFile(prefix or ".", f"The directory is unreadable ({error.strerror})."))
            return
        video_count, frame_count = len(listing.videos), 0
        for name in names:
            stem, suffix = os.path.splitext(name.lower())  # noqa: PTH122
            if (path := directory / name).is_dir():
                if (target := path.resolve()) != excluded and target not in ancestors:
                    visit_directory(path, f"{prefix}{name}/", ancestors | {target})
            elif suffix in VIDEO_SUFFIXES:
                listing.videos.append(prefix + name)
            elif suffix == ".tar":
                listing.tars.append(prefix + name)
            elif stem == "metadata" and suffix in METADATA_SUFFIXES:
                listing.metadata_files.append(prefix + name)
            elif suffix == ".parquet":
                listing.parquet_files.append(prefix + name)
            elif suffix in IMAGE_SUFFIXES:
                frame_count += bool(re.search(r"\d", stem))
            elif suffix not in _NON_VIDEO_SUFFIXES:
                reason = f"{suffix} is not a video suffix. Unpack an archive, or list a video in metadata.csv."
                listing.skipped.append(SkippedFile(prefix + name, reason))
        if frame_count > 1 and len(listing.videos) == video_count:
            listing.videos.append(prefix.rstrip("/") or ".")

    visit_directory(root, "", frozenset({root.resolve()}))
    return listing


def iterate_directory_rows(listing: DirectoryListing, columns: VideoColumns) -> Iterator[VideoRow | SkippedFile]:
    """List the videos of a directory with their captions.

    Args:
        listing: The directory's files.
        columns: The columns of its metadata files and tars.

    Yields:
        The rows of the metadata files, the skipped files, the videos without a metadata file, and the rows of the tars.
    """
    directories = [PurePosixPath(name).parent for name in listing.metadata_files]
    if len(covered := set(directories)) < len(directories):
        raise MugenStoryError(f"A directory in {listing.root} has two metadata files. Pass one of them as the source.")
    listed_names = set()
    for metadata_file in listing.metadata_files:
        for row in iterate_metadata_rows(listing, metadata_file, columns):
            listed_names.add(row.name)
            yield row
    yield from (file for file in listing.skipped if file.name not in listed_names)
    for name in listing.videos:
        if name in listed_names:
            continue
        if covered.isdisjoint(PurePosixPath(name).parents):
            yield create_sidecar_row(listing.root, name)
        else:
            yield SkippedFile(name, "The metadata file has no row for it.")
    for name in listing.tars:
        yield from iterate_tar_rows(listing.root / name, name, columns)


def iterate_metadata_rows(listing: DirectoryListing, metadata_file: str, columns: VideoColumns) -> Iterator[VideoRow]:
    """Read one metadata file, whose file names are relative to its directory.

    Args:
        listing: The files of the source directory.
        metadata_file: The file's path relative to `listing.root`.
        columns: Its columns.

    Yields:
        A row for each record.
    """
    path, directory = listing.root / metadata_file, PurePosixPath(metadata_file).parent
    for row_location, values in _iterate_records(path, columns):
        if not isinstance(values.get("video"), str | int) or not (file_name := str(values["video"]).strip()):
            raise MugenStoryError(f"{row_location} has no file_name. Add it, or name its column with --video-column.")
        name = listing.resolve_name(os.path.normpath(directory / file_name.replace("\0", "")))
        location = PathLocation(os.path.normpath(listing.root / name))
        if Path(location.path).is_relative_to(listing.root):
            name = Path(location.path).relative_to(listing.root).as_posix()
        else:
            name = "/".join(Path(location.path).parts[-1:])
        yield create_row(name, location, find_split(PurePosixPath(name).parent.parts), values, row_location)


def create_sidecar_row(root: Path, name: str) -> VideoRow | SkippedFile:
    """Create the row of a video whose captions are the lines of `<stem>.txt` or `<name>.txt`, if that exists.

    Args:
        root: The source directory.
        name: The video's path relative to `root`.

    Returns:
        The row, or a `SkippedFile` if the caption file is invalid.
    """
    path = root / name
    name = path.name if name == "." else name
    stems = (path, path / "caption") if path.is_dir() else (path.with_suffix(""), path)
    candidates = (Path(f"{stem}{suffix}") for stem in stems for suffix in (".txt", ".TXT"))
    texts: tuple[str, ...] = ()
    if sidecar := next(filter(os.path.isfile, candidates), None):
        try:
            texts = parse_texts(read_text(sidecar, "a caption", MAX_CAPTION_BYTES).splitlines(), str(sidecar))
        except MugenStoryError as error:
            return SkippedFile(name, str(error))
    return VideoRow(name, PathLocation(str(path)), find_split(PurePosixPath(name).parent.parts), texts)


def _iterate_records(path: Path, columns: VideoColumns) -> Iterator[tuple[str, Row]]:
    if path.suffix.lower() != ".parquet":
        yield from ((f"Line {line} of {path}", values) for line, values in read_table(path, columns))
        return
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            header = file.schema_arrow.names
            names = {role: header[index] for role, index in columns.find_indices(header, str(path)).items()}
            if "video" not in names:
                raise MugenStoryError(columns.describe_missing_header(path))
            batches = file.iter_batches(1024, columns=sorted(set(names.values())))
            for index, record in enumerate((record for batch in batches for record in batch.to_pylist()), 1):
                yield f"Row {index} of {path}", {role: record[name] for role, name in names.items()}
    except pyarrow.ArrowException as error:
        raise MugenStoryError(f"{path} is not a readable Parquet file ({error!s:.200}). Write it again.") from None


def _normalize_path(name: str) -> str:
    return unicodedata.normalize("NFC", os.path.normpath(name.replace("\\", "/"))).casefold()
