"""The papers' feature-based and caption metrics, as `Metric` objects on any backbone."""

import json
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from mugen_story.evaluation import statistics
from mugen_story.evaluation.backbones import Backbone
from mugen_story.evaluation.captions import score_captions
from mugen_story.evaluation.intervals import Interval

from .cases import Case, Media
from .features import FeatureCache
from .scoring import CorpusScores, Metric

_UNBOUNDED = (-np.inf, np.inf)
_KERNEL_DIAGONAL = 8  # the kernel of a row with itself, at unit RMS
# By feature method: the paper's name of the Frechet distance, and the prefix of the generic names.
_DISTANCE_NAMES = {"frames": ("FID", "frame"), "video": ("FVD", "video"), "audio": ("FAD", "audio")}
_CAPTION_NAMES = {"bleu_4": "BLEU-4", "meteor": "METEOR", "rouge_l": "ROUGE-L", "cider": "CIDEr"}


class FeatureMetrics:
    """Factory of the metrics on backbone features.

    A metric has its paper's name only with official weights on data that the engine did not generate.

    Args:
        features: The feature cache.
        is_engine_data: Whether this package's game engine generated the data.
    """

    def __init__(self, features: FeatureCache, is_engine_data: bool) -> None:
        self.features, self.is_engine_data = features, is_engine_data

    def _format_name(self, paper_name: str, generic_name: str, backbone: Backbone) -> str:
        return f"{paper_name if backbone.is_official and not self.is_engine_data else generic_name} ({backbone.name})"

    def create_distances(self, backbone: Backbone, method: str) -> list[Metric]:
        """Create the distances between the generated and the reference feature distributions.

        Args:
            backbone: The feature extractor.
            method: "frames", "video" or "audio".

        Returns:
            The Frechet distance. For "video" and "audio", whose sets are small, the kernel distance follows it.
        """
        paper_name, prefix = _DISTANCE_NAMES[method]

        def extract_features(case: Case, media: Media) -> np.ndarray:
            return np.atleast_2d(self.features.get_media_features(backbone, method, media))

        def compute_kernel_distance(generated: np.ndarray, reference: np.ndarray) -> float:
            # Scale to unit RMS, because the distance between unit-norm vectors would be close to 0.
            scale = max(np.sqrt(np.square(reference).mean()), 1e-12)
            return statistics.kernel_distance(generated / scale, reference / scale)

        shared_options: dict[str, Any] = {"unit": "", "higher_is_better": False, "compares_sets": True}
        frechet = Metric(
            self._format_name(paper_name, f"{prefix} distance", backbone),
            backbone,
            extract_features,
            statistic=statistics.frechet_distance,
            granularity="frame" if method == "frames" else "output",
            is_frechet=True,
            bounds=(0, np.inf),
            get_row_range=_get_frechet_row_range,
            **shared_options,
        )
        kernel = Metric(
            f"{prefix} kernel distance ({backbone.name})",
            backbone,
            extract_features,
            statistic=compute_kernel_distance,
            bounds=_UNBOUNDED,
            get_row_range=_get_kernel_row_range,
            **shared_options,
        )
        return [frechet] if method == "frames" else [frechet, kernel]

    def create_frame_similarity(self, backbone: Backbone) -> Metric:
        """Create SIM, the cosine similarity of each generated frame to the reference frame at its index.

        Args:
            backbone: A backbone with `frames`.

        Returns:
            The metric.
        """

        def measure_similarity(case: Case, media: Media) -> np.ndarray:
            generated = self.features.get_media_features(backbone, "frames", media)
            reference = self.features.get_media_features(backbone, "frames", case.reference)
            return statistics.cosine_per_row(generated, reference)

        name = self._format_name("SIM", "frame similarity", backbone)
        return Metric(
            name, backbone, measure_similarity, granularity="frame", bounds=(-1, 1), get_row_range=_get_cosine_row_range
        )

    def create_text_match(self, backbone: Backbone) -> Metric:
        """Create VTM, the cosine similarity of each sentence to its segment of the video.

        Args:
            backbone: A backbone with `texts`, and with `video` or else `frames`.

        Returns:
            The metric.
        """

        def measure_match(case: Case, media: Media) -> np.ndarray:
            if hasattr(backbone, "video"):
                videos = np.split(media.video, np.cumsum(case.frames_per_text)[:-1])
                segments = [
                    self.features.get_media_features(backbone, "video", Media(video, media.fps)) for video in videos
                ]
            else:
                frame_features = self.features.get_media_features(backbone, "frames", media)
                segments = statistics.split_segments(frame_features, case.frames_per_text)
            text_features = self.features.get_text_features(backbone, case.texts, case.reference)
            return statistics.vtm_per_segment(segments, text_features)

        name = self._format_name("VTM", "text match", backbone)
        return Metric(
            name, backbone, measure_match, granularity="sentence", bounds=(-1, 1), get_row_range=_get_cosine_row_range
        )

    def create_quality(self, backbone: Backbone) -> Metric:
        """Create PQA, the perceptual quality of each video.

        Args:
            backbone: A backbone with `quality`.

        Returns:
            The metric.
        """

        def measure_quality(case: Case, media: Media) -> np.ndarray:
            return statistics.pqa_per_video([self.features.get_media_features(backbone, "quality", media)])["overall"]

        return Metric(self._format_name("PQA", "quality", backbone), backbone, measure_quality)

    def create_relative_similarity(self, backbone: Backbone, source: str, target: str) -> Metric:
        """Create R.Sim, the mean input-output similarity divided by that of the ground truth.

        Args:
            backbone: A backbone that embeds both modalities in a shared space.
            source: The input modality.
            target: The generated modality.

        Returns:
            The metric. Its value is NaN if the ground truth's mean similarity is not positive.
        """

        def embed_media(modality: str, media: Media) -> np.ndarray:
            if modality == "text":
                return self.features.get_text_features(backbone, [media.text or ""], media)
            return self.features.get_media_features(backbone, modality, media)[None]

        def measure_similarity(case: Case, media: Media) -> np.ndarray:
            return statistics.cosine_per_row(embed_media(source, case.reference), embed_media(target, media))

        def compute_ratio(generated: np.ndarray, reference: np.ndarray) -> float:
            return float(generated.mean() / reference.mean()) if reference.mean() > 0 else np.nan

        name = self._format_name("R.Sim", "relative match", backbone)
        return Metric(
            name,
            backbone,
            measure_similarity,
            statistic=compute_ratio,
            bounds=_UNBOUNDED,
            get_row_range=_get_ratio_row_range,
        )


