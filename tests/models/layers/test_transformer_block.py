"""`TransformerBlock`: int16 training and compilation."""

import pytest
import torch
from support.models import (
    compute_relative_error,
)
from torch import nn
from torch.nn.utils import prune

from mugen_story.models.layers import transformer_block
from mugen_story.models.layers.attention import compute_causal_attention
from mugen_story.models.layers.quantizers import FiniteScalarQuantizer
from mugen_story.models.layers.transformer_block import TransformerBlock
from mugen_story.models.utils.devices import has_fast_int16


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.skipif(not has_fast_int16(torch.device("cpu")), reason="this CPU does not train in int16")
def test_wide_block_uses_int16_only_in_training():
    block, x = TransformerBlock(384, 6, paper_style=True), torch.randn(4, 100, 384)
    expected = block(x, lambda qkv: qkv[2], nn.Linear.__call__)
    assert 0 < compute_relative_error(block(x, lambda qkv: qkv[2]), expected) < 3e-4
    assert torch.equal(block.eval()(x, lambda qkv: qkv[2]), expected)


def test_hooks_of_wide_layer_run_in_training(monkeypatch):
    monkeypatch.setattr(transformer_block, "has_fast_int16", lambda device: True)
    layer, x = prune.random_unstructured(torch.nn.Linear(384, 384), "weight", 0.5), torch.randn(384, 384)
    layer.weight_orig.data.zero_()  # the pruning hook recomputes `weight` from this
    assert torch.equal(transformer_block.apply_linear(layer, x), layer.bias.expand(384, -1))


@pytest.mark.parametrize("paper_style", [False, True])
def test_block_and_scalar_quantizer_compile_without_graph_breaks(paper_style):
    block, quantizer = (
        TransformerBlock(8, 2, dropout=0.1, paper_style=paper_style).to("meta"),
        FiniteScalarQuantizer([5] * 8),
    )

    def run_layers(x):
        codes, ids = quantizer(block(x, lambda qkv: compute_causal_attention(*qkv.unbind(), None, 0.1)))
        return codes + quantizer.dequantize(ids)

    x = torch.empty(2, 6, 8, device="meta")  # not a CPU tensor, so it takes the CUDA branches
    assert torch.compile(run_layers, backend="eager", fullgraph=True)(x).shape == x.shape
