import json
import random
from dataclasses import replace

import numpy as np
import pytest
from support.game import create_corridor_level

from mugen_story import Episode, Level, MugenStoryError

RIGHT = 1


def test_json_and_packing_round_trip(level_episodes, tmp_path):
    for index, episode in enumerate(level_episodes[::4]):
        episode.to_json(tmp_path / f"{index}.json")
        for copy in (Episode.from_json(tmp_path / f"{index}.json"), Episode.from_bytes(episode.to_bytes())):
            for name in ("maze", "eaten", "frames", "monsters", "theme", "level_seed", "zoom"):
                assert np.array_equal(getattr(copy, name), getattr(episode, name)), name
    with pytest.raises(MugenStoryError, match="exists"):
        level_episodes[0].to_json(tmp_path / "0.json")


def test_packing_supports_level_without_monsters():
    episode = Episode.from_actions(create_corridor_level("1"), [RIGHT] * 10)
    assert Episode.from_bytes(episode.to_bytes()).monsters.shape == (11, 0)


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda game: game.pop("maze"), "'maze' is missing"),
        (lambda game: game["frames"][3]["agent"].pop("vx"), "'vx' is missing"),
        (lambda game: game["frames"][3]["agent"].update(x=None), "not a number"),
        (lambda game: game["frames"][3]["agent"].update(x=900), "outside the maze"),
        (lambda game: game["frames"][0]["monsters"][0].update(theme=10), "unknown theme"),
        (
            lambda game: game["frames"][2]["monsters"].pop(),
            "Frame 2 has `monsters` or `coins_eaten` that are inconsistent",
        ),
        (lambda game: game["maze"].pop(), "13 rows of 64"),
        (lambda game: game.update(maze=["?" * 64] * 13), "unknown tile"),
        (lambda game: game.update(frames=[]), "number of frames"),
        (lambda game: game.update(world_theme_n=2), "theme"),
    ],
)
def test_invalid_json_error_names_file_and_cause(corrupt, message, clips):
    game = json.loads(clips[0].to_json())
    corrupt(game)
    with pytest.raises(MugenStoryError, match=f"Cannot read clip.json.*{message}"):
        Episode.from_json_bytes(json.dumps(game).encode(), "clip.json")


def test_corrupted_packed_state_raises_or_renders_safely(clips):
    packed, rng, error_count = clips[0].to_bytes(), random.Random(0), 0
    for _ in range(300):
        corrupted = bytearray(packed[: rng.choice([len(packed), rng.randrange(1, len(packed))])])
        corrupted[rng.randrange(min(len(corrupted), 60))] = rng.randrange(256)
        try:
            assert Episode.from_bytes(bytes(corrupted)).render(32, 1).shape == (1, 32, 32, 3)
        except MugenStoryError:
            error_count += 1
    assert error_count > 150
    with pytest.raises(MugenStoryError, match="format 2, newer"):
        Episode.from_bytes(packed[:4] + b"\2" + packed[5:])


def test_empty_range_and_invalid_level_or_action_raise(level_episodes):
    with pytest.raises(MugenStoryError, match="empty range"):
        level_episodes[0].describe(20, 20)
    with pytest.raises(MugenStoryError, match="inside the walls"):
        replace(create_corridor_level(), spawn=(70, 1))
    with pytest.raises(MugenStoryError, match="from 0 to 6"):
        Episode.from_actions(create_corridor_level(), [7])


def test_stored_actions_replay_to_same_level(level_episodes):
    for seed, episode in enumerate(level_episodes):
        actions = Episode.from_bytes(episode.to_bytes()).actions
        assert Episode.from_actions(Level.from_seed(seed), actions) == episode
        assert np.array_equal(episode[5:9].actions, actions[5:9])


def test_action_precedes_its_effect_and_is_none_after_level_ends():
    episode = Episode.from_actions(create_corridor_level(monsters=[(6, 1, 0)]), [0] * 3 + [RIGHT] * 200)
    assert (episode.actions.argmax(), np.flatnonzero(episode.frames["vx"])[0]) == (3, 4)
    assert np.flatnonzero(episode.actions)[-1] + 1 == episode.frames["is_killed"].argmax()


def test_actions_are_optional_suffix_of_packed_state(clips):
    clip, without_actions = clips[0], Episode.from_json_bytes(clips[0].to_json().encode(), "clip.json")
    assert clip == without_actions
    assert clip.to_bytes().startswith(without_actions.to_bytes())
    assert Episode.from_bytes(without_actions.to_bytes()).actions is None
    with pytest.raises(MugenStoryError, match="corrupted"):
        Episode.from_bytes(clip.to_bytes()[:-1])
    with pytest.raises(MugenStoryError, match="one action for each frame"):
        replace(clip, actions=clip.actions[1:])
