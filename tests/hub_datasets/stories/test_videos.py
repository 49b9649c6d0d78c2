"""Finding and preparing source videos, and reading each task's context and target from them."""

import json
import random
import shutil
from bisect import bisect_left
from fractions import Fraction
from itertools import accumulate
from pathlib import Path
from unittest.mock import Mock

import datasets
import numpy as np
import pytest
from PIL import Image
from support import kill_when, read_directory_bytes, read_json, read_mp4, run_cli
from support.media import encode_hdr_frame, write_media
from support.stories import (
    create_annotation,
    create_indexed_frame,
    create_timestamps,
    read_frame_indices,
    write_indexed_video,
    write_json,
    write_task_files,
)

import mugen_story as ms
from mugen_story.hub_datasets.stories import prepared_videos
from mugen_story.hub_datasets.stories.importing import import_storybench
from mugen_story.hub_datasets.stories.stats_page import write_story_stats

_rng = random.Random(0)
VIDEOS = {
    "24 fps (Ep. 6)": (create_timestamps(24, 7), {}),
    "-ntsc": (create_timestamps(Fraction(30000, 1001), 7), {}),
    "variable": ([Fraction(ticks, 200) for ticks in accumulate(_rng.choices([3, 7, 11, 60], k=90), initial=0)], {}),
    "rotated": (create_timestamps(24, 7), {"rotation": 90}),
    "upside down": (create_timestamps(5, 7), {"rotation": 180}),
    "odd.avi": (create_timestamps(24, 7), {"height": 117, "width": 195}),
}
TIMES = [(1.0, 3.0), (3.5, 4.25), (4.25, 6.0)]  # frames 8 to 24, 28 to 34, and 34 to 48
FRAMES = {
    "story_gen": [(None, [*range(8, 24), *range(28, 48)])],
    "story_cont": [(12, [*range(12, 24), *range(28, 48)])],
    "action_exe": [(8, range(8, 24)), (24, range(28, 34)), (34, range(34, 48))],
}


@pytest.fixture(scope="module")
def videos(tmp_path_factory):
    directory = tmp_path_factory.mktemp("videos")
    for index, (name, (times, options)) in enumerate(VIDEOS.items()):
        write_indexed_video(directory / f"part {index % 2}/deep/{name}.mp4", times, **options)
    return directory


@pytest.fixture(scope="module", params=["task files", "raw annotations", "custom stories"])
def imported(request, videos, tmp_path_factory):
    directory, stories = tmp_path_factory.mktemp("stories"), [create_annotation(name, name, TIMES) for name in VIDEOS]
    if request.param == "task files":
        write_task_files(input_path := directory / "oops-valid", stories)
    elif request.param == "raw annotations":
        input_path = write_json(directory / "oops-valid.json", stories)
    else:
        rows = [f"{name},It acts.,{start},{end}" for name in VIDEOS for start, end in TIMES]
        (input_path := directory / "custom.csv").write_text("\n".join(["video,text,start,end", *rows]))
    assert run_cli("data", "import-storybench", input_path, directory / "out", "--videos", videos) is None
    return directory / "out"


def get_source_frame_indices(name, indices):
    """Output frame k is the last source frame to start before (k + 0.5) / 8 s, as with FFmpeg's fps filter."""
    return [bisect_left(VIDEOS[name][0], Fraction(2 * index + 1, 16)) - 1 for index in indices]


@pytest.mark.parametrize("task", FRAMES)
def test_context_and_target_have_the_expected_frames(task, imported):
    expected = [(name, *frames) for name in VIDEOS for frames in FRAMES[task]]
    for row, (name, context, target) in zip(ms.load_storybench(imported, task=task), expected, strict=True):
        assert read_frame_indices(row["target"]) == get_source_frame_indices(name, target), name
        assert row["target"].shape == (
            sum(row["frames_per_text"]),
            *((117, 195) if name == "odd.avi" else (120, 200)),
            3,
        )
        if context is None:
            assert row["context"] is None
        else:
            assert read_frame_indices(row["context"]) == get_source_frame_indices(name, range(context)), name
            assert row["context"].shape[1:] == (96, 160, 3)


@pytest.mark.parametrize("size", [(96, 160), (48, 80)])
def test_size_applies_to_context_and_target(size, imported):
    row = next(iter(ms.load_storybench(imported, size=size, streaming=True)))
    assert row["context"].shape[1:3] == row["target"].shape[1:3] == size
    assert read_frame_indices(row["target"]) == get_source_frame_indices(next(iter(VIDEOS)), FRAMES["story_cont"][0][1])


