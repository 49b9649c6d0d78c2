"""A directory or zip file with macOS metadata gives the same result as one without."""

import shutil

import numpy as np
import pytest
from support import read_directory_bytes, run_cli
from support.media import APPLE_DOUBLE
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_task_files

import mugen_story as ms
from mugen_story.evaluation.samples import SampleDirectory
from mugen_story.file_names import is_macos_metadata


def add_macos_metadata(directory):
    for path in list(directory.rglob("*")):
        sidecar = path.with_name(f"._{path.name}")
        archived = directory / "__MACOSX" / sidecar.relative_to(directory)
        archived.parent.mkdir(parents=True, exist_ok=True)
        for destination in (sidecar, archived):
            destination.write_bytes(APPLE_DOUBLE)
    (directory / ".DS_Store").write_bytes(APPLE_DOUBLE)
    return directory


def test_only_metadata_names_match():
    metadata = ["._a.mp4", "a/._b", "__MACOSX/a/b.mp4", "a/.DS_Store", ".Trashes/501/a.mp4", "Icon\r"]
    others = ["a._b.mp4", "_a.mp4", "./a.mp4", "../a.mp4", "Icon", "macosx/a.mp4"]
    assert list(filter(is_macos_metadata, metadata + others)) == metadata


@pytest.mark.parametrize("is_zip", [False, True])
def test_stories_import_load_and_verify(is_zip, tmp_path):
    write_task_files(tmp_path / "source/oops-valid", [create_annotation("a", "fall", [(0, 2)])])
    write_indexed_video(tmp_path / "videos/fall.mp4", create_timestamps(8, 2), 48, 80)
    command = "data", "import-storybench", "--videos", tmp_path / "videos"
    assert run_cli(*command, tmp_path / "source", tmp_path / "expected") is None

    source = add_macos_metadata(tmp_path / "source")
    add_macos_metadata(tmp_path / "videos")
    write_indexed_video(tmp_path / "videos/.Trashes/501/fall.mp4", create_timestamps(8, 1), 48, 80)
    source = shutil.make_archive(source, "zip", source) if is_zip else source
    (output_directory := tmp_path / "actual").mkdir()
    (output_directory / "._.DS_Store").touch()
    assert run_cli(*command, source, output_directory) is None
    assert read_directory_bytes(output_directory) == read_directory_bytes(tmp_path / "expected") | {"._.DS_Store": b""}

    add_macos_metadata(output_directory)
    assert run_cli("data", "verify", output_directory) is None
    assert [row["target"].shape for row in ms.load_storybench(output_directory)] == [(12, 48, 80, 3)]


def test_clips_load_verify_and_publish(dataset, tmp_path):
    directory = add_macos_metadata(shutil.copytree(dataset, tmp_path / "clips"))
    assert run_cli("data", "verify", directory) is None
    assert list(ms.load_mugen(directory, modalities=())["id"]) == list(ms.load_mugen(dataset, modalities=())["id"])
    ms.publish_dataset(directory, "me/clips", out=tmp_path / "published")
    assert read_directory_bytes(tmp_path / "published").keys() == read_directory_bytes(dataset).keys()


def test_release_imports(release, tmp_path):
    assert run_cli("data", "import-mugen", release, tmp_path / "expected") is None
    archive = shutil.make_archive(tmp_path / "coinrun", "zip", add_macos_metadata(release.parent))
    assert run_cli("data", "import-mugen", archive, tmp_path / "actual") is None
    shards = [
        {path.name: path.read_bytes() for path in tmp_path.glob(f"{name}/*.tar")} for name in ("expected", "actual")
    ]
    assert shards[0] and shards[0] == shards[1]


def test_samples_are_found_once(tmp_path):
    (tmp_path / ".AppleDouble").mkdir()
    for path in (tmp_path / "a.0.npy", tmp_path / ".AppleDouble/a.0.npy"):
        np.save(path, np.zeros((1, 16, 16, 3), np.uint8))
    samples = SampleDirectory(add_macos_metadata(tmp_path), ["a"], "video")
    assert (samples.files, samples.unmatched_files) == ({"a": {0: tmp_path / "a.0.npy"}}, [])
