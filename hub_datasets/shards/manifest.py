"""The manifest of a stored dataset: its settings, and the row count and checksum of each shard.

Without these, a tar that is truncated at a header boundary would be indistinguishable from a shorter one.
"""

import json
from collections.abc import Collection
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError, check_choice, check_version, wrap_parse_errors
from mugen_story.licenses import get_dataset_source

MANIFEST_FILE_NAME = "manifest.json"
EXPORT_FILE_NAME = "export.json"  # the manifest of a dataset that is exported as individual files
FORMAT_NAME = "mugen-story"
FORMAT_VERSION = 2  # a manifest without `downsampled_shards` is written as version 1
SPLITS = ("train", "validation", "test")
CONFIGS = ("default", "downsampled")
THINNED_SUFFIX = "-thinned"
DOWNSAMPLED_PREFIX = "downsampled-"


@dataclass(frozen=True)
class Shard:
    """The manifest entry of one tar file.

    Args:
        name: The file name, `[<config>-]<split>-<index>-<main or thinned>.tar`.
        split: "train", "validation" or "test".
        rows: The number of samples.
        bytes: The file size.
        sha256: The hex digest of the file.
    """

    name: str
    split: str
    rows: int
    bytes: int
    sha256: str

    @property
    def stem(self) -> str:
        """The name without its last component, which a "main" shard shares with its "thinned" shard."""
        return self.name.rpartition("-")[0]

    @property
    def is_thinned(self) -> bool:
        """Whether the shard holds training rows that the "downsampled" config excludes."""
        return self.name.endswith(f"{THINNED_SUFFIX}.tar")

    def is_in_config(self, config: str) -> bool:
        """Test whether a config includes this shard.

        Args:
            config: The config name. The two `CONFIGS` share shards. Any other config has separate shards, whose names
                start with the config name.

        Returns:
            True if the config includes the shard.
        """
        if config in CONFIGS:
            return config == "default" or not self.is_thinned
        return self.name.startswith(f"{config}-{self.split}-")


@dataclass(frozen=True)
class Manifest:
    """The content of `manifest.json`.

    Args:
        kind: "clips" or "levels" (game state), "videos", "stories", "tokens", "pixels" or "story pixels".
        art: "builtin", "official", "custom" for the dataset's `art/` directory, or "none" for real video.
        source: "engine", "release", "storybench" or "own". A mixed import joins its origins with "+".
        members: Maps the suffix of each file of a sample to its feature type in the dataset card.
        plan: The settings and inputs that determine the bytes of the shards.
        configs: The config names.
        counts: Statistics of the build by description, such as the number of clips without audio.
        shards: The shards, in row order. They hold each row once.
        downsampled_shards: Copies of the rows of the "downsampled" config, for the splits in which it excludes rows.
            Without them, that config consists of the `shards` that are not thinned.
    """

    kind: str
    art: str
    source: str
    members: dict[str, Any]
    plan: dict[str, Any]
    configs: list[str] = field(default_factory=lambda: list(CONFIGS))
    counts: dict[str, int] = field(default_factory=dict)
    shards: list[Shard] = field(default_factory=list)
    downsampled_shards: list[Shard] = field(default_factory=list)

    @property
    def origins(self) -> list[str]:
        """The art and the sources, which determine the license and the credits."""
        return [self.art, *get_dataset_source(self.source, self.configs).split("+")]

    @property
    def all_shards(self) -> list[Shard]:
        """Every tar file of the dataset."""
        return [*self.shards, *self.downsampled_shards]

    def to_dict(self) -> dict[str, Any]:
        """Return the JSON object to store, including the format name and version."""
        fields = asdict(self)
        if not self.downsampled_shards:
            del fields["downsampled_shards"]
        return {"format": FORMAT_NAME, "version": FORMAT_VERSION if self.downsampled_shards else 1, **fields}

    @classmethod
    def parse(cls, content: bytes, location: str) -> "Manifest":
        """Parse and validate a stored manifest.

        Args:
            content: The JSON bytes.
            location: The dataset's location, for error messages.

        Returns:
            The manifest.

        Raises:
            MugenStoryError: If the content is corrupted, or has another format or a newer version.
        """
        with wrap_parse_errors(
            f"The {MANIFEST_FILE_NAME} in {location} is corrupted or is not a mugen-story manifest. "
            "Build or download the dataset again."
        ):
            fields = json.loads(content)
            if fields.pop("format") != FORMAT_NAME:
                raise ValueError
            check_version(location, fields.pop("version"), FORMAT_VERSION)
            fields.setdefault("downsampled_shards", [])
            shards = {name: [Shard(**entry) for entry in fields[name]] for name in ("shards", "downsampled_shards")}
            manifest = cls(**fields | shards)
            if any(Path(shard.name).name != shard.name for shard in manifest.all_shards):
                raise ValueError
            return manifest

    def get_split_sizes(self, config: str = "default") -> dict[str, int]:
        """Count the rows of each split.

        Args:
            config: The config name.

        Returns:
            The row count of each non-empty split.
        """
        row_counts = {split: sum(shard.rows for shard in self._filter_shards(split, config)) for split in SPLITS}
        return {split: count for split, count in row_counts.items() if count}

    def select(self, split: str, config: str = "default") -> list[Shard]:
        """Select the shards of one split.

        Args:
            split: A non-empty split.
            config: One of `configs`.

        Returns:
            The shards, in row order.

        Raises:
            MugenStoryError: If the dataset has no such config or split.
        """
        check_choice("config", config, self.configs)
        check_choice("split", split, self.get_split_sizes(config))
        return self._filter_shards(split, config)

    def count_downsampled_rows(self, shard: Shard) -> int:
        """Count the rows of a shard that the "downsampled" config includes. They precede its other rows.

        Args:
            shard: An entry of the manifest.

        Returns:
            The row count.
        """
        names = (shard.name, DOWNSAMPLED_PREFIX + shard.name)
        return sum(entry.rows for entry in self._filter_shards(shard.split, "downsampled") if entry.name in names)

    def require_kind(self, kinds: Collection[str], location: str, next_step: str) -> None:
        """Raise `MugenStoryError` unless the dataset has an accepted kind.

        Args:
            kinds: The accepted values of `kind`.
            location: The dataset's location, for the error message.
            next_step: The last sentence of the error message.
        """
        if self.kind == "videos" and "clips" in kinds and self.kind not in kinds:
            raise MugenStoryError(f"{location} holds imported videos, and this requires game state. {next_step}")
        if self.kind not in kinds:
            raise MugenStoryError(f"{location} holds {self.kind}, not {' or '.join(kinds)}. {next_step}")

    def _filter_shards(self, split: str, config: str) -> list[Shard]:
        if config == "downsampled" and (copies := [shard for shard in self.downsampled_shards if shard.split == split]):
            return copies
        return [shard for shard in self.shards if shard.split == split and shard.is_in_config(config)]
