"""The I3D backbone of StoryBench's FVD: a TorchScript module that rescales and resizes its input."""

import warnings

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.backbones.base import Backbone, resize_frames, to_numpy
from mugen_story.evaluation.backbones.i3d import IMAGE_SIZE
from mugen_story.evaluation.backbones.weights import PinnedWeights, resolve_weights
from mugen_story.files import PathLike
from mugen_story.models.validation import check_video

PIN = PinnedWeights(
    "i3d_torchscript.pt",
    "bec6519f66ea534e953026b4ae2c65553c17bf105611c746d904657e5860a5e2",
    "https://www.dropbox.com/s/ge9e5ujwgetktms/i3d_torchscript.pt?dl=1",
)
_GROUP_SIZE = 9  # the frame count of a clip is a multiple of this
# These two limits bound the memory. The longest story of StoryBench's validation sets has 325 frames.
_MAX_GROUPS = 60
_MAX_CLIP_ELEMENTS = 1 << 28


def select_frame_indices(frame_count: int) -> np.ndarray:
    """Select a multiple of 9 evenly spaced frames. A video under 9 frames has each frame repeated first.

    Args:
        frame_count: Number of frames in the video.

    Returns:
        Integer frame indices, in ascending order.
    """
    repeats = -(-_GROUP_SIZE // frame_count)
    repeated_count = frame_count * repeats
    return np.linspace(0, repeated_count - 1, repeated_count // _GROUP_SIZE * _GROUP_SIZE, dtype=int) // repeats


class StoryBenchI3D(Backbone):
    """I3D with the frame sampling of StoryBench's FVD.

    Args:
        weights: Path of `i3d_torchscript.pt`, whose code is executed. By default the pinned file is downloaded.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        # TorchScript is executable code, so only the pinned file or one that the user passed is loaded.
        weights_file = resolve_weights(PIN, weights)
        try:
            with warnings.catch_warnings(action="ignore"):  # TorchScript's deprecation warning
                network = torch.jit.load(weights_file.path, map_location="cpu")
        except (RuntimeError, ValueError, OSError):
            raise MugenStoryError(
                f"{weights_file.path} is truncated or is not TorchScript. Pass {PIN.file_name} as weights."
            ) from None
        if "return_features" not in str(network.forward.schema):
            raise MugenStoryError(f"{weights_file.path} contains a different network. Pass {PIN.file_name} as weights.")
        super().__init__("I3D (StoryBench)", network, weights_file.sha256, weights_file.is_official)

    @torch.no_grad()
    def video(self, video: np.ndarray, fps: float | None = None) -> np.ndarray:
        """Compute the logits of a video as one clip. Above 540 frames, they are averaged over equal chunks.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.
            fps: Ignored.

        Returns:
            Float32 array of shape `(400,)`.
        """
        video = check_video(video)
        groups = select_frame_indices(len(video)).reshape(-1, _GROUP_SIZE)
        chunks = np.array_split(groups, -(-len(groups) // _MAX_GROUPS))
        features = [len(chunk) / len(groups) * self._embed_clip(video, chunk.ravel()) for chunk in chunks]
        return to_numpy(torch.stack(features).sum(0))

    def _embed_clip(self, video: np.ndarray, indices: np.ndarray) -> torch.Tensor:
        # The TorchScript module converts the entire clip to float before resizing, so a large one is resized here.
        if len(indices) * video[0].size > _MAX_CLIP_ELEMENTS:
            clip = resize_frames((video[index] for index in indices), IMAGE_SIZE).movedim(1, 0)
        else:
            clip = torch.from_numpy(video[indices]).movedim(3, 0)
        with torch.jit.optimized_execution(False):  # JIT optimization would change the rounding of later calls
            return self.network(
                clip[None].contiguous().to(self.device), rescale=True, resize=True, return_features=True
            )[0]
