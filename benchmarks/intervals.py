"""Measure the coverage of the 95% confidence intervals by simulation, with the metrics and the scorer of reports.

Usage: python benchmarks/intervals.py [DRAW_COUNT] [ROW_COUNT...]

The target of an interval is the score's expected value at that row count, estimated as the mean over all draws.
"""

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import comb
from types import SimpleNamespace
from typing import Any

import numpy as np

from mugen_story.evaluation.intervals import assign_clusters, compute_wilson_interval
from mugen_story.evaluation.protocols.cases import Case, Cases, Media, System
from mugen_story.evaluation.protocols.event_metrics import EventMetrics
from mugen_story.evaluation.protocols.feature_metrics import FeatureMetrics
from mugen_story.evaluation.protocols.features import FeatureCache
from mugen_story.evaluation.protocols.perturbations import is_significantly_worse
from mugen_story.evaluation.protocols.retrieval import estimate_recall
from mugen_story.evaluation.protocols.scoring import Estimate, Metric, Scorer
from mugen_story.evaluation.protocols.systems import GROUND_TRUTH_SYSTEM
from mugen_story.evaluation.statistics import cosine_matrix, recall_per_query

Simulation = Callable[[np.random.Generator, int], Estimate]  # (generator, row count) -> the estimate of one draw

FEATURE_SIZE = 16
BACKBONE: Any = SimpleNamespace(name="simulated", is_official=False)
FEATURE_METRICS = FeatureMetrics(FeatureCache(use_cache=False), is_engine_data=True)
EVENT_METRICS = EventMetrics(BACKBONE, FEATURE_METRICS.features)
RATE, _, F1 = EVENT_METRICS.create_video_metrics()
SYNC_ERROR, _ = EVENT_METRICS.create_sync_metrics(BACKBONE)
FRECHET, KERNEL = FEATURE_METRICS.create_distances(BACKBONE, "video")
SIMILARITY = FEATURE_METRICS.create_frame_similarity(BACKBONE)
RATIO = FEATURE_METRICS.create_relative_similarity(BACKBONE, "text", "video")


def create_scorer(metric: Metric, values: Any, references: Any = None, clusters: Any = None) -> Scorer:
    """Score given measurements: `values[case_index]` has the rows of one case."""
    references = values if references is None else references
    clusters = range(len(values)) if clusters is None else clusters
    cases = [
        Case(id="", texts=[""], frames_per_text=[1], reference=Media(rows), group=str(cluster))
        for rows, cluster in zip(references, clusters)
    ]
    system = System("model", lambda case_index, case, sample_index: Media(values[case_index]))
    metric = replace(metric, measure=lambda case, media: media.video, granularity="output")
    return Scorer(Cases(len(cases), cases.__getitem__), [GROUND_TRUTH_SYSTEM, system], [metric])


def estimate_score(metric: Metric, values: Any, references: Any = None, clusters: Any = None) -> Estimate:
    scorer = create_scorer(metric, values, references, clusters)
    return scorer.estimate_score(scorer.systems[1], scorer.metrics[0])


def simulate_mean(metric: Metric, draw: Callable[[np.random.Generator, tuple[int, int]], np.ndarray]) -> Simulation:
    return lambda rng, count: estimate_score(metric, draw(rng, (count, 1)).astype(float))


def simulate_rate(rate: float) -> Simulation:
    return simulate_mean(RATE, lambda rng, shape: rng.random(shape) < rate)


def simulate_clustered_rate(rate: float) -> Simulation:
    """Clusters have unequal sizes, and all rows of one have the same outcome."""

    def simulate(rng: np.random.Generator, count: int) -> Estimate:
        clusters = np.arange(count).repeat(rng.geometric(0.4, count))[:count]
        return estimate_score(RATE, (rng.random((count, 1)) < rate)[clusters].astype(float), clusters=clusters)

    return simulate


def simulate_pair(rng: np.random.Generator, count: int) -> Estimate:
    """One of six minimal pairs, whose prompts have different rates. The other rows are not counted."""
    rates = np.resize([0.99, 0.8], count)
    values = np.full((count, 6), np.nan)
    values[:, 0] = rng.random(count) < rates
    return estimate_score(RATE, values.reshape(-1, 1))


def simulate_f1(rate: float) -> Simulation:
    def simulate(rng: np.random.Generator, count: int) -> Estimate:
        totals = rng.geometric(0.25, count)
        matches = rng.binomial(totals, rng.beta(2 * rate, 2 * (1 - rate), count))
        return estimate_score(
            F1, np.stack([matches, matches + rng.poisson(1 - rate, count), matches, totals], 1)[:, None]
        )

    return simulate


def simulate_sync_error(rng: np.random.Generator, count: int) -> Estimate:
    errors = [rng.lognormal(-4, 1.3, event_count) for event_count in rng.poisson(1.5, count)]
    return estimate_score(SYNC_ERROR, [np.where(values <= 0.5, values, np.inf) for values in errors])


def simulate_ratio(rng: np.random.Generator, count: int) -> Estimate:
    references = rng.normal(0.5, 0.08, (count, 1))
    return estimate_score(RATIO, np.where(rng.random((count, 1)) < 0.05, -0.1, 0.97 * references), references)


