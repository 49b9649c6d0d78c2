"""Plan and draft conditioning, which helps a small MaskGiT to keep the background stable and draw one player.

A plan is a few categorical fields per frame, which the model predicts before the frames' tokens. Field 0 is the
camera's horizontal motion. A draft is the last context frame shifted by that motion, which the new frames mostly copy.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import nn
from torch.nn import functional as F

from ..media_tokenizer import MediaTokenizer
from ..utils.devices import get_constant
from ..utils.module_inspection import read_table

_PIXELS_PER_OFFSET_BIN = 4
_MAX_OFFSET_BIN = 16  # in each direction


def compute_camera_offsets(plan: torch.Tensor, field_sizes: Sequence[int]) -> torch.Tensor:
    """Accumulate the camera's motion.

    Args:
        plan: int64 `(batch_size, frame_count, field_count)`.
        field_sizes: The number of values of each field.

    Returns:
        int64 `(batch_size, frame_count)`: the pixels moved to the right since the frame before the plan.
    """
    return (plan[..., 0] - field_sizes[0] // 2).cumsum(1)


def create_drafts(tokenizer: MediaTokenizer, context_ids: torch.Tensor, camera_offsets: torch.Tensor) -> torch.Tensor:
    """Encode horizontally shifted copies of the last context frame. The edge column fills the uncovered area.

    Args:
        tokenizer: The video tokenizer.
        context_ids: int64 `(batch_size, context_steps, height, width)`.
        camera_offsets: The result of `compute_camera_offsets` for the new frames.

    Returns:
        int64 `(batch_size, new_steps, height, width)`.
    """
    context = tokenizer.decode(context_ids[:, -1:] if tokenizer.is_framewise else context_ids)
    frame_width = context.shape[3]
    columns = (torch.arange(frame_width, device=context.device) + camera_offsets[..., None]).clamp(0, frame_width - 1)
    sample_indices = torch.arange(len(context), device=context.device)[:, None, None]
    shifted_frames = context[:, -1].transpose(1, 2)[sample_indices, columns].transpose(2, 3).contiguous()
    if tokenizer.is_framewise:
        return tokenizer.encode(shifted_frames)
    return tokenizer.encode(torch.cat([context, shifted_frames], 1))[:, context_ids.shape[1] :]


class PlanEmbedding(nn.Module):
    """Embeds a plan as a sequence to predict, and as conditioning for the video tokens.

    Args:
        width: The hidden size.
        field_sizes: The number of values of each field.
        frame_count: The number of frames in a window.
        grid: The token grid of a window, `(steps, height, width)`.
        factorized: Whether every field interacts with the spatial position through the elementwise product of two
            small tables. Otherwise field 1, the player's height, has a full table over values and positions.
    """

    def __init__(
        self, width: int, field_sizes: Sequence[int], *, frame_count: int, grid: Sequence[int], factorized: bool
    ) -> None:
        super().__init__()
        self.field_sizes = list(field_sizes)
        self.ranges = list(pairwise(accumulate(field_sizes, initial=0)))  # of each field's ids
        self.vocab_size = sum(field_sizes)
        self.position_count = grid[1] * grid[2]
        self.column_count = grid[2]
        self.length = frame_count * len(field_sizes)
        self.frames_per_step = (frame_count - 1) // (grid[0] - 1)

        # For predicting the plan. The extra token starts the sequence.
        self.tokens = nn.Embedding(self.vocab_size + 1, width)
        self.positions = nn.Embedding(self.length, width)
        self.head = nn.Linear(width, self.vocab_size)
        # For conditioning the video tokens.
        self.facts = nn.Embedding(self.vocab_size, width)
        self.height_by_place = None if factorized else nn.Embedding(field_sizes[1] * self.position_count, width)
        self.plan_factors = nn.Embedding(self.vocab_size, width) if factorized else None
        self.position_factors = nn.Embedding(self.position_count, width) if factorized else None
        self.slide_by_column = nn.Embedding((2 * _MAX_OFFSET_BIN + 1) * self.column_count, width)

    def embed_sequence(self, plan: torch.Tensor, first_frame: int) -> torch.Tensor:
        """Embed a plan for teacher forcing. Input `i` predicts field `i`, counting through the frames.

        Args:
            plan: int64 `(batch_size, frame_count, field_count)`.
            first_frame: The index of the plan's first frame in the window.

        Returns:
            `(batch_size, frame_count * field_count, hidden_size)`.
        """
        ids = F.pad(self._to_ids(plan).flatten(1)[:, :-1], (1, 0), value=self.vocab_size)
        positions = read_table(self.positions, self.length)
        return self.tokens(ids) + positions[first_frame * len(self.field_sizes) :][: ids.shape[1]]

    def embed_next(self, plan: torch.Tensor, first_frame: int, index: int) -> torch.Tensor:
        """Compute one input of `embed_sequence`.

        Args:
            plan: int64 `(batch_size, frame_count, field_count)`. Only the flat field `index - 1` is used.
            first_frame: The index of the plan's first frame in the window.
            index: The position in the sequence.

        Returns:
            `(batch_size, 1, hidden_size)`.
        """
        ids = self._to_ids(plan).flatten(1)[:, index - 1] if index else plan.new_full((len(plan),), self.vocab_size)
        positions = read_table(self.positions, self.length)
        return (self.tokens(ids) + positions[first_frame * len(self.field_sizes) + index])[:, None]

    def compute_loss(self, hidden_states: torch.Tensor, plan: torch.Tensor) -> torch.Tensor:
        """Compute the mean cross-entropy of a plan. Each field's softmax covers only the values of that field.

        Args:
            hidden_states: The transformer's output for `embed_sequence(plan, ...)`.
            plan: int64 `(batch_size, frame_count, field_count)`.

        Returns:
            A float32 scalar.
        """
        field_count = len(self.field_sizes)
        logits = self.head(hidden_states).float().unflatten(1, (-1, field_count))
        field_by_id = tuple(index for index, size in enumerate(self.field_sizes) for _ in range(size))
        field_indices = torch.arange(field_count, device=plan.device)
        is_other_field = get_constant(field_by_id, plan.device) != field_indices[:, None]
        logits = logits.masked_fill(is_other_field, -torch.inf)
        return F.cross_entropy(logits.flatten(0, 2), self._to_ids(plan).flatten())

    def embed_conditioning(self, plan: torch.Tensor) -> torch.Tensor:
        """Embed a plan for each video token. A step of several frames uses the plan of its last frame.

        Args:
            plan: int64 `(batch_size, frame_count, field_count)`.

        Returns:
            `(batch_size, token_count, hidden_size)`.
        """
        last_frames = torch.arange(plan.shape[1] - 1, -1, -self.frames_per_step, device=plan.device).flip(0)
        camera_offsets = compute_camera_offsets(plan, self.field_sizes)[:, last_frames]
        offset_bins = (camera_offsets / _PIXELS_PER_OFFSET_BIN).round().long()
        offset_bins = offset_bins.clamp(-_MAX_OFFSET_BIN, _MAX_OFFSET_BIN) + _MAX_OFFSET_BIN
        plan = plan[:, last_frames]
        ids = self._to_ids(plan)
        positions = torch.arange(self.position_count, device=plan.device)
        if self.height_by_place is not None:
            spatial_embeddings = self.height_by_place(plan[..., 1:2] * self.position_count + positions)
        else:
            assert self.plan_factors is not None and self.position_factors is not None
            position_factors = read_table(self.position_factors, self.position_count)
            spatial_embeddings = self.plan_factors(ids).sum(2, keepdim=True) * position_factors
        embeddings = self.facts(ids).sum(2, keepdim=True) + spatial_embeddings
        offset_ids = offset_bins[..., None] * self.column_count + positions % self.column_count
        return (embeddings + self.slide_by_column(offset_ids)).flatten(1, 2)

    def _to_ids(self, plan: torch.Tensor) -> torch.Tensor:
        return plan + get_constant(tuple(start for start, _ in self.ranges), plan.device)