def test_missing_and_corrupted_videos_are_reported_without_affecting_others(videos, tmp_path, capsys):
    content = write_indexed_video(
        tmp_path / "v/good.mp4", create_timestamps(24, 7), options={"movflags": "faststart"}
    ).read_bytes()
    (tmp_path / "v/cut.mp4").write_bytes(content[: len(content) * 2 // 3])
    (tmp_path / "v/text.mp4").write_text("404 not found")
    (tmp_path / "v/empty.mp4").touch()
    write_indexed_video(tmp_path / "v/short.mp4", create_timestamps(24, 3))
    write_indexed_video(tmp_path / "v/a/twice.mp4", create_timestamps(24, 7))
    write_indexed_video(tmp_path / "v/b/twice.mp4", create_timestamps(25, 7))
    names = ["cut", "text", "good", "empty", "short", "twice", "absent"]
    write_task_files(tmp_path / "oops-test", [create_annotation(name, name, TIMES) for name in names])
    assert (
        run_cli("data", "import-storybench", tmp_path / "oops-test", tmp_path / "out", "--videos", tmp_path / "v")
        is None
    )

    output, (coverage,) = capsys.readouterr().out, read_json(tmp_path / "out/coverage.json")["splits"]
    assert "lacks 6 of 7 videos. Get them from https://oops.cs.columbia.edu" in output
    assert (coverage["prepared"], set(coverage["problems"])) == (1, set(names) - {"good"})
    assert "ends at 3 s" in coverage["problems"]["short"]
    assert str(tmp_path) not in json.dumps(coverage)
    rows = ms.load_storybench(tmp_path / "out", split="test")
    assert [(row["id"], row["has_video"], row["target"] is not None) for row in rows] == [
        (name, name == "good", name == "good") for name in names
    ]
    assert len([path for path in (tmp_path / "out/videos").rglob("*") if path.is_file()]) == 2


def test_killed_import_resumes_to_identical_bytes(videos, tmp_path):
    write_task_files(tmp_path / "uvo-test", [create_annotation(name, name, TIMES) for name in VIDEOS])

    def create_command(name, workers):
        return (
            "data",
            "import-storybench",
            tmp_path / "uvo-test",
            tmp_path / name,
            "--videos",
            videos,
            f"--workers={workers}",
        )

    kill_when(lambda: len(list(tmp_path.glob("resumed/.partial/videos/*/*"))) > 2, *create_command("resumed", 1))
    assert run_cli(*create_command("resumed", 1)) is None
    assert run_cli(*create_command("uninterrupted", 3)) is None
    assert read_directory_bytes(tmp_path / "resumed") == read_directory_bytes(tmp_path / "uninterrupted")


def test_modified_video_fails_checksum(videos, tmp_path):
    write_task_files(tmp_path / "uvo-valid", [create_annotation("a", "rotated", TIMES)])
    import_storybench([tmp_path / "uvo-valid"], tmp_path / "out", videos)
    assert run_cli("data", "verify", tmp_path / "out") is None
    (path,) = (tmp_path / "out").rglob("*.full.mp4")
    path.write_bytes(path.read_bytes()[:-100])
    assert "wrong checksum" in run_cli("data", "verify", tmp_path / "out")
    with pytest.raises(ms.MugenStoryError, match="wrong checksum"):
        ms.load_storybench(tmp_path / "out")[0]


def test_stats_and_export_work_on_real_stories(imported, tmp_path):
    table = write_story_stats(imported, tmp_path / "stats.html")
    assert [row[1:] for row in table if row[1] == "story_gen"] == [("story_gen", "validation", 6, 6, 18, 6 * 36, 6)]
    assert run_cli("data", "export", imported, tmp_path / "files", "--task", "action_exe") is None
    row = datasets.load_dataset(str(tmp_path / "files"), split="validation")[1]
    name = next(iter(VIDEOS))
    assert read_frame_indices(read_mp4(Path(row["video"]["path"]))[0]) == get_source_frame_indices(name, range(28, 34))
    assert read_frame_indices(read_mp4(Path(row["context"]["path"]))[0]) == get_source_frame_indices(name, range(24))


def test_prepared_videos_match_the_published_mp4s(reference, tmp_path):
    paths = sorted((reference / "published").glob("*.mp4"))
    lines = [json.dumps({"video": path.name, "text": "Mugen plays.", "start": 0, "end": 3}) for path in paths]
    (tmp_path / "custom.jsonl").write_text("\n".join(lines))
    import_storybench([tmp_path / "custom.jsonl"], tmp_path / "out", reference / "published")
    for path, row in zip(paths, ms.load_storybench(tmp_path / "out", task="story_gen"), strict=True):
        frames, fps, _ = read_mp4(path)
        expected = frames[np.ceil((np.arange(24) + 0.5) * fps / 8 - 1e-6).astype(int) - 1]
        assert np.abs(row["target"].astype(int) - expected).mean() < 1.5


def import_custom_stories(directory, time_ranges, video="a", **options):
    rows = [f"s{start},{video},It acts.,{start},{end}" for start, end in time_ranges]
    (directory / "custom.csv").write_text("\n".join(["story,video,text,start,end", *rows]))
    return import_storybench([directory / "custom.csv"], directory / "out", directory / "videos", **options)


def test_only_custom_stories_apply_pixel_aspect_and_tone_mapping(tmp_path):
    def configure_stream(stream):
        stream.codec_context.sample_aspect_ratio = Fraction(2)

    frames = [encode_hdr_frame((60, 200, 60), "hlg") for _ in range(16)]
    path = write_media(tmp_path / "videos/a.mov", frames, "libx265", fps=8, configure=configure_stream)
    custom = ms.load_storybench(import_custom_stories(tmp_path, [(0, 2)]), task="story_gen")[0]["target"]
    assert custom.shape == (16, 64, 128, 3) and np.abs(custom.astype(int) - (60, 200, 60)).max() < 10

    annotations = write_json(tmp_path / "didemo-valid.json", [create_annotation("a", "a", [(0, 2)])])
    benchmark = ms.load_storybench(import_storybench([annotations], tmp_path / "didemo", path.parent), task="story_gen")
    assert np.abs(benchmark[0]["target"].astype(int) - read_mp4(path)[0]).max() < 4


def test_a_story_beyond_the_end_of_its_video_stays_in_the_split(tmp_path):
    options = {"movflags": "frag_every_frame+empty_moov"}
    content = write_indexed_video(
        tmp_path / "videos/complete.mp4", create_timestamps(8, 4), options=options
    ).read_bytes()
    boundary = content.index(b"moof", len(content) // 2) - 4
    (tmp_path / "videos/boundary.mp4").write_bytes(content[:boundary])
    (tmp_path / "videos/late.mp4").write_bytes(content[: content.rindex(b"mdat") + 6])
    stories = [create_annotation(name, name, [(0, 3), (3, 4)]) for name in ("complete", "boundary", "late")]
    import_storybench([write_json(tmp_path / "oops-valid.json", stories)], tmp_path / "out", tmp_path / "videos")
    rows = ms.load_storybench(tmp_path / "out", task="story_gen")
    assert [(row["has_video"], row["frames_per_text"]) for row in rows] == [(True, [24, 8]), *[(False, [24, 8])] * 2]
    problems = read_json(tmp_path / "out/coverage.json")["splits"][0]["problems"]
    assert "ends at" in problems["boundary"] and "truncated" in problems["late"]


def test_frame_directory_requires_directory_fps(tmp_path):
    (tmp_path / "videos/a").mkdir(parents=True)
    for index in range(32):
        Image.fromarray(create_indexed_frame(index)).save(tmp_path / f"videos/a/{index}.png")
    import_custom_stories(tmp_path, [(0, 2)])
    assert "--directory-fps" in read_json(tmp_path / "out/coverage.json")["splits"][0]["problems"]["a"]
    shutil.rmtree(tmp_path / "out")
    arguments = tmp_path / "custom.csv", tmp_path / "out", "--videos", tmp_path / "videos", "--directory-fps", 16
    assert run_cli("data", "import-storybench", *arguments) is None
    assert read_frame_indices(ms.load_storybench(tmp_path / "out", task="story_gen")[0]["target"]) == list(
        range(0, 32, 2)
    )


def test_cost_per_row_is_independent_of_video_length(tmp_path, monkeypatch):
    write_indexed_video(tmp_path / "videos/a.mp4", create_timestamps(8, 40), 96, 160)
    dataset = import_custom_stories(tmp_path, [(start, start + 2) for start in (2, 20, 38)])
    read_file = Mock(wraps=prepared_videos.read_video_file)
    monkeypatch.setattr(prepared_videos, "read_video_file", read_file)
    rows = list(ms.load_storybench(dataset))
    assert [read_frame_indices(row["context"]) for row in rows] == [[*range(20)], [*range(84, 164)], [*range(228, 308)]]
    assert read_frame_indices(rows[2]["target"]) == [*range(308, 320)]
    assert read_file.call_count == 2  # each variant's checksum is verified once

    (path,) = (tmp_path / "out").rglob("*.full.mp4")
    path.write_bytes(path.read_bytes()[::-1])
    with pytest.raises(ms.MugenStoryError, match="wrong checksum"):
        ms.load_storybench(dataset)[0]
