"""`MugenPipeline` with a GPT."""

import json
import shutil

import numpy as np
import pytest
import torch
from diffusers import DiffusionPipeline
from support import read_json, read_mp4, run_cli

from mugen_story import MugenPipeline, MugenStoryError
from mugen_story.models import CompactVideoTokenizer
from mugen_story.models.tokenization_text import train_text_tokenizer

PROMPTS = ["Mugen climbs a ladder", "Mugen walks to the left", "Mugen jumps"]


@pytest.fixture(scope="module")
def pipe(quickstart):
    return MugenPipeline.from_pretrained(quickstart / "generator")


def test_seeded_text_to_video_is_independent_of_the_batch(pipe):
    assert isinstance(pipe, DiffusionPipeline)
    output = pipe(text=PROMPTS, output="video", seed=0)
    assert (output.video.shape, output.video.dtype, output.text, output.audio) == (
        (3, 4, 32, 32, 3),
        np.uint8,
        None,
        None,
    )
    assert np.array_equal(pipe.video_tokenizer.decode(output.tokens), output.video)
    assert np.array_equal(pipe(text=PROMPTS, seed=0, batch_size=2).tokens, output.tokens)
    assert np.array_equal(pipe(text=PROMPTS[1], seed=1).tokens, output.tokens[1:2])
    assert not np.array_equal(pipe(text=PROMPTS, seed=5).tokens, output.tokens)
    assert pipe(text=PROMPTS, seed=0, precision="bfloat16").video.shape == output.video.shape


def test_saved_pipeline_reproduces_outputs_and_loads_in_bfloat16(pipe, tmp_path):
    pipe.save_pretrained(tmp_path)
    assert np.array_equal(
        MugenPipeline.from_pretrained(tmp_path)(text=PROMPTS, seed=0).video, pipe(text=PROMPTS, seed=0).video
    )
    bfloat16_pipe = MugenPipeline.from_pretrained(tmp_path, dtype=torch.bfloat16)
    assert bfloat16_pipe.generator.dtype == torch.bfloat16 and bfloat16_pipe(text=PROMPTS).video.shape[0] == 3


def test_different_tokenizer_of_the_same_shape_is_rejected(pipe, quickstart):
    text_tokenizer = train_text_tokenizer([f"word{index}" for index in range(999)], len(pipe.text_tokenizer), 64)
    assert len(text_tokenizer) == len(pipe.text_tokenizer)
    for modality, other in (("video", CompactVideoTokenizer(pipe.video_tokenizer.config)), ("text", text_tokenizer)):
        with pytest.raises(MugenStoryError, match=f"trained with another {modality} tokenizer"):
            MugenPipeline.from_pretrained(quickstart / "generator", **{f"{modality}_tokenizer": other})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": " "}, "prompt is empty"),
        ({"text": []}, "prompt is empty"),
        ({"text": "a" * 10_001}, "limit of 10,000"),
        ({}, "exactly one of"),
        ({"text": "a", "output": "audio"}, "not trained for text->audio"),
        ({"video": np.zeros((1, 4, 32, 32, 3), np.uint8)}, "not trained for video input"),
        ({"text": "a", "top_p": 0}, r"top_p must be in \(0, 1\], got 0"),
        ({"text": "a", "seed": -1}, "seed must be an integer .* got -1"),
        ({"text": "a", "precision": "half"}, "Unknown precision"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message, pipe):
    with pytest.raises(MugenStoryError, match=message):
        pipe(**arguments)


def test_truncated_or_newer_checkpoint_raises(quickstart, tmp_path):
    shutil.copytree(quickstart / "generator", directory := tmp_path / "model")
    config = directory / "video_tokenizer/config.json"
    config.write_text(json.dumps(read_json(config) | {"format_version": 2}))
    with pytest.raises(MugenStoryError, match="format 2, newer than 1"):
        MugenPipeline.from_pretrained(directory)
    weights = directory / "generator/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:5000])
    with pytest.raises(MugenStoryError, match="generator cannot be loaded"):
        MugenPipeline.from_pretrained(directory)


def test_generate_command_writes_a_browser_compatible_mp4(pipe, quickstart, tmp_path):
    assert (
        run_cli("generate", "--model", quickstart / "generator", "--text", PROMPTS[0], "--out", tmp_path / "a.mp4")
        is None
    )
    frames, fps, codecs = read_mp4(tmp_path / "a.mp4")
    assert (fps, codecs) == (1.25, {"h264", "yuv420p"})
    assert np.abs(frames.astype(int) - pipe(text=PROMPTS[0], seed=0).video[0]).mean() < 12
