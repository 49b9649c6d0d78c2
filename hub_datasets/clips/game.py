"""Clips that are stored as game state, and rendered when they are read."""

import random
from collections.abc import Collection
from functools import cached_property

import numpy as np

from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.art.mixer import TRACKS, Mixer
from mugen_story.hub_datasets.art.packs import ArtPack
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.paraphrase import paraphrase
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS, THEMES
from mugen_story.hub_datasets.game.story_segmentation import describe_background
from mugen_story.hub_datasets.mugen.samples import load_sample_audio
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.videos.clip_format import parse_size

from .base import ClipSource
from .clip import Clip, FrameSize


class GameClip(Clip):
    """A `Clip` that is rendered and mixed from its stored `Episode`."""

    source: "GameClipSource"
    has_audio = True

    @cached_property
    def episode(self) -> Episode:  # type: ignore[override]
        """The parsed game state."""
        return Episode.from_bytes(self.members["state"])

    @property
    def group(self) -> str:
        """The seed of the clip's level."""
        return str(self.episode.level_seed)

    def get_frame_indices(self, frames: int | None) -> np.ndarray:
        """Return the indices of `frames` evenly spaced frames of the episode."""
        return Renderer.get_frame_indices(self.episode, frames)

    def read_frames(self, size: FrameSize, indices: np.ndarray) -> np.ndarray:
        """Render the frames at `indices` at `size`."""
        return self._render(size, indices, labels=False)

    def read_sprite_mask(self, size: FrameSize, indices: np.ndarray) -> np.ndarray:
        """Derive the mask from the semantic map of the frames at `indices` at `size`."""
        return self._render(size, indices, labels=True) >= FIRST_SPRITE_LABEL

    def read_audio(self, tracks: Collection[str] = TRACKS) -> np.ndarray:
        """Mix `tracks`, or decode the stored recording if it applies."""
        return load_sample_audio(self.members, self.episode, self.source.get_mixer(tracks))

    def generate_texts(self, count: int) -> list[str]:
        """Paraphrase the episode with the seeds 0 to `count - 1`."""
        return [paraphrase(self.episode, seed) for seed in range(count)]

    def describe_range(self, start: int, stop: int, seed: int) -> str:
        """Return the first manual text, or else a paraphrase with `seed` of the frames `start` to `stop`."""
        return self.manual_texts[0] if self.manual_texts else paraphrase(self.episode[start:stop], seed)

    def describe_background(self, rng: random.Random) -> str:
        """Return a sentence about the theme, or the theme's name, chosen with `rng`."""
        return rng.choice([describe_background(self.episode), THEMES[self.episode.theme]])

    def read_theme_variants(self, size: FrameSize, frames: int) -> list[np.ndarray]:
        """Render `frames` frames at `size` in every theme."""
        return [self._render(size, self.get_frame_indices(frames), labels=False, theme=theme) for theme in THEMES]

    def _render(self, size: FrameSize, indices: np.ndarray, labels: bool, theme: str | None = None) -> np.ndarray:
        height_width = parse_size(size)
        renderer = self.source.get_renderer(max(height_width), theme)
        return render_frames(renderer, self.episode, indices, height_width, labels)


def render_frames(
    renderer: Renderer, episode: Episode, indices: np.ndarray, size: tuple[int, int], labels: bool = False
) -> np.ndarray:
    """Render frames, and center-crop them to a size that need not be square.

    Args:
        renderer: A renderer whose size is at least `max(size)`.
        episode: The game state.
        indices: The frames to render.
        size: `(height, width)`.
        labels: Whether to render the semantic map instead of RGB.

    Returns:
        uint8 `(len(indices), height, width, 3)`, without the last axis if `labels`.
    """
    (height, width), side_length = size, renderer.size
    frames = renderer.render_frames(episode, indices, labels)
    return np.ascontiguousarray(
        frames[:, (side_length - height) // 2 :, (side_length - width) // 2 :][:, :height, :width]
    )


class GameClipSource(ClipSource):
    """The output of `data play` or `data import-mugen`.

    Args:
        shards: The stored dataset.
        pack: The art and sounds to render it with.
    """

    clip_class, has_game_state, max_frames = GameClip, True, CLIP_FRAMES
    frame_count, fps, size = CLIP_FRAMES, FPS, None

    def __init__(self, shards: ShardFolder, pack: ArtPack) -> None:
        self.shards, self.pack, self.art, self.art_digest = shards, pack, pack.name, pack.digest
        self._renderers: dict[tuple[int, str | None], Renderer] = {}
        self._mixers: dict[frozenset[str], Mixer] = {}

    def get_renderer(self, side_length: int, theme: str | None = None) -> Renderer:
        """Get a cached renderer for the dataset's art.

        Args:
            side_length: The size of the square frames in pixels.
            theme: A theme that overrides each episode's.

        Returns:
            The renderer.
        """
        if (side_length, theme) not in self._renderers:
            self._renderers[side_length, theme] = Renderer(side_length, self.pack, theme=theme)
        return self._renderers[side_length, theme]

    def get_mixer(self, tracks: Collection[str]) -> Mixer:
        """Get a cached mixer for the dataset's art.

        Args:
            tracks: The name or names of the tracks to mix.

        Returns:
            The mixer.
        """
        if (key := frozenset([tracks] if isinstance(tracks, str) else tracks)) not in self._mixers:
            self._mixers[key] = Mixer(self.pack, key)
        return self._mixers[key]

    def check_readable(self) -> None:
        """Read one sprite, which raises `MugenStoryError` if the art is unavailable."""
        self.pack.read("mugen/stand")

    def describe_missing_text(self, text_kinds: Collection[str]) -> str:
        """Name the missing `text_kinds`, and suggest the auto-text."""
        return f"{' or '.join(text_kinds)} text. Add --texts auto."
