"""Tests of the metric formulas, against closed forms and values from the reference implementations."""

import numpy as np
import pytest
from support import read_json

from mugen_story import MugenStoryError
from mugen_story.evaluation import statistics


@pytest.fixture(scope="module")
def goldens(reference):
    return read_json(reference.parent / "storybench/goldens/metric_arithmetic.json")


def sample_normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def assert_scores_match_golden(scores, expected, scale=1):
    assert scale * np.array(scores) == pytest.approx(expected["per_sample"], rel=1e-6)
    assert scale * np.array(statistics.compute_mean_and_std(scores)) == pytest.approx(
        [expected["mean"], expected["std"]], rel=1e-6
    )


def test_frechet_equals_storybench(goldens):
    for case in goldens["frechet"]["cases"]:
        draw, latent = np.random.RandomState(case["seed"]).standard_normal, case["latent"]
        mix = draw((latent, case["dim"])) / np.sqrt(latent)
        real, fake = draw((case["n_real"], latent)) @ mix, draw((case["n_fake"], latent)) @ mix
        fake = real if case["same"] else case["scale"] * fake + case["shift"]
        real, fake = (real.clip(0), fake.clip(0)) if case["relu"] else (real, fake)
        assert [real.sum(), fake.sum()] == pytest.approx(case["sums"])
        distance = statistics.frechet_distance(real, fake)
        assert distance == pytest.approx(case["svd"], rel=1e-7, abs=1e-5), case["name"]
        assert case["official"] is None or distance == pytest.approx(case["official"], rel=1e-5, abs=1e-3)


def test_frechet_equals_mugen(reference):
    expected = np.load(reference.parent / "checkpoints/fvd_i3d.npz")
    distance = statistics.frechet_distance(expected["features_a"], expected["features_b"])
    assert distance == pytest.approx(expected["frechet_distance"], rel=1e-4)


def test_fid_and_sim_over_samples_equal_storybench(goldens):
    draw = np.random.RandomState(20).standard_normal
    real = draw((120, 24)) + 0.5
    samples = [real + noise * draw((120, 24)) for noise in (0.25, 0.5, 1, 2)]
    assert_scores_match_golden(
        [statistics.frechet_distance(sample, real) for sample in samples], goldens["four_samples"]["fid"]
    )
    assert_scores_match_golden(
        [statistics.sim(sample, real) for sample in samples], goldens["four_samples"]["sim"], 100
    )


def test_vtm_equals_storybench(goldens):
    draw, counts = np.random.RandomState(21).standard_normal, [5, 3, 12, 2, 9, 1]
    texts = draw((6, 16))
    samples = np.repeat(texts, counts, axis=0) + draw((4, 32, 16))
    assert_scores_match_golden(
        [statistics.vtm(statistics.split_segments(sample, counts), texts) for sample in samples],
        goldens["vtm"]["vtm_clip"],
        100,
    )


def test_pqa_equals_storybench_with_branches_swapped(goldens):
    for case in goldens["pqa_fusion"]["cases"]:
        actual = statistics.pqa([[case["raw_technical"], case["raw_aesthetic"]]])
        assert [100 * actual[name] for name in ("technical", "aesthetic", "overall")] == pytest.approx(
            [case[name] for name in ("aesthetic", "technical", "overall")]
        )


@pytest.mark.parametrize(("count", "dimensions", "rank"), [(2500, 6, 6), (5, 300, 300), (60, 20, 3), (2, 1, 1)])
def test_frechet_matches_closed_form_for_scaled_and_shifted_copy(count, dimensions, rank):
    a = sample_normal(count, rank) @ sample_normal(rank, dimensions, seed=1)
    a -= a.mean(0)
    expected = 0.25 * dimensions + (3 - 1) ** 2 * a.var(0, ddof=1).sum()
    assert statistics.frechet_distance(a, 3 * a[::-1] + 0.5) == pytest.approx(expected, rel=1e-6)
    assert 0 <= statistics.frechet_distance(a, a) < 1e-9 * expected


def test_frechet_supports_unequal_sizes_and_zero_variance():
    small_set, large_set = sample_normal(4, 10), sample_normal(50, 10, seed=1)
    roots = np.sqrt(np.linalg.eigvals(np.cov(small_set.T) @ np.cov(large_set.T)).real.clip(0)).sum()
    covariance_term = np.cov(small_set.T).trace() + np.cov(large_set.T).trace() - 2 * roots
    expected = np.square(small_set.mean(0) - large_set.mean(0)).sum() + covariance_term
    assert [
        statistics.frechet_distance(small_set, large_set),
        statistics.frechet_distance(large_set, small_set),
    ] == pytest.approx([expected] * 2)
    assert statistics.frechet_distance(np.zeros((9, 3)), np.ones((9, 3), np.uint8)) == 3
    assert (
        "4 samples" in statistics.describe_frechet_bias(*small_set.shape)
        and statistics.describe_frechet_bias(*large_set.shape) is None
    )


