"""DOVER's networks: torchvision's Swin3D with a gated position bias (technical), and a 3D ConvNeXt (aesthetic)."""

from functools import partial
from itertools import product
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torchvision.models.swin_transformer import SwinTransformerBlock
from torchvision.models.video.swin_transformer import ShiftedWindowAttention3d, SwinTransformer3d

from mugen_story.models.conversion.checkpoint_utils import StateDict, count_layers, load_weights, rename_keys

FRAGMENTS = 7  # fragments along each axis of the technical branch's mosaic
_PATCH_SIZE, _WINDOW_SIZE = (2, 4, 4), (8, 7, 7)
_STAGES = range(4)
_KEY_MAPPING: dict[str, Any] = {
    r"^technical_backbone\.layers\.(\d)\.blocks": lambda match: f"swin.features.{2 * int(match[1])}",
    r"^technical_backbone\.layers\.(\d)\.downsample": lambda match: f"swin.features.{2 * int(match[1]) + 1}",
    r"^technical_backbone": "swin",
    r"mlp\.fc1": "mlp.0",
    r"mlp\.fc2": "mlp.3",
    r"^aesthetic_backbone\.(downsample_layers|stages)\.(\d)": lambda match: (
        f"convnext.{2 * int(match[2]) + (match[1] == 'stages')}"
    ),
    r"^aesthetic_backbone\.norm": "convnext.8",
    r"\.fc_hid": ".0",
    r"\.fc_last": ".2",
}


