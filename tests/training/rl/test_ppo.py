"""PPO training, and the saved agent as a player."""

import numpy as np
from support import read_directory_bytes, run_cli

import mugen_story as ms
from mugen_story.training.agent_player import AgentPlayer
from mugen_story.training.recipe import load_recipe
from mugen_story.training.run import train


def test_ppo_learns_rewarded_action_and_saved_agent_reproduces_policy(tmp_path):
    (tmp_path / "recipe.yaml").write_text(
        "task: agent\nmodel: {size: 32, depths: [4, 4], features: 16, frame_skip: 4}\n"
        "data: {timeout: 100, squat_penalty: -1, discount: 0.9}\n"
        "training: {total_timesteps: 4096, num_envs: 16, n_steps: 32, batch_size: 128, "
        "learning_rate: 5e-3, evaluation_levels: 16}"
    )
    scores = train(load_recipe(str(tmp_path / "recipe.yaml")), None, tmp_path / "agent")["evaluation"]
    assert scores["agent"]["mean"] > 1.5 * scores["random"]["mean"] > 0
    level = ms.Level.from_seed(1)
    episode = ms.Episode.from_actions(level, AgentPlayer.from_pretrained(tmp_path / "agent").play(level))
    assert np.mean(episode.frames["spring"] != 0) > 0.6


def test_agent_dataset_is_independent_of_worker_count(tmp_path):
    agent = tmp_path / "agent"
    assert run_cli("train", "ppo-tiny", "--output-dir", agent) is None
    for workers in (1, 2):
        assert (
            run_cli("data", "play", tmp_path / f"{workers}", "--levels", 4, "--player", agent, "--workers", workers)
            is None
        )
    assert read_directory_bytes(tmp_path / "1") == read_directory_bytes(tmp_path / "2")
    assert all(clip_id.startswith("agent_") for clip_id in ms.load_mugen(tmp_path / "1", modalities="text")["id"])
