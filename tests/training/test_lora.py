"""`train --lora`."""

import pytest
import torch
from peft import PeftModel
from safetensors.torch import load_file
from support import read_json, run_cli

from mugen_story import MugenStoryError
from mugen_story.models.loading import load_model
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train

FLAGS = ["--max_steps=2", "--save_steps=1", "--eval_steps=2", "--per_device_train_batch_size=2"]


def assert_adapter_reproduces_model(base_directory, output_directory, subdirectory=""):
    base_model = load_model(base_directory / subdirectory, MugenModel, "model")
    base_fingerprint = base_model.compute_fingerprint()
    adapted_model = PeftModel.from_pretrained(base_model, output_directory / "adapter").merge_and_unload()
    saved_model = load_model(output_directory / subdirectory, MugenModel, "model")
    torch.testing.assert_close(saved_model.state_dict(), adapted_model.state_dict())
    assert saved_model.compute_fingerprint() != base_fingerprint
    assert read_json(output_directory / "adapter/adapter_config.json")["base_model_name_or_path"] is None


def test_generator_adapter_matches_merged_weights_and_resumes_exactly(quickstart, tmp_path):
    base, output, resumed = quickstart / "generator", tmp_path / "output", tmp_path / "resumed"
    command = ["train", "generator-tiny", "--data", quickstart / "tokens", "--from-pretrained", base, *FLAGS]
    command += ["--lora", "--lora_r=2", "--ema_decay=0.5"]
    assert run_cli(*command, "--output-dir", output) is None
    for directory in (output, output / "checkpoint-1"):
        assert_adapter_reproduces_model(base, directory, "generator")
    assert run_cli(*command, "--output-dir", resumed, "--resume_from_checkpoint", output / "checkpoint-1") is None
    expected, actual = (load_file(directory / "generator/model.safetensors") for directory in (output, resumed))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_adapter_leaves_codebook_and_batch_statistics_unchanged(quickstart, tmp_path):
    flags = ["--max_steps=1", "--eval_strategy=no", "--per_device_train_batch_size=2"]
    train(load_recipe("video-vqvae-tiny"), quickstart / "clips", tmp_path / "base", flags)
    recipe = load_recipe("video-vqvae-tiny", [f"from_pretrained={tmp_path / 'base'}"])
    train(recipe, quickstart / "clips", tmp_path / "output", [*flags, "--lora", "--learning_rate=0.1"])
    assert_adapter_reproduces_model(tmp_path / "base", tmp_path / "output")


@pytest.mark.parametrize(
    ("overrides", "flags", "message"),
    [(["data.plan=false"], [], "unchanged base model"), ([], ["--lora_target_modules=q_proj"], "lora_target_modules")],
)
def test_unrepresentable_adapter_is_rejected(overrides, flags, message, quickstart, tmp_path):
    recipe = load_recipe("generator-tiny", [f"from_pretrained={quickstart / 'generator'}", *overrides])
    with pytest.raises(MugenStoryError, match=message):
        train(recipe, quickstart / "tokens", tmp_path / "output", ["--lora", *flags])
    assert not (tmp_path / "output").exists()
