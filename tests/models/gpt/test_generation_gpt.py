"""The token samplers. The static one runs as a CUDA graph if there is a GPU."""

import pytest
import torch
from support.models import (
    DEVICE,
    create_blocks,
)
from torch import nn

from mugen_story.models.gpt.generation_gpt import Decoder, StaticDecoder
from mugen_story.models.gpt.token_samplers import StaticTokenSampler, TokenSampler
from mugen_story.models.utils.sampling import Sampling


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    "sampling", [Sampling(), Sampling(top_k=8), Sampling(top_p=0.9, guidance_scale=2), Sampling(temperature=0)]
)
@torch.no_grad()
def test_static_sampler_equals_eager_sampler(sampling):
    blocks, id_ranges = create_blocks(False), [(20, 23), (23, 30), (0, 20), (0, 20)] * 3
    uniform = torch.rand(6 if sampling.guidance_scale == 1 else 3, 12, device=DEVICE)
    arguments = nn.Identity(), 0.2 * torch.randn(30, 48, device=DEVICE), sampling, uniform, id_ranges
    reference = TokenSampler(Decoder(blocks, 12, None), *arguments)
    sampler = StaticTokenSampler(StaticDecoder(blocks, 12, None, "float32"), *arguments)
    for index, inputs in enumerate(torch.randn(12, 6, 1, 48, device=DEVICE)):
        assert torch.equal(sampler(inputs, index), reference(inputs, index))
