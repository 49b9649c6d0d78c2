"""The compiled CPU convolutions, compared with torch."""

import pytest
import torch
from support.models import (
    compute_relative_error,
)

from mugen_story.models.kernels import cpu_convolution
from mugen_story.models.vqvae import convolutions
from mugen_story.models.vqvae.convolutions import Convolution, Upsampling


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("stride", [(1, 1, 1), (1, 2, 2), (2, 2, 2), (2, 1, 1)])
@pytest.mark.parametrize(("layer_class", "channel_count"), [(Convolution, 7), (Upsampling, 19), (Upsampling, 3)])
def test_compiled_convolutions_equal_torch(layer_class, channel_count, stride, monkeypatch):
    layer, x = layer_class(5, channel_count, 3, stride), torch.randn(2, 5, 6, 18, 10)
    expected = layer(x)
    monkeypatch.setattr(convolutions, "_MIN_KERNEL_CHANNELS", 0)
    monkeypatch.setattr(convolutions, "_MIN_KERNEL_POSITIONS", 0)
    monkeypatch.setattr(cpu_convolution, "_TILES_PER_PRODUCT", 4)
    with torch.no_grad():
        actual = layer(x)
    assert actual.shape == expected.shape and 0 < compute_relative_error(actual, expected) < 1e-5
