"""`data import-videos`: every layout gives the expected frames, audio, captions and splits."""

import io
import json
import shutil
import sys
import tarfile
import unicodedata

import datasets
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from PIL import Image
from support import read_directory_bytes, read_mp4, run_cli
from support.hub import Repository, run_mock_hub, run_script
from support.stories import create_indexed_frame, read_frame_indices
from support.videos import HEIGHT, WIDTH, encode_video, find_frequency, write_captioned_videos, write_video

import mugen_story as ms
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.videos import cutting, importing

SIZE = (HEIGHT, WIDTH)
CAPTIONS = {0: ["A dog runs", "A dog, running"], 100: ["A cat sleeps"]}  # by the video's first frame index


def read_clips(dataset):
    """Return the split, frame indices and captions of every clip."""
    return sorted(
        (split, read_frame_indices(row["video"]), row["manual_texts"])
        for split in dataset.manifest.get_split_sizes()
        for row in ms.load_mugen(dataset, split, streaming=True)
    )


def read_skipped(directory):
    return dict(importing.read_skipped_files(directory / "skipped.jsonl"))


def write_tar(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w") as archive:
        for name, content in members.items():
            (member := tarfile.TarInfo(name)).size = len(content)
            archive.addfile(member, io.BytesIO(content))


def write_records(directory):
    for index in CAPTIONS:
        write_video(directory / f"{index}.mp4", first_index=index)
    return [{"file_name": f"{index}.mp4", "text": texts} for index, texts in CAPTIONS.items()]


def write_csv_layout(directory):
    write_records(directory)
    (directory / "metadata.csv").write_text(
        'file_name,text\n0.mp4,A dog runs\n100.mp4,A cat sleeps\n0.mp4,"A dog, running"'
    )


def write_spreadsheet_layout(directory):
    write_records(directory / "my clips")
    (directory / "my clips/100.mp4").rename(directory / "my clips" / unicodedata.normalize("NFD", "café.MP4"))
    (directory / "my clips/._0.mp4").write_bytes(b"\0\5\26\7")
    lines = ["My videos;", "", "File Name;Caption", "my clips\\0.mp4;['A dog runs', 'A dog, running']", ";"]
    (directory / "Metadata.CSV").write_text("\r\n".join([*lines, "My Clips/café; A cat sleeps "]), "utf-8-sig")


def write_jsonl_layout(directory):
    (directory / "metadata.jsonl").write_text("\n".join(map(json.dumps, write_records(directory))))


def write_parquet_layout(directory):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(write_records(directory)), directory / "metadata.parquet")


def write_sidecar_layout(directory):
    write_records(directory)
    (directory / "0.txt").write_text("A dog runs\n\nA dog, running\n")
    (directory / "100.mp4.txt").write_text("A cat sleeps")


def write_frames_layout(directory):
    for first, texts in CAPTIONS.items():
        (directory / str(first)).mkdir(parents=True)
        (directory / f"{first}.txt").write_text("\n".join(texts))
        for index in range(16):
            Image.fromarray(create_indexed_frame(first + index, *SIZE)).save(directory / f"{first}/frame{index}.png")


def write_tar_layout(directory):
    write_tar(directory / "0.tar", {"a.mp4": encode_video(), "a.json": json.dumps({"caption": CAPTIONS[0]}).encode()})
    write_tar(directory / "1.tar", {"._a.mp4": b"\0", "a.txt": b"A cat sleeps", "a.mp4": encode_video(2, 100)})


def create_dataset():
    videos = [{"bytes": encode_video(2, index), "path": None} for index in CAPTIONS]
    rows = datasets.Dataset.from_dict({"clip": videos, "captions": list(CAPTIONS.values())})
    return rows.cast_column("clip", datasets.Video())


def write_saved_dataset_layout(directory):
    datasets.DatasetDict(train=create_dataset()).save_to_disk(directory)


def write_parquet_dataset_layout(directory):
    create_dataset().to_parquet(directory / "data/train-00000.parquet")


EXPECTED_CLIPS = [("train", list(range(first, first + 16)), texts) for first, texts in CAPTIONS.items()]
LAYOUTS = [function for name, function in list(globals().items()) if name.endswith("_layout")]


