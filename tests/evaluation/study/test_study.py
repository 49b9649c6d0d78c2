"""End-to-end tests of building a study, assigning its items, and reporting on it."""

import csv
import json
import shutil
import sqlite3
from collections import Counter

import numpy as np
import pytest
from support import read_directory_bytes, read_json, read_mp4, run_cli
from support.apps import (
    MARKUP,
    MODEL_NAME_MARKER,
    answer_all_items,
    answer_next_item,
    assert_cli_succeeds,
    create_service,
    write_clip_samples,
    write_story_samples,
)
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_task_files

import mugen_story as ms
from mugen_story.evaluation.study.assignment import AssignmentService
from mugen_story.evaluation.study.storage import Study
from mugen_story.media import decode_audio


@pytest.fixture(scope="module")
def studies(dataset, stories, tmp_path_factory):
    root = tmp_path_factory.mktemp("studies")
    samples = [f"{task}={directory}" for task, directory in write_clip_samples(dataset, root).items()]
    assert_cli_succeeds("study", "build", "mugen", dataset, *samples, "--out", root / "mugen", "--items", 2)
    assert_cli_succeeds(
        "study", "build", "storybench", stories, *write_story_samples(stories, root), "--out", root / "storybench"
    )
    assert_cli_succeeds("study", "build", "captions", dataset, "--out", root / "captions", "--items", 4, "--size", 32)
    return root


@pytest.fixture
def study_copies(studies, tmp_path, monkeypatch):
    """Copies of the three studies, without votes, in the working directory."""
    monkeypatch.chdir(tmp_path)
    for name in ("mugen", "storybench", "captions"):
        shutil.copytree(studies / name, name)
    return tmp_path


def list_task_items(directory, task):
    return [item for item in Study.open(directory).items if item.task == task]


def choose_left(item, question):
    return "left"


def create_role_chooser(service, role):
    """Return a scripted rater that bypasses the blinding, and always chooses the stimulus with `role`."""

    def choose_answer(item, question):
        if "text" in (left_stimulus := item["stimuli"]["left"]):
            return "left" if ("<b>" in left_stimulus["text"]) == (role == "first") else "right"
        return "left" if role in service.get_clip_path(item["token"], "left").name else "right"

    return choose_answer


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize("task", ["text-video", "audio-video"])
def test_ground_truth_video_matches_sample_theme_size_and_fps(task, studies, dataset):
    episodes = {row["id"]: row["episode"] for row in ms.load_mugen(dataset, "test", modalities=["episode"])}
    items = list_task_items(studies / "mugen", task)
    assert len(items) == 2
    for item in items:
        (sample, *sample_format), (truth, *truth_format) = (
            read_mp4(studies / "mugen" / stimulus.file) for stimulus in item.sides
        )
        assert sample.shape == truth.shape == (16, 64, 64, 3) and sample_format == truth_format
        assert sample_format[0] == 5 and ("aac" in sample_format[1]) == (task == "audio-video")
        episode = episodes[item.id]
        other_theme = episode.render(64, 16, theme=("space", "snow")[episode.theme])
        assert (
            np.abs(truth - other_theme.astype(int)).mean()
            < 8
            < np.abs(truth - episode.render(64, 16).astype(int)).mean()
        )


def test_ground_truth_audio_matches_sample_length_and_omits_music(studies):
    for item in list_task_items(studies / "mugen", "video-audio"):
        files = [(studies / "mugen" / stimulus.file).read_bytes() for stimulus in item.sides]
        sample, truth = (decode_audio(file, "a stimulus") for file in files)
        assert len(sample) == len(truth) and truth.std() == pytest.approx(sample.std(), rel=0.05)
        assert np.array_equal(*(read_mp4(file)[0] for file in files))


def test_tasks_prefer_unused_rows(studies):
    assert sorted(Counter(item.id for item in Study.open(studies / "mugen").items).values()) == [2, 3, 3]
    assert len({item.id for item in Study.open(studies / "mugen").items[:3]}) == 3


def test_story_items_have_equal_sizes_context_and_timed_sentences(studies, stories):
    rows = {row["id"]: row for row in ms.load_storybench(stories, modalities=())}
    study = Study.open(studies / "storybench")
    assert study.raters == 3 and {item.id for item in study.items} == set(rows)
    for item in study.items:
        row = rows[item.id]
        dark, light, context = (read_mp4(study.directory / file)[0] for file in item.files)
        assert dark.shape == light.shape == (sum(row["frames_per_text"]), 32, 32, 3)
        assert [dark.mean(), light.mean()] == pytest.approx([40 + 20 * item.sample, 200 + 20 * item.sample], abs=3)
        assert len(context) == row["context_frames"]
        assert [text for text, _ in item.sentences] == row["texts"] and item.sentences[-1][1] == len(dark) / 8


