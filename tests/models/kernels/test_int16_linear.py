"""`Int16Linear`, compared with float32."""

import pytest
import torch
from support.models import (
    compute_relative_error,
)
from torch.nn import functional as F

from mugen_story.models.kernels.int16_linear import Int16Linear


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("distribution", ["normal", "constant", "sparse"])
def test_int16_linear_and_its_gradients_equal_float32(distribution):
    def sample_values(*shape):
        values = torch.ones(shape) if distribution == "constant" else torch.randn(shape)  # ones give the largest sums
        return (values * (torch.rand(shape) < 0.02) if distribution == "sparse" else values).requires_grad_()

    inputs, gradient = (
        [sample_values(3, 35, 64), sample_values(128, 64), sample_values(128)],
        1e-9 * sample_values(3, 35, 128),
    )
    outputs = [function(*inputs) for function in (Int16Linear.apply, F.linear)]
    for actual, expected in zip(*([output, *torch.autograd.grad(output, inputs, gradient)] for output in outputs)):
        assert compute_relative_error(actual, expected) < 3e-4


def test_int16_linear_propagates_nan():
    x = torch.randn(4, 64)
    x[1, 5] = torch.nan
    assert Int16Linear.apply(x, torch.randn(64, 64), None).isnan().all(1).tolist() == [False, True, False, False]
