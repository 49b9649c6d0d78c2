"""The built-in players: 14 configurations of the planner, which correspond in number to the paper's 14 agents."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from mugen_story.errors import check_count

from .level import Level
from .physics import Rewards, create_game
from .planner import (
    SEEK_DEADLY_MONSTERS,
    SEEK_GEMS,
    SEEK_LADDERS,
    SEEK_NOTHING,
    SEEK_STOMPABLE_MONSTERS,
    PlannerConfig,
    plan_level,
)
from .rules import TIMEOUT


class Player(Protocol):
    """Maps a level to actions. A dataset build is reproducible if `play` is deterministic."""

    @property
    def name(self) -> str:
        """The name that is stored in dataset rows and ids."""

    def play(self, level: Level) -> np.ndarray:
        """Play one level.

        Args:
            level: The level to play.

        Returns:
            Integer indices into `rules.ACTIONS`, one for each frame.
        """


@dataclass(frozen=True)
class PlannerPlayer:
    """A `Player` that uses the built-in planner.

    Args:
        name: The name that is stored in dataset rows and ids.
        rewards: The game rewards that the planner maximizes.
        planner_config: The planner's goal, horizon and extra rewards.
    """

    name: str
    rewards: Rewards
    planner_config: PlannerConfig

    def __post_init__(self) -> None:
        check_count("horizon", self.planner_config.horizon, 1, TIMEOUT)

    def play(self, level: Level) -> np.ndarray:
        """Return the planner's int8 actions for `level`. They are a deterministic function of the level."""
        # XOR the seed, so that the planner's random numbers differ from those that generated the level.
        seed = (level.seed ^ 0x5DEECE66) % 2**32
        return plan_level(create_game(level, self.rewards), self.planner_config, seed)


def _create_player(name: str, **settings: float) -> PlannerPlayer:
    # Without these small penalties, the planner jumps and crouches needlessly.
    rewards = Rewards(kill_monster_reward=0.0, die_penalty=10.0, jump_penalty=0.06, squat_penalty=0.002)._asdict()
    rewards |= {key: settings.pop(key) for key in Rewards._fields if key in settings}
    return PlannerPlayer(name, Rewards(**rewards), PlannerConfig(**settings))  # type: ignore[arg-type]


PLAYERS = {
    player.name: player
    for player in (
        _create_player("collector"),
        _create_player("hunter", goal_type=SEEK_STOMPABLE_MONSTERS, kill_monster_reward=8.0, coin_bonus=-0.7),
        _create_player("pacifist", kill_monster_reward=-8.0, gem_bonus=-3.0, bump_head_penalty=0.5),
        _create_player("gem_seeker", goal_type=SEEK_GEMS, coin_bonus=-1.5, gem_bonus=3.0),
        _create_player("climber", goal_type=SEEK_LADDERS, climb_bonus=0.03, jump_penalty=0.2),
        _create_player("hopper", jump_penalty=-0.35, bump_head_penalty=0.5),
        _create_player("walker", jump_penalty=0.8),
        _create_player("croucher", squat_penalty=-0.009),
        _create_player("headbanger", bump_head_penalty=-0.2),
        _create_player("explorer", goal_type=SEEK_NOTHING, coin_bonus=-0.8, gem_bonus=-1.5),
        _create_player("dawdler", pause_probability=0.6),
        _create_player("short_sighted", horizon=10, discount=0.9, die_penalty=0.0),
        _create_player("daydreamer", ignore_monsters_probability=0.5),
        _create_player("daredevil", goal_type=SEEK_DEADLY_MONSTERS, die_penalty=-3.0, kill_monster_reward=3.0),
    )
}
