"""Importing custom stories from CSV and JSON Lines files."""

import json
import re

import pytest
from support import run_cli
from support.stories import create_timestamps, write_indexed_video

import mugen_story as ms
from mugen_story.hub_datasets.stories.custom_stories import read_custom_stories

CANONICAL_CSV = 'video,text,start,end\na.mp4,A dog sits.,0,1.5\na.mp4,"It barks, twice.",1.5,61\n'
SENTENCES = [
    {"text": "A dog sits.", "start": 0, "end": 1.5},
    {"text": "It barks, twice.", "start": "1,5", "end": "1:01"},
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "a.csv",
            "\ufeffMy stories\r\n\r\nVideo;Sentence;Start Time;END\r\na.mp4;A dog sits.;0;1,5\r\n;;;\r\n"
            "a.mp4;It barks, twice.;1,5;61,0\r\n",
        ),
        (
            "a.tsv",
            "end\tstart\ttext\tfile\n01:01\t00:01.5\tIt barks, twice.\ta.mp4\n0:00:01,500\t0s\t A dog  sits.\ta.mp4",
        ),
        ("a.jsonl", "\n\n".join(json.dumps({"Video": "a.mp4", **sentence}) for sentence in SENTENCES)),
        ("a.jsonl", json.dumps({"video": "a.mp4", "sentences": SENTENCES})),
    ],
)
def test_format_variants_parse_to_the_same_story(name, content, tmp_path):
    (tmp_path / "clean.csv").write_text(CANONICAL_CSV)
    (tmp_path / name).write_text(content, newline="")
    ((split, story),) = read_custom_stories(tmp_path / name, "test")
    assert [(split, story)] == list(read_custom_stories(tmp_path / "clean.csv", "test"))
    assert story.times == [(0, 1.5), (1.5, 61)]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (
            "dog,a,One.,0,2\ndog,a,Two.,1.9,3",
            "Line 3 of .*, in the story 'dog', starts at 1.9 s, and so overlaps line 2",
        ),
        ("dog,a,One.,2,1", "Line 2 of .*, in the story 'dog', starts at 2 s and ends at 1 s"),
        (
            "dog,a,One.,0,2\ndog,a,Two.,4.5,6",
            "Sentence 2 of the story 'dog' starts at 4.5 s, and the video ends at 4 s",
        ),
        ("dog,a,One.,0,2\ndog,b,Two.,2,3", "Line 3 .* repeats the id 'dog' of line 2, with another video"),
        ("dog,a,One.,0,2\nDog,a,Two.,2,3", "Use one spelling"),
        ("dog,a,One.,0,0.4", "'dog' lasts no longer than the 0.5 s"),
        ("dog,a,One.,soon,2", "Line 2 .* has the time 'soon'"),
        ("dog,a,One.,-1,2", "has the time '-1'"),
        ("dog,a,One.,0,99999", "over the limit of an hour"),
        ("dog,a,,0,2", "has no text"),
        ("dog,a,One.,0,1,5", "Quote times that contain a comma"),
        ("", "has no stories"),
    ],
)
def test_invalid_story_error_names_its_location(rows, message, tmp_path):
    write_indexed_video(tmp_path / "videos/a.mp4", create_timestamps(8, 4), 32, 32)
    (tmp_path / "custom.csv").write_text(f"story,video,text,start,end,background\n{rows}\n")
    error = run_cli(
        "data", "import-storybench", tmp_path / "custom.csv", tmp_path / "out", "--videos", tmp_path / "videos"
    )
    assert re.search(message, error), error
    assert not (tmp_path / "out").exists()


def test_video_names_are_unicode_normalized(tmp_path):
    (tmp_path / "a.csv").write_text("video,text,start,end\ncaf\u00e9,One.\0,0,1\ncafe\u0301,Two.,1,2", "utf-8")
    ((_, story),) = read_custom_stories(tmp_path / "a.csv", "test")
    assert (story.video, story.texts) == ("caf\u00e9", ["One.", "Two."])


def test_duplicate_id_of_a_complete_story_raises(tmp_path):
    (tmp_path / "a.jsonl").write_text(2 * (json.dumps({"id": 1, "video": "a", "sentences": SENTENCES}) + "\n"))
    assert "repeats the id '1' of line 1" in run_cli(
        "data", "import-storybench", tmp_path / "a.jsonl", tmp_path / "out"
    )


def test_import_preserves_splits_and_labels_and_truncates_to_the_video(tmp_path):
    write_indexed_video(tmp_path / "videos/A.MP4", create_timestamps(8, 4), 32, 32)
    rows = "one,a,Brief.,0,1,A lawn.,Train,pan; people\none,a,Long after.,3,9,,,\ntwo,a,Other.,1,2,,val,"
    (tmp_path / "custom.csv").write_text(f"story,video,text,start,end,background,split,labels\n{rows}")
    command = "data", "import-storybench", tmp_path / "custom.csv", tmp_path / "out", "--videos", tmp_path / "videos"
    assert run_cli(*command, "--name", "garden") is None
    (row,) = ms.load_storybench(tmp_path / "out", "garden", "story_gen", "train")
    assert (row["frames_per_text"], row["background"], row["labels"]) == ([8, 8], "A lawn.", [["pan", "people"], []])
    assert list(ms.load_storybench(tmp_path / "out")["id"]) == ["two"]
    assert "Google" not in (tmp_path / "out/README.md").read_text()
