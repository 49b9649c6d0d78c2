"""The game simulation. State is float32, and each operation is rounded as in the original engine."""

import reprlib
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.hub_datasets.compilation import compile_kernel

from .level import Level, rows_to_maze
from .rules import (
    ACTION_DX,
    ACTION_DY,
    ACTIONS,
    AIR,
    COIN,
    DEATH_FRAMES,
    FINISH_FRAMES,
    FRAMES_PER_POSE,
    GEM,
    GRAVITY,
    HOP_SPEED,
    IS_CRATE,
    IS_FLYING,
    IS_SOLID,
    IS_STOMPABLE,
    IS_WALKING,
    JUMP_SPEED,
    LADDER,
    LAVA,
    LAVA_TOP,
    MAX_PAUSE_FRAMES,
    MAX_SPEED,
    MAZE_HEIGHT,
    MAZE_WIDTH,
    RUN_SPEED,
    TIMEOUT,
)
from .state import MAX_MONSTERS, MAX_PICKUPS

f32 = np.float32
_ONE = f32(1)
_FRICTION = f32(0.1)
_LADDER_FRICTION_X, _LADDER_FRICTION_Y = f32(0.1), f32(0.4)
_MONSTER_FRICTION = f32(0.05)
_PAUSE_SAMPLE_COUNT = 256
_ACTION_IDS = frozenset(range(len(ACTIONS)))


class Rewards(NamedTuple):
    """The original engine's reward options and defaults. A coin or gem gives 1, and the last coin gives 10.

    Args:
        kill_monster_reward: Added for each stomped monster.
        die_penalty: Subtracted when a monster kills Mugen.
        jump_penalty: Subtracted for each jump.
        bump_head_penalty: Subtracted for each collision with a ceiling.
        squat_penalty: Subtracted for each frame of crouching.
        jitter_squat_penalty: Subtracted when a crouch ends without a jump.
    """

    kill_monster_reward: float = 5.0
    die_penalty: float = 0.0
    jump_penalty: float = 0.0
    bump_head_penalty: float = 0.0
    squat_penalty: float = 0.0
    jitter_squat_penalty: float = 0.0


def _make_fields(dtype: str, names: str) -> list[tuple[str, str]]:
    return [(name, dtype) for name in names.split()]


_MONSTER_STATE_DTYPE = np.dtype(_make_fields("f4", "x y vx vy") + _make_fields("i1", "theme dead squash_frames pause"))
# One flat record holds the complete game state, so that the planner can copy it with one assignment.
GAME_DTYPE = np.dtype(
    _make_fields("f4", "x y vx vy spring air_control reward")
    + _make_fields("f4", " ".join(Rewards._fields))
    + _make_fields(
        "i4", "theme time time_alive timeout death_count finish_count coins_left eaten monster_count pause_count"
    )
    + _make_fields("?", "ladder shield killed over ending supported crouching stomped bumped took_coin took_gem")
    + [
        ("maze", "u1", (MAZE_HEIGHT, MAZE_WIDTH)),
        ("eaten_cells", "i1", (MAX_PICKUPS, 2)),
        ("pause_samples", "u1", (_PAUSE_SAMPLE_COUNT,)),
        ("monsters", _MONSTER_STATE_DTYPE, (MAX_MONSTERS,)),
    ],
    align=True,
)
DEFAULT_REWARDS = Rewards()


def check_game_options(timeout: int, air_control: float) -> None:
    """Raise `MugenStoryError` if an option of `create_game` is out of range.

    Args:
        timeout: Must be an integer from 1 to 10**9.
        air_control: Must be a number from 0 to 1.
    """
    check_count("timeout", timeout, 1, 10**9)
    if not (isinstance(air_control, Real) and 0 <= air_control <= 1):
        raise MugenStoryError(f"air_control must be a number from 0 to 1, got {air_control!r}.")


