"""The `evaluate` module for the kernel distance."""

from typing import Any

from mugen_story.evaluation import statistics
from mugen_story.evaluation.metrics import base


class KernelDistance(base.SetMetric):
    """The unbiased squared MMD of KID, which suits sets that are too small for a Frechet distance."""

    def _compute(self, predictions: list[Any], references: list[Any]) -> dict[str, float]:
        """`predictions` and `references` are features (samples, dimensions), with at least two samples each."""
        return {"kernel_distance": statistics.kernel_distance(*self.without_padding(predictions, references))}
