"""Importing StoryBench's task files, raw annotations and training files."""

import hashlib
import json
import shutil
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import datasets
import pytest
from support import read_directory_bytes, read_json, run_cli
from support.stories import create_annotation, to_official_record, write_json, write_task_files

import mugen_story as ms
from mugen_story.hub_datasets.stories import sources
from mugen_story.hub_datasets.stories.annotations import read_stories
from mugen_story.hub_datasets.stories.importing import import_storybench
from mugen_story.hub_datasets.stories.records import TASKS, build_records

STORIES = [
    create_annotation("12@N00_3.mp4", "12@N00_3.mp4", [(0, 2), (2.5, 4)]),
    create_annotation("12@N00_3.", "12@N00_3.", [(1, 3)]),
    create_annotation("a story (1)", "Fails & more! (Ep. 6)", [(0, 1.5), (1.5, 2), (2, 3)]),
]


@pytest.fixture
def repository(tmp_path):
    for name in ("didemo-valid", "oops-test"):
        write_task_files(tmp_path / "storybench/data/tasks" / name, STORIES)
    return tmp_path / "storybench"


def test_all_nine_released_task_files_import_losslessly(reference, tmp_path):
    archive, profile = (
        reference.parent / "storybench/tasks.zip",
        read_json(reference.parent / "storybench/task_profile.json"),
    )
    assert run_cli("data", "import-storybench", archive, tmp_path) is None
    for dataset in ("didemo", "oops", "uvo"):
        for task in TASKS:
            rows = ms.load_storybench(tmp_path, dataset=dataset, task=task, split="validation").to_dict()
            official = json.loads(zipfile.ZipFile(archive).read(f"data/tasks/{dataset}-valid/{task}.json"))
            official_keys = {"id": "comment", "texts": "texts", "frames_per_text": "exact_frames_per_prompt"}
            for column, official_key in (
                official_keys | {"background": "background", "context_frames": "npz_video_end_frame"}
            ).items():
                assert rows[column] == [record[official_key] for record in official]
            counts = [count for frame_counts in rows["frames_per_text"] for count in frame_counts]
            actual = len(rows["id"]), len(set(rows["video_name"])), len(counts), sum(counts)
            assert actual == tuple(
                profile[f"{dataset}-valid/{task}"][key] for key in ("records", "videos", "segments", "frames")
            )


@pytest.mark.parametrize("case", ["rebuilt_from_released", "edge_cases"])
def test_records_match_the_official_script(case, reference, tmp_path):
    golden = next(
        item
        for item in read_json(reference.parent / "storybench/goldens/task_builder.json")["cases"]
        if item["name"] == case
    )
    source = sources.AnnotationFile(write_json(tmp_path / "raw.json", golden["annotations"]))
    actual, rejected_ids = {task: [] for task in TASKS}, []
    for story in read_stories(source, "sentence_parts", lambda video: 30):
        try:
            for task, records in build_records(story, golden["video_frames"][story.video]).items():
                actual[task] += [to_official_record(task, record) for record in records]
        except ms.MugenStoryError as error:
            assert story.id in str(error)
            rejected_ids.append(story.id)
    assert rejected_ids == (["made_short_first", "made_after_end"] if case == "edge_cases" else [])
    for task in TASKS:
        assert actual[task] == [
            item for item in golden["expected"][task] if not item["comment"].startswith(tuple(rejected_ids) or "?")
        ]


def test_repository_tasks_directory_and_zip_give_identical_bytes(repository, tmp_path):
    archive = shutil.make_archive(tmp_path / "download", "zip", tmp_path, "storybench")
    for name, input_path in (("a", repository), ("b", repository / "data/tasks"), ("c", archive)):
        assert run_cli("data", "import-storybench", input_path, tmp_path / name) is None
    assert (
        read_directory_bytes(tmp_path / "a")
        == read_directory_bytes(tmp_path / "b")
        == read_directory_bytes(tmp_path / "c")
    )
    rows = ms.load_storybench(tmp_path / "a", "oops", "story_gen", "test")
    assert list(rows["id"]) == [story["question_info"] for story in STORIES]
    assert list(rows["start_frames"]) == [[0, 20], [8], [0, 12, 16]]
    assert "context" not in rows.column_names
    card = (tmp_path / "a/README.md").read_text()
    assert all(phrase in card for phrase in ("cc-by-4.0", "annotators", "deepfakes", "identifiable people"))


