"""Level generation. Random numbers are sampled in the original engine's order, so a seed gives the same level."""

import reprlib
from dataclasses import dataclass
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.hub_datasets.compilation import compile_kernel

from .rules import (
    AIR,
    ALL_TILES,
    CLIFF_LEFT,
    CLIFF_RIGHT,
    COIN,
    CRATE,
    GEM,
    GRAVITY,
    IS_CRATE,
    IS_SOLID,
    JUMP_SPEED,
    LADDER,
    MAZE_HEIGHT,
    MAZE_WIDTH,
    RUN_SPEED,
    SPECIES,
    SURFACE,
    THEMES,
    WALL,
)
from .state import MAX_MONSTERS, MAX_PICKUPS

# Temporary tiles that exist only during generation: a jump's arc, and the spawn cells of three types of monster.
_ARC, _STATIONARY, _WALKER, _FLYER = b" GMF"
Cell = tuple[int, int]


class MonsterSpawn(NamedTuple):
    """A monster's initial state.

    Args:
        x: Maze column.
        y: Maze row, counted from the floor.
        theme: Index into `SPECIES`.
    """

    x: int
    y: int
    theme: int


@dataclass(frozen=True)
class Level:
    """The initial state of a level.

    Args:
        seed: Seed of the level. It also seeds the monsters' pauses and the built-in players.
        maze: 13 strings of 64 tile characters, indexed as `maze[y][x]`. Row 0 is the floor.
        spawn: Mugen's initial cell `(x, y)`.
        monsters: `(x, y, theme)` of each monster.
        theme: Index into `THEMES`.
    """

    seed: int
    maze: list[str]
    spawn: Cell
    monsters: list[MonsterSpawn]
    theme: int

    def __post_init__(self) -> None:
        self.validate()

    def validate(self) -> None:
        """Raise `MugenStoryError` if a field is invalid.

        Compiled code relies on these checks. `create_game` repeats them, because `maze` and `monsters` are mutable.
        """
        check_maze(self.maze)
        check_count("The level seed", self.seed, -(2**63), 2**64 - 1)
        check_count("theme", self.theme, 0, len(THEMES) - 1)
        if not _is_numeric_sequence(self.spawn, 2):
            raise MugenStoryError(f"spawn must be (x, y), got {reprlib.repr(self.spawn)}.")
        if not (_is_sequence(self.monsters) and all(_is_numeric_sequence(monster, 3) for monster in self.monsters)):
            raise MugenStoryError(f"monsters must be a list of (x, y, theme), got {reprlib.repr(self.monsters)}.")
        check_count("The number of monsters", len(self.monsters), 0, MAX_MONSTERS)
        for x, y, theme in [(*self.spawn, 0), *self.monsters]:
            if not (0 < x < MAZE_WIDTH - 1 and 0 < y < MAZE_HEIGHT - 1 and theme in range(len(SPECIES))):
                raise MugenStoryError(
                    f"The spawn ({x}, {y}) with monster theme {theme} is invalid. It must be inside the walls "
                    f"(0 < x < {MAZE_WIDTH - 1}, 0 < y < {MAZE_HEIGHT - 1}), with a theme from 0 to {len(SPECIES) - 1}."
                )

    @classmethod
    def from_seed(cls, seed: int) -> "Level":
        """Generate the original engine's level for a seed.

        Args:
            seed: A signed or unsigned 32-bit integer.

        Returns:
            The level.
        """
        check_count("The level seed", seed, -(2**31), 2**32 - 1)
        tiles, spawn_x, monsters, theme = _generate_level(int(seed) % 2**32)
        spawns = [MonsterSpawn(*monster) for monster in monsters]
        return cls(seed=int(seed), maze=maze_to_rows(tiles), spawn=(spawn_x, 1), monsters=spawns, theme=theme)


def _is_sequence(values: Any) -> bool:
    return isinstance(values, list | tuple | np.ndarray)


def _is_numeric_sequence(values: Any, count: int) -> bool:
    return _is_sequence(values) and len(values) == count and all(isinstance(value, int | Real) for value in values)


def check_maze(rows: list[str]) -> None:
    """Validate a maze.

    Args:
        rows: One string of tile characters for each row.

    Raises:
        MugenStoryError: If the maze has the wrong size, an unknown tile, or more than `MAX_PICKUPS` coins and gems.
    """
    if not (
        _is_sequence(rows)
        and len(rows) == MAZE_HEIGHT
        and all(isinstance(row, str) and len(row) == MAZE_WIDTH for row in rows)
    ):
        raise MugenStoryError(f"maze must be {MAZE_HEIGHT} rows of {MAZE_WIDTH} characters, got {reprlib.repr(rows)}.")
    tiles = "".join(rows)
    if unknown := set(tiles) - set(ALL_TILES.decode()):
        raise MugenStoryError(f"maze has the unknown tile {min(unknown)!r}. Valid tiles: {ALL_TILES.decode()}")
    check_count("The number of coins and gems", tiles.count("1") + tiles.count("2"), 0, MAX_PICKUPS)


