"""MaskGiT's text encoders: one that is trained with the model, and a frozen pretrained one."""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import AutoConfig, AutoModelForTextEncoding

from ..layers.transformer_block import TransformerBlock
from ..utils.activation_checkpointing import CheckpointingModule
from ..utils.module_inspection import disable_base_gradients, read_table
from .configuration_maskgit import MaskGiTConfig


def create_blocks(config: MaskGiTConfig, block_count: int) -> nn.ModuleList:
    """Return `block_count` transformer blocks with the width, heads and dropout of `config`."""
    return nn.ModuleList(
        TransformerBlock(config.width, config.heads, dropout=config.dropout) for _ in range(block_count)
    )


class TextEncoder(CheckpointingModule):
    """A bidirectional transformer that is trained with the model.

    Args:
        config: The MaskGiT's configuration.
    """

    hidden_module_names = ("blocks",)

    def __init__(self, config: MaskGiTConfig) -> None:
        super().__init__()
        self.words = nn.Embedding(config.text["vocab_size"], config.width)
        self.positions = nn.Embedding(config.text["grid"][0], config.width)
        self.blocks = create_blocks(config, config.text_layers)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Encode `input_ids` and boolean `attention_mask` `(batch_size, length)` to `(batch_size, length, width)`."""

        def compute_attention(qkv: torch.Tensor) -> torch.Tensor:
            return F.scaled_dot_product_attention(qkv[0], qkv[1], qkv[2], attention_mask[:, None, None])

        hidden_states = self.words(input_ids) + read_table(self.positions, input_ids.shape[1])
        for block in self.blocks:
            hidden_states = self.run_checkpointed(block, hidden_states, compute_attention)
        return hidden_states


def extract_frozen_encoder(model: Any) -> Any:
    """Freeze a pretrained text encoder, and unwrap it if it has tied embeddings.

    T5 registers its embedding table under two names, of which a checkpoint keeps one. Its inner encoder has only one.

    Args:
        model: A model from `AutoModelForTextEncoding`.

    Returns:
        `model.encoder` for T5, and otherwise `model`, with gradients disabled.
    """
    return (model.encoder if hasattr(model, "shared") else model).requires_grad_(False)


class FrozenTextEncoder(nn.Module):
    """A frozen pretrained encoder with a trainable projection.

    Args:
        encoder_config: The pretrained encoder's config, as a dictionary.
        width: The output size.
    """

    def __init__(self, encoder_config: dict[str, Any], width: int) -> None:
        super().__init__()
        encoder = AutoModelForTextEncoding.from_config(AutoConfig.for_model(**encoder_config))
        self.frozen = extract_frozen_encoder(encoder)
        self.norm = nn.LayerNorm(self.frozen.config.hidden_size)
        self.project = nn.Linear(self.frozen.config.hidden_size, width)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Encode `input_ids` and `attention_mask` `(batch_size, length)` to `(batch_size, length, width)`."""
        with disable_base_gradients(self.frozen):
            features = self.frozen.eval()(input_ids=input_ids, attention_mask=attention_mask.long()).last_hidden_state
        return self.project(self.norm(features))
