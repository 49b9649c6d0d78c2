import json
import shutil
import zipfile

import datasets
import numpy as np
import pytest
from support import compute_sha256, create_tone, read_directory_bytes, read_json, run_cli

import mugen_story as ms
from mugen_story import MugenStoryError
from mugen_story.hub_datasets.mugen.release import import_mugen
from mugen_story.hub_datasets.mugen.visibility import find_visible_entities

INDEXES = "coinrun_dataset_jsons/release"


def load_all_rows(directory, **options):
    return [row for split in ("train", "validation", "test") for row in ms.load_mugen(directory, split, **options)]


def edit_index(release, name, change):
    index = read_json(release / INDEXES / name)
    change(index["data"])
    (release / INDEXES / name).write_text(json.dumps(index))


def test_import_preserves_ids_state_captions_and_audio(release, clips, tmp_path):
    import_mugen(release, tmp_path / "out")
    rows = {row["id"]: row for row in load_all_rows(tmp_path / "out", modalities=("episode", "audio", "text"))}
    assert len(rows) == 6
    for index, clip in enumerate(clips[:6]):
        row = rows[f"agent_0.5 clip (é) {index}"]
        assert row["episode"] == clip
        assert np.array_equal(row["audio"], create_tone(index))
        assert (row["auto_text"], row["manual_texts"]) == (clip.describe(), [f"Mugen does thing {index}."])
    downsampled = ms.load_mugen(tmp_path / "out", config="downsampled", modalities="text")
    assert [sample_id[-1] for sample_id in downsampled["id"]] == ["1", "2"]


def test_zip_and_directory_sources_give_identical_bytes(release, tmp_path):
    import_mugen(release, tmp_path / "expected")
    zips = [shutil.make_archive(tmp_path / name, "zip", root) for name, root in (("a", release), ("b", release.parent))]
    for index, source in enumerate([*zips, release.parent, release / INDEXES]):
        import_mugen(source, tmp_path / f"out{index}", workers=1)
        assert read_directory_bytes(tmp_path / f"out{index}") == read_directory_bytes(tmp_path / "expected")


def test_missing_audio_and_downsampled_index_are_reported(release, tmp_path, capsys):
    (release / "mix_audio/agent_0.5 clip (é) 0.wav").unlink()
    (release / INDEXES / "train_downsampled.json").unlink()
    assert run_cli("data", "import-mugen", release, tmp_path / "out") is None
    report = capsys.readouterr().out
    assert "clips without a sound file: 1" in report and "down-sampled lists absent: 1" in report
    for streaming in (False, True):
        stock = datasets.load_dataset(str(tmp_path / "out"), split="train", streaming=streaming)
        assert [row["flac"] is None for row in stock] == [True, False, False, False]
    with pytest.raises(MugenStoryError, match="Unknown config 'downsampled'"):
        ms.load_mugen(tmp_path / "out", config="downsampled")


def test_import_does_not_fall_back_to_builtin_art(release, tmp_path, monkeypatch):
    import_mugen(release, tmp_path / "out")
    monkeypatch.setenv("MUGEN_STORY_ASSETS", str(tmp_path / "empty"))
    with pytest.raises(MugenStoryError, match="official file"):
        ms.load_mugen(tmp_path / "out")
    assert ms.load_mugen(tmp_path / "out", size=32, art="builtin")[0]["video"].shape == (32, 32, 32, 3)


def test_modified_release_does_not_reuse_previous_import(release, tmp_path):
    import_mugen(release, tmp_path / "out")
    (release / "agent_0.5/audios/5.wav").unlink()
    with pytest.raises(MugenStoryError, match="another dataset"):
        import_mugen(release, tmp_path / "out")


def truncate_file(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda root: truncate_file(root / INDEXES / "train.json"), "train.json .* not valid UTF-8 JSON"),
        (
            lambda root: truncate_file(next(root.glob("*/video_metadata/*5.json"))),
            r"5\.json\. It is not valid UTF-8 JSON",
        ),
        (
            lambda root: next(root.glob("*/video_metadata/*2.json")).unlink(),
            r"2\.json, named in train.json, is missing",
        ),
        (lambda root: (root / "agent_0.5/audios/5.wav").write_text("noise"), r"5\.wav is not a readable sound"),
        (
            lambda root: edit_index(root, "val.json", lambda data: data[0]["video"].pop("id")),
            "Entry 1 of val.json is missing the field 'id'",
        ),
        (lambda root: edit_index(root, "val.json", lambda data: data.append(data[0])), "is a duplicate"),
        (
            lambda root: edit_index(
                root,
                "val.json",
                lambda data: data[0]["video"].update(json_file=f"../coinrun/{data[0]['video']['json_file']}"),
            ),
            "is missing",
        ),
        (lambda root: shutil.rmtree(root / INDEXES), "has no coinrun_dataset_jsons"),
    ],
)
def test_invalid_release_error_names_cause_and_leaves_no_output(corrupt, message, release, tmp_path):
    corrupt(release)
    with pytest.raises(MugenStoryError, match=message):
        import_mugen(release, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_reference_release_matches_original_renderer(reference, tmp_path):
    manifest = import_mugen(reference / "release.zip", tmp_path).manifest
    assert (manifest.get_split_sizes(), manifest.get_split_sizes("downsampled")["train"]) == (
        {"train": 32, "validation": 8, "test": 8},
        16,
    )
    assert not any(manifest.counts.values())
    with zipfile.ZipFile(reference / "release.zip") as files:
        indexes = [
            json.loads(files.read(f"coinrun/{INDEXES}/{name}.json"))["data"] for name in ("train", "val", "test")
        ]
    entries = {entry["video"]["id"]: entry for index in indexes for entry in index}
    hashes = read_json(reference / "clip_hashes.json")
    for row in load_all_rows(tmp_path, size=128, streaming=True, modalities=("video", "audio", "text", "episode")):
        entry = entries.pop(row["id"])
        assert compute_sha256(row["video"]) == hashes[row["id"]]["video_sha256"]["128"]
        assert [row["auto_text"], *row["manual_texts"]] == [annotation["text"] for annotation in entry["annotations"]]
        assert find_visible_entities(row["episode"]) == set(entry["video"]["gt_characters"])
        effects = row["episode"].sound(art="official", tracks="effects")
        assert np.corrcoef(row["audio"], effects)[0, 1] > 0.99 if effects.any() else not row["audio"].any()
    assert not entries
