"""Seeded simulations of the coverage of confidence intervals. `benchmarks/intervals.py` runs larger ones."""

import runpy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

from mugen_story.evaluation.intervals import compute_wilson_interval

benchmark = SimpleNamespace(**runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/intervals.py")))


def test_wilson_interval_matches_published_values():
    assert compute_wilson_interval(81, 263) == pytest.approx((0.2535, 0.3682), abs=1e-4)  # Newcombe, 1998, method 4
    assert compute_wilson_interval(0, 20) == pytest.approx((0, 0.2005), abs=1e-4)
    assert compute_wilson_interval(1, 29) == pytest.approx((0.0018, 0.1963), abs=1e-4)


@pytest.mark.parametrize("item_count", [10, 11, 25, 100])
def test_win_rate_interval_covers_every_rate(item_count):
    assert benchmark.compute_minimum_win_rate_coverage(item_count) >= 0.93


@pytest.mark.parametrize(
    "name",
    [
        "rate 0.02",
        "rate 0.9",
        "clustered rate 0.3",
        "minimal pair",
        "F1 0.97",
        "sync error, lognormal",
        "similarity, 5% outliers",
        "CIDEr, lognormal",
        "relative match, 5% outliers",
        "Frechet distance, 15% outliers",
        "kernel distance, 15% outliers",
        "recall, signal 6",
    ],
)
def test_interval_covers_expected_score_on_ten_rows(name):
    assert benchmark.measure_coverage(benchmark.SIMULATIONS[name], row_count=10, draw_count=100) >= 0.93


def test_perturbation_without_effect_is_rarely_detected():
    assert benchmark.measure_specificity(0.5, row_count=10, draw_count=100) >= 0.93


def test_interval_width_approaches_normal_approximation():
    rng = np.random.default_rng(0)
    widths = [np.ptp(benchmark.SIMULATIONS["rate 0.5"](rng, 400).interval) for _ in range(20)]
    assert np.mean(widths) == pytest.approx(2 * 1.96 * 0.5 / 400**0.5, rel=0.25)
