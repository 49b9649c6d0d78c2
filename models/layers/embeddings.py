"""Input embeddings, position embeddings and output heads for the tokens of one modality."""

from collections.abc import Sequence
from functools import cache
from itertools import accumulate, pairwise, product
from math import prod
from typing import NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from ..utils.devices import get_constant
from ..utils.module_inspection import is_unmodified, read_table

# The neighbors of `MaskedEmbedding`, as (step, row, column) offsets from a position.
_NEIGHBOR_OFFSETS = (
    *(
        (0, row_offset, column_offset)
        for row_offset, column_offset in product((-1, 0, 1), repeat=2)
        if row_offset or column_offset
    ),
    *((step, 0, column_offset) for step, column_offset in product((-2, -1, 1, 2), (-1, 0, 1))),
    *((step, row_offset, 0) for step, row_offset in product((-1, 1), repeat=2)),
)
# Further neighbors in the context, as offsets from the same row and column in the first step after the context.
_CONTEXT_OFFSETS = (
    *((-1, 0, column_offset) for column_offset in range(-3, 4)),
    *((-2, 0, column_offset) for column_offset in range(-1, 2)),
)


class EmbeddingTables(NamedTuple):
    """The tables that are derived from an embedding's weights. Generation computes them once for all tokens.

    Attributes:
        tokens: `(id_count, width)` input embeddings. `CompactEmbedding` has one more row, for the start token.
        neighbors: `(len(tokens), hint_size)` embeddings of tokens as neighbors. It has no columns if they are unused.
        head: `(id_count, width)` weights of the output layer.
        positions: `(length, width)` position embeddings.
    """

    tokens: torch.Tensor
    neighbors: torch.Tensor
    head: torch.Tensor
    positions: torch.Tensor


