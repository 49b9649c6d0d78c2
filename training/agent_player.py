"""An adapter that uses a trained `MugenAgent` as a player in dataset generation."""

from typing import Any

import numpy as np
import torch

from mugen_story.files import PathLike
from mugen_story.hub_datasets.env import MugenEnv
from mugen_story.hub_datasets.game.level import Level
from mugen_story.hub_datasets.game.rules import TIMEOUT
from mugen_story.models.agent.configuration_agent import MugenAgentConfig
from mugen_story.models.agent.modeling_agent import MugenAgent
from mugen_story.models.loading import load_model


def get_env_options(config: MugenAgentConfig) -> dict[str, Any]:
    """Select the environment options that an agent was trained with.

    Args:
        config: The agent's config.

    Returns:
        Keyword arguments for `MugenEnv` or `MugenVectorEnv`.
    """
    return {"size": config.size, "frame_skip": config.frame_skip, "background": config.background, "art": config.art}


class AgentPlayer:
    """A player for `play_dataset` and `stream_mugen` that samples actions from an agent's policy.

    Args:
        agent: The trained agent. The player's `name` contains the start of its fingerprint.
    """

    def __init__(self, agent: MugenAgent) -> None:
        self.agent = agent
        self.name = f"agent_{agent.compute_fingerprint()[:8]}"

    @classmethod
    def from_pretrained(cls, path: PathLike) -> "AgentPlayer":
        """Load a saved agent.

        Args:
            path: A model directory or a Hub id.

        Returns:
            A player for that agent.
        """
        return cls(load_model(path, MugenAgent, "trained agent"))

    @torch.inference_mode()
    def play(self, level: Level) -> np.ndarray:
        """Play one episode. The level's seed determines the sampled actions.

        Args:
            level: The level to play.

        Returns:
            Integer action ids, one per game frame. Each sampled action is repeated `frame_skip` times.
        """
        env = MugenEnv(timeout=TIMEOUT, **get_env_options(self.agent.config))
        rng = np.random.default_rng([level.seed % 2**32, 1])
        observation, _ = env.reset(options={"level": level})
        actions = []
        is_done = False
        while not is_done:
            logits = self.agent(observation["pixels"][None], observation["velocity"][None])[0].float().cpu().numpy()
            actions.append(int((logits + rng.gumbel(size=len(logits))).argmax()))  # Gumbel-max sampling
            observation, _, terminated, truncated, _ = env.step(actions[-1])
            is_done = terminated or truncated
        return np.repeat(actions, self.agent.config.frame_skip)
