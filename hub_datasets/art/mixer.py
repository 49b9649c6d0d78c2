"""Audio rendering: one sound effect at a time, mixed with the theme's music."""

import logging
from collections.abc import Collection
from functools import lru_cache
from itertools import pairwise

import numpy as np

from mugen_story.downloads import FileUnavailableError
from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.hub_datasets.game.episode_state import EpisodeState
from mugen_story.hub_datasets.game.events import Event, find_sound_triggers
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS, THEMES
from mugen_story.media import SAMPLE_RATE, decode_audio

from .packs import Art, ArtPack, load_art_pack
from .renderer import validate_choices

logger = logging.getLogger(__name__)

TRACKS = ("effects", "music")
# In order of priority. Each value is the number of frames for which the effect blocks those of equal or lower priority.
EFFECTS = {"killed": 10, "gem": 8, "coin": 4, "stomp": 2, "jump": 0, "bump": 0, "ladder": 0, "walk": 0}
_SHIELD_TEMPO = 3
_EFFECTS_GAIN, _MUSIC_GAIN = 0.5, 0.25  # The gains of the original dataset.


def find_sound_events(episode: EpisodeState) -> list[Event]:
    """Find the sound effects that play.

    Args:
        episode: A level or clip.

    Returns:
        Events whose `kind` is a key of `EFFECTS`. Each ends where the next starts, and the last at the episode's end.
    """
    triggers, names = find_sound_triggers(episode.frames), list(EFFECTS)
    is_triggered = np.stack([triggers[name] for name in names], axis=1)
    onsets: list[tuple[int, int]] = []
    has_trigger = is_triggered.any(axis=1)
    for frame_index, priority in zip(
        np.flatnonzero(has_trigger).tolist(), is_triggered[has_trigger].argmax(axis=1).tolist()
    ):
        if onsets:
            playing_start, playing_priority = onsets[-1]
            if priority >= playing_priority and frame_index - playing_start < EFFECTS[names[playing_priority]]:
                continue
        onsets.append((frame_index, priority))
    return [
        Event(names[priority], start, end) for (start, priority), (end, _) in pairwise([*onsets, (len(episode), 0)])
    ]


@lru_cache(maxsize=64)
def _load_waveform(pack: ArtPack, name: str, sample_rate: int, stereo: bool) -> np.ndarray:
    return decode_audio(pack.read(name), f"The art pack's {name}", sample_rate, stereo)


@lru_cache(maxsize=8)
def _has_music(pack: ArtPack) -> bool:
    try:
        return all(pack.read(f"music/{theme}") for theme in THEMES)
    except FileUnavailableError as error:
        logger.warning("The music is unavailable, so the audio has only effects. %s", error)
        return False


class Mixer:
    """Renders the audio of episodes.

    Args:
        art: "builtin", "official", the path of an art directory, or an `ArtPack`.
        tracks: "effects", "music", or both.
        sample_rate: Sample rate in Hz, from 8,000 to 192,000.
        stereo: Whether to output two channels.
        theme: "snow" or "space", to override the episode's theme when choosing the music.
    """

    def __init__(
        self,
        art: Art = "builtin",
        tracks: Collection[str] = TRACKS,
        sample_rate: int = SAMPLE_RATE,
        stereo: bool = False,
        theme: str | None = None,
    ) -> None:
        if theme is not None:
            check_choice("theme", theme, THEMES)
        check_count("sample_rate", sample_rate, 8_000, 192_000)
        self.pack, self.sample_rate, self.stereo, self.theme = load_art_pack(art), sample_rate, stereo, theme
        self.tracks = validate_choices("track", tracks, TRACKS)
        if not self.tracks:
            raise MugenStoryError("tracks is empty. Choose effects, music or both.")

    def mix(self, episode: EpisodeState) -> np.ndarray:
        """Render an episode's audio. If both tracks are selected but the music is unavailable, only effects are used.

        Args:
            episode: A level or clip.

        Returns:
            float32 waveform of shape `(sample_count,)`, or `(sample_count, 2)` if `stereo` is true.
        """
        if "effects" not in self.tracks:
            return self._render_music(episode)
        if "music" not in self.tracks or not _has_music(self.pack):
            return self._render_effects(episode)
        return _EFFECTS_GAIN * self._render_effects(episode) + _MUSIC_GAIN * self._render_music(episode)

    def _frame_to_sample(self, frame: int) -> int:
        return frame * self.sample_rate // FPS

    def _render_effects(self, episode: EpisodeState) -> np.ndarray:
        sample_count = self._frame_to_sample(len(episode))
        track = np.zeros((sample_count, 2) if self.stereo else sample_count, np.float32)
        for event in find_sound_events(episode):
            start, end = self._frame_to_sample(event.start), self._frame_to_sample(event.end)
            samples = _load_waveform(self.pack, f"sounds/{event.kind}", self.sample_rate, self.stereo)[: end - start]
            track[start : start + len(samples)] = samples
        return track

    def _render_music(self, episode: EpisodeState) -> np.ndarray:
        music = _load_waveform(self.pack, f"music/{self.theme or THEMES[episode.theme]}", self.sample_rate, self.stereo)
        # As in the original dataset, each clip of a level starts one clip length further into the music.
        position = self._frame_to_sample(int(episode.frames["frame_id"][0]) // CLIP_FRAMES * CLIP_FRAMES)
        shield = episode.frames["power_up_mode"] != 0
        chunks = []
        shield_changes = (np.flatnonzero(shield[1:] != shield[:-1]) + 1).tolist()
        for start, end in pairwise([0, *shield_changes, len(shield)]):
            tempo = _SHIELD_TEMPO if shield[start] else 1
            sample_count = tempo * (self._frame_to_sample(end) - self._frame_to_sample(start))
            samples = music.take(np.arange(sample_count) + position % len(music), axis=0, mode="wrap")
            # Averaging each group of `tempo` samples also low-pass filters the decimated signal.
            chunks.append(sum(samples[offset::tempo] for offset in range(tempo)) / np.float32(tempo))
            position += sample_count
        return np.concatenate(chunks)
