"""The Triton decoding kernels. Without a GPU, Triton's interpreter runs them on the CPU."""

import pytest
import torch
from support.models import (
    DEVICE,
    create_blocks,
)

from mugen_story.models.gpt.generation_gpt import (
    Decoder,
    TritonDecoder,
)
from mugen_story.models.layers.attention import AttentionWindow


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(
    ("paper_style", "row_count", "window", "prompt_length", "precision", "tolerance"),
    [
        (True, 1, None, 300, "float32", 1e-4),
        (False, 2, AttentionWindow(3, 2), 4, "float32", 1e-4),
        (False, 5, AttentionWindow(3, 2), 4, "float32", 1e-4),
        (True, 1, None, 4, "bfloat16", 5e-2),
        (True, 5, None, 4, "bfloat16", 5e-2),
    ],
)
@torch.no_grad()
def test_triton_steps_equal_eager_steps(paper_style, row_count, window, prompt_length, precision, tolerance):
    pytest.importorskip("triton")
    blocks, step_count = create_blocks(paper_style), 6 if window else 2
    capacity = prompt_length + step_count
    reference, decoder = Decoder(blocks, capacity, window), TritonDecoder(blocks, capacity, window, precision)
    prompt, steps = torch.randn(row_count, capacity, 48, device=DEVICE).split([prompt_length, step_count], 1)
    torch.testing.assert_close(decoder.prefill(prompt), reference.prefill(prompt), atol=tolerance, rtol=0)
    for inputs in steps.split(1, 1):
        torch.testing.assert_close(decoder.step(inputs), reference.step(inputs), atol=tolerance, rtol=0)