def test_preface_is_preceding_sentences_or_background(stories, tmp_path):
    stories_by_name = {row["video_name"]: row for row in ms.load_storybench(stories, task="story_gen", modalities=())}
    for task in ("action_exe", "story_gen"):
        directories = write_story_samples(stories, tmp_path / task, task)
        output_directory = tmp_path / task / "study"
        assert_cli_succeeds(
            "study",
            "build",
            "storybench",
            stories,
            *directories,
            "--out",
            output_directory,
            "--task",
            task,
            "--items",
            3,
        )
        for item in Study.open(output_directory).items:
            if task == "story_gen":
                assert item.given is None and item.preface == [stories_by_name[item.id]["background"]]
            else:
                story, _, action_index = item.id.rpartition("_")
                assert item.given
                assert [*item.preface, item.sentences[0][0]] == stories_by_name[story]["texts"][: int(action_index) + 1]


def test_npz_samples_are_used_only_for_rows_with_context_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    annotations = [
        create_annotation(f"oops_val_{index}_0", video, [(0, 2), (2, 3)])
        for index, video in enumerate(("fall", "lost"))
    ]
    write_task_files(tmp_path / "tasks/oops-valid", annotations)
    write_indexed_video(tmp_path / "videos/fall.mp4", create_timestamps(10, 4), 48, 80)
    assert_cli_succeeds("data", "import-storybench", "tasks", "data", "--videos", "videos")
    for model in ("a/raw", "b/raw"):
        (tmp_path / model).mkdir(parents=True)
        for row in ms.load_storybench("data", modalities=()):
            np.savez(f"{model}/{row['id']}.npz", video=np.zeros((20, 24, 4 * 40, 3), np.uint8))
    assert_cli_succeeds("study", "build", "storybench", "data", "a/raw", "b/raw", "--samples", 4, "--out", "study")
    (item,) = Study.open("study").items
    assert item.names == ["a/raw", "b/raw"] and item.id.startswith("oops_val_0_0")
    assert [read_mp4(f"study/{file}")[0].shape[:3] for file in item.files] == [(20, 24, 40), (20, 24, 40), (4, 24, 40)]


def test_seed_determines_build_item_order_and_placement(studies, dataset, study_copies):
    assert_cli_succeeds("study", "build", "captions", dataset, "--out", "again", "--items", 4, "--size", 32)
    assert_cli_succeeds(
        "study", "build", "captions", dataset, "--out", "other", "--items", 4, "--size", 32, "--seed", 1
    )
    assert (
        read_directory_bytes(study_copies / "again")
        == read_directory_bytes(studies / "captions")
        != read_directory_bytes(study_copies / "other")
    )

    def collect_assignments(name, seed, rater):
        shutil.copytree(studies / "mugen", name)
        (study_copies / name / "study.json").write_text(
            json.dumps(read_json(studies / "mugen/study.json") | {"seed": seed})
        )
        answer_all_items(service := create_service(name), rater, choose_left)
        return list(zip(*((vote.item, vote.swapped) for vote in service.store.read())))

    order, swaps = collect_assignments("a", 0, "ann")
    assert collect_assignments("b", 0, "ann") == [order, swaps]
    assert sorted(order) == list(range(8))
    assert set(swaps) == {False, True}
    for other_order, other_swaps in (collect_assignments("c", 1, "ann"), collect_assignments("d", 0, "bo")):
        assert other_order != order and dict(zip(other_order, other_swaps)) != dict(zip(order, swaps))


def test_rater_must_play_both_clips_and_can_vote_only_once(study_copies):
    current_time = [0.0]
    service = AssignmentService(Study.open("storybench"), clock=lambda: current_time[0])
    item = service.assign_item("Ann  Lee")["item"]
    token, answers = item["token"], dict.fromkeys(item["questions"], "left")
    assert len(answers) == 5 and item["unplayed"] == ["left", "right"]
    with pytest.raises(ms.MugenStoryError, match="shorter than the clip"):
        service.record_playback(token, "left")
    current_time[0] = 30
    service.record_playback(token, "left")
    with pytest.raises(ms.MugenStoryError, match="has not been played"):
        service.submit_answers(token, answers)
    assert create_service("storybench").assign_item(" ANN lee")["item"] == item | {"unplayed": ["right"]}
    service.record_playback(token, "right")
    with pytest.raises(ms.MugenStoryError, match="has no answer"):
        service.submit_answers(token, {"visual quality": "left"})
    service.submit_answers(token, answers)
    service.submit_answers(token, answers)
    with pytest.raises(ms.MugenStoryError, match="already answered"):
        service.submit_answers(token, dict.fromkeys(answers, "tie"))
    assert [vote.rater for vote in service.store.read()] == ["ann lee"]
    assert service.assign_item("ann lee")["completed_count"] == 1


