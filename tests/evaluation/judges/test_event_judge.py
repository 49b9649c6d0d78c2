"""Tests of `EventJudge`, with the starter and with a newly trained event reader."""

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from support import run_cli

import mugen_story as ms
from mugen_story.evaluation.judges.timed_events import (
    compute_f1,
    count_event_matches,
    crop_events,
    extract_timed_events,
)


@pytest.fixture(scope="module")
def judge():
    return ms.EventJudge()


@pytest.mark.parametrize(("fps", "size"), [(5, 128), (10, 128), (30, 256)])
def test_starter_detects_events_in_held_out_clips(fps, size, judge, clips):
    counts, mismatched_counts = [], []
    for clip, other in zip(clips[::3], clips[20::3] + clips[:20:3]):
        video = clip.render(size, round(3.2 * fps))
        events, mugens = judge.read(video, fps)
        assert (mugens == 1).mean() > 0.9
        for episode, target_counts in ((clip, counts), (other, mismatched_counts)):
            target_counts.append(
                count_event_matches(
                    crop_events(events, 0, 3), crop_events(extract_timed_events(episode), 0, 3), min(fps, 10)
                )
            )
    assert compute_f1(np.array(counts)) > 0.9 > 0.5 > compute_f1(np.array(mismatched_counts))


def test_starter_counts_players_and_accepts_two_frames(judge, clips):
    clip = next(clip for clip in clips if clip.frames["y"].max() < 2 and not clip.frames["is_killed"].any())
    video, player_layer = clip.render(128, 16), np.roll(clip.render(128, 16, layers=["mugen"]), -50, 1)
    video[3:6] = clip.render(128, 16, layers=["background", "tiles", "monsters"])[3:6]
    video[10:13] = np.where(player_layer.any(3, keepdims=True), player_layer, video)[10:13]
    assert judge.read(video, 5).mugens.tolist() == [1] * 3 + [0] * 3 + [1] * 4 + [2] * 3 + [1] * 3
    assert judge.read(video[:2], 5).events[0].is_movement


def test_judge_starters_are_small_and_in_bfloat16():
    directories = [ms.starter(name) for name in ("retriever", "event_reader")]
    assert sum(path.stat().st_size for directory in directories for path in directory.iterdir()) < 10e6
    for directory in directories:
        assert {weight.dtype for weight in load_file(directory / "model.safetensors").values()} == {torch.bfloat16}
        assert "apache-2.0" in (directory / "README.md").read_text()
    with pytest.raises(ms.MugenStoryError, match="Unknown starter"):
        ms.starter("judge")


def test_custom_event_reader_trains_on_reconstructions(dataset, quickstart, clips, tmp_path):
    options = "--data", dataset, "--tokenizer", quickstart / "tokenizer", "--output-dir", tmp_path
    assert run_cli("train", "event-reader-tiny", *options) is None
    judge = ms.EventJudge(tmp_path)
    assert len(judge.read(clips[0].render(64, 32), 10).mugens) == 32
    assert judge.reliability == {}
