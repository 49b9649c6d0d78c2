"""Data collators for the video and audio tokenizers."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from mugen_story.errors import check_count
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.stories.windows import Window
from mugen_story.models.media_tokenizer import MediaTokenizer

from .collator_base import Batch, DataCollator, Row, get_column, select_frames, stack_audio, stack_videos

_DEFAULT_CROP = 65_536  # samples


class VideoTokenizerCollator(DataCollator):
    """Creates the inputs of a `VideoVQVAE`, a `CompactVideoTokenizer` or a `CViViT`.

    A row has a uint8 `video`, `(frames, height, width, 3)` at the model's frame size. It is resampled to
    `config.frames`, unless the model encodes frames independently. An optional boolean `sprite_mask` or integer
    `semantic_map`, `(frames, height, width)`, selects the pixels that have `config.sprite_weight`.

    Args:
        model: Determines the shapes. It is not retained.
    """

    def __init__(self, model: MediaTokenizer) -> None:
        super().__init__()
        self.frame_size = model.frame_size
        self.frame_count = None if model.is_framewise else model.config.frames
        self.accepts_sprites = hasattr(model.config, "sprite_weight")

    def stack_rows(self, rows: Sequence[Any]) -> Batch:
        """Return the `videos` of `rows` and, if any row has a mask, their `sprites`."""
        rows = [row._asdict() if isinstance(row, Window) else row for row in rows]
        videos = stack_videos(get_column(rows, "video"), self.frame_size, self.frame_count)
        masks = [self._read_sprite_mask(row) for row in rows] if self.accepts_sprites else []
        if all(mask is None for mask in masks):
            return {"videos": videos}
        empty_mask = np.zeros(videos.shape[1:4], bool)
        sprites = np.stack([empty_mask if mask is None else mask for mask in masks])
        return {"videos": videos, "sprites": torch.from_numpy(sprites)}

    def _read_sprite_mask(self, row: Row) -> np.ndarray | None:
        if row.get("sprite_mask") is not None:
            return select_frames(row["sprite_mask"], self.frame_count)
        if row.get("semantic_map") is not None:
            return select_frames(row["semantic_map"], self.frame_count) >= FIRST_SPRITE_LABEL
        return None


class AudioTokenizerCollator(DataCollator):
    """Creates the inputs of an `AudioVQVAE` from rows with float mono `audio`, `(samples,)` at 22,050 Hz.

    Args:
        model: Determines the limits of `crop`. It is not retained.
        crop: The number of samples to take from each row. A shorter row is zero-padded. Defaults to 65,536, or to
            `config.samples` if that is lower.
        training: Whether a crop has a random offset. Otherwise it starts at sample 0.
    """

    def __init__(self, model: MediaTokenizer, crop: int | None = None, training: bool = True) -> None:
        super().__init__(training)
        config = model.config
        self.crop = min(_DEFAULT_CROP, config.samples) if crop is None else crop
        check_count("crop", self.crop, max(2048, config.compression), config.samples)

    def stack_rows(self, rows: Sequence[Row]) -> Batch:
        """Return the zero-padded `audio` of `rows`, and their `lengths`."""
        waveforms = get_column(rows, "audio")
        lengths = [len(waveform) for waveform in waveforms]
        return {"audio": stack_audio(waveforms, max(self.crop, *lengths)), "lengths": torch.tensor(lengths)}

    def create_inputs(self, batch: Batch) -> Batch:
        """Crop `batch` to float32 `audio`, `(batch_size, crop)`."""
        audio = batch["audio"]
        if not self.training or audio.shape[1] == self.crop:
            return {"audio": audio[:, : self.crop]}
        max_offsets = (batch["lengths"] - self.crop).clamp(min=0)
        offsets = (self._sample_uniform(len(audio), device=audio.device) * max_offsets).round().long()
        return {"audio": audio.gather(1, offsets[:, None] + torch.arange(self.crop, device=audio.device))}
