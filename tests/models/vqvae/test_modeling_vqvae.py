"""The video and audio VQ-VAEs, at tiny sizes."""

import copy

import numpy as np
import pytest
import torch
from support.models import (
    create_audio_vqvae,
    create_batch,
    create_video_vqvae,
    train_model,
)
from torch import nn
from torch.nn import functional as F


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.fixture
def batch(clips):
    return create_batch(clips)


def test_video_vqvae_overfits_small_batch(batch):
    model, videos = create_video_vqvae(), batch["videos"]
    train_model(model, {"videos": videos}, 200)
    error = np.square(model.decode(model.encode(videos)).numpy() - videos.astype(float)).mean()
    assert error < 0.2 * videos.var()


@pytest.mark.parametrize(
    "settings", [{}, {"kernel_size": 4}, {"downsample": [2, 2, 2]}, {"frames": 2, "downsample": [1, 8, 8]}]
)
def test_video_vqvae_bfloat16_gradients_agree_with_float32(settings, batch):
    model = create_video_vqvae(**settings)
    videos = model.to_signal(batch["videos"][:, : model.config.frames])
    gradients = []
    for use_bfloat16 in (False, True):
        model.zero_grad()
        # Skip the quantizer, which would select different codes in each precision.
        with torch.autocast("cpu", torch.bfloat16, enabled=use_bfloat16):
            F.mse_loss(model.decoder(model.encoder(videos)).float(), videos).backward()
        gradients.append(
            [layer.weight.grad.flatten() for layer in model.modules() if isinstance(layer, nn.modules.conv._ConvNd)]
        )
    assert min(torch.cosine_similarity(*pair, dim=0) for pair in zip(*gradients)) > 0.9


def test_audio_vqvae_overfits_small_batch():
    model = create_audio_vqvae()
    audio = 0.3 * torch.sin(torch.arange(2048) * torch.tensor([[0.05], [0.11]]))
    train_model(model, {"audio": audio}, 300)
    assert (model.decode(model.encode(audio)) - audio).square().mean() < 0.2 * audio.var()


def test_encode_preserves_state_and_training_mode(batch):
    model = create_video_vqvae().train()
    initial_state = copy.deepcopy(model.state_dict())
    assert torch.equal(model.encode(batch["videos"])[1:], model.encode(batch["videos"][1:]))
    torch.testing.assert_close(model.state_dict(), initial_state, rtol=0, atol=0)
    assert model.training
