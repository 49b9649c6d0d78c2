"""Tests of StoryBench's protocol, sample directories and report comparison."""

import numpy as np
import pytest
from support import read_json, run_cli
from support.backbones import write_weights
from support.evaluation import get_mean_scores, write_video
from support.stories import create_annotation, create_timestamps, write_indexed_video, write_json

import mugen_story as ms
from mugen_story.evaluation.protocols.storybench import evaluate_storybench
from mugen_story.evaluation.samples import escape_sample_id
from mugen_story.evaluation.statistics import frechet_distance, sim, vtm
from mugen_story.hub_datasets.stories.importing import import_storybench

IDS = ["12@N00_3.mp4", "12@N00_3.", "a/b <script>.1"]


@pytest.fixture(scope="module")
def real_stories(tmp_path_factory):
    """Real stories with ids that need escaping, two noisy samples of each, and tiny backbones."""
    directory = tmp_path_factory.mktemp("real")
    stories = []
    for index, id in enumerate(IDS):
        write_indexed_video(directory / f"videos/{index}.mp4", create_timestamps(8 + 7 * index, 3), 48, 80)
        stories.append(
            create_annotation(id, str(index), [(0, 1.5), (1.75, 2)], labels=[["pan"], ["tilt"] * (index > 0)])
        )
    data = import_storybench(
        [write_json(directory / "didemo-valid.json", stories)], directory / "data", directory / "videos"
    )
    rng, samples = np.random.default_rng(0), {}
    for row in ms.load_storybench(data):
        samples[row["id"]] = [
            (row["target"] + rng.normal(0, 40, row["target"].shape)).clip(0, 255).astype(np.uint8) for _ in range(2)
        ]
    backbones = [ms.load_backbone(name, write_weights(name, directory)) for name in ("clip", "i3d_torchscript")]
    return data, samples, backbones


def write_samples(directory, samples):
    for id, videos in samples.items():
        for index, video in enumerate(videos):
            write_video(directory / f"{escape_sample_id(id)}.{index}.mp4", video)
    return directory


def test_scores_equal_statistics_of_generated_frames(real_stories, tmp_path):
    data, samples, (clip, i3d) = real_stories
    report = evaluate_storybench(data, write_samples(tmp_path, samples), backbones=[clip, i3d], name="m")
    rows = list(ms.load_storybench(data))
    reference_features = np.concatenate([clip.frames(row["target"]) for row in rows])
    texts = clip.texts([text for row in rows for text in row["texts"]])
    for index in range(2):
        frames = [clip.frames(samples[id][index]) for id in IDS]
        generated_videos = [i3d.video(samples[id][index], 8) for id in IDS]
        reference_videos = [i3d.video(row["target"], 8) for row in rows]
        segments = [segment for features in frames for segment in (features[:8], features[8:])]
        expected = {
            "frame distance": frechet_distance(np.concatenate(frames), reference_features),
            "video distance": frechet_distance(generated_videos, reference_videos),
            "frame similarity": sim(np.concatenate(frames), reference_features),
            "text match": vtm(segments, texts),
        }
        actual = {name.split(" (")[0]: score["per_sample"][index] for name, score in report.scores["m"].items()}
        assert {name: actual[name] for name in expected} == pytest.approx(expected)
    score = report.scores["m"][f"frame similarity ({clip.name})"]
    assert score["low"] < score["mean"] < score["high"]
    assert score["spread"] == pytest.approx(np.std(score["per_sample"]))
    conditions = {"backbone": clip.name, "size": "80x48", "fps": 8, "samples": 2, "rows": 3, "coverage": 1}
    assert {key: score[key] for key in conditions} == conditions
    assert any("too few for a covariance" in note for note in report.notes)
    tilt_similarity = np.mean(
        [
            sim(
                np.concatenate([clip.frames(samples[id][index])[8:] for id in IDS[1:]]),
                reference_features[[18, 19, 28, 29]],
            )
            for index in range(2)
        ]
    )
    assert report.by_label["m"]["tilt"][f"frame similarity ({clip.name})"] == pytest.approx(tilt_similarity)
    assert list(report.scores) == ["m", "ground truth", "frozen last frame", "shuffled prompts"]


def test_paper_metric_names_require_official_weights_and_real_data(real_stories, stories, tmp_path, monkeypatch):
    data, samples, backbones = real_stories
    for backbone in backbones:
        monkeypatch.setattr(backbone, "is_official", True)
    options = {"backbones": backbones, "with_baselines": False}
    names = get_mean_scores(evaluate_storybench(data, write_samples(tmp_path / "real", samples), **options), "real")
    assert {"FID", "FVD", "SIM", "VTM"} <= set(names)
    generated = {row["id"]: [row["target"]] for row in ms.load_storybench(data, task="story_gen")}
    report = evaluate_storybench(data, write_samples(tmp_path / "gen", generated), task="story_gen", **options)
    assert "SIM" not in get_mean_scores(report, "gen")
    engine_samples = {row["id"]: [row["target"]] for row in ms.load_storybench(stories, size=32)}
    assert not {"FID", "FVD", "SIM", "VTM"} & set(
        get_mean_scores(
            evaluate_storybench(stories, write_samples(tmp_path / "engine", engine_samples), **options), "engine"
        )
    )


