"""Packed CPU matrix products, compared with torch."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from mugen_story.models.kernels.cpu_matmul import apply_matrix, pack_matrix, round_weights


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 1e-5), ("int8", 3e-4)])
@torch.no_grad()
def test_packed_matrix_multiplies_by_the_rounded_weights(precision, tolerance):
    layer, x = nn.Linear(77, 30), torch.randn(11, 1, 77)
    weights, scales = round_weights(layer.weight, precision)
    matrix = pack_matrix(layer.weight, layer.bias, precision)
    actual = apply_matrix(matrix, 30, x)
    assert torch.allclose(actual, F.linear(x, weights.float() * scales[:, None], layer.bias), atol=tolerance)
    assert torch.allclose(actual, layer(x), atol=0.03)
    for row_count in range(1, 8):
        assert torch.equal(apply_matrix(matrix, 30, x[3 : 3 + row_count]), actual[3 : 3 + row_count])
