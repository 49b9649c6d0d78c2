"""The `evaluate` module for recall at k."""

from collections.abc import Sequence
from typing import Any

from mugen_story.evaluation import statistics
from mugen_story.evaluation.metrics import base


class RecallAtK(base.Metric):
    """The fraction of queries whose correct candidate is among the k most similar ones."""

    def _compute(
        self, predictions: list[Any], references: list[Any], k: int | Sequence[int] = (1, 5, 10)
    ) -> dict[str, float]:
        """`predictions` are query embeddings, and `references` those of the correct candidates, in the same order."""
        similarity = statistics.cosine_matrix(predictions, references)
        cutoffs = k if isinstance(k, Sequence) else [k]
        return {f"recall_at_{cutoff}": statistics.recall_at_k(similarity, cutoff) for cutoff in cutoffs}
