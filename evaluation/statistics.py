"""Metric formulas, on features from any backbone. Scores are unscaled: 1 is the papers' 100.

Features have shape `(item_count, feature_size)`. Where a score is a mean over items, a `*_per_*` function returns
the terms. Functions are named after their metrics, and published metric scripts import them by those names.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import ArrayLike

from mugen_story.errors import MugenStoryError, check_count

_BLOCK_SIZE = 2048  # rows per block, so that no temporary array is quadratic in the set size
_TIE_TOLERANCE = 1e-6  # relative. A matrix product rounds equal rows differently, depending on their position
_MAX_MAGNITUDE = 1e30  # keeps the cubic kernel finite in float64
_MAX_SIMILARITY_COUNT = 1 << 31  # 8 GB
# DOVER's score fusion constants, each as (aesthetic, technical).
_PQA_MEANS = (-0.08285, 0.1107)
_PQA_STDS = (0.03774, 0.07355)
_PQA_WEIGHTS = (0.3896, 0.6104)


def frechet_distance(a: ArrayLike, b: ArrayLike) -> float:
    """Compute the Frechet distance between Gaussians fitted to two sets: FID, FVD or FAD, depending on the backbone.

    Covariances use the n - 1 denominator. If they are AᵀA and BᵀB, the trace of the square root of their product is
    the sum of the singular values of ABᵀ. That needs no matrix square root, and no matrix with more rows than samples.

    Args:
        a: Features of shape `(count_a, feature_size)`, with at least 2 rows.
        b: Features of shape `(count_b, feature_size)`, with at least 2 rows.

    Returns:
        The squared distance, which is never negative.
    """
    sets = _check_sets(a, b, "A Frechet distance")
    (mean_a, root_a), (mean_b, root_b) = sorted(map(_fit_gaussian, sets), key=lambda fit: len(fit[1]))
    cross = root_a @ root_b.T
    cross_trace = np.sqrt(np.linalg.eigvalsh(cross @ cross.T).clip(0)).sum()
    trace_sum = np.square(root_a).sum() + np.square(root_b).sum()
    return max(0.0, float(np.square(mean_a - mean_b).sum() + trace_sum - 2 * cross_trace))


def describe_frechet_bias(sample_count: int, feature_size: int) -> str | None:
    """Return a warning if a Frechet distance is estimated from a singular covariance.

    Args:
        sample_count: Size of the smaller set.
        feature_size: Number of feature dimensions.

    Returns:
        The warning, or None if `sample_count > feature_size`.
    """
    if sample_count > feature_size:
        return None
    return (
        f"{sample_count:,} samples are too few for a covariance of {feature_size:,} dimensions, so this Frechet "
        "distance is biased upwards. Compare it only at the same sample count, or use the kernel distance."
    )


def kernel_distance(a: ArrayLike, b: ArrayLike) -> float:
    """Compute KID's estimate of the squared MMD over all pairs, with the kernel (x·y / feature_size + 1)³.

    Args:
        a: Features of shape `(count_a, feature_size)`, with at least 2 rows.
        b: Features of shape `(count_b, feature_size)`, with at least 2 rows.

    Returns:
        The estimate. It is unbiased for independent sets of any size, so it can be negative.
    """
    x, y = (features.astype(np.float64) for features in _check_sets(a, b, "A kernel distance"))

    def sum_kernel(products: np.ndarray) -> float:
        scaled = products / x.shape[1] + 1
        return float((scaled * scaled * scaled).sum())

    def sum_over_pairs(first: np.ndarray, second: np.ndarray) -> float:
        return sum(
            sum_kernel(rows @ columns.T) for rows in _iterate_blocks(first) for columns in _iterate_blocks(second)
        )

    def compute_off_diagonal_mean(features: np.ndarray) -> float:
        diagonal_sum = sum_kernel(np.square(features).sum(1))
        return (sum_over_pairs(features, features) - diagonal_sum) / len(features) / (len(features) - 1)

    within = compute_off_diagonal_mean(x) + compute_off_diagonal_mean(y)
    return within - 2 * sum_over_pairs(x, y) / len(x) / len(y)


def cosine_per_row(a: ArrayLike, b: ArrayLike) -> np.ndarray:
    """Compute the cosine similarity of paired rows: the terms of SIM and of relative similarity.

    Args:
        a: Features of shape `(item_count, feature_size)`.
        b: Features of the same shape.

    Returns:
        Float64 array of shape `(item_count,)`.
    """
    x, y = _check_same_dimensions(a, b)
    _check_paired(len(x), len(y))
    blocks = zip(_iterate_blocks(x), _iterate_blocks(y))
    return np.concatenate([(_normalize_rows(left) * _normalize_rows(right)).sum(1) for left, right in blocks])


def sim(generated: ArrayLike, real: ArrayLike) -> float:
    """Compute StoryBench's SIM.

    Args:
        generated: Frame features of all generated videos, concatenated to `(frame_count, feature_size)`.
        real: Frame features of the real videos, with the same shape and order.

    Returns:
        The mean cosine similarity between frames of the same index.
    """
    return float(cosine_per_row(generated, real).mean())


def split_segments(frames: ArrayLike, frames_per_text: Sequence[int]) -> list[np.ndarray]:
    """Split the frame features of one video into a segment per sentence.

    Args:
        frames: Features of shape `(frame_count, feature_size)`.
        frames_per_text: Frame count of each sentence. The counts are positive and sum to `frame_count`.

    Returns:
        The features of each segment.
    """
    features = as_features(frames)
    if min(frames_per_text, default=0) < 1 or sum(frames_per_text) != len(features):
        raise MugenStoryError(
            f"frames_per_text={list(frames_per_text)} must sum to the video's {len(features)} frames, with at least "
            "one frame per sentence. Exclude the context frames."
        )
    return np.split(features, np.cumsum(frames_per_text)[:-1])


def vtm_per_segment(segments: Sequence[ArrayLike] | np.ndarray, texts: ArrayLike) -> np.ndarray:
    """Compute the mean cosine similarity between each sentence and the frames of its segment.

    This equals StoryBench's dot product of the unit text vector with the mean of the unit frame vectors.

    Args:
        segments: For each sentence, frame features `(frame_count, feature_size)` or one vector `(feature_size,)`.
        texts: Sentence features of shape `(segment_count, feature_size)`.

    Returns:
        Float64 array of shape `(segment_count,)`.
    """
    sentences = as_features(texts)
    _check_paired(len(segments), len(sentences))
    pairs = (_check_same_dimensions(np.atleast_2d(segment), text[None]) for segment, text in zip(segments, sentences))
    return np.array([(_normalize_rows(frames) * _normalize_rows(text)).sum(1).mean() for frames, text in pairs])


def vtm(segments: Sequence[ArrayLike] | np.ndarray, texts: ArrayLike) -> float:
    """Compute StoryBench's video-text matching score.

    Args:
        segments: For each sentence, frame features `(frame_count, feature_size)` or one vector `(feature_size,)`.
        texts: Sentence features of shape `(segment_count, feature_size)`.

    Returns:
        The mean of `vtm_per_segment`.
    """
    return float(vtm_per_segment(segments, texts).mean())


def pqa_per_video(raw: ArrayLike) -> dict[str, np.ndarray]:
    """Convert DOVER's raw scores to quality scores in [0, 1].

    Args:
        raw: Aesthetic and technical scores, of shape `(video_count, 2)`.

    Returns:
        Arrays of shape `(video_count,)` under the keys `aesthetic`, `technical` and `overall`.
    """
    pairs = as_features(raw)
    if pairs.shape[1] != 2:
        raise MugenStoryError(f"raw must have an aesthetic and a technical score per video, got shape {pairs.shape}.")
    standardized = (pairs.astype(np.float64) - _PQA_MEANS) / _PQA_STDS
    logits = {"aesthetic": standardized[:, 0], "technical": standardized[:, 1], "overall": standardized @ _PQA_WEIGHTS}
    return {name: (1 + np.tanh(values / 2)) / 2 for name, values in logits.items()}  # a sigmoid that cannot overflow


def pqa(raw: ArrayLike) -> dict[str, float]:
    """Compute StoryBench's perceptual quality assessment.

    Args:
        raw: DOVER's aesthetic and technical scores, of shape `(video_count, 2)`.

    Returns:
        The means of `pqa_per_video`, under the same keys.
    """
    return {name: float(values.mean()) for name, values in pqa_per_video(raw).items()}


def relative_similarity(inputs: ArrayLike, generated: ArrayLike, real: ArrayLike) -> float:
    """Compute MUGEN's R.Sim.

    Args:
        inputs: Embeddings of the conditioning inputs, of shape `(item_count, feature_size)`.
        generated: Embeddings of the generated samples, with the same shape and order.
        real: Embeddings of the real clips, with the same shape and order.

    Returns:
        The mean input-sample cosine similarity divided by the mean input-real one: a ratio of means.
    """
    baseline = sim(inputs, real)
    if baseline == 0:
        raise MugenStoryError("The mean similarity of inputs and real is 0. Use a retriever trained on this data.")
    return sim(inputs, generated) / baseline


def cosine_matrix(queries: ArrayLike, candidates: ArrayLike) -> np.ndarray:
    """Compute the cosine similarity of every query with every candidate.

    Args:
        queries: Features of shape `(query_count, feature_size)`.
        candidates: Features of shape `(candidate_count, feature_size)`.

    Returns:
        Float32 array of shape `(query_count, candidate_count)`.
    """
    rows, columns = _check_same_dimensions(queries, candidates)
    if len(rows) * len(columns) > _MAX_SIMILARITY_COUNT:
        raise MugenStoryError(
            f"{len(rows):,} queries by {len(columns):,} candidates are over the limit of "
            f"{_MAX_SIMILARITY_COUNT:,} pairs. Call `recall_per_query` on batches of queries."
        )
    return _normalize_rows(rows).astype(np.float32) @ _normalize_rows(columns).astype(np.float32).T


def recall_per_query(similarity: ArrayLike, k: int, query_offset: int = 0) -> np.ndarray:
    """Compute whether each query ranks its correct candidate in the top `k`.

    A tie counts as the probability of a hit under random tie-breaking, so the order of candidates does not matter.

    Args:
        similarity: Array of shape `(query_count, candidate_count)`.
        k: Rank cutoff.
        query_offset: Index of the first query, if these are a batch. Row `i` has the correct candidate
            `query_offset + i`.

    Returns:
        Float64 array of shape `(query_count,)` in [0, 1].
    """
    scores = as_features(similarity)
    check_count("k", k, 1, 10**9)
    if query_offset + len(scores) > scores.shape[1]:
        raise MugenStoryError(
            f"similarity has {len(scores)} queries and {scores.shape[1]} candidates. "
            "Every query must have its correct candidate."
        )
    tolerance, hits = _TIE_TOLERANCE * max(float(scores.max()), -float(scores.min())), []
    for rows, correct in zip(_iterate_blocks(scores), _iterate_blocks(scores.diagonal(query_offset)[:, None])):
        higher_count = (rows > correct + tolerance).sum(1)
        tied_count = (rows >= correct - tolerance).sum(1) - higher_count
        hits.append(((k - higher_count) / tied_count).clip(0, 1))
    return np.concatenate(hits)


def recall_at_k(similarity: ArrayLike, k: int) -> float:
    """Compute recall at `k`.

    Args:
        similarity: Array of shape `(query_count, candidate_count)`. Query `i` has the correct candidate `i`.
        k: Rank cutoff.

    Returns:
        The mean of `recall_per_query`.
    """
    return float(recall_per_query(similarity, k).mean())


def compute_mean_and_std(scores: ArrayLike) -> tuple[float, float]:
    """Summarize a metric over sample indices, as both papers do.

    Args:
        scores: One score per sample index.

    Returns:
        The mean and the population standard deviation.
    """
    values = np.asarray(scores, np.float64)
    if values.ndim != 1 or not len(values):
        raise MugenStoryError(f"scores must have one value per sample index, got shape {values.shape}.")
    return float(values.mean()), float(values.std())


def as_features(values: ArrayLike) -> np.ndarray:
    """Validate features and convert them to an array.

    Args:
        values: Finite numbers of shape `(item_count, feature_size)`, not empty.

    Returns:
        The array, with its dtype unchanged.

    Raises:
        MugenStoryError: If the shape, dtype or magnitude is invalid.
    """
    requirement = "Expected finite numbers of shape (items, dimensions), all from one backbone."
    try:
        features = np.asarray(values)
    except ValueError:
        raise MugenStoryError(f"The features differ in length. {requirement}") from None
    if features.ndim != 2 or not features.size or features.dtype.kind not in "fiu":
        raise MugenStoryError(f"The features are {features.dtype} {features.shape}. {requirement}")
    if not -_MAX_MAGNITUDE <= float(features.min()) <= float(features.max()) <= _MAX_MAGNITUDE:
        raise MugenStoryError(
            f"The features contain NaN, infinity or a magnitude over {_MAX_MAGNITUDE:g}. {requirement}"
        )
    return features


def _check_same_dimensions(a: ArrayLike, b: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = as_features(a), as_features(b)
    if x.shape[1] != y.shape[1]:
        raise MugenStoryError(f"The features have {x.shape[1]} and {y.shape[1]} dimensions. Use one backbone for both.")
    return x, y


def _check_sets(a: ArrayLike, b: ArrayLike, metric_name: str) -> tuple[np.ndarray, np.ndarray]:
    x, y = _check_same_dimensions(a, b)
    if min(len(x), len(y)) < 2:
        raise MugenStoryError(f"{metric_name} requires at least 2 samples in each set, got {len(x)} and {len(y)}.")
    return x, y


def _check_paired(first_length: int, second_length: int) -> None:
    if first_length != second_length:
        raise MugenStoryError(
            f"This metric requires paired inputs, got unequal lengths: {first_length} and {second_length}."
        )


def _iterate_blocks(rows: np.ndarray) -> Iterator[np.ndarray]:
    return (rows[start : start + _BLOCK_SIZE] for start in range(0, len(rows), _BLOCK_SIZE))


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    """Scale rows to unit length in float64. A zero row stays zero, so its cosine similarities are 0."""
    rows = rows.astype(np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(np.finfo(np.float64).tiny)


def _fit_gaussian(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean, and a matrix R such that RᵀR is the covariance."""
    count, dimensions = features.shape
    mean = features.mean(0, dtype=np.float64)
    if count <= dimensions:
        return mean, (features - mean) / np.sqrt(count - 1)
    covariance = np.zeros((dimensions, dimensions))
    for rows in _iterate_blocks(features):
        centered = rows - mean
        covariance += centered.T @ centered
    covariance /= count - 1
    return mean, _compute_cholesky(covariance)


def _compute_cholesky(covariance: np.ndarray, ridge: float = 0) -> np.ndarray:
    """Return the upper Cholesky factor, adding a ridge of the order of the rounding error if it is needed.

    Repeated frames or a constant feature make the covariance singular.
    """
    try:
        return np.linalg.cholesky(covariance + ridge * np.eye(len(covariance)), upper=True)
    except np.linalg.LinAlgError:
        return _compute_cholesky(covariance, max(10 * ridge, 1e-16 * covariance.trace(), np.finfo(np.float64).tiny))