@pytest.mark.parametrize("streaming", [False, True])
def test_load_dataset_opens_every_config(streaming, repository, tmp_path):
    manifest = import_storybench([repository], tmp_path / "out").manifest
    assert len(manifest.configs) == 6
    for config in manifest.configs:
        ((split, count),) = manifest.get_split_sizes(config).items()
        raw_rows = list(datasets.load_dataset(str(tmp_path / "out"), config, split=split, streaming=streaming))
        rows = ms.load_storybench(tmp_path / "out", *config.split("-"), split, streaming=streaming)
        assert len(raw_rows) == count
        assert [row["json"]["frames_per_text"] for row in raw_rows] == [row["frames_per_text"] for row in rows]


def test_upstream_files_are_downloaded_and_verified(repository, tmp_path, monkeypatch):
    table = ["path\tchecksum"]
    for path in sorted(repository.rglob("*.json")):
        blob = hashlib.sha1(b"blob %d\0" % path.stat().st_size + path.read_bytes()).hexdigest()
        table.append(f"{path.relative_to(repository)}\tgit:{blob}")
    (tmp_path / "upstream.tsv").write_text("\n".join(table))
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", False)
        monkeypatch.setattr(sources, "UPSTREAM_URL", f"http://127.0.0.1:{server.server_port}/storybench")
        monkeypatch.setattr(sources, "UPSTREAM_CHECKSUMS_PATH", tmp_path / "upstream.tsv")
        changed = repository / "data/tasks/oops-test/story_gen.json"
        changed.write_text((original := changed.read_text()).replace("wall", "hall"))
        assert "checksum is wrong" in run_cli("data", "import-storybench", "upstream", tmp_path / "out")
        changed.write_text(original)
        assert run_cli("data", "import-storybench", "upstream", tmp_path / "out") is None
        server.shutdown()
    assert len(ms.load_storybench(tmp_path / "out", "oops", "action_exe", "test")) == 6


def test_raw_annotations_are_filtered_and_keep_their_labels(tmp_path, capsys):
    labels = {"video": {"camera": [["pan"], ["zoom", "tilt"]]}, "text": {"people": [True, False]}}
    raw = [
        create_annotation("kept", "v", [(0.1, 1.6), (2.1, 3)], diagnostic_labels=labels),
        create_annotation("brief", "v", [(0, 1.4), (1.4, 3)]),
        create_annotation("apart", "v", [(0, 2), (2.6, 3)]),
        create_annotation("reversed", "v", [(0, 2), (2.4, 2.1)]),
    ]
    assert run_cli("data", "import-storybench", write_json(tmp_path / "uvo-valid.json", raw), tmp_path / "out") is None
    (row,) = ms.load_storybench(tmp_path / "out", "uvo")
    assert row["labels"] == [["text/people", "video/camera/pan"], ["video/camera/tilt", "video/camera/zoom"]]
    assert set(read_json(tmp_path / "out/coverage.json")["dropped_stories"]) == {"brief", "apart", "reversed"}
    assert "Sentence 2 of the story 'reversed'" in capsys.readouterr().out
    assert (
        run_cli("data", "import-storybench", tmp_path / "uvo-valid.json", tmp_path / "all", "--no-paper-filters")
        is None
    )
    assert list(ms.load_storybench(tmp_path / "all")["id"]) == ["kept", "brief", "apart"]


