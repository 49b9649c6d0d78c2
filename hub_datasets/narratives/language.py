"""Tokenization, lemmatization and part-of-speech tagging with spaCy."""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

from mugen_story.errors import MugenStoryError


class Word(NamedTuple):
    """One token of a text.

    Args:
        text: The token as written.
        lemma: Its base form.
        part_of_speech: Its Universal Dependencies tag, such as "VERB".
    """

    text: str
    lemma: str
    part_of_speech: str


Analyzer = Callable[[str], list[Word]]


def load_spacy_analyzer() -> Analyzer:
    """Load spaCy's `en_core_web_sm` model.

    Returns:
        A function that splits a text into `Word`s.

    Raises:
        MugenStoryError: If spaCy or the model is not installed.
    """
    try:
        import spacy
        from spacy.util import compile_infix_regex

        nlp = spacy.load("en_core_web_sm", exclude=["ner"])
    except (ImportError, OSError):
        raise MugenStoryError(
            "Splitting narratives requires spaCy. Run: pip install spacy && python -m spacy download en_core_web_sm"
        ) from None
    # The narratives have one timestamp for "t-shirt" or "3-4", so the tokenizer must not split at inner hyphens.
    infixes = [rule for rule in nlp.Defaults.infixes or () if "-|–|—" not in str(rule) and r"[+\-\*^]" not in str(rule)]
    nlp.tokenizer.infix_finditer = compile_infix_regex([*infixes, r"(?<=\d)[+*^](?=[\d-])", r"(?<=\d)-(?=-)"]).finditer

    @lru_cache(maxsize=64)
    def analyze_text(text: str) -> list[Word]:
        return [Word(token.text, token.lemma_, token.pos_) for token in nlp(text)]

    return analyze_text