def to_action_array(actions: Any) -> np.ndarray:
    """Validate actions, which `step_game` uses as indices without bounds checks.

    Args:
        actions: A one-dimensional sequence of indices into `ACTIONS`.

    Returns:
        A new int64 array of shape `(len(actions),)`.
    """
    with suppress(TypeError, ValueError):
        values = np.asarray(actions, np.float64)
        if values.ndim == 1 and set(values.tolist()) <= _ACTION_IDS:
            return values.astype(np.int64)
    raise MugenStoryError(
        f"actions must be a sequence of integers from 0 to {len(ACTIONS) - 1} ({', '.join(ACTIONS)}), "
        f"got {reprlib.repr(actions)}."
    )


def create_game(
    level: Level,
    rewards: Rewards = DEFAULT_REWARDS,
    pause_draws: np.ndarray | None = None,
    timeout: int = TIMEOUT,
    air_control: float = 0.15,
) -> np.ndarray:
    """Create the initial simulation state of a level.

    Args:
        level: The level to play.
        rewards: Reward options.
        pause_draws: Raw random integers that determine how long frogs and ladybugs pause. The original engine takes
            them from a generator that all levels share. By default they are derived from `level.seed`.
        timeout: Number of frames after which the level ends.
        air_control: Strength of horizontal control while airborne, from 0 to 1.

    Returns:
        A `GAME_DTYPE` array of shape `(1,)`.
    """
    if not isinstance(level, Level):
        raise MugenStoryError(f"level must be a Level, such as Level.from_seed(0), got {type(level).__name__}.")
    level.validate()
    check_game_options(timeout, air_control)
    if pause_draws is None:
        pause_draws = np.random.default_rng(level.seed % 2**32).integers(60, size=_PAUSE_SAMPLE_COUNT)
    games = np.zeros(1, GAME_DTYPE)
    game = games[0]
    game["x"], game["y"] = level.spawn
    game["theme"] = level.theme
    game["air_control"], game["timeout"] = air_control, timeout
    for name, value in zip(Rewards._fields, rewards):
        game[name] = value
    game["maze"] = rows_to_maze(level.maze)
    game["coins_left"] = sum(row.count("1") + row.count("2") for row in level.maze)
    game["pause_samples"] = np.resize(
        pause_draws % 60, _PAUSE_SAMPLE_COUNT
    )  # Both `max_pause_frames` values divide 60.
    game["monster_count"] = len(level.monsters)
    game["monsters"][: len(level.monsters)] = [(x, y, 0.01, 0, theme, 0, 0, 0) for x, y, theme in level.monsters]
    return games


@compile_kernel()
def _clip_magnitude(value: f32, limit: f32) -> f32:
    return min(max(value, -limit), limit)


@compile_kernel()
def find_nearest_cell(x: float, y: float) -> tuple[int, int]:
    """Clamp a position to a maze cell. Monsters can leave the maze, and so can Mugen in a custom level.

    Args:
        x: Horizontal position in cells.
        y: Vertical position in cells.

    Returns:
        `(row, column)`.
    """
    return min(max(int(y), 0), MAZE_HEIGHT - 1), min(max(int(x), 0), MAZE_WIDTH - 1)


@compile_kernel()
def _get_tile(game: np.void, x: float, y: float) -> int:
    return game["maze"][find_nearest_cell(x, y)]


@compile_kernel()
def _is_touching_ground(game: np.void, x: f32, y: f32) -> bool:
    return IS_SOLID[_get_tile(game, x + 0.1, y)] or IS_SOLID[_get_tile(game, x + 0.9, y)]


@compile_kernel()
def _is_touching_crate(game: np.void, x: f32, y: f32) -> bool:
    return IS_CRATE[_get_tile(game, x + 0.1, y)] or IS_CRATE[_get_tile(game, x + 0.9, y)]


