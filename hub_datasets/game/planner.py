"""A random-shooting planner: it simulates candidate action sequences, executes the start of the best, and replans."""

from typing import NamedTuple

import numpy as np

from mugen_story.hub_datasets.compilation import compile_kernel

from .navigation import UNREACHABLE, build_move_graph, compute_goal_distances, compute_landing_rows
from .physics import find_nearest_cell, step_game
from .rules import COIN, GEM, IS_STOMPABLE, LADDER, MAZE_HEIGHT, MAZE_WIDTH

SEEK_COINS, SEEK_GEMS, SEEK_STOMPABLE_MONSTERS, SEEK_DEADLY_MONSTERS, SEEK_LADDERS, SEEK_NOTHING = range(6)
_NONE, _JUMP, _DOWN = 0, 3, 6  # Indices into ACTIONS. Add 1 to _NONE or _JUMP to move right, or 2 to move left.
_REPLAN_INTERVAL = 5
_CANDIDATE_COUNT = 32
_MAX_FALL_FRAMES = 24
_MONSTER_RANGE = 9  # In cells. A more distant monster cannot reach Mugen within the horizon.
_PROGRESS_REWARD_PER_CELL = 0.1
_STALL_TIMEOUT = 90  # Frames without progress after which the planner selects another goal.


class PlannerConfig(NamedTuple):
    """The planner's objective, in addition to the game's rewards.

    Args:
        goal_type: One of the `SEEK_*` constants.
        horizon: Length of a plan in frames.
        discount: Discount factor per frame.
        coin_bonus: Extra reward for each coin.
        gem_bonus: Extra reward for each gem.
        climb_bonus: Extra reward for each frame of movement on a ladder.
        ignore_monsters_probability: Probability that a planning step simulates no monsters.
        pause_probability: Probability that a planning step chooses to stand still, if that is safe.
    """

    goal_type: int = SEEK_COINS
    horizon: int = 36
    discount: float = 0.97
    coin_bonus: float = 0.0
    gem_bonus: float = 0.0
    climb_bonus: float = 0.0
    ignore_monsters_probability: float = 0.0
    pause_probability: float = 0.0


@compile_kernel()
def _randomize_plan(plan: np.ndarray, start: int) -> None:
    """Fill `plan[start:]` with random runs, jumps, climbs, drops and waits."""
    while start < len(plan):
        direction = np.random.randint(1, 3)
        maneuver = np.random.random()
        length = np.random.randint(3, 24)
        if maneuver < 0.45:
            plan[start : start + length] = direction
        elif maneuver < 0.8:
            crouch_frames = np.random.randint(1, 5)
            ascent_frames = np.random.randint(0, 12) * np.random.randint(0, 2)
            length += crouch_frames + ascent_frames
            plan[start : start + length] = direction
            plan[start : start + crouch_frames + ascent_frames] = _NONE
            plan[start : start + crouch_frames] = _JUMP + direction
        else:
            plan[start : start + length] = _JUMP if maneuver < 0.9 else _DOWN if maneuver < 0.95 else _NONE
        start += length


@compile_kernel()
def _get_goal_distance(game: np.void, distances: np.ndarray) -> float:
    """Return Mugen's interpolated distance to the goal, or `UNREACHABLE` while airborne."""
    if not (game["supported"] or game["ladder"]):
        return UNREACHABLE
    row, column = find_nearest_cell(min(game["x"], MAZE_WIDTH - 2), game["y"] + 0.5)
    offset_x = game["x"] - column
    return min(distances[row, column] + offset_x, distances[row, column + 1] + 1 - offset_x)


@compile_kernel()
def _score_plan(
    game: np.void, plan: np.ndarray, distances: np.ndarray, distance: float, config: PlannerConfig
) -> float:
    """Simulate `plan` in `game`, continuing to the next landing, and return the discounted sum of shaped rewards."""
    score, weight = 0.0, 1.0
    for frame_index in range(len(plan) + _MAX_FALL_FRAMES):
        if game["over"] or (frame_index >= len(plan) and (game["supported"] or game["ladder"])):
            break
        action = plan[min(frame_index, len(plan) - 1)]
        reward = float(step_game(game, action))
        reward += config.coin_bonus * game["took_coin"] + config.gem_bonus * game["took_gem"]
        if game["ladder"] and abs(game["vy"]) > 0.1:
            reward += config.climb_bonus
        if 0 < frame_index < len(plan) and action != plan[frame_index - 1]:
            reward -= 0.004  # Penalize changes of action, which look erratic.
        new_distance = _get_goal_distance(game, distances)
        if new_distance < UNREACHABLE and distance > 0.5:  # After the goal is reached, moving away is not penalized.
            reward += _PROGRESS_REWARD_PER_CELL * (distance - new_distance)
            distance = new_distance
        score += weight * reward
        weight *= config.discount
    return score


@compile_kernel()
def _copy_relevant_state(games: np.ndarray, destination: np.ndarray, include_monsters: bool) -> None:
    """Copy `games[0]` to `destination[0]`, retaining only the living monsters within `_MONSTER_RANGE`."""
    destination[0] = games[0]
    game, retained_count = destination[0], 0
    for index in range(game["monster_count"] if include_monsters else 0):
        monster = game["monsters"][index]
        if not monster["dead"] and abs(monster["x"] - game["x"]) < _MONSTER_RANGE:
            game["monsters"][retained_count] = monster
            retained_count += 1
    game["monster_count"] = retained_count


