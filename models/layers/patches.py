"""Patch and pixel conversions, and reconstruction metrics, for the patch-based video tokenizers."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F
from transformers.utils import ModelOutput


@dataclass
class TokenizerOutput(ModelOutput):
    """The output of a video tokenizer's training pass.

    Attributes:
        loss: The scalar training loss.
        psnr: The peak signal-to-noise ratio of the reconstruction, in dB.
        sprite_psnr: The same for sprite pixels only. It equals `psnr` if no sprite mask was passed.
        ids: int64 `(batch_size, steps, rows, columns)`.
        hidden_states: With `output_hidden_states`, the output of each block of the encoder and then of the decoder.
    """

    loss: torch.Tensor | None = None
    psnr: torch.Tensor | None = None
    sprite_psnr: torch.Tensor | None = None
    ids: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None


class MatrixConvolution(nn.Linear):
    """A channels-last 2D convolution that stores its kernel as a matrix, which Muon requires.

    Args:
        kernel_height: The height of the kernel.
        kernel_width: The width of the kernel.
        in_channels: The number of input channels.
        out_channels: The number of output channels.
        stride: The stride along both axes.
        padding: The zero padding on all four sides.
    """

    def __init__(
        self,
        kernel_height: int,
        kernel_width: int,
        in_channels: int,
        out_channels: int,
        stride: int = 1,
        padding: int = 0,
    ) -> None:
        super().__init__(kernel_height * kernel_width * in_channels, out_channels)
        self.kernel_shape, self.stride, self.padding = (
            (out_channels, kernel_height, kernel_width, in_channels),
            stride,
            padding,
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Convolve `x` `(N, H, W, in_channels)` to `(N, H', W', out_channels)`.

        It also accepts the result of `extract_windows`, on which it is the linear layer that an adapter expects.
        """
        if x.shape[-1] != self.kernel_shape[3]:
            return super().forward(x)
        kernel = self.weight.view(self.kernel_shape).permute(0, 3, 1, 2)
        return F.conv2d(x.permute(0, 3, 1, 2), kernel, self.bias, self.stride, self.padding).permute(0, 2, 3, 1)


def extract_windows(x: torch.Tensor, kernel_size: int) -> torch.Tensor:
    """Flatten the zero-padded window around each position (im2col), in the order of `MatrixConvolution`'s columns.

    Args:
        x: `(N, H, W, C)`.
        kernel_size: The odd side length of a window.

    Returns:
        `(N, H, W, kernel_size**2 * C)`.
    """
    padded = F.pad(x, (0, 0, *[kernel_size // 2] * 4))
    return padded.unfold(1, kernel_size, 1).unfold(2, kernel_size, 1).movedim(3, 5).flatten(3)


def patchify(x: torch.Tensor, patch_size: int) -> torch.Tensor:
    """Split images into flattened square patches.

    Args:
        x: `(N, H, W, C)`.
        patch_size: The side length of a patch, which must divide `H` and `W`.

    Returns:
        `(N, H / patch_size, W / patch_size, patch_size**2 * C)`.
    """
    return x.unflatten(2, (-1, patch_size)).unflatten(1, (-1, patch_size)).transpose(2, 3).flatten(3)


def unpatchify(x: torch.Tensor, patch_size: int) -> torch.Tensor:
    """Invert `patchify`.

    Args:
        x: `(N, rows, columns, patch_size**2 * C)`.
        patch_size: The side length of a patch.

    Returns:
        `(N, rows * patch_size, columns * patch_size, C)`.
    """
    return x.unflatten(3, (patch_size, patch_size, -1)).transpose(2, 3).flatten(3, 4).flatten(1, 2)


def to_signal(pixels: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Scale pixels to [-1, 1].

    Args:
        pixels: uint8, of any shape.
        dtype: The floating-point dtype of the result.

    Returns:
        A tensor of the same shape.
    """
    return pixels.to(dtype).div_(127.5).sub_(1)


def to_uint8(signal: torch.Tensor) -> torch.Tensor:
    """Invert `to_signal`, with rounding and clamping.

    Args:
        signal: Float values, nominally in [-1, 1].

    Returns:
        uint8, of the same shape.
    """
    return ((signal.float() + 1) * 127.5).round_().clamp_(0, 255).to(torch.uint8)


def compute_reconstruction_metrics(
    reconstruction: torch.Tensor, signal: torch.Tensor, sprite_mask: torch.Tensor | None, sprite_weight: float
) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
    """Compute the reconstruction loss and its PSNR.

    Args:
        reconstruction: The decoder's output.
        signal: The target in [-1, 1], of the same shape.
        sprite_mask: 1 on sprite pixels and 0 elsewhere, broadcastable to `signal`. None weights all pixels equally.
        sprite_weight: The weight of an error on a sprite, relative to one on the background.

    Returns:
        Three scalars: the weighted mean squared error, the PSNR of all pixels, and that of sprite pixels, in dB.
    """
    errors = (reconstruction.float() - signal.float()).square()
    mse = sprite_mse = loss = errors.mean()
    if sprite_mask is not None:
        sprite_error_sum = (errors * sprite_mask).sum()
        sprite_mse = sprite_error_sum / (sprite_mask.sum() * errors.numel() / sprite_mask.numel()).clamp(min=1)
        loss = mse + (sprite_weight - 1) * sprite_error_sum / errors.numel()
    # The signal's range is 2, so its peak power is 4.
    psnr, sprite_psnr = (10 * torch.log10(4 / error.detach().clamp(min=1e-10)) for error in (mse, sprite_mse))
    return loss, psnr, sprite_psnr
