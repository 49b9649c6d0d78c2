"""Tests of the demo that need no browser."""

import json
import re
import shutil
import socket
import sys
from configparser import ConfigParser

import httpx
import pytest
from support import ROOT, read_json, run_cli
from support.apps import MARKUP, run_server

from mugen_story import MugenStoryError
from mugen_story.evaluation.search import Hit
from mugen_story.media import encode_mp4
from mugen_story.spaces.demo import results_tab, story_tab
from mugen_story.spaces.demo.handlers import validate_input
from mugen_story.spaces.demo.outputs import render_template

DEMO_DIRECTORY = ROOT / "spaces/demo"


def test_app_py_starts_and_serves_only_cached_outputs(tmp_path):
    (shared_directory := tmp_path / "gradio").mkdir()  # the default upload directory of other Gradio apps
    for path in (private_paths := [tmp_path / "notes.txt", shared_directory / "upload.txt"]):
        path.write_text("private")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
    command = sys.executable, DEMO_DIRECTORY / "app.py"
    with run_server(command=command, cwd=tmp_path, TMPDIR=str(tmp_path), GRADIO_SERVER_PORT=port) as (url, _):
        config = httpx.get(f"{url}/config").json()
        tabs = {component["props"]["label"] for component in config["components"] if component["type"] == "tabitem"}
        assert tabs >= {"Generate", "Story", "Search", "Explore", "Results"} and not config["analytics_enabled"]
        (cache_directory,) = tmp_path.glob("mugen-story-demo-*")
        assert httpx.get(f"{url}/gradio_api/file={next(cache_directory.rglob('*.mp4'))}").status_code == 200
        for path in (*private_paths, DEMO_DIRECTORY / "app.py"):
            assert httpx.get(f"{url}/gradio_api/file={path}").status_code == 403
        assert "its own outputs" in httpx.get(f"{url}/gradio_api/file={url}/config").text
    assert not cache_directory.exists()


def test_space_requirements_are_subset_of_package_requirements():
    (setup := ConfigParser()).read(ROOT / "setup.cfg")
    declared = setup["options"]["install_requires"] + setup["options.extras_require"]["demo"]
    assert set((DEMO_DIRECTORY / "requirements.txt").read_text().split()) <= set(declared.split())


def test_invalid_options_fail_before_serving(tmp_path, stories, monkeypatch):
    monkeypatch.setattr("os.environ", {})
    monkeypatch.setattr("signal.signal", lambda *_: None)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        assert "Choose another --port" in run_cli("demo", "--port", listener.getsockname()[1])
    assert "holds stories" in run_cli("demo", "--data", stories)
    assert "There is no file" in run_cli("demo", "--report", tmp_path / "report.json")
    assert "is not a generator" in run_cli("demo", "--model", tmp_path)


def test_story_rows_are_normalized_and_validated():
    script = story_tab.parse_story_rows([[" Mugen  walks ", "1,5 s"], ["", ""], [None, None], ["Mugen jumps", 2]])
    assert (script.texts, script.seconds) == (["Mugen walks", "Mugen jumps"], [1.5, 2])
    for rows, message in (
        ([["", ""]], "story is empty"),
        ([["Mugen walks", ""]], "Row 1 requires a sentence and a positive duration"),
        ([["", ""], ["Mugen walks", 0]], "Row 2 requires a sentence and a positive duration"),
        ([["Mugen walks", "-1"]], "has the time"),
        ([["Mugen walks", 61]], "limit of 60 s"),
    ):
        with pytest.raises(MugenStoryError, match=message):
            story_tab.parse_story_rows(rows)


def test_invalid_uploads_are_rejected(tmp_path, clips):
    (tmp_path / "notes.mp4").write_text("no video")
    (tmp_path / "long.mp4").write_bytes(encode_mp4(clips[0].render(32, 61), 1))
    for modality, name, message in (
        ("video", "notes.mp4", "not a readable video"),
        ("video", "long.mp4", "limit of 60 s"),
        ("audio", "long.mp4", "has no sound"),
    ):
        with pytest.raises(MugenStoryError, match=message):
            validate_input(modality, str(tmp_path / name))


def test_search_hit_caption_is_escaped():
    html = render_template("hits.html", hits=[(Hit(1, "id", "test", MARKUP, 0), "clip.mp4")])
    assert "&lt;b&gt;bold" in html and "<b>" not in html


def test_only_comparable_reports_are_grouped(tmp_path):
    report = read_json(bundled_path := min(DEMO_DIRECTORY.glob("reports/*.json")))
    copy_path = shutil.copy(bundled_path, tmp_path / "same.json")
    (tmp_path / "other.json").write_text(json.dumps(report | {"about": report["about"] | {"ids": "others"}}))
    (tmp_path / "invalid.json").write_text(json.dumps(report | {"about": None}))
    (tmp_path / "newer.json").write_text(json.dumps(report | {"version": 2}))
    html = results_tab.render_reports(
        [bundled_path, copy_path, *(tmp_path / f"{name}.json" for name in ("other", "invalid", "newer"))]
    )
    assert html.count("<table>") == 2 and "(same.json)" in html and str(tmp_path) not in html
    assert re.findall(r'role="alert">([\w. ]+)', html) == [
        "invalid.json is not a valid report. Use the JSON file that ",
        "newer.json has format 2",
    ]
