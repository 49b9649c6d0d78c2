"""Inputs over a limit and corrupted model directories raise one clear error, before any large allocation."""

import json
import shutil
import tracemalloc
from contextlib import contextmanager

import numpy as np
import pytest
from safetensors.torch import load_file, save_file
from support import ROOT, read_json
from transformers import AutoConfig

import mugen_story as ms
from mugen_story.evaluation import statistics
from mugen_story.evaluation.captions import score_captions
from mugen_story.models import MugenProcessor, VideoVQVAE, VideoVQVAEConfig
from mugen_story.models.loading import load_model

FRAME = np.zeros((1, 32, 32, 3), np.uint8)


@pytest.fixture(scope="module")
def stored_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    shutil.unpack_archive(ROOT / "tests/stored/0.1.0.tar.xz", directory, filter="data")
    return directory


@pytest.fixture(scope="module")
def story_pipeline(stored_directory):
    return ms.StoryPipeline.from_pretrained(stored_directory / "story")


@pytest.fixture(scope="module")
def clip_pipeline(stored_directory):
    return ms.MugenPipeline.from_pretrained(stored_directory / "scene-generator")


@pytest.fixture
def model_directory(story_pipeline, tmp_path):
    story_pipeline.save_pretrained(tmp_path / "model", remote_code=False)
    return tmp_path / "model"


@contextmanager
def assert_rejected_without_allocation(message):
    """Assert that the block raises `message`, and that Python and NumPy allocate less than 20 MB in it."""
    tracemalloc.start()
    try:
        with pytest.raises(ms.MugenStoryError, match=message):
            yield
        assert tracemalloc.get_traced_memory()[1] < 20e6
    finally:
        tracemalloc.stop()


def update_json(path, **settings):
    path.write_text(json.dumps(read_json(path) | settings))


def test_oversized_text_is_rejected_by_every_entry_point(clip_pipeline, story_pipeline, stored_directory):
    text, retriever = "Mugen jumps. " * 8_000_000, ms.load_backbone("retriever", stored_directory / "retriever")
    for call in (
        lambda: clip_pipeline(text=text),
        lambda: story_pipeline([text], [4]),
        lambda: story_pipeline(["a"], [4], background=text),
        lambda: retriever.processor(text=text),
        lambda: retriever.texts([text]),
        lambda: score_captions([text], ["a"]),
        lambda: score_captions(["a"], [["a", text]]),
    ):
        with pytest.raises(ms.MugenStoryError, match="over the limit of 10,000 characters"):
            call()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": ["a"] * 100_001}, "100,001 samples are over the limit"),
        ({"text": ["a"] * 20_000}, "14.6 GB of video or sound are over the limit"),
        ({"video": [FRAME] * 20_000, "output": "text"}, "14.6 GB of video or sound are over the limit"),
        ({"audio": [np.zeros(9)] * 40_000, "output": "text"}, "10.5 GB of video or sound are over the limit"),
        ({"video": [FRAME], "output": "text", "fps": float("inf")}, "fps is inf"),
        ({"text": "a", "guidance_scale": 1e38}, r"guidance_scale must be in \[0, 1,000\]"),
    ],
)
def test_clip_request_over_limit_is_rejected(arguments, message, clip_pipeline):
    with assert_rejected_without_allocation(message):
        clip_pipeline(**arguments)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"frames_per_text": [10**9, 1]}, "from 1 to 100,000"),
        ({"frames_per_text": [60_000, 60_000]}, "The story's number of frames is 120000"),
        ({"frames_per_text": [50_000, 50_000], "num_samples": 100}, "28.6 GB .* Take the frames from `stream`"),
        ({"texts": [["a"]] * 200, "frames_per_text": [[1]] * 200, "num_samples": 1000}, "200,000 samples"),
        ({"context": FRAME, "context_fps": 1e300}, "context_fps is 1e"),
    ],
)
def test_story_request_over_limit_is_rejected(arguments, message, story_pipeline):
    with assert_rejected_without_allocation(message):
        story_pipeline(**{"texts": ["a", "b"], "frames_per_text": [1, 1]} | arguments)