class _FragmentAttention(ShiftedWindowAttention3d):
    """Window attention that interpolates between two position bias tables by the distance between fragments."""

    def __init__(self, width: int, *args: Any, last_width: int, **kwargs: Any) -> None:
        super().__init__(width, *args, **kwargs)
        # In the last stage a fragment is one token, and there is one table.
        bias_table = nn.Parameter(torch.zeros_like(self.relative_position_bias_table)) if width < last_width else None
        self.register_parameter("fragment_position_bias_table", bias_table)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Attend one window at a time, because the biases of all windows together would take hundreds of megabytes."""
        grid_size = x.shape[1:4]
        shifts = [
            shift * (length > window_length)
            for shift, length, window_length in zip(self.shift_size, grid_size, _WINDOW_SIZE)
        ]
        # For each axis, the token indices of each window after the cyclic shift.
        window_indices = [
            torch.arange(length, device=x.device).roll(-shift).split(window_length)
            for length, shift, window_length in zip(grid_size, shifts, _WINDOW_SIZE)
        ]
        cross_fragment_bias = self.get_relative_position_bias(list(_WINDOW_SIZE))[0]
        table = self.fragment_position_bias_table
        intra_fragment_bias = None if table is None else table.T[:, self.relative_position_index]
        qkv, output = self.qkv(x).unflatten(4, (3, self.num_heads, -1)), torch.empty_like(x)
        for rows, columns in product(*window_indices[1:]):
            bias = cross_fragment_bias
            if intra_fragment_bias is not None:
                fragments = torch.cartesian_prod(
                    rows * FRAGMENTS // grid_size[1], columns * FRAGMENTS // grid_size[2]
                ).float()
                distances = torch.cdist(fragments, fragments, 1).tile(_WINDOW_SIZE[0], _WINDOW_SIZE[0])
                bias = torch.lerp(intra_fragment_bias, cross_fragment_bias, distances)
            for times in window_indices[0]:
                t, h, w = torch.cartesian_prod(times, rows, columns).T
                # Swin's shift mask: tokens that wrapped around an edge attend only within their region.
                region_ids = 4 * (t < shifts[0]) + 2 * (h < shifts[1]) + (w < shifts[2])
                masked_bias = bias - 100 * (region_ids[:, None] != region_ids) if region_ids.any() else bias
                query, key, value = qkv[:, t, h, w].permute(2, 0, 3, 1, 4)
                attended = F.scaled_dot_product_attention(query, key, value, masked_bias[None])
                output[:, t, h, w] = attended.transpose(1, 2).flatten(2)
        return self.proj(output)


class _ChannelsLastConv3d(nn.Conv3d):
    """`nn.Conv3d` on inputs of shape `(batch_size, time, height, width, channels)`."""

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        return super().forward(input.movedim(4, 1)).movedim(1, 4)


class _ConvNeXtBlock(nn.Module):
    def __init__(self, width: int, temporal_kernel_size: int) -> None:
        super().__init__()
        self.dwconv = _ChannelsLastConv3d(width, width, (temporal_kernel_size, 7, 7), padding="same", groups=width)
        self.norm, self.gamma = nn.LayerNorm(width, 1e-6), nn.Parameter(torch.ones(width))
        self.pwconv1, self.pwconv2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.gamma * self.pwconv2(F.gelu(self.pwconv1(self.norm(self.dwconv(x)))))


def _build_convnext(width: int, depths: list[int]) -> nn.Sequential:
    layers: list[nn.Module] = [
        nn.Sequential(_ChannelsLastConv3d(3, width, _PATCH_SIZE, _PATCH_SIZE), nn.LayerNorm(width, 1e-6))
    ]
    for stage, depth in enumerate(depths):
        if stage:
            layers.append(
                nn.Sequential(nn.LayerNorm(width, 1e-6), _ChannelsLastConv3d(width, 2 * width, (1, 2, 2), (1, 2, 2)))
            )
            width *= 2
        layers.append(nn.Sequential(*(_ConvNeXtBlock(width, 3 if block % 3 == 1 else 1) for block in range(depth))))
    return nn.Sequential(*layers, nn.LayerNorm(width, 1e-6))


class DoverNetwork(nn.Module):
    """DOVER's two branches, each with a regression head.

    Args:
        width: Channel count of the first stage. Each later stage doubles it.
        heads: Attention head count of each of the four Swin stages.
        swin_depths: Block count of each Swin stage.
        convnext_depths: Block count of each ConvNeXt stage.
    """

    def __init__(self, width: int, heads: list[int], swin_depths: list[int], convnext_depths: list[int]) -> None:
        super().__init__()
        attention = partial(_FragmentAttention, last_width=8 * width)

        def create_block(*args: Any, **kwargs: Any) -> nn.Module:
            return SwinTransformerBlock(*args, **kwargs | {"attn_layer": attention})

        self.swin = SwinTransformer3d(
            list(_PATCH_SIZE), width, swin_depths, heads, list(_WINDOW_SIZE), block=create_block
        )
        del self.swin.head
        self.convnext = _build_convnext(width, convnext_depths)
        self.aesthetic_head, self.technical_head = (
            nn.Sequential(_ChannelsLastConv3d(8 * width, 64, 1), nn.GELU(), _ChannelsLastConv3d(64, 1, 1))
            for _ in range(2)
        )

    @classmethod
    def from_published(cls, weights: StateDict) -> "DoverNetwork":
        """Build the network from a checkpoint, inferring its dimensions.

        Args:
            weights: State dict with the keys of the published `DOVER.pth`.

        Returns:
            The network with `weights` loaded.
        """
        swin, convnext = "technical_backbone.layers", "aesthetic_backbone.stages"
        network = cls(
            len(weights["technical_backbone.patch_embed.proj.bias"]),
            [weights[f"{swin}.{stage}.blocks.0.attn.relative_position_bias_table"].shape[1] for stage in _STAGES],
            [count_layers(weights, rf"{swin}\.{stage}\.blocks\.(\d+)") for stage in _STAGES],
            [count_layers(weights, rf"{convnext}\.{stage}\.(\d+)") for stage in _STAGES],
        )
        return load_weights(network, rename_keys(weights, _KEY_MAPPING))

    def score_aesthetic(self, clips: torch.Tensor) -> torch.Tensor:
        """Run the aesthetic branch.

        Args:
            clips: Normalized float32 tensor of shape `(clip_count, 32, 224, 224, 3)`.

        Returns:
            The raw score averaged over clips and positions, as a scalar tensor.
        """
        return self.aesthetic_head(self.convnext(clips)).mean()

    def score_technical(self, clips: torch.Tensor) -> torch.Tensor:
        """Run the technical branch.

        Args:
            clips: Normalized float32 mosaics of shape `(clip_count, 32, 224, 224, 3)`.

        Returns:
            The raw score averaged over clips and positions, as a scalar tensor.
        """
        tokens = self.swin.features(self.swin.patch_embed(clips.movedim(4, 1)))
        return self.technical_head(self.swin.norm(tokens)).mean()
