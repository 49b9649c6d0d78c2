"""Single and vectorized Gymnasium environments of the game."""

from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from mugen_story.errors import MugenStoryError, check_choice, check_count

from .art.packs import Art
from .art.raster import Atlas
from .art.renderer import Renderer
from .art.sprite_placement import PLACEMENTS_SHAPE, Camera, draw_frame
from .compilation import compile_kernel
from .game.level import Level
from .game.physics import GAME_DTYPE, Rewards, check_game_options, create_game, observe_game, step_game, to_action_array
from .game.rules import ACTIONS, DEFAULT_ZOOM, FPS, JUMP_SPEED, RUN_SPEED, THEMES
from .game.state import FRAME_DTYPE, MONSTER_DTYPE

Observation = dict[str, np.ndarray]
_RenderResources = tuple[Camera, Atlas, np.ndarray]  # The camera, atlas and backdrop of one theme.
_RENDER_ONLY = -1  # A pseudo-action that renders a game without advancing it.
_RUNNING, _TERMINATED, _TRUNCATED = range(3)
_ACTION_COUNT = len(ACTIONS)


@compile_kernel(nogil=True)
def _step_and_render(
    games: np.ndarray,
    index: int,
    action: int,
    frame_skip: int,
    pixels: np.ndarray,
    velocity: np.ndarray,
    camera: Camera,
    atlas: Atlas,
    backdrop: np.ndarray,
) -> tuple[float, int]:
    """Step `games[index]`, write its observation to `pixels` and `velocity`, and return the reward and status."""
    game, reward = games[index], 0.0
    for _ in range(0 if action == _RENDER_ONLY else frame_skip):
        if not game["over"]:
            reward += step_game(game, action)
    frames, monsters = np.empty(1, FRAME_DTYPE), np.empty(game["monster_count"], MONSTER_DTYPE)
    observe_game(game, frames[0], monsters)
    placements = np.empty(PLACEMENTS_SHAPE, np.int64)
    draw_frame(pixels, game["maze"], frames[0], monsters, camera, atlas, backdrop, placements)
    velocity[0], velocity[1] = min(max(game["vx"] / RUN_SPEED, -1), 1), game["vy"] / JUMP_SPEED
    if game["killed"] or game["finish_count"] > 0:
        return reward, _TERMINATED
    return reward, _TRUNCATED if game["over"] else _RUNNING


@compile_kernel(nogil=True)
def _step_and_render_batch(
    games: np.ndarray,
    actions: np.ndarray,
    frame_skip: int,
    pixels: np.ndarray,
    velocities: np.ndarray,
    resources: tuple[_RenderResources, ...],
) -> tuple[np.ndarray, np.ndarray]:
    rewards, statuses = np.empty(len(games)), np.empty(len(games), np.int64)
    for index in range(len(games)):
        camera, atlas, backdrop = resources[games[index]["theme"]]
        rewards[index], statuses[index] = _step_and_render(
            games, index, actions[index], frame_skip, pixels[index], velocities[index], camera, atlas, backdrop
        )
    return rewards, statuses