def test_features_over_limit_are_rejected():
    features = np.ones((50_000, 2))
    with assert_rejected_without_allocation("over the limit of 2,147,483,648 pairs"):
        statistics.cosine_matrix(features, features)
    with assert_rejected_without_allocation("a magnitude over 1e"):
        statistics.frechet_distance(np.eye(5, 2) * 1e200, features)


@pytest.mark.parametrize(
    ("file_name", "settings", "message"),
    [
        ("generator/config.json", {"layers": 10**9}, r"layers must be in \[0, 256\], got 1000000000"),
        ("generator/config.json", {"width": 10**9}, "width must be in .* got 1000000000"),
        ("generator/config.json", {"width": 16_384, "layers": 64}, "by its config, and .* in its weights"),
        ("generator/config.json", {"text_layers": 0}, "is absent by its config"),
        (
            "generator/config.json",
            {"text": {"vocab_size": 10**12, "grid": [16]}},
            "vocab_size must be in .* got 1000000000000",
        ),
        ("generator/config.json", {"model_type": "later", "format_version": 2}, "format 2, newer than 1"),
        ("generator/config.json", {"video": {}}, "generator cannot be loaded"),
        ("video_tokenizer/config.json", {"size": [10**6, 32]}, r"size must be in \[1, 4,096\]"),
        ("video_tokenizer/config.json", {"frames": 10**9 + 1}, r"frames must be in \[1, 1,024\]"),
        ("video_tokenizer/config.json", {"levels": [9999] * 3}, r"product of levels must be in \[1, 1,048,576\]"),
        ("model_index.json", {"top_p": 7}, "top_p must be in .* got 7"),
        ("model_index.json", {"generator": None}, "cannot be loaded"),
    ],
)
def test_invalid_saved_config_is_rejected(file_name, settings, message, model_directory):
    update_json(model_directory / file_name, **settings)
    with pytest.raises(ms.MugenStoryError, match=message):
        ms.StoryPipeline.from_pretrained(model_directory)


def test_transformers_loaders_enforce_config_limits(model_directory, stored_directory):
    update_json(model_directory / "generator/config.json", layers=10**9)
    with pytest.raises(Exception, match=r"layers must be in .* got 1000000000"):
        AutoConfig.from_pretrained(model_directory / "generator")
    with pytest.raises(ValueError, match=r"frames must be in .* got 1000000000"):
        MugenProcessor.from_pretrained(stored_directory / "retriever", frames=10**9)


@pytest.mark.parametrize("corruption", ["missing", "truncated"])
def test_missing_or_truncated_pipeline_file_is_rejected(corruption, model_directory):
    optional_names = ("checksums.json", "generation_config.json") if corruption == "missing" else ()
    files = [path for path in model_directory.rglob("*.*") if path.name not in optional_names]
    for path in files:
        content = path.read_bytes()
        if corruption == "missing":
            path.unlink()
        else:
            path.write_bytes(content[: len(content) // 2])
        with pytest.raises(ms.MugenStoryError, match=path.name if corruption == "missing" else "cannot be loaded"):
            ms.StoryPipeline.from_pretrained(model_directory)
        path.write_bytes(content)
    assert len(files) >= 8


def test_modified_weights_are_rejected_unless_checksums_are_deleted(model_directory):
    weights = load_file(path := model_directory / "generator/model.safetensors")
    save_file(weights | {"norm.bias": weights["norm.bias"] + 1}, path, {"format": "pt"})
    with pytest.raises(ms.MugenStoryError, match=r"model\.safetensors has changed since it was saved"):
        ms.StoryPipeline.from_pretrained(model_directory)
    path.with_name("checksums.json").unlink()
    assert ms.StoryPipeline.from_pretrained(model_directory).generator.norm.bias.mean() > 0.9


def test_sharded_weights_load(tmp_path):
    model = VideoVQVAE(VideoVQVAEConfig(width=4, blocks=1, vocab_size=8, code_size=4))
    model.save_pretrained(tmp_path, max_shard_size="8kB", remote_code=False)
    assert len(read_json(tmp_path / "checksums.json")) > 1
    assert load_model(tmp_path, VideoVQVAE, "tokenizer").compute_fingerprint() == model.compute_fingerprint()
