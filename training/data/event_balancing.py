"""Oversampling of clips with rare events."""

import re
from collections.abc import Iterable, Mapping

import numpy as np

# The weight that each phrase of a clip's auto-text adds to the clip.
EXTRA_COPIES = {"killed by": 5, "killed a": 2, "over": 2, "gem": 1, "ladder": 0.5}


def get_balanced_indices(auto_texts: Iterable[str], extra_copies: Mapping[str, float] = EXTRA_COPIES) -> np.ndarray:
    """Repeat the indices of clips with rare events.

    Args:
        auto_texts: Each clip's auto-text.
        extra_copies: Maps a phrase to the weight that it adds to a clip's base weight of 1, in multiples of 0.5.

    Returns:
        Ascending row indices, each repeated twice its clip's weight.
    """
    pattern = re.compile("|".join(extra_copies))
    weights = np.array([1 + sum(extra_copies[phrase] for phrase in set(pattern.findall(text))) for text in auto_texts])
    return np.repeat(np.arange(len(weights)), (2 * weights).astype(int))
