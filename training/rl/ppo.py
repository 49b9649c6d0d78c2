"""Agent training with stable-baselines3's PPO. Only tensors are saved, because that library's format is pickle."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from stable_baselines3 import PPO
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from stable_baselines3.common.vec_env import VecEnv, VecMonitor

from mugen_story.errors import check_choice
from mugen_story.files import write_atomically
from mugen_story.hub_datasets.env import MugenVectorEnv
from mugen_story.hub_datasets.game.physics import Rewards
from mugen_story.hub_datasets.game.rules import ACTIONS, ENGINE_VERSION
from mugen_story.models.agent.configuration_agent import MugenAgentConfig
from mugen_story.models.agent.modeling_agent import MugenAgent
from mugen_story.models.utils.devices import create_autocast
from mugen_story.progress import create_progress_bar
from mugen_story.training.agent_player import get_env_options
from mugen_story.training.checkpoints import wrap_write_errors
from mugen_story.training.model_setup import build_config
from mugen_story.training.recipe import Recipe, check_keys, parse_flags
from mugen_story.training.run_directory import RunDirectory

from .ppo_arguments import PPOSettings

logger = logging.getLogger(__name__)

_CHECKPOINT_FILE_NAME = "checkpoint.pt"
_ROLLOUTS_PER_CHECKPOINT = 5
_EVALUATION_SEED = 2**40  # far above the seeds of the training levels


class _VecEnvAdapter(VecEnv):
    """Adapts `MugenVectorEnv` to stable-baselines3, which resets an environment in the step that ends its episode."""

    def __init__(self, env: MugenVectorEnv) -> None:
        self.env = env
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> Any:
        return self.env.reset(seed=self._seeds[0])[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        observation, rewards, terminated, truncated, _ = self.env.step(self.actions)
        is_done = terminated | truncated
        infos = [{"TimeLimit.truncated": is_truncated} for is_truncated in truncated]
        for index in is_done.nonzero()[0]:
            infos[index]["terminal_observation"] = {name: values[index] for name, values in observation.items()}
        if is_done.any():
            observation = self.env.reset(options={"reset_mask": is_done})[0]
        return observation, rewards, is_done, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name)] * self.num_envs

    def set_attr(self, attr_name: str, value: Any, indices: Any = None) -> None:
        setattr(self.env, attr_name, value)

    def env_method(self, method_name: str, *args: Any, indices: Any = None, **kwargs: Any) -> list[Any]:
        return [getattr(self.env, method_name)(*args, **kwargs)]

    def env_is_wrapped(self, wrapper_class: Any, indices: Any = None) -> list[bool]:
        return [False] * self.num_envs


class _AgentFeaturesExtractor(BaseFeaturesExtractor):
    def __init__(self, observation_space: Any, config: MugenAgentConfig) -> None:
        super().__init__(observation_space, config.features)
        self.agent = MugenAgent(config)

    def forward(self, observation: dict[str, torch.Tensor]) -> torch.Tensor:
        with create_autocast(observation["pixels"].device):
            return self.agent.extract_features(observation["pixels"], observation["velocity"]).float()


def train_agent(recipe: Recipe, output_directory: Path, flags: Sequence[str]) -> dict[str, Any]:
    """Train an agent, compare it with a random policy, and save it. An interrupted run resumes.

    Args:
        recipe: `model` has fields of `MugenAgentConfig`, `data` the game's options and rewards, and `training` fields
            of `PPOSettings`.
        output_directory: Receives the checkpoint, the model and `run.json`.
        flags: Command-line arguments that override `recipe.training`.

    Returns:
        The content of `run.json`.
    """
    settings = parse_flags(PPOSettings, recipe.training, flags)
    check_keys("data setting", recipe.data, ("art", "timeout", "air_control", "discount", *Rewards._fields))
    game_options = {name: value for name, value in recipe.data.items() if name != "art"}
    art = recipe.data.get("art", "builtin")
    check_choice("art for an agent", art, ("builtin", "official"))
    config = build_config(MugenAgentConfig, recipe.model, art=art, actions=len(ACTIONS))
    env = MugenVectorEnv(settings.num_envs, **get_env_options(config), **game_options)
    run = RunDirectory(output_directory, recipe, flags, dataset_digest=None, inputs={"engine_version": ENGINE_VERSION})
    if run.is_finished:
        return run.record

    policy_kwargs = {
        "features_extractor_class": _AgentFeaturesExtractor,
        "features_extractor_kwargs": {"config": config},
        "net_arch": [],
    }
    vec_env = VecMonitor(_VecEnvAdapter(env))
    ppo = PPO(
        "MultiInputPolicy",
        vec_env,
        gamma=env.discount**config.frame_skip,
        policy_kwargs=policy_kwargs,
        **settings.to_ppo_kwargs(),
    )
    with run.lock_for_writing():
        history = _run_ppo(ppo, vec_env, settings.total_timesteps, output_directory / _CHECKPOINT_FILE_NAME)
        agent = cast(_AgentFeaturesExtractor, ppo.policy.features_extractor).agent
        agent.acting.load_state_dict(ppo.policy.action_net.state_dict())
        logger.info("Comparing with random play on %d new levels", settings.evaluation_levels)
        scores = _compare_with_random_policy(agent.eval(), settings.evaluation_levels, game_options)
        score_text = ", ".join(
            f"{name} {score['mean']:.2f} ± {score['standard_error']:.2f}" for name, score in scores.items()
        )
        summary = f"{ppo.num_timesteps:,} steps; mean reward on {settings.evaluation_levels} new levels: {score_text}."
        return run.finish(
            agent, save=agent.save_pretrained, data_source="engine", summary=summary, evaluation=scores, history=history
        )


def _run_ppo(ppo: PPO, vec_env: VecEnv, total_steps: int, checkpoint_path: Path) -> list[dict[str, float]]:
    """Train with periodic checkpoints, and return the mean episode reward as of each."""
    history: list[dict[str, float]] = []
    if checkpoint_path.exists():
        checkpoint = torch.load(checkpoint_path, map_location=ppo.device, weights_only=True)
        ppo.policy.load_state_dict(checkpoint["policy"])
        ppo.policy.optimizer.load_state_dict(checkpoint["optimizer"])
        history, ppo.num_timesteps = checkpoint["history"], checkpoint["steps"]
    with create_progress_bar("Training", total_steps, "step") as bar:
        while ppo.num_timesteps < total_steps:
            bar.update(ppo.num_timesteps - bar.n)
            # A checkpoint has no environment state. Resetting after each makes resumed and uninterrupted runs equal.
            ppo.set_random_seed(((ppo.seed or 0) + ppo.num_timesteps) % 2**32)
            ppo.set_env(vec_env)
            ppo.ep_info_buffer = None
            steps_per_checkpoint = _ROLLOUTS_PER_CHECKPOINT * ppo.n_steps * ppo.n_envs
            ppo.learn(min(steps_per_checkpoint, total_steps - ppo.num_timesteps), reset_num_timesteps=False)
            if ppo.ep_info_buffer:
                mean_reward = float(np.mean([episode_info["r"] for episode_info in ppo.ep_info_buffer]))
                history.append({"step": ppo.num_timesteps, "reward": mean_reward})
                bar.set_postfix(reward=mean_reward, refresh=False)
            state = {"policy": ppo.policy.state_dict(), "optimizer": ppo.policy.optimizer.state_dict()}
            with wrap_write_errors(checkpoint_path.parent), write_atomically(checkpoint_path) as temporary:
                torch.save(state | {"history": history, "steps": ppo.num_timesteps}, temporary)
        bar.update(total_steps - bar.n)
    return history


@torch.inference_mode()
def _compare_with_random_policy(
    agent: MugenAgent, level_count: int, game_options: dict[str, Any]
) -> dict[str, dict[str, float]]:
    """Score both policies on the same levels, with the same frame skip."""
    rng = np.random.default_rng(0)

    def evaluate_policy(compute_logits: Callable[..., np.ndarray | float]) -> dict[str, float]:
        env = MugenVectorEnv(level_count, **get_env_options(agent.config), **game_options)
        observation, _ = env.reset(seed=_EVALUATION_SEED)
        total_rewards = np.zeros(level_count)
        is_active = np.ones(level_count, bool)
        while is_active.any():
            actions = (compute_logits(**observation) + rng.gumbel(size=(level_count, len(ACTIONS)))).argmax(axis=1)
            observation, rewards, terminated, truncated, _ = env.step(actions)
            total_rewards += rewards * is_active
            is_active &= ~(terminated | truncated)
        return {
            "mean": float(total_rewards.mean()),
            "standard_error": float(total_rewards.std(ddof=1) / level_count**0.5),
        }

    return {
        "agent": evaluate_policy(lambda **observation: agent(**observation).cpu().numpy()),
        "random": evaluate_policy(lambda **observation: 0.0),
    }
