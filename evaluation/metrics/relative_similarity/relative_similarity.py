"""The `evaluate` module for relative similarity."""

from typing import Any, ClassVar

from mugen_story.evaluation import statistics
from mugen_story.evaluation.metrics import base


class RelativeSimilarity(base.Metric):
    """MUGEN's R.Sim: the similarity of samples to their inputs, divided by that of the real clips."""

    columns: ClassVar = dict.fromkeys(("predictions", "references", "inputs"), base.VECTOR)

    def _compute(self, predictions: list[Any], references: list[Any], inputs: list[Any]) -> dict[str, float]:
        """`predictions`, `references` and `inputs` embed the samples, the real clips and the conditioning inputs."""
        return {"relative_similarity": statistics.relative_similarity(inputs, predictions, references)}
