"""Onset detection for the game's sound effects, by spectrogram template matching against the art pack."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mugen_story.hub_datasets.art.packs import ArtPack
from mugen_story.media import SAMPLE_RATE, decode_audio

from .timed_events import TimedEvent

EFFECT_BY_EVENT = {"coin": "coin", "gem": "gem", "stomp": "stomp", "killed": "killed", "takeoff": "jump"}
MAX_SYNC_ERROR = 0.5  # seconds. A more distant onset is not attributed to the event
_WINDOW_LENGTH, _HOP_LENGTH, _BIN_COUNT = 512, 147, 128
_TEMPLATE_SAMPLES = 2205  # 0.1 s, after which the next effect may cut this one off
# Minimum cosine similarity to a template. The long, low note of "killed" resembles the music.
_THRESHOLD_BY_EFFECT = {"killed": 0.8}
_DEFAULT_THRESHOLD = 0.6


def _compute_spectrogram(audio: np.ndarray) -> np.ndarray:
    """Return magnitudes, with frame `i` centered on sample `i * _HOP_LENGTH`. Tokenizers do not preserve phase."""
    windows = sliding_window_view(np.pad(audio, _WINDOW_LENGTH // 2), _WINDOW_LENGTH)[::_HOP_LENGTH]
    return np.abs(np.fft.rfft(windows * np.hanning(_WINDOW_LENGTH)))[:, :_BIN_COUNT]


@lru_cache(maxsize=32)
def _load_template(pack: ArtPack, effect: str) -> np.ndarray:
    waveform = decode_audio(pack.read(f"sounds/{effect}"), f"The art pack's {effect}")
    spectrogram = _compute_spectrogram(np.pad(waveform, (0, _TEMPLATE_SAMPLES)))[: _TEMPLATE_SAMPLES // _HOP_LENGTH]
    return spectrogram / np.linalg.norm(spectrogram)


def find_onsets(audio: np.ndarray, pack: ArtPack) -> dict[str, np.ndarray]:
    """Detect the onsets of the sound effects that accompany events.

    Args:
        audio: Float mono waveform of shape `(sample_count,)` at 22,050 Hz.
        pack: The art pack whose effects are the templates.

    Returns:
        Onset times in seconds, for each effect in `EFFECT_BY_EVENT`.
    """
    spectrogram, onsets = _compute_spectrogram(np.pad(audio, (0, _TEMPLATE_SAMPLES))), {}
    template_length = _TEMPLATE_SAMPLES // _HOP_LENGTH
    norms = np.sqrt(np.convolve(np.square(spectrogram).sum(1), np.ones(template_length), "valid")) + 1e-3
    for effect in EFFECT_BY_EVENT.values():
        products = spectrogram @ _load_template(pack, effect).T
        correlation = sum(products[step : step + len(norms), step] for step in range(template_length))
        windows = sliding_window_view(np.pad(correlation, template_length), 2 * template_length + 1)
        is_peak = correlation == windows.max(1)
        is_similar = correlation / norms > _THRESHOLD_BY_EFFECT.get(effect, _DEFAULT_THRESHOLD)
        onsets[effect] = np.flatnonzero(is_peak & is_similar) * _HOP_LENGTH / SAMPLE_RATE
    return onsets


def compute_sync_errors(events: Sequence[TimedEvent], audio: np.ndarray, pack: ArtPack) -> np.ndarray:
    """Measure the time from each event to the nearest onset of its sound effect.

    Args:
        events: Events of the video. Those without a sound effect are skipped.
        audio: Float mono waveform of shape `(sample_count,)` at 22,050 Hz.
        pack: The art pack whose effects are the templates.

    Returns:
        One absolute error in seconds per remaining event, or infinity where it exceeds `MAX_SYNC_ERROR`.
    """
    onsets = find_onsets(audio, pack)
    errors = np.array(
        [
            np.abs(onsets[EFFECT_BY_EVENT[event.kind]] - event.start).min(initial=np.inf)
            for event in events
            if event.kind in EFFECT_BY_EVENT
        ]
    )
    return np.where(errors <= MAX_SYNC_ERROR, errors, np.inf)