class TokenEmbedding(nn.Module):
    """Base class that defines the layout of one modality's tokens in a sequence.

    Each frame consists of optional plan tokens and then its grid tokens. The ids of the plan tokens follow those of the
    vocabulary, and the start token has the id `id_count`.

    Args:
        width: The hidden size of the transformer.
        vocab_size: The size of the tokenizer's vocabulary.
        grid: The shape of one sample's ids. The first axis counts frames.
        code_size: The size of the tokenizer's code vectors, which the `codebook` buffer stores. 0 if it has none.
        plan: The number of values of each of a frame's plan tokens.
    """

    codebook: torch.Tensor

    def __init__(self, width: int, vocab_size: int, grid: list[int], code_size: int, plan: Sequence[int]) -> None:
        super().__init__()
        self.width, self.vocab_size, self.code_size = width, vocab_size, code_size
        self.grid, self.plan = grid, list(plan)
        self.frame_length = len(plan) + prod(grid[1:])
        self.length = grid[0] * self.frame_length
        self.id_ranges = list(pairwise(accumulate([0, vocab_size, *plan])))  # the vocabulary, then each plan token
        self.id_count = self.id_ranges[-1][1]
        self.lags: list[int] = []  # the distance from a position back to each of its neighbors
        if code_size:
            self.register_buffer("codebook", torch.zeros(vocab_size, code_size))

    def forward(self, input_ids: torch.Tensor) -> torch.Tensor:
        """Embed `input_ids` as `(*input_ids.shape, width)`, without positions."""
        return F.embedding(input_ids, self.weight)

    @property
    def weight(self) -> torch.Tensor:
        """The input embedding of each id, which is computed from the parameters."""
        return self.compute_tables().tokens

    def compute_tables(self) -> EmbeddingTables:
        """Return the embedding tables for the current weights."""
        raise NotImplementedError

    def get_head(self, tables: EmbeddingTables) -> torch.Tensor | nn.Module:
        """Return the output layer: its weights in `tables` or, if it has an adapter or a hook, its module."""
        return tables.head

    def embed_targets(self, context_ids: torch.Tensor, start: int, tables: EmbeddingTables) -> torch.Tensor:
        """Compute the transformer inputs that predict consecutive target positions.

        Args:
            context_ids: int64 `(batch_size, position_count, context_size)`, gathered with `compute_context_indices`.
            start: The first of these positions.
            tables: From `compute_tables`.

        Returns:
            Float `(batch_size, position_count, width)`.
        """
        raise NotImplementedError

    def insert_plan(self, ids: torch.Tensor, plan_ids: torch.Tensor) -> torch.Tensor:
        """Insert plan tokens at the start of each frame.

        Args:
            ids: int64 `(batch_size, prod(grid))`.
            plan_ids: int64 `(batch_size, frames, len(plan))`, each counted from 0.

        Returns:
            int64 `(batch_size, length)`.
        """
        frames = ids.unflatten(1, (self.grid[0], -1))
        return torch.cat([plan_ids + self._get_plan_offsets(ids), frames], 2).flatten(1)

    def strip_plan(self, sequence: torch.Tensor) -> torch.Tensor:
        """Remove the positions of plan tokens.

        Args:
            sequence: `(batch_size, length, ...)`.

        Returns:
            `(batch_size, prod(grid), ...)`.
        """
        return sequence.unflatten(1, (self.grid[0], -1))[:, :, len(self.plan) :].flatten(1, 2)

    def extract_plan(self, sequence: torch.Tensor) -> torch.Tensor:
        """Select the plan tokens.

        Args:
            sequence: int64 `(batch_size, length)`.

        Returns:
            int64 `(batch_size, frames, len(plan))`, each counted from 0.
        """
        return sequence.unflatten(1, (self.grid[0], -1))[:, :, : len(self.plan)] - self._get_plan_offsets(sequence)

    def _get_plan_offsets(self, reference: torch.Tensor) -> torch.Tensor:
        return get_constant(tuple(first for first, _ in self.id_ranges[1:]), reference.device)

    def get_id_range(self, position: int) -> tuple[int, int]:
        """Look up the valid ids at a position.

        Args:
            position: An index into the sequence.

        Returns:
            The first valid id, and the id after the last.
        """
        slot = position % self.frame_length
        return self.id_ranges[slot + 1 if slot < len(self.plan) else 0]

    def prepend_start_token(self, sequence: torch.Tensor) -> torch.Tensor:
        """Prepend the start token, whose id is `id_count`.

        Args:
            sequence: int64 `(batch_size, length)`.

        Returns:
            int64 `(batch_size, 1 + length)`.
        """
        return F.pad(sequence, (1, 0), value=self.id_count)

    def compute_context_indices(self, device: torch.device) -> torch.Tensor:
        """Locate each position's input tokens: its predecessor, the latest plan tokens and its neighbors.

        Args:
            device: The device of the result.

        Returns:
            int64 `(length, 1 + len(plan) + len(lags))` indices into the output of `prepend_start_token`. A token before
            the beginning of the sequence maps to the start token.
        """
        position = torch.arange(self.length, device=device)[:, None]
        plan_lags = (position - 1 - torch.arange(len(self.plan), device=device)) % self.frame_length + 1
        indices = [position - 1, position - plan_lags, position - get_constant(tuple(self.lags), device)]
        return (torch.cat(indices, 1) + 1).clamp(min=0)


def init_transformer_weights(module: nn.Module, embedding_std: float = 0.3) -> None:
    """Initialize one module of a token transformer, for use in `_init_weights`.

    Args:
        module: A linear layer, an embedding or a `TokenEmbedding`. Other modules are left unchanged.
        embedding_std: The standard deviation of the weights of `nn.Embedding`.
    """
    if isinstance(module, nn.Linear):
        init.normal_(module.weight, std=0.7 * module.in_features**-0.5)
    elif isinstance(module, nn.Embedding):
        init.normal_(module.weight, std=embedding_std)
    elif isinstance(module, TokenEmbedding) and module.code_size:
        init.zeros_(module.codebook)


