"""The `training` section of a PPO recipe, which replaces `TrainingArguments`."""

from dataclasses import asdict, dataclass
from typing import Any

from mugen_story.errors import check_count


@dataclass
class PPOSettings:
    """PPO hyperparameters. The defaults are those of the original MUGEN code.

    Args:
        total_timesteps: The number of environment steps, summed over all environments.
        num_envs: The number of parallel environments.
        evaluation_levels: The number of held-out levels in the final evaluation.
        n_steps: The steps per environment in one rollout.
        batch_size: The minibatch size.
        n_epochs: The number of passes over each rollout.
        learning_rate: Adam's learning rate.
        ent_coef: The weight of the entropy bonus.
        gae_lambda: The lambda of generalized advantage estimation.
        clip_range: The clipping range of the probability ratio.
        seed: Seeds the weights, the levels and the actions.
    """

    total_timesteps: int = 1_000_000
    num_envs: int = 32
    evaluation_levels: int = 256
    n_steps: int = 256
    batch_size: int = 1024
    n_epochs: int = 3
    learning_rate: float = 5e-4
    ent_coef: float = 0.01
    gae_lambda: float = 0.95
    clip_range: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("total_timesteps", "evaluation_levels", "n_steps", "batch_size"):
            check_count(name, getattr(self, name), 2, 10**12)
        check_count("n_epochs", self.n_epochs, 1, 1000)
        check_count("seed", self.seed, 0, 2**32 - 1)
        for name in ("learning_rate", "ent_coef", "gae_lambda", "clip_range"):
            if (value := getattr(self, name)) < 0:
                raise ValueError(f"{name} cannot be negative, got {value}")

    def to_ppo_kwargs(self) -> dict[str, Any]:
        """Return the fields that are keyword arguments of `stable_baselines3.PPO`."""
        excluded_names = ("total_timesteps", "num_envs", "evaluation_levels")
        return {name: value for name, value in asdict(self).items() if name not in excluded_names}
