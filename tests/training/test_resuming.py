"""The identity of a run, and its continuation with `--resume_from_checkpoint`."""

import json
import shutil
from types import SimpleNamespace

import pytest
import torch
from safetensors.torch import load_file
from support import read_directory_bytes, read_json
from transformers import AutoProcessor

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.training import callbacks
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train
from mugen_story.training.trainer import MugenTrainer

BASE_FLAGS = ["--max_steps=4", "--learning_rate=1e-3", "--logging_steps=1", "--eval_steps=2", "--save_steps=2"]


@pytest.fixture(scope="module")
def run_training(quickstart):
    def run_recipe(directory, *flags, overrides=(), max_minutes=None):
        recipe = load_recipe("video-tokenizer-tiny", ["evaluation_rows=2", *overrides])
        flags = [*BASE_FLAGS, "--per_device_train_batch_size=2", *flags]
        return train(recipe, quickstart / "clips", directory, flags, max_minutes)

    return run_recipe


@pytest.fixture(scope="module")
def original_run(run_training, tmp_path_factory):
    run_training(directory := tmp_path_factory.mktemp("original"))
    return directory


@pytest.fixture
def run_directory(original_run, tmp_path):
    """A writable copy of a finished run, with checkpoints at steps 2 and 4."""
    return shutil.copytree(original_run, tmp_path / "run")


def get_learning_rates(record):
    return {entry["step"]: entry["learning_rate"] for entry in record["history"] if "learning_rate" in entry}


def read_weights(directory):
    return (directory / "model.safetensors").read_bytes()


def replace_final_weights(directory):
    checkpoint = next(path for path in directory.glob("checkpoint-*") if read_weights(path) != read_weights(directory))
    shutil.copytree(checkpoint, directory, dirs_exist_ok=True)


def interrupt_after_checkpoint(monkeypatch, step):
    save_checkpoint = MugenTrainer._save_checkpoint

    def save_and_interrupt(trainer, *args, **kwargs):
        save_checkpoint(trainer, *args, **kwargs)
        if trainer.state.global_step == step:
            monkeypatch.setattr(MugenTrainer, "_save_checkpoint", save_checkpoint)
            raise KeyboardInterrupt

    monkeypatch.setattr(MugenTrainer, "_save_checkpoint", save_and_interrupt)


@pytest.mark.parametrize("has_best_weight_files", [True, False])
def test_worse_continuation_keeps_best_weights(has_best_weight_files, run_training, run_directory, original_run):
    if not has_best_weight_files:
        for path in run_directory.glob("best-*"):
            path.unlink()
    flags = ["--max_steps=6", "--learning_rate=30", f"--resume_from_checkpoint={run_directory / 'checkpoint-4'}"]
    record = run_training(run_directory, *flags)
    expected = read_json(original_run / "run.json")["evaluation"]
    assert record["history"][-2]["eval_loss"] > expected["eval_loss"]
    assert (record["evaluation"]["step"], record["evaluation"]["eval_loss"]) == (
        expected["step"],
        expected["eval_loss"],
    )
    assert read_weights(run_directory) == read_weights(original_run)


def test_continuation_uses_new_flags_and_is_repeatable(run_training, run_directory, original_run, monkeypatch):
    flags = ["--max_steps=6", "--learning_rate=6e-4", "--weight_decay=0.5", "--save_steps=1"]
    flags.append(f"--resume_from_checkpoint={run_directory / 'checkpoint-2'}")
    interrupt_after_checkpoint(monkeypatch, 3)
    with pytest.raises(KeyboardInterrupt):
        run_training(run_directory, *flags)
    record = run_training(run_directory, *flags)
    assert get_learning_rates(record) == pytest.approx({1: 1e-3, 2: 7.5e-4, 3: 4e-4, 4: 3e-4, 5: 2e-4, 6: 1e-4})
    optimizer_state = torch.load(run_directory / "checkpoint-6/optimizer.pt", weights_only=True)
    assert optimizer_state["param_groups"][0]["weight_decay"] == 0.5
    assert sorted(path.name for path in run_directory.glob("checkpoint-*")) == ["checkpoint-5", "checkpoint-6"]
    for name in ("", "checkpoint-4"):
        assert read_weights(run_directory / "previous-1" / name) == read_weights(original_run / name)
    before = read_directory_bytes(run_directory)
    assert run_training(run_directory, *flags) == record and read_directory_bytes(run_directory) == before


def test_clock_driven_schedule_continues_after_interruption(run_training, tmp_path, monkeypatch):
    clock, training_step = SimpleNamespace(seconds=0), MugenTrainer.training_step

    def run_step_of_15_seconds(*args, **kwargs):
        clock.seconds += 15
        return training_step(*args, **kwargs)

    monkeypatch.setattr(callbacks, "time", SimpleNamespace(monotonic=lambda: clock.seconds))
    monkeypatch.setattr(MugenTrainer, "training_step", run_step_of_15_seconds)
    flags = ["--max_steps=1000", "--eval_strategy=no"]
    interrupt_after_checkpoint(monkeypatch, 2)
    with pytest.raises(KeyboardInterrupt):
        run_training(tmp_path, *flags, max_minutes=1)
    record = run_training(tmp_path, *flags, max_minutes=1)
    assert get_learning_rates(record) == pytest.approx({1: 1e-3, 2: 7.5e-4, 3: 5e-4, 4: 2.5e-4})
    with pytest.raises(MugenStoryError, match="a run with --max-minutes 1"):
        run_training(tmp_path, *flags)
    with pytest.raises(MugenStoryError, match="Raise --max-minutes"):
        run_training(tmp_path, *flags, f"--resume_from_checkpoint={tmp_path / 'checkpoint-4'}", max_minutes=1)


