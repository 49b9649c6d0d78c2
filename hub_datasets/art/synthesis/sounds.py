"""The eight sound effects. Each starts with a distinct pitch contour, because the next may cut it off after 130 ms."""

import numpy as np

from .synth import (
    BELL,
    SAW,
    SINE,
    SQUARE,
    TRIANGLE,
    generate_noise,
    generate_tone,
    midi_to_hertz,
    mix_waveforms,
    normalize_peak,
)


def synthesize_effects() -> dict[str, np.ndarray]:
    """Return a mono float64 waveform for each effect name."""
    ladder = mix_waveforms((0, _synthesize_knock(740)), (0.06, 0.8 * _synthesize_knock(880)))
    jump = generate_tone((250, 470, 760, 900), 0.24, SQUARE, decay=0.16)
    walk = mix_waveforms(
        (0, generate_noise(1400, 4200, 0.07, decay=0.02)), (0, 0.4 * generate_tone((260, 190), 0.05, SINE, decay=0.014))
    )
    bump = mix_waveforms(
        (0, generate_tone((150, 95, 80), 0.2, SAW, decay=0.07)), (0, generate_noise(60, 500, 0.08, decay=0.025))
    )
    coin = mix_waveforms((0, _synthesize_chime(89, 0.06)), (0.05, _synthesize_chime(96, 0.32)))
    stomp = generate_tone((1500, 520, 230, 170, 330, 210), 0.2, TRIANGLE, decay=0.14)
    return {
        "ladder": normalize_peak(ladder, 0.6),
        "jump": normalize_peak(jump, 0.6),
        "walk": normalize_peak(walk, 0.5),
        "bump": normalize_peak(bump, 0.85),
        "killed": normalize_peak(_synthesize_death_effect(), 0.75),
        "coin": normalize_peak(coin, 0.65),
        "stomp": normalize_peak(stomp, 0.85),
        "gem": normalize_peak(_synthesize_gem_effect(), 0.7),
    }


def _synthesize_knock(pitch: float) -> np.ndarray:
    """Model a struck wooden bar, whose second mode is at 2.76 times the fundamental frequency."""
    return generate_tone((pitch,), 0.06, SINE, 0.016) + 0.35 * generate_tone((2.76 * pitch,), 0.06, SINE, 0.008)


def _synthesize_chime(note: int, seconds: float) -> np.ndarray:
    return generate_tone((midi_to_hertz(note),), seconds, BELL, 0.11)


def _synthesize_death_effect() -> np.ndarray:
    steps = [
        (0.16 * index, generate_tone((midi_to_hertz(note),), 0.15, SAW, 0.25))
        for index, note in enumerate((76, 73, 70))
    ]
    vibrato = [midi_to_hertz(67 - 0.4 * index + 0.5 * (-1) ** index) for index in range(10)]
    return mix_waveforms(*steps, (0.48, generate_tone(vibrato, 0.48, SAW, 0.3)))


def _synthesize_gem_effect() -> np.ndarray:
    notes = (84, 88, 91, 96, 88, 91, 96, 100)
    arpeggio = [
        (0.04 * index, generate_tone((midi_to_hertz(note),), 0.07, SQUARE, 0.08)) for index, note in enumerate(notes)
    ]
    chord = [(0.32, 0.5 * generate_tone((midi_to_hertz(note),), 0.28, BELL, 0.14)) for note in (96, 100, 103)]
    return mix_waveforms(*arpeggio, *chord)
