"""CLIP (frame features) and X-CLIP (video features) backbones, built on the transformers models."""

import html
import pickle
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from transformers import AutoConfig, AutoModel, AutoTokenizer
from transformers.image_utils import OPENAI_CLIP_MEAN, OPENAI_CLIP_STD

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.backbones.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Backbone,
    check_texts,
    iterate_frame_batches,
    normalize_pixels,
    to_numpy,
)
from mugen_story.evaluation.backbones.weights import hash_weights
from mugen_story.files import PathLike, is_hub_id
from mugen_story.models.loading import wrap_load_errors
from mugen_story.models.validation import check_video

_STRAIGHT_QUOTES = str.maketrans("‘’“”", "''\"\"")


def resize_and_center_crop(frame: np.ndarray, size: int, resample: Image.Resampling) -> np.ndarray:
    """Resize the shorter side of a frame to `size`, and crop the center square.

    The rounding is open_clip's. That of the transformers image processor can differ by one pixel.

    Args:
        frame: uint8 array of shape `(height, width, 3)`.
        size: Output height and width in pixels.
        resample: Pillow resampling filter.

    Returns:
        uint8 array of shape `(size, size, 3)`.
    """
    width, height = (int(size * length / min(frame.shape[:2])) for length in frame.shape[1::-1])
    left, top = (round((length - size) / 2) for length in (width, height))
    return np.asarray(Image.fromarray(frame).resize((width, height), resample))[top : top + size, left : left + size]


class _DualEncoder(Backbone):
    """Shared loading, preprocessing and text encoding of `CLIP` and `XCLIP`."""

    display_name: str
    model_type: str
    hub_id: str
    revision: str
    is_protocol_model: bool  # whether a paper's protocol uses `hub_id`
    resample: Image.Resampling
    pixel_statistics: tuple[Any, Any]  # the mean and the standard deviation of each channel

    def __init__(self, weights: PathLike | None = None) -> None:
        source = self.hub_id if weights is None else weights
        directory = Path(source).expanduser()
        if not (directory / "config.json").is_file() and (directory.exists() or not is_hub_id(source)):
            raise MugenStoryError(
                f"{source} has no config.json. weights must be the directory or Hub id of a {self.display_name} model."
            )
        is_pinned = source == self.hub_id and not directory.exists()
        location = str(directory if directory.exists() else source)  # on Windows, a Path has backslashes in a Hub id
        network, self.tokenizer = self._load_pretrained(location, self.revision if is_pinned else "main")
        fingerprint = hash_weights(network) + self.tokenizer.backend_tokenizer.to_str()
        name = f"{self.display_name} ({directory.name})"
        super().__init__(name, network, fingerprint, is_pinned and self.is_protocol_model)

    def _load_pretrained(self, source: str, revision: str) -> tuple[Any, Any]:
        options: dict[str, Any] = {"revision": revision, "trust_remote_code": False}
        try:
            config = AutoConfig.from_pretrained(source, **options)
        except (OSError, ValueError) as error:
            raise MugenStoryError(
                f"The config of {source} could not be read or downloaded ({type(error).__name__}). "
                "Check the name and the connection, or pass a local model directory as weights."
            ) from None
        if config.model_type != self.model_type:
            raise MugenStoryError(f"{source} has model_type={config.model_type!r}, expected {self.model_type!r}.")
        with wrap_load_errors(source):
            try:
                network, loading_info = AutoModel.from_pretrained(
                    source, dtype=torch.float32, weights_only=True, output_loading_info=True, **options
                )
            except (pickle.UnpicklingError, EOFError):
                raise ValueError("the weights file is truncated, or contains objects other than tensors") from None
            if loading_info["missing_keys"]:  # transformers would initialize them randomly
                raise ValueError(f"the state dict lacks the key {min(loading_info['missing_keys'])}")
            tokenizer = AutoTokenizer.from_pretrained(source, split_special_tokens=True, **options)
            # transformers creates an empty tokenizer if the files are missing.
            if len(tokenizer) != config.text_config.vocab_size:
                raise ValueError("the tokenizer is missing, or its vocabulary size differs from the model's")
        return network, tokenizer

    def _preprocess_frames(self, frames: np.ndarray) -> torch.Tensor:
        size = self.network.config.vision_config.image_size
        pixels = torch.from_numpy(np.stack([resize_and_center_crop(frame, size, self.resample) for frame in frames]))
        return normalize_pixels(pixels, *self.pixel_statistics).movedim(3, 1).to(self.device)

    @torch.inference_mode()
    def texts(self, texts: list[str]) -> np.ndarray:
        """Embed texts one at a time, so that no result depends on another text's length.

        Args:
            texts: Strings. One that exceeds the context length is truncated, and keeps its end token.

        Returns:
            Float32 array of shape `(text_count, projection_dim)`, not normalized.
        """
        max_length, features = self.network.config.text_config.max_position_embeddings, []
        for text in check_texts(texts):
            cleaned = html.unescape(html.unescape(text)).translate(_STRAIGHT_QUOTES)  # open_clip's text cleaning
            encoding = self.tokenizer(cleaned, truncation=True, max_length=max_length, return_tensors="pt")
            input_ids = encoding["input_ids"]
            features.append(to_numpy(self.network.get_text_features(input_ids.to(self.device)).pooler_output))
        return np.concatenate(features)


