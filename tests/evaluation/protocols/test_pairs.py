"""Tests of the minimal-pairs protocol."""

import pytest
from support import read_json, run_cli
from support.evaluation import get_mean_scores, write_video

import mugen_story as ms
from mugen_story.evaluation.protocols.pairs import PROMPTS, evaluate_pairs, find_reference_clips


@pytest.mark.parametrize("model", ["generator", "story"])
def test_untrained_model_scores_low_on_minimal_pairs(model, quickstart, story_models, tmp_path):
    source = quickstart / "generator" if model == "generator" else story_models["compact"]
    assert run_cli("evaluate", "pairs", source, "--samples=2", "--name=m", "--out", tmp_path / "r") is None
    assert get_mean_scores(read_json(tmp_path / "r.json"), "m")["all pairs"] < 0.4


def test_reference_clips_score_high_on_minimal_pairs(tmp_path):
    for id, prompt in PROMPTS.items():
        for index, clip in enumerate(find_reference_clips(2)[prompt]):
            write_video(tmp_path / f"{id}.{index}.mp4", clip.render(128, 16), 5)
    report = evaluate_pairs(tmp_path, name="m", judge=ms.EventJudge())
    assert get_mean_scores(report, "m") == get_mean_scores(report, "ground truth")
    assert (
        get_mean_scores(report, "m")["all pairs"]
        > 0.7
        > 0.1
        > get_mean_scores(report, "its twin's samples")["all pairs"]
    )
