"""Configuration of `MugenGPT`."""

from dataclasses import field
from typing import Any

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig
from ..utils.directions import check_directions


def _create_default_modalities() -> dict[str, Any]:
    return {"text": {"vocab_size": 1024, "grid": [64]}, "video": {"vocab_size": 4375, "grid": [16, 8, 8]}}


@strict
class MugenGPTConfig(MugenConfig):
    """Configuration of `MugenGPT`.

    `hidden_size`, `num_hidden_layers` and `num_attention_heads` map to `width`, `layers` and `heads`.

    Args:
        modalities: For each modality, its `vocab_size` and `grid`. Optional keys are the `code_size` of its codebook,
            the number of values of each of its `plan` tokens, and the fingerprint of its `tokenizer`.
        directions: The pairs of modalities that the model is trained for, such as `"text->video"`.
        style: `"compact"`, or `"paper"` for the embeddings, blocks and initialization of the MUGEN paper.
        width: The hidden size.
        layers: The number of transformer blocks.
        heads: The number of attention heads.
        hint_size: The embedding size of each neighboring video token in a position's input. 0 disables neighbors.
            Compact style only.
        local_attention: Whether a video frame attends only to the source, the previous frame and itself. Compact style
            only.
        plan_weight: The weight of the plan tokens' mean loss, which is added to that of the other tokens.
        factorized_plan: Whether to embed each pair of a plan token and a frame position as the product of two tables,
            instead of with one row for each pair.
        dropout: The dropout probability of the residual branches.
        attention_dropout: The dropout probability of the attention weights.
        loss_weights: `[source_weight, target_weight]` by direction. Such a direction also predicts its source, and its
            loss is the weighted mean of both. Paper style only.
        source_dropout: The probability of dropping a training sample's source. Classifier-free guidance requires a
            positive value.
    """

    model_type = "mugen_gpt"
    attribute_map = {  # noqa: RUF012
        "hidden_size": "width",
        "num_hidden_layers": "layers",
        "num_attention_heads": "heads",
    }

    modalities: dict[str, Any] = field(default_factory=_create_default_modalities)
    directions: list[str] | tuple[str, ...] = ("text->video",)
    style: str = "compact"
    width: int = 192
    layers: int = 4
    heads: int = 3
    hint_size: int = 24
    local_attention: bool = True
    plan_weight: float | int = 0.2
    factorized_plan: bool = False
    dropout: float | int = 0.0
    attention_dropout: float | int = 0.0
    loss_weights: dict[str, list[float | int]] = field(default_factory=dict)
    source_dropout: float | int = 0.1

    def validate_shape(self) -> None:
        """Raise `ValueError` if the sizes, the style, a probability or a direction is invalid."""
        for name in ("width", "layers", "heads"):
            if getattr(self, name) < 1:
                raise ValueError(f"{name} must be at least 1, got {getattr(self, name)}.")
        if self.width % self.heads:
            raise ValueError(f"width must be a multiple of heads={self.heads}, got {self.width}.")
        if self.style not in ("compact", "paper"):
            raise ValueError(f"style must be compact or paper, got {self.style!r}.")
        if self.loss_weights and self.style != "paper":
            raise ValueError(f"loss_weights requires style=paper, got {self.style!r}.")
        if self.style == "paper":
            for name, modality in self.modalities.items():
                axis_count = len(modality["grid"])
                if self.width % axis_count:
                    raise ValueError(
                        f"With style=paper, width must be a multiple of the {axis_count} axes of {name}, "
                        f"got {self.width}."
                    )
        for name in ("dropout", "attention_dropout", "source_dropout"):
            if not 0 <= getattr(self, name) < 1:
                raise ValueError(f"{name} must be in [0, 1), got {getattr(self, name)}.")
        check_directions(self.directions, self.modalities)
