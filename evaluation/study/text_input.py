"""Normalization of untrusted text from raters and models."""

import unicodedata

from mugen_story.errors import MugenStoryError

_MAX_NAME_LENGTH = 60


def sanitize_text(text: str) -> str:
    """Remove non-printable characters and collapse whitespace.

    Args:
        text: The raw text.

    Returns:
        The text with single spaces, and without leading or trailing ones.
    """
    printable_text = "".join(character for character in text if character.isprintable() or character.isspace())
    return " ".join(printable_text.split())


def normalize_rater_name(raw_name: str) -> str:
    """Normalize a name, so that a returning rater is recognized regardless of case and spacing.

    Args:
        raw_name: The name as entered.

    Returns:
        The NFKC-normalized, sanitized and case-folded name.

    Raises:
        MugenStoryError: If the result is empty or longer than 60 characters.
    """
    name = sanitize_text(unicodedata.normalize("NFKC", raw_name)).casefold()
    if not 0 < len(name) <= _MAX_NAME_LENGTH:
        raise MugenStoryError(
            f"The rater's name is empty or too long: it must have 1 to {_MAX_NAME_LENGTH} characters, got {len(name)}."
        )
    return name
