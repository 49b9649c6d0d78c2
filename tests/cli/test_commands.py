"""The CLI's imports, error reporting and `render` command."""

import shutil
import subprocess
import sys

import numpy as np
import pytest
from support import COMMAND, read_directory_bytes, read_mp4, run_cli

import mugen_story as ms
from mugen_story.media import decode_audio


def test_help_imports_no_heavy_dependency():
    script = (
        "import sys; from mugen_story.cli.main import app; app(['--help'], standalone_mode=False); print(*sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    help_text, module_names = output.rstrip().rsplit("\n", 1)
    assert "quickstart" in help_text and "typer" in module_names.split()
    assert not {"torch", "numpy", "numba", "datasets", "transformers", "av"} & set(module_names.split())


def test_every_public_name_loads():
    assert all(getattr(ms, name) is not None for name in ms.__all__)


def test_render_writes_video_maps_and_audio(clips, tmp_path, capsys):
    clips[0].to_json(episode_path := tmp_path / "game.json")
    assert run_cli("render", episode_path, "--out", tmp_path / "a.mp4", "--size", 101) is None
    assert capsys.readouterr().out.strip() == clips[0].describe()
    frames, fps, codecs = read_mp4(tmp_path / "a.mp4")
    assert (fps, codecs) == (30, {"h264", "yuv420p", "aac"})
    assert np.abs(frames[:, :101, :101].astype(int) - clips[0].render(101)).mean() < 5

    assert run_cli("render", episode_path, "--out", tmp_path / "a.mp4", "--map", "--frames", 32, "--overwrite") is None
    frames, fps, _ = read_mp4(tmp_path / "a.mp4")
    assert fps == 10 and np.abs(frames.astype(int) - ms.colour_map(clips[0].semantic_map(256, 32))).mean() < 3

    assert run_cli("render", episode_path, "--out", tmp_path / "a.wav", "--tracks", "effects") is None
    assert np.allclose(
        decode_audio((tmp_path / "a.wav").read_bytes(), "a"), clips[0].sound(tracks="effects"), atol=1e-4
    )


INVALID_COMMANDS = {
    "data import-mugen cut.zip out": "not a valid zip file",
    "data import-mugen nothing.zip out": "There is no file",
    "data play out --clips -5": "number of clips is -5",
    "data play out --clips 3 --levels 3": "Choose one",
    "data play out --player colector": "Unknown player 'colector'",
    "data play out --art ofcial": "Unknown art",
    "data play mine": "is not empty",
    "data verify mine": "has no manifest.json",
    "data export clips out --split dev": "Unknown split 'dev'",
    "data export clips out --frames 200": "number of frames",
    "data stats clips --out game.json": "exists",
    "data tokenize clips out --tokenizer mine": "not a video or audio tokenizer",
    "render game.json --out out.mp4 --size 5000": "from 32 to 1,400",
    "render game.json --out out.gif": "Choose from: .mp4, .wav",
    "render broken.json --out out.mp4": "'maze' is missing",
    "train generator-huge --data clips --output-dir out": "Unknown recipe",
    "train video-tokenizer-tiny --output-dir out": "requires a dataset",
    "train video-tokenizer-tiny --data clips --output-dir mine": "is not empty",
    "generate --model mine --out out.mp4 --text=": "prompt is empty",
    "generate --model mine --out out.mp4 --text hello": "not a generator",
    "quickstart --out mine": "is not empty",
}


@pytest.mark.parametrize("command", INVALID_COMMANDS)
def test_invalid_input_gives_one_line_error_and_modifies_no_file(
    command, clips, dataset, release, tmp_path, monkeypatch
):
    archive = shutil.make_archive(tmp_path / "whole", "zip", release)
    (directory := tmp_path / "work").mkdir()
    monkeypatch.chdir(directory)
    (directory / "cut.zip").write_bytes((tmp_path / archive).read_bytes()[:-100])
    (directory / "broken.json").write_text("{}")
    (directory / "mine").mkdir()
    (directory / "mine/notes.txt").write_text("precious")
    clips[0].to_json("game.json")
    shutil.copytree(dataset, "clips")
    before = read_directory_bytes(directory), sorted(directory.rglob("*"))
    message = run_cli(*command.split())
    assert INVALID_COMMANDS[command] in message and "\n" not in message
    assert (read_directory_bytes(directory), sorted(directory.rglob("*"))) == before


def test_the_installed_command_exits_with_one_line_and_no_traceback(tmp_path):
    result = subprocess.run([COMMAND, "data", "play", tmp_path, "--clips", "0"], capture_output=True, text=True)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1) and result.stderr.startswith("Error: ")
