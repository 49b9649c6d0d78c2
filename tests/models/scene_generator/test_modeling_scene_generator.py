"""The scene generator's networks and story backend, with random weights."""

import numpy as np
import pytest
import torch

from mugen_story.models.scene_generator import trajectory
from mugen_story.models.scene_generator.level_model import UNSAMPLED_CELL, LevelModel, rasterize_trajectory
from mugen_story.models.scene_generator.sequence_transformer import SequenceTransformer
from mugen_story.models.scene_generator.story_scene_backend import _group_segments
from mugen_story.models.scene_tokenizer.scene_schema import ROW_COUNT
from mugen_story.training.data.trajectory_labels import TrajectoryLabels

FRAME_INDICES = np.arange(16) * 6


def test_incremental_decoding_matches_full_pass_and_ignores_padding():
    torch.manual_seed(0)
    model = SequenceTransformer({"a": [9]}, {"b": [7, 5]}, width=16, num_heads=2, encoder_layers=1, decoder_layers=2)
    source, target = torch.randint(9, (2, 6, 1)), torch.randint(5, (2, 4, 2))
    attention_mask, is_unconditional = torch.arange(6) < torch.tensor([[3], [6]]), torch.zeros(2, dtype=torch.bool)
    cache = model.encode("a", source, attention_mask, is_unconditional=is_unconditional, is_time_aligned=False)
    expected, _ = model("b", target, torch.ones(2, 4, dtype=torch.bool), cache)
    cache = model.encode(
        "a", source[:1, :3], attention_mask[:1, :3], is_unconditional=is_unconditional[:1], is_time_aligned=False
    )
    for position in range(4):
        row, cache = model("b", target[:1, position, None], attention_mask[:1, :1], cache, first_position=position)
        assert torch.allclose(row[0], expected[position], atol=1e-5)


def test_level_sampling_logits_match_the_training_loss(clips):
    torch.manual_seed(0)
    model, trajectory_map, losses = (
        LevelModel(12),
        rasterize_trajectory(TrajectoryLabels(clips[0], FRAME_INDICES).rows, 20, 6),
        [],
    )

    def sample_ids(logits):
        losses.append(-logits.log_softmax(1)[0, value := torch.randint(logits.shape[1], (1,))])
        return value

    cells = model.sample_cells(torch.full((6, ROW_COUNT), UNSAMPLED_CELL), trajectory_map, sample_ids, is_mirrored=True)
    assert torch.allclose(
        model(cells[None], trajectory_map[None], torch.tensor([True])), torch.cat(losses).mean(), atol=1e-5
    )


@pytest.mark.parametrize("counts", [[1], [64, 65], [1000, 3, 129], [7] * 200])
def test_long_story_is_split_into_bounded_groups(counts):
    groups, totals = list(_group_segments(counts)), np.zeros(len(counts), int)
    for sentence, frames in (segment for group in groups for segment in group):
        assert 0 < frames <= trajectory.MAX_SENTENCE_FRAMES
        totals[sentence] += frames
    assert totals.tolist() == counts and max(sum(frames for _, frames in group) for group in groups) < 400