class _GameBatch:
    """The options, render resources and game states behind both environments."""

    def __init__(
        self,
        game_count: int,
        size: int = 64,
        art: Art = "builtin",
        background: bool = False,
        frame_skip: int = 1,
        timeout: int = 1000,
        air_control: float = 0.15,
        discount: float = 0.999,
        render_mode: str | None = None,
        **rewards: float,
    ) -> None:
        check_count("frame_skip", frame_skip, 1, FPS)
        check_game_options(timeout, air_control)
        check_choice("render_mode", render_mode, (None, "rgb_array"))
        for name in rewards:
            check_choice("option", name, Rewards._fields)
        if not 0 < discount <= 1:
            raise MugenStoryError(f"discount must be in (0, 1], got {discount}.")
        self.game_options = {"rewards": Rewards(**rewards), "timeout": timeout, "air_control": air_control}
        self.frame_skip, self.discount, self.render_mode, self.art = frame_skip, discount, render_mode, art
        # As for the original agents, observations are centered on Mugen and by default have no background.
        layers = ("background",) * background + ("tiles", "monsters", "mugen")
        renderer = Renderer(size, art, smooth=True, layers=layers, zoom=5.0, camera_height="mugen")
        self.render_resources = _load_render_resources(renderer)
        self.games, self.shape = np.zeros(game_count, GAME_DTYPE), (size, size, 3)
        self.observation_space = spaces.Dict(
            pixels=spaces.Box(0, 255, self.shape, np.uint8), velocity=spaces.Box(-1, 1, (2,), np.float32)
        )

    def reset_game(self, index: int, rng: np.random.Generator, level: Level | None = None) -> Level:
        level = Level.from_seed(int(rng.integers(2**32))) if level is None else level
        self.games[index : index + 1] = create_game(level, **self.game_options)  # type: ignore[arg-type]
        return level

    def step_all(self, actions: np.ndarray, shape: tuple[int, ...], resources: Any) -> tuple[Observation, Any, Any]:
        pixels, velocity = np.empty((len(actions), *shape), np.uint8), np.empty((len(actions), 2), np.float32)
        rewards, statuses = _step_and_render_batch(self.games, actions, self.frame_skip, pixels, velocity, resources)
        return {"pixels": pixels, "velocity": velocity}, rewards, statuses

    def render(self) -> np.ndarray | None:
        """Render every game at 256 px with the dataset's camera, or return None if `render_mode` is None."""
        if self.render_mode is None:
            return None
        actions = np.full(len(self.games), _RENDER_ONLY)
        observation, _, _ = self.step_all(actions, (256, 256, 3), _load_render_resources(Renderer(256, self.art)))
        return observation["pixels"]


def _load_render_resources(renderer: Renderer) -> tuple[_RenderResources, ...]:
    cameras_and_sheets = [
        renderer.get_camera_and_sprites(theme, DEFAULT_ZOOM, labels=False) for theme in range(len(THEMES))
    ]
    return tuple((camera, sheet.atlas, sheet.backdrop) for camera, sheet in cameras_and_sheets)


class MugenEnv(gymnasium.Env):
    """The game as a Gymnasium environment, with a new level at each reset.

    An observation has `pixels`, uint8 of shape `(size, size, 3)`, and `velocity`, float32 of shape `(2,)` in [-1, 1].
    An action is an index into `rules.ACTIONS`.

    Args:
        **options: `size`, `art`, `background`, `frame_skip`, `timeout`, `air_control`, `discount`, `render_mode`, and
            the fields of `Rewards`. docs/game.md lists their defaults.
    """

    metadata: ClassVar[dict[str, Any]] = {"render_modes": ["rgb_array"], "render_fps": FPS}  # type: ignore[misc]

    def __init__(self, **options: Any) -> None:
        self._batch = batch = _GameBatch(1, **options)
        self.observation_space, self.action_space = batch.observation_space, spaces.Discrete(_ACTION_COUNT)
        self.discount, self.render_mode = batch.discount, batch.render_mode
        self._render_resources: _RenderResources | None = None

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        """Start a level.

        Args:
            seed: Seeds the sequence of random levels.
            options: `{"level": level}` starts that `Level` instead of a random one.

        Returns:
            The first observation, and an info dict with `level_seed`.
        """
        super().reset(seed=seed)
        level = self._batch.reset_game(0, self.np_random, (options or {}).get("level"))
        self._render_resources = self._batch.render_resources[level.theme]
        return self._step(_RENDER_ONLY)[0], {"level_seed": level.seed}

    def step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        """Advance the game by `frame_skip` frames.

        Args:
            action: Index into `rules.ACTIONS`.

        Returns:
            `(observation, reward, terminated, truncated, info)`. A death or the last coin terminates the episode,
            and the timeout truncates it.
        """
        # A valid integer skips `to_action_array`, which is slow.
        is_valid_integer = isinstance(action, int | np.integer) and 0 <= action < _ACTION_COUNT
        return self._step(int(action) if is_valid_integer else to_action_array([action]).item())

    def render(self) -> np.ndarray | None:
        """Return a uint8 frame of shape `(256, 256, 3)`, or None if `render_mode` is None."""
        frames = self._batch.render()
        return None if frames is None else frames[0]

    def _step(self, action: int) -> tuple[Observation, float, bool, bool, dict]:
        if self._render_resources is None:
            raise gymnasium.error.ResetNeeded("Call `reset` before `step`.")
        batch = self._batch
        pixels, velocity = np.empty(batch.shape, np.uint8), np.empty(2, np.float32)
        reward, status = _step_and_render(
            batch.games, 0, action, batch.frame_skip, pixels, velocity, *self._render_resources
        )
        return {"pixels": pixels, "velocity": velocity}, reward, status == _TERMINATED, status == _TRUNCATED, {}