@compile_kernel()
def _optimize_plan(
    plan: np.ndarray, games: np.ndarray, distances: np.ndarray, distance: float, config: PlannerConfig
) -> None:
    """Replace `plan`, in place, with the best of itself and its random mutations."""
    scratch = np.empty(2, games.dtype)
    _copy_relevant_state(games, scratch, np.random.random() >= config.ignore_monsters_probability)
    best_score, candidate = -np.inf, plan.copy()
    if games[0]["supported"] and np.random.random() < config.pause_probability:
        candidate[:] = _NONE
        scratch[1] = scratch[0]
        _score_plan(scratch[1], candidate, distances, distance, config)
        if not scratch[1]["killed"]:
            plan[:] = _NONE
            return
    for attempt in range(_CANDIDATE_COUNT):
        candidate[:] = plan
        if attempt:
            _randomize_plan(candidate, np.random.randint(len(plan)) if attempt % 2 else 0)
        scratch[1] = scratch[0]
        score = _score_plan(scratch[1], candidate, distances, distance, config)
        if score > best_score:
            best_score, plan[:] = score, candidate


@compile_kernel()
def _find_goal_cells(game: np.void, landing_rows: np.ndarray, goal_type: int) -> np.ndarray:
    maze = game["maze"]
    goals = np.zeros((MAZE_HEIGHT, MAZE_WIDTH), np.bool_)
    if goal_type in (SEEK_STOMPABLE_MONSTERS, SEEK_DEADLY_MONSTERS):
        for monster in game["monsters"][: game["monster_count"]]:
            # A monster outside the maze wraps around to the opposite edge. Seeded datasets depend on this.
            x = min(int(monster["x"] + 0.5), MAZE_WIDTH - 1) % MAZE_WIDTH
            y = min(int(monster["y"]), MAZE_HEIGHT - 1) % MAZE_HEIGHT
            if not monster["dead"] and IS_STOMPABLE[monster["theme"]] == (goal_type == SEEK_STOMPABLE_MONSTERS):
                goals[landing_rows[y, x], x] = True
    elif goal_type == SEEK_GEMS:
        goals |= maze == GEM
    elif goal_type == SEEK_COINS:
        goals |= (maze == COIN) | (maze == GEM)
    return goals


@compile_kernel()
def _sample_detour_goal(game: np.void, landing_rows: np.ndarray, goal_type: int) -> np.ndarray:
    """Return a mask with one random cell that Mugen can stand on. `SEEK_LADDERS` prefers a cell of a ladder."""
    goals = np.zeros((MAZE_HEIGHT, MAZE_WIDTH), np.bool_)
    for attempt in range(200):
        x, y = np.random.randint(1, MAZE_WIDTH - 1), np.random.randint(1, MAZE_HEIGHT - 1)
        if landing_rows[y, x] and (goal_type != SEEK_LADDERS or game["maze"][y, x] == LADDER or attempt > 150):
            goals[landing_rows[y, x], x] = True
            break
    return goals


@compile_kernel(nogil=True)
def plan_level(games: np.ndarray, config: PlannerConfig, seed: int) -> np.ndarray:
    """Play a level until it is over.

    Args:
        games: The output of `create_game`, which is modified in place.
        config: The planner's objective.
        seed: Seed of numba's thread-local random generator.

    Returns:
        int8 indices into `ACTIONS`, one for each frame.
    """
    np.random.seed(seed)
    game = games[0]
    landing_rows = compute_landing_rows(game["maze"])
    moves = build_move_graph(game["maze"], landing_rows)
    actions = np.zeros(game["timeout"] + 1, np.int8)
    plan = np.zeros(config.horizon, np.int8)
    distances = np.zeros((MAZE_HEIGHT, MAZE_WIDTH))
    distance = min_distance = UNREACHABLE
    stalled_frames, pickup_count, is_detouring = 0, -1, False
    for frame_index in range(len(actions)):
        if frame_index % _REPLAN_INTERVAL == 0:
            is_stalled = stalled_frames > _STALL_TIMEOUT or (stalled_frames > 0 and distance <= 1 and is_detouring)
            is_chasing = (
                config.goal_type in (SEEK_STOMPABLE_MONSTERS, SEEK_DEADLY_MONSTERS)
                and not is_detouring
                and frame_index % 30 == 0
            )
            if is_stalled or game["eaten"] != pickup_count or is_chasing:
                goals = _find_goal_cells(game, landing_rows, config.goal_type)
                is_detouring = (is_stalled and not is_detouring) or not goals.any()
                if is_detouring:
                    goals = _sample_detour_goal(game, landing_rows, config.goal_type)
                distances = compute_goal_distances(moves, goals)
                row, column = find_nearest_cell(game["x"] + 0.5, game["y"] + 0.5)
                distance = distances[landing_rows[row, column], column]
                if is_stalled or game["eaten"] != pickup_count:
                    stalled_frames, pickup_count, min_distance = 0, game["eaten"], distance
            _optimize_plan(plan, games, distances, distance, config)

        actions[frame_index] = plan[0]
        step_game(game, plan[0])
        if game["over"]:
            return actions[: frame_index + 1]
        plan[:-1] = plan[1:]
        new_distance = _get_goal_distance(game, distances)
        distance = new_distance if new_distance < UNREACHABLE else distance
        if distance < min_distance - 0.5:
            stalled_frames = 0
        else:
            stalled_frames += 1 + 10 * (distance >= UNREACHABLE)
        min_distance = distance if stalled_frames == 0 else min_distance
    return actions