@compile_kernel()
def _move_monster(game: np.void, monster: np.void) -> None:
    theme = monster["theme"]
    if not (IS_WALKING[theme] or IS_FLYING[theme]):
        return
    x, y = int(monster["x"]), int(monster["y"])
    heading = np.sign(monster["vx"])
    if IS_SOLID[_get_tile(game, x, y)]:
        heading = _ONE
    if IS_SOLID[_get_tile(game, x + 1, y)]:
        heading = -_ONE
    if IS_WALKING[theme] and not IS_SOLID[_get_tile(game, x, y - 1)]:
        heading = _ONE
    if IS_WALKING[theme] and not IS_SOLID[_get_tile(game, x + 1, y - 1)]:
        heading = -_ONE
    monster["vx"] = _clip_magnitude(
        _MONSTER_FRICTION * heading + (_ONE - _MONSTER_FRICTION) * monster["vx"], MAX_SPEED[theme]
    )

    if HOP_SPEED[theme]:
        if monster["pause"] == 0:
            monster["vy"] = HOP_SPEED[theme] if monster["vy"] == 0 else f32(monster["vy"] - 0.8 * GRAVITY)
        next_y = monster["y"] + monster["vy"]
        if monster["vy"] < 0 and _is_touching_ground(game, monster["x"], next_y):
            monster["y"], monster["vy"] = int(next_y) + 1, 0
            monster["pause"] = (
                game["pause_samples"][game["pause_count"] % _PAUSE_SAMPLE_COUNT] % MAX_PAUSE_FRAMES[theme]
            )
            game["pause_count"] += 1
    if monster["pause"] > 0:
        monster["pause"] -= 1
    else:
        monster["x"] += monster["vx"]
        monster["y"] += monster["vy"]


@compile_kernel()
def _kill_mugen(game: np.void) -> None:
    game["killed"] = game["over"] = True
    game["death_count"] = DEATH_FRAMES


@compile_kernel()
def _resolve_monster_collision(game: np.void, monster: np.void) -> None:
    distance_x, offset_y = abs(monster["x"] - game["x"]), game["y"] - monster["y"]
    if distance_x < 0.6 and 0 < offset_y < 1 and IS_STOMPABLE[monster["theme"]]:
        monster["dead"], monster["squash_frames"] = 1, 1
        game["stomped"] = True
        game["reward"] += game["kill_monster_reward"]
    elif distance_x + abs(offset_y) < 1 and not game["shield"]:
        _kill_mugen(game)
        game["reward"] -= game["die_penalty"]


@compile_kernel()
def _resolve_tile_collision(game: np.void, x: int, y: int) -> None:
    tile = _get_tile(game, x, y)
    if tile in (LAVA, LAVA_TOP):
        _kill_mugen(game)
    if (tile != COIN and tile != GEM) or find_nearest_cell(x, y) != (y, x):
        return
    game["maze"][y, x] = AIR
    game["eaten_cells"][game["eaten"], 0] = x
    game["eaten_cells"][game["eaten"], 1] = y
    game["eaten"] += 1
    game["shield"] = tile == GEM
    if tile == GEM:  # `coins_left` includes gems, but they never decrement it: a level with a gem cannot be finished.
        game["took_gem"] = True
    else:
        game["took_coin"] = True
        game["coins_left"] -= 1
    if game["coins_left"] == 0:
        game["over"] = True
        game["finish_count"] = FINISH_FRAMES
    game["reward"] += f32(1 if game["coins_left"] else 10)


@compile_kernel()
def _move_with_collisions(game: np.void, dx: f32, dy: f32, dropping: bool) -> None:
    """Move Mugen by `dy` and then by `dx`, stopping at obstacles. If `dropping` is true, crates do not stop a fall."""
    x, next_x, next_y = game["x"], game["x"] + dx, game["y"] + dy
    if dy < 0 and _is_touching_ground(game, x, next_y):
        game["y"], game["vy"], game["supported"] = int(next_y) + 1, 0, True
    elif dy < 0 and _is_touching_crate(game, x, next_y):
        game["supported"] = not dropping and int(next_y) != int(game["y"])
        if game["supported"]:
            game["y"], game["vy"] = int(next_y) + 1, 0
        else:
            game["y"] = next_y
    elif dy > 0 and _is_touching_ground(game, x, next_y + _ONE):
        game["y"], game["vy"], game["bumped"] = int(next_y), 0, True
        while game["y"] > 0 and _is_touching_ground(game, x, game["y"]):
            game["y"] -= _ONE
        game["reward"] -= game["bump_head_penalty"]
    else:
        game["y"] = next_y

    column, row = int(x), int(game["y"])
    if dx < 0 and IS_SOLID[_get_tile(game, int(next_x), row)]:
        game["x"], game["vx"] = int(next_x) + 1, 0
    elif dx > 0 and IS_SOLID[_get_tile(game, int(next_x) + 1, row)]:
        game["x"], game["vx"] = int(next_x), 0
    else:
        game["x"] = next_x
    for touched_x in (column, column + 1):
        for touched_y in (row, row + 1):
            _resolve_tile_collision(game, touched_x, touched_y)


