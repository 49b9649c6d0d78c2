"""Reading a stored dataset from a directory or the Hub. A shard's checksum is verified before any row is returned."""

import hashlib
import io
import json
import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from mugen_story.errors import MugenStoryError
from mugen_story.file_names import is_macos_metadata
from mugen_story.files import STAGING_DIRECTORY_NAME, PathLike, is_hub_id

from .hub import HubLocation, Token, parse_hub_location
from .manifest import CONFIGS, MANIFEST_FILE_NAME, SPLITS, Manifest, Shard

if TYPE_CHECKING:
    import datasets

Members = dict[str, bytes]
_REBUILD_MESSAGE = "Build or download the dataset again."
_SHARD_NAME_PATTERN = re.compile(rf"(?:(?P<config>.+)-)?(?P<split>{'|'.join(SPLITS)})-\d{{5,}}-(?:main|thinned)\.tar")


@dataclass(frozen=True)
class ShardReader:
    """Read access to a stored dataset. Create one with `open`.

    Args:
        location: An absolute path, or `hf://datasets/<repo_id>@<commit>`.
        manifest: The dataset's manifest.
    """

    location: str
    manifest: Manifest

    def __post_init__(self) -> None:
        """Validate the entries, so that a corrupted one cannot be silently omitted from its split or config."""
        prefixes = {None if config in CONFIGS else config for config in self.manifest.configs}
        for index, shard in enumerate(self.manifest.all_shards):
            match = _SHARD_NAME_PATTERN.fullmatch(shard.name)
            configs = prefixes if index < len(self.manifest.shards) else {"downsampled"}
            if not (match and match["split"] == shard.split and match["config"] in configs and shard.rows > 0):
                raise MugenStoryError(
                    f"The {MANIFEST_FILE_NAME} in {self.location} is corrupted at {shard.name!r}. {_REBUILD_MESSAGE}"
                )

    @classmethod
    def open(cls, path: PathLike, revision: str | None = None, token: Token = None) -> Self:
        """Open a dataset, reading only its manifest.

        Args:
            path: A local directory, or the id of a dataset on the Hub.
            revision: A branch, tag or commit on the Hub. All files are read from the commit that it has now.
            token: A Hub access token. Defaults to that of `hf auth login`.

        Returns:
            The dataset.

        Raises:
            MugenStoryError: If `path` is not a finished dataset.
        """
        directory = Path(path).expanduser()
        if (directory / MANIFEST_FILE_NAME).is_file():
            if revision is not None:
                raise MugenStoryError(f"revision applies only to a Hub id, and {path} is a local directory. Omit it.")
            return cls(
                str(directory.absolute()), Manifest.parse((directory / MANIFEST_FILE_NAME).read_bytes(), str(path))
            )
        if (directory / STAGING_DIRECTORY_NAME).is_dir():
            raise MugenStoryError(f"{path} is an unfinished build. Run its command again to finish it.")
        next_step = "Create one with `mugen-story data play`, `data stories` or a `data import-*` command."
        if directory.exists():
            raise MugenStoryError(f"{path} is not a dataset: it has no {MANIFEST_FILE_NAME}. {next_step}")
        if not is_hub_id(path):
            raise MugenStoryError(f"The directory {path} does not exist. {next_step}")
        location = HubLocation.resolve(str(path), revision, token)
        return cls(location, Manifest.parse(location.download_file(MANIFEST_FILE_NAME).read_bytes(), str(path)))

    @property
    def digest(self) -> str:
        """The SHA-256 of the manifest, which identifies the dataset's content independently of its location."""
        return hashlib.sha256(json.dumps(self.manifest.to_dict(), sort_keys=True).encode()).hexdigest()

    @property
    def hub_id(self) -> str | None:
        """The repository id of a dataset on the Hub, or None for a local one."""
        return hub.repo_id if (hub := parse_hub_location(self.location)) else None

    def get_subdirectory(self, name: str) -> Path:
        """Locate a directory that is stored with the shards, downloading it if necessary.

        Args:
            name: The directory's name, such as "art" or "video_tokenizer".

        Returns:
            Its local path.
        """
        return self.get_local_directory(f"{name}/*") / name

    def get_local_directory(self, pattern: str = "*") -> Path:
        """Locate the dataset's files, downloading them if the dataset is on the Hub.

        Args:
            pattern: The glob pattern of the files to download.

        Returns:
            The dataset's directory, or its snapshot in the Hub cache.
        """
        hub = parse_hub_location(self.location)
        return hub.download_snapshot(pattern) if hub else Path(self.location)

    def get_file_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each top-level entry by name, excluding macOS metadata files."""
        if hub := parse_hub_location(self.location):
            sizes = hub.get_file_sizes()
        else:
            sizes = {path.name: path.stat().st_size for path in Path(self.location).iterdir() if path.exists()}
        return {name: size for name, size in sizes.items() if not is_macos_metadata(name)}

    def check_sizes(
        self, shards: list[Shard], is_shard: Callable[[str], Any] = _SHARD_NAME_PATTERN.fullmatch
    ) -> list[Shard]:
        """Detect missing, truncated and unlisted shards without reading them, so that a long run fails at its start.

        Args:
            shards: The shards whose sizes to check.
            is_shard: Tests a file name. Each file for which it is true must be in the manifest.

        Returns:
            `shards`, unchanged.
        """
        hub = parse_hub_location(self.location)
        if hub and shards and all(hub.is_cached(shard.name) for shard in shards):
            return shards
        try:
            sizes = self.get_file_sizes()
        except MugenStoryError:
            if hub and any(hub.is_cached(shard.name) for shard in shards):
                return shards  # offline, the cached shards remain readable
            raise
        for shard in shards:
            if shard.name not in sizes:
                raise MugenStoryError(f"The shard {shard.name} is missing from {self.location}. {_REBUILD_MESSAGE}")
            if sizes[shard.name] != shard.bytes:
                raise MugenStoryError(
                    f"The shard {shard.name} in {self.location} is truncated or modified: "
                    f"it has {sizes[shard.name]:,} bytes, not {shard.bytes:,}. {_REBUILD_MESSAGE}"
                )
        if unlisted := set(filter(is_shard, sizes)) - {shard.name for shard in self.manifest.all_shards}:
            raise MugenStoryError(
                f"{min(unlisted)} in {self.location} is not in the manifest. "
                "Move it out of the directory, or build or download the dataset again."
            )
        return shards

    def read(self, shard: Shard) -> Iterator[Members]:
        """Read one shard, after verifying its checksum.

        Args:
            shard: An entry of the manifest.

        Returns:
            An iterator over the samples, each a mapping from file suffix to content.
        """
        return _read_shard(self.location, shard, tuple(self.manifest.members))

    def read_rows(self, split: str, row_indices: Collection[int]) -> dict[int, Members]:
        """Read selected rows, opening only the shards that contain them.

        Args:
            split: A split of the default config.
            row_indices: Indices within the split, in the order of `load_mugen`.

        Returns:
            The members of each row by index. Indices that are out of range are omitted.
        """
        rows: dict[int, Members] = {}
        start, requested = 0, set(row_indices)
        for shard in self.manifest.select(split):
            if not requested.isdisjoint(range(start, start + shard.rows)):
                rows |= {index: row for index, row in enumerate(self.read(shard), start) if index in requested}
            start += shard.rows
        return rows


def locate_file(location: str, name: str) -> Path:
    """Return the local path of a dataset's file, downloading it into the Hub cache if necessary.

    Args:
        location: The dataset's `location`.
        name: The file's path within the dataset.
    """
    hub = parse_hub_location(location)
    return hub.download_file(name) if hub else Path(location, name)


def _read_verified_file(location: str, name: str, sha256: str, description: str) -> bytes:
    try:
        content = locate_file(location, name).read_bytes()
    except FileNotFoundError:
        raise MugenStoryError(f"The {description} {name} is missing from {location}. {_REBUILD_MESSAGE}") from None
    is_intact = hashlib.sha256(content).hexdigest() == sha256
    if not is_intact and (hub := parse_hub_location(location)):  # only the cached copy may be corrupted
        content = hub.download_file(name, force_download=True).read_bytes()
        is_intact = hashlib.sha256(content).hexdigest() == sha256
    if not is_intact:
        raise MugenStoryError(
            f"The {description} {name} in {location} is truncated or modified: wrong checksum. {_REBUILD_MESSAGE}"
        )
    return content


def check_video_path(location: str, path: str) -> None:
    """Raise `MugenStoryError` unless a row's video is within the dataset's videos/ directory.

    Args:
        location: The dataset's `location`.
        path: The video's path within the dataset.
    """
    if not path.startswith("videos/") or ".." in path:
        raise MugenStoryError(f"{location} references {path}, which is outside videos/. {_REBUILD_MESSAGE}")


def read_video_file(location: str, entry: dict[str, str]) -> bytes:
    """Read a prepared video of a story dataset, and verify its checksum.

    Args:
        location: The dataset's `location`.
        entry: The video's `path` within the dataset, and its `sha256`.

    Returns:
        The content of the mp4 file.
    """
    check_video_path(location, entry["path"])
    return _read_verified_file(location, entry["path"], entry["sha256"], "video")


def _read_shard(location: str, shard: Shard, suffixes: tuple[str, ...]) -> Iterator[Members]:
    from webdataset.tariterators import group_by_keys, tar_file_expander

    with io.BytesIO(_read_verified_file(location, shard.name, shard.sha256, "shard")) as stream:
        rows = list(group_by_keys(tar_file_expander([{"url": shard.name, "stream": stream}])))
    if len(rows) != shard.rows or rows[0].keys() - {"__key__", "__url__", *suffixes}:
        raise MugenStoryError(
            f"The shard {shard.name} in {location} does not match the row count or members in the manifest. "
            f"{_REBUILD_MESSAGE}"
        )
    yield from rows


def create_hf_dataset(
    reader: ShardReader,
    shards: list[Shard],
    make_row: Callable[[Members], dict[str, Any]],
    *,
    features: "datasets.Features",
    streaming: bool,
    row_ranges: list[range] | None = None,
) -> "datasets.Dataset | datasets.IterableDataset":
    """Expose shards as a `datasets` dataset.

    Args:
        reader: The stored dataset.
        shards: A non-empty list of shards. The first one names the split.
        make_row: Converts a sample's members to a row. It is hashed into the cache key.
        features: The types of the rows.
        streaming: Whether to read shards on demand, instead of writing all rows to the `datasets` cache.
        row_ranges: The row indices to read from each shard. Defaults to all.

    Returns:
        An `IterableDataset` if `streaming`, else a `Dataset`.
    """
    import datasets

    from mugen_story import __version__

    from .streaming import ShardIterable

    split = datasets.NamedSplit(shards[0].split)
    read_shard = partial(_read_shard, reader.location, suffixes=tuple(reader.manifest.members))
    row_ranges = row_ranges or [range(shard.rows) for shard in shards]
    reader.check_sizes(shards)
    if streaming:
        rows = ShardIterable.from_shards(shards, row_ranges, read_shard=read_shard, make_row=make_row)
        return datasets.IterableDataset(rows, datasets.DatasetInfo(features=features), split)
    # `datasets` hashes all of these arguments into its cache key.
    generator_kwargs = {"shards": shards, "row_ranges": row_ranges, "read": read_shard, "make_row": make_row}
    # Modification times are in the cache key, so a shard that changed after indexing is read and verified again.
    local_shards = () if reader.hub_id else shards
    modification_times = tuple(Path(reader.location, shard.name).stat().st_mtime_ns for shard in local_shards)
    generator_kwargs["cache_key"] = (__version__, modification_times)
    try:
        return datasets.Dataset.from_generator(_generate_rows, features, gen_kwargs=generator_kwargs, split=split)
    except datasets.exceptions.DatasetGenerationError as error:
        raise error.__cause__ or error from None


def _generate_rows(
    shards: list[Shard],
    row_ranges: list[range],
    read: Callable[[Shard], Iterator[Members]],
    make_row: Callable[[Members], dict[str, Any]],
    cache_key: object = None,
) -> Iterator[dict[str, Any]]:
    for shard, row_range in zip(shards, row_ranges):
        yield from map(make_row, islice(read(shard), row_range.start, row_range.stop))
