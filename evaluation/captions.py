"""BLEU-4, METEOR, ROUGE-L and CIDEr, computed with pycocoevalcap. Scores are unscaled: 1 is the papers' 100."""

import logging
import re
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from typing import Any

import numpy as np

from mugen_story.errors import MAX_TEXT_CHARACTERS, MugenStoryError, check_choice
from mugen_story.evaluation import coco_java

logger = logging.getLogger(__name__)

TOKENIZERS = ("none", "ptb")
_LINE_BREAKS = re.compile("[\n\r\v\f\x1c-\x1e\x85\u2028\u2029]")
_UNDEFINED_CIDER_NOTE = (
    "CIDEr is undefined: it weights n-grams by their inverse document frequency, which is 0 if all captions have the "
    "same references. Score two or more captions with different references."
)


class CaptionScores:
    """The scores of one corpus, under the keys `bleu_4`, `meteor`, `rouge_l` and `cider`.

    Args:
        predictions: Captions without line breaks.
        references: The reference captions of each prediction.

    Attributes:
        corpus: Corpus-level scores. BLEU and METEOR pool their match counts, so they are not the means of `items`.
        items: Per-caption scores, each of shape `(caption_count,)`.
        note: The reason that `meteor` is absent or that `cider` is NaN, or None.
    """

    def __init__(self, predictions: list[str], references: list[list[str]]) -> None:
        from pycocoevalcap.bleu.bleu_scorer import BleuScorer
        from pycocoevalcap.cider.cider import Cider
        from pycocoevalcap.rouge.rouge import Rouge

        self._bleu = BleuScorer(n=4)
        for pair in zip(predictions, references):
            self._bleu += pair
        self.items = {"bleu_4": np.array(self._bleu.compute_score("closest", verbose=0)[1][3])}

        notes = []
        try:
            self._meteor_statistics = coco_java.compute_meteor_statistics(predictions, references)
            self.items["meteor"] = np.array(coco_java.compute_meteor_scores(self._meteor_statistics)[:-1])
        except coco_java.JavaUnavailableError as error:
            notes.append(str(error))
            logger.warning(notes[-1])

        texts_by_index = dict(enumerate(references)), {index: [text] for index, text in enumerate(predictions)}
        self.items["rouge_l"] = Rouge().compute_score(*texts_by_index)[1]
        if len({frozenset(tuple(text.split()) for text in texts) - {()} for texts in references}) > 1:
            self.items["cider"] = Cider().compute_score(*texts_by_index)[1]
        else:
            self.items["cider"] = np.full(len(predictions), np.nan)
            notes.append(_UNDEFINED_CIDER_NOTE)
        self.note = " ".join(notes) or None
        self.corpus = self.compute_subset_scores(range(len(predictions)))

    def compute_subset_scores(self, indices: Iterable[int]) -> dict[str, float]:
        """Compute the corpus-level scores of a subset. CIDEr keeps the document frequencies of the full corpus.

        Args:
            indices: Caption indices. They may repeat, as in a bootstrap.

        Returns:
            The scores, under the keys of `items`.
        """
        selected = list(indices)
        scores = {name: float(values[selected].mean()) for name, values in self.items.items()}
        bleu = type(self._bleu)(n=4)
        bleu.ctest, bleu.crefs = (
            [counts[index] for index in selected] for counts in (self._bleu.ctest, self._bleu.crefs)
        )
        scores["bleu_4"] = bleu.compute_score("closest", verbose=0)[0][3]
        if "meteor" in scores:
            scores["meteor"] = coco_java.compute_meteor_scores([self._meteor_statistics[index] for index in selected])[
                -1
            ]
        return scores


def require_scorers() -> None:
    """Raise `MugenStoryError` if pycocoevalcap is not installed."""
    if find_spec("pycocoevalcap") is None:
        raise MugenStoryError("Caption metrics require pycocoevalcap. Run: pip install pycocoevalcap")


def compute_bleu_4(predictions: Sequence[str], references: Sequence[str]) -> float:
    """Compute corpus-level BLEU-4 on lowercased words without punctuation. It does not require Java.

    Args:
        predictions: Generated sentences.
        references: One reference sentence for each prediction.

    Returns:
        The score, in [0, 1].
    """
    require_scorers()
    from pycocoevalcap.bleu.bleu_scorer import BleuScorer

    scorer = BleuScorer(n=4)
    for pair in zip(predictions, references, strict=True):
        prediction, reference = (" ".join(re.findall(r"\w+(?:-\w+)*", text.lower())) for text in pair)
        scorer += prediction, [reference]
    return scorer.compute_score("closest", verbose=0)[0][3]


def score_captions(
    predictions: Sequence[str], references: Sequence[str | Sequence[str]], tokenize: str = "none"
) -> CaptionScores:
    """Score each prediction against its references.

    Args:
        predictions: Generated captions, which may be empty strings.
        references: For each prediction, one reference or a sequence of references.
        tokenize: "none" compares the texts as written, as MUGEN does. "ptb" first lowercases them and removes
            punctuation, as COCO does.

    Returns:
        The corpus-level and per-caption scores.
    """
    check_choice("tokenizer", tokenize, TOKENIZERS)
    require_scorers()
    if isinstance(predictions, str) or isinstance(references, str):
        raise MugenStoryError("predictions and references must be lists, got a single string.")
    if len(predictions) != len(references) or not len(predictions):
        raise MugenStoryError(
            "predictions and references must have the same length of at least one, "
            f"got {len(predictions)} predictions and {len(references)} references."
        )
    groups = [_to_single_lines(index, *pair) for index, pair in enumerate(zip(predictions, references))]
    if tokenize == "ptb":
        lines = iter(coco_java.tokenize_ptb([line for group in groups for line in group]))
        groups = [[next(lines) for _ in group] for group in groups]
    return CaptionScores([group[0] for group in groups], [group[1:] for group in groups])


def _to_single_lines(index: int, prediction: Any, references: Any) -> list[str]:
    """Return the prediction and its references without line breaks: the Java programs read one text per line."""
    is_sequence = isinstance(references, Iterable) and not isinstance(references, str)
    texts = [prediction, *(references if is_sequence else [references])]
    if len(texts) < 2 or not all(isinstance(text, str) for text in texts):
        raise MugenStoryError(f"Caption {index} is not a string or has no reference. Pass strings, which may be empty.")
    if max(map(len, texts)) > MAX_TEXT_CHARACTERS:
        raise MugenStoryError(
            f"Caption {index} or a reference is over the limit of {MAX_TEXT_CHARACTERS:,} characters. Shorten it."
        )
    return [_LINE_BREAKS.sub(" ", text) for text in texts]
