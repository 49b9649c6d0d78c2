"""Blinding: removing the differences in style and format that would distinguish a sample from the ground truth."""

import re
from collections.abc import Sequence

import numpy as np

from mugen_story.media import SAMPLE_RATE

from .text_input import sanitize_text

_WINDOW_LENGTH = SAMPLE_RATE // 20  # 50 ms, in audio samples


def normalize_caption(text: str) -> str:
    """Normalize a caption's case, spacing and punctuation. Apply it to both compared captions.

    Args:
        text: A generated or ground-truth caption.

    Returns:
        The caption with single spaces and with only sentence starts and "Mugen" capitalized, as in the paper. A final
        period is added where missing.
    """
    text = re.sub(r" (?=[.,;:!?])", "", sanitize_text(text).lower())
    text = re.sub(r"(?<=\w) ?' ?(?=(s|t|re|ll)\b)", "'", text)
    text = re.sub(r"\bmugen", "Mugen", text)
    text = re.sub(r"(^|[.!?] )\w", lambda match: match[0].upper(), text).rstrip(",;:")
    return text if not text or text.endswith((".", "!", "?")) else f"{text}."


def select_closest_theme(sample: np.ndarray, theme_variants: Sequence[np.ndarray]) -> np.ndarray:
    """Select the rendering of the ground truth whose theme matches a sample.

    The median color identifies the theme, because most pixels of a frame are background.

    Args:
        sample: The generated video, uint8 `(frames, height, width, 3)`.
        theme_variants: The ground-truth video in each theme, in the same format.

    Returns:
        The element of `theme_variants` whose median color is closest to that of `sample`.
    """
    sample_color = _compute_median_color(sample)
    return min(theme_variants, key=lambda video: float(np.linalg.norm(_compute_median_color(video) - sample_color)))


def has_background_music(samples: Sequence[np.ndarray], references: Sequence[np.ndarray]) -> bool:
    """Detect whether a model generates background music. Many generate only sound effects.

    Pass several clips, because footsteps can fill the whole of one.

    Args:
        samples: Generated mono waveforms at `SAMPLE_RATE`, each float `(sample_count,)`.
        references: Ground-truth waveforms with music, in the same format.

    Returns:
        Whether the level between sound effects is at least half as high in `samples` as in `references`.
    """
    return 2 * _compute_background_level(samples) >= _compute_background_level(references)


def _compute_median_color(video: np.ndarray) -> np.ndarray:
    return np.median(video[:, ::4, ::4].reshape(-1, 3), axis=0)


def _compute_background_level(waveforms: Sequence[np.ndarray]) -> float:
    """Return the 10th percentile of the standard deviations of 50 ms windows."""
    waveform = np.concatenate(waveforms)
    windows = np.pad(waveform, (0, -len(waveform) % _WINDOW_LENGTH), "wrap").reshape(-1, _WINDOW_LENGTH)
    return float(np.percentile(windows.std(axis=1), 10))
