"""Two ranks over gloo give the same results as a single process."""

import json
import os
import re
import socket
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, read_directory_bytes, read_json, run_cli, write_release
from support.examples import run_example
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_task_files
from support.videos import write_captioned_videos

import mugen_story as ms

LOOPBACK_ENVIRONMENT = {
    "GLOO_SOCKET_IFNAME": socket.if_indextoname(1),
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
}
BUILDS = ("play", "stories", "import-mugen", "import-storybench", "import-videos", "tokenize", "export")
REPORTS = ("mugen", "storybench", "retrieval")
RECIPES = ("video-tokenizer", "video-vqvae", "audio-vqvae", "generator", "retriever", "cvivit", "story")
# With plain SGD and no clipping, an update is proportional to its gradient.
SGD_FLAGS = "--set optimizer=default --optim sgd --learning_rate 0.02 --max_grad_norm 0 --bf16 false --logging_steps 1"


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def run_torchrun(*arguments):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", 2, "--master-port", find_free_port()]
    return run_process(*launcher, *arguments)


def run_accelerate(directory, *arguments):
    """Launch two local ranks with the documented config, which is written to `directory`."""
    config = re.search(r"```yaml accelerate.yaml\n(.*?)```", (ROOT / "docs/scaling.md").read_text(), re.DOTALL)[1]
    (directory / "accelerate.yaml").write_text(config)
    launcher = f"{sys.executable} -m accelerate.commands.launch --config_file {directory}/accelerate.yaml"
    local_flags = (
        f"--num_machines 1 --num_processes 2 --main_process_ip 127.0.0.1 --main_process_port {find_free_port()}"
    )
    return run_process(*launcher.split(), *local_flags.split(), *arguments)


