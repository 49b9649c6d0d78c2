"""Conversion of files and arrays of any size, frame rate, sample rate or channel count to model inputs."""

import copy
import logging
import os
from collections.abc import Iterable, Sequence
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tokenizers import Tokenizer
from torch.nn import functional as F
from transformers import MODEL_MAPPING, AutoConfig, BatchFeature, PreTrainedConfig, PreTrainedTokenizerFast
from transformers.feature_extraction_utils import FeatureExtractionMixin
from transformers.utils import FEATURE_EXTRACTOR_NAME, cached_file

from mugen_story.errors import MugenStoryError, check_choice, check_prompts
from mugen_story.frame_directories import list_frame_files
from mugen_story.media import SAMPLE_RATE, read_audio, resample_audio
from mugen_story.video_reader import VideoReader

from .configuration_utils import check_config_limits, get_height_width
from .media_tokenizer import MediaTokenizer
from .modeling_utils import PublishingMixin
from .validation import check_fps, check_output_size, check_video, resolve_alias, to_numpy, warn_if_truncated

logger = logging.getLogger(__name__)
_MAX_CHANNELS = 8
_LOCATION_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "subfolder")


class MugenProcessor(PublishingMixin, FeatureExtractionMixin):  # type: ignore[misc]
    """Converts video, audio and text to batches of fixed-length clips.

    Longer input is truncated, with a warning. Shorter video repeats its last frame, and shorter audio is zero-padded.

    Args:
        size: The side length or `(height, width)` of a frame, in pixels. None if the model takes no video.
        frames: The number of frames in a clip.
        fps: The frame rate of a clip.
        samples: The number of audio samples in a clip, at `SAMPLE_RATE`. None if the model takes no audio.
        antialias: Whether to use antialiasing when resizing.
        text_tokenizer: A fast tokenizer, or its serialized form from `to_dict`. None if the model takes no text.
        crop: Whether to center-crop frames of another aspect ratio. Otherwise they are stretched.
        **kwargs: Passed to `FeatureExtractionMixin`.
    """

    crop = False

    def __init__(
        self,
        size: int | Sequence[int] | None = None,
        frames: int | None = None,
        fps: float | None = None,
        samples: int | None = None,
        antialias: bool = True,
        text_tokenizer: Any = None,
        crop: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        check_config_limits({"size": size, "frames": frames, "fps": fps, "samples": samples})
        self.size, self.frames, self.fps, self.samples, self.antialias = size, frames, fps, samples, antialias
        if crop:  # False stays a class attribute and is not saved, because a backbone's digest hashes `to_dict()`
            self.crop = True
        if isinstance(text_tokenizer, dict):  # serialized by `to_dict`
            settings = {name: text_tokenizer[name] for name in ("pad_token", "model_max_length")}
            backend = Tokenizer.from_str(text_tokenizer["definition"])
            text_tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, split_special_tokens=True, **settings)
        self.text_tokenizer = text_tokenizer

    @classmethod
    def from_model_config(cls, config: PreTrainedConfig, text_tokenizer: Any = None) -> "MugenProcessor":
        """Create the processor for a model.

        Args:
            config: The model's config.
            text_tokenizer: The model's text tokenizer, if it takes text.

        Returns:
            A processor with the clip format of `config`.
        """
        names = ("size", "frames", "fps", "samples", "antialias")
        settings = {name: getattr(config, name) for name in names if hasattr(config, name)}
        is_real_video = getattr(config, "art", None) == "none"  # imported videos are always center-cropped
        return cls(**settings, text_tokenizer=text_tokenizer, crop=is_real_video)

    @classmethod
    def get_feature_extractor_dict(
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Read the settings for `from_pretrained`. A media tokenizer without a saved processor has them in its config.

        Args:
            pretrained_model_name_or_path: A local directory or a Hub id.
            **kwargs: The other arguments of `from_pretrained`.

        Returns:
            The settings, and the unused entries of `kwargs`.
        """
        path = pretrained_model_name_or_path
        location = {name: kwargs[name] for name in _LOCATION_OPTIONS if name in kwargs}
        if not cached_file(path, FEATURE_EXTRACTOR_NAME, _raise_exceptions_for_missing_entries=False, **location):
            config = AutoConfig.from_pretrained(path, trust_remote_code=False, **location)
            model_class: Any = MODEL_MAPPING[type(config)]
            if issubclass(model_class, MediaTokenizer):
                unused_options = {name: value for name, value in kwargs.items() if name not in location}
                return cls.from_model_config(config).to_dict(), unused_options
        return super().get_feature_extractor_dict(path, **kwargs)

    def _save(self, directory: Path, **options: Any) -> Any:
        """The text tokenizer is also saved in its own files, for `AutoTokenizer`."""
        saved_files = super()._save(directory, **options)
        if self.text_tokenizer is not None:
            tokenizer = copy.deepcopy(self.text_tokenizer)
            tokenizer._set_processor_class(type(self).__name__)  # otherwise `AutoProcessor` returns the tokenizer
            saved_files += tokenizer.save_pretrained(directory)
        return saved_files

    def to_dict(self) -> dict[str, Any]:
        """Return the settings to save. They embed the text tokenizer, because `AutoProcessor` reads only one file."""
        tokenizer = self.text_tokenizer and {
            "definition": self.text_tokenizer.backend_tokenizer.to_str(),
            "pad_token": self.text_tokenizer.pad_token,
            "model_max_length": self.text_tokenizer.model_max_length,
        }
        return vars(self) | {"feature_extractor_type": type(self).__name__, "text_tokenizer": tokenizer}

    def __repr__(self) -> str:
        return f"MugenProcessor(size={self.size}, frames={self.frames}, fps={self.fps}, samples={self.samples})"

    def get_clip_byte_count(self, modality: str) -> int:
        """Compute the size of one processed clip.

        Args:
            modality: `"video"` (uint8) or `"audio"` (float32).

        Returns:
            The size in bytes, or 0 if the model does not take `modality`.
        """
        if modality == "video":
            return 3 * prod(get_height_width(self.size or 0)) * (self.frames or 0)
        return 4 * (self.samples or 0)

    def __call__(
        self,
        videos: Any = None,
        audio: Any = None,
        text: str | Sequence[str] | None = None,
        fps: float | None = None,
        sample_rate: int = SAMPLE_RATE,
        *,
        return_tensors: str | None = "pt",
        video: Any = None,
    ) -> BatchFeature:
        """Prepare the inputs of a model.

        Args:
            videos: A file, a directory of frames or a uint8 array `(frames, height, width, 3)`, or a batch of these.
            audio: A file or an array `(samples,)` or `(samples, channels)`, or a batch of these. An array
                `(batch_size, samples)` is a batch of mono clips.
            text: A text or a batch of texts.
            fps: The frame rate of video arrays and directories. If None, each has the duration of one clip.
            sample_rate: The sample rate of audio arrays, in Hz.
            return_tensors: `"pt"` for tensors, and `"np"` or None for NumPy arrays.
            video: An alias of `videos`.

        Returns:
            Keyword arguments for the model, for the modalities that were passed: uint8 `videos`
            `(batch_size, frames, height, width, 3)`, float32 `audio` `(batch_size, samples)`, and int64 `input_ids` and
            `attention_mask` `(batch_size, length)`.
        """
        video = resolve_alias(videos=videos, video=video)
        check_choice("return_tensors", return_tensors or "np", ("pt", "np"))
        inputs: dict[str, Any] = {}
        for name, value, setting in (
            ("video", video, self.size),
            ("audio", audio, self.samples),
            ("text", text, self.text_tokenizer),
        ):
            if value is not None and setting is None:
                raise MugenStoryError(f"This model takes no {name}. Omit that argument, or load another model.")
        if video is not None:
            inputs["videos"] = torch.stack([self._load_video(clip, fps) for clip in self._to_batch(video, "video")])
        if audio is not None:
            inputs["audio"] = torch.stack(
                [self._load_audio(clip, sample_rate) for clip in self._to_batch(audio, "audio")]
            )
        if text is not None:
            texts = check_prompts(text)
            check_output_size(len(texts))
            warn_if_truncated(self.text_tokenizer, texts)
            inputs |= self.encode_texts(texts)
        return BatchFeature(inputs if return_tensors == "pt" else {name: to_numpy(x) for name, x in inputs.items()})

    def encode_texts(self, texts: list[str]) -> dict[str, torch.Tensor]:
        """Tokenize texts, without the validation and warnings of `__call__`.

        Args:
            texts: The batch.

        Returns:
            int64 `input_ids` and `attention_mask` `(len(texts), length)`, padded to the longest text.
        """
        encoded = self.text_tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        return {name: encoded[name] for name in ("input_ids", "attention_mask")}

    def _to_batch(self, media: Any, modality: str) -> list[Any]:
        batch = [media] if isinstance(media, str | os.PathLike) else media
        if _is_single_clip(getattr(batch, "shape", ()), modality):
            batch = [batch]
        if not len(batch):
            raise MugenStoryError(f"The batch of {modality} is empty. Pass at least one clip.")
        check_output_size(len(batch), len(batch) * self.get_clip_byte_count(modality))
        return list(batch)

    def _load_video(self, clip: Any, fps: float | None) -> torch.Tensor:
        assert self.frames and self.fps and self.size
        if fps is not None:
            check_fps(fps)
        clip_duration = self.frames / self.fps
        if not isinstance(clip, str | os.PathLike):
            clip = check_video(clip)
            fps = fps or len(clip) / clip_duration
            indices = np.minimum((np.arange(self.frames) / self.fps * fps + 1e-6).astype(int), len(clip) - 1)
            _warn_if_clip_truncated("video", len(clip) / fps, clip_duration)
            return self._resize_frames(clip[index] for index in indices)
        if fps is None and os.path.isdir(clip):  # noqa: PTH112, since Path.is_dir raises for a long name
            fps = len(list_frame_files(Path(clip))) / clip_duration
        with VideoReader(Path(clip), directory_fps=fps) as reader:
            _warn_if_clip_truncated("video", reader.duration, clip_duration)
            return self._resize_frames(reader.sample_frames(self.fps, self.frames))

    def _resize_frames(self, frames: Iterable[np.ndarray]) -> torch.Tensor:
        return torch.cat([self.resize(torch.tensor(np.ascontiguousarray(frame))[None]) for frame in frames])

    def resize(self, frames: torch.Tensor) -> torch.Tensor:
        """Resize frames to the model's frame size.

        Args:
            frames: uint8 `(frame_count, height, width, 3)`.

        Returns:
            uint8 `(frame_count, *size, 3)`.
        """
        assert self.size
        if frames.shape[1:3] == (size := get_height_width(self.size)):
            return frames
        if self.crop:
            height, width = frames.shape[1:3]
            scale = min(height / size[0], width / size[1])
            rows, columns = (max(round(length * scale), 1) for length in size)
            frames = frames.narrow(1, (height - rows) // 2, rows).narrow(2, (width - columns) // 2, columns)
        channels_first = frames.movedim(3, 1) if self.antialias else frames.movedim(3, 1).float()
        resized = F.interpolate(channels_first, size, mode="bilinear", antialias=self.antialias)
        return resized.movedim(1, 3).to(torch.uint8)  # truncates instead of rounding, like the paper's retriever

    def _load_audio(self, clip: Any, sample_rate: int) -> torch.Tensor:
        assert self.samples
        clip_duration = self.samples / SAMPLE_RATE
        if isinstance(clip, str | os.PathLike):
            audio = read_audio(Path(clip), 2 * clip_duration)
        else:
            clip = to_numpy(clip)
            if clip.ndim not in (1, 2) or not clip.size or clip.dtype.kind not in "fi" or not np.isfinite(clip).all():
                raise MugenStoryError(
                    f"Expected finite audio of shape (samples,) or (samples, channels), got {clip.dtype} {clip.shape}."
                )
            if clip.dtype.kind == "i":
                clip = clip / -float(np.iinfo(clip.dtype).min)
            mono = clip if clip.ndim == 1 else clip.mean(axis=int(clip.shape[0] >= clip.shape[1]))  # the shorter axis
            audio = resample_audio(mono[: int(2 * clip_duration * sample_rate)].astype(np.float32), sample_rate)
        _warn_if_clip_truncated("audio", len(audio) / SAMPLE_RATE, clip_duration)
        return F.pad(torch.tensor(audio), (0, self.samples - len(audio)))


def _is_single_clip(shape: Sequence[int], modality: str) -> bool:
    """Return whether an array of `shape` has no batch axis."""
    if modality == "video":
        return len(shape) == 4
    return len(shape) == 1 or (len(shape) == 2 and shape[1] <= _MAX_CHANNELS < shape[0])


def _warn_if_clip_truncated(modality: str, duration: float, clip_duration: float) -> None:
    if duration > 1.1 * clip_duration:
        logger.warning("The %s is longer than a clip. Only its first %.1f s are used.", modality, clip_duration)
