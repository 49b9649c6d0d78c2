"""The 3D video VQ-VAE of the MUGEN paper."""

import torch
from torch import nn
from torch.nn import functional as F

from ..modeling_utils import Array, add_standard_options, check_videos
from ..utils.activation_checkpointing import CheckpointingModule
from ..utils.module_inspection import is_unmodified
from .configuration_vqvae import AXIAL_ATTENTION_HEADS, VideoVQVAEConfig
from .convolutions import Convolution, Upsampling
from .modeling_vqvae import VQVAE, VQVAEOutput

_PIXEL_VARIANCE = 0.06  # the divisor of the reconstruction loss


class _AxialAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv = nn.Linear(width, 3 * width, bias=False)
        self.out = nn.Linear(width, width)

    def forward(self, x: torch.Tensor, axis: int) -> torch.Tensor:
        """Attend along `axis` of `x` `(batch_size, time, height, width, channels)`."""
        sequences = x.movedim(axis, -2)
        qkv = self.qkv(sequences.flatten(0, -3)).unflatten(2, (3, AXIAL_ATTENTION_HEADS, -1)).permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(*qkv.unbind()).transpose(1, 2)
        return self.out(attended.reshape(sequences.shape)).movedim(-2, axis)


class _ResidualAttentionBlock(CheckpointingModule):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.BatchNorm3d(width),
            nn.ReLU(),
            Convolution(width, width // 2, 3, bias=False),
            nn.BatchNorm3d(width // 2),
            nn.ReLU(),
            Convolution(width // 2, width, 1, bias=False),
            nn.BatchNorm3d(width),
            nn.ReLU(),
        )
        self.attentions = nn.ModuleList(_AxialAttention(width) for _ in "thw")

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.run_checkpointed(self._apply_layers, x)

    def _apply_layers(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.layers(x).movedim(1, -1)
        for axis, attention in enumerate(self.attentions, 1):
            x = x + attention(hidden, axis).movedim(-1, 1)
        return x


def _create_blocks(config: VideoVQVAEConfig) -> nn.Sequential:
    return nn.Sequential(
        *(_ResidualAttentionBlock(config.width) for _ in range(config.blocks)), nn.BatchNorm3d(config.width), nn.ReLU()
    )


class _Encoder(CheckpointingModule):
    hidden_module_names = ("blocks",)

    def __init__(self, config: VideoVQVAEConfig) -> None:
        super().__init__()
        self.steps = nn.ModuleList(
            Convolution(config.width if index else 3, config.width, config.kernel_size, stride)
            for index, stride in enumerate(config.strides)
        )
        self.mix = Convolution(config.width, config.width, 3)
        self.blocks = _create_blocks(config)
        self.to_latents = Convolution(config.width, config.code_size, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for layer in self.steps:
            x = F.relu(self.run_checkpointed(layer, x), inplace=is_unmodified(layer, Convolution))
        return self.to_latents(self.blocks(self.mix(x)))


class _Decoder(CheckpointingModule):
    """Applies the strides in the encoder's order instead of reversing them, so time is upsampled first."""

    hidden_module_names = ("blocks",)

    def __init__(self, config: VideoVQVAEConfig) -> None:
        super().__init__()
        self.from_codes = Convolution(config.code_size, config.width, 1)
        self.blocks = _create_blocks(config)
        self.steps = nn.ModuleList(
            Upsampling(config.width, config.width if index < len(config.strides) else 3, config.kernel_size, stride)
            for index, stride in enumerate(config.strides, 1)
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        x = self.blocks(self.from_codes(x))
        for layer in self.steps:
            x = self.run_checkpointed(layer, x)
        return x


class VideoVQVAE(VQVAE):
    """A VQ-VAE of 3D convolutions and axial attention.

    Args:
        config: The model's configuration.
    """

    config: VideoVQVAEConfig
    main_input_name = "videos"
    modality = "video"
    input_embedding_name = "encoder.steps.0"
    _no_split_modules = ["_ResidualAttentionBlock"]  # noqa: RUF012

    def __init__(self, config: VideoVQVAEConfig) -> None:
        super().__init__(config)
        self.encoder, self.decoder = _Encoder(config), _Decoder(config)
        self.post_init()

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of one clip's ids: its frames, height and width, divided by `config.downsample`."""
        config = self.config
        return tuple(length // factor for length, factor in zip((config.frames, *self.frame_size), config.downsample))

    @add_standard_options
    def forward(
        self, videos: Array, return_loss: bool = True, *, output_hidden_states: bool | None = None
    ) -> VQVAEOutput:
        """Reconstruct videos, and compute the paper's loss.

        Args:
            videos: uint8 `(batch_size, frames, height, width, 3)`.
            return_loss: Ignored. Its presence tells `Trainer` that the model returns a loss without labels.
            output_hidden_states: Whether to return the output of each block.

        Returns:
            The losses, the ids and the reconstruction, which is nominally in [-0.5, 0.5] and is not clamped.
        """
        signal = self.to_signal(videos)
        output = self.reconstruct(signal, output_hidden_states)
        error = F.mse_loss(output["reconstruction"], signal.float()) / _PIXEL_VARIANCE
        output.reconstruction_loss, output.loss = error, error + output["loss"]
        return output

    def to_signal(self, media: Array) -> torch.Tensor:
        """Validate `media`, and convert it to `(batch_size, 3, frames, height, width)` in [-0.5, 0.5]."""
        videos = check_videos(self.as_tensor(media))
        if any(length % factor for length, factor in zip(videos.shape[1:], self.config.downsample)):
            raise ValueError(
                f"The videos' frames, height and width must be multiples of {list(self.config.downsample)}, got "
                f"{list(videos.shape[1:4])}. Pass them through this model's processor."
            )
        return videos.float().div_(255).sub_(0.5).to(self.dtype).movedim(-1, 1)

    def from_signal(self, signal: torch.Tensor) -> torch.Tensor:
        """Clamp `signal`, and truncate it to uint8 `(batch_size, frames, height, width, 3)`."""
        return ((signal.clamp(-0.5, 0.5) + 0.5) * 255).to(torch.uint8).movedim(1, -1).contiguous()
