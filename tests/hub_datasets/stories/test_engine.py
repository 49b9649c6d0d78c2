"""Story datasets that the engine generates."""

import hashlib
import re
from itertools import islice, pairwise

import datasets
import numpy as np
import pytest
from support import read_directory_bytes, read_mp4, run_cli

import mugen_story as ms
from mugen_story.hub_datasets.game.events import INTERACTIONS
from mugen_story.hub_datasets.game.story_segmentation import segment_story
from mugen_story.hub_datasets.stories.records import TASKS


def test_sentences_cover_the_level_and_match_their_frames(level_episodes):
    label_kinds = set()
    for episode in level_episodes:
        sentences = segment_story(episode)
        assert [sentence.start for sentence in sentences] + [len(episode)] == [0] + [item.end for item in sentences]
        assert sentences[0].end >= min(45, len(episode))
        assert [item[1:] for item in segment_story(episode, 5)] == [item[1:] for item in sentences]
        for text, start, end, labels in sentences:
            events_in_range = [
                event for event in episode.events if event.kind in INTERACTIONS and start <= event.start < end
            ]
            for kind, keyword in {"coin": "coin", "gem": "gem", "stomp": "kills", "killed": "is killed"}.items():
                assert (
                    (keyword in text)
                    == (f"interaction/{kind}" in labels)
                    == any(item.kind == kind for item in events_in_range)
                )
            assert all(monster in text for event in events_in_range for monster in event.monsters)
            delta_x, delta_y = (
                episode.frames[axis][end - 1] - episode.frames[axis][max(start - 1, 0)] for axis in "xy"
            )
            if match := re.fullmatch(r"Mugen walks to the (left|right)\.", text):
                assert (delta_x > 0) == (match[1] == "right")
            if match := re.fullmatch(r"Mugen (?:climbs|jumps) (up|down)[\w ]*\.", text):
                assert (delta_y > 0) == (match[1] == "up"), text
            label_kinds.update(label.split("/")[0] for label in labels)
    assert label_kinds == {"action", "direction", "monster", "interaction"}


@pytest.mark.parametrize("fps", [2, 8, 12.5, 30])
def test_frames_stay_within_their_sentence_at_any_fps(fps, stories):
    options = {"size": 48, "fps": fps, "modalities": ("video", "audio", "episode")}
    full_stories, continuations, actions = (ms.load_storybench(stories, task=task, **options) for task in TASKS[::-1])
    story, episode = full_stories[0], full_stories[0]["episode"]
    times = (np.arange(len(story["target"])) * 30 / fps + 1e-9).astype(int)
    assert np.array_equal(story["target"], episode.render(48)[times])
    boundaries = np.cumsum([0, *story["frames_per_text"]])
    for sentence, text, (first, end) in zip(segment_story(episode), story["texts"], pairwise(boundaries), strict=True):
        assert text == sentence.text
        assert sentence.start <= times[first] <= times[end - 1] < sentence.end
    assert (story["context"], len(story["audio"])) == (None, round(len(times) / fps * 22_050))
    assert np.array_equal(story["audio"][:20_000], episode.sound()[:20_000])

    assert len(continuations[0]["context"]) == np.ceil(fps / 2)
    assert np.array_equal(np.concatenate([continuations[0]["context"], continuations[0]["target"]]), story["target"])
    for row, end in zip(actions, boundaries[1:]):
        assert np.array_equal(np.concatenate([row["context"], row["target"]]), story["target"][:end])


def test_default_and_non_square_frame_sizes(stories):
    row, wide_row = ms.load_storybench(stories)[0], ms.load_storybench(stories, size=(96, 160))[0]
    assert (row["context"].shape, wide_row["context"].shape) == ((4, 128, 128, 3), (4, 96, 160, 3))
    background = ms.load_storybench(stories, task="story_gen", modalities=["episode"])[0]
    assert ("snow", "space")[background["episode"].theme] in background["background"]


def test_same_seed_gives_identical_dataset(stories, tmp_path):
    assert run_cli("data", "stories", tmp_path, "--stories", 40, "--seed", 1, "--workers", 3) is None
    assert read_directory_bytes(tmp_path) == read_directory_bytes(stories)
    rows = ms.load_storybench(tmp_path, task="story_gen", split="test", modalities=()).to_dict()
    content = repr([rows["id"], rows["texts"], rows["frames_per_text"]])
    # A new digest changes every user's benchmark: increment ENGINE_VERSION, and note it in the changelog.
    assert hashlib.sha256(content.encode()).hexdigest()[:12] == "2d62c6408dc9"


def test_stream_is_deterministic_and_excludes_held_out_levels(stories):
    first, second = (list(islice(ms.stream_storybench(seed=1, size=32), 5)) for _ in range(2))
    assert all(
        np.array_equal(first_row["target"], second_row["target"]) for first_row, second_row in zip(first, second)
    )
    assert ms.stream_storybench(size=32).features == ms.load_storybench(stories, size=32).features
    assert len({row["id"] for row in first} - set(ms.load_storybench(stories)["id"])) == 5


def test_load_dataset_verify_stats_and_export_accept_engine_stories(stories, tmp_path):
    raw_rows = datasets.load_dataset(str(stories), "mugen-story_gen", split="test")
    assert segment_story(ms.Episode.from_bytes(raw_rows[0]["state"]))[0].text == raw_rows[0]["json"]["texts"][0]
    assert "not StoryBench's data" in (stories / "README.md").read_text()
    assert run_cli("data", "verify", stories) is None
    assert run_cli("data", "stats", stories, "--out", tmp_path / "stats.html") is None
    assert "Diagnostic labels" in (tmp_path / "stats.html").read_text()
    assert run_cli("data", "export", stories, tmp_path / "out", "--split=test", "--format=shards") is None
    row, expected = (
        datasets.load_dataset(str(tmp_path / "out"), split="test")[0],
        ms.load_storybench(stories, split="test")[0],
    )
    video, fps, codecs = read_mp4(row["mp4"])
    assert (fps, "aac" in codecs, len(read_mp4(row["context.mp4"])[0])) == (8, True, 4)
    assert np.abs(video.astype(int) - expected["target"]).mean() < 4


def test_map_preserves_arrays_written_to_media_columns(stories):
    rows = ms.load_storybench(stories, size=32, modalities=["video"])
    assert np.array_equal(rows.map(lambda row: {"target": row["target"][:2]})[1]["target"], rows[1]["target"][:2])
