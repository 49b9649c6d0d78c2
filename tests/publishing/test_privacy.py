"""No local path is stored in an imported dataset, or reaches a published file."""

import tarfile

import pytest
from support import read_directory_bytes, run_cli
from support.stories import create_timestamps, write_indexed_video

import mugen_story as ms
from mugen_story.hub_datasets.stories import importing
from mugen_story.privacy import redact_embedded_paths, redact_local_paths


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Resumed from /home/alice/runs/first.", "Resumed from first."),
        ("--data=/mnt/alice/clips --out ~/alice/out", "--data=clips --out out"),
        (r"Read C:\Users\Alice Smith\a.mp4 and D:/alice/b.mp4", "Read a.mp4 and b.mp4"),
        (r"`\\server\alice\a.mp4`", "`a.mp4`"),
        ("![](/Users/alice/plot.png) file:///home/alice/a.mp4", "![](plot.png) a.mp4"),
    ],
)
def test_embedded_paths_are_shortened(text, expected):
    assert redact_embedded_paths(text) == expected


def test_urls_ids_and_patterns_are_kept():
    text = "https://arxiv.org/abs/1 hf://datasets/me/a [a](/datasets/me/a) me/a 1/2/3 test/*/*.mp4 </b> > /dev/null"
    assert redact_embedded_paths(text) == text


def test_relative_path_is_shortened_only_if_it_exists(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "alice/t5").mkdir(parents=True)
    assert redact_local_paths(["alice/t5", "google/t5", "..\\alice\\t5"]) == ["t5", "google/t5", "t5"]


def test_absolute_paths_in_custom_stories_are_not_stored(tmp_path, monkeypatch):
    paths = [tmp_path / "alice" / name / "dog.mp4" for name in ("first", "second", "missing")]
    for path in paths[:2]:
        write_indexed_video(path, create_timestamps(10, 2), 48, 80)
    (tmp_path / "mine.csv").write_text("video,text,start,end\n" + "".join(f"{path},A dog.,0,1\n" for path in paths))
    importing.import_storybench([tmp_path / "mine.csv"], tmp_path / "data", tmp_path / "alice")
    assert b"alice" not in b"".join(read_directory_bytes(tmp_path / "data").values())
    rows = ms.load_storybench(tmp_path / "data", task="story_gen")
    assert len(set(rows["id"])) == 3 and list(rows["has_video"]) == [True, True, False]

    monkeypatch.setattr(importing, "anonymize_path", str)  # as in version 0.2.0
    importing.import_storybench([tmp_path / "mine.csv"], tmp_path / "old")
    assert "has the local path" in run_cli("publish", "dataset", tmp_path / "old", "me/old", "--dry-run")


def test_absolute_tar_member_names_are_not_stored(tmp_path):
    write_indexed_video(tmp_path / "dog.mp4", create_timestamps(10, 3), 48, 80)
    with tarfile.open(tmp_path / "videos.tar", "w") as archive:
        archive.add(tmp_path / "dog.mp4", "/home/alice/dog.mp4")
    assert run_cli("data", "import-videos", tmp_path / "videos.tar", tmp_path / "data", "--size=32") is None
    stored_bytes = b"".join(read_directory_bytes(tmp_path / "data").values())
    assert b"dog" in stored_bytes and b"alice" not in stored_bytes
