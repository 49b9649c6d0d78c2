"""Dropout, and attention with dropout."""

import pytest
import torch

from mugen_story.models.layers import attention
from mugen_story.models.layers.attention import apply_dropout, compute_causal_attention


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


def test_gradients_of_attention_with_dropout_equal_finite_differences(monkeypatch):
    def attend_with_fixed_mask(query, key, value):
        torch.manual_seed(1)
        return attention.compute_causal_attention(query, key, value, None, 0.3)

    monkeypatch.setattr(attention, "_QUERY_CHUNK_SIZE", 3)
    inputs = [torch.randn(1, 2, 7, 3, dtype=torch.float64, requires_grad=True) for _ in range(3)]
    assert torch.autograd.gradcheck(attend_with_fixed_mask, inputs)


def test_dropout_preserves_mean_and_attention_with_dropout_is_causal():
    dropped = apply_dropout(torch.ones(400_001), 0.3)
    assert ((dropped == 0).float().mean().item(), dropped.mean().item()) == pytest.approx((0.3, 1), abs=0.005)
    query, key, value = torch.randn(3, 2, 2, 300, 8)
    assert torch.allclose(
        compute_causal_attention(query, key, value, None, 1e-9),
        compute_causal_attention(query, key, value, None),
        atol=1e-5,
    )
