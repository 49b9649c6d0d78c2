"""Compares the engine, renderer, mixer and auto-text with recorded outputs of the original programs."""

import hashlib
import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from support import compute_sha256, read_json

from mugen_story import Episode, Level, colour_map
from mugen_story.hub_datasets.game import physics
from mugen_story.hub_datasets.game.events import find_sound_triggers
from mugen_story.hub_datasets.game.level import rows_to_maze
from mugen_story.hub_datasets.game.state import MUGEN_FLAGS
from mugen_story.media import decode_audio


def generate_mt19937_outputs(seed, count):
    return np.random.RandomState(seed).randint(0, 2**32, count, dtype=np.uint32)


@pytest.fixture(scope="module")
def replays(reference):
    with zipfile.ZipFile(reference / "levels.zip") as files:
        return [json.loads(files.read(f"replays/{entry['id']}.json")) for entry in json.loads(files.read("index.json"))]


def test_seeds_generate_original_levels(reference):
    golden = read_json(reference / "mazes.json")
    assert len(golden["levels"]) == 200
    for expected in golden["levels"]:
        level = Level.from_seed(expected["level_seed"])
        assert (level.maze, list(level.spawn)) == (expected["maze"], expected["spawn"])
        assert [monster._asdict() for monster in level.monsters] == expected["monsters"]
        assert level.theme == expected["world_theme_n"]
    rows = "".join(row for seed in generate_mt19937_outputs(1234, 2001)[1:] for row in Level.from_seed(seed).maze)
    assert hashlib.sha256(rows.encode()).hexdigest() == golden["statistics"]["mazes_sha256"]


def test_replays_reproduce_logged_state_and_rewards(replays, official_episodes):
    assert len(replays) == 24
    for replay in replays:
        expected, skipped = official_episodes[replay["id"]], int(replay["first_frame_is_reset"])
        rng, config = replay["global_rng"], dict(replay["config"])
        options = {
            "timeout": config.pop("level_timeout"),
            "air_control": config.pop("air_control"),
            "rewards": physics.Rewards(**config),
            "pause_draws": generate_mt19937_outputs(rng["seed"], rng["level_seed_draw"] + 999)[
                rng["level_seed_draw"] + 1 :
            ],
        }
        level, actions = Level.from_seed(replay["level_seed"]), replay["actions"][skipped:]
        episode = Episode.from_actions(level, actions, **options)[1 - skipped :]
        assert len(episode) == len(expected)
        assert np.array_equal(episode.eaten, expected.eaten)
        assert np.array_equal(episode.monsters, expected.monsters)
        for name in set(expected.frames.dtype.names) - {"frame_id"}:
            # The original engine's frame 0 retains the flags of the previous level.
            first = skipped if name in MUGEN_FLAGS else 0
            assert np.array_equal(episode.frames[name][first:], expected.frames[name][first:]), (replay["id"], name)

        game = physics.create_game(level, **options)[0]
        assert [physics.step_game(game, action) for action in actions] == pytest.approx(
            replay["rewards"][skipped:], abs=1e-5
        )


def test_sound_triggers_equal_original_audio_maps(replays, official_episodes):
    for replay in replays:
        triggers = find_sound_triggers(official_episodes[replay["id"]].frames)
        columns = [triggers[name] for name in ("ladder", "jump", "walk", "bump", "killed", "coin", "stomp", "gem")]
        assert np.stack(columns, 1).tolist() == [
            [flag == "1" for flag in row.split(",")[:8]] for row in replay["audio_map"]
        ]


def test_official_json_round_trips_through_packing(reference, official_episodes):
    with zipfile.ZipFile(reference / "levels.zip") as files:
        for name in [name for name in files.namelist() if name.startswith("levels/model")]:
            episode = Episode.from_bytes(official_episodes[name[7:-5]].to_bytes())
            assert json.loads(episode.to_json()) == json.loads(files.read(name))


def test_auto_text_matches_original(reference, official_episodes):
    golden = read_json(reference / "auto_text.json")
    for name, expected in (golden["clips"] | golden["levels"]).items():
        assert official_episodes[name].describe() == expected["public_text"]
    assert len(golden["ranges"]) == 234
    for case in golden["ranges"]:
        episode = official_episodes[case["id"]]
        if "public_text" in case:
            assert episode.describe(case["start"], case["end"]) == case["public_text"], case
        else:
            with pytest.raises(ValueError, match="empty range"):
                episode.describe(case["start"], case["end"])


ARRAY_OPTIONS = {
    "": {},
    "bbox_agent": {"boxes": "mugen"},
    "bbox_monsters": {"boxes": "monsters"},
    "bbox_both": {"boxes": ("mugen", "monsters")},
    "skip_foreground": {"layers": ("background", "tiles")},
    "skip_background": {"layers": ("monsters", "mugen")},
    "skip_mugen": {"layers": ("background", "tiles", "monsters")},
    "only_mugen": {"layers": "mugen"},
}


@pytest.mark.parametrize(
    "name",
    [f"dataset_{size}" for size in (64, 128, 224, 256, 1024)] + [f"smooth_{size}" for size in (64, 128, 256, 1024)],
)
def test_golden_frames(name, reference, official_episodes):
    style, size = name.split("_")
    cases = {case["key"]: case for case in read_json(reference / "frames/index.json")["cases"]}
    mismatched_keys = []
    for key, expected in np.load(reference / f"frames/{name}.npz").items():
        case_key, kind, option = [*key.split("_", 2), ""][:3]
        case = cases[case_key]
        source = (
            official_episodes[case["clip"]]
            if "clip" in case
            else Episode.from_json(reference / "frames" / case["edited"])
        )
        episode = source[case["frame"] : case["frame"] + 1]
        options = {"art": "official", "smooth": style == "smooth", **ARRAY_OPTIONS[option]}
        if style == "smooth":  # The original's smooth renderer has a fixed camera, and restores no missing coins.
            options["camera_height"] = 5
            if "edited" in case:
                episode = replace(episode, maze=rows_to_maze(read_json(reference / "frames" / case["edited"])["maze"]))
        actual = (episode.render if kind == "rgb" else episode.semantic_map)(int(size), **options)[0]
        if not np.array_equal(np.minimum(actual, 21) if kind == "map" else actual, expected):
            mismatched_keys.append(key)
    assert mismatched_keys == []


@pytest.mark.parametrize("size", [64, 128, 256])
def test_clip_hashes(size, reference, official_episodes):
    for name, expected in read_json(reference / "clip_hashes.json").items():
        episode = official_episodes[name]
        assert compute_sha256(episode.render(size, 32, art="official")) == expected["video_sha256"][str(size)]
        labels = episode.semantic_map(size, 32, art="official")
        assert compute_sha256(np.minimum(labels, 21)) == expected["map_sha256"][str(size)]


def test_effects_tracks(reference, official_episodes):
    options = {"art": "official", "tracks": "effects", "sample_rate": 48_000, "stereo": True}
    for name, expected in read_json(reference / "clip_hashes.json").items():
        samples = np.rint(official_episodes[name].sound(**options) * 2**23).astype("<i4")
        assert compute_sha256(samples.view(np.uint8).reshape(-1, 4)[:, :3]) == expected["effects_sha256"]
    for track in read_json(reference / "effects/index.json")["tracks"]:
        expected = decode_audio((reference / "effects" / track["file"]).read_bytes(), "golden", 48_000, stereo=True)
        assert np.array_equal(official_episodes[track["clip"]].sound(**options), expected)


def test_map_colors_match_published_palette(reference):
    assert colour_map(np.arange(23)).tolist() == read_json(reference / "published/captions.json")["map_palette"]
