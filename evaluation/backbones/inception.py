"""The Inception v3 backbone of FID: torchvision's network, with the pooling of the original TensorFlow graph."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models.inception import BasicConv2d, Inception3

from mugen_story.evaluation.backbones.base import Backbone, iterate_frame_batches, resize_frames, to_numpy
from mugen_story.evaluation.backbones.weights import (
    PinnedWeights,
    read_state_dict,
    resolve_weights,
    wrap_state_dict_errors,
)
from mugen_story.files import PathLike
from mugen_story.models.validation import check_video

PIN = PinnedWeights(
    "pt_inception-2015-12-05-6726825d.pth",
    "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
    "https://github.com/mseitzer/pytorch-fid/releases/download/fid_weights/pt_inception-2015-12-05-6726825d.pth",
)
_IMAGE_SIZE = 299
_AVERAGE_POOL = partial(F.avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False)
_POOL_BY_BLOCK = dict.fromkeys(("5b", "5c", "5d", "6b", "6c", "6d", "6e", "7b"), _AVERAGE_POOL) | {
    "7c": partial(F.max_pool2d, kernel_size=3, stride=1, padding=1)
}


class _CustomPoolingBlock(nn.Module):
    """Wraps an Inception block, and replaces the pooling at the start of its last branch with `pool`."""

    def __init__(self, block: nn.Module, pool: Callable[[torch.Tensor], torch.Tensor]) -> None:
        super().__init__()
        self.block, self.pool, self.branch = block, pool, block.get_submodule("branch_pool")
        block.branch_pool = nn.Identity()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return torch.cat([self.block(x)[:, : -x.shape[1]], self.branch(self.pool(x))], 1)


def make_network() -> Inception3:
    """Create an uninitialized Inception v3.

    Returns:
        A network whose state-dict keys match the published checkpoint.
    """
    return Inception3(num_classes=1008, aux_logits=False, init_weights=False)


class Inception(Backbone):
    """Inception v3, which StoryBench uses for FID and SIM.

    Args:
        weights: Path of pytorch-fid's checkpoint. By default the pinned file is downloaded.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        weights_file, network = resolve_weights(PIN, weights), make_network().eval()
        with wrap_state_dict_errors(weights_file.path, PIN):
            network.load_state_dict(read_state_dict(weights_file.path))
        for unit in [module for module in network.modules() if isinstance(module, BasicConv2d)]:
            unit.conv, unit.bn = nn.utils.fuse_conv_bn_eval(unit.conv, unit.bn), nn.Identity()
        for name, pool in _POOL_BY_BLOCK.items():
            setattr(network, f"Mixed_{name}", _CustomPoolingBlock(getattr(network, f"Mixed_{name}"), pool))
        network.fc = nn.Identity()
        super().__init__(
            "Inception v3", network.to(memory_format=torch.channels_last), weights_file.sha256, weights_file.is_official
        )

    @torch.inference_mode()
    def frames(self, video: np.ndarray) -> np.ndarray:
        """Compute the pooled features of each frame, resized to 299 px.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.

        Returns:
            Float32 array of shape `(frame_count, 2048)`.
        """
        batches = (resize_frames(batch, _IMAGE_SIZE) / 127.5 - 1 for batch in iterate_frame_batches(check_video(video)))
        return np.concatenate([to_numpy(self.network(batch.to(self.device))) for batch in batches])
