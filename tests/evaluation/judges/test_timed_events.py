"""Tests of event matching."""

import numpy as np
import pytest

from mugen_story.evaluation.judges.timed_events import (
    TimedEvent,
    compute_f1,
    count_event_matches,
)


def test_f1_counts_spurious_late_and_missed_events():
    reference = [
        TimedEvent("walk", 0, 2, "left"),
        TimedEvent("jump", 2, 2.2),
        TimedEvent("coin", 1, 1),
        TimedEvent("gem", 2, 2),
    ]
    predicted = [
        TimedEvent("walk", 0, 2, "left"),
        TimedEvent("coin", 1.15, 1.15),
        TimedEvent("gem", 2.3, 2.3),
        TimedEvent("coin", 0, 0),
    ]
    assert count_event_matches(predicted, reference, fps=5).tolist() == [2, 4, 2, 3]
    assert compute_f1(np.array([[2, 4, 2, 3]])) == pytest.approx(4 / 7)
