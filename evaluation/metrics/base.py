"""Base classes of the `evaluate` modules. Published metric scripts depend on the names in this module.

A script must import this module and not its classes, because `evaluate.load` selects the first class that it finds.
"""

import inspect
from typing import Any, ClassVar

import evaluate
import numpy as np
from datasets import Features, List, Value

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation import statistics

VECTOR = List(Value("float64"))


class Metric(evaluate.Metric):
    """Base class of the metrics.

    A subclass's docstring is the metric's description, and that of its `_compute` is the description of its inputs.

    Attributes:
        columns: The `datasets` feature type of each input column.
        is_paired: Whether all columns must have the same length.
    """

    columns: ClassVar[dict[str, Any]] = {"predictions": VECTOR, "references": VECTOR}
    is_paired = True

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description=inspect.getdoc(self),
            citation="",
            inputs_description=inspect.getdoc(self._compute),
            features=Features(self.columns),
            license="Apache-2.0",
        )

    def prepare(self, column: str, items: Any) -> list[Any]:
        """Validate one column of a batch, and convert it to the column's type.

        Args:
            column: A key of `columns`.
            items: Features of shape `(item_count, feature_size)`.

        Returns:
            One float64 vector per item.
        """
        return list(statistics.as_features(items).astype(np.float64))

    def add_batch(self, **batch: Any) -> None:
        """Add a batch for `compute` to score.

        Args:
            **batch: The items of each of `columns`.
        """
        provided = {name: items for name, items in batch.items() if items is not None}
        if provided.keys() != self.columns.keys():
            raise MugenStoryError(
                f"{self.name} requires {', '.join(self.columns)}, got {', '.join(provided) or 'no input'}."
            )
        prepared = {name: self.prepare(name, items) for name, items in provided.items()}
        lengths = {len(items) for items in prepared.values()}
        if self.is_paired and len(lengths) > 1:
            description = ", ".join(f"{len(items)} {name}" for name, items in prepared.items())
            raise MugenStoryError(f"{self.name} requires paired inputs, got unequal lengths: {description}.")
        # evaluate stores an Arrow table, so shorter columns are padded with None.
        super().add_batch(**{name: items + [None] * (max(lengths) - len(items)) for name, items in prepared.items()})

    def add(self, *, prediction: Any = None, reference: Any = None, **other_columns: Any) -> None:
        """Add one item for `compute` to score.

        Args:
            prediction: The item's value in the `predictions` column.
            reference: Its value in the `references` column.
            **other_columns: Its values in any other columns.
        """
        item = {"predictions": prediction, "references": reference} | other_columns
        self.add_batch(**{name: [value] for name, value in item.items() if value is not None})


class SetMetric(Metric):
    """Base class of metrics that compare two sets, which may differ in size."""

    is_paired = False

    @staticmethod
    def without_padding(*columns: list[Any]) -> list[np.ndarray]:
        """Remove the None rows that `add_batch` pads columns with.

        Args:
            *columns: Padded columns of feature vectors.

        Returns:
            An array of shape `(item_count, feature_size)` for each column.
        """
        return [statistics.as_features([row for row in column if row is not None]) for column in columns]


class Frechet(SetMetric):
    """Base class of the Frechet distances.

    Attributes:
        key: The key of the distance in the result.
    """

    key: str

    def _compute(self, predictions: list[Any], references: list[Any]) -> dict[str, Any]:
        """`predictions` and `references` are features (samples, dimensions), with at least two samples each."""
        generated, real = self.without_padding(predictions, references)
        note = statistics.describe_frechet_bias(*min(generated.shape, real.shape))
        return {self.key: statistics.frechet_distance(generated, real)} | ({"note": note} if note else {})
