"""The I3D backbone of MUGEN's FVD. No library provides this network. Layer names follow the published checkpoint."""

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from mugen_story.evaluation.backbones.base import Backbone, resize_frames, to_numpy
from mugen_story.evaluation.backbones.weights import PinnedWeights, resolve_weights, wrap_state_dict_errors
from mugen_story.files import PathLike
from mugen_story.models.conversion.checkpoint_utils import StateDict, load_checkpoint
from mugen_story.models.validation import check_video

PIN = PinnedWeights("i3d_pretrained_400.pt", "55095f049e706479d48e221adcdb145b2b9dc930ba28b081ed72367ffaa32343", None)
IMAGE_SIZE, _CLIP_FRAME_COUNT = 224, 32
Triple = tuple[int, int, int]


def _pad_same(x: torch.Tensor, kernel: tuple[int, ...], stride: Triple) -> torch.Tensor:
    """Apply TensorFlow's "SAME" padding, which puts the extra element of an odd total at the end."""
    totals = [
        max(kernel_length - (length % step or step), 0)
        for length, kernel_length, step in zip(x.shape[2:], kernel, stride)
    ]
    return F.pad(x, [padding for total in reversed(totals) for padding in (total // 2, total - total // 2)])


def _pool_same(x: torch.Tensor, kernel: Triple, stride: Triple) -> torch.Tensor:
    return F.max_pool3d(_pad_same(x, kernel, stride), kernel, stride)


class I3D(nn.Module):
    """Inflated 3D Inception v1, for inference only. Each batch norm is folded into its convolution.

    Args:
        weights: State dict with the keys of `i3d_pretrained_400.pt`. It determines the channel counts.
    """

    def __init__(self, weights: StateDict) -> None:
        super().__init__()
        self.units = nn.ModuleDict()
        branches = ("b0", "b1a", "b1b", "b2a", "b2b", "b3b")
        mixed_units = [
            f"Mixed_{block}.{branch}"
            for block in ("3b", "3c", "4b", "4c", "4d", "4e", "4f", "5b", "5c")
            for branch in branches
        ]
        for name in ("Conv3d_1a_7x7", "Conv3d_2b_1x1", "Conv3d_2c_3x3", *mixed_units):
            mean, variance, scale, shift = (
                weights[f"{name}.bn.{key}"] for key in ("running_mean", "running_var", "weight", "bias")
            )
            kernel, bias = nn.utils.fuse_conv_bn_weights(
                weights[f"{name}.conv3d.weight"], None, mean, variance, 1e-5, scale, shift
            )
            self.units[name.replace(".", "_")] = nn.ParameterList([kernel, bias])
        self.logits = nn.ParameterList([weights["logits.conv3d.weight"], weights["logits.conv3d.bias"]])

    def _apply_unit(self, name: str, x: torch.Tensor, stride: Triple = (1, 1, 1)) -> torch.Tensor:
        kernel, bias = self.units[name].parameters()
        if stride == (1, 1, 1):
            return F.conv3d(x, kernel, bias, padding="same").relu_()
        return F.conv3d(_pad_same(x, kernel.shape[2:], stride), kernel, bias, stride).relu_()

    def _apply_mixed_blocks(self, x: torch.Tensor, *blocks: str) -> torch.Tensor:
        for name in (f"Mixed_{block}_b" for block in blocks):
            branch_outputs = [
                self._apply_unit(f"{name}{branch}b", self._apply_unit(f"{name}{branch}a", x)) for branch in (1, 2)
            ]
            x = torch.cat(
                [
                    self._apply_unit(f"{name}0", x),
                    *branch_outputs,
                    self._apply_unit(f"{name}3b", F.max_pool3d(x, 3, 1, 1)),
                ],
                1,
            )
        return x

    def forward(self, videos: torch.Tensor) -> torch.Tensor:
        """Classify videos.

        Args:
            videos: Float32 tensor of shape `(batch_size, 3, frame_count, 224, 224)` in [-1, 1].

        Returns:
            Logits averaged over time, of shape `(batch_size, class_count)`.
        """
        x = self._apply_unit("Conv3d_1a_7x7", videos.contiguous(), (2, 2, 2))
        x = x.contiguous(memory_format=torch.channels_last_3d)  # faster on a CPU from here on
        x = self._apply_unit("Conv3d_2c_3x3", self._apply_unit("Conv3d_2b_1x1", _pool_same(x, (1, 3, 3), (1, 2, 2))))
        x = self._apply_mixed_blocks(_pool_same(x, (1, 3, 3), (1, 2, 2)), "3b", "3c")
        x = self._apply_mixed_blocks(_pool_same(x, (3, 3, 3), (2, 2, 2)), "4b", "4c", "4d", "4e", "4f")
        x = self._apply_mixed_blocks(_pool_same(x, (2, 2, 2), (2, 2, 2)), "5b", "5c")
        return F.conv3d(F.avg_pool3d(x, (2, 7, 7), 1), self.logits[0], self.logits[1]).mean((2, 3, 4))


def preprocess_video(video: np.ndarray) -> torch.Tensor:
    """Resize and rescale a video for `I3D`.

    Args:
        video: uint8 array of shape `(frame_count, height, width, 3)`.

    Returns:
        Float32 tensor of shape `(1, 3, frame_count, 224, 224)` in [-1, 1].
    """
    return (resize_frames(video, IMAGE_SIZE) / 127.5 - 1).movedim(0, 1)[None]


class MugenI3D(Backbone):
    """I3D with the preprocessing of MUGEN's FVD.

    Args:
        weights: Path of `i3d_pretrained_400.pt`. It is required, because the file has no download URL.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        weights_file = resolve_weights(PIN, weights)
        with wrap_state_dict_errors(weights_file.path, PIN):
            network = I3D(load_checkpoint(weights_file.path, ["i3d"]).weights)
        super().__init__("I3D (MUGEN)", network, weights_file.sha256, weights_file.is_official)

    @torch.inference_mode()
    def video(self, video: np.ndarray, fps: float | None = None) -> np.ndarray:
        """Compute the logits of a video, resampled to 32 frames.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.
            fps: Ignored.

        Returns:
            Float32 array of shape `(400,)`.
        """
        video = check_video(video)
        sampled_frames = video[np.arange(_CLIP_FRAME_COUNT) * len(video) // _CLIP_FRAME_COUNT]
        return to_numpy(self.network(preprocess_video(sampled_frames).to(self.device))[0])
