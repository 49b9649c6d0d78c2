"""Tests of the statistics of a study."""

import pytest

from mugen_story.evaluation.study.aggregation import compute_agreement, get_majority_answer


def test_agreement_matches_manual_calculation():
    # Pairwise agreement is 1, 1/3 and 1 on these items. Chance agreement is (5/9)² + (4/9)².
    assert compute_agreement(["aaa", "aab", "bbb"]) == pytest.approx((7 / 9, (7 / 9 - 41 / 81) / (40 / 81)))
    assert compute_agreement(["aa", "aa"]) == (1, None) and compute_agreement(["a", "b"]) == (None, None)


def test_answers_without_majority_are_tie():
    assert get_majority_answer(["first", "second", "tie"]) == get_majority_answer(["first", "second"]) == "tie"
    assert get_majority_answer(["first", "tie", "first"]) == "first"
