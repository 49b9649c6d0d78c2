"""The `evaluate` module for SIM."""

from typing import Any

from mugen_story.evaluation import statistics
from mugen_story.evaluation.metrics import base


class SIM(base.Metric):
    """StoryBench's SIM: the mean cosine similarity between generated and real frames of the same index."""

    def _compute(self, predictions: list[Any], references: list[Any]) -> dict[str, float]:
        """`predictions` and `references` are features (frames, dimensions), equally long and in the same order."""
        return {"sim": statistics.sim(predictions, references)}
