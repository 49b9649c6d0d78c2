"""The compiled CPU decoding step, compared with the eager decoder."""

import pytest
import torch
from support.models import (
    compute_relative_error,
)
from torch import nn

from mugen_story.models.gpt import cpu_decoding
from mugen_story.models.gpt.generation_gpt import Decoder, PackedDecoder
from mugen_story.models.layers.attention import AttentionWindow
from mugen_story.models.layers.transformer_block import TransformerBlock


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("precision", "tolerance"), [("float32", 1e-5), ("bfloat16", 5e-3), ("int8", 1e-2)])
@pytest.mark.parametrize(
    ("paper_style", "width", "head_count", "window"), [(True, 48, 2, None), (False, 33, 3, AttentionWindow(4, 7))]
)
@torch.no_grad()
def test_packed_steps_equal_eager_steps_after_weights_change(
    precision, tolerance, paper_style, width, head_count, window
):
    blocks = nn.ModuleList(TransformerBlock(width, head_count, paper_style=paper_style) for _ in range(2)).eval()
    inputs = torch.randn(3, 40, width)
    inputs[2, :5] = inputs[1, :5]  # equal prompts are computed once
    for _ in range(2):
        for parameter in blocks.parameters():
            parameter.data += 0.05 * torch.randn_like(parameter)
        reference, decoder = Decoder(blocks, 40, window), PackedDecoder(blocks, 40, window, precision)
        assert compute_relative_error(decoder.prefill(inputs[:, :5]), reference.prefill(inputs[:, :5])) < tolerance
        for x in inputs[:, 5:].split(1, 1):
            assert compute_relative_error(decoder.step(x), reference.step(x)) < tolerance


def test_decoding_kernels_have_no_flag_that_changes_rounding():
    """With one, the process that compiles the kernels samples other tokens than one that loads them from the cache."""
    kernels = [value for value in vars(cpu_decoding).values() if hasattr(value, "targetoptions")]
    kernels = [kernel for kernel in kernels if kernel.py_func.__module__ == cpu_decoding.__name__]
    assert cpu_decoding.run_step in kernels
    for kernel in kernels:
        assert kernel.targetoptions.get("fastmath") in (None, {"nnan", "nsz"}), kernel
