"""The scripts in `examples/` train with an unmodified `Trainer` or with Accelerate, and their outputs load."""

import re
from math import isfinite

import pytest
import torch
from accelerate.state import AcceleratorState
from support import ROOT, read_json
from support.examples import run_example
from support.hub import run_mock_hub
from transformers import AutoModel, AutoProcessor

import mugen_story as ms

FLAGS = ("--max_steps", 3, "--per_device_train_batch_size", 4, "--learning_rate", 1e-2, "--logging_steps", 1)
CPU_FLAGS = ("--use_cpu", "--per_device_eval_batch_size", 64, "--save_strategy", "no")


def train_example(name, output_directory, *arguments):
    """Return the script's global variables and its last evaluation."""
    variables = run_example(name, *FLAGS, *CPU_FLAGS, "--output_dir", output_directory, *arguments)
    history = read_json(output_directory / "trainer_state.json")["log_history"]
    gradient_norms = [entry["grad_norm"] for entry in history if "grad_norm" in entry]
    assert len(gradient_norms) == 3 and all(isfinite(norm) and norm > 0 for norm in gradient_norms)
    return variables, history[-1]


def assert_equal_weights(actual_model, expected_model):
    torch.testing.assert_close(actual_model.state_dict(), expected_model.state_dict(), rtol=0, atol=0)


def count_changed_parameters(model, base_model):
    base_weights = base_model.state_dict()
    return sum(not torch.equal(value.cpu(), base_weights[name]) for name, value in model.named_parameters())


@pytest.mark.parametrize("path", sorted(ROOT.glob("examples/*.py")), ids=lambda path: path.name)
def test_example_is_short_and_documented(path):
    assert len(path.read_text().splitlines()) < 60
    assert f"examples/{path.name}" in (ROOT / "docs/custom-training.md").read_text()


@pytest.mark.parametrize(("name", "arguments"), [("train_vqvae", ["--size", 32]), ("train_retriever", [])])
def test_model_example_saves_the_model_with_its_processor(name, arguments, dataset, tmp_path):
    variables, metrics = train_example(name, tmp_path, "--data", dataset, *arguments)
    assert metrics["eval_loss"] > 0
    model = AutoModel.from_pretrained(tmp_path / "final")
    assert_equal_weights(model, variables["model"])
    processor = AutoProcessor.from_pretrained(tmp_path / "final")
    assert processor.fps == 2.5
    videos = processor([ms.load_mugen(dataset, size=32)[0]["video"]])["videos"]
    assert videos.shape[1:3] == (model.config.frames, model.config.size)


def test_gpt_example_trains_both_directions(quickstart, tmp_path):
    variables, metrics = train_example("train_gpt", tmp_path, "--data", quickstart / "tokens")
    assert metrics["video->text_loss"] > 0
    pipeline = ms.MugenPipeline.from_pretrained(tmp_path / "final")
    assert_equal_weights(pipeline.generator, variables["pipeline"].generator)
    assert torch.equal(pipeline.generator.get_embedding("video").codebook, pipeline.video_tokenizer.codebook)
    assert pipeline(text=["Mugen jumps"], output="video", seed=0).video[0].shape == (4, 32, 32, 3)


def test_maskgit_example_saves_a_story_pipeline(stories, quickstart, tmp_path):
    arguments = ("--data", stories, "--tokenizer", quickstart / "tokenizer")
    variables, metrics = train_example("train_maskgit", tmp_path, *arguments)
    assert metrics["eval_loss"] > 0
    pipeline = ms.StoryPipeline.from_pretrained(tmp_path / "final")
    assert_equal_weights(pipeline.generator, variables["pipeline"].generator)
    assert torch.equal(pipeline.generator.video.codebook, pipeline.video_tokenizer.codebook)


def test_accelerate_example_fine_tunes_on_clips(dataset, quickstart, tmp_path, capsys):
    AcceleratorState._reset_state(reset_partial_state=True)  # earlier tests initialized it with other options
    arguments = ("--model", quickstart / "generator", "--data", dataset, "--max_steps", 3)
    run_example("train_with_accelerate", *arguments, "--output_dir", tmp_path)
    assert len(re.findall(r"text->video: loss \d", capsys.readouterr().out)) == 3
    model, base_model = (
        ms.MugenPipeline.from_pretrained(path).generator for path in (tmp_path, quickstart / "generator")
    )
    assert count_changed_parameters(model.blocks, base_model.blocks) == len(list(model.blocks.parameters()))


def test_lora_example_reports_its_metric_and_uploads_the_merged_pipeline(quickstart, tmp_path):
    arguments = ("--model", quickstart / "generator", "--data", quickstart / "tokens", "--repo_id", "me/lora")
    with run_mock_hub():
        _, metrics = train_example("finetune_lora", tmp_path, *arguments)
        uploaded_model = ms.MugenPipeline.from_pretrained("me/lora").generator
    assert 0 < metrics["eval_token_accuracy"] < 1
    assert (tmp_path / "adapter/adapter_model.safetensors").exists()
    assert_equal_weights(uploaded_model, ms.MugenPipeline.from_pretrained(tmp_path / "final").generator)
    base_model = ms.MugenPipeline.from_pretrained(quickstart / "generator").generator
    assert count_changed_parameters(uploaded_model.blocks, base_model.blocks) > 0
    assert count_changed_parameters(uploaded_model.norm, base_model.norm) == 0
