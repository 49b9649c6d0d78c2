"""`load_mugen` and `stream_mugen` on game clips."""

from itertools import islice

import numpy as np
import pytest
import torch
from datasets import Dataset, IterableDataset
from datasets.distributed import split_dataset_by_node
from torch.utils.data import DataLoader

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.hub_datasets.mugen.play import play_dataset

parametrize_streaming = pytest.mark.parametrize("streaming", [False, True])


@parametrize_streaming
def test_rows_contain_the_requested_modalities(dataset, streaming):
    rows = ms.load_mugen(dataset, "test", size=64, frames=8, streaming=streaming)
    assert isinstance(rows, IterableDataset if streaming else Dataset)
    assert list(rows.features) == ["id", "video", "semantic_map", "audio", "auto_text", "manual_texts"]
    states = ms.load_mugen(dataset, "test", streaming=streaming, modalities=("episode", "events"), paraphrases=2)
    for row, state in zip(rows, states, strict=True):
        episode = state["episode"]
        assert set(state) == {"id", "episode", "events", "generated_texts"}
        assert np.array_equal(row["video"], episode.render(64, 8))
        assert np.array_equal(row["semantic_map"], episode.semantic_map(64, 8))
        assert np.array_equal(row["audio"], episode.sound())
        assert (row["auto_text"], row["manual_texts"]) == (episode.describe(), [])
        assert [event["start"] for event in state["events"]] == [event.start for event in episode.events]
        assert state["generated_texts"][1] == ms.paraphrase(episode, 1)


@parametrize_streaming
def test_rows_support_shuffle_filter_map_and_data_loader(dataset, streaming):
    rows = ms.load_mugen(
        dataset, size=32, frames=4, streaming=streaming, modalities=("video", "audio"), boxes={"mugen"}
    )
    videos = {row["id"]: row["video"] for row in rows}
    changed = rows.shuffle(seed=0).filter(lambda row: row["video"].any())
    changed = changed.map(lambda row: {"video": row["video"][:2], "peak": row["audio"].max()})
    loader = DataLoader(changed, batch_size=None, num_workers=2)
    loaded = list(loader)
    assert sorted(row["id"] for row in loaded) == sorted(videos) and len(videos) == 54
    for row in loaded:
        assert (row["video"].dtype, row["audio"].dtype) == (torch.uint8, torch.float32)
        assert np.array_equal(row["video"], videos[row["id"]][:2])


@parametrize_streaming
def test_map_can_describe_any_range_of_an_episode(dataset, streaming):
    rows = ms.load_mugen(dataset, "test", streaming=streaming, modalities="episode")
    mapped = list(rows.map(lambda row: {"first_second": row["episode"].describe(0, 30)}))
    assert [(row["episode"], row["first_second"]) for row in mapped] == [
        (row["episode"], row["episode"].describe(0, 30)) for row in rows
    ]


@pytest.mark.parametrize(("world_size", "workers", "is_shuffled"), [(2, 2, False), (3, 2, False), (2, 0, True)])
def test_ranks_and_workers_stream_each_row_once(world_size, workers, is_shuffled, tmp_path, monkeypatch):
    monkeypatch.setattr("mugen_story.hub_datasets.mugen.play.ROWS_PER_SHARD", 10)
    play_dataset(tmp_path / "a::b [1]", 44, seed=1)
    rows = ms.load_mugen(tmp_path / "a::b [1]", streaming=True, modalities="text", config="downsampled")
    stream = rows.shuffle(seed=0, buffer_size=5) if is_shuffled else rows
    rank_streams = [split_dataset_by_node(stream, rank, world_size) for rank in range(world_size)]
    loaded = [
        row["id"]
        for rank_stream in rank_streams
        for row in DataLoader(rank_stream, batch_size=None, num_workers=workers)
    ]
    assert sorted(loaded) == sorted(row["id"] for row in rows)
    assert (
        len(set(loaded)) == ms.ShardFolder.open(tmp_path / "a::b [1]").manifest.get_split_sizes("downsampled")["train"]
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"split": "dev"}, "Unknown split 'dev'. Choose from: train, validation, test"),
        ({"size": 16}, "from 32 to 1,400"),
        ({"frames": -1}, "frames is -1"),
        ({"modalities": ["sound"]}, "Unknown modality 'sound'"),
        ({"config": "small"}, "Unknown config"),
        ({"sizes": 64}, "Unknown option 'sizes'. Choose from: smooth, "),
        ({"split": "train[::2]"}, "optional slice"),
        ({"split": "train[:200%]"}, "optional slice"),
        ({"split": "train[60:]"}, "selects no rows"),
        ({"revision": "v1"}, "revision applies only to a Hub id"),
    ],
)
def test_invalid_options_raise_before_iteration(options, message, dataset):
    with pytest.raises(MugenStoryError, match=message):
        ms.load_mugen(dataset, streaming=True, **options)


@pytest.mark.parametrize("world_size", [2, 7])
def test_infinite_stream_has_no_duplicates_across_workers_and_ranks(world_size):
    def read_ids(rank):
        stream = split_dataset_by_node(ms.stream_mugen(seed=2, modalities="text"), rank, world_size)
        return [row["id"] for row in islice(DataLoader(stream, batch_size=None, num_workers=2), 30)]

    first, second = read_ids(0), read_ids(1)
    assert len({*first, *second}) == 60
    assert read_ids(0) == first
