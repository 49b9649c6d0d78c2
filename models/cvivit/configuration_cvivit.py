"""Configuration of `CViViT`."""

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig, get_height_width


@strict
class CViViTConfig(MugenConfig):
    """Configuration of `CViViT`. The defaults are those of the open reproduction of Phenaki's tokenizer.

    `hidden_size`, `num_hidden_layers` and `num_attention_heads` map to `width`, `spatial_layers` and `heads`.

    Args:
        size: The side length or `(height, width)` of a training frame. `encode` accepts any multiples of `patch`.
        frames: The number of frames in a training clip, which is also the span of each temporal attention layer.
        fps: The frame rate.
        patch: The side length of a patch, in pixels.
        group: The number of frames in each time step of tokens. The first frame has a time step to itself.
        width: The hidden size, a multiple of `8 * heads`.
        heads: The number of attention heads.
        spatial_layers: The number of spatial blocks in the encoder, and in the decoder.
        temporal_layers: The number of temporal blocks in the encoder, and in the decoder.
        levels: The levels of a finite scalar quantizer. If empty, a codebook is learned instead.
        vocab_size: The number of codes in the learned codebook.
        code_size: The size of a code vector in the learned codebook.
        commitment_weight: The weight of the learned codebook's commitment loss.
        sprite_weight: The weight of an error on a sprite, relative to one on the background, for game frames.
    """

    model_type = "mugen_cvivit"
    attribute_map = {  # noqa: RUF012
        "hidden_size": "width",
        "num_hidden_layers": "spatial_layers",
        "num_attention_heads": "heads",
    }

    size: int | list[int] | tuple[int, ...] = (96, 160)
    frames: int = 11
    fps: float | int = 8
    patch: int = 8
    group: int = 2
    width: int = 512
    heads: int = 8
    spatial_layers: int = 4
    temporal_layers: int = 4
    levels: list[int] | tuple[int, ...] = ()
    vocab_size: int = 8192
    code_size: int = 32
    commitment_weight: float | int = 0.25
    sprite_weight: float | int = 8

    @property
    def frame_size(self) -> tuple[int, int]:
        """The `(height, width)` of a training frame, in pixels."""
        return get_height_width(self.size)

    @property
    def size_multiple(self) -> int:
        """The value that must divide a frame's height and width."""
        return self.patch

    def validate_shape(self) -> None:
        """Raise `ValueError` if the sizes are inconsistent."""
        for name in ("frames", "fps", "patch", "group", "heads", "vocab_size", "code_size"):
            if getattr(self, name) <= 0:
                raise ValueError(f"{name} must be positive, got {getattr(self, name)}.")
        has_valid_form = isinstance(self.size, int) or len(self.size) == 2
        if not has_valid_form or any(length % self.patch for length in self.frame_size):
            raise ValueError(f"size must be one or two multiples of patch={self.patch}, got {self.size}.")
        if self.width <= 0 or self.width % (8 * self.heads):
            raise ValueError(f"width must be a positive multiple of 8 * heads = {8 * self.heads}, got {self.width}.")
        if min(self.levels, default=2) < 2:
            raise ValueError(f"Each of levels must be at least 2, got {list(self.levels)}.")
        if (self.frames - 1) % self.group:
            raise ValueError(f"frames must be one more than a multiple of group={self.group}, got {self.frames}.")
