"""The validated game state of a level or clip."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Self

import numpy as np

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.hub_datasets.compilation import compile_kernel

from .rules import ACTIONS, ALL_TILES, DEFAULT_ZOOM, MAZE_HEIGHT, MAZE_WIDTH, SPECIES, THEMES
from .state import FRAME_DTYPE, MAX_FRAMES, MAX_MONSTERS, MAX_PICKUPS, MONSTER_DTYPE

_IS_TILE = np.isin(np.arange(256), list(ALL_TILES))
_SPECIES_COUNT = len(SPECIES)
# Field name: (dtype, number of dimensions).
_ARRAY_SPECS = {
    "maze": (np.uint8, 2),
    "eaten": (np.uint8, 2),
    "frames": (FRAME_DTYPE, 1),
    "monsters": (MONSTER_DTYPE, 2),
}


@dataclass(frozen=True, eq=False, repr=False)
class EpisodeState:
    """The state of a complete level or of a clip, at 30 frames per second. `state[start:end]` is a clip.

    Args:
        maze: uint8 tile characters of shape `(13, 64)`, including the coins and gems that are collected later.
        eaten: uint8 cells `(x, y)` of the coins and gems collected since the level began, in order. Its shape is
            `(pickup_count, 2)`.
        frames: `FRAME_DTYPE` records of Mugen, of shape `(frame_count,)`.
        monsters: `MONSTER_DTYPE` records of shape `(frame_count, monster_count)`.
        theme: Index into `THEMES`.
        level_seed: Seed that generated the level.
        game_id: The official JSON's `game_id`.
        agent_seed: The official JSON's `rl_agent_seed`.
        zoom: Default camera zoom. A frame is `64 / zoom` cells wide.
        actions: uint8 indices into `ACTIONS` of shape `(frame_count,)`, or None if they were not recorded. Action `i`
            is taken in frame `i` and produces frame `i + 1`. It is 0, "none", once the level is over.

    Raises:
        MugenStoryError: If a field has the wrong type or shape, or the arrays are inconsistent.
    """

    maze: np.ndarray
    eaten: np.ndarray
    frames: np.ndarray
    monsters: np.ndarray
    theme: int
    level_seed: int = 0
    game_id: int = 0
    agent_seed: int = 0
    zoom: float = DEFAULT_ZOOM
    actions: np.ndarray | None = None

    def __post_init__(self) -> None:
        for name, (dtype, ndim) in _ARRAY_SPECS.items():
            array = getattr(self, name)
            if not (isinstance(array, np.ndarray) and array.dtype == dtype and array.ndim == ndim):
                raise MugenStoryError(
                    f"`{name}` has the wrong type or shape. Pass a {ndim}-dimensional array with the dtype of "
                    f"`episode.{name}`, such as an edited copy of it."
                )
        if not (isinstance(self.zoom, Real) and 0 < self.zoom < np.inf):
            raise MugenStoryError(f"zoom must be a positive finite number such as {DEFAULT_ZOOM}, got {self.zoom!r}.")
        check_count("The number of monsters", self.monsters.shape[1], 0, MAX_MONSTERS)
        check_count("theme", self.theme, 0, len(THEMES) - 1)
        check_count("The number of frames", len(self.frames), 1, MAX_FRAMES)
        for name in ("level_seed", "game_id", "agent_seed"):
            check_count(name, getattr(self, name), -(2**63), 2**63 - 1)
        if violation := _find_violation(self.maze, self.eaten, self.frames, self.monsters):
            raise MugenStoryError(f"The game state is invalid: {violation}. Correct it, or download the clip again.")
        if self.actions is not None and not (
            isinstance(self.actions, np.ndarray)
            and (self.actions.dtype, self.actions.shape) == (np.uint8, self.frames.shape)
            and self.actions.max() < len(ACTIONS)
        ):
            raise MugenStoryError(
                f"`actions` must be a uint8 array of shape {self.frames.shape}, with values from 0 to "
                f"{len(ACTIONS) - 1}. Pass one action for each frame, or actions=None."
            )

    def __len__(self) -> int:
        return len(self.frames)

    def __getitem__(self, frames: slice) -> Self:
        if not isinstance(frames, slice) or frames.step not in (None, 1):
            raise TypeError(f"An episode index must be a slice with step 1, as in episode[30:126], got {frames!r}.")
        start, end, _ = frames.indices(len(self))
        start, end = self._clamp_range(start, end)
        eaten = self.eaten[: self.frames["eaten"][end - 1]]
        actions = None if self.actions is None else self.actions[start:end]
        return replace(
            self, eaten=eaten, frames=self.frames[start:end], monsters=self.monsters[start:end], actions=actions
        )

    def _clamp_range(self, start: int, end: int | None) -> tuple[int, int]:
        """Clamp `[start, end)` to the episode. An `end` of None or -1 means the episode's length."""
        clamped_start = max(start, 0)
        clamped_end = len(self) if end in (None, -1) else min(end or 0, len(self))
        if clamped_start >= clamped_end:
            raise MugenStoryError(f"start={start} and end={end} are an empty range. Use frames from 0 to {len(self)}.")
        return clamped_start, clamped_end


@compile_kernel(nogil=True)
def _find_violation(maze: np.ndarray, eaten: np.ndarray, frames: np.ndarray, monsters: np.ndarray) -> str:
    """Describe the first invalid value, or return "". Compiled code indexes with these values without bounds checks."""
    if maze.shape != (MAZE_HEIGHT, MAZE_WIDTH) or len(monsters) != len(frames) or eaten.shape[1] != 2:
        return "its arrays have the wrong shapes"
    for tile in maze.flat:
        if not _IS_TILE[tile]:
            return "the maze has an unknown tile"
    if len(eaten) > MAX_PICKUPS or (eaten[:, 0] >= MAZE_WIDTH).any() or (eaten[:, 1] >= MAZE_HEIGHT).any():
        return "a cell in `eaten` is outside the maze"
    pickup_count = 0
    for frame in frames:
        if not (0 <= frame["x"] <= MAZE_WIDTH - 1 and 0 <= frame["y"] <= MAZE_HEIGHT - 1):
            return "Mugen is outside the maze"
        if not abs(frame["vx"]) + abs(frame["vy"]) + abs(frame["spring"]) < np.inf:
            return "Mugen's velocity is not finite"
        if not pickup_count <= frame["eaten"] <= len(eaten):
            return "a frame's pickup count exceeds len(eaten), or is less than the previous frame's"
        pickup_count = frame["eaten"]
    for monster in monsters.flat:
        if not (0 <= monster["theme"] < _SPECIES_COUNT and monster["anim_freq"] > 0):
            return "a monster has an unknown theme or an anim_freq below 1"
        if not (abs(monster["x"]) < 1e4 and abs(monster["y"]) < 1e4):
            return "a monster is far outside the maze"
        if not abs(monster["vx"]) + abs(monster["vy"]) < np.inf:
            return "a monster's velocity is not finite"
    return ""
