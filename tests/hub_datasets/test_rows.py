"""Loaded rows under stock `datasets` calls: slices, ranks, resuming, transforms, saving, and the Hub."""

import io
import json
import pickle
import shutil
import sys
from itertools import chain, islice

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from datasets.distributed import split_dataset_by_node
from huggingface_hub import HfApi, constants
from PIL import Image
from support.hub import TOKEN, run_mock_hub, run_script
from torch.utils.data import DataLoader

import mugen_story as ms
from mugen_story.hub_datasets.mugen.play import play_dataset
from mugen_story.hub_datasets.shards.manifest import Shard
from mugen_story.hub_datasets.shards.streaming import ShardIterable
from mugen_story.hub_datasets.stories.importing import import_storybench
from mugen_story.media import encode_mp4

parametrize_streaming = pytest.mark.parametrize("streaming", [False, True])


def get_ids(rows):
    return [row["id"] for row in rows]


def assert_rows_equal(actual_rows, expected_rows):
    for actual, expected in zip(actual_rows, expected_rows, strict=True):
        for column, value in expected.items():
            if isinstance(value, np.ndarray | ms.Episode):
                assert np.array_equal(actual[column], value), column
            elif value is None:
                assert actual[column] is None, column


@pytest.fixture(scope="module")
def real_stories(tmp_path_factory):
    """Three stories of different lengths. The video of the first is missing."""
    directory = tmp_path_factory.mktemp("private_footage")
    (directory / "videos").mkdir()
    frames = np.random.default_rng(0).integers(0, 255, (32, 32, 48, 3), np.uint8)
    (directory / "videos/dog.mp4").write_bytes(encode_mp4(frames, 8))
    lines = ("story,video,text,start,end", "a,cat.mp4,It sits.,0,2", "b,dog.mp4,It runs.,0,2", "c,dog.mp4,It is.,1,4")
    (directory / "mine.csv").write_text("\n".join(lines))
    import_storybench([directory / "mine.csv"], directory / "data", directory / "videos", workers=1)
    return directory / "data"


@pytest.fixture
def load_rows(request, dataset, stories, real_stories):
    game_modalities = ("video", "semantic_map", "audio", "actions", "boxes", "episode")
    return {
        "clips": lambda **options: ms.load_mugen(
            dataset,
            "test",
            size=32,
            frames=2,
            modalities=(*game_modalities, "text", "events", "dense_captions"),
            **options,
        ),
        "stories": lambda **options: ms.load_storybench(
            stories, task="story_gen", split="train[:2]", size=32, fps=2, modalities=game_modalities, **options
        ),
        "real stories": lambda **options: ms.load_storybench(real_stories, size=16, **options),
    }[request.param]


@parametrize_streaming
def test_split_slices_match_list_slices(dataset, stories, streaming):
    def load_ids(split):
        return get_ids(ms.load_mugen(dataset, split, modalities=(), streaming=streaming))

    train = load_ids("train")
    assert load_ids("train[:10]") == train[:10]
    assert load_ids("train[50%:] + train[-2:] + test") == train[27:] + train[-2:] + load_ids("test")
    assert len(get_ids(ms.load_storybench(stories, split="val[:1]", modalities=(), streaming=streaming))) == 1


def create_index_stream(job_count):
    """Rows of "main" and "thinned" shards, as release 0.2 stored them. The last pair is short."""
    row_counts = [(80, 20)] * (job_count - 1) + [(8, 2)]
    shards = [
        Shard(f"train-{index:05d}-{kind}.tar", "train", row_count, 0, "")
        for index, pair in enumerate(row_counts)
        for kind, row_count in zip(("main", "thinned"), pair)
    ]
    source = ShardIterable.from_shards(
        shards,
        [range(shard.rows) for shard in shards],
        read_shard=lambda shard: (f"{shard.name}/{index}" for index in range(shard.rows)),
        make_row=lambda sample: {"id": sample},
    )
    return datasets.IterableDataset(source)


@pytest.mark.parametrize("job_count", [2, 21])
@pytest.mark.parametrize("world_size", [2, 3, 7])
def test_ranks_get_equal_counts_and_distributions(job_count, world_size):
    stream = create_index_stream(job_count)
    for ids_by_rank in (
        [get_ids(split_dataset_by_node(stream, rank, world_size)) for rank in range(world_size)],
        [get_ids(stream.shard(world_size, rank)) for rank in range(world_size)],  # as Accelerate divides it
    ):
        assert sorted(chain(*ids_by_rank)) == sorted(get_ids(stream))
        assert np.ptp([len(ids) for ids in ids_by_rank]) <= 1
        assert all(abs(sum("thinned" in name for name in ids) - len(ids) / 5) <= 2 for ids in ids_by_rank)