def run_process(*arguments):
    python_path = os.pathsep.join(filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")]))
    environment = os.environ | LOOPBACK_ENVIRONMENT | {"PYTHONPATH": python_path}
    return subprocess.run(list(map(str, arguments)), env=environment, capture_output=True, text=True)


def build_commands(inputs, output_directory, world_size, dataset, stories, quickstart):
    def format_train_command(recipe, batch_size=4, step_flags="--max_steps 4"):
        data = {"generator": quickstart / "tokens", "story": stories}.get(recipe, dataset)
        flags_by_recipe = {"story": f"--tokenizer {quickstart}/tokenizer", "retriever": "--set model.dropout=0"}
        recipe_flags = flags_by_recipe.get(recipe, "")
        size_flags = f"--per_device_train_batch_size {batch_size // world_size} --set evaluation_rows=3"
        return f"train {recipe}-tiny --data {data} {recipe_flags} {SGD_FLAGS} {step_flags} {size_flags} --output-dir"

    command_lines = {
        "play": "data play --clips 600",
        "stories": "data stories --stories 12",
        "import-mugen": f"data import-mugen {inputs}/coinrun",
        "import-storybench": f"data import-storybench --videos {inputs}/videos {inputs}/tasks",
        "import-videos": f"data import-videos --size 32 {inputs}/captioned",
        "tokenize": f"data tokenize --tokenizer {quickstart}/tokenizer {dataset}",
        "export": f"data export --size 32 --frames 2 --split test --split validation --format shards {dataset}",
        "files": f"data export --size 32 --frames 2 --split test --split validation {dataset}",
        **{recipe: format_train_command(recipe) for recipe in RECIPES},
        "epoch": format_train_command("retriever", 18, "--max_steps -1 --num_train_epochs 1 --eval_strategy no"),
        "mugen": f"evaluate mugen {dataset} {quickstart}/generator --split train --limit 20 --no-cache --out",
        "storybench": f"evaluate storybench {stories} --task action_exe --limit 3 --samples 1 --no-cache --out",
        "retrieval": f"evaluate retrieval {dataset} --split train --limit 9 --no-cache --out",
    }
    return {name: [*line.split(), str(output_directory / name)] for name, line in command_lines.items()}


@pytest.fixture(scope="module")
def runs(tmp_path_factory, clips, dataset, stories, quickstart):
    """The output directories of one process and of two ranks, and the items that each of those ranks processed."""
    inputs, single_rank_directory, two_rank_directory = (
        tmp_path_factory.mktemp(name) for name in ("inputs", "one", "two")
    )
    write_release(inputs / "coinrun", clips)
    write_captioned_videos(inputs / "captioned")
    names = ("fall", "dog", "slip")
    write_task_files(
        inputs / "tasks/oops-valid",
        [create_annotation(f"oops_val_{index}_0", name, [(0, 2)]) for index, name in enumerate(names)],
    )
    for name in names:
        write_indexed_video(inputs / f"videos/{name}.mp4", create_timestamps(10, 3), 48, 80)
    (inputs / "commands.json").write_text(
        json.dumps(build_commands(inputs, two_rank_directory, 2, dataset, stories, quickstart))
    )
    process = run_torchrun("--module", "support.ranks", inputs / "commands.json")
    assert process.returncode == 0, process.stderr
    torch.set_num_threads(1)  # as in the ranks: rounding depends on it, and earlier tests may have changed it
    for arguments in build_commands(inputs, single_rank_directory, 1, dataset, stories, quickstart).values():
        assert run_cli(*arguments) is None
    return single_rank_directory, two_rank_directory, [read_json(inputs / f"rank-{rank}.json") for rank in (0, 1)]


@pytest.mark.parametrize("name", BUILDS)
def test_ranks_write_each_shard_once_with_the_same_bytes(name, runs):
    single_rank_directory, two_rank_directory, work_logs = runs
    assert read_directory_bytes(two_rank_directory / name) == read_directory_bytes(single_rank_directory / name)
    assert work_logs[0][name] and work_logs[1][name]
    written = work_logs[0][name] + work_logs[1][name]
    shards = ms.ShardFolder.open(single_rank_directory / name).manifest.shards
    assert len(set(written)) == len(written)
    assert {file_name.rpartition("-")[0] for file_name in written} == {shard.stem for shard in shards}


def test_ranks_export_the_same_sample_files(runs):
    assert read_directory_bytes(runs[1] / "files") == read_directory_bytes(runs[0] / "files") != {}


@pytest.mark.parametrize("name", RECIPES)
def test_two_rank_training_matches_single_rank_at_equal_global_batch_size(name, runs):
    """The compared weights include the codebooks' counts and sums, and the batch norm statistics."""
    single_rank_directory, two_rank_directory = (directory / name for directory in runs[:2])
    logs = [read_json(directory / "run.json")["history"] for directory in (single_rank_directory, two_rank_directory)]
    for key in ("loss", "grad_norm", "eval_loss"):
        expected, actual = ([entry[key] for entry in log if key in entry] for log in logs)
        assert len(expected) >= 2 and actual == pytest.approx(expected, rel=2e-4), key
    weights = (
        load_file(directory / "checkpoint-4/model.safetensors")
        for directory in (two_rank_directory, single_rank_directory)
    )
    torch.testing.assert_close(*weights, rtol=1e-3, atol=2e-5)


def test_epoch_assigns_each_row_to_exactly_one_rank(runs, dataset):
    first, second = (work_log["epoch"] for work_log in runs[2])
    assert len(first) == len(second)
    assert sorted(first + second) == sorted(ms.load_mugen(dataset, modalities=())["id"])


@pytest.mark.parametrize("name", REPORTS)
def test_two_rank_samples_and_scores_match_single_rank(name, runs):
    single_rank_directory, two_rank_directory, work_logs = runs
    assert read_directory_bytes(two_rank_directory / f"{name}-samples") == read_directory_bytes(
        single_rank_directory / f"{name}-samples"
    )
    report = read_json(single_rank_directory / f"{name}.json")
    assert read_json(two_rank_directory / f"{name}.json") == report
    for work_log in work_logs:
        sampled = [item for item in work_log[name] if isinstance(item, str)]
        assert work_log[name] and len(sampled) < report["about"]["rows"] + (name == "storybench")


def test_documented_accelerate_config_launches_and_reports_a_shared_error_once(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/notes.txt").write_text("mine")
    process = run_accelerate(tmp_path, *f"-m mugen_story data play {tmp_path}/out --clips 3".split())
    assert process.returncode and process.stderr.count("Error: ") - process.stderr.count("ChildFailedError: ") == 1
    assert "is not empty" in process.stderr
    assert read_directory_bytes(tmp_path / "out") == {"notes.txt": b"mine"}


def test_stock_trainer_under_accelerate_launch_matches_single_rank(quickstart, stories, tmp_path):
    data_flags = {
        "train_gpt": f"--data {quickstart}/tokens",
        "train_maskgit": f"--data {stories} --tokenizer {quickstart}/tokenizer",
    }
    flags = "--use_cpu --optim sgd --learning_rate 0.02 --max_grad_norm 0 --max_steps 6 --logging_steps 1"

    def build_example_commands(world_size):
        batch_flags = f"--per_device_train_batch_size {4 // world_size} --per_device_eval_batch_size 64"
        return [
            f"{name} {data} {flags} {batch_flags} --output_dir {tmp_path}/{name}-{world_size}".split()
            for name, data in data_flags.items()
        ]

    process = run_accelerate(tmp_path, "-m", "support.examples", json.dumps(build_example_commands(2)))
    assert process.returncode == 0, process.stderr
    for command in build_example_commands(1):
        run_example(*command)
    for name in data_flags:
        states = [read_json(tmp_path / f"{name}-{world_size}/trainer_state.json") for world_size in (1, 2)]
        for key in ("loss", "grad_norm"):
            expected, actual = ([entry[key] for entry in state["log_history"] if key in entry] for state in states)
            assert len(expected) == 6 and actual == pytest.approx(expected, rel=2e-4), (name, key)


def test_library_call_outside_all_ranks_ignores_launcher_variables(dataset, tmp_path, monkeypatch):
    from mugen_story.hub_datasets.mugen.play import play_dataset

    for name, value in {"RANK": "1", "LOCAL_RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    play_dataset(tmp_path, 60, seed=1)
    assert read_directory_bytes(tmp_path) == read_directory_bytes(dataset)
