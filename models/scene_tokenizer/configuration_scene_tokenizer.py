"""Configuration of `SceneTokenizer`."""

from typing import ClassVar

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig
from .scene_schema import FRAME_SIZE, VOCAB_SIZE


@strict
class SceneTokenizerConfig(MugenConfig):
    """Configuration of `SceneTokenizer`.

    Args:
        size: The height and width of a frame in pixels. It must be 128.
        frames: Frames per clip, which sets the grid for generators. `encode` accepts any number.
        fps: The frame rate. A clip has a fixed duration, so it follows from `frames`.
        width: The hidden size of the encoder.
        backdrop_width: The width of the horizontally periodic backdrop, in pixels.
    """

    model_type = "mugen_scene_tokenizer"

    size: int = FRAME_SIZE
    frames: int = 16
    fps: float | int = 5
    has_fixed_duration: ClassVar[bool] = True
    width: int = 64
    backdrop_width: int = 512

    def validate_shape(self) -> None:
        """Raise `ValueError` if a size or the frame rate is out of range."""
        if self.size != FRAME_SIZE:
            raise ValueError(f"size must be {FRAME_SIZE}, got {self.size}.")
        if not FRAME_SIZE <= self.backdrop_width <= VOCAB_SIZE:
            raise ValueError(f"backdrop_width must be in [{FRAME_SIZE}, {VOCAB_SIZE}], got {self.backdrop_width}.")
        for name, bound in (("frames", 0), ("fps", 0), ("width", 1)):
            if (value := getattr(self, name)) <= bound:
                raise ValueError(f"{name} must be greater than {bound}, got {value}.")
