"""The layout of scene tokens."""

import numpy as np
import torch
from transformers import AutoModel

import mugen_story as ms
from mugen_story.models.scene_tokenizer.scene_schema import FRAME_GRID, VOCAB_SIZE, Scene
from mugen_story.training.data.scene_labels import create_scene_labels

FRAME_INDICES = np.arange(16) * 6


def test_scene_round_trips_and_arbitrary_ids_decode(clips):
    scene = create_scene_labels(clips[0], FRAME_INDICES, 512)
    assert all(map(torch.equal, Scene.from_ids(scene.to_ids()), scene))
    ids = torch.randint(VOCAB_SIZE, (1, 8, *FRAME_GRID), generator=torch.Generator().manual_seed(0))
    ids[0, 0], ids[0, 1] = 0, VOCAB_SIZE - 1
    assert AutoModel.from_pretrained(ms.starter("video_tokenizer")).decode(ids).shape == (1, 8, 128, 128, 3)
