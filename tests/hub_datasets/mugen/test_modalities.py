import tarfile
from itertools import islice

import datasets
import numpy as np
import pytest
import torch
from support import ROOT
from torch.utils.data import DataLoader

import mugen_story as ms
from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.collation import collate_rows
from mugen_story.hub_datasets.mugen.modalities import select_frame_indices
from mugen_story.hub_datasets.mugen.release import import_mugen
from mugen_story.hub_datasets.mugen.samples import make_members
from mugen_story.hub_datasets.shards.writer import Sample

MODALITIES = ("actions", "boxes", "dense_captions")


def test_clip_rows_have_actions_boxes_and_captions_of_their_frames(dataset):
    rows = ms.load_mugen(dataset, split="test", size=64, modalities=(*MODALITIES, "episode"))
    for row in rows:
        episode = row["episode"]
        level = ms.Level.from_seed(episode.level_seed % 2**32)
        played_actions = np.pad(ms.PLAYERS[row["id"].split("_level_")[0]].play(level), (0, 40))
        assert row["actions"].tolist() == played_actions[episode.frames["frame_id"][::3]].tolist()
        assert np.array_equal(row["boxes"], episode.find_boxes(64, 32))
        assert row["dense_captions"] == [caption._asdict() for caption in episode.dense_captions]


def test_streamed_level_actions_replay_to_same_episode():
    for row in islice(ms.stream_mugen(whole_levels=True, fps=30, modalities=("actions", "episode")), 3):
        level = ms.Level.from_seed(row["episode"].level_seed % 2**32)
        assert ms.Episode.from_actions(level, row["actions"]) == row["episode"]


def test_story_actions_and_boxes_match_cropped_target(stories):
    modalities = ("actions", "boxes", "semantic_map", "episode")
    row = ms.load_storybench(stories, size=(48, 96), fps=10, modalities=modalities)[0]
    first_frame = 3 * row["start_frames"][0]
    assert row["actions"].tolist() == row["episode"].actions[first_frame::3].tolist()
    covered = np.zeros_like(row["semantic_map"], bool)
    for frame, label, _, left, top, right, bottom in row["boxes"]:
        covered[frame, top:bottom, left:right] |= row["semantic_map"][frame, top:bottom, left:right] == label
    assert np.array_equal(covered, row["semantic_map"] >= FIRST_SPRITE_LABEL)


def test_columns_survive_map_format_save_and_collation(dataset, tmp_path):
    rows = ms.load_mugen(dataset, split="test", size=64, fps=5, modalities=MODALITIES)
    rows.map(lambda row: {name: row[name] for name in MODALITIES}).save_to_disk(tmp_path / "mapped")
    rows.save_to_disk(tmp_path / "original")
    expected = rows[1]
    for restored in (datasets.load_from_disk(tmp_path / name) for name in ("mapped", "original")):
        for format_type in (None, "numpy", "torch"):
            batch = next(iter(DataLoader(restored.with_format(format_type), batch_size=3, collate_fn=collate_rows)))
            assert (batch["actions"].shape, batch["actions"].dtype) == ((3, 16), torch.int64)
            assert batch["actions"][1].tolist() == expected["actions"].tolist()
            assert batch["boxes"][1, : batch["boxes_lengths"][1]].tolist() == expected["boxes"].tolist()
            assert [(str(caption["text"]), int(caption["end"])) for caption in batch["dense_captions"][1]] == [
                (caption["text"], caption["end"]) for caption in expected["dense_captions"]
            ]


def test_fps_selects_frame_displayed_at_each_time(dataset):
    row = ms.load_mugen(dataset, split="test", size=32, fps=8, modalities=("video", "episode"))[0]
    assert np.array_equal(row["video"], row["episode"].render(32)[[index * 30 // 8 for index in range(26)]])
    assert select_frame_indices(4, None, 16, source_fps=8).tolist() == [0, 0, 1, 1, 2, 2, 3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"fps": 0}, "fps must be"),
        ({"fps": float("nan")}, "fps must be"),
        ({"fps": 10, "frames": 32}, "Pass only one"),
        ({"boxes": True}, "add 'boxes' to modalities"),
    ],
)
def test_invalid_option_raises(options, message):
    with pytest.raises(ms.MugenStoryError, match=message):
        ms.stream_mugen(**options)


def test_datasets_without_actions_name_cause_and_have_boxes(tmp_path, release):
    with tarfile.open(ROOT / "tests/stored/0.2.0.tar.xz") as archive:
        members = [member for member in archive if member.name.startswith(("clips", "stories"))]
        archive.extractall(tmp_path, members, filter="data")
    for load_rows, name in ((ms.load_mugen, "clips"), (ms.load_storybench, "stories")):
        with pytest.raises(ms.MugenStoryError, match=r"0\.2\.0 and earlier did not store them"):
            load_rows(tmp_path / name, modalities=["actions"])
        assert len(load_rows(tmp_path / name, size=64, modalities=["boxes"])[0]["boxes"])
    import_mugen(release, tmp_path / "imported")
    with pytest.raises(ms.MugenStoryError, match="because it was imported"):
        ms.load_mugen(tmp_path / "imported", art="builtin", modalities=["actions"])


@pytest.mark.parametrize("format_type", ["numpy", "torch"])
def test_format_decodes_packed_state_that_ends_in_nul(level_episodes, monkeypatch, format_type):
    candidates = (episode[start : start + 96] for episode in level_episodes for start in range(len(episode) - 96))
    clip = next(candidate for candidate in candidates if candidate.to_bytes().endswith(b"\0"))
    members = make_members("clip", clip, player="collector", auto_text="", manual_texts=[])
    monkeypatch.setattr("mugen_story.hub_datasets.loading.play_samples", lambda *args: [Sample(members, False)])
    row = next(iter(ms.stream_mugen(modalities=["actions"]).with_format(format_type)))
    assert row["actions"].tolist() == clip.actions[::3].tolist()
