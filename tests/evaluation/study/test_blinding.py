"""Tests of the normalization that makes samples and ground truth indistinguishable by style."""

import numpy as np
import pytest

from mugen_story.evaluation.study.blinding import has_background_music, normalize_caption


def test_background_music_is_detected_despite_noise(clips):
    noise = np.random.default_rng(0).normal(0, 0.003, 70_560)
    truths, others = [clip.sound() for clip in clips[:10]], clips[10:20]
    assert has_background_music([clip.sound() + noise for clip in others], truths)
    assert not has_background_music([clip.sound(tracks="effects") + noise for clip in others], truths)


@pytest.mark.parametrize(
    ("raw_caption", "expected"),
    [
        ("mugen  jumps . then mugen ' s shield goes , too", "Mugen jumps. Then Mugen's shield goes, too."),
        ("MUGEN kills a Snail!", "Mugen kills a snail!"),
        ("Mugen walks\tto the right\0", "Mugen walks to the right."),
        (" \n", ""),
    ],
)
def test_caption_normalization_is_idempotent_and_matches_paper_style(raw_caption, expected):
    assert normalize_caption(raw_caption) == expected == normalize_caption(expected)