def test_scores_are_independent_of_file_format_and_cache(real_stories, tmp_path):
    data, samples, backbones = real_stories
    (tmp_path / "npy").mkdir()
    (tmp_path / "npz/raw").mkdir(parents=True)
    for id, videos in reversed(samples.items()):
        np.savez(tmp_path / f"npz/raw/{escape_sample_id(id)}.npz", video=np.concatenate(videos, 2).astype(np.float32))
        for index, video in enumerate(videos):
            np.save(tmp_path / f"npy/{escape_sample_id(id)}.{index + 1}.npy", video)

    def evaluate_directory(directory, **options):
        return evaluate_storybench(
            data, directory, backbones=backbones, name="m", samples=2, with_baselines=False, **options
        ).to_dict()

    first = evaluate_directory(write_samples(tmp_path / "mp4", samples), use_cache=False)
    assert (
        first
        == evaluate_directory(tmp_path / "mp4")
        == evaluate_directory(tmp_path / "npy")
        == evaluate_directory(tmp_path / "npz")
    )
    write_video(tmp_path / f"mp4/{IDS[0]}.0.mp4", 255 - samples[IDS[0]][0])
    assert evaluate_directory(tmp_path / "mp4") == evaluate_directory(tmp_path / "mp4", use_cache=False) != first


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (
            lambda directory, video: (directory / "12@N00_3..1.mp4").unlink(),
            r"id '12@N00_3\.' lacks sample 1, and 2 of 3 rows",
        ),
        (lambda directory, video: np.save(directory / "12@N00_3..1.npy", video), "are both sample 1 of the id"),
        (lambda directory, video: write_video(directory / "other.0.mp4", video), r"other\.0\.mp4 matches no id"),
        (
            lambda directory, video: write_video(directory / "12@N00_3..1.mp4", video[:7]),
            "has 7 frames, and its row has 10",
        ),
        (lambda directory, video: (directory / "12@N00_3..1.mp4").write_bytes(b"cut"), "is not a readable video"),
        (
            lambda directory, video: (
                (directory / "12@N00_3..1.mp4").unlink(),
                np.save(directory / "12@N00_3..1.npy", video / 255),
            ),
            "range is unclear",
        ),
        (
            lambda directory, video: (
                (directory / "12@N00_3..1.mp4").unlink(),
                np.save(directory / "12@N00_3..1.npy", np.array([{}])),
            ),
            "no numeric array",
        ),
        (lambda directory, video: np.savez(directory / "12@N00_3..npz", video=video), "Pass their number as --samples"),
    ],
)
def test_invalid_sample_directory_raises_descriptive_error(corrupt, message, real_stories, tmp_path):
    data, samples, backbones = real_stories
    corrupt(write_samples(tmp_path, samples), samples[IDS[1]][0])
    with pytest.raises(ms.MugenStoryError, match=message):
        evaluate_storybench(data, tmp_path, backbones=backbones)


def test_allow_incomplete_scores_complete_rows_and_reports_coverage(real_stories, tmp_path):
    data, samples, _ = real_stories
    write_samples(tmp_path / "two", {id: samples[id] for id in IDS[1:]})
    write_samples(tmp_path / "one", {IDS[0]: samples[IDS[0]]})
    options = (
        "--backbone",
        f"clip={write_weights('clip', tmp_path)}",
        "--allow-incomplete",
        "--out",
        tmp_path / "report",
    )
    assert "requires at least 2 rows, got 1" in run_cli(
        "evaluate", "storybench", data.location, tmp_path / "one", *options
    )
    assert "the data is real video" in run_cli(
        "evaluate", "storybench", data.location, tmp_path / "two", "--backbone=retriever"
    )
    assert run_cli("evaluate", "storybench", data.location, tmp_path / "two", *options) is None
    page = (tmp_path / "report.html").read_text()
    assert read_json(tmp_path / "report.json")["about"]["coverage"] == pytest.approx(2 / 3)
    assert "coverage: 66.67%" in page and "<video" in page
    assert "&lt;script&gt;" in page and "<script" not in page
    assert "exists" in run_cli("evaluate", "storybench", data.location, tmp_path / "two", *options)


def test_cli_scores_story_models_and_compares_reports(stories, story_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    command = "evaluate", "storybench", stories, "--task=action_exe", "--limit=6"
    for name in ("cvivit", "compact"):
        assert run_cli(*command, story_models[name], "--samples=2", "--out", name) is None
    assert "differ in their size" in run_cli("evaluate", "compare", "cvivit.json", "compact.json")
    assert run_cli(*command, story_models["compact"], "--samples=1", "--seed=1", "--out=b", "--name=b") is None
    assert run_cli("evaluate", "compare", "compact.json", "b.json") is None
    assert list(read_json("comparison.json")["scores"]) == [
        "compact",
        "b",
        "ground truth",
        "reconstruction",
        "frozen last frame",
        "shuffled prompts",
    ]
    assert "F1 is 0.9" in (tmp_path / "comparison.html").read_text()
    write_json(tmp_path / "b.json", read_json("b.json") | {"version": 2})
    assert "newer than 1" in run_cli("evaluate", "compare", "compact.json", "b.json", "--overwrite")


def test_ground_truth_beats_baselines_on_engine_stories(stories, tmp_path):
    rows = ms.load_storybench(stories, split="train", modalities=["video"]).select(range(0, 36, 6))
    report = evaluate_storybench(
        stories, write_samples(tmp_path / "m", {row["id"]: [row["target"]] for row in rows}), split="train", limit=6
    )
    ground_truth, frozen, shuffled = (
        get_mean_scores(report, name) for name in ("ground truth", "frozen last frame", "shuffled prompts")
    )
    assert get_mean_scores(report, "m") == ground_truth
    assert ground_truth["event accuracy"] > 0.8 > 0.3 > max(frozen["event accuracy"], shuffled["event accuracy"])
    assert ground_truth["text match"] > max(frozen["text match"], shuffled["text match"])
    assert {"action/walk", "direction/left"} <= set(report.by_label["m"])