def test_task_files_take_labels_from_their_raw_annotations(repository, tmp_path):
    write_json(repository / "data/didemo-valid.json", [STORIES[0] | {"categories": [["pan"], ["people", "tools"]]}])
    import_storybench([repository], tmp_path / "out")
    assert ms.load_storybench(tmp_path / "out", "didemo", "action_exe")["labels"][:3] == [
        [["pan"]],
        [["people", "tools"]],
        [[]],
    ]


def test_training_and_evaluation_splits_have_the_same_columns(repository, tmp_path):
    moment = {"annotation_id": 7, "video": "v.mov", "description": "a dog barks", "times": [[0, 0], [1, 2], [1, 2]]}
    actor = {
        "actor_name": "Man",
        "caption": "A man runs, then falls.",
        "captions_lm_merge_tok": ["A man runs ,", "He falls."],
    }
    actor["captions_lm_merge_frames"] = [list(range(45)), list(range(45, 90))]
    background = {"actor_name": "background", "caption": "There is a field."}
    narrative = {"vidln_id": 3, "dataset_id": "oops_train", "video_id": "clip", "actor_narratives": [actor, background]}
    write_json(tmp_path / "train/didemo-train.json", [moment])
    for name in ("oops-train_pipeline.json", "oops-train_pipeline+traces.json"):
        write_json(tmp_path / "train" / name, [narrative])
    assert run_cli("data", "import-storybench", repository, tmp_path / "out", "--add", tmp_path / "train") is None
    didemo, oops = (ms.load_storybench(tmp_path / "out", name, "story_gen", "train") for name in ("didemo", "oops"))
    assert didemo.features == oops.features == ms.load_storybench(tmp_path / "out", "didemo").features
    assert (didemo[0]["start_frames"], didemo[0]["frames_per_text"]) == ([40], [80])
    expected = {"id": "oops_train_3_0", "texts": ["A man runs,", "He falls."], "frames_per_text": [12, 12]}
    assert oops.to_list() == [oops[0] | expected | {"background": "There is a field.", "caption": actor["caption"]}]


def test_frame_counts_may_have_a_decimal_point(repository, tmp_path):
    import_storybench([repository], tmp_path / "expected")
    for path in repository.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text(), parse_int=float)))
    import_storybench([repository], tmp_path / "out")
    assert read_directory_bytes(tmp_path / "out") == read_directory_bytes(tmp_path / "expected")


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda text: text[: len(text) // 2], "not valid UTF-8 JSON"),
        (lambda text: text[:-1], "not valid UTF-8 JSON"),
        (lambda text: "", "not valid UTF-8 JSON"),
        (lambda text: text.replace("a story (1)", "12@N00_3."), "'12@N00_3.' is a duplicate"),
        (lambda text: text.replace('"comment"', '"remark"'), "Record 1 .* lacks 'comment'"),
        (lambda text: text.replace("[16]", "[-16]"), "Record 2 .*-16 is not a frame count"),
    ],
)
def test_invalid_task_file_raises_and_writes_nothing(corrupt, message, repository, tmp_path):
    path = repository / "data/tasks/oops-test/story_gen.json"
    path.write_text(corrupt(path.read_text()))
    with pytest.raises(ms.MugenStoryError, match=message) as error:
        import_storybench([repository], tmp_path / "out")
    assert "story_gen.json" in str(error.value)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "dataset is required.*Choose from: didemo, oops"),
        ({"dataset": "uvo"}, "Unknown dataset"),
        ({"dataset": "oops"}, "Unknown split 'validation'. Choose from: test"),
        ({"dataset": "didemo", "task": "story"}, "Unknown task"),
        ({"dataset": "didemo", "fps": 24}, "prepared at 8"),
        ({"dataset": "didemo", "modalities": ["video"]}, "Import it again with --videos"),
    ],
)
def test_invalid_load_option_error_lists_the_choices(options, message, repository, tmp_path):
    with pytest.raises(ms.MugenStoryError, match=message):
        ms.load_storybench(import_storybench([repository], tmp_path / "out"), **options)
