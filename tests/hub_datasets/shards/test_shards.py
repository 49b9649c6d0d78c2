"""Building, resuming, verifying and reading datasets of shards."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import datasets
import numpy as np
import pytest
from PIL import Image
from support import kill_when, read_directory_bytes, read_json

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.files import STAGING_DIRECTORY_NAME, stage_directory
from mugen_story.hub_datasets.mugen import play
from mugen_story.hub_datasets.mugen.play import play_dataset
from mugen_story.hub_datasets.mugen.visibility import find_visible_entities
from mugen_story.hub_datasets.shards.verify import verify_dataset
from mugen_story.hub_datasets.shards.writer import Sample, build_dataset, create_conversion_jobs


def test_load_dataset_opens_shards_without_the_package(dataset):
    script = f"""
import sys, datasets
sys.modules["mugen_story"] = None
for config in ("default", "downsampled"):
    for streaming in (False, True):
        splits = datasets.load_dataset({str(dataset)!r}, config, streaming=streaming)
        print(*(len({{row["json"]["id"] for row in splits[name]}}) for name in ("train", "validation", "test")))
"""
    lines = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    ).stdout.splitlines()
    downsampled_count = len(ms.load_mugen(dataset, config="downsampled"))
    assert lines == ["54 3 3"] * 2 + [f"{downsampled_count} 3 3"] * 2 and downsampled_count < 54


def test_read_rows_uses_the_row_order_of_load_mugen(large_dataset):
    ids, row_indices = ms.load_mugen(large_dataset, modalities=())["id"], [0, 499, 500, 2159]
    rows = ms.ShardFolder.open(large_dataset).read_rows("train", row_indices)
    assert {index: json.loads(row["json"])["id"] for index, row in rows.items()} == {
        index: ids[index] for index in row_indices
    }


def test_unlisted_shard_and_newer_format_raise(dataset, tmp_path):
    shutil.copytree(dataset, copy := tmp_path / "copy")
    shutil.copy(copy / "test-00000-main.tar", copy / "test-00001-main.tar")
    with pytest.raises(MugenStoryError, match=r"test-00001-main\.tar .* not in the manifest"):
        verify_dataset(copy)
    (copy / "manifest.json").write_text(json.dumps(read_json(copy / "manifest.json") | {"version": 3, "new": 1}))
    with pytest.raises(MugenStoryError, match="format 3, newer than 2"):
        ms.load_mugen(copy)


@pytest.fixture(scope="module")
def large_dataset(tmp_path_factory):
    directory = tmp_path_factory.mktemp("large")
    play_dataset(directory, 2400, seed=5, workers=1)
    return directory


def test_killed_build_resumes_to_identical_bytes_with_different_worker_count(large_dataset, tmp_path, monkeypatch):
    command = ("data", "play", tmp_path, "--clips", 2400, "--seed", 5, "--workers", 1)
    kill_when((tmp_path / STAGING_DIRECTORY_NAME / ".train-00001.json").exists, *command)
    with pytest.raises(MugenStoryError, match="unfinished build"):
        ms.load_mugen(tmp_path)
    with pytest.raises(MugenStoryError, match="other settings"):
        play_dataset(tmp_path, 2400, seed=6)
    play_samples = Mock(wraps=play.play_samples)
    monkeypatch.setattr(play, "play_samples", play_samples)
    play_dataset(tmp_path, 2400, seed=5, workers=3)
    assert read_directory_bytes(tmp_path) == read_directory_bytes(large_dataset)
    assert play_samples.call_count <= 5  # of 7 jobs


def test_build_resumes_after_an_interruption_while_shards_are_replaced(dataset, tmp_path, monkeypatch):
    plan, replace_file = ms.ShardFolder.open(dataset).manifest.plan, Path.replace

    def replace_and_interrupt(path, target):
        replace_file(path, target)
        if path.name == ".balanced-train-00000-main.tar":
            raise KeyboardInterrupt
        return target

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Path, "replace", replace_and_interrupt)
        play_dataset(tmp_path, plan["rows"], seed=plan["seed"])
    play_dataset(tmp_path, plan["rows"], seed=plan["seed"])
    assert read_directory_bytes(tmp_path) == read_directory_bytes(dataset)


def test_stock_streams_give_ranks_equal_counts_and_distributions(large_dataset):
    downsampled_ids = set(ms.load_mugen(large_dataset, modalities=(), config="downsampled")["id"])
    for config in ("default", "downsampled"):
        stream = datasets.load_dataset(str(large_dataset), config, split="train", streaming=True)
        shards = [[row["json"]["id"] in downsampled_ids for row in stream.shard(5, index)] for index in range(5)]
        assert np.ptp([len(shard) for shard in shards]) <= 1
        assert np.ptp([sum(shard) for shard in shards]) <= 1
        assert sum(map(sum, shards)) == len(downsampled_ids) < 2160


def test_conversion_preserves_both_configs(large_dataset, tmp_path):
    source = ms.ShardFolder.open(large_dataset)
    jobs, total = create_conversion_jobs(
        source, lambda rows: (Sample({"json": row["json"], "state": row["state"]}) for row in rows), ["train"]
    )
    build_dataset(tmp_path, source.manifest, jobs, total=total)
    for config in ("default", "downsampled"):
        ids = [
            [row["id"] for row in ms.load_mugen(path, streaming=True, modalities=(), config=config)]
            for path in (tmp_path, source)
        ]
        assert ids[0] == ids[1]


def test_finished_build_is_not_modified(large_dataset):
    before = {path: path.stat().st_mtime_ns for path in large_dataset.iterdir()}
    assert sum(play_dataset(large_dataset, 2400, seed=5).manifest.get_split_sizes().values()) == 2400
    with pytest.raises(MugenStoryError, match="another dataset"):
        play_dataset(large_dataset, 2400, seed=6)
    assert {path: path.stat().st_mtime_ns for path in large_dataset.iterdir()} == before


def test_concurrent_builds_in_one_directory_raise(tmp_path):
    with stage_directory(tmp_path, {}), pytest.raises(MugenStoryError, match="Another command"):
        play_dataset(tmp_path, 3)


def test_splits_have_disjoint_levels_and_held_out_splits_are_balanced(large_dataset):
    def load_episodes(split, config="default"):
        return [row["episode"] for row in ms.load_mugen(large_dataset, split, modalities="episode", config=config)]

    def compute_coin_only_fraction(clips):
        return np.mean([find_visible_entities(clip) <= {"mugen", "coin"} for clip in clips])

    train, validation, test = map(load_episodes, ("train", "validation", "test"))
    levels = [{clip.level_seed for clip in clips} for clips in (train, validation, test)]
    assert len(set.union(*levels)) == sum(map(len, levels))
    assert len({clip.to_bytes() for clip in train}) == 2160
    assert (
        max(
            compute_coin_only_fraction(validation + test),
            compute_coin_only_fraction(load_episodes("train", "downsampled")),
        )
        < compute_coin_only_fraction(train) / 2
    )
    assert sum(shard.bytes for shard in ms.ShardFolder.open(large_dataset).manifest.shards) / 2400 < 4000


def test_level_dataset_stores_complete_episodes(tmp_path):
    play_dataset(tmp_path, 12, players=["collector"], whole_levels=True)
    for row in ms.load_mugen(tmp_path, size=32, frames=None, modalities=("video", "episode", "text")):
        assert row["id"].startswith("collector_")
        assert len(row["video"]) == len(row["episode"]) > 96
        assert row["auto_text"] == row["episode"].describe()


def test_dataset_stores_its_custom_art(tmp_path):
    (tmp_path / "art/backgrounds").mkdir(parents=True)
    for theme in ("snow", "space"):
        Image.new("RGB", (8, 8), (1, 2, 3)).save(tmp_path / f"art/backgrounds/{theme}.png")
    play_dataset(tmp_path / "clips", 3, art=tmp_path / "art")
    shutil.rmtree(tmp_path / "art")
    row = ms.load_mugen(tmp_path / "clips", size=128, frames=1)[0]
    assert (row["video"][row["semantic_map"] == 0] == (1, 2, 3)).all()


def test_infinite_stream_excludes_held_out_levels(large_dataset):
    held_out = {row["episode"].level_seed % 16 for row in ms.load_mugen(large_dataset, "test", modalities="episode")}
    rows = list(ms.stream_mugen(seed=5, size=32, frames=2, modalities=("episode", "video")).take(200))
    assert rows[0]["video"].shape == (2, 32, 32, 3)
    assert not held_out & {row["episode"].level_seed % 16 for row in rows}
