"""The interface to one clip's frames, audio and texts, for game clips and imported videos."""

import random
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import orjson

from mugen_story.hub_datasets.art.mixer import TRACKS
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.shards.reader import Members

FrameSize = int | Sequence[int]  # a side length, or (height, width)
CAPTION_KINDS = ("manual", "auto")  # the kinds of text that `Clip.caption` is one of


class Clip(ABC):
    """One stored clip. Its frames and audio are decoded or rendered on each read.

    Args:
        source: The dataset that it belongs to.
        members: Its files in the shard, by suffix.
        texts: The texts that `ClipSource.load_clips` selected for it.
    """

    episode: Episode | None  # the game state, if the source has any

    def __init__(self, source: Any, members: Members, texts: Sequence[str] = ()) -> None:
        self.source, self.members, self.texts = source, members, list(texts)

    @cached_property
    def metadata(self) -> dict[str, Any]:
        """The parsed `json` member."""
        return orjson.loads(self.members["json"])

    @property
    def id(self) -> str:
        """The clip's id, which is unique within its dataset."""
        return self.metadata["id"]

    @property
    def manual_texts(self) -> list[str]:
        """The captions that were imported or attached."""
        return self.metadata["manual_texts"]

    @property
    def auto_text(self) -> str:
        """The template caption of the game state. It may be empty for an imported video."""
        return self.metadata["auto_text"]

    @property
    def caption(self) -> str:
        """The first manual text, else the auto-text. It is empty for a clip without a caption."""
        return (self.manual_texts or [self.auto_text])[0]

    @property
    @abstractmethod
    def group(self) -> str:
        """Identifies the level or source video. Clips of one group are correlated."""

    @property
    @abstractmethod
    def has_audio(self) -> bool:
        """Whether the clip has audio."""

    def get_frame_indices(self, frames: int | None) -> np.ndarray:
        """Choose evenly spaced frames, starting at frame 0.

        Args:
            frames: The number of frames, or None for all.

        Returns:
            Integer indices `(frames,)`.
        """
        frame_count = self.source.frame_count
        return np.arange(frame_count) if frames is None else np.arange(frames) * frame_count // frames

    def read_video(self, size: FrameSize, frames: int | None = None) -> np.ndarray:
        """Read evenly spaced frames of the clip.

        Args:
            size: A side length or `(height, width)`.
            frames: The number of frames, or None for all.

        Returns:
            uint8 RGB `(frames, height, width, 3)`.
        """
        return self.read_frames(size, self.get_frame_indices(frames))

    @abstractmethod
    def read_frames(self, size: FrameSize, indices: np.ndarray) -> np.ndarray:
        """Read specific frames, scaled to cover `size` and center-cropped.

        Args:
            size: A side length or `(height, width)`.
            indices: Integer frame indices, in any order and with repeats.

        Returns:
            uint8 RGB `(len(indices), height, width, 3)`.
        """

    @abstractmethod
    def read_audio(self, tracks: Collection[str] = TRACKS) -> np.ndarray:
        """Read the clip's audio.

        Args:
            tracks: The tracks to mix. It applies only to game clips.

        Returns:
            float32 mono `(samples,)` at 22,050 Hz. It is zero without `has_audio`.
        """

    def read_theme_variants(self, size: FrameSize, frames: int) -> list[np.ndarray]:
        """Read the clip in each of the game's themes.

        Args:
            size, frames: As for `read_video`.

        Returns:
            One video per theme, or only the stored video without game state.
        """
        return [self.read_video(size, frames)]

    def read_sprite_mask(self, size: FrameSize, indices: np.ndarray) -> np.ndarray | None:
        """Locate the sprites in specific frames.

        Args:
            size, indices: As for `read_frames`.

        Returns:
            bool `(len(indices), height, width)`, true on sprites, or None without game state.
        """
        return None

    def generate_texts(self, count: int) -> list[str]:
        """Generate paraphrased descriptions of the game state.

        Args:
            count: The number of texts.

        Returns:
            `count` texts, or an empty list without game state.
        """
        return []

    def describe_range(self, start: int, stop: int, seed: int) -> str:
        """Choose a text for a range of frames.

        Args:
            start: The first frame.
            stop: The frame after the last.
            seed: Seeds the choice.

        Returns:
            One of the clip's captions, or "" if it has none.
        """
        return random.Random(seed).choice(self.get_texts(CAPTION_KINDS) or [""])

    def describe_background(self, rng: random.Random) -> str | None:
        """Describe the clip's setting.

        Args:
            rng: Chooses the wording.

        Returns:
            The description, or None without game state.
        """
        return None

    def get_texts(self, kinds: Collection[str], paraphrases: int = 0) -> list[str]:
        """Collect the clip's texts.

        Args:
            kinds: Any of "manual", "auto" and "generated".
            paraphrases: The number of "generated" texts.

        Returns:
            The texts, in the order "manual", "auto", "generated".
        """
        texts = list(self.manual_texts) if "manual" in kinds else []
        texts += [self.auto_text] if "auto" in kinds and self.auto_text else []
        return texts + (self.generate_texts(paraphrases) if "generated" in kinds else [])
