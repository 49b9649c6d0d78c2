"""The video VQ-VAE's upsampling, compared with its CUDA code path."""

import pytest
import torch

from mugen_story.models.vqvae.convolutions import Upsampling


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("kernel_size", [3, 4])
@pytest.mark.parametrize("stride", [(1, 2, 2), (2, 2, 2), (2, 1, 1)])
@pytest.mark.parametrize("channel_count", [3, 8])
def test_upsampling_and_its_gradients_equal_a_transposed_convolution(kernel_size, stride, channel_count):
    layer, x = Upsampling(8, channel_count, kernel_size, stride), torch.randn(2, 8, 4, 3, 5, requires_grad=True)
    actual, expected = layer(x).relu(), layer._convolve_transposed(x)
    torch.testing.assert_close(actual, expected)
    gradient, inputs = torch.randn_like(actual), [x, *layer.parameters()]
    gradients = (torch.autograd.grad(output, inputs, gradient) for output in (actual, expected))
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)
