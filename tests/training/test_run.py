"""`train`, from recipe validation to the saved model."""

from dataclasses import replace

import numpy as np
import pytest
from support import read_directory_bytes, read_json, run_cli

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.training.data.token_shards import tokenize_dataset
from mugen_story.training.recipe import list_recipe_names, load_recipe
from mugen_story.training.run import train


def test_quickstart_reduces_loss_and_writes_page(quickstart):
    for name in ("tokenizer", "generator"):
        losses = [entry["loss"] for entry in read_json(quickstart / name / "run.json")["history"] if "loss" in entry]
        assert losses[-1] < 0.7 * losses[0]
        assert len(list((quickstart / name / "samples/step-000030").glob("*.mp4"))) == 2
    page = (quickstart / "index.html").read_text()
    assert (page.count("<video"), page.count("<img")) == (10, 1) and "Mugen climbs up on a ladder" in page


def test_repeated_quickstart_does_not_retrain(quickstart):
    before = (quickstart / "generator/generator/model.safetensors").stat().st_mtime_ns
    assert run_cli("quickstart", "--tiny", "--out", quickstart) is None
    assert (quickstart / "generator/generator/model.safetensors").stat().st_mtime_ns == before


def test_time_limit_completes_schedule_early(quickstart, tmp_path):
    run = train(load_recipe("generator-tiny"), quickstart / "tokens", tmp_path, ["--max_steps", "1000000"], 0.03)
    learning_rates = [entry["learning_rate"] for entry in run["history"] if "learning_rate" in entry]
    assert learning_rates[-1] < 0.2 * learning_rates[0] and "eval_loss" in run["evaluation"]


def test_model_learns_both_directions_with_adamw(quickstart, tmp_path):
    recipe = load_recipe("generator-tiny")
    recipe = replace(recipe, optimizer="default", model=recipe.model | {"directions": ["video->text", "text->video"]})
    train(recipe, quickstart / "tokens", tmp_path, ["--max_steps", "300"])
    pipe = ms.MugenPipeline.from_pretrained(tmp_path)
    assert pipe(video=pipe(text="Mugen walks", seed=0).video, temperature=0).text[0].startswith("mugen ")


@pytest.mark.parametrize("name", [name for name in list_recipe_names() if name.endswith("cpu") and "ppo" not in name])
def test_cpu_recipes_train(name, quickstart, tmp_path):
    data = quickstart / ("tokens" if name.startswith("generator") else "clips")
    overrides = [f"data.tokenizer={quickstart / 'tokenizer'}"] * name.startswith("story")
    run = train(load_recipe(name, overrides), data, tmp_path, ["--max_steps", "2", "--logging_steps", "1"])
    assert np.isfinite(run["evaluation"]["eval_loss"])


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        ("task: generator", [], "has no video tokens.*data tokenize.*--tokenizer"),
        ("task: video_tokenizer\nmodel: {widht: 8}", [], "Unknown model setting 'widht'"),
        ("task: video_tokenizer\nmodel: {size: 50}", [], "multiple of 16"),
        ("task: video_tokenizer\ntraining: {max_stepz: 3}", [], "max_stepz"),
        ("task: video_tokenizer", ["--max_steps", "many"], "max_steps"),
        ("task: video_tokenizer", ["--max_steps", "-5"], "max_steps is -5"),
        ("task: [", [], "not valid YAML"),
        ("model: {}", [], "has no `task` key"),
        ("task: agent", [], "Omit --data"),
    ],
)
def test_invalid_recipes_and_flags_are_rejected_before_writing(text, flags, message, dataset, tmp_path):
    (tmp_path / "recipe.yaml").write_text(text)
    with pytest.raises(MugenStoryError, match=message):
        train(load_recipe(str(tmp_path / "recipe.yaml")), dataset, tmp_path / "out", flags)
    assert not (tmp_path / "out").exists()


def test_diverged_run_saves_no_model(dataset, tmp_path):
    flags = ["--max_steps", "4", "--learning_rate", "1e30", "--max_grad_norm", "0", "--eval_strategy", "no"]
    with pytest.raises(MugenStoryError, match="diverged"):
        train(load_recipe("video-vqvae-tiny"), dataset, tmp_path, flags)
    assert not (tmp_path / "model.safetensors").exists()


def test_directory_of_another_run_is_rejected(quickstart):
    before = read_directory_bytes(quickstart / "tokenizer")
    with pytest.raises(MugenStoryError, match="another recipe, flags or dataset"):
        train(load_recipe("video-tokenizer-tiny"), quickstart / "clips", quickstart / "tokenizer", ["--seed", "1"])
    assert read_directory_bytes(quickstart / "tokenizer") == before


def test_import_train_and_generate_from_reference_release(reference, quickstart, tmp_path):
    clips, tokenizer, tokens, generator = (tmp_path / name for name in ("clips", "tokenizer", "tokens", "generator"))
    assert run_cli("data", "import-mugen", reference / "release.zip", clips) is None
    with pytest.raises(MugenStoryError, match="trained on the builtin art"):
        tokenize_dataset(clips, tokens, [quickstart / "tokenizer"])
    assert run_cli("train", "video-tokenizer-tiny", "--data", clips, "--output-dir", tokenizer) is None
    assert run_cli("data", "tokenize", clips, tokens, "--tokenizer", tokenizer) is None
    assert run_cli("train", "generator-tiny", "--data", tokens, "--output-dir", generator) is None
    for index, clip in enumerate(read_json(reference / "published/captions.json")["clips"]):
        assert (
            run_cli("generate", "--model", generator, "--text", clip["manual_text"], "--out", tmp_path / f"{index}.mp4")
            is None
        )
    assert len(list(tmp_path.glob("*.mp4"))) == 6
    assert read_json(generator / "generator/config.json")["art"] == "official"
    assert "cc-by-nc" in (generator / "README.md").read_text()
