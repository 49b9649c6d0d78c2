"""The finite scalar quantizer and the vector quantizer."""

import copy

import pytest
import torch

from mugen_story.models.layers.quantizers import FiniteScalarQuantizer, VectorQuantizer


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def test_scalar_quantizer_ids_dequantize_to_their_codes():
    quantizer = FiniteScalarQuantizer([8, 5, 2])
    codes, ids = quantizer(2 * torch.randn(9000, 3, generator=torch.Generator().manual_seed(0)))
    assert torch.allclose(quantizer.dequantize(ids), codes, atol=1e-6)
    assert ids.unique().tolist() == list(range(80))


def test_codes_track_latents_and_unused_codes_restart():
    quantizer = VectorQuantizer(4, 2, decay=0.8, restart_below=1)
    centers = torch.tensor([[-5.0, 0], [5, 0], [0, 5], [0, -5]])
    quantizer(torch.full((64, 2), 50.0) + torch.randn(64, 2))
    for _ in range(200):
        quantizer(centers.repeat(16, 1) + 0.01 * torch.randn(64, 2))
    assert torch.cdist(centers, quantizer.codes).min(1).values.max() < 0.1


def test_vector_quantizer_initializes_again_after_loading_untrained_state():
    quantizer = VectorQuantizer(4, 2, decay=0.99, restart_below=0)
    untrained_state = copy.deepcopy(quantizer.state_dict())
    quantizer(torch.randn(64, 2))
    quantizer.load_state_dict(untrained_state)
    assert quantizer(50 + torch.randn(64, 2)).commitment_loss < 10
