"""A small additive synthesizer. Summing harmonics produces chiptune timbres without aliasing."""

from collections.abc import Sequence
from pathlib import Path

import av
import numpy as np

SAMPLE_RATE = 22_050
# Timbres, as the amplitude of each harmonic.
SINE = (1.0,)
TRIANGLE = (1.0, 0.0, -1 / 9, 0.0, 1 / 25)
SQUARE = (1.0, 0.0, 1 / 3, 0.0, 1 / 5, 0.0, 1 / 7)
SAW = tuple(1 / harmonic for harmonic in range(1, 9))
BELL = (1.0, 0.3, 0.08)


def midi_to_hertz(note: float) -> float:
    """Convert a MIDI note number to a frequency.

    Args:
        note: The note number, where 69 is A4.

    Returns:
        Frequency in Hz.
    """
    return 440 * 2 ** ((note - 69) / 12)


def generate_tone(
    pitches: Sequence[float], seconds: float, timbre: Sequence[float], decay: float, attack: float = 0.002
) -> np.ndarray:
    """Synthesize a pitched tone.

    Args:
        pitches: Evenly spaced frequencies in Hz, which the tone glides through.
        seconds: Duration.
        timbre: Amplitude of each harmonic. Those above the Nyquist frequency are dropped.
        decay: Seconds in which the amplitude falls to 1/e.
        attack: Seconds of linear fade-in.

    Returns:
        float64 waveform of shape `(sample_count,)`.
    """
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    pitch = np.exp(np.interp(time, np.linspace(0, seconds, len(pitches)), np.log(pitches)))
    phase = 2 * np.pi * np.cumsum(pitch) / SAMPLE_RATE
    audible = [
        (harmonic, amplitude)
        for harmonic, amplitude in enumerate(timbre, 1)
        if harmonic * max(pitches) < SAMPLE_RATE / 2
    ]
    waveform = np.sum([amplitude * np.sin(harmonic * phase) for harmonic, amplitude in audible], axis=0)
    return waveform * _compute_envelope(time, attack, decay)


def generate_noise(min_frequency: float, max_frequency: float, seconds: float, decay: float) -> np.ndarray:
    """Synthesize deterministic band-limited noise.

    Args:
        min_frequency: Lower cutoff in Hz.
        max_frequency: Upper cutoff in Hz.
        seconds: Duration.
        decay: Seconds in which the amplitude falls to 1/e.

    Returns:
        float64 waveform of shape `(sample_count,)`.
    """
    time = np.arange(round(seconds * SAMPLE_RATE)) / SAMPLE_RATE
    frequencies = np.fft.rfftfreq(len(time), 1 / SAMPLE_RATE)
    phases = np.random.RandomState(0).rand(len(frequencies))  # NumPy guarantees a stable stream only for RandomState.
    waveform = np.fft.irfft(
        np.exp(2j * np.pi * phases) * ((min_frequency < frequencies) & (frequencies < max_frequency)), len(time)
    )
    return normalize_peak(waveform, 1) * _compute_envelope(time, 0.001, decay)


def _compute_envelope(time: np.ndarray, attack: float, decay: float) -> np.ndarray:
    release = ((time[-1] - time) / (0.2 * time[-1])).clip(0, 1)
    return (time / attack).clip(0, 1) * np.exp(-time / decay) * release


def mix_waveforms(*sources: tuple[float, np.ndarray], loop_seconds: float | None = None) -> np.ndarray:
    """Sum waveforms at time offsets.

    Args:
        *sources: Pairs of a start time in seconds and a waveform.
        loop_seconds: If set, the output's duration. Samples past the end wrap around to the start.

    Returns:
        float64 waveform of shape `(sample_count,)`.
    """
    spans = [round(start * SAMPLE_RATE) + np.arange(len(waveform)) for start, waveform in sources]
    mixture = np.zeros(round(loop_seconds * SAMPLE_RATE) if loop_seconds else max(span[-1] for span in spans) + 1)
    for span, (_, waveform) in zip(spans, sources):
        mixture[span % len(mixture)] += waveform
    return mixture


def normalize_peak(waveform: np.ndarray, peak: float) -> np.ndarray:
    """Scale a waveform.

    Args:
        waveform: Samples, not all zero.
        peak: The maximum absolute value of the output.

    Returns:
        The scaled waveform.
    """
    return waveform * (peak / np.abs(waveform).max())


def write_flac(path: Path, waveform: np.ndarray) -> None:
    """Write 16-bit mono FLAC at `SAMPLE_RATE`, without version-dependent metadata.

    Args:
        path: The output file.
        waveform: Samples in [-1, 1], of shape `(sample_count,)`.
    """
    frame = av.AudioFrame.from_ndarray((waveform * 32767).round().astype(np.int16)[None], format="s16", layout="mono")
    frame.sample_rate = SAMPLE_RATE
    with av.open(str(path), "w", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("flac", rate=SAMPLE_RATE, layout="mono", format="s16")
        assert isinstance(stream, av.AudioStream)
        container.mux(stream.encode(frame))
        container.mux(stream.encode(None))