class CLIP(_DualEncoder):
    """CLIP ViT-L/14 at 336 px, which StoryBench uses for FID, SIM and VTM.

    Args:
        weights: Directory or Hub id of a CLIP model. Defaults to `hub_id` at the pinned `revision`.
    """

    display_name = "CLIP"
    model_type = "clip"
    hub_id = "openai/clip-vit-large-patch14-336"
    revision = "ce19dc912ca5cd21c8a653c79e251e808ccabcd1"
    is_protocol_model = True
    resample = Image.Resampling.BICUBIC
    pixel_statistics = (OPENAI_CLIP_MEAN, OPENAI_CLIP_STD)

    @torch.inference_mode()
    def frames(self, video: np.ndarray) -> np.ndarray:
        """Embed each frame.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.

        Returns:
            Float32 array of shape `(frame_count, projection_dim)`, projected and not normalized.
        """
        batches = iterate_frame_batches(check_video(video))
        outputs = (self.network.get_image_features(self._preprocess_frames(batch)) for batch in batches)
        return np.concatenate([to_numpy(output.pooler_output) for output in outputs])


class XCLIP(_DualEncoder):
    """X-CLIP, for video-text matching that is sensitive to motion.

    Text features omit the model's video-specific prompts, which would make them depend on one video.

    Args:
        weights: Directory or Hub id of an X-CLIP model. Defaults to `hub_id` at the pinned `revision`.
    """

    display_name = "X-CLIP"
    model_type = "xclip"
    hub_id = "microsoft/xclip-base-patch32"
    revision = "a2e27a78a2b5d802e894b8a1ef14f3a8ce490963"
    is_protocol_model = False
    resample = Image.Resampling.BILINEAR
    pixel_statistics = (IMAGENET_MEAN, IMAGENET_STD)

    @torch.inference_mode()
    def video(self, video: np.ndarray, fps: float | None = None) -> np.ndarray:
        """Embed a video from the middle frame of each of the model's `num_frames` equal segments (8 by default).

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.
            fps: Ignored.

        Returns:
            Float32 array of shape `(projection_dim,)`.
        """
        video, frame_count = check_video(video), self.network.config.vision_config.num_frames
        sampled_frames = video[(2 * np.arange(frame_count) + 1) * len(video) // (2 * frame_count)]
        pixel_values = self._preprocess_frames(sampled_frames)[None]
        return to_numpy(self.network.get_video_features(pixel_values).pooler_output[0])
