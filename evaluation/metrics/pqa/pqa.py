"""The `evaluate` module for PQA."""

from typing import Any, ClassVar

from mugen_story.evaluation import statistics
from mugen_story.evaluation.metrics import base


class PQA(base.Metric):
    """StoryBench's perceptual quality assessment: DOVER's raw scores, scaled and averaged over videos."""

    columns: ClassVar = {"predictions": base.VECTOR}

    def _compute(self, predictions: list[Any]) -> dict[str, float]:
        """`predictions` has DOVER's raw aesthetic and technical score for each video. There are no references."""
        scores = statistics.pqa(predictions)
        return {"pqa": scores.pop("overall")} | scores
