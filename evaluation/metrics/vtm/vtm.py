"""The `evaluate` module for VTM."""

from typing import Any, ClassVar

import numpy as np
from datasets import List

from mugen_story.evaluation import statistics
from mugen_story.evaluation.metrics import base


class VTM(base.Metric):
    """StoryBench's video-text matching: the mean cosine similarity between each sentence and its segment's frames."""

    columns: ClassVar = {"predictions": List(base.VECTOR), "references": base.VECTOR}

    def prepare(self, column: str, items: Any) -> list[Any]:
        """Convert the `items` of `column` to float64, with each predicted segment as a 2D array."""
        if column == "references":
            return super().prepare(column, items)
        return [base.Metric.prepare(self, column, np.atleast_2d(segment)) for segment in items]

    def _compute(self, predictions: list[Any], references: list[Any]) -> dict[str, float]:
        """`predictions` has the frame features or one vector per segment, and `references` the sentence features."""
        return {"vtm": statistics.vtm(predictions, references)}
