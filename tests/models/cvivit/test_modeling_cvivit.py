"""C-ViViT."""

import numpy as np
import pytest
import torch
from transformers import AutoModel

from mugen_story.models import CViViT, CViViTConfig

QUANTIZERS = [{"levels": [5, 5, 3]}, {"vocab_size": 64, "code_size": 4}]


def create_cvivit(**settings):
    torch.manual_seed(0)
    shape = {"size": [16, 24], "width": 32, "heads": 2, "spatial_layers": 1, "temporal_layers": 2}
    return CViViT(CViViTConfig(**shape | settings)).eval()


def create_noise_videos(frames, height=16, width=24):
    return np.random.default_rng(0).integers(0, 256, (2, frames, height, width, 3), np.uint8)


@pytest.mark.parametrize("quantizer", QUANTIZERS)
@pytest.mark.parametrize("group", [1, 2, 5])
def test_cvivit_is_causal_in_time(group, quantizer):
    model, video = (
        create_cvivit(group=group, **quantizer),
        create_noise_videos(1 + 140 * group),
    )  # past one block of attention
    ids = model.encode(video)
    assert (ids.shape, len(ids.unique()) > 5) == ((2, 141, 2, 3), True)
    for steps in (1, 3, 130):
        frames = 1 + (steps - 1) * group
        assert torch.equal(model.encode(video[:, :frames]), ids[:, :steps])
        assert (model.decode(ids[:, :steps]).int() - model.decode(ids)[:, :frames]).abs().max() <= 1


def test_cvivit_uses_previous_frames_and_accepts_any_length_and_size():
    model, video = create_cvivit(**QUANTIZERS[0]), create_noise_videos(5)
    changed = np.concatenate([255 - video[:, :1], video[:, 1:]], 1)
    assert not torch.equal(model.encode(changed)[:, 1:], model.encode(video)[:, 1:])
    for frames, steps in ((1, 1), (2, 2), (4, 3)):
        ids = model.encode(create_noise_videos(frames, 40, 8))
        assert (ids.shape, model.decode(ids).shape) == ((2, steps, 5, 1), (2, 2 * steps - 1, 40, 8, 3))
    with pytest.raises(ValueError, match="multiples of 8"):
        model.encode(create_noise_videos(1, 20, 24))


@pytest.mark.parametrize("quantizer", QUANTIZERS)
def test_cvivit_save_and_load_round_trip(quantizer, tmp_path):
    model = create_cvivit(**quantizer).train()
    model(create_noise_videos(11)).loss.backward()
    model.save_pretrained(tmp_path)
    loaded = AutoModel.from_pretrained(tmp_path)
    assert loaded.describe_tokens() == model.describe_tokens()
    assert torch.equal(
        loaded.decode(loaded.encode(create_noise_videos(3))), model.decode(model.encode(create_noise_videos(3)))
    )
