"""95% confidence intervals of scores and win rates."""

import hashlib
from collections.abc import Sequence
from math import sqrt
from statistics import NormalDist

import numpy as np

Interval = tuple[float, float]

JACKKNIFE_GROUP_COUNT = 10  # the jackknife group of a cluster is its index modulo this
_Z_975 = NormalDist().inv_cdf(0.975)
# The 97.5% quantile of Student's t distribution, indexed by the degrees of freedom.
_T_975 = (np.nan, 12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262)


def assign_clusters(names: Sequence[str]) -> np.ndarray:
    """Number the clusters of correlated rows in the order of their hashes, so that the row order does not matter.

    Args:
        names: The video or level of each row.

    Returns:
        The cluster index of each row, of shape `(row_count,)`.
    """
    ranked = sorted(set(names), key=lambda name: hashlib.sha256(name.encode()).digest())
    index_by_name = {name: index for index, name in enumerate(ranked)}
    return np.array([index_by_name[name] for name in names])


def compute_jackknife_margin(replicates: np.ndarray) -> float:
    """Compute the half-width of a 95% t interval by the delete-a-group jackknife.

    A bootstrap is not used, because its repeated rows would bias the distances between sets.

    Args:
        replicates: The score with each group left out, for at most ten groups.

    Returns:
        The half-width, or NaN for fewer than two groups.
    """
    count = len(replicates)
    return float(_T_975[count - 1] * np.sqrt((count - 1) * replicates.var())) if count > 1 else np.nan


def compute_wilson_interval(wins: int, total: int) -> Interval:
    """Compute the 95% Wilson score interval of a proportion, with continuity correction.

    Without the correction, its coverage falls to 84% near 0 and 1.

    Args:
        wins: Number of successes.
        total: Number of independent trials, at least 1.

    Returns:
        The lower and upper bound, in [0, 1].
    """
    rate = wins / total
    return _invert_score_test(rate, _Z_975 * sqrt(rate * (1 - rate) / total), total, (0, 1))


def compute_clustered_interval(
    score: float, replicates: np.ndarray, clusters: np.ndarray, bounds: Interval, row_range: Interval | None = None
) -> Interval:
    """Compute the 95% interval of a score on clustered rows.

    It generalizes `compute_wilson_interval` to any bounded score, with the jackknife's variance.

    Args:
        score: The score on all rows.
        replicates: The score with each jackknife group left out.
        clusters: The cluster index of each measurement that `score` counts.
        bounds: The lowest and highest possible score.
        row_range: The estimated range of one row's contribution to the score. Defaults to `bounds`.

    Returns:
        The lower and upper bound. They are NaN if `score` is, or if fewer than two groups have a measurement.
    """
    margin = compute_jackknife_margin(replicates[np.unique(clusters % JACKKNIFE_GROUP_COUNT)])
    if not np.isfinite([score, margin]).all():
        return np.nan, np.nan
    sizes = np.bincount(clusters)
    effective_count = float(sizes.sum() ** 2 / np.square(sizes).sum())  # Kish's effective sample size
    low, high = _invert_score_test(score, margin, effective_count, row_range or bounds)
    if row_range:  # it is an estimate, so it must not narrow the t interval
        low, high = min(low, score - margin), max(high, score + margin)
    return max(low, bounds[0]), min(high, bounds[1])


def _invert_score_test(score: float, margin: float, count: float, row_range: Interval) -> Interval:
    """Return the most distant means that a continuity-corrected score test does not reject.

    Each alternative mixes the observed rows with a fraction f of rows at one end of `row_range`. That accounts for
    extreme rows that are too rare to have been drawn, which the t interval `score ± margin` ignores. With the distance
    d to that end and the correction c, f is the larger root of (f d - c)² = (1 - f) margin² + z² f (1 - f) d² / count.
    """
    correction = (row_range[1] - row_range[0]) / (2 * count)

    def compute_offset(distance: float) -> float:
        if distance <= correction:
            return max(distance, 0)
        mixture_term = (_Z_975 * distance) ** 2 / count
        quadratic = distance**2 + mixture_term
        linear = margin**2 - mixture_term - 2 * distance * correction
        constant = correction**2 - margin**2
        return distance * (sqrt(linear**2 - 4 * quadratic * constant) - linear) / (2 * quadratic)

    return score - compute_offset(score - row_range[0]), score + compute_offset(row_range[1] - score)
