"""Clips that are stored as H.264 and FLAC, and decoded when they are read."""

from collections.abc import Collection

import numpy as np

from mugen_story.hub_datasets.art.mixer import TRACKS
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.videos.clip_format import (
    MAX_CLIP_FRAMES,
    decode_clip,
    decode_clip_audio,
    parse_size,
    read_clip_format,
)

from .base import ClipSource
from .clip import Clip, FrameSize


class VideoClip(Clip):
    """A `Clip` that is decoded from its stored mp4 and FLAC members."""

    episode = None

    @property
    def group(self) -> str:
        """The key of the source video."""
        return self.metadata["video"]

    @property
    def has_audio(self) -> bool:
        """Whether the source video had audio."""
        return "flac" in self.members

    def read_frames(self, size: FrameSize, indices: np.ndarray) -> np.ndarray:
        """Decode the frames at `indices`, resized to `size`."""
        return decode_clip(self.members["mp4"], indices.tolist(), parse_size(size))

    def read_audio(self, tracks: Collection[str] = TRACKS) -> np.ndarray:
        """Decode the stored audio. `tracks` is ignored."""
        return decode_clip_audio(self.members.get("flac"), self.source.sample_count)


class VideoClipSource(ClipSource):
    """The output of `data import-videos`.

    Args:
        shards: The stored dataset.
    """

    clip_class, has_game_state, max_frames = VideoClip, False, MAX_CLIP_FRAMES
    art, art_digest = "none", None

    def __init__(self, shards: ShardFolder) -> None:
        clip_format = read_clip_format(shards)
        self.shards, self.frame_count, self.fps = shards, clip_format.frames, clip_format.fps
        self.size = clip_format.size

    def describe_missing_text(self, text_kinds: Collection[str]) -> str:
        """Name the missing `text_kinds`, and how to add captions."""
        if "manual" not in text_kinds:
            return f"{' or '.join(text_kinds)} text, which requires game state. Add --texts manual."
        return "a caption. Import the videos with captions, or add them with `data attach-captions`."
