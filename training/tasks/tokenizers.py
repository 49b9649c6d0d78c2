"""Base classes for tokenizer tasks, and the `video_vqvae`, `video_tokenizer` and `audio_vqvae` tasks."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch

from mugen_story.errors import check_count
from mugen_story.files import write_bytes
from mugen_story.hub_datasets.art.packs import ArtPack
from mugen_story.hub_datasets.clips.base import ClipDataset
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.game import GameClipSource
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.media import encode_audio, encode_mp4
from mugen_story.models.compact_video_tokenizer.modeling_compact_video_tokenizer import CompactVideoTokenizer
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.utils.devices import get_default_device
from mugen_story.models.vqvae.modeling_audio_vqvae import AudioVQVAE, compute_magnitude_spectrogram
from mugen_story.models.vqvae.modeling_video_vqvae import VideoVQVAE
from mugen_story.training.arguments import count_loader_workers
from mugen_story.training.data.clip_models import create_or_load_clip_model
from mugen_story.training.data.frame_cache import load_into_memory
from mugen_story.training.data.map_datasets import ChunkedDataset, MappedDataset
from mugen_story.training.data.tokenizer_collators import AudioTokenizerCollator, VideoTokenizerCollator
from mugen_story.training.data_settings import resolve_data_settings
from mugen_story.training.model_setup import resolve_model_path
from mugen_story.training.recipe import Recipe
from mugen_story.video_files import Size

from .base import Batch, Task, require_game_clips, select_sample_rows

_CROPS_PER_CLIP = 16


class TokenizerTask(Task):
    """A task that trains a `MediaTokenizer`, and saves it with its processor."""

    model: MediaTokenizer
    token_fields = ("ids",)

    def reconstruct(self, clip: np.ndarray) -> np.ndarray:
        """Encode and decode one clip.

        Args:
            clip: uint8 `(frames, height, width, 3)` or float32 `(samples,)`.

        Returns:
            The reconstruction, in the same format.
        """
        return self.model.decode(self.model.encode(clip[None]))[0].cpu().numpy()

    def save(self, output_directory: Path) -> None:
        """Save the model and its processor in `output_directory`."""
        self.model.save_pretrained(output_directory)
        MugenProcessor.from_model_config(self.model.config).save_pretrained(output_directory)


class ClipTask(TokenizerTask):
    """A tokenizer task that reads a `ClipSource`.

    Args:
        recipe: The run's recipe.
        data: Game clips or imported videos.
        defaults: The data settings that the subclass accepts besides `art` and `config`.
    """

    def __init__(self, recipe: Recipe, data: ShardFolder, **defaults: Any) -> None:
        self.data = data
        self.settings = resolve_data_settings(recipe, art=None, **defaults)
        self.source = open_clip_source(data, self.settings["art"])

    def load_clips(self, split: str, require_audio: bool = False) -> ClipDataset:
        """Load a split of the recipe's dataset config.

        Args:
            split: The split's name.
            require_audio: Whether to exclude clips without audio.

        Returns:
            The clips.
        """
        return self.source.load_clips(split, self.settings["config"], require_audio=require_audio)


class GameStateTask(ClipTask):
    """A tokenizer task whose labels are computed from game state.

    Args:
        recipe: The run's recipe.
        data: Game clips.
        defaults: As for `ClipTask`.
    """

    def __init__(self, recipe: Recipe, data: ShardFolder, **defaults: Any) -> None:
        require_game_clips(data)
        super().__init__(recipe, data, **defaults)

    @property
    def pack(self) -> ArtPack:
        """The art pack that the clips are rendered with."""
        return cast(GameClipSource, self.source).pack


class VideoVQVAETask(ClipTask):
    """Trains a `VideoVQVAE`, or a subclass's `model_class`, on complete clips.

    Args:
        recipe: The run's recipe.
        data: Game clips or imported videos.
        defaults: As for `ClipTask`.
    """

    model_class: type[MediaTokenizer] = VideoVQVAE

    def __init__(self, recipe: Recipe, data: ShardFolder, **defaults: Any) -> None:
        super().__init__(recipe, data, **defaults)
        self.model = create_or_load_clip_model(
            recipe, self.model_class, self.source, get_derived_settings=self.get_derived_settings
        )
        self.source.check_readable()
        self.set_collator(VideoTokenizerCollator(self.model))

    def get_derived_settings(self) -> dict[str, Any]:
        """Return the config fields that the data determines."""
        return {}

    def load_dataset(self, split: str) -> Any:
        """Return the videos of `split`, as rows for `VideoTokenizerCollator`."""
        read_row = partial(_read_video_row, frame_size=self.model.frame_size, frame_count=self.model.config.frames)
        return MappedDataset(self.load_clips(split), read_row)

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write clips of `split` next to their reconstructions in `output_directory`."""
        for index, clip in enumerate(select_sample_rows(self.load_clips(split))):
            video = clip.read_video(self.model.frame_size, self.model.config.frames)
            comparison = np.concatenate([video, self.reconstruct(video)], 2)
            write_bytes(output_directory / f"{index}.mp4", encode_mp4(comparison, self.model.config.fps))