def maze_to_rows(tiles: np.ndarray) -> list[str]:
    """Convert a tile array to strings.

    Args:
        tiles: uint8 array of shape `(13, 64)`.

    Returns:
        One string for each row.
    """
    return [row.tobytes().decode() for row in tiles]


def rows_to_maze(rows: list[str]) -> np.ndarray:
    """Convert strings to a tile array.

    Args:
        rows: 13 strings of 64 tile characters.

    Returns:
        A writable uint8 array of shape `(13, 64)`.
    """
    return np.frombuffer("".join(rows).encode(), np.uint8).reshape(MAZE_HEIGHT, MAZE_WIDTH).copy()


@compile_kernel()
def _sample_int(limit: int) -> int:
    """Return one raw MT19937 output modulo `limit`."""
    return np.random.randint(0, 2**32) % limit


@compile_kernel()
def _sample_float() -> np.float32:
    return np.float32(_sample_int(2**32) / 2**32)


@compile_kernel()
def _is_open(tile: int) -> bool:
    return tile in (AIR, _ARC)


@compile_kernel()
def _trace_jump(maze: np.ndarray, start: Cell, vx: np.float32, vy: np.float32) -> Cell:
    """Mark a jump's arc in `maze`, and return its last cell, or `(-1, -1)` if it is blocked."""
    ascent_frames = 1 + int(vy / GRAVITY)
    x, y = np.float32(start[0]), np.float32(start[1] + 1)
    column, row = -1, -1
    for _ in range(ascent_frames + _sample_int(ascent_frames // 2)):
        vy -= GRAVITY
        x += vx
        y += vy
        column, row = int(x), int(y)
        if not (1 <= column < MAZE_WIDTH - 1 and 1 <= row < MAZE_HEIGHT - 2 and _is_open(maze[row, column])):
            return -1, -1
        maze[row, column] = _ARC
    return column, row


@compile_kernel()
def _build_ladder(maze: np.ndarray, platform_cells: list[Cell], cell_index: int) -> Cell:
    """Build a ladder on `platform_cells[cell_index]`, and return its top cell, or `(-1, -1)` if it is blocked."""
    x, bottom = platform_cells[cell_index]
    if bottom >= MAZE_HEIGHT - 3 or IS_CRATE[maze[bottom, x]] or IS_CRATE[maze[bottom - 1, x]]:
        return -1, -1
    platform_cells.pop(cell_index)
    top = bottom + 5 + _sample_int(10)
    for y in range(bottom + 1, top + 1):
        if y >= MAZE_HEIGHT - 3 or maze[y, x] != AIR or maze[y, x - 1] == LADDER or maze[y, x + 1] == LADDER:
            return -1, -1
    for y in range(bottom, top + 1):
        maze[y, x] = LADDER
    return x, top


@compile_kernel()
def _stack_crates(maze: np.ndarray, platform_cells: list[Cell], stacks: list[Cell]) -> None:
    """Grow all `stacks` one layer at a time. Adjacent crates favor growth, and ladders and ceilings inhibit it."""
    while stacks:
        next_stacks = stacks[:0]
        for x, y in stacks:
            weight = 2 - int(IS_SOLID[maze[y + 1, x]])
            for neighbor in (maze[y, x - 1], maze[y, x + 1]):
                weight += int(IS_CRATE[neighbor]) - int(neighbor == LADDER)
            if _sample_int(4) < weight and y < MAZE_HEIGHT - 2:
                if _is_open(maze[y, x]):
                    maze[y, x] = CRATE
                platform_cells.append((x, y + 1))
                next_stacks.append((x, y + 1))
        stacks = next_stacks


@compile_kernel()
def _build_platform(maze: np.ndarray, platform_cells: list[Cell], x: int, y: int, direction: int) -> None:
    near_end, far_end = (CLIFF_LEFT, CLIFF_RIGHT) if direction > 0 else (CLIFF_RIGHT, CLIFF_LEFT)
    if _is_open(maze[y, x]):
        maze[y, x] = near_end
    length, crate_phase = 2 + _sample_int(10), _sample_int(20)
    stacks, spawn_cells = platform_cells[:0], platform_cells[:0]
    for offset in range(length):
        x += direction
        if not _is_open(maze[y, x]):
            if maze[y, x] in (CLIFF_LEFT, CLIFF_RIGHT):
                maze[y, x] = SURFACE
            break
        maze[y, x] = SURFACE if offset < length - 1 else far_end
        platform_cells.append((x, y + 1))
        if int(x * 0.2 + y + crate_phase) % 4 == 0:
            stacks.append((x, y + 1))
        elif 0 < offset < length - 1:
            spawn_cells.append((x, y + 1))
    if len(spawn_cells) > 1:
        spawn_x, spawn_y = spawn_cells[_sample_int(len(spawn_cells))]
        maze[spawn_y, spawn_x] = _STATIONARY if _sample_int(10) >= 8 else _WALKER
    _stack_crates(maze, platform_cells, stacks)


@compile_kernel()
def _try_add_platform(maze: np.ndarray, platform_cells: list[Cell]) -> bool:
    """Add a platform that a jump or a ladder reaches from one of `platform_cells`. Recent cells are more likely."""
    if not platform_cells:
        return False
    cell_index = int(np.sqrt(_sample_int(len(platform_cells) ** 2)))
    vx = np.float32((_sample_float() * np.float32(2) - np.float32(1)) * 0.5 * RUN_SPEED)
    vy = np.float32((0.8 + 0.2 * _sample_float()) * JUMP_SPEED)
    x, y = (
        _trace_jump(maze, platform_cells[cell_index], vx, vy)
        if _sample_int(2)
        else _build_ladder(maze, platform_cells, cell_index)
    )
    if not 0 <= y < MAZE_HEIGHT - 3:
        return False
    _build_platform(maze, platform_cells, x, y, 1 if vx > 0 else -1)
    return True


@compile_kernel()
def _add_coins(maze: np.ndarray, platform_cells: list[Cell]) -> None:
    for x, y in platform_cells[::-1]:
        is_valid = y > 2 and maze[y + 1, x] in (AIR, _WALKER)
        for column in range(x - 1, x + 2):
            is_valid = is_valid and maze[y, column] in (AIR, _WALKER)
            is_valid = is_valid and (IS_SOLID[maze[y - 1, column]] or IS_CRATE[maze[y - 1, column]])
        if is_valid:
            maze[y, x] = GEM if _sample_int(10) == 9 else COIN


@compile_kernel()
def _finalize_maze(maze: np.ndarray) -> list[tuple[int, int, int]]:
    """Remove the temporary tiles, merge stacked ground tiles, and return the monsters as `(x, y, theme)`."""
    monsters = []
    for y in range(1, MAZE_HEIGHT):
        for x in range(1, MAZE_WIDTH - 1):
            on_ground = IS_SOLID[maze[y - 1, x]]
            if maze[y, x] == _ARC:
                maze[y, x] = _FLYER if _sample_int(20) == 0 and not on_ground and y > 2 else AIR
            tile = maze[y, x]
            if on_ground and IS_SOLID[tile]:
                maze[y - 1, x] = WALL
                if tile != WALL:
                    maze[y, x] = SURFACE
            elif tile in (_STATIONARY, _WALKER, _FLYER):
                maze[y, x] = AIR
                # The range of this monster type in SPECIES.
                first_species, species_count = (0, 2) if tile == _STATIONARY else (2, 7) if tile == _WALKER else (9, 1)
                theme = first_species + _sample_int(species_count)
                is_blocked = tile == _WALKER and (IS_SOLID[maze[y, x - 1]] or IS_SOLID[maze[y, x + 1]])
                if (on_ground or tile == _FLYER) and not is_blocked:
                    monsters.append((x, y, theme))
    return monsters


@compile_kernel(nogil=True)
def _generate_level(seed: int) -> tuple[np.ndarray, int, list[tuple[int, int, int]], int]:
    np.random.seed(seed)  # Seeds numba's thread-local generator, not NumPy's global one.
    maze = np.full((MAZE_HEIGHT, MAZE_WIDTH), AIR, np.uint8)
    maze[0] = SURFACE
    maze[-1] = maze[:, 0] = maze[:, -1] = WALL
    spawn_x = 1 + _sample_int(MAZE_WIDTH - 2)
    platform_cells = [(x, 1) for x in range(MAZE_WIDTH)]
    remaining_platforms, attempt_count = 11, 0
    while attempt_count < 10 * remaining_platforms:
        remaining_platforms -= _try_add_platform(maze, platform_cells)
        attempt_count += 1
    _add_coins(maze, platform_cells)
    monsters = _finalize_maze(maze)
    _sample_int(1)  # The original engine samples Mugen's theme here, from one option.
    return maze, spawn_x, monsters, _sample_int(2)