class MugenVectorEnv(VectorEnv):
    """A batch of games that one compiled call advances.

    A game that has ended is reset by its next step, which is Gymnasium's default autoreset mode.

    Args:
        num_envs: Number of games.
        **options: The options of `MugenEnv`.
    """

    metadata: ClassVar[dict[str, Any]] = MugenEnv.metadata | {"autoreset_mode": AutoresetMode.NEXT_STEP}  # type: ignore[misc]

    def __init__(self, num_envs: int = 1, **options: Any) -> None:
        check_count("num_envs", num_envs, 1, 65_536)
        self._batch = batch = _GameBatch(num_envs, **options)
        self.num_envs, self.discount, self.render_mode = num_envs, batch.discount, batch.render_mode
        self.single_observation_space = batch.observation_space
        self.single_action_space = spaces.Discrete(_ACTION_COUNT)
        self.observation_space = batch_space(self.single_observation_space, num_envs)
        self.action_space = batch_space(self.single_action_space, num_envs)
        self._needs_reset = np.ones(num_envs, bool)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Observation, dict]:
        """Start new levels.

        Args:
            seed: Seeds the sequence of random levels.
            options: `{"reset_mask": mask}`, with a boolean mask of shape `(num_envs,)`, resets only the selected
                games and those that have ended.

        Returns:
            The batched observation, and an empty info dict.
        """
        super().reset(seed=seed)
        mask = np.asarray((options or {}).get("reset_mask", True))
        if mask.dtype != bool or mask.shape not in ((), (self.num_envs,)):
            raise MugenStoryError(
                f"reset_mask must be a boolean array of shape ({self.num_envs},), got {mask.dtype} {mask.shape}."
            )
        self._needs_reset |= mask
        return self._step(np.full(self.num_envs, _RENDER_ONLY))[0], {}

    def step(self, actions: np.ndarray) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict]:
        """Advance every game by `frame_skip` frames.

        Args:
            actions: Indices into `rules.ACTIONS`, of shape `(num_envs,)`.

        Returns:
            `(observation, rewards, terminated, truncated, info)`. The arrays have `num_envs` rows.
        """
        actions = to_action_array(actions)
        if len(actions) != self.num_envs:
            raise MugenStoryError(f"actions must have length num_envs={self.num_envs}, got {len(actions)}.")
        return self._step(actions)

    def render(self) -> tuple[np.ndarray, ...] | None:
        """Return a uint8 frame of shape `(256, 256, 3)` for each game, or None if `render_mode` is None."""
        frames = self._batch.render()
        return None if frames is None else tuple(frames)

    def _step(self, actions: np.ndarray) -> tuple[Observation, np.ndarray, np.ndarray, np.ndarray, dict]:
        for index in self._needs_reset.nonzero()[0].tolist():
            self._batch.reset_game(index, self.np_random)
            actions[index] = _RENDER_ONLY
        observation, rewards, statuses = self._batch.step_all(actions, self._batch.shape, self._batch.render_resources)
        self._needs_reset = statuses != _RUNNING
        return observation, rewards, statuses == _TERMINATED, statuses == _TRUNCATED, {}


gymnasium.register("Mugen-v0", entry_point=f"{__name__}:MugenEnv", vector_entry_point=f"{__name__}:MugenVectorEnv")