@pytest.mark.parametrize("write_layout", LAYOUTS)
def test_every_layout_gives_the_same_clips(write_layout, tmp_path):
    (source := tmp_path / "source").mkdir()
    write_layout(source)
    assert read_clips(ms.import_videos(source, tmp_path / "out", size=SIZE)) == EXPECTED_CLIPS
    assert read_skipped(tmp_path / "out") == {}


def test_a_reordered_dataset_object_keeps_each_caption_with_its_video(tmp_path):
    assert read_clips(ms.import_videos(create_dataset().select([1, 0]), tmp_path / "out", size=SIZE)) == EXPECTED_CLIPS


def test_hub_datasets_import_and_the_result_publishes(tmp_path):
    script = """
import datasets, mugen_story as ms
datasets.config.USE_PARQUET_EXPORT = False
for name in ("parquet", "videofolder", "tars"):
    ms.import_videos("me/" + name, name, size=(48, 80))
ms.publish_dataset("parquet", "me/clips")
results["shape"] = ms.load_mugen("me/clips")[0]["video"].shape
"""
    layouts = {"parquet": write_parquet_dataset_layout, "videofolder": write_jsonl_layout}
    members = {f"{index}.mp4": encode_video(2, index) for index in CAPTIONS}
    members |= {f"{index}.txt": "\n".join(texts).encode() for index, texts in CAPTIONS.items()}
    layouts["tars"] = lambda directory: write_tar(directory / "train-0.tar", dict(sorted(members.items())))
    with run_mock_hub() as hub:
        for name, write_layout in layouts.items():
            write_layout(directory := tmp_path / "uploads" / name)
            hub.repos["dataset", f"me/{name}"] = Repository(False, {"main": read_directory_bytes(directory)}, [name])
        results = run_script([sys.executable], hub.create_environment(tmp_path / "home"), script, tmp_path)
        published = hub.repos["dataset", "me/clips"]
    assert all(read_clips(ms.ShardFolder.open(tmp_path / name)) == EXPECTED_CLIPS for name in layouts)
    assert results == {"shape": [16, *SIZE, 3]} and "skipped.jsonl" not in published.files
    assert published.front_matter["license"] == "other" and "StoryBench" not in published.card.split("---")[2]


@pytest.mark.parametrize("frames_per_task", [512, 16])
def test_ranges_have_matching_frames_and_audio(frames_per_task, tmp_path, monkeypatch):
    monkeypatch.setattr(cutting, "_FRAMES_PER_TASK", frames_per_task)
    monkeypatch.setattr(cutting, "_MIN_BYTES_TO_PROBE", 0)
    write_video(tmp_path / "in/long.mp4", 7.5, fps=16, has_audio=True)
    (tmp_path / "in/metadata.csv").write_text("movie,words,from,to\nlong.mp4,All,,\nlong.mp4,Part,0:03,5\n")
    columns = {"video_column": "movie", "text_column": "words", "start_column": "from", "end_column": "to"}
    rows = ms.load_mugen(ms.import_videos(tmp_path / "in", tmp_path / "out", 1, 16, SIZE, **columns))
    actual = [(row["manual_texts"], read_frame_indices(row["video"]), find_frequency(row["audio"])) for row in rows]
    starts = [*(("All", second) for second in range(7)), ("Part", 3), ("Part", 4)]
    assert actual == [
        ([text], list(range(16 * second, 16 * second + 16)), 400 * (second + 1)) for text, second in starts
    ]
    assert len(set(rows["id"])) == len(rows) and {row["audio"].shape for row in rows} == {(22_050,)}


def test_stride_overlaps_clips_and_a_short_video_is_padded(tmp_path):
    write_video(tmp_path / "in/a.mp4", 3)
    write_video(tmp_path / "in/b.mp4", 1.5, 100, has_audio=True)
    dataset = ms.import_videos(tmp_path / "in", tmp_path / "out", size=SIZE, stride=0.5)
    expected = [list(range(first, first + 16)) for first in (0, 4, 8)] + [[*range(100, 112), *[111] * 4]]
    assert [indices for _, indices, _ in read_clips(dataset)] == expected
    counts = {"clips without a caption": 4, "clips without audio": 3, "short clips, padded with their last frame": 1}
    assert {name: count for name, count in dataset.manifest.counts.items() if count} == counts
    assert {row["audio"].shape for row in ms.load_mugen(dataset)} == {(44_100,)}


