"""Configurations of `VideoVQVAE` and `AudioVQVAE`. The defaults are those of the MUGEN paper."""

from typing import ClassVar

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig, check_frame_size, get_height_width

AXIAL_ATTENTION_HEADS = 2


@strict
class VQVAEConfig(MugenConfig):
    """The quantizer settings of both VQ-VAEs.

    Args:
        vocab_size: The number of codes.
        code_size: The size of a code vector.
        commitment_weight: The weight of the commitment loss.
        codebook_decay: The decay of the codebook's exponential moving averages.
        restart_below: A code is reinitialized when its average count in a batch falls below this.
    """

    vocab_size: int = 2048
    code_size: int = 256
    commitment_weight: float | int = 0.25
    codebook_decay: float | int = 0.99
    restart_below: float | int = 1.0


@strict
class VideoVQVAEConfig(VQVAEConfig):
    """Configuration of `VideoVQVAE`. It also takes the arguments of `VQVAEConfig`.

    `hidden_size` and `num_hidden_layers` map to `width` and `blocks`.

    Args:
        size: The side length or `(height, width)` of a frame, in pixels.
        frames: The number of frames in a clip.
        fps: The frame rate of a clip.
        downsample: The compression factors for time, height and width. Each is a power of two.
        width: The number of channels.
        blocks: The number of residual attention blocks in the encoder, and in the decoder.
        kernel_size: The kernel size of the strided convolutions, 3 or 4.
    """

    model_type = "mugen_video_vqvae"
    attribute_map = {"hidden_size": "width", "num_hidden_layers": "blocks"}  # noqa: RUF012
    num_attention_heads: ClassVar[int] = AXIAL_ATTENTION_HEADS
    has_fixed_duration: ClassVar[bool] = True  # `frames` cover one clip, so training derives `fps` from them

    size: int | list[int] | tuple[int, ...] = 256
    frames: int = 32
    fps: float | int = 10
    downsample: list[int] | tuple[int, ...] = (4, 32, 32)
    width: int = 240
    blocks: int = 4
    kernel_size: int = 3

    def validate_shape(self) -> None:
        """Raise `ValueError` if the sizes are inconsistent."""
        check_frame_size(self.size, 1)
        factors, clip_shape = list(self.downsample), [self.frames, *get_height_width(self.size)]
        are_valid_factors = all(
            _is_power_of_two(factor) and length % factor == 0 for factor, length in zip(factors, clip_shape)
        )
        if len(factors) != 3 or max(factors) < 2 or not are_valid_factors:
            raise ValueError(
                f"downsample must be three powers of two that divide {clip_shape} and are not all 1, got {factors}."
            )
        if self.kernel_size not in (3, 4):
            raise ValueError(f"kernel_size must be 3 or 4, got {self.kernel_size}.")
        if self.width < 2 or self.width % AXIAL_ATTENTION_HEADS:
            raise ValueError(f"width must be positive and even, got {self.width}.")

    @property
    def size_multiple(self) -> int:
        """A value such that any multiple of it is a valid frame height and width."""
        return max(self.downsample[1:])

    @property
    def strides(self) -> list[tuple[int, int, int]]:
        """The `(time, height, width)` stride of each downsampling layer: 2 until that axis has reached its factor."""
        time, height, width = self.downsample
        reached_factors = [2**index for index in range(max(self.downsample).bit_length() - 1)]
        return [(1 + (time > factor), 1 + (height > factor), 1 + (width > factor)) for factor in reached_factors]


@strict
class AudioVQVAEConfig(VQVAEConfig):
    """Configuration of `AudioVQVAE`. It also takes the other arguments of `VQVAEConfig`.

    `hidden_size` and `num_hidden_layers` map to `width` and `depth`.

    Args:
        vocab_size: The number of codes.
        code_size: The size of a code vector.
        commitment_weight: The weight of the commitment loss.
        samples: The number of audio samples in a generator's clip. `encode` accepts any number.
        compression: The number of samples for each token, a power of two.
        width: The number of channels.
        depth: The number of residual blocks in each stage.
        dilation_growth: The factor by which the dilation grows from one residual block to the next.
        signal_variance: The divisor of the reconstruction loss. Training measures it on its data.
        spectrum_norm: The divisor of the spectral loss. Training measures it on its data.
        tracks: The audio tracks that the training data contained.
    """

    model_type = "mugen_audio_vqvae"
    attribute_map = {"hidden_size": "width", "num_hidden_layers": "depth"}  # noqa: RUF012

    vocab_size: int = 1024
    code_size: int = 64
    commitment_weight: float | int = 0.02
    samples: int = 70_560
    compression: int = 256
    width: int = 32
    depth: int = 4
    dilation_growth: int = 3
    signal_variance: float | int = 0.03
    spectrum_norm: float | int = 1500.0
    tracks: list[str] | tuple[str, ...] = ("effects", "music")

    def validate_shape(self) -> None:
        """Raise `ValueError` if `compression` is invalid."""
        if not 2 <= self.compression <= self.samples or not _is_power_of_two(self.compression):
            raise ValueError(
                f"compression must be a power of two in [2, {self.samples:,}], such as 256, got {self.compression}."
            )


def _is_power_of_two(value: int) -> bool:
    return value >= 1 and value & (value - 1) == 0
