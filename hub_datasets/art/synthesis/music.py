"""An eight-bar music loop for each theme. Both are low and soft, because the shield plays them at triple speed."""

from typing import NamedTuple

import numpy as np

from .synth import BELL, SINE, TRIANGLE, generate_tone, midi_to_hertz, mix_waveforms, normalize_peak

_SEMITONES = {"C": 0, "D": 2, "E": 4, "F": 5, "G": 7, "A": 9, "B": 11}


class Tune(NamedTuple):
    """The score and instrument of one loop.

    Args:
        step: Duration of an eighth note in seconds.
        melody: One token per step: a note name, or "-" to sustain the previous note. "|" separates bars.
        chords: For each bar, the bass note and then the harmony notes.
        arpeggio: Index of the harmony note to play at each step of a bar.
        timbre: Harmonic amplitudes of the melody.
        attack: Attack time of the melody in seconds.
        echo: Gain of the melody's echo, which is delayed by two steps.
    """

    step: float
    melody: str
    chords: str
    arpeggio: tuple[int, ...]
    timbre: tuple[float, ...]
    attack: float
    echo: float


_TUNES = {
    "snow": Tune(  # C major, 3/4 time.
        step=0.28,
        melody="E5 - G5 - E5 D5 | C5 - - - A4 C5 | F5 - A5 - G5 F5 | D5 - - - G4 - | "
        "E5 - G5 - C6 B5 | A5 - E5 - C5 E5 | F5 - E5 - D5 C5 | B4 - D5 - G4 D5",
        chords="C3 E4 G4 C4 | A2 E4 A4 C4 | F2 F4 A4 C4 | G2 D4 G4 B3 | "
        "C3 E4 G4 C4 | A2 E4 A4 C4 | D3 F4 A4 D4 | G2 D4 F4 B3",
        arpeggio=(2, 0, 1, 0, 1, 0),
        timbre=BELL,
        attack=0.006,
        echo=0.15,
    ),
    "space": Tune(  # D minor, 4/4 time.
        step=0.24,
        melody="A4 - - - D5 - E5 - | F5 - - - D5 - - - | C5 - - - A4 - C5 - | G4 - - - - - E4 G4 | "
        "A4 - - - F5 - E5 - | D5 - - - F4 - A4 - | G4 - - - D5 - C5 - | E5 - - - C5 - G4 -",
        chords="D2 D3 A3 F4 | Bb2 F3 Bb3 D4 | F2 F3 A3 C4 | C3 G3 C4 E4 | "
        "D2 D3 A3 F4 | Bb2 F3 Bb3 D4 | G2 G3 Bb3 D4 | A2 E3 A3 C4",
        arpeggio=(0, 1, 2, 1, 0, 2, 1, 2),
        timbre=TRIANGLE,
        attack=0.06,
        echo=0.35,
    ),
}


def synthesize_music() -> dict[str, np.ndarray]:
    """Return a mono float64 waveform for each theme name."""
    return {theme: _synthesize_loop(tune) for theme, tune in _TUNES.items()}


def _parse_note(name: str) -> tuple[float]:
    return (midi_to_hertz(12 * (int(name[-1]) + 1) + _SEMITONES[name[0]] - ("b" in name)),)


def _synthesize_loop(tune: Tune) -> np.ndarray:
    tokens, bar_seconds = tune.melody.replace("|", "").split(), tune.step * len(tune.arpeggio)
    starts = [index for index, token in enumerate(tokens) if token != "-"]
    sources = []
    for start, end in zip(starts, [*starts[1:], len(tokens)]):
        seconds = (end - start + 0.7) * tune.step
        note = generate_tone(_parse_note(tokens[start]), seconds, tune.timbre, 0.55 * seconds, tune.attack)
        sources += [(start * tune.step, note), ((start + 2) * tune.step, tune.echo * note)]
    for index, chord in enumerate(tune.chords.split("|")):
        bass, *harmony = chord.split()
        sources.append(
            (index * bar_seconds, 0.7 * generate_tone(_parse_note(bass), bar_seconds, BELL, bar_seconds, 0.02))
        )
        for step, voice in enumerate(tune.arpeggio):
            note = generate_tone(_parse_note(harmony[voice]), 0.6, SINE, decay=0.25, attack=0.01)
            sources.append((index * bar_seconds + step * tune.step, 0.35 * note))
    return normalize_peak(mix_waveforms(*sources, loop_seconds=len(tokens) * tune.step), 0.6)