@pytest.mark.parametrize("position", [0, 40, 900, 2010])
def test_shuffle_resumes_in_any_window(position):
    first, second = (create_index_stream(21).shuffle(0, None, 1, 1) for _ in range(2))
    expected = get_ids(first)
    ids = get_ids(islice(iter(first), position)) if position else []
    second.load_state_dict((first if position else second).state_dict())
    assert ids + get_ids(second) == expected != sorted(expected)


@pytest.mark.parametrize("seed", [0, None])
def test_shuffle_resumes_exactly_after_transforms(dataset, seed):
    def create_stream():
        rows = ms.load_mugen(dataset, modalities="text", streaming=True).map(lambda row: {"n": len(row["auto_text"])})
        return split_dataset_by_node(rows.with_format("torch").shuffle(seed, buffer_size=20), 1, 2)

    first, second = create_stream(), create_stream()
    first_epoch = get_ids(first)
    first.set_epoch(1)
    expected = get_ids(first)
    ids = get_ids(islice(first, 10))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert ids + get_ids(second) == expected != first_epoch
    assert sorted(expected) == sorted(first_epoch) and len(set(expected)) == 27


def test_shuffled_infinite_stream_resumes_exactly(monkeypatch):
    monkeypatch.setattr("mugen_story.hub_datasets.mugen.streaming._SHUFFLE_WINDOW_ROWS", 10)
    first, second = (ms.stream_mugen(modalities=()).shuffle(seed=1) for _ in range(2))
    expected, ids = get_ids(islice(first, 25)), get_ids(islice(first, 13))
    second.load_state_dict(first.state_dict())
    assert ids + get_ids(islice(second, 12)) == expected


@parametrize_streaming
@pytest.mark.parametrize("load_rows", ["clips", "stories", "real stories"], indirect=True)
def test_transforms_preserve_every_column(load_rows, streaming):
    rows = load_rows(streaming=streaming)
    expected = list(rows)
    for formatted in (rows, rows.with_format("numpy"), rows.with_format("torch")):
        assert_rows_equal(formatted, expected)
        assert_rows_equal(formatted.filter(lambda row: bool(dict(row))), expected)
        assert_rows_equal(formatted.map(dict).with_format(None), expected)
        assert_rows_equal(formatted.map(dict, batched=True).with_format(None), expected)
        assert list(ms.collate_rows(list(formatted))["id"]) == get_ids(expected)


def test_map_stores_only_the_media_that_it_returns(dataset, real_stories):
    rows = ms.load_mugen(dataset, "test", size=32, frames=2, modalities=("video", "audio"))
    mapped = rows.map(lambda row: {"video": row["video"][:1], "peak": row["audio"].max()})
    assert mapped.data["audio"].to_pylist() == rows.data["audio"].to_pylist()
    assert np.array_equal(mapped[2]["video"], rows[2]["video"][:1]) and mapped[2]["peak"] == rows[2]["audio"].max()
    stories = ms.load_storybench(real_stories, size=16)
    assert_rows_equal(datasets.Dataset.map(stories, dict), stories)  # as after `load_from_disk`


@pytest.mark.parametrize("load_rows", ["real stories"], indirect=True)
def test_collate_rows_pads_ragged_and_missing_videos(load_rows, real_stories):
    rows = load_rows()
    batch = next(iter(DataLoader(rows, batch_size=3, collate_fn=ms.collate_rows)))
    assert (batch["target"].shape, batch["target"].dtype) == ((3, 20, 16, 16, 3), torch.uint8)
    assert batch["target_lengths"].tolist() == [0, 12, 20] and batch["has_video"].tolist() == [False, True, True]
    assert np.array_equal(batch["target"][1, :12], rows[1]["target"]) and not batch["target"][1, 12:].any()
    assert batch["texts"] == [["It sits."], ["It runs."], ["It is."]] and batch["background"] == [None] * 3
    mixed_sizes = ms.collate_rows([rows[1], ms.load_storybench(real_stories)[1]])["target"]
    assert [video.shape for video in mixed_sizes] == [(12, 16, 16, 3), (12, 32, 48, 3)]


