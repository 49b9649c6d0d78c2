from pathlib import Path

import datasets
import numpy as np
import pytest
from PIL import Image
from support import kill_when, read_directory_bytes, read_mp4, run_cli

import mugen_story as ms
from mugen_story.hub_datasets.mugen.export import export_dataset
from mugen_story.hub_datasets.shards import file_export
from mugen_story.media import decode_audio


@pytest.mark.parametrize("streaming", [False, True])
@pytest.mark.parametrize("format", ["folder", "shards"])
def test_export_opens_with_load_dataset_and_matches_load_mugen(format, streaming, dataset, tmp_path):
    assert export_dataset(dataset, tmp_path, format, ["validation", "test"], size=128) == 6
    exported = datasets.load_dataset(str(tmp_path), split="test", streaming=streaming)
    for row, expected in zip(exported, ms.load_mugen(dataset, "test", size=128), strict=True):
        if format == "shards":
            metadata, mp4, wav, maps = (row[name] for name in ("json", "mp4", "wav", "png"))
        else:
            metadata, mp4 = row, Path(row["video"]["path"]).read_bytes()
            wav, maps = (tmp_path / row["audio"]).read_bytes(), Image.open(tmp_path / row["semantic_map"])
        video, fps, codecs = read_mp4(mp4)
        assert (metadata["id"], metadata["auto_text"], metadata["manual_texts"]) == (
            expected["id"],
            expected["auto_text"],
            [],
        )
        assert (fps, codecs) == (10, {"h264", "yuv420p", "aac"})
        assert np.abs(video.astype(int) - expected["video"]).mean() < 4
        assert np.array_equal(np.array(maps).reshape(32, 128, 128), expected["semantic_map"])
        assert np.allclose(decode_audio(wav, "wav"), expected["audio"], atol=1e-4)
        assert (
            np.corrcoef(decode_audio(mp4, "mp4")[:70_560], expected["audio"])[0, 1] > 0.9
        )  # The MP4's audio is in sync.


def test_file_export_limits_directory_sizes_and_has_a_viewer_config(dataset, tmp_path, monkeypatch):
    monkeypatch.setattr(file_export, "_ROWS_PER_DIRECTORY", 2)
    assert export_dataset(dataset, tmp_path, splits=["test"], size=32, frames=2) == 3
    assert sorted(len(list(directory.iterdir())) for directory in tmp_path.glob("test/*/")) == [3, 6]
    rows = datasets.load_dataset(str(tmp_path), "viewer", split="test")
    assert [Path(row["wav"]["path"]) for row in rows] == sorted(tmp_path.rglob("*.wav"))


def test_interrupted_export_resumes_to_identical_bytes_and_is_idempotent(dataset, tmp_path):
    def build_command(name):
        return "data", "export", dataset, tmp_path / name, "--size=32", "--workers=1", "--split=test", "--split=train"

    kill_when((tmp_path / "resumed/.partial/train/00000-0/00000-0003.mp4").exists, *build_command("resumed"))
    for name in ("resumed", "unbroken", "unbroken"):
        assert run_cli(*build_command(name)) is None
    assert read_directory_bytes(tmp_path / "resumed") == read_directory_bytes(tmp_path / "unbroken")
