"""SIGKILL, SIGINT, a full disk and concurrent writers. MUGEN_STORY_KILLS=1000 kills before every file change."""

import functools
import os
import random
import signal
from pathlib import Path

import pytest
from support import read_directory_bytes, read_json, run_cli, write_release
from support.faults import CliProcess

from mugen_story import MugenStoryError, files
from mugen_story.hub_datasets.mugen.play import play_dataset
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run_directory import RunDirectory

KILL_COUNT = int(os.environ.get("MUGEN_STORY_KILLS", 3))
JOBS = ("play", "import", "tokenize", "train", "ppo", "evaluate")
RESULT_FILE_NAMES = ("manifest.json", "README.md", "model.safetensors", "model_index.json", "out.json", "out.html")


@pytest.fixture(scope="module")
def start_job(tmp_path_factory, clips, dataset, quickstart):
    release = write_release(tmp_path_factory.mktemp("download") / "coinrun", clips)
    training_flags = "--max_steps 14 --save_steps 4 --eval_steps 7 --set evaluation_rows=2 --learning_rate 0.2"
    evaluation_flags = "--backbone retriever --no-baselines --no-cache"
    command_lines = {
        "play": "data play --clips 40",
        "import": f"data import-mugen {release}",
        "tokenize": f"data tokenize --tokenizer {quickstart}/tokenizer {dataset}",
        "train": f"train generator-tiny --data {quickstart}/tokens {training_flags} --output-dir",
        "ppo": "train ppo-tiny --output-dir",
        "evaluate": f"evaluate mugen {dataset} {quickstart}/generator {evaluation_flags} --out",
    }
    return lambda job, directory, **process_options: CliProcess(
        [*command_lines[job].split(), directory / "out"], directory, **process_options
    )


@pytest.fixture(scope="module")
def run_uninterrupted(start_job, tmp_path_factory):
    @functools.cache
    def run_job(job):
        outcome = start_job(job, directory := tmp_path_factory.mktemp(job)).wait()
        assert outcome.exit_code == 0, outcome.stderr
        return outcome, read_result(directory)

    return run_job


def read_result(directory):
    """Return a job's outputs, without timings and without the hidden files that a kill may leave."""
    if (directory / "out/run.json").exists():
        run = read_json(directory / "out/run.json")
        weights = [*directory.glob("out/model.safetensors"), *directory.glob("out/generator/model.safetensors")]
        return run["finished"], run.get("summary"), [path.read_bytes() for path in weights]
    return {name: content for name, content in read_directory_bytes(directory).items() if "/." not in f"/{name}"}


def has_result_files(directory):
    return any((parent / name).exists() for name in RESULT_FILE_NAMES for parent in (directory, directory / "out"))


def assert_rerun_matches_uninterrupted(job, directory, start_job, run_uninterrupted):
    rerun = start_job(job, directory).wait()
    assert rerun.exit_code == 0 or (job == "evaluate" and "out.html exists" in rerun.stderr), rerun.stderr
    assert read_result(directory) == run_uninterrupted(job)[1]


@pytest.mark.parametrize("job", JOBS)
def test_rerun_after_sigkill_matches_uninterrupted_run(job, start_job, run_uninterrupted, tmp_path):
    reference_outcome, _ = run_uninterrupted(job)
    change_count = reference_outcome.change_count
    rng = random.Random(job)
    for change_index in rng.sample(range(1, change_count + 1), min(KILL_COUNT, change_count)):
        directory = tmp_path / f"change-{change_index}"
        assert start_job(job, directory, signal_at_change=change_index).wait().exit_code == -signal.SIGKILL
        assert_rerun_matches_uninterrupted(job, directory, start_job, run_uninterrupted)
    for index in range(max(min(KILL_COUNT, 20) // 4, 1)):  # at a random time, which can also truncate a write
        directory = tmp_path / f"clock-{index}"
        start_job(job, directory).wait(kill_after=rng.random() * reference_outcome.seconds)
        assert_rerun_matches_uninterrupted(job, directory, start_job, run_uninterrupted)


def test_resuming_from_final_checkpoint_adds_no_step(start_job, run_uninterrupted, tmp_path):
    change_index = run_uninterrupted("train")[0].change_count - 4
    assert start_job("train", tmp_path, signal_at_change=change_index).wait().exit_code == -signal.SIGKILL
    assert (tmp_path / "out/checkpoint-14").is_dir() and not read_json(tmp_path / "out/run.json")["finished"]
    assert_rerun_matches_uninterrupted("train", tmp_path, start_job, run_uninterrupted)


@pytest.mark.parametrize("job", ["play", "train", "evaluate"])
def test_sigint_leaves_no_result_files(job, start_job, run_uninterrupted, tmp_path):
    change_index = run_uninterrupted(job)[0].change_count // 3
    outcome = start_job(job, tmp_path, signal_at_change=change_index, signal_number=signal.SIGINT).wait()
    assert outcome.exit_code == 130 and "Traceback" not in outcome.stderr
    assert not has_result_files(tmp_path)


@pytest.mark.parametrize(
    ("job", "max_file_bytes"),
    [("play", 50_000), ("tokenize", 50_000), ("train", 50_000), ("ppo", 9000), ("evaluate", 30_000)],
)
def test_full_disk_reports_one_error_and_job_resumes(job, max_file_bytes, start_job, run_uninterrupted, tmp_path):
    run_uninterrupted(job)  # so that the libraries' caches are written
    outcome = start_job(job, tmp_path, max_file_bytes=max_file_bytes).wait()
    assert outcome.exit_code == 1 and "Traceback" not in outcome.stderr and "free space" in outcome.stderr
    assert not has_result_files(tmp_path)
    assert_rerun_matches_uninterrupted(job, tmp_path, start_job, run_uninterrupted)


def test_exactly_one_of_two_concurrent_builds_succeeds(tmp_path):
    builds = {
        seed: CliProcess(["data", "play", tmp_path / "out", "--clips", 40, "--seed", seed], tmp_path) for seed in (1, 2)
    }
    (winner,) = [seed for seed, build in builds.items() if build.wait().exit_code == 0]
    play_dataset(tmp_path / "expected", 40, seed=winner)
    assert read_directory_bytes(tmp_path / "out") == read_directory_bytes(tmp_path / "expected")


def test_build_does_not_overwrite_a_concurrently_finished_build(dataset, tmp_path, monkeypatch):
    def check_directory_then_build(directory: Path):
        monkeypatch.undo()
        files.check_empty_directory(directory)
        play_dataset(directory, 60, seed=1)

    monkeypatch.setattr(files, "check_empty_directory", check_directory_then_build)
    with pytest.raises(MugenStoryError, match="is not empty"):
        play_dataset(tmp_path, 3)
    assert read_directory_bytes(tmp_path) == read_directory_bytes(dataset)


def test_run_does_not_overwrite_a_concurrently_finished_run(tmp_path):
    late_run = RunDirectory(tmp_path, load_recipe("ppo-cpu"), [], dataset_digest=None)
    assert run_cli("train", "ppo-tiny", "--output-dir", tmp_path) is None
    before = read_directory_bytes(tmp_path)
    with pytest.raises(MugenStoryError, match="Another command"), late_run.lock_for_writing():
        pass
    assert read_directory_bytes(tmp_path) == before
