"""An encoder-decoder transformer over rows of categorical fields: text, video features, audio or trajectories."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F

from ..layers.transformer_block import TransformerBlock
from .categorical_fields import FieldEmbedding


class DecoderCache(NamedTuple):
    """The encoded source and the target rows that have been decoded so far.

    Args:
        key_values: For each layer, `(2, batch_size, num_heads, length, head_size)`.
        attention_mask: Boolean `(batch_size, length)`, False for padding.
        conditioning: `(batch_size, 1 or target_length, width)`, added to the target's embeddings.
    """

    key_values: list[torch.Tensor]
    attention_mask: torch.Tensor
    conditioning: torch.Tensor

    def select_samples(self, indices: torch.Tensor) -> "DecoderCache":
        """Index the batch dimension.

        Args:
            indices: int64 `(new_batch_size,)`. An index may repeat.

        Returns:
            A new cache.
        """
        key_values = [layer[:, indices] for layer in self.key_values]
        return DecoderCache(key_values, self.attention_mask[indices], self.conditioning[indices])


def _apply_blocks(
    blocks: nn.ModuleList, hidden_states: torch.Tensor, attention_mask: torch.Tensor, cache: DecoderCache | None
) -> tuple[torch.Tensor, list[torch.Tensor]]:
    """Return the outputs, and each layer's keys and values. Attention is causal if `cache` is provided.

    `hidden_states` is packed: it has only the rows where `attention_mask` is True, because padding would account for
    most of the computation.
    """
    batch_size, length = attention_mask.shape
    packed_indices = attention_mask.flatten().nonzero()[:, 0]
    is_visible = attention_mask[:, None, None]
    if cache:
        causal_mask = attention_mask.new_ones(batch_size, 1, length, length).tril()
        is_visible = torch.cat([cache.attention_mask[:, None, None].expand(-1, -1, length, -1), causal_mask], 3)
    layer_key_values: list[torch.Tensor] = []

    def compute_attention(qkv: torch.Tensor) -> torch.Tensor:
        rows = qkv[:, 0].permute(2, 0, 1, 3)
        if len(rows) < attention_mask.numel():
            rows = rows.new_zeros(attention_mask.numel(), *rows.shape[1:]).index_copy_(0, packed_indices, rows)
        query, key_values = rows.unflatten(0, attention_mask.shape).permute(2, 0, 3, 1, 4).split([1, 2])
        if cache:
            key_values = torch.cat([cache.key_values[len(layer_key_values)].to(rows.dtype), key_values], 3)
        layer_key_values.append(key_values)
        keys, values = key_values.unbind()
        outputs = F.scaled_dot_product_attention(query.squeeze(0), keys, values, is_visible)
        return outputs.transpose(1, 2).flatten(0, 1).index_select(0, packed_indices).transpose(0, 1)[None]

    hidden_states = hidden_states[None]
    for block in blocks:
        hidden_states = block(hidden_states, compute_attention)
    return hidden_states[0], layer_key_values


class SequenceTransformer(nn.Module):
    """An encoder-decoder whose decoder attends to the source as a prefix of its keys and values.

    Args:
        source_sizes: The field sizes of an encoder input row, by modality.
        target_sizes: The field sizes of a decoder input row, by modality.
        width: The hidden size.
        num_heads: The number of attention heads.
        encoder_layers: The number of encoder blocks.
        decoder_layers: The number of decoder blocks.
    """

    hidden_module_names = ("source_blocks", "memory_blocks", "told_blocks", "blocks")

    def __init__(
        self,
        source_sizes: Mapping[str, Sequence[int]],
        target_sizes: Mapping[str, Sequence[int]],
        *,
        width: int,
        num_heads: int,
        encoder_layers: int,
        decoder_layers: int,
    ) -> None:
        super().__init__()
        self.num_heads = num_heads
        self.sources = nn.ModuleDict({name: FieldEmbedding(sizes, width) for name, sizes in source_sizes.items()})
        self.targets = nn.ModuleDict({name: FieldEmbedding(sizes, width) for name, sizes in target_sizes.items()})
        self.no_source = nn.Embedding(1, width)
        self.source_blocks = nn.ModuleList(TransformerBlock(width, num_heads) for _ in range(encoder_layers))
        self.source_norm = nn.LayerNorm(width)
        self.norm = nn.LayerNorm(width)
        # Projections from the encoder's output to each decoder layer's keys and values.
        self.memory_blocks = nn.ModuleList(nn.Linear(width, 2 * width, bias=False) for _ in range(decoder_layers))
        # Projections from the encoder's output to `DecoderCache.conditioning`.
        self.told_blocks = nn.ModuleDict({"summary": nn.Linear(width, width), "in_step": nn.Linear(3 * width, width)})
        self.blocks = nn.ModuleList(TransformerBlock(width, num_heads) for _ in range(decoder_layers))

    def encode(
        self,
        modality: str,
        rows: torch.Tensor,
        attention_mask: torch.Tensor,
        *,
        is_unconditional: torch.Tensor,
        is_time_aligned: bool,
    ) -> DecoderCache:
        """Encode a source sequence.

        Args:
            modality: A key of `source_sizes`.
            rows: int64 `(batch_size, length, field_count)`.
            attention_mask: Boolean `(batch_size, length)`, False for padding.
            is_unconditional: Boolean `(batch_size,)`. These sources are replaced by one learned embedding.
            is_time_aligned: Whether source row `i` and target row `i` describe the same frame. Each target row is then
                also conditioned on the three nearest source rows.

        Returns:
            The cache for the first call of `forward`.
        """
        is_after_first_row = torch.arange(rows.shape[1], device=rows.device) > 0
        attention_mask = attention_mask & ~(is_unconditional[:, None] & is_after_first_row)
        embeddings = self.sources[modality](rows[attention_mask])
        is_replaced = is_unconditional[:, None].expand_as(attention_mask)[attention_mask]
        embeddings = torch.where(is_replaced[:, None], self.no_source.weight, embeddings)
        hidden_states = self.source_norm(_apply_blocks(self.source_blocks, embeddings, attention_mask, None)[0])

        def unpack_rows(values: torch.Tensor) -> torch.Tensor:
            return values.new_zeros(*attention_mask.shape, values.shape[1]).index_put_((attention_mask,), values)

        key_values = [
            unpack_rows(projection(hidden_states)).unflatten(2, (2, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
            for projection in self.memory_blocks
        ]
        features = unpack_rows(hidden_states)
        mean_features = features.sum(1, keepdim=True) / attention_mask.sum(1)[:, None, None]
        conditioning = self.told_blocks["summary"](mean_features)
        if is_time_aligned:
            neighborhoods = F.pad(features, (0, 0, 1, 1)).unfold(1, 3, 1).flatten(2)
            conditioning = conditioning + self.told_blocks["in_step"](neighborhoods)
        return DecoderCache(key_values, attention_mask, conditioning)

    def forward(
        self,
        modality: str,
        inputs: torch.Tensor,
        attention_mask: torch.Tensor,
        cache: DecoderCache,
        *,
        first_position: int = 0,
    ) -> tuple[torch.Tensor, DecoderCache]:
        """Decode target rows.

        Args:
            modality: A key of `target_sizes`.
            inputs: int64 `(batch_size, length, field_count)`.
            attention_mask: Boolean `(batch_size, length)`, False for padding.
            cache: The result of `encode` or of the previous call.
            first_position: The position of `inputs[:, 0]` in the target sequence.

        Returns:
            The packed hidden states `(attention_mask.sum(), width)`, and the cache extended by `inputs`.
        """
        conditioning = cache.conditioning
        if conditioning.shape[1] != 1:
            conditioning = conditioning[:, first_position : first_position + inputs.shape[1]]
        embeddings = self.targets[modality](inputs[attention_mask])
        embeddings = embeddings + conditioning.expand(*attention_mask.shape, -1)[attention_mask]
        hidden_states, key_values = _apply_blocks(self.blocks, embeddings, attention_mask, cache)
        extended_mask = torch.cat([cache.attention_mask, attention_mask], 1)
        return self.norm(hidden_states), DecoderCache(key_values, extended_mask, cache.conditioning)
