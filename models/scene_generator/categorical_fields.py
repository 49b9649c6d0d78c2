"""An embedding and an autoregressive prediction head for rows of several categorical fields."""

from collections.abc import Callable, Sequence
from itertools import accumulate

import torch
from torch import nn
from torch.nn import functional as F

# Maps a field's index and its logits `(row_count, field_size)` to its values `(row_count,)`.
FieldSelector = Callable[[int, torch.Tensor], torch.Tensor]
# The same without the index.
LogitsSampler = Callable[[torch.Tensor], torch.Tensor]


class FieldEmbedding(nn.Embedding):
    """Embeds a row as the sum of one vector per field.

    Args:
        sizes: The number of values of each field.
        width: The embedding size.
    """

    def __init__(self, sizes: Sequence[int], width: int) -> None:
        super().__init__(sum(sizes), width)
        self.offsets = list(accumulate(sizes, initial=0))[:-1]

    def forward(self, rows: torch.Tensor) -> torch.Tensor:
        """Embed rows.

        Args:
            rows: int64 `(..., field_count)`.

        Returns:
            `(..., width)`.
        """
        ids = rows.reshape(-1, len(self.offsets)) + rows.new_tensor(self.offsets)
        return F.embedding_bag(ids, self.weight, mode="sum").view(*rows.shape[:-1], self.embedding_dim)


class FieldHead(nn.Module):
    """Predicts each field of a row from a hidden state and the previous fields.

    Args:
        sizes: The number of values of each field.
        width: The size of the input and of the hidden layer.
        delta_field: The index of a field that is a signed change of a running total. Its logits include a score for
            the resulting total, so that both a constant velocity and an exact landing height are easy to learn.
        total_count: The number of values of that running total.
    """

    hidden_module_names = ("start_blocks",)

    def __init__(
        self, sizes: Sequence[int], width: int, *, delta_field: int | None = None, total_count: int = 0
    ) -> None:
        super().__init__()
        self.sizes = list(sizes)
        self.delta_field = delta_field
        self.start_blocks = nn.ModuleList(nn.Linear(width, width) for _ in sizes)
        self.earlier = nn.ModuleList(nn.Embedding(size, width) for size in sizes[:-1])
        self.outputs = nn.ModuleList(nn.Linear(width, size) for size in sizes)
        if delta_field is not None:
            self.to_totals = nn.Linear(width, total_count)

    def forward(
        self, hidden_states: torch.Tensor, select_values: FieldSelector, totals: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Predict the fields in order.

        Args:
            hidden_states: `(row_count, width)`.
            select_values: Selects each field's values from its float32 logits.
            totals: The running totals before this row, int64 `(row_count,)`.

        Returns:
            The selected values, int64 `(row_count, field_count)`.
        """
        values: list[torch.Tensor] = []
        conditioning: torch.Tensor | float = 0.0
        for field_index, (input_projection, output_projection) in enumerate(zip(self.start_blocks, self.outputs)):
            if field_index:
                conditioning = conditioning + self.earlier[field_index - 1](values[-1])
            features = (input_projection(hidden_states) + conditioning).relu()
            logits = output_projection(features).float()
            if field_index == self.delta_field and totals is not None:
                max_delta = self.sizes[field_index] // 2
                total_logits = F.pad(self.to_totals(features).float(), (max_delta, max_delta), value=-torch.inf)
                new_totals = totals[:, None] + torch.arange(2 * max_delta + 1, device=hidden_states.device)
                logits = logits + total_logits.gather(1, new_totals)
            values.append(select_values(field_index, logits))
        return torch.stack(values, 1)

    def compute_losses(
        self, hidden_states: torch.Tensor, rows: torch.Tensor, totals: torch.Tensor | None = None
    ) -> torch.Tensor:
        """Compute each field's mean cross-entropy, with teacher forcing.

        Args:
            hidden_states: `(row_count, width)`.
            rows: The labels, int64 `(row_count, field_count)`. Further columns are ignored.
            totals: As for `forward`.

        Returns:
            float32 `(field_count,)`.
        """
        losses = []

        def select_labels(field_index: int, logits: torch.Tensor) -> torch.Tensor:
            losses.append(F.cross_entropy(logits, rows[:, field_index]))
            return rows[:, field_index]

        self(hidden_states, select_labels, totals)
        return torch.stack(losses)