def test_mugen_study_rejects_ties(study_copies):
    with pytest.raises(ms.MugenStoryError, match="has no answer"):
        answer_next_item(create_service("mugen"), "ann", lambda *_: "tie")


def test_abandoned_item_is_reassigned_last_and_late_vote_is_stored(study_copies):
    service = create_service("captions")
    abandoned = service.assign_item("ann")["item"]
    answered = answer_all_items(service, "bo", lambda *_: "Mugen walks along the ground.")
    assert len(answered) == 4
    assert service.get_clip_path(answered[-1]["token"], "given") == service.get_clip_path(abandoned["token"], "given")
    assert service.assign_item("cy") == {"completed_count": 0, "remaining_count": 0, "item": None}
    assert len(answer_all_items(service, "ann", lambda *_: "Mugen comes back to finish.")) == 1
    assert len(service.store.read()) == 5


def test_majority_vote_is_independent_of_placement(study_copies, capsys):
    service = create_service("mugen")
    choose_sample, choose_truth = create_role_chooser(service, "first"), create_role_chooser(service, "second")
    for rater in "abc":
        answer_all_items(
            service,
            rater,
            lambda item, question: (choose_sample if question == "quality" else choose_truth)(item, question),
        )
    answer_all_items(service, "d", choose_truth)
    assert_cli_succeeds("study", "report", "mugen", "--out", "early")
    assert {result["first"]["rate"] for result in read_json("early.json")["results"]} == {None}
    answer_all_items(service, "e", choose_truth)
    assert service.assign_item("f")["item"] is None
    assert_cli_succeeds("study", "report", "mugen")
    report = read_json("study-report.json")
    assert len(report["results"]) == 8 and report["votes"] == 40 and "100.0 (19.8 to 100.0)" in capsys.readouterr().out
    for result in report["results"]:
        assert result["names"] == [f"{MODEL_NAME_MARKER}-{result['task']}", "ground truth"]
        expected = (1, 0.4) if result["question"] == "quality" else (0, 1)
        assert (result["first"]["rate"], result["agreement"]) == pytest.approx(expected)
    rows = read_csv(study_copies / "study-report.csv")
    assert len(rows) == 80 and {row["choice"] for row in rows if row["rater"] == "e"} == {"ground truth"}
    left_fraction = np.mean([row["choice"] == row["left"] for row in rows if row["rater"] == "e"])
    assert report["raters"][-1]["left"] == left_fraction
    assert "data:image/png" in (study_copies / "study-report.html").read_text()
    assert "exists" in run_cli("study", "report", "mugen")


def test_split_vote_is_tie_and_excluded_rater_can_be_replaced(study_copies):
    service = create_service("storybench")
    for rater, choose_answer in (
        ("a", create_role_chooser(service, "first")),
        ("b", create_role_chooser(service, "second")),
        ("c", lambda *_: "tie"),
    ):
        answer_all_items(service, rater, choose_answer)
    assert_cli_succeeds("study", "report", "storybench", "--out", "all")
    assert [result["tie"]["rate"] for result in read_json("all.json")["results"]] == [1] * 5
    assert len(answer_all_items(create_service("storybench", ["C"]), "d", create_role_chooser(service, "second"))) == 2
    assert_cli_succeeds("study", "report", "storybench", "--out", "some", "--without", "c")
    assert [result["second"]["rate"] for result in read_json("some.json")["results"]] == [1] * 5
    assert "Unknown rater 'z'. Choose from: a, b, c, d" in run_cli("study", "report", "storybench", "--without", "z")


def test_captions_are_validated_and_attached_without_excluded_rater(study_copies, dataset):
    service = create_service("captions")
    for caption, message in (
        ("He walks along the ground", "name Mugen"),
        ("Mugen perambulates magnificently", "3 words"),
        ("Mugen is on a box", "20 characters"),
        ("Mugen walks " * 100, "1,000 characters"),
    ):
        with pytest.raises(ms.MugenStoryError, match=message):
            answer_next_item(service, "ann", lambda *_, caption=caption: caption)
    answer_next_item(service, "ann", lambda *_: "Mugen\0 strolls\n past a café.")
    answer_all_items(service, "careless", lambda *_: "Mugen does some thing or other.")
    assert_cli_succeeds("study", "attach", "captions", dataset, "captioned", "--without", "careless")
    rows = ms.load_mugen("captioned", modalities=["text"])
    captioned_id = service.study.items[service.store.read()[0].item].id
    assert {row["id"]: row["manual_texts"] for row in rows if row["manual_texts"]} == {
        captioned_id: ["Mugen strolls past a café."]
    }
    assert_cli_succeeds("study", "build", "captions", "captioned", "--out", "more", "--items", 4, "--size", 32)
    assert captioned_id not in {item.id for item in Study.open("more").items}
    assert_cli_succeeds("data", "play", "others", "--clips", 3, "--seed", 9)
    assert "has no clip with id" in run_cli("study", "attach", "captions", "others", "nothing")
    assert "collects votes" in run_cli("study", "attach", "mugen", dataset, "nothing")