@compile_kernel()
def _update_velocity(game: np.void, input_x: f32, input_y: f32) -> None:
    """Apply ladder movement, a jump's takeoff, or gravity."""
    column = int(game["x"] + 0.5)
    upper_tile, lower_tile = _get_tile(game, column, game["y"] + 0.2), _get_tile(game, column, game["y"] - 0.2)
    at_ladder = upper_tile == LADDER or lower_tile == LADDER
    game["ladder"] = at_ladder and (game["ladder"] or input_y != 0)
    if game["ladder"]:
        steer = input_x + 0.2 * (f32(column) - game["x"])
        game["vx"] = (_ONE - _LADDER_FRICTION_X) * game["vx"] + _LADDER_FRICTION_X * RUN_SPEED * steer
        game["vy"] = _clip_magnitude(
            (_ONE - _LADDER_FRICTION_Y) * game["vy"] + _LADDER_FRICTION_Y * RUN_SPEED * input_y, f32(0.4)
        )
    elif game["spring"] > 0 and game["vy"] == 0 and input_y == 0:
        game["vy"], game["spring"], game["supported"] = JUMP_SPEED, 0, True
        game["reward"] -= game["jump_penalty"]
    else:
        game["vy"] -= GRAVITY
    game["vx"], game["vy"] = _clip_magnitude(game["vx"], RUN_SPEED), _clip_magnitude(game["vy"], JUMP_SPEED)


@compile_kernel()
def _apply_controls(game: np.void, input_x: f32, input_y: f32) -> None:
    """On the ground, run, or crouch while jump is held. In the air, steer with the strength `air_control`."""
    if not game["supported"]:
        friction = game["air_control"] * _FRICTION
        game["spring"], game["vx"] = 0, (_ONE - friction) * game["vx"] + friction * input_x
        return
    if input_y > 0:
        game["spring"] = min(game["spring"] + JUMP_SPEED / f32(4), JUMP_SPEED)
    elif input_y < 0:
        game["spring"] = -0.01
    elif game["spring"] < 0:
        game["spring"] = 0
    game["vx"] *= _ONE - _FRICTION
    if game["spring"] == 0:
        game["vx"] += _FRICTION * RUN_SPEED * input_x
    if abs(game["vx"]) < _FRICTION * RUN_SPEED:
        game["vx"] = 0


@compile_kernel()
def _move_mugen(game: np.void, action: int) -> None:
    input_x, input_y = f32(ACTION_DX[action]), f32(ACTION_DY[action])
    game["time_alive"] += 1
    game["supported"] = False
    _update_velocity(game, input_x, input_y)
    for _ in range(2):
        _move_with_collisions(game, game["vx"] * f32(0.5), game["vy"] * f32(0.5), input_y < 0)
        if game["vx"] == 0 and game["vy"] == 0:
            break
    _apply_controls(game, input_x, input_y)

    was_crouching = game["crouching"]
    game["crouching"] = game["spring"] != 0 and game["vy"] == 0 and not game["ladder"]
    if game["crouching"]:
        game["reward"] -= game["squat_penalty"]
    elif was_crouching and game["vy"] != JUMP_SPEED:
        game["reward"] -= game["jitter_squat_penalty"]
    if game["time_alive"] > game["timeout"]:
        game["over"] = True


