import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

from mugen_story import PLAYERS, Episode, Level, MugenEnv, MugenStoryError, MugenVectorEnv


def test_check_env_passes_without_warnings():
    with warnings.catch_warnings(action="error"):
        check_env(gymnasium.make("Mugen-v0").unwrapped)


def test_reward_sum_matches_episode_events():
    for seed, player in enumerate(["hunter", "daredevil", "collector", "hopper"] * 3):
        level = Level.from_seed(seed)
        actions = PLAYERS[player].play(level)
        env = MugenEnv(timeout=600, die_penalty=3, kill_monster_reward=7, bump_head_penalty=0.25)
        env.reset(options={"level": level})
        steps = [env.step(action) for action in actions]
        episode = Episode.from_actions(level, actions)
        frames = episode.frames[: len(actions) + 1]
        killed, finished = frames["is_killed"][-1], frames["finished_level_frame_cnt"][-1] > 0
        bumps = frames["bumped_head"].sum()
        expected = len(episode.eaten) + 9 * finished + 7 * episode.monsters["is_dead"][-1].sum() - 3 * killed
        assert sum(step[1] for step in steps) == pytest.approx(expected - 0.25 * bumps)
        assert [step[2] or step[3] for step in steps].index(True) == len(steps) - 1
        assert steps[-1][2] == bool(killed or finished)


def test_vector_env_of_size_one_equals_single_env():
    single, vector = MugenEnv(timeout=40, frame_skip=2), MugenVectorEnv(1, timeout=40, frame_skip=2)
    assert np.array_equal(single.reset(seed=3)[0]["pixels"], vector.reset(seed=3)[0]["pixels"][0])
    ended, reset_count = False, 0
    for action in np.random.default_rng(0).integers(7, size=100):
        expected = (single.reset()[0], 0, False, False) if ended else single.step(action)[:4]
        observation, *outputs, _ = vector.step([action])
        assert all(np.array_equal(observation[name][0], expected[0][name]) for name in ("pixels", "velocity"))
        assert [values[0] for values in outputs] == list(expected[1:])
        reset_count, ended = reset_count + ended, expected[2] or expected[3]
    assert reset_count >= 4


def test_vector_env_supports_gymnasium_wrappers():
    env = gymnasium.wrappers.vector.RecordEpisodeStatistics(
        gymnasium.make_vec("Mugen-v0", 5, timeout=2, render_mode="rgb_array")
    )
    first = env.reset(seed=0)[0]
    assert first in env.observation_space
    assert len({pixels.tobytes() for pixels in first["pixels"]}) == 5
    for _ in range(3):
        observation, *_, info = env.step(env.action_space.sample())
        assert observation in env.observation_space
    assert info["episode"]["l"].tolist() == [3] * 5
    assert np.shape(env.render()) == (5, 256, 256, 3)


def test_invalid_actions_and_options_raise():
    with pytest.raises(MugenStoryError, match="die_penalti"):
        MugenEnv(die_penalti=1)
    with pytest.raises(MugenStoryError, match="from 0 to 6"):
        MugenEnv().step(7)
    with pytest.raises(MugenStoryError, match="length num_envs=2, got 1"):
        MugenVectorEnv(2).step([0])
    with pytest.raises(MugenStoryError, match="sequence of integers"):
        MugenVectorEnv(2).step([0, 1.5])