def test_report_escapes_formulas_and_html(study_copies):
    service = create_service("captions")
    captions = [
        '=SUM(1,2) says "Mugen" today',
        "@Mugen walks;+1+1 to the left",
        f"Mugen sees {MARKUP}",
        "-Mugen jumps up and down",
    ]
    for text in captions:
        answer_next_item(service, "=1+1", lambda *_, text=text: text)
    assert_cli_succeeds("study", "report", "captions")
    rows = read_csv(study_copies / "study-report.csv")
    assert [row["text"] for row in rows] == [
        f"'{captions[0]}",
        "'@Mugen walks;'+1+1 to the left",
        captions[2],
        f"'{captions[3]}",
    ]
    assert {row["rater"] for row in rows} == {"'=1+1"}
    page = (study_copies / "study-report.html").read_text()
    assert "&lt;b&gt;bold" in page and "<b>" not in page


def test_invalid_builds_report_cause_and_leave_no_output(studies, dataset, stories, study_copies):
    videos, dark, light = (studies / f"{MODEL_NAME_MARKER}-{name}" for name in ("text-video", "dark", "light"))
    shutil.copytree(videos, "too-long")
    for path in (study_copies / "too-long").iterdir():
        np.save(path, np.zeros((97, 32, 48, 3), np.uint8))
    shutil.copytree(videos, "recorded")
    record = {"version": 1, "settings": {"direction": ["text", "video"], "dataset": "another"}}
    (study_copies / "recorded/samples.json").write_text(json.dumps(record))
    for arguments, message in (
        (["mugen", dataset, videos], "Pass its task"),
        (["mugen", dataset, "nowhere"], "nowhere is not a directory"),
        (["mugen", dataset, f"text-audio={videos}"], "Unknown task"),
        (["mugen", dataset, f"video-text={videos}"], "has no sample"),
        (["mugen", dataset, f"text-video={videos}", f"text-video={videos}"], "passed more than once"),
        (["mugen", dataset, "text-video=too-long"], "has 97 frames"),
        (["mugen", dataset, "audio-video=recorded"], "samples of text-video"),
        (["mugen", dataset, "recorded"], "another dataset"),
        (["mugen", stories, f"text-video={videos}"], "holds stories"),
        (["storybench", stories, dark, dark], "passed more than once"),
        (["storybench", stories, dark, light, "--task", "story_gen"], "and its row has"),
        (["captions", dataset, "--raters", 0], "number of raters"),
    ):
        assert message in run_cli("study", "build", *arguments, "--out", "out")
        assert not (study_copies / "out").exists()
    assert "is not empty" in run_cli("study", "build", "captions", dataset, "--out", "mugen")


def test_newer_corrupted_and_mismatched_files_are_rejected(study_copies):
    assert "no answers" in run_cli("study", "report", "mugen") and "not a study" in run_cli("study", "serve", ".")
    answer_next_item(create_service("mugen"), "ann", choose_left)
    votes = shutil.copy("mugen/votes.sqlite", "storybench")
    assert "another study" in run_cli("study", "report", "storybench")
    connection = sqlite3.connect(votes)
    connection.execute("PRAGMA user_version = 2")
    connection.close()
    assert "format 2, newer than 1" in run_cli("study", "report", "storybench")
    (study_copies / votes).write_text("not a database " * 20)
    assert "cannot be used" in run_cli("study", "report", "storybench")
    (study_copies / "captions/clips/00002-given.mp4").unlink()
    assert "00002-given.mp4 is missing" in run_cli("study", "serve", "captions")
    record = study_copies / "mugen/study.json"
    record.write_text(json.dumps(read_json(record) | {"version": 2}))
    assert "format 2, newer than 1" in run_cli("study", "serve", "mugen")
    record.write_text("[")
    assert "is invalid" in run_cli("study", "serve", "mugen")


@pytest.mark.parametrize(
    "change", [{"names": ["one"]}, {"sides": [{"file": 7}, {}]}, {"task": "caption"}, {"sentences": [["no end"]]}]
)
def test_invalid_item_is_rejected_on_open(change, study_copies):
    record = read_json(path := study_copies / "storybench/study.json")
    record["items"][-1] |= change
    path.write_text(json.dumps(record))
    with pytest.raises(ms.MugenStoryError, match="is invalid"):
        Study.open("storybench")
