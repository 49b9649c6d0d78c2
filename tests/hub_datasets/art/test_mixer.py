import logging
from dataclasses import replace

import numpy as np

from mugen_story.hub_datasets.art import mixer
from mugen_story.hub_datasets.art.packs import BUILTIN_DIRECTORY
from mugen_story.media import decode_audio

SAMPLES_PER_FRAME = 735


def test_each_interaction_triggers_its_effect(clips):
    played_kinds = set()
    for clip in clips:
        track, sound_events = (
            clip.sound(tracks="effects"),
            {sound_event.start: sound_event for sound_event in mixer.find_sound_events(clip)},
        )
        assert (track.shape, track.dtype) == ((70_560,), np.float32)
        for event in (event for event in clip.events if event.kind in ("coin", "gem", "stomp", "killed")):
            playing = sound_events[max(start for start in sound_events if start <= event.start)]
            if (playing.kind, playing.start) != (event.kind, event.start):
                # Only an effect of equal or higher priority may block the event's effect.
                assert list(mixer.EFFECTS).index(playing.kind) <= list(mixer.EFFECTS).index(event.kind)
                continue
            effect = decode_audio((BUILTIN_DIRECTORY / f"sounds/{event.kind}.flac").read_bytes(), "effect")
            assert np.array_equal(
                track[event.start * SAMPLES_PER_FRAME :][:SAMPLES_PER_FRAME], effect[:SAMPLES_PER_FRAME]
            )
            played_kinds.add(event.kind)
    assert len(played_kinds) == 4


def test_mix_sums_effects_and_music_and_shield_triples_tempo(clips):
    clip = clips[0]
    assert np.allclose(clip.sound(), 0.5 * clip.sound(tracks="effects") + 0.25 * clip.sound(tracks="music"))
    frames = clip.frames.copy()
    frames["power_up_mode"] = 0
    normal_tempo = replace(clip, frames=frames).sound(tracks="music")
    frames["power_up_mode"][:10] = 1
    triple_tempo = replace(clip, frames=frames).sound(tracks="music")
    assert np.corrcoef(triple_tempo[:7350], normal_tempo[1 : 3 * 7350 : 3])[0, 1] > 0.98
    assert np.array_equal(triple_tempo[7350:14700], normal_tempo[3 * 7350 : 4 * 7350])
    assert not np.allclose(clip.sound(tracks="music", theme="snow"), clip.sound(tracks="music", theme="space"))


def test_unavailable_music_falls_back_to_effects_with_one_warning(reference, clips, caplog, monkeypatch):
    mixer._has_music.cache_clear()
    monkeypatch.setattr(mixer.logger, "handlers", [caplog.handler])
    monkeypatch.setattr(mixer.logger, "propagate", False)
    with caplog.at_level(logging.WARNING):
        for clip in clips[:2]:
            assert np.array_equal(clip.sound(art="official"), clip.sound(art="official", tracks="effects"))
    assert [record.getMessage().count("only effects") for record in caplog.records] == [1]