class CompactVideoTokenizerTask(VideoVQVAETask):
    """Trains a `CompactVideoTokenizer` on single frames.

    The model encodes frames independently, and frames of many clips are more diverse than those of one.

    Args:
        recipe: `data.cached_frames` is the number of training frames to keep on the device, or 0 for no cache.
        data: Game clips or imported videos.
    """

    model_class = CompactVideoTokenizer

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        if recipe.from_pretrained:
            path = resolve_model_path(recipe.from_pretrained, "compact_tokenizer")
            recipe = replace(recipe, from_pretrained=str(path))
        super().__init__(recipe, data, cached_frames=0)
        check_count("cached_frames", self.settings["cached_frames"], 0, 10**9)
        self.cache: Batch = {}
        self.collate = partial(_collate_frames_or_indices, stack_rows=self.collate)

    def load_dataset(self, split: str) -> Any:
        """Return the frames of `split`. With `data.cached_frames`, training items are indices into the cache."""
        read_row = partial(_read_frame_row, frame_size=self.model.frame_size, frame_count=self.model.config.frames)
        frames = ChunkedDataset(self.load_clips(split), self.model.config.frames, read_row)
        if split != "train" or not (frame_count := self.settings["cached_frames"]):
            return frames
        if not self.cache:
            device = get_default_device()
            worker_count = count_loader_workers() if device.type == "cuda" else 0
            self.cache = load_into_memory(
                frames, collate=self.collate, row_count=frame_count, device=device, worker_count=worker_count
            )
        return range(len(self.cache["videos"]))

    def compute_losses(self, model: Callable[..., Any], batch: Batch) -> dict[str, torch.Tensor]:
        """Run `model` on `batch`, or on the cached frames that it indexes."""
        if "cache_indices" in batch:
            batch = {name: values[batch["cache_indices"]] for name, values in self.cache.items()}
        return super().compute_losses(model, batch)


class AudioVQVAETask(ClipTask):
    """Trains an `AudioVQVAE` on crops. For a new model, the losses are normalized by statistics of 64 crops.

    Args:
        recipe: `data.crop` is the crop length in samples.
        data: Game clips, or imported videos with audio.
    """

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        super().__init__(recipe, data, crop=None)
        self.model = create_or_load_clip_model(recipe, AudioVQVAE, self.source)
        config = self.model.config
        if recipe.from_pretrained and not self.source.has_game_state:  # no weight depends on the length
            config.samples = max(self.source.sample_count, config.compression)
        collator = AudioTokenizerCollator(self.model, self.settings["crop"])
        self.set_collator(collator)
        self.settings["crop"] = collator.crop
        if not recipe.from_pretrained:
            dataset = self.load_dataset("train")
            crops = self.collate([dataset[index * len(dataset) // 64] for index in range(64)])["audio"]
            config.signal_variance = max(crops.var().item(), 1e-6)
            spectrograms = compute_magnitude_spectrogram(crops, 2048, 256, 1536)  # FFT size, hop and window length
            config.spectrum_norm = max(spectrograms.flatten(1).norm(dim=1).mean().item(), 1e-3)

    def load_dataset(self, split: str) -> ChunkedDataset:
        """Return evenly spaced crops of each clip of `split` that has audio."""
        read_row = partial(_read_crop_row, length=self.settings["crop"], tracks=self.model.config.tracks)
        return ChunkedDataset(self.load_clips(split, require_audio=True), _CROPS_PER_CLIP, read_row)

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write the audio of clips of `split`, followed by its reconstruction, to `output_directory`."""
        for index, clip in enumerate(select_sample_rows(self.load_dataset(split).rows)):
            audio = clip.read_audio(self.model.config.tracks)
            write_bytes(output_directory / f"{index}.wav", encode_audio(np.r_[audio, self.reconstruct(audio)], "wav"))


def _read_video_row(clip: Clip, *, frame_size: Size, frame_count: int) -> dict[str, Any]:
    return {"video": clip.read_video(frame_size, frame_count)}


def _read_frame_row(clip: Clip, index: int, *, frame_size: Size, frame_count: int) -> dict[str, Any]:
    indices = clip.get_frame_indices(frame_count)[index : index + 1]
    return {"video": clip.read_frames(frame_size, indices), "sprite_mask": clip.read_sprite_mask(frame_size, indices)}


def _read_crop_row(clip: Clip, crop_index: int, *, length: int, tracks: list[str]) -> dict[str, Any]:
    audio = clip.read_audio(tracks)
    start = crop_index * max(len(audio) - length, 0) // (_CROPS_PER_CLIP - 1)
    return {"audio": audio[start : start + length]}


def _collate_frames_or_indices(rows: list[Any], *, stack_rows: Callable[[list[Any]], Batch]) -> Batch:
    return {"cache_indices": torch.tensor(rows)} if isinstance(rows[0], int) else stack_rows(rows)