def _get_frechet_row_range(score: float, reference: np.ndarray) -> Interval:
    """An outlier is taken to be orthogonal to the reference row that it replaces, and to have the same norm."""
    return 0, score + 2 * float(np.square(reference).sum(1).mean())


def _get_kernel_row_range(score: float, reference: np.ndarray) -> Interval:
    """A fraction f of outliers adds up to 2 f √(k MMD²) + k f², with k = `_KERNEL_DIAGONAL`.

    An f of up to 4 / n may not have been drawn. Outputs that are paired with their references lower `score` by up to
    2 k / n.
    """
    squared_mmd = max(score + 2 * _KERNEL_DIAGONAL / len(reference), 0)
    half_width = 2 * np.sqrt(_KERNEL_DIAGONAL * squared_mmd) + _KERNEL_DIAGONAL * 4 / (len(reference) + 4)
    return score - half_width, score + half_width


def _get_cosine_row_range(score: float, reference: np.ndarray) -> Interval:
    """The worst output is taken to be unrelated to its target, which is a similarity of 0 and not of -1."""
    return min(score, 0), 1


def _get_ratio_row_range(score: float, reference: np.ndarray) -> Interval:
    """A row contributes a cosine similarity, divided by the mean similarity of the ground truth."""
    return min(score, 0), 1 / max(float(reference.mean()), 1e-12)


def create_caption_metrics(
    captioner: Any, get_caption: Callable[[Media], str], tokenize: str
) -> tuple[list[Metric], str | None]:
    """Create BLEU-4, METEOR, ROUGE-L and CIDEr.

    Args:
        captioner: The `name` and `digest` of the captioning model, or None if the outputs are captions themselves.
        get_caption: Returns the caption of an output.
        tokenize: "none" or "ptb".

    Returns:
        The metrics, and the reason that METEOR is omitted, or None.
    """
    probe = score_captions(["a", "b"], ["a", "b"], tokenize)  # finds out whether METEOR is available

    def serialize_captions(case: Case, media: Media) -> np.ndarray:
        if (key := ("caption", id(get_caption))) not in media.cache:
            media.cache[key] = get_caption(media)
        return np.array([json.dumps([media.cache[key], list(case.texts)])], object)

    @lru_cache(maxsize=64)  # the four metrics share one scoring pass
    def score_rows(rows: tuple[str, ...]) -> tuple[Any, Callable[[Sequence[int]], dict[str, float]]]:
        predictions, references = zip(*map(json.loads, rows))
        scores = score_captions(list(predictions), list(references), tokenize)
        return scores, lru_cache(maxsize=256)(scores.compute_subset_scores)

    def create_metric(key: str) -> Metric:
        def score_corpus(rows: np.ndarray) -> CorpusScores:
            scores, compute_subset_scores = score_rows(tuple(rows))
            return CorpusScores(
                values=np.arange(len(rows)),
                statistic=lambda indices, _: compute_subset_scores(tuple(indices.tolist()))[key],
                row_scores=scores.items[key],
            )

        return Metric(
            _CAPTION_NAMES[key] + (f" ({captioner.name})" if captioner else ""),
            captioner,
            serialize_captions,
            score_corpus=score_corpus,
            bounds=(0, 10 if key == "cider" else 1),
        )

    return [create_metric(key) for key in _CAPTION_NAMES if key in probe.corpus], probe.note
