"""Every field of `TrainingArguments` is honored or rejected by name."""

from dataclasses import fields

import pytest
import torch
from safetensors.torch import load_file
from transformers import TrainingArguments

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.models.layers.transformer_block import TransformerBlock
from mugen_story.training.arguments import SUPPORTED_FIELDS, MugenTrainingArguments
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train


def test_every_unsupported_field_is_rejected_by_name():
    names = {field.name for field in fields(TrainingArguments) if field.init} - SUPPORTED_FIELDS
    assert {"label_smoothing_factor", "save_only_model", "bf16_full_eval", "deepspeed"} <= names
    for name in names:
        with pytest.raises(ValueError, match=f"{name}=other is not supported"):
            MugenTrainingArguments(**{name: "other"})


@pytest.mark.parametrize(
    ("recipe_name", "flags", "message"),
    [
        ("video-tokenizer-tiny", ["--label_smoothing_factor=0.1"], "label_smoothing_factor=0.1 is not supported"),
        ("video-tokenizer-tiny", ["--hub_strategy=every_save"], "hub_strategy=every_save is not supported"),
        ("video-tokenizer-tiny", ["--eval_strategy=no", "--load_best_model_at_end"], "load_best_model_at_end requires"),
        ("video-tokenizer-tiny", ["--metric_for_best_model=accuracy"], "metric_for_best_model 'accuracy'.*psnr"),
        ("video-tokenizer-tiny", ["--optim_args=momentum=0.5"], "--optim_args has no effect"),
        ("video-tokenizer-tiny", ["--report_to=nowhere"], "--report_to nowhere"),
        ("video-tokenizer-tiny", ["--use_cpu", "--fp16"], "fp16 has no effect"),
        ("video-tokenizer-tiny", ["--lora_r=4"], "lora_r=4 has no effect without --lora"),
        ("video-tokenizer-tiny", ["--lora"], "--from-pretrained"),
        ("event-reader-tiny", ["--gradient_checkpointing"], "EventReader does not support --gradient_checkpointing"),
    ],
)
def test_flag_without_effect_is_rejected_before_writing(recipe_name, flags, message, dataset, tmp_path):
    with pytest.raises(MugenStoryError, match=message):
        train(load_recipe(recipe_name), dataset, tmp_path / "out", flags)
    assert not list(tmp_path.glob("out/*"))


def test_agent_rejects_recipe_keys_without_effect(tmp_path):
    with pytest.raises(MugenStoryError, match="`optimizer` has no effect"):
        train(load_recipe("ppo-tiny", ["optimizer=muon"]), None, tmp_path)


def test_num_train_epochs_overrides_max_steps_of_recipe(quickstart, tmp_path):
    row_count = ms.ShardFolder.open(quickstart / "tokens").manifest.get_split_sizes()["train"]
    flags = ["--num_train_epochs=2", f"--per_device_train_batch_size={row_count}", "--eval_strategy=no"]
    assert train(load_recipe("generator-tiny"), quickstart / "tokens", tmp_path, flags)["summary"] == "2 steps."


def test_gradient_checkpointing_recomputes_blocks_and_gives_equal_weights(quickstart, tmp_path, monkeypatch):
    forward, call_counts, weights = TransformerBlock.forward, [], []

    def count_and_forward(block, *args, **kwargs):
        call_counts[-1] += 1
        return forward(block, *args, **kwargs)

    monkeypatch.setattr(TransformerBlock, "forward", count_and_forward)
    for value in ("false", "true"):
        call_counts.append(0)
        flags = ["--max_steps=2", "--eval_strategy=no", "--save_strategy=no", f"--gradient_checkpointing={value}"]
        train(load_recipe("generator-tiny"), quickstart / "tokens", tmp_path / value, flags)
        weights.append(load_file(tmp_path / value / "generator/model.safetensors"))
    assert call_counts[1] == 2 * call_counts[0] > 0
    torch.testing.assert_close(*weights)