class PaperEmbedding(TokenEmbedding):
    """The embedding of the MUGEN paper.

    Text has a learned table, and media project their frozen code vectors. The position embedding concatenates one
    slice of the width for each axis. An input has the position of its own token, not of the token that it predicts.

    Args:
        width: The hidden size of the transformer, a multiple of `len(grid)`.
        vocab_size: The size of the tokenizer's vocabulary.
        grid: The shape of one sample's ids.
        code_size: The size of the tokenizer's code vectors, or 0 for a learned table.
    """

    def __init__(self, width: int, vocab_size: int, grid: list[int], code_size: int = 0) -> None:
        super().__init__(width, vocab_size, grid, code_size, ())
        self.tokens = nn.Linear(code_size, width, bias=False) if code_size else nn.Embedding(vocab_size, width)
        self.axes = nn.ModuleList(nn.Embedding(size, width // len(grid)) for size in grid)
        self.head = nn.Linear(width, vocab_size, bias=False)

    def get_head(self, tables: EmbeddingTables) -> torch.Tensor | nn.Module:
        """Return the output layer: its weights in `tables` or, if it has an adapter or a hook, its module."""
        return tables.head if len(tables.head) else self.head

    def compute_tables(self) -> EmbeddingTables:
        """Return the embedding tables for the current weights."""
        tokens = self.tokens(self.codebook) if self.code_size else read_table(self.tokens, self.vocab_size)
        coordinates = torch.meshgrid([torch.arange(size, device=tokens.device) for size in self.grid], indexing="ij")
        positions = torch.cat([axis(indices.flatten()) for axis, indices in zip(self.axes, coordinates)], 1)
        head = self.head.weight if is_unmodified(self.head, nn.Linear) else tokens[:0]  # see `get_head`
        return EmbeddingTables(tokens=tokens, neighbors=tokens[:, :0], head=head, positions=positions)

    def embed_targets(self, context_ids: torch.Tensor, start: int, tables: EmbeddingTables) -> torch.Tensor:
        """Embed the previous token of each position in `context_ids`, from `start` on, with `tables`."""
        positions = tables.positions[start - 1 : start - 1 + context_ids.shape[1]]
        return F.embedding(context_ids[..., 0], tables.tokens) + positions


class CompactEmbedding(TokenEmbedding):
    """An embedding with three inductive biases that let a small model learn video in minutes.

    - If the tokenizer has a codebook, the tables include a function of it, so similar codes share what is learned.
    - Each input includes its neighbors in the current and the two previous frames, so attention need not find them.
    - Each input includes its frame's plan tokens, such as the player's height. One sampled token then determines where
      the player is, which prevents duplicates.

    Args:
        width: The hidden size of the transformer.
        hint_size: The embedding size of each neighbor. 0 disables neighbors. Only 3D grids have them.
        vocab_size: The size of the tokenizer's vocabulary.
        grid: The shape of one sample's ids.
        code_size: The size of the tokenizer's code vectors, or 0 if it has none.
        plan: The number of values of each of a frame's plan tokens.
        factorized_plan: Whether to embed a pair of a plan id and a position as the product of two tables, instead of
            with one row for each pair.
    """

    def __init__(
        self,
        width: int,
        hint_size: int,
        vocab_size: int,
        grid: list[int],
        code_size: int = 0,
        plan: Sequence[int] = (),
        factorized_plan: bool = False,
    ) -> None:
        super().__init__(width, vocab_size, grid, code_size, plan)
        neighbor_count = self._init_neighbors() if len(grid) == 3 and hint_size else 0
        self.table_widths = [width, hint_size if neighbor_count else 0, width]  # tokens, neighbors, head
        self.learned = nn.Embedding(self.id_count + 1, sum(self.table_widths))
        self.axes = nn.ModuleList(nn.Embedding(size, width) for size in grid)
        self.plan_positions = nn.Embedding(len(plan), width) if plan else None
        # An embedding for each pair of a plan id and a position in the frame. It can express, for example, that a
        # height puts the player at this position.
        self.plan_by_place, self.plan_factors, self.position_factors = None, None, None
        if plan and factorized_plan:  # the elementwise product of two small tables
            self.plan_factors = nn.Embedding(sum(plan) + 1, width)
            self.position_factors = nn.Embedding(self.frame_length, width)
        elif plan:
            self.plan_by_place = nn.Embedding((sum(plan) + 1) * self.frame_length, width)
        self.hints_in = nn.Linear(hint_size * neighbor_count, width, bias=False) if neighbor_count else None
        self.from_codes = None
        if code_size:
            self.from_codes = nn.Sequential(
                nn.Linear(code_size, width), nn.SiLU(), nn.Linear(width, sum(self.table_widths))
            )

    def copy_without_plan(self) -> "CompactEmbedding":
        """Return an embedding with the same weights for the vocabulary, and no plan tokens."""
        hint_size, weights = self.table_widths[1], self.state_dict()
        reduced = CompactEmbedding(self.width, hint_size, self.vocab_size, self.grid, self.code_size)
        table = weights["learned.weight"]  # the vocabulary, the plan tokens, then the start token
        weights["learned.weight"] = torch.cat([table[: self.vocab_size], table[-1:]])
        if self.hints_in is not None:  # on a small grid, distinct neighbors may now share a lag
            old_lags = dict(zip(reduced._list_lags(), self._list_lags()))
            columns = dict(zip(self.lags, weights["hints_in.weight"].split(hint_size, 1)))
            zeros = table.new_zeros(self.width, hint_size)
            weights["hints_in.weight"] = torch.cat([columns.get(old_lags[lag], zeros) for lag in reduced.lags], 1)
        reduced.load_state_dict({name: weights[name] for name in reduced.state_dict()}, assign=True)
        return reduced

    def _list_lags(self) -> list[int]:
        """Return the distances to the neighbors in the current frame and in the two previous frames."""
        row_length, frame_length = self.grid[2], self.frame_length
        previous_frame_lags = [
            frame_length + row_offset * row_length + column_offset
            for row_offset, column_offset in product((-1, 0, 1), repeat=2)
        ]
        return [
            2,
            row_length - 1,
            row_length,
            row_length + 1,
            2 * row_length,
            *previous_frame_lags,
            2 * frame_length - 1,
            2 * frame_length,
            2 * frame_length + 1,
        ]

    def _init_neighbors(self) -> int:
        """Set up the neighbors, and return their number."""
        self.lags = sorted({lag for lag in self._list_lags() if lag > 1})
        return len(self.lags)

    def compute_tables(self) -> EmbeddingTables:
        """Return the embedding tables for the current weights."""
        table = read_table(self.learned, self.id_count + 1)
        if self.from_codes is not None:
            table = table + F.pad(self.from_codes(self.codebook), (0, 0, 0, len(table) - self.vocab_size))
        tokens, neighbors, head = (columns.contiguous() for columns in table.split(self.table_widths, 1))
        time_table, *spatial_tables = (read_table(axis, size) for axis, size in zip(self.axes, self.grid))
        frame_positions = table.new_zeros(1, self.width)
        for axis_table in spatial_tables:
            frame_positions = (frame_positions[:, None] + axis_table).flatten(0, 1)
        if self.plan_positions is not None:
            frame_positions = torch.cat([read_table(self.plan_positions, len(self.plan)), frame_positions])
        head = head[:-1] * self.width**-0.5  # the start token is never predicted
        positions = (time_table[:, None] + frame_positions).flatten(0, 1)
        return EmbeddingTables(tokens=tokens, neighbors=neighbors, head=head, positions=positions)

    def embed_targets(self, context_ids: torch.Tensor, start: int, tables: EmbeddingTables) -> torch.Tensor:
        """Sum the `tables` rows of the previous token, plan tokens and neighbors in `context_ids`, from `start` on."""
        end = start + context_ids.shape[1]
        previous_ids, plan_ids, neighbor_ids = context_ids.split([1, len(self.plan), len(self.lags)], 2)
        inputs = F.embedding(previous_ids[..., 0], tables.tokens) + tables.positions[start:end]
        if self.plan:
            frame_positions = torch.arange(start, end, device=context_ids.device) % self.frame_length
            inputs = inputs + self._embed_plan(plan_ids - self.vocab_size, frame_positions, tables)
        if self.hints_in is not None:
            inputs = inputs + self.hints_in(F.embedding(neighbor_ids, tables.neighbors).flatten(2))
        return inputs

    def _embed_plan(
        self, plan_ids: torch.Tensor, frame_positions: torch.Tensor, tables: EmbeddingTables
    ) -> torch.Tensor:
        """Sum the embeddings of `plan_ids` `(batch_size, n, fields)` as a product with counts, for a cheap gradient."""
        plan_tokens = tables.tokens[self.vocab_size :]
        counts = plan_tokens.new_zeros(*plan_ids.shape[:2], len(plan_tokens))
        counts.scatter_add_(2, plan_ids, counts.new_ones(()).expand_as(plan_ids))
        if self.plan_by_place is not None:
            by_position = self.plan_by_place(plan_ids * self.frame_length + frame_positions[:, None]).sum(2)
        else:
            assert self.plan_factors is not None and self.position_factors is not None
            plan_factors = read_table(self.plan_factors, len(plan_tokens))
            by_position = (counts @ plan_factors) * self.position_factors(frame_positions)
        return counts @ plan_tokens + by_position


class MaskedEmbedding(CompactEmbedding):
    """`CompactEmbedding` for MaskGiT, in which the id `id_count` is the mask token.

    Each input includes its neighbors in all directions, and nearby tokens of its row in the last two context steps,
    because scenes mostly scroll horizontally.
    """

    def _init_neighbors(self) -> int:
        return len(_NEIGHBOR_OFFSETS) + len(_CONTEXT_OFFSETS)

    def embed_window(
        self, ids: torch.Tensor, start: int, end: int, context_steps: int, tables: EmbeddingTables
    ) -> torch.Tensor:
        """Compute the transformer inputs for a span of a window. Neighbors from `end` on are treated as masked.

        Args:
            ids: int64 `(batch_size, length)`: the window's flattened ids, of which the first `end` are read.
            start: The first position of the span.
            end: The position after its last.
            context_steps: The number of time steps at the start of the window that are context.
            tables: From `compute_tables`.

        Returns:
            Float `(batch_size, end - start, width)`.
        """
        inputs = F.embedding(ids[:, start:end], tables.tokens) + tables.positions[start:end]
        if self.hints_in is None:
            return inputs
        neighbor_indices = _compute_neighbor_indices(tuple(self.grid), context_steps, ids.device)[start:end].clamp(
            max=end
        )
        neighbor_ids = F.pad(ids[:, :end], (0, 1), value=self.id_count)[:, neighbor_indices]
        return inputs + self.hints_in(F.embedding(neighbor_ids, tables.neighbors).flatten(2))


@cache
@torch.inference_mode(False)
def _compute_neighbor_indices(grid: tuple[int, ...], context_steps: int, device: torch.device) -> torch.Tensor:
    """Return int64 `(prod(grid), neighbor_count)` flat indices. A neighbor outside the grid has index `prod(grid)`."""
    coordinates = torch.stack(torch.unravel_index(torch.arange(prod(grid)), grid), 1)[:, None]
    context_origins = coordinates * torch.tensor([0, 1, 1]) + torch.tensor([context_steps, 0, 0])
    neighbors = torch.cat(
        [coordinates + torch.tensor(_NEIGHBOR_OFFSETS), context_origins + torch.tensor(_CONTEXT_OFFSETS)], 1
    )
    flat = (neighbors * torch.tensor([grid[1] * grid[2], grid[2], 1])).sum(2)
    is_outside = ((neighbors < 0) | (neighbors >= torch.tensor(grid))).any(2)
    return flat.masked_fill(is_outside, prod(grid)).to(device)
