"""Short training runs of the scene models."""

import pytest
from support import read_json, run_cli

import mugen_story as ms

SHORT_RUN_FLAGS = (
    "--max_steps",
    12,
    "--eval_steps",
    12,
    "--warmup_steps",
    0,
    "--logging_steps",
    4,
    "--set",
    "evaluation_rows=4",
)


@pytest.mark.parametrize(
    ("recipe", "changes"),
    [
        ("video-tokenizer-starter", ["model.width=8", "training.per_device_train_batch_size=2"]),
        ("audio-tokenizer-starter", ["model.width=8", "training.per_device_train_batch_size=2"]),
        ("generator-starter", ["model.directions=[text->video]", "training.per_device_train_batch_size=4"]),
        ("story-starter", ["model.width=32", "model.candidates=1", "training.per_device_train_batch_size=1"]),
    ],
)
def test_starter_recipes_reduce_the_loss(recipe, changes, dataset, stories, tmp_path):
    options = [argument for change in changes for argument in ("--set", change)]
    data = stories if recipe.startswith("story") else dataset
    assert run_cli("train", recipe, "--data", data, "--output-dir", tmp_path, *SHORT_RUN_FLAGS, *options) is None
    losses = [entry["loss"] for entry in read_json(tmp_path / "run.json")["history"] if "loss" in entry]
    assert losses[-1] < 0.9 * losses[0] and list(tmp_path.glob("samples/step-000012/0.*"))


def test_finetune_starts_from_the_starter_and_rejects_other_architectures(stories, quickstart, tmp_path):
    assert (
        run_cli("train", "story-finetune", "--data", stories, "--output-dir", tmp_path / "a", *SHORT_RUN_FLAGS) is None
    )
    tuned, original = (
        ms.StoryPipeline.from_pretrained(path).generator for path in (tmp_path / "a", ms.starter("story"))
    )
    assert 0 < (tuned.builder.head.weight - original.builder.head.weight).abs().max() < 0.01
    flags = "--output-dir", tmp_path / "b", "--from-pretrained"
    assert "story-finetune" in run_cli("train", "story-tiny", "--data", stories, *flags, ms.starter("story"))
    message = run_cli("train", "generator-finetune", "--data", quickstart / "clips", *flags, quickstart / "generator")
    assert "not a scene generator" in message
