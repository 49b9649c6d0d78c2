"""Tests of sound effect onset detection."""

import numpy as np
import pytest

from mugen_story.evaluation.judges.sound_onsets import compute_sync_errors
from mugen_story.evaluation.judges.timed_events import (
    extract_timed_events,
)
from mugen_story.hub_datasets.art.packs import load_art_pack


def test_sync_error_equals_audio_delay(clips):
    def measure_errors(delay, **options):
        delayed = ((clip, np.pad(clip.sound(**options), (round(22_050 * delay), 0))) for clip in clips[:30])
        return np.concatenate(
            [
                compute_sync_errors(extract_timed_events(clip), audio, load_art_pack("builtin"))
                for clip, audio in delayed
            ]
        )

    assert np.mean(measure_errors(0) < 0.015) > 0.9
    assert np.median(measure_errors(0.06)) == pytest.approx(0.06, abs=0.01)
    assert np.isinf(measure_errors(0, tracks="music")).mean() > 0.97
