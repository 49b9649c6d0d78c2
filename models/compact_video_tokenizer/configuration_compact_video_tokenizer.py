"""Configuration of `CompactVideoTokenizer`."""

from typing import ClassVar

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig, check_frame_size

PATCH_SIZE = 8  # pixels, at the fine scale
TOKEN_STRIDE = 2 * PATCH_SIZE  # pixels, at the coarse scale, which has one token for each position


@strict
class CompactVideoTokenizerConfig(MugenConfig):
    """Configuration of `CompactVideoTokenizer`.

    `hidden_size` and `num_hidden_layers` map to `width` and `encoder_blocks`.

    Args:
        size: The side length or `(height, width)` of a frame, in multiples of 16 pixels.
        frames: The number of frames in a generator's clip. `encode` accepts any number.
        fps: The frame rate of a clip.
        width: The number of channels at the fine scale. The coarse scale has twice as many.
        encoder_blocks: The number of encoder blocks at each of the two scales.
        decoder_blocks: The number of decoder blocks at each of the two scales.
        levels: The number of levels of each dimension of the finite scalar quantizer.
        sprite_weight: The weight of an error on a sprite, relative to one on the background.
        code_noise: The probability that training moves a code's dimension by one level. This makes the decoder robust
            to a generator that predicts an adjacent code.
    """

    model_type = "mugen_compact_video_tokenizer"
    attribute_map = {"hidden_size": "width", "num_hidden_layers": "encoder_blocks"}  # noqa: RUF012
    has_fixed_duration: ClassVar[bool] = True  # `frames` cover one clip, so training derives `fps` from them
    size_multiple: ClassVar[int] = TOKEN_STRIDE

    size: int | list[int] | tuple[int, ...] = 128
    frames: int = 16
    fps: float | int = 5
    width: int = 96
    encoder_blocks: int = 1
    decoder_blocks: int = 2
    levels: list[int] | tuple[int, ...] = (7, 5, 5, 5, 5)
    sprite_weight: float | int = 8
    code_noise: float | int = 0.0

    def validate_shape(self) -> None:
        """Raise `ValueError` if a size or a probability is invalid."""
        check_frame_size(self.size, TOKEN_STRIDE)
        for name in ("frames", "width", "fps"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}.")
        if min(self.levels, default=0) < 2:
            raise ValueError(f"levels must be a non-empty list of integers of at least 2, got {list(self.levels)}.")
        if not 0 <= self.code_noise <= 1:
            raise ValueError(f"code_noise must be in [0, 1], got {self.code_noise}.")
