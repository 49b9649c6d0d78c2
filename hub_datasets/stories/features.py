"""A `datasets` feature that stores a reference to frames of a video, and decodes them when a row is read."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import numpy as np
import orjson

from mugen_story.hub_datasets.art.mixer import Mixer
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.hub_datasets.locations import resolve_location
from mugen_story.hub_datasets.mugen.features import TERMINATOR, GameView, decode_episode_cached, parse_view_options
from mugen_story.hub_datasets.mugen.modalities import compute_modality
from mugen_story.media import SAMPLE_RATE
from mugen_story.video_files import Size, read_frames_by_index

from .prepared_videos import get_prepared_video
from .records import Span

Decoder = Callable[[list[Span], bytes], np.ndarray]


def pack_view(spans: list[Span], source: bytes) -> bytes:
    """Serialize the stored value of a `StoryView` column.

    Args:
        spans: The half-open frame ranges to concatenate.
        source: Game state, or the JSON of a prepared video's `path` and `sha256`.

    Returns:
        The JSON of `spans`, a NUL byte, and `source`.
    """
    return orjson.dumps(spans) + b"\0" + source


@dataclass
class StoryView(GameView):
    """The feature type of the media columns of stories.

    Its `modality` is "file" for a prepared video, and "audio" or one of `FRAME_MODALITIES` for game state.
    """

    _type: str = field(default="StoryView", init=False, repr=False)

    def decode_example(self, value: bytes, token_per_repo_id: Any = None) -> Any:
        """Decode a stored value.

        Args:
            value: The output of `pack_view`, or an array that `map` stored.
            token_per_repo_id: Unused. `datasets` passes it.

        Returns:
            uint8 `(frames, height, width, 3)` for video, uint8 `(frames, height, width)` for a semantic map, or float32
            `(samples,)` for audio. Actions and boxes are as for `load_mugen`.
        """
        if not value.startswith(b"["):  # an array that `map` stored in this column
            return super().decode_example(value)
        spans, _, source = value.removesuffix(TERMINATOR).partition(b"\0")
        if self.modality != "file":
            return _get_decoder(self.modality, self.options, self.location)(orjson.loads(spans), source)
        settings = json.loads(self.options)
        video = get_prepared_video(self.location or resolve_location(settings["location"]), orjson.loads(source))
        size = settings["size"] and tuple(settings["size"])
        return read_frames_by_index(video, _expand_spans(orjson.loads(spans)).tolist(), size)


def get_game_frame_indices(spans: list[Span], fps: float) -> np.ndarray:
    """Convert frame ranges at a story's frame rate to game frames.

    Args:
        spans: Half-open frame ranges.
        fps: The frame rate of `spans`.

    Returns:
        Integer `(frames,)`: the index of the game frame that is displayed at each frame of `spans`.
    """
    return (_expand_spans(spans) * FPS / fps + 1e-9).astype(int)


def _expand_spans(spans: list[Span]) -> np.ndarray:
    return np.concatenate([np.arange(start, end) for start, end in spans])


@lru_cache(maxsize=32)
def _get_decoder(modality: str, options: str, location: str | None) -> Decoder:
    settings = parse_view_options(options, location)
    fps = settings.pop("fps")
    if modality == "audio":
        return _create_audio_decoder(Mixer(**settings), fps)
    height, width = settings.pop("size")
    renderer = Renderer(max(height, width), **settings)
    return _create_frame_decoder(renderer, size=(height, width), fps=fps, modality=modality)


def _create_audio_decoder(mixer: Mixer, fps: float) -> Decoder:
    def mix_audio(spans: list[Span], state: bytes) -> np.ndarray:
        start, end = (round(frame * SAMPLE_RATE / fps) for frame in (spans[0][0], spans[-1][1]))
        waveform = mixer.mix(decode_episode_cached(state))[start:end]
        return np.pad(waveform, (0, end - start - len(waveform)))

    return mix_audio


def _create_frame_decoder(renderer: Renderer, *, size: Size, fps: float, modality: str) -> Decoder:
    # The renderer's frames are square, and are center-cropped to `size`.
    rows, columns = (slice((max(size) - length) // 2, (max(size) + length) // 2) for length in size)

    def render_frames(spans: list[Span], state: bytes) -> np.ndarray:
        frame_indices = get_game_frame_indices(spans, fps)
        return compute_modality(modality, renderer, decode_episode_cached(state), frame_indices, (rows, columns))

    return render_frames
