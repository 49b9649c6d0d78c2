"""Tests of MUGEN's generation protocol."""

import numpy as np
import pytest
from support import read_json, run_cli
from support.evaluation import get_mean_scores, write_video

import mugen_story as ms
from mugen_story.evaluation.protocols.mugen import evaluate_mugen
from mugen_story.media import encode_audio


@pytest.mark.parametrize(
    "direction", ["text-video", "audio-video", "text-audio", "video-audio", "video-text", "audio-text"]
)
def test_ground_truth_beats_shuffled_baseline_in_every_direction(direction, dataset, tmp_path):
    target = direction.split("-")[1]
    for row in ms.load_mugen(dataset, "train", size=128, frames=16).select(np.arange(8) * 54 // 8):
        write_video(tmp_path / f"{row['id']}.0.mp4", row["video"], 5)
        (tmp_path / f"{row['id']}.0.wav").write_bytes(encode_audio(row["audio"], "wav"))
        (tmp_path / f"{row['id']}.0.txt").write_text(row["auto_text"] + "\n")
    report = evaluate_mugen(dataset, tmp_path, direction, "train", name="m", limit=8)
    model_scores, shuffled = get_mean_scores(report, "m"), get_mean_scores(report, "shuffled prompts")
    expected = {"video": ["event accuracy", "BLEU-4"], "audio": [], "text": ["true captions", "CIDEr", "ROUGE-L"]}[
        target
    ]
    expected += ["sounds on time"] * ("text" not in direction)
    assert model_scores["relative match"] == pytest.approx(1, abs=0.01)
    assert all(model_scores[name] > shuffled[name] + 0.1 for name in ["relative match", *expected]), (
        model_scores,
        shuffled,
    )
    assert ("sync error" in model_scores) == (direction in ("text-video", "audio-video", "video-audio"))
    assert (f"{target} distance" in model_scores) == (target != "text")


def test_cli_scores_quickstart_model(quickstart, tmp_path):
    assert (
        run_cli("evaluate", "mugen", quickstart / "clips", quickstart / "generator", "--out", tmp_path / "r.html")
        is None
    )
    report = read_json(tmp_path / "r.json")
    assert list(report["scores"]) == [
        "generator",
        "ground truth",
        "reconstruction",
        "frozen last frame",
        "shuffled prompts",
    ]
    assert (report["about"]["size"], len(list(tmp_path.glob("r-samples/*.mp4")))) == ("32x32", 2)
    assert "not trained for" in run_cli(
        "evaluate",
        "mugen",
        quickstart / "clips",
        quickstart / "generator",
        "--direction=video-text",
        "--out",
        tmp_path / "b",
    )
