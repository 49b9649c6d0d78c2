"""`ClipSource` and `ClipDataset`: what training, search, evaluation and the demo read from a dataset of clips."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar

import datasets
import numpy as np
import orjson

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import Shard
from mugen_story.hub_datasets.shards.reader import Members, create_hf_dataset
from mugen_story.media import SAMPLE_RATE
from mugen_story.video_files import Size

from .clip import CAPTION_KINDS, Clip

MISSING_AUDIO = "audio. Use only video and text, or import videos with sound."  # completes "No clip has ..."


class MissingModalityError(MugenStoryError):
    """No clip of a split has the text or the audio that was requested."""


class ClipSource(ABC):
    """A dataset of clips of one duration. Open one with `open_clip_source`.

    Attributes:
        shards: The stored dataset.
        art: The name of the art pack, or "none" for imported videos.
        art_digest: Identifies the content of a custom art pack, for cache keys.
        frame_count, fps: The stored frames of each clip, and their rate.
        size: The stored `(height, width)`, or None if frames are rendered at any size.
        max_frames: The most frames that a model may span a clip with.
        has_game_state: Whether clips have an `episode`, and so maps, events and plan tokens.
    """

    clip_class: ClassVar[type[Clip]]
    has_game_state: ClassVar[bool]
    max_frames: ClassVar[int]
    shards: ShardFolder
    art: str
    art_digest: str | None
    frame_count: int
    fps: float
    size: Size | None

    @property
    def seconds(self) -> float:
        """The duration of a clip."""
        return self.frame_count / self.fps

    @property
    def sample_count(self) -> int:
        """The number of audio samples of a clip."""
        return round(self.seconds * SAMPLE_RATE)

    def get_frame_rate(self, frames: int) -> float:
        """Compute the frame rate of a subsampled clip.

        Args:
            frames: The number of frames that span the clip.

        Returns:
            The frame rate in frames per second.
        """
        return self.fps * frames / self.frame_count

    def check_frame_count(self, frames: int, sample_file: object) -> None:
        """Raise `MugenStoryError` if a sample has too many frames to be a generated version of a clip.

        Args:
            frames: The sample's number of frames.
            sample_file: The sample's name, for the error message.
        """
        if frames > self.max_frames:
            raise MugenStoryError(
                f"{sample_file} has {frames} frames. Pass samples of one clip: up to {self.max_frames}."
            )

    def require_game_state(self, feature: str) -> None:
        """Raise `MugenStoryError` if the dataset has no game state.

        Args:
            feature: The option or command that requires it, for the error message.
        """
        if not self.has_game_state:
            raise MugenStoryError(
                f"{feature} requires game state, and {self.shards.location} holds imported videos, which have none. "
                "Omit it, or use a dataset from `data play` or `data import-mugen`."
            )

    def check_readable(self) -> None:  # noqa: B027
        """Raise `MugenStoryError` now if reading frames would fail later, as it does without the art."""

    def create_clip(self, members: Members, texts: Sequence[str] = ()) -> Clip:
        """Wrap a stored sample.

        Args:
            members: The sample's files by suffix.
            texts: The value of `Clip.texts`.

        Returns:
            An instance of `clip_class`.
        """
        return self.clip_class(self, members, texts)

    def iterate_clips(self, shard: Shard) -> Iterator[Clip]:
        """Read one shard without indexing it.

        Args:
            shard: An entry of the manifest.

        Returns:
            An iterator over its clips.
        """
        return map(self.create_clip, self.shards.read(shard))

    def read_clip(self, split: str, row_index: int) -> Clip:
        """Read one clip, opening only its shard.

        Args:
            split: The split.
            row_index: The clip's index within `split`.

        Returns:
            The clip.
        """
        check_count("The row", row_index, 0, sum(shard.rows for shard in self.shards.manifest.select(split)) - 1)
        return self.create_clip(self.shards.read_rows(split, [row_index])[row_index])

    def load_clips(
        self,
        split: str,
        config: str = "default",
        text_kinds: Collection[str] = (),
        paraphrases: int = 0,
        require_audio: bool = False,
    ) -> "ClipDataset":
        """Index a split in the `datasets` cache, for random access.

        Args:
            split, config: As for `load_mugen`.
            text_kinds: Any of "manual", "auto" and "generated". They fill `Clip.texts`, and clips that have no text
                of these kinds are excluded.
            paraphrases: The number of "generated" texts of each clip.
            require_audio: Exclude clips without audio.

        Returns:
            The selected clips.

        Raises:
            MissingModalityError: If every clip is excluded.
        """
        shards = self.shards.manifest.select(split, config)

        def index_shards(builder: _MemberRowBuilder | _TextRowBuilder) -> Any:
            return create_hf_dataset(self.shards, shards, builder, features=builder.get_features(), streaming=False)

        # Texts are in a separate table, so that the cache holds one copy of the media for all choices of text.
        rows = index_shards(_MemberRowBuilder(self.clip_class, tuple(self.shards.manifest.members)))
        filters = [("has_audio", MISSING_AUDIO)] if require_audio else []
        if text_kinds:
            texts = index_shards(_TextRowBuilder(self.clip_class, sorted(text_kinds), paraphrases))
            rows = datasets.concatenate_datasets([rows, texts], axis=1)
            filters.append(("has_text", self.describe_missing_text(text_kinds)))
        is_selected = np.ones(len(rows), bool)
        for column, description in filters:
            is_selected &= rows.data[column].to_numpy()
            if not is_selected.any():
                raise MissingModalityError(f"No {split} clip of {self.shards.location} has {description}")
        selected = rows if is_selected.all() else rows.select(np.flatnonzero(is_selected), keep_in_memory=True)
        return ClipDataset(self, selected)

    def contains_audio(self, split: str) -> bool:
        """Test whether a split has audio.

        Args:
            split: The split.

        Returns:
            True if any of its clips has audio.
        """
        shards = self.shards.manifest.select(split)
        return self.has_game_state or any(clip.has_audio for shard in shards for clip in self.iterate_clips(shard))

    def load_clips_with(self, split: str, modalities: Collection[str]) -> "ClipDataset":
        """Index the clips of a split that have all the requested modalities.

        Args:
            split: The split.
            modalities: Any of "video", "audio" and "text".

        Returns:
            The matching clips.
        """
        return self.load_clips(
            split, text_kinds=CAPTION_KINDS if "text" in modalities else (), require_audio="audio" in modalities
        )

    @abstractmethod
    def describe_missing_text(self, text_kinds: Collection[str]) -> str:
        """Explain why no clip has a text.

        Args:
            text_kinds: The requested kinds of text.

        Returns:
            The end of the error "No clip has ...", including the next step.
        """


class ClipDataset:
    """A map-style dataset of `Clip`s, backed by a memory-mapped Arrow table.

    Args:
        source: The dataset that the clips belong to.
        rows: The index that `ClipSource.load_clips` built.
    """

    def __init__(self, source: ClipSource, rows: datasets.Dataset) -> None:
        self.source, self.rows = source, rows

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, index: int) -> Clip:
        row = self.rows[int(index)]
        members = {suffix: row[suffix] for suffix in self.source.shards.manifest.members if row[suffix] is not None}
        return self.source.create_clip(members, row.get("texts", ()))

    def __iter__(self) -> Iterator[Clip]:
        return map(self.__getitem__, range(len(self)))

    @cached_property
    def ids(self) -> list[str]:
        """The id of every clip."""
        return self.rows["id"][:]

    def iterate_metadata(self) -> Iterator[dict[str, Any]]:
        """Yield the `metadata` of every clip."""
        for batch in self.rows.select_columns("json").iter(1000):
            yield from map(orjson.loads, batch["json"])

    def iterate_texts(self) -> Iterator[str]:
        """Yield the `texts` of every clip."""
        for batch in self.rows.select_columns("texts").iter(1000):
            yield from (text for texts in batch["texts"] for text in texts)


# The builders hold no `ClipSource`, because `datasets` hashes them to name its cache.
@dataclass(frozen=True)
class _MemberRowBuilder:
    clip_class: type[Clip]
    suffixes: tuple[str, ...]

    def __call__(self, members: Members) -> dict[str, Any]:
        clip = self.clip_class(None, members)
        return {"id": clip.id, "has_audio": clip.has_audio} | {suffix: members.get(suffix) for suffix in self.suffixes}

    def get_features(self) -> datasets.Features:
        types = {"id": "string", "has_audio": "bool"} | dict.fromkeys(self.suffixes, "large_binary")
        return datasets.Features({name: datasets.Value(dtype) for name, dtype in types.items()})


@dataclass(frozen=True)
class _TextRowBuilder:
    clip_class: type[Clip]
    text_kinds: list[str]
    paraphrases: int

    def __call__(self, members: Members) -> dict[str, Any]:
        texts = self.clip_class(None, members).get_texts(self.text_kinds, self.paraphrases)
        return {"texts": texts, "has_text": bool(texts)}

    def get_features(self) -> datasets.Features:
        return datasets.Features({"texts": datasets.List(datasets.Value("string")), "has_text": datasets.Value("bool")})
