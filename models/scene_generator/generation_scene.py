"""Sampling from a `SceneGenerator`, one output at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch.nn import functional as F

from ..scene_tokenizer.scene_schema import CELL_SIZE, COLUMN_COUNT, PLAYER_LEFT, ROW_COUNT, THEME_COUNT, Scene
from ..utils.sampling import Sampling
from .scene_assembly import ContextView, SceneAssembler
from .sequence_transformer import DecoderCache
from .trajectory import (
    ACTION,
    DEATH_ACTION,
    DELTA_X,
    DELTA_Y,
    FADE,
    MAX_DELTA_X,
    MAX_DELTA_Y,
    SEMANTIC_FIELD_COUNT,
    SHIELD,
    SPRITE_ID,
    START_ACTION,
    THEME,
    X,
    Y,
    append_positions,
    build_decoder_inputs,
    compute_camera_deltas,
    count_visible_columns,
    create_start_row,
    mask_unobservable_fields,
    record_visible_cells,
    record_visited_cells,
)
from .trajectory_constraints import count_violations

PAD_TOKEN_ID, END_TOKEN_ID = 0, 1  # as `train_text_tokenizer` assigns them
_MAX_GUIDED_LOGIT_GAP = 4.0  # guidance excludes values whose conditional logit is this far below the maximum
# A candidate trajectory's score is its conditional log-likelihood, minus a fraction of its unconditional one, minus a
# penalty per violation. The likelihood term decays from one sentence to the next.
_UNCONDITIONAL_WEIGHT = 0.7
_VIOLATION_PENALTY = 10.0
_SCORE_DECAY = 0.3
_LEVEL_TOP_P = 0.998  # a platform starts in few cells, so the default top_p would leave levels empty


class SceneSampler:
    """Samples one output from `model`. Use it under `torch.no_grad()`.

    Args:
        model: A `SceneGenerator` in eval mode.
        sampling: The sampling settings. Levels and monsters use only its temperature.
        rng: The source of all random numbers, so that the output is independent of the batch.
    """

    def __init__(self, model: Any, sampling: Sampling, rng: torch.Generator) -> None:
        self.model = model
        self.config = model.config
        self.sampling = sampling
        self.level_sampling = replace(sampling, top_k=0, top_p=_LEVEL_TOP_P)
        self.rng = rng

    def sample_sequence(self, source: str, source_ids: torch.Tensor, target: str) -> torch.Tensor:
        """Sample a caption or an audio clip.

        Args:
            source: The source modality.
            source_ids: The ids of one source, int64 `(*source_grid)`.
            target: `"text"` or `"audio"`.

        Returns:
            int64 `(token_count,)`. A caption is padded to its maximum length.
        """
        cache = self._encode_source(source, source_ids, target, sample_count=1)
        head, length = self.model.heads[target], self.model.get_sequence_length(target)
        # The batch is the conditional and the unconditional copy of the sample.
        rows = [source_ids.new_zeros(2, len(head.sizes))]
        attention_mask = source_ids.new_ones(2, 1, dtype=torch.bool)
        # A video determines its sound effects, and guidance would only duplicate them.
        guidance_scale = 1 if source == "video" and target == "audio" else self.sampling.guidance_scale

        def select_values(_: int, logits: torch.Tensor) -> torch.Tensor:
            return self._sample_ids(_apply_guidance(logits, guidance_scale), self.sampling).repeat(2)

        for position in range(length):
            inputs = F.pad(rows[-1], (0, 1), value=position)[:, None]
            hidden_states, cache = self.model.writer(target, inputs, attention_mask, cache, first_position=position)
            rows.append(head(hidden_states, select_values))
            if target == "text" and rows[-1][0, 0] == END_TOKEN_ID:
                break
        padding = length + 1 - len(rows)
        return F.pad(torch.stack(rows[1:])[:, 0], (0, 0, 0, padding), value=PAD_TOKEN_ID).flatten()

    def choose_theme(self, text_ids: torch.Tensor | None) -> int:
        """Select the theme for which the text's tokens have the most votes. Ties are broken at random.

        Args:
            text_ids: int64 `(token_count,)`, or None for a random theme.

        Returns:
            The theme's index.
        """
        votes = torch.rand(THEME_COUNT, generator=self.rng) / 100
        if text_ids is not None:
            votes = votes + self.model.theme_votes[text_ids].sum(0).cpu()
        return int(votes.argmax())

    def sample_video(
        self,
        source: str,
        segments: Sequence[tuple[torch.Tensor, int]],
        *,
        context_ids: torch.Tensor | None = None,
        theme: int | None = None,
    ) -> torch.Tensor:
        """Sample a video. The complete trajectory comes first, so that the level also suits the later segments.

        Args:
            source: The source modality.
            segments: The source ids and the frame count of each consecutive segment, such as a sentence.
            context_ids: The scene ids of at least two frames to continue, int64 `(frame_count, 14, 13)`.
            theme: The theme of a video without context. By default it is chosen from the first segment.

        Returns:
            The scene ids of the new frames, int64 `(frame_count, 14, 13)`.
        """
        config, device = self.config, self.model.device
        # The player starts in the middle of a grid that is too wide to leave.
        start_column = sum(frame_count for _, frame_count in segments) * MAX_DELTA_X // CELL_SIZE + 2 * COLUMN_COUNT
        observed_cells = torch.zeros(2 * start_column, ROW_COUNT, dtype=torch.long, device=device)
        start_row, view = create_start_row(start_column * CELL_SIZE).to(device), None
        backdrop_offset = int(torch.randint(config.backdrop_width, (), generator=self.rng))
        if context_ids is not None:
            start_row, view, backdrop_offset = self._parse_context(context_ids, start_column)
            record_visible_cells(observed_cells, view.first_column, view.tiles, view.monsters)
            theme = int(start_row[THEME])
        elif theme is None:
            theme = self.choose_theme(segments[0][0] if source == "text" else None)

        trajectory = self._search_trajectory(
            source, segments, start_row=start_row, observed_cells=observed_cells, theme=theme
        )
        if view is None:
            trajectory = trajectory[1:]  # the start row is not a frame
        assembler = SceneAssembler(
            trajectory,
            view,
            level_model=self.model.builder,
            monster_model=self.model.mover,
            sample_ids=lambda logits: self._sample_ids(logits, self.level_sampling),
        )
        backdrop_offsets = (backdrop_offset + config.parallax * (trajectory[:, X] - trajectory[0, X])).round().long()
        ids = assembler.build_scenes(backdrop_offsets % config.backdrop_width).to_ids()
        return ids if view is None else ids[1:]

    def _parse_context(self, context_ids: torch.Tensor, first_column: int) -> tuple[torch.Tensor, ContextView, int]:
        """Return the trajectory row, the view and the backdrop offset of the last context frame."""
        last_two, last = Scene.from_ids(context_ids[None, -2:]), Scene.from_ids(context_ids[-1])
        delta_x = compute_camera_deltas(last_two, self.config.backdrop_width, self.config.parallax)[0, -1]
        camera_x = first_column * CELL_SIZE + last.phase
        row = mask_unobservable_fields(create_start_row()).to(context_ids.device)
        values = [last.theme, last.sprite_id, last.shield, last.fade, camera_x + PLAYER_LEFT, last.y]
        row[[THEME, SPRITE_ID, SHIELD, FADE, X, Y]] = torch.stack(values)
        row[DELTA_X] += delta_x.clamp(-MAX_DELTA_X, MAX_DELTA_X)
        row[DELTA_Y] += (last.y - last_two.y[0, 0]).clamp(-MAX_DELTA_Y, MAX_DELTA_Y)
        monsters = last.monsters[last.monsters[:, 0] > 0] + row.new_tensor([0, int(camera_x) - CELL_SIZE, 0])
        tiles = last.tiles.T[: count_visible_columns(int(last.phase))]
        return row, ContextView(first_column, tiles, monsters), int(last.backdrop)

    def _search_trajectory(
        self,
        source: str,
        segments: Sequence[tuple[torch.Tensor, int]],
        *,
        start_row: torch.Tensor,
        observed_cells: torch.Tensor,
        theme: int,
    ) -> torch.Tensor:
        """Run a stochastic beam search over the segments. Return the best trajectory, including `start_row`."""
        candidate_count, device = self.config.candidates, self.model.device
        trajectories = start_row.expand(candidate_count, 1, -1)
        observed_cells = observed_cells.repeat(candidate_count, 1, 1)
        prompt_scores = torch.zeros(candidate_count, device=device)
        for segment_index, (source_ids, frame_count) in enumerate(segments):
            previous_rows = trajectories[:, -1]
            rows, segment_scores = self._sample_segment(
                source,
                source_ids,
                frame_count=frame_count,
                previous_rows=mask_unobservable_fields(previous_rows) if segment_index else previous_rows,
                observed_cells=observed_cells,
                theme=theme,
            )
            record_visited_cells(observed_cells, rows)
            trajectories = torch.cat([trajectories, rows], 1)
            prompt_scores = prompt_scores + segment_scores
            violation_counts = count_violations(trajectories, is_complete=segment_index == len(segments) - 1)
            ranking = (prompt_scores - _VIOLATION_PENALTY * violation_counts).argsort(descending=True, stable=True)
            # Duplicate the better half, so that the next segment has several start positions.
            survivors = ranking[torch.arange(candidate_count, device=device) // 2]
            trajectories, observed_cells = trajectories[survivors], observed_cells[survivors]
            prompt_scores = prompt_scores[survivors] * _SCORE_DECAY
        return trajectories[0]

    def _sample_segment(
        self,
        source: str,
        source_ids: torch.Tensor,
        *,
        frame_count: int,
        previous_rows: torch.Tensor,
        observed_cells: torch.Tensor,
        theme: int,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return `frame_count` rows after each of `previous_rows`, and the prompt score of their semantic fields."""
        sample_count = len(previous_rows)
        cache = self._encode_source(source, source_ids, "video", sample_count=sample_count)
        scores = previous_rows.new_zeros(sample_count, dtype=torch.float32)
        # The batch is all conditional copies, then all unconditional ones.
        previous_rows = previous_rows.repeat(2, 1)
        frame_counts = previous_rows.new_full((2 * sample_count,), frame_count)
        batch_cells = observed_cells.repeat(2, 1, 1) if self.config.continues else None
        attention_mask = frame_counts[:, None] > 0

        def select_values(field_index: int, logits: torch.Tensor) -> torch.Tensor:
            if field_index == THEME:
                return torch.full_like(frame_counts, theme)
            if field_index >= SEMANTIC_FIELD_COUNT:
                return self._sample_ids(logits[:sample_count], self.sampling).repeat(2)
            masked_logits = logits.clone()
            if field_index == ACTION and previous_rows[0, ACTION] == START_ACTION:
                masked_logits[:, DEATH_ACTION] = -1e4  # the player is alive in the first frame
            guided_logits = _apply_guidance(masked_logits, self.sampling.guidance_scale)
            values = self._sample_ids(guided_logits, self.sampling).repeat(2)
            conditional, unconditional = logits.log_softmax(1).gather(1, values[:, None])[:, 0].chunk(2)
            scores.add_(conditional - _UNCONDITIONAL_WEIGHT * unconditional)
            return values

        rows = []
        for frame_index in range(frame_count):
            inputs = build_decoder_inputs(
                previous_rows[:, None], first_frame=frame_index, frame_counts=frame_counts, observed_cells=batch_cells
            )
            hidden_states, cache = self.model.writer("video", inputs, attention_mask, cache, first_position=frame_index)
            fields = self.model.heads["video"](hidden_states, select_values, previous_rows[:, Y])
            previous_rows = append_positions(fields, previous_rows)
            rows.append(previous_rows[:sample_count])
        return torch.stack(rows, 1), scores

    def _encode_source(self, source: str, source_ids: torch.Tensor, target: str, *, sample_count: int) -> DecoderCache:
        """Return a cache of `sample_count` conditional samples, followed by as many unconditional ones."""
        is_unconditional = source_ids.new_tensor([False, True], dtype=torch.bool)
        cache = self.model.encode_source(
            source_ids.expand(2, *source_ids.shape), source=source, target=target, is_unconditional=is_unconditional
        )
        return cache.select_samples(is_unconditional.long().repeat_interleave(sample_count))

    def _sample_ids(self, logits: torch.Tensor, sampling: Sampling) -> torch.Tensor:
        return sampling.sample_ids(logits, torch.rand(len(logits), generator=self.rng).to(logits.device))


def _apply_guidance(logits: torch.Tensor, scale: float) -> torch.Tensor:
    conditional, unconditional = logits.chunk(2)
    is_implausible = conditional < conditional.amax(1, keepdim=True) - _MAX_GUIDED_LOGIT_GAP
    return torch.lerp(unconditional, conditional, scale).masked_fill_(is_implausible & (scale != 1), -torch.inf)