def test_saved_rows_have_no_local_path_and_load_in_a_new_process(real_stories, dataset, tmp_path):
    (art := tmp_path / "private_footage/backgrounds").mkdir(parents=True)
    for theme in ("snow", "space"):
        Image.new("RGB", (8, 8), (1, 2, 3)).save(art / f"{theme}.png")
    sources = {
        "target": ms.load_storybench(real_stories),
        "video": ms.load_mugen(dataset, "test", size=32, frames=2, art=art.parent, modalities="video"),
    }
    for column, rows in sources.items():
        rows.save_to_disk(tmp_path / "saved" / column)
        rows.to_parquet(tmp_path / "saved" / f"{column}.parquet")
    assert not any(b"private_footage" in path.read_bytes() for path in (tmp_path / "saved").rglob("*.*"))
    script = """
import sys, mugen_story
assert "datasets" not in sys.modules
import datasets
for column in ("target", "video"):
    saved = datasets.load_from_disk(column), datasets.Dataset.from_parquet(f"{column}.parquet")
    results[column] = [int(rows[1][column].sum()) for rows in saved]
"""
    results = run_script([sys.executable], None, script, tmp_path / "saved")
    assert results == {column: [rows[1][column].sum()] * 2 for column, rows in sources.items()}


def test_saved_rows_follow_a_moved_dataset(real_stories, tmp_path):
    ms.load_storybench(shutil.copytree(real_stories, tmp_path / "a")).save_to_disk(tmp_path / "saved")
    (tmp_path / "a").rename(tmp_path / "b")
    with pytest.raises(ms.MugenStoryError, match="was moved"):
        datasets.load_from_disk(tmp_path / "saved")[1]
    expected = ms.load_storybench(tmp_path / "b")
    assert_rows_equal(datasets.load_from_disk(tmp_path / "saved"), expected)


@parametrize_streaming
def test_push_to_hub_rejects_media_columns_and_licenses_other_rows(dataset, streaming):
    rows = ms.load_mugen(dataset, "test", size=32, modalities=("video", "text"), streaming=streaming)
    with run_mock_hub() as hub:
        for derived in (rows, rows.shuffle(seed=0).take(2) if streaming else rows.train_test_split(1).map(dict)):
            with pytest.raises(ms.MugenStoryError, match="cannot upload the columns video"):
                derived.push_to_hub("me/rows")
        assert not hub.requests
        rows.remove_columns("video").map(lambda row: {"id": f"/home/alice/{row['id']}"}).push_to_hub("me/rows")
        repo = hub.repos["dataset", "me/rows"]
    (content,) = (content for name, content in repo.files.items() if name.endswith(".parquet"))
    ids = pq.read_table(io.BytesIO(content))["id"].to_pylist()
    assert repo.private and [name.partition("/")[2] for name in ids] == get_ids(rows)
    assert repo.front_matter["license"] == rows.info.license != "" and rows.info.description in repo.card


def test_hub_rows_use_the_token_download_once_and_load_offline(real_stories, monkeypatch):
    expected = list(ms.load_storybench(real_stories))
    with run_mock_hub() as hub:
        ms.publish_dataset(real_stories, "me/footage")
        with monkeypatch.context() as patch:
            patch.delenv("HF_TOKEN")
            with pytest.raises(ms.MugenStoryError, match="hf auth login"):
                ms.load_storybench("me/footage")
            rows = ms.load_storybench("me/footage", token=TOKEN)
            assert_rows_equal(pickle.loads(pickle.dumps(rows)), expected)  # as in a spawned worker
        assert TOKEN not in f"{rows.features.to_dict()} {rows.info}"
        request_count = hub.requests
        assert_rows_equal(rows, expected)
        assert hub.requests == request_count
    assert constants.HF_HUB_OFFLINE
    for streaming in (False, True):
        assert_rows_equal(ms.load_storybench("me/footage", streaming=streaming), expected)


def test_hub_rows_stay_at_their_commit(dataset, tmp_path):
    play_dataset(tmp_path, 3, seed=9)
    old_ids, new_ids = (get_ids(ms.load_mugen(path, modalities=())) for path in (dataset, tmp_path))
    with run_mock_hub() as hub:
        ms.publish_dataset(dataset, "me/versions")
        HfApi(hub.url).create_branch("me/versions", branch="v1", repo_type="dataset")
        stream = ms.load_mugen("me/versions", modalities=(), streaming=True)
        ms.publish_dataset(tmp_path, "me/versions", overwrite=True)
        assert get_ids(stream) == old_ids
        assert get_ids(ms.load_mugen("me/versions", modalities=())) == new_ids
        assert get_ids(ms.load_mugen("me/versions", modalities=(), revision="v1")) == old_ids
        with pytest.raises(ms.MugenStoryError, match=r"revision 'v2' failed \(RevisionNotFoundError"):
            ms.load_mugen("me/versions", revision="v2")