def test_no_video_is_in_two_splits_even_under_two_names(tmp_path):
    for index in range(10):
        shutil.copy(write_video(tmp_path / f"in/a{index}.mp4", 4, 40 * index), tmp_path / f"in/b{index}.mp4")
    dataset = ms.import_videos(tmp_path / "in", tmp_path / "out", size=SIZE, validation=0.3, test=0.2)
    assert dataset.manifest.get_split_sizes() == {"train": 20, "validation": 12, "test": 8}
    assert len({(indices[0] // 40, split) for split, indices, _ in read_clips(dataset)}) == 10


def test_source_splits_are_preserved_and_a_leaked_training_copy_is_reported(tmp_path):
    for name, first_index in {"train/a": 0, "train/b": 100, "Val/c": 200, "test/copy of b": 100}.items():
        write_video(tmp_path / f"in/{name}.mp4", first_index=first_index)
    (tmp_path / "in/Val/metadata.csv").write_text("file_name,text\nc.mp4,Held out")
    clips = read_clips(ms.import_videos(tmp_path / "in", tmp_path / "out", size=SIZE))
    actual = [(split, indices[0], texts) for split, indices, texts in clips]
    assert actual == [("test", 100, []), ("train", 0, []), ("validation", 200, ["Held out"])]
    assert "is in the test split" in read_skipped(tmp_path / "out")["train/b.mp4"]


def test_each_skipped_file_is_reported_with_its_cause(tmp_path, capsys):
    source = tmp_path / "in"
    for name, seconds in {"good": 2, "short": 0.5, "unlisted": 3, "late": 4}.items():
        write_video(source / f"{name}.mp4", seconds)
    (source / "text.mp4").write_text("not a video")
    (source / "more.zip").write_text("")
    (source / "metadata.csv").write_text("file_name,start\ngood.mp4\nshort.mp4\ntext.mp4\nabsent.mp4\nlate.mp4,900")
    write_tar(source / "cut.tar", {"a.mp4": encode_video(2, 100), "b.mp4": encode_video(2, 200) * 20})
    (source / "cut.tar").write_bytes((source / "cut.tar").read_bytes()[:20_000])
    assert run_cli("data", "import-videos", source, tmp_path / "out", "--size", "48x80") is None
    causes = {"short.mp4": "under half", "text.mp4": "not a readable", "absent.mp4": "No such file", "cut.tar": "trunc"}
    causes |= {"unlisted.mp4": "no row", "late.mp4": "from 900 s", "more.zip": "not a video suffix"}
    skipped, output = read_skipped(tmp_path / "out"), capsys.readouterr().out
    assert skipped.keys() == causes.keys() and "2 train" in output and "skipped files or ranges: 7" in output
    assert all(cause in skipped[name] and f"Skipped {name}" in output for name, cause in causes.items())


def test_an_interrupted_import_resumes_to_the_same_bytes_with_any_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(importing, "ROWS_PER_SHARD", 2)
    (write_captioned_videos(tmp_path / "in") / "video1.mp4").write_text("not a video")
    ms.import_videos(tmp_path / "in", tmp_path / "expected", size=32, workers=3)
    run_task, keys = cutting.ClipCutter.run_task, []

    def run_until_interrupt(cutter, task):
        keys.append(task.video.key)
        if len(keys) == 9:
            raise KeyboardInterrupt
        return run_task(cutter, task)

    monkeypatch.setattr(cutting.ClipCutter, "run_task", run_until_interrupt)
    with pytest.raises(KeyboardInterrupt):
        ms.import_videos(tmp_path / "in", tmp_path / "in/actual", size=32, workers=1)
    interrupted_count = len(keys)
    for _ in range(2):  # the second call finds a finished dataset inside the source directory
        ms.import_videos(tmp_path / "in", tmp_path / "in/actual", size=32, workers=1)
    assert read_directory_bytes(tmp_path / "in/actual") == read_directory_bytes(tmp_path / "expected")
    assert len(keys) - interrupted_count <= 8 and "video1.mp4" in read_skipped(tmp_path / "expected")
    assert "another dataset" in run_cli("data", "import-videos", tmp_path / "in", tmp_path / "in/actual")


@pytest.mark.parametrize("layout", ["folder", "shards"])
def test_exported_game_clips_import_with_their_captions_and_splits(layout, tmp_path):
    game = tmp_path / "game"
    assert run_cli("data", "play", game, "--clips", 10) is None
    assert run_cli("data", "export", game, tmp_path / "export", "--format", layout, "--size", 64) is None
    dataset = ms.import_videos(tmp_path / "export", tmp_path / "out", 3.2, 10, 64)
    assert dataset.manifest.get_split_sizes() == ms.ShardFolder.open(game).manifest.get_split_sizes()
    rows, expected = ms.load_mugen(dataset), ms.load_mugen(game, size=64, modalities=["video", "audio", "text"])
    assert rows.column_names == expected.column_names and sorted(rows["auto_text"]) == sorted(expected["auto_text"])
    for row in rows:
        candidates = [other for other in expected if other["auto_text"] == row["auto_text"]]
        assert min(np.abs(row["video"] - other["video"].astype(int)).mean() for other in candidates) < 6
        assert max(np.corrcoef(row["audio"], other["audio"])[0, 1] for other in candidates) > 0.9


@pytest.fixture(scope="module")
def imported(tmp_path_factory):
    directory = tmp_path_factory.mktemp("imported")
    return ms.import_videos(write_captioned_videos(directory / "in"), directory / "out", size=SIZE)


def test_load_dataset_opens_the_shards(imported):
    splits = datasets.load_dataset(imported.location)
    assert {name: len(rows) for name, rows in splits.items()} == {"train": 20, "validation": 2, "test": 2}
    row = next(row for rows in splits.values() for row in rows if row["json"]["id"] == "video0-0-1")
    frames, fps, _ = read_mp4(row["mp4"])
    assert (read_frame_indices(frames), fps, row["flac"]) == (list(range(16, 32)), 8, None)
    assert run_cli("data", "verify", imported.location) is None


def test_load_mugen_resamples_and_supports_map(imported):
    rows = ms.load_mugen(imported, size=(96, 160), frames=4)
    first = read_frame_indices(rows[0]["video"])
    assert rows[0]["video"].shape == (4, 96, 160, 3) and np.diff(first).tolist() == [4, 4, 4]
    mapped = rows.select([0]).map(lambda row: {"video": row["video"][::-1]})
    assert read_frame_indices(mapped[0]["video"]) == first[::-1]


def test_both_clip_sources_match_load_mugen(imported, dataset):
    for data in (imported, dataset):
        clip, row = open_clip_source(data).load_clips("train")[3], ms.load_mugen(data, size=32, frames=4)[3]
        assert (clip.read_video(32, 4) == row["video"]).all() and (clip.read_audio() == row["audio"]).all()
        assert clip.id == row["id"] and clip.read_video((32, 48), 2).shape == (2, 32, 48, 3)


@pytest.mark.parametrize(
    "options", [{"modalities": ["semantic_map"]}, {"modalities": "events"}, {"paraphrases": 1}, {"zoom": 3}]
)
def test_options_that_need_game_state_name_the_cause(imported, options):
    with pytest.raises(ms.MugenStoryError, match=r"requires game state.*imported videos"):
        ms.load_mugen(imported, **options)


INVALID_COMMANDS = {
    "absent out": "does not exist",
    "empty out": "has no videos",
    "in in": "is not empty",
    "in out --size 47x80": "even size",
    "in out --size big": "HEIGHTxWIDTH",
    "in out --fps 0": "fps must be",
    "in out --seconds nan": "seconds must be",
    "in out --seconds 30": "under half of a clip",
    "in out --stride 0": "stride must be",
    "in out --validation 5": "fractions",
    "in out --text-column story": "no column 'story'",
    "in out --video-column movie": "no header with the column movie",
    "in out --start-column late --end-column early": "Line 2 of",
    "in out --split-column text": "Use train, validation or test",
}


@pytest.mark.parametrize(("arguments", "cause"), INVALID_COMMANDS.items())
def test_invalid_input_names_its_cause_and_writes_nothing(arguments, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "empty").mkdir()
    write_video(tmp_path / "in/a.mp4")
    (tmp_path / "in/metadata.csv").write_text("file_name,text,late,early\na.mp4,A dog,2,1")
    before = read_directory_bytes(tmp_path)
    assert cause in run_cli("data", "import-videos", *arguments.split())
    assert read_directory_bytes(tmp_path) == before and not (tmp_path / "out").exists()
