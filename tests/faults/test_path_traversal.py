"""Path traversal: names inside an archive or a dataset never determine where a file is written."""

import json
import re
import zipfile

import pytest
from support import read_json, run_cli
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_json

import mugen_story as ms

INDEX_PATH = "coinrun_dataset_jsons/release/train.json"


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    """A directory deep enough that every traversal name still resolves within `tmp_path`."""
    (directory := tmp_path / "a/b/c/d/e").mkdir(parents=True)
    monkeypatch.chdir(directory)
    return directory


@pytest.fixture
def traversal_names(tmp_path):
    return ["../escaped", "../../../escaped", "x/../../escaped", f"{tmp_path}/escaped", "..\\..\\escaped", "..", "."]


@pytest.fixture
def run_data_command(tmp_path):
    """Run a `data` command, and check that it writes only to its output directory and uses no traversal name."""

    def snapshot_other_files(output_directory):
        return {
            path: path.is_dir() or path.read_bytes()
            for path in tmp_path.rglob("*")
            if not path.is_relative_to(output_directory)
        }

    def run_data_command(command, *inputs, output_directory, options=()):
        before = snapshot_other_files(output_directory)
        error = run_cli("data", command, *inputs, output_directory, *options)
        assert snapshot_other_files(output_directory) == before
        assert not list(output_directory.rglob("*escaped*"))
        return error

    return run_data_command


def write_zip(path, files):
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in files.items():
            archive.writestr(name, content if isinstance(content, str) else json.dumps(content))
    return path


@pytest.fixture
def game_json():
    return ms.Episode.from_actions(ms.Level.from_seed(0), [1] * 5).to_json()


@pytest.mark.parametrize("root", ["coinrun/", "../../escaped/"])
def test_release_ids_and_members_do_not_affect_output_paths(
    root, working_directory, traversal_names, game_json, run_data_command
):
    entries = [{"video": {"id": name, "json_file": "a/clip.json"}, "annotations": []} for name in traversal_names]
    files = {root + INDEX_PATH: {"data": entries}, root + "a/clip.json": game_json} | dict.fromkeys(
        traversal_names, "x"
    )
    assert (
        run_data_command(
            "import-mugen",
            write_zip(working_directory / "coinrun.zip", files),
            output_directory=working_directory / "clips",
        )
        is None
    )
    assert list(ms.load_mugen(working_directory / "clips", modalities="text")["id"]) == traversal_names

    (working_directory / "a.jsonl").write_text(
        "\n".join(json.dumps({"id": name, "text": name}) for name in traversal_names)
    )
    assert (
        run_data_command(
            "attach-captions",
            working_directory / "clips",
            working_directory / "a.jsonl",
            output_directory=working_directory / "captioned",
        )
        is None
    )
    for export_format in ("folder", "shards"):
        options = "--format", export_format, "--size", 32, "--art", "builtin"
        assert (
            run_data_command(
                "export",
                working_directory / "captioned",
                output_directory=working_directory / export_format,
                options=options,
            )
            is None
        )


@pytest.mark.parametrize("name", ["../clip.json", "{work}/clip.json"])
def test_index_cannot_reference_a_file_outside_its_release(name, working_directory, game_json, run_data_command):
    (working_directory / "clip.json").write_text(game_json)
    entry = {"video": {"id": "a", "json_file": name.format(work=working_directory)}, "annotations": []}
    write_json(working_directory / "coinrun" / INDEX_PATH, {"data": [entry]})
    assert "is missing" in run_data_command(
        "import-mugen", working_directory / "coinrun", output_directory=working_directory / "clips"
    )


def test_story_ids_videos_and_members_do_not_affect_output_paths(working_directory, traversal_names, run_data_command):
    write_indexed_video(working_directory / "videos/x/escaped.mp4", create_timestamps(8, 2), 32, 32)
    write_indexed_video(working_directory / "escaped.mp4", create_timestamps(8, 2), 32, 32)
    stories = [create_annotation(name, name, [(0, 2)]) for name in [*traversal_names, "x/escaped"]]
    archive = write_zip(
        working_directory / "data.zip", {"../../escaped/oops-valid.json": stories} | dict.fromkeys(traversal_names, "x")
    )
    assert (
        run_data_command(
            "import-storybench",
            archive,
            output_directory=working_directory / "stories",
            options=("--videos", working_directory / "videos"),
        )
        is None
    )
    rows = ms.load_storybench(working_directory / "stories", modalities=())
    assert [row["id"] for row in rows if row["has_video"]] == ["x/escaped"]
    for export_format in ("folder", "shards"):
        assert (
            run_data_command(
                "export",
                working_directory / "stories",
                output_directory=working_directory / export_format,
                options=("--format", export_format),
            )
            is None
        )


@pytest.mark.parametrize(("column", "options"), [("../escaped", ()), ("", ("--name", "../escaped"))])
def test_traversal_in_custom_story_split_or_name_is_rejected(column, options, working_directory, run_data_command):
    (working_directory / "mine.csv").write_text(f"video,text,start,end,split\nv,It sits.,0,2,{column}\n")
    assert "'../escaped'" in run_data_command(
        "import-storybench",
        working_directory / "mine.csv",
        output_directory=working_directory / "stories",
        options=options,
    )


@pytest.mark.parametrize("field", ["name", "split"])
def test_traversal_in_manifest_shard_entry_is_rejected(field, working_directory, run_data_command):
    assert run_data_command("play", output_directory=working_directory / "clips", options=("--clips", 3)) is None
    manifest = read_json(working_directory / "clips/manifest.json")
    manifest["shards"][0][field] = "../escaped"
    write_json(working_directory / "clips/manifest.json", manifest)
    for export_format in ("folder", "shards"):
        error = run_data_command(
            "export",
            working_directory / "clips",
            output_directory=working_directory / export_format,
            options=("--format", export_format, "--split", "../escaped"),
        )
        assert re.search("Unknown split|is corrupted", error)
