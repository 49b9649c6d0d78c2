"""Configuration of `MugenRetriever`."""

from dataclasses import field
from typing import Any, ClassVar

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig, check_frame_size

MODALITIES = ("video", "audio", "text")
ATTENTION_HEADS = 4  # of the compact encoders


@strict
class MugenRetrieverConfig(MugenConfig):
    """Configuration of `MugenRetriever`. The defaults are those of the MUGEN paper.

    `hidden_size`, `num_hidden_layers` and `num_attention_heads` describe the compact encoders.

    Args:
        modalities: Two of `MODALITIES` for a pairwise model, or all three for the joint one.
        style: `"paper"` for S3D, ResNet-18 and DistilBERT, or `"compact"` for small encoders.
        size: The side length or `(height, width)` of a frame, in multiples of 16 pixels. S3D requires 224.
        frames: The number of frames in a clip. S3D requires at least 16.
        fps: The frame rate of a clip.
        antialias: Whether the processor resizes frames with antialiasing.
        samples: The number of audio samples in a clip.
        text_length: The maximum number of text tokens.
        embedding_size: The size of the joint embedding space.
        dropout: The dropout probability of the projection heads.
        initial_temperature: The initial log scale. A similarity is the cosine times `exp(temperature)`.
        distilbert: The settings in which the `DistilBertConfig` differs from that of the base model.
        width: The hidden size of the compact encoders.
        layers: The number of transformer layers in each compact encoder.
        text_vocab_size: The vocabulary size of the compact text encoder.
    """

    model_type = "mugen_retriever"
    attribute_map = {"hidden_size": "width", "num_hidden_layers": "layers"}  # noqa: RUF012
    num_attention_heads: ClassVar[int] = ATTENTION_HEADS
    has_fixed_duration: ClassVar[bool] = True  # `frames` cover one clip, so training derives `fps` from them
    min_samples: ClassVar[int] = 4410  # one time step of the compact audio encoder

    modalities: list[str] | tuple[str, ...] = MODALITIES
    style: str = "paper"
    size: int | list[int] | tuple[int, ...] = 224
    frames: int = 32
    fps: float | int = 10
    antialias: bool = False
    samples: int = 70_560
    text_length: int = 200
    embedding_size: int = 256
    dropout: float | int = 0.1
    initial_temperature: float | int = 0.07
    distilbert: dict[str, Any] = field(default_factory=dict)
    width: int = 128
    layers: int = 2
    text_vocab_size: int = 1024

    @property
    def size_multiple(self) -> int | None:
        """The value that must divide a frame's height and width. None for S3D, whose input size is fixed."""
        return 16 if self.style == "compact" else None

    def validate_shape(self) -> None:
        """Raise `ValueError` if the modalities, the style or a size is invalid."""
        if len(set(self.modalities)) < 2 or not set(self.modalities) <= set(MODALITIES):
            raise ValueError(f"modalities must be two or three of {list(MODALITIES)}, got {list(self.modalities)}.")
        if self.style not in ("paper", "compact"):
            raise ValueError(f"style must be paper or compact, got {self.style!r}.")
        if self.width % 4:
            raise ValueError(f"width must be a multiple of 4, got {self.width}.")
        check_frame_size(self.size, 16)
        if self.samples < self.min_samples:
            raise ValueError(f"samples must be at least {self.min_samples:,}, got {self.samples}.")
        if self.style == "paper" and (self.size != 224 or self.frames < 16):
            raise ValueError(f"S3D takes at least 16 frames of 224 px, got frames={self.frames} and size={self.size}.")