@compile_kernel()
def has_frames_left(game: np.void) -> bool:
    """Return whether a game has more frames to record.

    Args:
        game: A `GAME_DTYPE` record.

    Returns:
        False once the level is over and its death or finish animation has ended.
    """
    return not game["over"] or game["death_count"] > 1 or game["finish_count"] > 1


@compile_kernel()
def step_game(game: np.void, action: int) -> f32:
    """Advance a game by one frame, in place.

    Args:
        game: A `GAME_DTYPE` record.
        action: Index into `ACTIONS`. It is not bounds-checked.

    Returns:
        The frame's reward.
    """
    game["reward"] = 0
    if not game["ending"]:
        game["stomped"] = game["bumped"] = game["took_coin"] = game["took_gem"] = False
    monsters = game["monsters"]
    for index in range(game["monster_count"]):
        if monsters[index]["dead"]:
            monsters[index]["squash_frames"] = max(monsters[index]["squash_frames"], 0) - 1

    if game["over"]:  # Monsters stop moving. After the last coin, Mugen still falls to the ground.
        game["ending"] = True
        game["death_count"] -= 1
        game["finish_count"] -= 1
        if game["finish_count"] > 1:
            _move_mugen(game, 0)
        return game["reward"]

    game["time"] += 1
    for index in range(game["monster_count"]):
        if not monsters[index]["dead"]:
            _move_monster(game, monsters[index])
            _resolve_monster_collision(game, monsters[index])
    if not game["killed"]:
        _move_mugen(game, action)
    return game["reward"]


@compile_kernel()
def observe_game(game: np.void, frame: np.void, monsters: np.ndarray) -> None:
    """Copy a game's current state into episode records.

    Args:
        game: A `GAME_DTYPE` record.
        frame: The `FRAME_DTYPE` record to write. Its `frame_id` is left unchanged.
        monsters: The `MONSTER_DTYPE` records to write, of shape `(monster_count,)`.
    """
    frame["x"], frame["y"], frame["vx"], frame["vy"] = game["x"], game["y"], game["vx"], game["vy"]
    frame["spring"], frame["ladder"], frame["power_up_mode"] = game["spring"], game["ladder"], game["shield"]
    frame["state_time"], frame["time_alive"], frame["eaten"] = game["time"], game["time_alive"], game["eaten"]
    frame["is_killed"], frame["killed_animation_frame_cnt"] = game["killed"], game["death_count"]
    frame["finished_level_frame_cnt"] = game["finish_count"]
    frame["killed_monster"], frame["bumped_head"] = game["stomped"], game["bumped"]
    frame["collected_coin"], frame["collected_gem"] = game["took_coin"], game["took_gem"]
    for index in range(game["monster_count"]):
        state, record = game["monsters"][index], monsters[index]
        theme = state["theme"]
        record["x"], record["y"], record["vx"], record["vy"] = state["x"], state["y"], state["vx"], state["vy"]
        record["m_id"], record["theme"] = index, theme
        record["time"], record["anim_freq"] = game["time"], FRAMES_PER_POSE[theme]
        record["is_flying"], record["is_walking"] = IS_FLYING[theme], IS_WALKING[theme]
        record["is_jumping"] = HOP_SPEED[theme] > 0
        record["is_dead"], record["monster_dying_frame_cnt"] = state["dead"], state["squash_frames"]


@compile_kernel(nogil=True)
def record_game(games: np.ndarray, actions: np.ndarray, frames: np.ndarray, monsters: np.ndarray) -> int:
    """Simulate a game, and record its initial state, the frame after each action, and its final animation.

    Args:
        games: The output of `create_game`, which is modified in place.
        actions: The output of `to_action_array`.
        frames: `FRAME_DTYPE` output buffer of shape `(capacity,)`.
        monsters: `MONSTER_DTYPE` output buffer of shape `(capacity, monster_count)`.

    Returns:
        The number of frames written.
    """
    game = games[0]
    for index in range(len(frames)):
        frames[index]["frame_id"] = index
        observe_game(game, frames[index], monsters[index])
        if not has_frames_left(game) or (index >= len(actions) and not game["over"]):
            return index + 1
        step_game(game, actions[index] if index < len(actions) else 0)
    return len(frames)
