"""The transformer block of the generators and of C-ViViT."""

from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional as F

from ..utils.devices import has_fast_int16
from ..utils.module_inspection import is_unmodified
from .attention import apply_dropout

_MIN_INT16_SIZE = 384  # of rows and features; below it, quantizing costs as much time as the product saves


class PaperLayerNorm(nn.LayerNorm):
    """The layer norm of the original MUGEN code, which scales by `rsqrt(variance) + 1e-5`.

    Adding the epsilon outside the root changes logits by more than float32 rounding does.
    """

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Normalize the last axis of `x`."""
        if x.dtype != torch.float32:  # the difference is below the resolution of 16-bit formats
            return F.layer_norm(x, self.normalized_shape, self.weight, self.bias, 1e-20)
        scaled, _, inverse_std = torch.native_layer_norm(x, self.normalized_shape, self.weight, None, 1e-20)
        return torch.addcdiv(scaled + self.bias, scaled, inverse_std, value=1e-5)


NORM_CLASSES = (nn.LayerNorm, PaperLayerNorm)


def apply_linear(layer: nn.Linear, x: torch.Tensor) -> torch.Tensor:
    """Apply a linear layer. A large float32 layer trains with `Int16Linear` on CPUs where that is faster.

    Args:
        layer: The layer. A subclass, a wrapper or a layer with hooks is always called normally.
        x: Float `(..., in_features)`.

    Returns:
        `(..., out_features)`.
    """
    if x.is_cpu and layer.training and is_unmodified(layer, nn.Linear) and not torch.is_autocast_enabled("cpu"):
        is_large = min(x.numel() // x.shape[-1], *layer.weight.shape) >= _MIN_INT16_SIZE
        is_aligned = layer.in_features % 64 == layer.out_features % 64 == 0
        if is_large and is_aligned and x.dtype == torch.float32 and has_fast_int16(x.device):
            from ..kernels.int16_linear import Int16Linear

            return Int16Linear.apply(x, layer.weight, layer.bias)
    return layer(x)


class TransformerBlock(nn.Module):
    """A pre-norm transformer block: attention and then an MLP, each with a residual connection.

    Args:
        hidden_size: The size of the hidden states. The MLP's inner size is four times as large.
        num_heads: The number of attention heads.
        dropout: The dropout probability of both residual branches.
        paper_style: Whether to match the MUGEN paper, with `PaperLayerNorm`, biases and a sigmoid-approximated GELU.
            Otherwise the block has `nn.LayerNorm`, no biases in its linear layers, and a ReLU.
    """

    def __init__(self, hidden_size: int, num_heads: int, *, dropout: float = 0.0, paper_style: bool = False) -> None:
        super().__init__()
        self.num_heads, self.dropout, self.paper_style = num_heads, dropout, paper_style
        norm_class = PaperLayerNorm if paper_style else nn.LayerNorm
        self.attention_norm = norm_class(hidden_size)
        self.qkv = nn.Linear(hidden_size, 3 * hidden_size, bias=False)
        self.attention_out = nn.Linear(hidden_size, hidden_size, bias=paper_style)
        self.perceptron_norm = norm_class(hidden_size)
        self.expand = nn.Linear(hidden_size, 4 * hidden_size, bias=paper_style)
        self.contract = nn.Linear(4 * hidden_size, hidden_size, bias=paper_style)

    def forward(
        self,
        x: torch.Tensor,
        attention: Callable[[torch.Tensor], torch.Tensor],
        project: Callable[[nn.Linear, torch.Tensor], torch.Tensor] = apply_linear,
        query_indices: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Apply the block. The caller supplies the attention, and so controls masks, rotary embeddings and caching.

        Args:
            x: Float `(batch_size, length, hidden_size)`.
            attention: Maps the stacked queries, keys and values `(3, batch_size, num_heads, length, head_size)` to
                `(batch_size, num_heads, query_count, head_size)`.
            project: Applies a linear layer to a tensor. Decoders use it to substitute packed weights.
            query_indices: int64 `(batch_size, query_count)`: the positions for which `attention` returns outputs.
                None means all positions.

        Returns:
            `(batch_size, query_count, hidden_size)`.
        """
        dropout = self.dropout if self.training else 0
        qkv = project(self.qkv, self.attention_norm(x)).unflatten(2, (3, self.num_heads, -1)).permute(2, 0, 3, 1, 4)
        if query_indices is not None:
            x = x.take_along_dim(query_indices[..., None], 1)
        x = x + apply_dropout(project(self.attention_out, attention(qkv).transpose(1, 2).flatten(2)), dropout)

        hidden = project(self.expand, self.perceptron_norm(x))
        if not is_unmodified(self.expand, nn.Linear):  # a hook may keep the output, which the activation overwrites
            hidden = hidden.clone()
        hidden = F.silu(hidden.mul_(1.702)).div_(1.702) if self.paper_style else hidden.relu_()
        return x + apply_dropout(project(self.contract, hidden), dropout)
