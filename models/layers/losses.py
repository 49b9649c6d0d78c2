"""The output layer and the cross-entropy of the token generators."""

import torch
from torch import nn
from torch.nn import functional as F

IGNORE_INDEX = -100
_CUDA_ROW_MULTIPLE = 64


def project_logits(hidden: torch.Tensor, head: torch.Tensor | nn.Module) -> torch.Tensor:
    """Apply an output layer. On CUDA its rows are padded to a multiple of 64, which the tensor cores require.

    Args:
        hidden: Float `(..., hidden_size)`.
        head: Float `(vocab_size, hidden_size)`, or a module, which is called without padding.

    Returns:
        Logits `(..., vocab_size + padding)`. Columns from `vocab_size` on are zero, and are not part of the vocabulary.
    """
    if isinstance(head, nn.Module):
        return head(hidden)
    return F.linear(hidden, F.pad(head, (0, 0, 0, -len(head) % _CUDA_ROW_MULTIPLE)) if hidden.is_cuda else head)


def compute_token_losses(logits: torch.Tensor, labels: torch.Tensor, vocab_size: int) -> torch.Tensor:
    """Compute the cross-entropy of each position.

    Args:
        logits: The output of `project_logits`, `(*labels.shape, columns)`.
        labels: int64 ids, or `IGNORE_INDEX` for a loss of 0.
        vocab_size: The number of columns that are not padding.

    Returns:
        float32, with the shape of `labels`.
    """
    logits = logits.flatten(0, -2)[:, :vocab_size].float()
    return F.cross_entropy(logits, labels.flatten(), reduction="none").view(labels.shape)