def test_kernel_distance_matches_naive_implementation(monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_SIZE", 3)
    a, b = sample_normal(7, 4), sample_normal(5, 4, seed=1) + 1

    def compute_mean_kernel(xs, ys):
        pairs = [(x, y) for i, x in enumerate(xs) for j, y in enumerate(ys) if xs is not ys or i != j]
        return np.mean([(x @ y / 4 + 1) ** 3 for x, y in pairs])

    assert statistics.kernel_distance(a, b) == pytest.approx(
        compute_mean_kernel(a, a) + compute_mean_kernel(b, b) - 2 * compute_mean_kernel(a, b)
    )


def test_kernel_distance_is_unbiased_on_small_sets_unlike_frechet():
    draws = sample_normal(200, 2, 10, 32)
    assert abs(np.mean([statistics.kernel_distance(*pair) for pair in draws])) < 0.02
    assert statistics.frechet_distance(*draws[0]) > 20


def test_cosine_metrics_match_expected_values():
    x, y = [[2, 0], [0, 3]], [[1, 1], [0, -1]]
    assert statistics.cosine_per_row(x, y) == pytest.approx([0.5**0.5, -1])
    assert statistics.cosine_per_row([[0, 0]], [[1, 1]]) == [0]
    assert statistics.vtm_per_segment([x, [5, 0]], [[7, 0], [1, 0]]) == pytest.approx([0.5, 1])
    # A mean of ratios would be 1 / 0.6 / 2.
    assert statistics.relative_similarity([[1, 0]] * 2, [[1, 0], [0, 1]], [[3, 4], [1, 0]]) == pytest.approx(0.5 / 0.8)


def test_pqa_standardizes_each_branch_separately():
    scores = statistics.pqa_per_video([[-0.08285, 0.1107], [-0.08285, 0.1107 + 0.07355], [-1e4, 1e4]])
    assert scores["aesthetic"] == pytest.approx([0.5, 0.5, 0])
    assert scores["technical"] == pytest.approx([0.5, 1 / (1 + np.exp(-1)), 1])
    assert scores["overall"][1] == pytest.approx(1 / (1 + np.exp(-0.6104)))


def test_recall_splits_ties_and_is_order_invariant(monkeypatch):
    monkeypatch.setattr(statistics, "_BLOCK_SIZE", 2)
    similarity = np.array([[9, 1, 2], [5, 4, 0], [3, 3, 3]])
    assert statistics.recall_per_query(similarity, 1) == pytest.approx([1, 0, 1 / 3])
    assert statistics.recall_per_query(similarity[::-1, ::-1], 2) == pytest.approx([2 / 3, 1, 1])
    assert statistics.recall_at_k(similarity, 10) == 1
    collapsed = np.tile(sample_normal(1, 77), (50, 1))
    assert statistics.recall_at_k(statistics.cosine_matrix(sample_normal(50, 77), collapsed), 5) == pytest.approx(0.1)


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (statistics.frechet_distance, (sample_normal(1, 4), sample_normal(9, 4)), "at least 2 samples"),
        (statistics.kernel_distance, (sample_normal(9, 4), sample_normal(1, 4)), "at least 2 samples"),
        (statistics.frechet_distance, (sample_normal(9, 4), sample_normal(9, 5)), "4 and 5 dimensions"),
        (statistics.frechet_distance, ([[1, np.nan], [1, 2]], sample_normal(9, 2)), "NaN"),
        (statistics.frechet_distance, ([[1], [1, 2]], sample_normal(9, 2)), "differ in length"),
        (statistics.frechet_distance, ([], sample_normal(9, 2)), r"\(0,\)"),
        (statistics.sim, (sample_normal(8, 4), sample_normal(9, 4)), "unequal lengths: 8 and 9"),
        (statistics.vtm, (sample_normal(2, 4), sample_normal(3, 4)), "unequal lengths"),
        (statistics.split_segments, (sample_normal(9, 4), [4, 4]), "9 frames"),
        (statistics.split_segments, (sample_normal(9, 4), [9, 0]), "at least one frame"),
        (statistics.pqa, (sample_normal(9, 3),), "aesthetic and a technical"),
        (statistics.relative_similarity, ([[1, 0]], [[1, 0]], [[0, 1]]), "similarity of inputs and real is 0"),
        (statistics.recall_at_k, (sample_normal(3, 2), 1), "3 queries and 2 candidates"),
        (statistics.recall_at_k, (sample_normal(3, 3), 0), "k is 0"),
        (statistics.compute_mean_and_std, ([],), "one value per sample index"),
    ],
)
def test_invalid_input_raises_descriptive_error(function, arguments, message):
    with pytest.raises(MugenStoryError, match=message):
        function(*arguments)
