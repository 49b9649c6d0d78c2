"""The DOVER video quality backbone, which scores resized frames (aesthetic) and unscaled fragments (technical)."""

import numpy as np
import torch
from torch.nn import functional as F

from mugen_story.evaluation.backbones.base import (
    IMAGENET_MEAN,
    IMAGENET_STD,
    Backbone,
    normalize_pixels,
    resize_frames,
    to_channels_first,
    to_numpy,
)
from mugen_story.evaluation.backbones.dover_networks import FRAGMENTS, DoverNetwork
from mugen_story.evaluation.backbones.weights import (
    PinnedWeights,
    read_state_dict,
    resolve_weights,
    wrap_state_dict_errors,
)
from mugen_story.files import PathLike
from mugen_story.models.validation import check_video

PIN = PinnedWeights(
    "DOVER.pth",
    "f4a42c0bbc94c94dd7409e7f40887d44c5c30314d1d09e7edf03cc35813b4838",
    "https://github.com/VQAssessment/DOVER/releases/download/v0.1.0/DOVER.pth",
)
_IMAGE_SIZE = 224
_CLIP_FRAME_COUNT = 32
_FRAME_STRIDE = 2
_CLIP_COUNT = 3
_FRAGMENT_SIZE = _IMAGE_SIZE // FRAGMENTS


def _sample_starts(length: int, segment_count: int, span: int, rng: np.random.Generator) -> np.ndarray:
    """Draw a start index in each of `segment_count` equal segments, leaving `span` after it if possible."""
    segment_length = length // segment_count
    return segment_length * np.arange(segment_count) + rng.integers(max(segment_length - span, 1), size=segment_count)


def sample_aesthetic_view(video: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
    """Sample 32 frames and resize them to 224 px.

    Args:
        video: uint8 array of shape `(frame_count, height, width, 3)`.
        rng: Source of the frame offsets.

    Returns:
        Float32 tensor of shape `(1, 32, 224, 224, 3)` in [0, 255].
    """
    if len(video) < _CLIP_FRAME_COUNT:  # the official sampler would take the first frame 32 times
        indices = np.arange(_CLIP_FRAME_COUNT) * len(video) // _CLIP_FRAME_COUNT
    else:
        indices = _sample_starts(len(video), _CLIP_FRAME_COUNT, _FRAME_STRIDE, rng)
    return resize_frames((video[index] for index in indices), _IMAGE_SIZE).round().movedim(1, 3)[None]


def sample_technical_view(video: np.ndarray, rng: np.random.Generator) -> torch.Tensor:
    """Sample three clips of every second frame, as mosaics of 7 by 7 unscaled fragments.

    Frame indices wrap around the end of the video. The frames of one clip share their fragment positions.

    Args:
        video: uint8 array of shape `(frame_count, height, width, 3)`.
        rng: Source of the clip starts and fragment positions.

    Returns:
        uint8 tensor of shape `(3, 32, 224, 224, 3)`.
    """
    clips = []
    for start in _sample_starts(len(video), _CLIP_COUNT, _CLIP_FRAME_COUNT * _FRAME_STRIDE, rng):
        rows = _sample_mosaic_indices(video.shape[1], rng)
        columns = _sample_mosaic_indices(video.shape[2], rng).T
        indices = ((start + _FRAME_STRIDE * np.arange(_CLIP_FRAME_COUNT)) % len(video)).tolist()
        mosaics = {index: _upscale_frame(video[index])[rows, columns] for index in set(indices)}
        clips.append([mosaics[index] for index in indices])
    return torch.from_numpy(np.array(clips))


def _sample_mosaic_indices(length: int, rng: np.random.Generator) -> np.ndarray:
    """Return the source index along an axis of `length` pixels for each mosaic pixel, with shape `(224, 224)`.

    As in DOVER, the grid is computed before upscaling, so it covers only a corner of a frame under 224 px.
    """
    cell_size = length // FRAGMENTS
    offsets = np.minimum(cell_size * np.arange(FRAGMENTS), max(length - _FRAGMENT_SIZE, 0))[:, None]
    offsets = offsets + rng.integers(max(cell_size - _FRAGMENT_SIZE, 1), size=(FRAGMENTS, FRAGMENTS))
    fragment_starts = offsets.repeat(_FRAGMENT_SIZE, 0).repeat(_FRAGMENT_SIZE, 1)
    return fragment_starts + np.arange(_IMAGE_SIZE)[:, None] % _FRAGMENT_SIZE


def _upscale_frame(frame: np.ndarray) -> np.ndarray:
    ratio = min(frame.shape[:2]) / _IMAGE_SIZE
    if ratio >= 1:
        return frame
    upscaled = F.interpolate(to_channels_first(frame) / 255, scale_factor=1 / ratio, mode="bilinear") * 255
    return upscaled[0].movedim(0, 2).to(torch.uint8).numpy()


class DOVER(Backbone):
    """DOVER, which StoryBench uses for PQA.

    Args:
        weights: Path of `DOVER.pth`. By default the pinned file is downloaded.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        weights_file = resolve_weights(PIN, weights)
        with wrap_state_dict_errors(weights_file.path, PIN):
            network = DoverNetwork.from_published(read_state_dict(weights_file.path))
        super().__init__("DOVER", network, weights_file.sha256, weights_file.is_official)

    @torch.inference_mode()
    def quality(self, video: np.ndarray) -> np.ndarray:
        """Score a video's quality. Sampling has a fixed seed, so it is identical for videos of one shape.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.

        Returns:
            Float32 array of shape `(2,)`: the raw aesthetic and technical scores, which `statistics.pqa` takes.
        """
        video, rng = check_video(video), np.random.default_rng(0)
        branches = (
            (self.network.score_aesthetic, sample_aesthetic_view),
            (self.network.score_technical, sample_technical_view),
        )
        scores = [
            branch(normalize_pixels(sample_view(video, rng), IMAGENET_MEAN, IMAGENET_STD).to(self.device))
            for branch, sample_view in branches
        ]
        return to_numpy(torch.stack(scores))
