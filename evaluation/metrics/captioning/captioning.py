"""The `evaluate` module for caption metrics."""

from typing import Any, ClassVar

from datasets import List, Value

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation import captions
from mugen_story.evaluation.metrics import base


class Captioning(base.Metric):
    """BLEU-4, METEOR, ROUGE-L and CIDEr, computed with pycocoevalcap."""

    columns: ClassVar = {"predictions": Value("string"), "references": List(Value("string"))}

    def prepare(self, column: str, items: Any) -> list[Any]:
        """Validate the `items` of `column`, and wrap each single reference in a list."""
        if isinstance(items, str) or not len(items):
            raise MugenStoryError(f"{column} must be a list with one item per caption, got {items!r:.60}.")
        return [[item] if column == "references" and isinstance(item, str) else item for item in items]

    def _compute(self, predictions: list[str], references: list[list[str]], tokenize: str = "none") -> dict[str, Any]:
        """Each prediction has one reference or a list. `tokenize` is "none", as in MUGEN, or "ptb", as in COCO."""
        scores = captions.score_captions(predictions, references, tokenize)
        return scores.corpus | ({"note": scores.note} if scores.note else {})
