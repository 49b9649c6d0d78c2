"""Recognizing the kind of a source, and grouping its rows into videos with a split each."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from math import floor
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.file_names import VIDEO_SUFFIXES
from mugen_story.files import is_hub_id
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import MANIFEST_FILE_NAME, SPLITS
from mugen_story.progress import create_progress_bar

from .directory_source import (
    METADATA_SUFFIXES,
    create_sidecar_row,
    iterate_directory_rows,
    iterate_metadata_rows,
    list_directory,
)
from .locations import Fingerprint, Location
from .rows import SkippedFile, VideoColumns, VideoRow
from .tar_source import iterate_tar_rows

DEFAULT_HELD_OUT_FRACTION = 0.05
_MAX_NAME_BYTES = 72  # an id becomes a file name, in which an escaped byte takes three


@dataclass(slots=True)
class SourceVideo:
    """One video of the source.

    Args:
        key: The unique prefix of its clips' ids.
        group: The `key` of the first video with the same content.
        fingerprint: Identifies its content.
        split: The split of all its clips.
        rows: Its distinct time ranges.
    """

    key: str
    group: str
    fingerprint: Fingerprint
    split: str
    rows: list[VideoRow]


def iterate_source_rows(
    source: Any, columns: VideoColumns, config: str | None, output_directory: Path
) -> Iterator[VideoRow | SkippedFile]:
    """Detect the layout of a source, and list its videos.

    Args:
        source: As for `import_videos`.
        columns: The columns of its metadata.
        config: The config name, if it is a `datasets` dataset.
        output_directory: Excluded from the listing, if it is inside `source`.

    Returns:
        An iterator over the rows and the skipped files.
    """
    if not isinstance(source, str | os.PathLike):
        return _iterate_dataset(source, columns, config, is_remote=False)
    path = Path(os.path.normpath(Path(source).expanduser().absolute()))
    suffix = path.suffix.lower()
    if not path.exists():
        if not is_hub_id(source):
            raise MugenStoryError(f"{source} does not exist. Pass a directory of videos, or a dataset's Hub id.")
        return _iterate_dataset(source, columns, config, is_remote=True)
    if path.is_dir():
        _reject_shard_dataset(path)
        listing = list_directory(path, output_directory)
        is_saved_dataset = any((path / name).is_file() for name in ("dataset_dict.json", "dataset_info.json"))
        has_only_parquet = listing.parquet_files and not (listing.videos or listing.tars or listing.metadata_files)
        if is_saved_dataset or has_only_parquet:
            return _iterate_dataset(str(path), columns, config, is_remote=False)
        return iterate_directory_rows(listing, columns)
    if suffix == ".tar":
        return iterate_tar_rows(path, path.name, columns)
    if suffix in VIDEO_SUFFIXES:
        return iter([create_sidecar_row(path.parent, path.name)])
    if suffix == ".parquet" and path.stem.lower() != "metadata":
        return _iterate_dataset(str(path), columns, config, is_remote=False)
    if suffix in METADATA_SUFFIXES:
        return iterate_metadata_rows(list_directory(path.parent, output_directory), path.name, columns)
    raise MugenStoryError(f"{source} is not a video, an uncompressed tar or a metadata file. Pass its directory.")


def _iterate_dataset(
    source: Any, columns: VideoColumns, config: str | None, is_remote: bool
) -> Iterator[VideoRow | SkippedFile]:
    from .dataset_source import iterate_dataset_rows, load_source_dataset  # importing `datasets` takes a second

    dataset = load_source_dataset(source, config) if isinstance(source, str) else source
    return iterate_dataset_rows(dataset, columns, is_remote)


def _reject_shard_dataset(path: Path) -> None:
    if not (path / MANIFEST_FILE_NAME).is_file():
        return
    try:
        kind = ShardFolder.open(path).manifest.kind
    except MugenStoryError:  # another program's manifest.json
        return
    if not kind.endswith("pixels"):
        raise MugenStoryError(
            f"{path} is already a dataset of {kind}. Pass the original videos, or the output of `data export`."
        )


def collect_videos(
    rows: Iterable[VideoRow | SkippedFile], validation: float | None, test: float | None
) -> tuple[list[SourceVideo], list[SkippedFile]]:
    """Group `rows` by video, and give all copies of a video one split.

    Args:
        rows: Rows with the same video and range are merged. A video that the source lists in several splits keeps
            only its rows of the last of train, validation and test.
        validation, test: The fraction of the training videos to move to each split. None is 0 if the source has a
            held-out split, and otherwise `DEFAULT_HELD_OUT_FRACTION`.

    Returns:
        The videos in the source's order, and what was skipped.
    """
    skipped, rows_by_location = [], dict[Location, list[VideoRow]]()
    for row in create_progress_bar("Listing", None, "row", rows):
        if isinstance(row, SkippedFile):
            skipped.append(row)
        else:
            rows_by_location.setdefault(row.location, []).append(row)

    videos, keys, groups, splits = [], dict[str, int](), dict[bytes, str](), dict[str, str]()
    for location, video_rows in create_progress_bar(
        "Fingerprinting", len(rows_by_location), "video", rows_by_location.items()
    ):
        try:
            fingerprint = location.compute_fingerprint()
        except (OSError, ValueError) as error:  # also a name that the file system cannot encode
            skipped.append(SkippedFile(video_rows[0].name, f"{getattr(error, 'strerror', None) or error}"))
            continue
        key = _create_unique_key(video_rows[0].name, keys)
        group = groups.setdefault(fingerprint.digest, key)
        splits[group] = max(splits.get(group, "train"), *(row.split or "train" for row in video_rows), key=SPLITS.index)
        videos.append(SourceVideo(key, group, fingerprint, "train", video_rows))

    for video in videos:
        split = splits[video.group]
        for other in sorted({row.split for row in video.rows if row.split and row.split != split}):
            reason = f"The same video is in the {split} split, so its {other} rows are excluded."
            skipped.append(SkippedFile(video.rows[0].name, reason))
        video.rows = _merge_rows(row for row in video.rows if row.split in (None, split))
    splits |= _hold_out_groups(splits, validation, test)
    for video in videos:
        video.split = splits[video.group]
    return [video for video in videos if video.rows], skipped


def _create_unique_key(name: str, counts: dict[str, int]) -> str:
    stem = name.removesuffix(suffix) if (suffix := Path(name).suffix).lower() in VIDEO_SUFFIXES else name
    key = stem = " ".join(stem.encode(errors="replace")[-_MAX_NAME_BYTES:].decode(errors="ignore").split())
    while key.casefold() in counts:  # sample files may be on a case-insensitive file system
        counts[stem.casefold()] += 1
        key = f"{stem}~{counts[stem.casefold()]}"
    counts[key.casefold()] = 1
    return key


def _merge_rows(rows: Iterable[VideoRow]) -> list[VideoRow]:
    ranges: dict[tuple[float, float | None], list[VideoRow]] = {}
    for row in rows:
        ranges.setdefault((row.start, row.end), []).append(row)
    return [
        duplicates[0]._replace(texts=tuple(dict.fromkeys(text for row in duplicates for text in row.texts)))
        if duplicates[1:]
        else duplicates[0]
        for duplicates in ranges.values()
    ]


def _hold_out_groups(splits: dict[str, str], validation: float | None, test: float | None) -> dict[str, str]:
    """The hash of a group's name ranks it, so the order of the rows has no effect."""
    groups = [group for group, split in splits.items() if split == "train"]
    groups.sort(key=lambda group: hashlib.sha256(group.encode()).digest())
    default, moved = DEFAULT_HELD_OUT_FRACTION * (len(groups) == len(splits)), dict[str, str]()
    for split, fraction in (("test", test), ("validation", validation)):
        count = floor(len(groups) * (default if fraction is None else fraction) + 0.5)
        moved |= dict.fromkeys(groups[len(moved) :][: max(count, bool(fraction))], split)
    return moved
