"""Configuration of `MaskGiT`."""

from dataclasses import field
from typing import Any

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig


@strict
class MaskGiTConfig(MugenConfig):
    """Configuration of `MaskGiT`.

    Args:
        video: The video tokens, described as in `MugenGPTConfig.modalities`. The `grid` is that of one window.
        text: The text tokens, described likewise.
        context_frames: The number of frames at the start of a window that condition the rest.
        new_frames: The number of frames that a window generates.
        fps: The frame rate.
        width: The hidden size, a multiple of `8 * heads`. Also available as `hidden_size`.
        layers: The number of transformer blocks. Also available as `num_hidden_layers`.
        heads: The number of attention heads. Also available as `num_attention_heads`.
        hint_size: The embedding size of each neighboring token that is added to a position's input. 0 disables it.
        text_layers: The number of blocks in the text encoder that is trained with the model.
        pretrained_text: The config of a frozen pretrained text encoder to use instead.
        full_attention: Whether the context also attends to the new frames, as in Phenaki. Its keys and values must
            then be recomputed at every sampling step.
        plan: The number of values of each plan field. A frame's plan is predicted before its tokens.
        plan_weight: The weight of the mean plan loss, relative to the token loss.
        factorized_plan: As in `MugenGPTConfig`.
        drafts: Whether the model is trained with drafts; see `create_drafts`.
        timing_frames: If positive, a window is conditioned on the number of its sentence's frames that precede it and
            that remain, each clipped to this value. The model can then schedule an event within the sentence.
        dropout: The dropout probability in the transformer blocks.
        caption_dropout: The probability of dropping a training sample's text, for classifier-free guidance.
    """

    model_type = "mugen_maskgit"
    attribute_map = {  # noqa: RUF012
        "hidden_size": "width",
        "num_hidden_layers": "layers",
        "num_attention_heads": "heads",
    }

    video: dict[str, Any] = field(default_factory=lambda: {"vocab_size": 8192, "grid": [6, 12, 20], "code_size": 32})
    text: dict[str, Any] = field(default_factory=lambda: {"vocab_size": 1024, "grid": [64]})
    context_frames: int = 5
    new_frames: int = 6
    fps: float | int = 8
    width: int = 192
    layers: int = 4
    heads: int = 3
    hint_size: int = 16
    text_layers: int = 1
    pretrained_text: dict[str, Any] | None = None
    full_attention: bool = False
    plan: list[int] | tuple[int, ...] = ()
    plan_weight: float | int = 0.3
    factorized_plan: bool = False
    drafts: bool = False
    timing_frames: int = 0
    dropout: float | int = 0.0
    caption_dropout: float | int = 0.1

    @property
    def context_steps(self) -> int:
        """The context's length on the token grid: one step for its first frame, then one per group of frames."""
        frames_per_step = (self.context_frames + self.new_frames - 1) // (self.video["grid"][0] - 1)
        return 1 + (self.context_frames - 1) // frames_per_step

    def validate_shape(self) -> None:
        """Raise `ValueError` if a setting is out of range or conflicts with another."""
        for name in ("width", "layers", "heads", "context_frames", "new_frames", "fps"):
            if (value := getattr(self, name)) <= 0:
                raise ValueError(f"{name} must be positive, got {value}.")
        if self.width % (8 * self.heads):
            raise ValueError(f"width must be a multiple of 8 * heads = {8 * self.heads}, got {self.width}.")
        if not 0 <= self.timing_frames <= 1024:
            raise ValueError(f"timing_frames must be in [0, 1024], got {self.timing_frames}.")
        if self.plan and self.full_attention:
            raise ValueError(
                f"plan={self.plan} requires full_attention=False. Set model.full_attention or data.plan to false."
            )
        if self.pretrained_text and "model_type" not in self.pretrained_text:
            raise ValueError("pretrained_text must be a config with a model_type. Set data.text_encoder instead.")
        for name in ("dropout", "caption_dropout"):
            if not 0 <= (value := getattr(self, name)) < 1:
                raise ValueError(f"{name} must be in [0, 1), got {value}.")