def test_metric_driven_schedule_continues_from_its_reduced_rate(run_training, tmp_path):
    # With this threshold, every evaluation after the first halves the learning rate.
    scheduler_kwargs = json.dumps({"factor": 0.5, "patience": 0, "threshold": 1e6, "threshold_mode": "abs"})
    flags = ["--lr_scheduler_type=reduce_lr_on_plateau", f"--lr_scheduler_kwargs={scheduler_kwargs}"]
    run_training(tmp_path, *flags)
    flags += ["--max_steps=7", "--learning_rate=1e-4", f"--resume_from_checkpoint={tmp_path / 'checkpoint-4'}"]
    learning_rates = get_learning_rates(run_training(tmp_path, *flags))
    assert [learning_rates[step] for step in (4, 5, 7)] == pytest.approx([1e-3, 5e-5, 2.5e-5])


@pytest.mark.parametrize(
    ("flags", "overrides", "message"),
    [
        (["--learning_rate=1"], [], "Raise --max_steps"),
        (["--max_steps=6"], ["model.width=32"], "with these settings"),
        (["--max_steps=6"], ["model.decoder_blocks=2"], "but absent with these settings"),
        (["--max_steps=6", "--optim=sgd"], [], "another optimizer"),
    ],
)
def test_impossible_continuation_changes_nothing(flags, overrides, message, run_training, run_directory):
    before = read_directory_bytes(run_directory)
    resume_flag = f"--resume_from_checkpoint={run_directory / 'checkpoint-4'}"
    with pytest.raises(MugenStoryError, match=message):
        run_training(run_directory, *flags, resume_flag, overrides=overrides)
    assert read_directory_bytes(run_directory) == before


def test_checkpoint_of_another_directory_does_not_overwrite_a_run(run_training, run_directory, original_run):
    with pytest.raises(MugenStoryError, match="another recipe, flags or dataset"):
        run_training(run_directory, f"--resume_from_checkpoint={original_run / 'checkpoint-2'}")


def test_changed_base_model_is_another_run(run_training, run_directory, tmp_path):
    flags, overrides = ["--max_steps=1", "--eval_strategy=no"], [f"from_pretrained={run_directory}"]
    record = run_training(tmp_path / "tuned", *flags, overrides=overrides)
    (run_directory / "README.md").write_text("The card does not affect training.")
    assert run_training(tmp_path / "tuned", *flags, overrides=overrides) == record
    replace_final_weights(run_directory)
    with pytest.raises(MugenStoryError, match="other content in from_pretrained"):
        run_training(tmp_path / "tuned", *flags, overrides=overrides)


def test_changed_tokenizer_is_another_run(quickstart, run_directory, tmp_path):
    recipe = load_recipe("generator-tiny", [f"data.tokenizer={run_directory}"])
    arguments = (recipe, quickstart / "clips", tmp_path / "generator")
    train(*arguments, ["--max_steps=1", "--eval_strategy=no"])
    replace_final_weights(run_directory)
    with pytest.raises(MugenStoryError, match="a run with other content in video_tokenizer"):
        train(*arguments, ["--max_steps=1", "--eval_strategy=no"])
    with pytest.raises(MugenStoryError, match="was trained with other content in video_tokenizer"):
        train(*arguments, ["--max_steps=2", f"--resume_from_checkpoint={tmp_path / 'generator/checkpoint-1'}"])


@pytest.mark.parametrize(
    ("flags", "metric_name", "select_entry"),
    [
        (["--greater_is_better=true", "--load_best_model_at_end", "--save_strategy=best"], "eval_loss", max),
        (["--metric_for_best_model=psnr", "--greater_is_better=false"], "eval_psnr", min),
        (["--load_best_model_at_end=false"], "step", max),
        (["--load_best_model_at_end=false", "--greater_is_better=true"], "step", max),
    ],
)
def test_flags_select_the_final_weights(flags, metric_name, select_entry, run_training, original_run, tmp_path):
    evaluations = [entry for entry in read_json(original_run / "run.json")["history"] if "eval_loss" in entry]
    expected_step = select_entry(evaluations, key=lambda entry: entry[metric_name])["step"]
    assert run_training(tmp_path, *flags)["evaluation"]["step"] == expected_step
    expected = load_file(original_run / f"checkpoint-{expected_step}/model.safetensors")
    torch.testing.assert_close(load_file(tmp_path / "model.safetensors"), expected, rtol=0, atol=0)


def test_checkpoints_load_without_their_run(quickstart, tmp_path):
    checkpoint = shutil.copytree(quickstart / "generator/checkpoint-15", tmp_path / "checkpoint-15")
    pipe = ms.MugenPipeline.from_pretrained(checkpoint)
    assert pipe(text="Mugen jumps", seed=0).video.shape == (1, 4, 32, 32, 3)
    torch.testing.assert_close(pipe.generator.state_dict(), load_file(checkpoint / "model.safetensors"))
    assert AutoProcessor.from_pretrained(quickstart / "tokenizer/checkpoint-15").size == 32