def draw_unit_vectors(rng: np.random.Generator, count: int, mean: Any = 0.0) -> np.ndarray:
    vectors = mean + rng.normal(size=(count, FEATURE_SIZE))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def simulate_distance(metric: Metric, noise: float, shift: float = 0, outlier_rate: float = 0) -> Simulation:
    """Outputs are their references with noise. Outliers are one vector that is orthogonal to the references."""

    def simulate(rng: np.random.Generator, count: int) -> Estimate:
        references = draw_unit_vectors(rng, count)
        values = draw_unit_vectors(rng, count, references / noise + shift)
        references, values = (np.pad(vectors, ((0, 0), (0, 1))) for vectors in (references, values))
        values[rng.random(count) < outlier_rate] = np.eye(FEATURE_SIZE + 1)[-1]
        return estimate_score(metric, values[:, None], references[:, None])

    return simulate


def simulate_recall(signal: float) -> Simulation:
    """Queries share their candidates, so their hits are not independent."""

    def simulate(rng: np.random.Generator, count: int) -> Estimate:
        candidates = draw_unit_vectors(rng, count)
        hits = recall_per_query(cosine_matrix(draw_unit_vectors(rng, count, signal * candidates), candidates), 1)
        return estimate_recall(hits, assign_clusters([str(index) for index in range(count)]))

    return simulate


SIMULATIONS: dict[str, Simulation] = {
    **{f"rate {rate}": simulate_rate(rate) for rate in (0.005, 0.02, 0.06, 0.5, 0.9, 0.99)},
    **{f"clustered rate {rate}": simulate_clustered_rate(rate) for rate in (0.03, 0.3)},
    "minimal pair": simulate_pair,
    **{f"F1 {rate}": simulate_f1(rate) for rate in (0.05, 0.6, 0.97)},
    "sync error, lognormal": simulate_sync_error,
    "similarity, normal": simulate_mean(SIMILARITY, lambda rng, shape: rng.normal(0.3, 0.1, shape)),
    "similarity, 5% outliers": simulate_mean(
        SIMILARITY, lambda rng, shape: np.where(rng.random(shape) < 0.05, -0.2, rng.normal(0.95, 0.01, shape))
    ),
    "CIDEr, lognormal": simulate_mean(
        replace(RATE, bounds=(0, 10)), lambda rng, shape: rng.lognormal(-1.5, 1.5, shape).clip(max=10)
    ),
    "relative match, 5% outliers": simulate_ratio,
    **{
        f"{metric_name}, {name}": simulate_distance(metric, *parameters)
        for metric_name, metric in (("Frechet distance", FRECHET), ("kernel distance", KERNEL))
        for name, parameters in {
            "independent": (100,),
            "shifted": (1, 0.7),
            "5% outliers": (0.02, 0, 0.05),
            "15% outliers": (0.02, 0, 0.15),
            "25% outliers": (0.02, 0, 0.25),
            "50% outliers": (0.02, 0, 0.5),
        }.items()
    },
    **{f"recall, signal {signal}": simulate_recall(signal) for signal in (0, 3, 6)},
}


def measure_coverage(simulation: Simulation, row_count: int, draw_count: int) -> float:
    """Return the fraction of intervals that contain the expected score. A draw without an interval is a miss."""
    rng = np.random.default_rng(row_count)
    estimates = [simulation(rng, row_count) for _ in range(draw_count)]
    expected = np.nanmean([estimate.value for estimate in estimates])
    return float(np.mean([estimate.interval[0] <= expected <= estimate.interval[1] for estimate in estimates]))


def compute_minimum_win_rate_coverage(item_count: int) -> float:
    """Return a study's exact binomial coverage at the worst of 1,999 win rates."""
    rates, coverage = np.linspace(0, 1, 2001)[1:-1], 0.0
    for wins in range(item_count + 1):
        low, high = compute_wilson_interval(wins, item_count)
        probability = float(comb(item_count, wins)) * rates**wins * (1 - rates) ** (item_count - wins)
        coverage = coverage + probability * ((low <= rates) & (rates <= high))
    return float(np.min(coverage))


def measure_specificity(rate: float, row_count: int, draw_count: int) -> float:
    """Return how often a perturbation that does not change a rate is reported as undetected."""
    rng, detections = np.random.default_rng(row_count), []
    for _ in range(draw_count):
        scorer = create_scorer(RATE, *(rng.random((2, row_count, 1)) < rate).astype(float))
        reference, estimate = (scorer.estimate_score(system, scorer.metrics[0]) for system in scorer.systems)
        detections.append(is_significantly_worse(RATE, estimate, reference))
    return 1 - float(np.mean(detections))


def iterate_results(row_counts: list[int], draw_count: int) -> Iterator[tuple[str, list[float]]]:
    for name, simulation in SIMULATIONS.items():
        yield name, [measure_coverage(simulation, count, draw_count) for count in row_counts]
    yield "study, worst win rate", [compute_minimum_win_rate_coverage(count) for count in row_counts]
    for rate in (0.5, 0.95):
        yield f"no false detection, rate {rate}", [measure_specificity(rate, count, draw_count) for count in row_counts]


def main() -> None:
    draw_count, *row_counts = map(int, sys.argv[1:] or ["400"])
    row_counts = row_counts or [10, 30, 100]
    print(f"{'rows':36}", *(f"{count:7}" for count in row_counts))
    for name, results in iterate_results(row_counts, draw_count):
        print(f"{name:36}", *(f"{result:7.1%}" for result in results), flush=True)


if __name__ == "__main__":
    main()
