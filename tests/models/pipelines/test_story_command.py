"""The `story` command and its YAML files."""

import av
import numpy as np
import pytest
from support import kill_when, read_directory_bytes, read_mp4, run_cli
from support.stories import create_timestamps, write_indexed_video

import mugen_story as ms
from mugen_story.hub_datasets.stories.story_file import read_story_file
from mugen_story.video_files import read_video

STORY_YAML = r"""background: snow
sentences:
  - text: Mugen walks {left}, then \N stops é
    seconds: 2
  - Mugen jumps: 0.5
"""


def test_story_command_writes_an_mp4_with_subtitles(story_models, tmp_path):
    write_indexed_video(tmp_path / "clip.mp4", create_timestamps(30, 1))
    (tmp_path / "story.yaml").write_text(STORY_YAML + "opening: clip.mp4")
    command = "story", tmp_path / "story.yaml", "--model", story_models["cvivit"], "--out"
    assert run_cli(*command, tmp_path / "story.mp4") is None
    frames, fps, codecs = read_mp4(tmp_path / "story.mp4")
    assert (frames.shape, fps, codecs) == ((20, 32, 48, 3), 8, {"h264", "yuv420p", "mov_text"})
    with av.open(tmp_path / "story.mp4") as container:
        packets = [packet for packet in container.demux(subtitles=0) if packet.size > 2]
        cues = [
            (bytes(packet)[2:].decode(), packet.pts * packet.time_base, packet.duration * packet.time_base)
            for packet in packets
        ]
    assert cues == [("Mugen walks {left}, then \\N stops é", 0, 2), ("Mugen jumps", 2, 0.5)]
    assert "exists" in run_cli(*command, tmp_path / "story.mp4")
    assert run_cli(*command, tmp_path / "burnt.mp4", "--burn-subtitles") is None
    strips = read_mp4(tmp_path / "burnt.mp4")[0][:, 352:].astype(int)
    assert np.abs(strips[15] - strips[0]).mean() < 1 < np.abs(strips[16] - strips[0]).mean()


@pytest.mark.parametrize(
    "content",
    [
        "\ufeffBackground: snow\r\nSENTENCES:\r\n- Text: One\r\n  Duration: 2s\r\n\r\n- {text: 'No', seconds: '2,5'}",
        "background: snow\nopening:\nstory:\n- One: 00:02\n- No: 2.5 seconds",
    ],
)
def test_story_file_accepts_informal_syntax(content, tmp_path):
    (tmp_path / "story.yaml").write_text(content, newline="")
    assert read_story_file(tmp_path / "story.yaml") == (["One", "No"], [2, 2.5], "snow", None)


def test_frame_rounding_error_does_not_accumulate(tmp_path):
    (tmp_path / "story.yaml").write_text("- Step: 0.3\n" * 10 + "- Blink: 0.01")
    counts = read_story_file(tmp_path / "story.yaml").get_frames_per_text(8)
    assert (sum(counts[:10]), counts[10]) == (24, 1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "no list of sentences"),
        ("sentences: []", "no list of sentences"),
        ("- Mugen jumps: 0s", "Sentence 1 of story.yaml lasts 0 seconds"),
        ("- Mugen jumps", "lacks its text or its seconds"),
        ("- text: a\n  seconds: 1\n  text: b\n  seconds: 1", "a key twice"),
        ("- {text: Mugen runs, then jumps, seconds: 1}", "unknown key 'then jumps'"),
        (STORY_YAML + "backgrund: space", "unknown key 'backgrund'"),
        (STORY_YAML + "opening: story.yaml", "story.yaml is not a readable video"),
        (STORY_YAML + "opening: absent.mp4", "There is no file"),
    ],
)
def test_story_command_rejects_invalid_files(content, message, story_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "story.yaml").write_text(content)
    assert message in run_cli("story", "story.yaml", "--model", story_models["cvivit"], "--out", "story.mp4")
    assert [path.name for path in tmp_path.iterdir()] == ["story.yaml"]


def test_story_command_samples_a_split_and_resumes_after_a_kill(stories, story_models, tmp_path):
    def build_command(name):
        return (
            "story",
            stories,
            "--model",
            story_models["cvivit"],
            "--task=action_exe",
            "--samples=2",
            "--out",
            tmp_path / name,
        )

    kill_when(lambda: any(tmp_path.glob("resumed/*.mp4")), *build_command("resumed"))
    assert run_cli(*build_command("resumed")) is run_cli(*build_command("unbroken")) is None
    assert read_directory_bytes(tmp_path / "resumed") == read_directory_bytes(tmp_path / "unbroken")
    for row in ms.load_storybench(stories, task="action_exe", modalities=()):
        assert len(read_video(tmp_path / f"resumed/{row['id']}.1.mp4", 999)) == row["frames_per_text"][0]
    assert "another model, dataset or setting" in run_cli(*build_command("resumed"), "--steps=2")
