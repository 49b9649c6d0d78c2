"""The windows of a `ClipSource` that story models train on. Each clip is treated as a story of one sentence."""

import random
from math import ceil

import numpy as np

from mugen_story.hub_datasets.stories.windows import Window
from mugen_story.video_files import Size

from .base import ClipSource
from .clip import CAPTION_KINDS, Clip


class ClipWindows:
    """A map-style dataset of every `Window` of one split, with the interface of `StoryWindows`.

    Args:
        source: The clips.
        split: The split. If it is absent, there are no windows.
        size: The `(height, width)` of the frames.
        fps: The frame rate.
        context_frames: The number of frames before the new frames. Context before frame 0 repeats that frame.
        new_frames: The number of frames to generate.
        require_text: Whether to exclude clips without a caption.
        return_sprite_mask: Whether windows have a `sprite_mask`, which requires game state.
    """

    def __init__(
        self,
        source: ClipSource,
        split: str,
        *,
        size: Size,
        fps: float,
        context_frames: int,
        new_frames: int,
        require_text: bool = False,
        return_sprite_mask: bool = False,
    ) -> None:
        self.source, self.size, self.fps, self.return_sprite_mask = source, size, fps, return_sprite_mask
        self.context_frames, self.new_frames = context_frames, new_frames
        self.art, self.is_engine = source.art, source.has_game_state
        has_split = split in source.shards.manifest.get_split_sizes()
        text_kinds = CAPTION_KINDS if require_text else ()
        self.clips = source.load_clips(split, text_kinds=text_kinds) if has_split else ()
        self._frame_count = ceil(source.frame_count * fps / source.fps - 1e-9)
        self._windows_per_clip = max(self._frame_count - new_frames, 0) + 1
        source.check_readable()

    def __len__(self) -> int:
        return len(self.clips) * self._windows_per_clip

    def __getitem__(self, index: int) -> Window:
        clip, first, text, background = self._locate_window(index)
        positions = np.arange(first - self.context_frames, first + self.new_frames).clip(0, self._frame_count - 1)
        indices, remaining = self._convert_to_stored_indices(positions), self._frame_count - first
        return Window(
            video=clip.read_frames(self.size, indices),
            text=text,
            described_frames=min(self.new_frames, remaining),
            background=background,
            sprite_mask=clip.read_sprite_mask(self.size, indices) if self.return_sprite_mask else None,
            state=None if clip.episode is None else (clip.episode, indices),
            timing=(first, remaining),
        )

    def sample_texts(self, count: int) -> list[str]:
        """Collect the texts of evenly spaced windows, without reading their frames.

        Args:
            count: The maximum number of windows.

        Returns:
            Their non-empty texts and backgrounds.
        """
        indices = np.linspace(0, len(self) - 1, min(count, len(self))).astype(int).tolist()
        return [text for index in indices for text in self._locate_window(index)[2:] if text]

    def _locate_window(self, index: int) -> tuple[Clip, int, str, str | None]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        clip_index, first = divmod(index, self._windows_per_clip)
        clip, end = self.clips[clip_index], min(first + self.new_frames, self._frame_count)
        start, stop = int(self._convert_to_stored_indices(np.array(first))), ceil(end * self.source.fps / self.fps)
        return clip, first, clip.describe_range(start, stop, index), clip.describe_background(random.Random(index))

    def _convert_to_stored_indices(self, positions: np.ndarray) -> np.ndarray:
        return (positions * self.source.fps / self.fps + 1e-9).astype(int)
