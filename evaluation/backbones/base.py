"""The `Backbone` base class, with the input validation and preprocessing that backbones share."""

import hashlib
import math
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mugen_story.errors import MAX_TEXT_CHARACTERS, MugenStoryError
from mugen_story.models.utils.devices import get_default_device

FEATURE_METHODS = ("frames", "video", "audio", "texts", "quality")
IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_FRAME_BATCH_SIZE = 4  # fixed, because the floating-point rounding of a convolution depends on the batch size


class _UnsupportedMethodError(MugenStoryError, AttributeError):
    """Also an `AttributeError`, so that `hasattr` returns False for an unsupported feature method."""


class Backbone:
    """Base class of feature extractors.

    A subclass implements some of the methods below. Each returns a float32 NumPy array. Video is uint8 RGB of shape
    `(frame_count, height, width, 3)`, and audio is float mono at 22,050 Hz.

    - `frames(video)`: `(frame_count, feature_size)`
    - `video(video, fps)`: `(feature_size,)`
    - `audio(samples)`: `(feature_size,)`
    - `texts(texts)`: `(text_count, feature_size)`
    - `quality(video)`: `(2,)`

    Args:
        name: Display name, used in reports.
        network: The network. It is moved to the default device and put in eval mode.
        weights_fingerprint: String that identifies the weights and any configurable preprocessing.
        is_official: Whether the weights are verified to be those of a paper's protocol.

    Attributes:
        digest: Hash of the class name, `version` and `weights_fingerprint`, in 16 hex digits. It keys the feature
            cache, so renaming a subclass invalidates its cached features.
    """

    version = 1  # increment it in a subclass whose features change, to invalidate the cache

    def __init__(self, name: str, network: nn.Module, weights_fingerprint: str, is_official: bool) -> None:
        self.name, self.is_official = name, is_official
        identity = f"{type(self).__name__} {self.version} {weights_fingerprint}"
        self.digest = hashlib.sha256(identity.encode()).hexdigest()[:16]
        self.device = get_default_device()
        self.network: Any = network.to(self.device).eval()

    def __getattr__(self, name: str) -> Any:
        if name in FEATURE_METHODS:
            supported = ", ".join(method for method in FEATURE_METHODS if hasattr(type(self), method))
            raise _UnsupportedMethodError(f"The backbone {self.name} does not support `{name}`, only: {supported}.")
        raise AttributeError(f"{type(self).__name__} has no attribute {name!r}")

    def __repr__(self) -> str:
        return f"<{self.name} {self.digest}>"


def check_audio(samples: Any) -> np.ndarray:
    """Validate a mono waveform.

    Args:
        samples: Finite float array-like of shape `(sample_count,)`, not empty.

    Returns:
        The waveform as float32.
    """
    waveform = np.asarray(samples)
    if waveform.dtype.kind != "f" or waveform.ndim != 1 or not waveform.size or not np.isfinite(waveform).all():
        raise MugenStoryError(
            f"samples must be a finite float mono waveform at 22,050 Hz, got {waveform.dtype} {waveform.shape}."
        )
    return waveform.astype(np.float32)


def check_texts(texts: Iterable[str]) -> list[str]:
    """Validate a batch of texts.

    Args:
        texts: One or more strings of at most `MAX_TEXT_CHARACTERS`. A string may be empty, as a generated caption can.

    Returns:
        The texts as a list.
    """
    sentences = [] if isinstance(texts, str) else list(texts)
    if not sentences or not all(isinstance(text, str) for text in sentences):
        raise MugenStoryError(f"texts must be a list of one or more strings, got {texts!r:.60}.")
    if (length := max(map(len, sentences))) > MAX_TEXT_CHARACTERS:
        raise MugenStoryError(f"A text has length {length:,}, over the limit of {MAX_TEXT_CHARACTERS:,} characters.")
    return sentences


def iterate_frame_batches(video: np.ndarray) -> Iterator[np.ndarray]:
    """Split a video into batches of a fixed number of frames.

    Args:
        video: Array of shape `(frame_count, height, width, 3)`.

    Returns:
        An iterator over consecutive slices of `video`. The last may be shorter.
    """
    return (video[start : start + _FRAME_BATCH_SIZE] for start in range(0, len(video), _FRAME_BATCH_SIZE))


def compute_window_starts(length: float, window_length: float) -> np.ndarray:
    """Return the start offsets of the fewest evenly spaced windows that cover a signal.

    An excess of up to 2% of a window, such as a codec's padding, does not add a window.

    Args:
        length: Length of the signal.
        window_length: Length of a window, in the same unit.

    Returns:
        Float64 array of shape `(window_count,)`, with at least one element.
    """
    return np.linspace(0, max(length - window_length, 0), max(math.ceil(length / window_length - 0.02), 1))


def to_channels_first(frame: np.ndarray) -> torch.Tensor:
    """Convert one frame to a float image batch.

    Args:
        frame: Array of shape `(height, width, 3)`.

    Returns:
        Float32 tensor of shape `(1, 3, height, width)`, with the value range of `frame`.
    """
    return torch.from_numpy(frame[None].astype(np.float32, order="C")).movedim(3, 1)


def resize_frames(frames: Iterable[np.ndarray], size: int) -> torch.Tensor:
    """Resize frames to a square, bilinearly and without antialiasing.

    Frames are converted to float one at a time, which bounds the memory at full resolution.

    Args:
        frames: uint8 arrays of shape `(height, width, 3)`.
        size: Output height and width in pixels.

    Returns:
        Float32 tensor of shape `(frame_count, 3, size, size)` in [0, 255].
    """
    return torch.cat([F.interpolate(to_channels_first(frame), size, mode="bilinear") for frame in frames])


def normalize_pixels(frames: torch.Tensor, mean: tuple[float, ...], std: tuple[float, ...]) -> torch.Tensor:
    """Scale pixels to [0, 1], then standardize each channel.

    Args:
        frames: Tensor of shape `(..., 3)` in [0, 255].
        mean: Mean of each channel.
        std: Standard deviation of each channel.

    Returns:
        Float32 tensor with the shape of `frames`.
    """
    return (frames / 255 - torch.tensor(mean)) / torch.tensor(std)


def to_numpy(features: torch.Tensor) -> np.ndarray:
    """Convert a tensor to NumPy.

    Args:
        features: Tensor on any device.

    Returns:
        Float32 array of the same shape.
    """
    return features.float().cpu().numpy()
