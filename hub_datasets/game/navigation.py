"""Approximate path distances to a goal, which guide the planner beyond its horizon."""

import numpy as np

from mugen_story.hub_datasets.compilation import compile_kernel

from .rules import IS_CRATE, IS_SOLID, LADDER, MAZE_HEIGHT, MAZE_WIDTH

UNREACHABLE = 999.0
_MAX_JUMP_WIDTH = np.array([1, 4, 4, 3, 3, 2])  # Cells that Mugen can cross after ascending 0 to 5 cells.


@compile_kernel()
def compute_landing_rows(maze: np.ndarray) -> np.ndarray:
    """Compute where Mugen lands after falling from each cell.

    Args:
        maze: uint8 tiles of shape `(13, 64)`.

    Returns:
        int64 row indices of shape `(13, 64)`. Solid cells have 0.
    """
    landing_rows = np.zeros((MAZE_HEIGHT, MAZE_WIDTH), np.int64)
    for y in range(1, MAZE_HEIGHT):
        for x in range(MAZE_WIDTH):
            tile_below = maze[y - 1, x]
            is_supported = IS_SOLID[tile_below] or IS_CRATE[tile_below] or tile_below == LADDER or maze[y, x] == LADDER
            if not IS_SOLID[maze[y, x]]:
                landing_rows[y, x] = y if is_supported else landing_rows[y - 1, x]
    return landing_rows


@compile_kernel()
def build_move_graph(maze: np.ndarray, landing_rows: np.ndarray) -> list[tuple[int, int, float]]:
    """List the moves between cells that Mugen can stand on. A move ascends, then goes sideways, then falls.

    Args:
        maze: uint8 tiles of shape `(13, 64)`.
        landing_rows: The output of `compute_landing_rows`.

    Returns:
        Edges `(origin, target, cost)`, sorted by the origin's column. Cells are flat indices into `maze`.
    """
    moves = []
    for x in range(MAZE_WIDTH):
        for y in range(1, MAZE_HEIGHT):
            if landing_rows[y, x] != y:
                continue
            origin = y * MAZE_WIDTH + x
            if landing_rows[y - 1, x]:
                moves.append((origin, landing_rows[y - 1, x] * MAZE_WIDTH + x, 1.0))
            for delta_y in range(min(len(_MAX_JUMP_WIDTH), MAZE_HEIGHT - y)):
                if not landing_rows[y + delta_y, x]:
                    break
                on_ladder = delta_y == 1 and maze[y, x] == LADDER
                for direction in (-1, 1):
                    for delta_x in range(_MAX_JUMP_WIDTH[delta_y] + 1):
                        column = x + direction * delta_x
                        if not 0 <= column < MAZE_WIDTH or not landing_rows[y + delta_y, column]:
                            break
                        vertical_cost = 0.0 if delta_y == 0 else 0.8 if on_ladder and delta_x <= 1 else 2.0 + delta_y
                        moves.append(
                            (origin, landing_rows[y + delta_y, column] * MAZE_WIDTH + column, vertical_cost + delta_x)
                        )
    return moves


@compile_kernel()
def compute_goal_distances(moves: list[tuple[int, int, float]], goals: np.ndarray) -> np.ndarray:
    """Compute each cell's shortest-path cost to a goal, with the Bellman-Ford algorithm.

    Args:
        moves: The output of `build_move_graph`.
        goals: Boolean mask of shape `(13, 64)`.

    Returns:
        float64 costs of shape `(13, 64)`, with `UNREACHABLE` where there is no path.
    """
    distances = np.where(goals.ravel(), 0.0, UNREACHABLE)
    improved, is_forward = True, True
    while improved:  # The moves are sorted by x, so alternating the sweep direction converges quickly.
        improved, is_forward = False, not is_forward
        for index in range(len(moves)):
            origin, target, cost = moves[index if is_forward else -1 - index]
            if distances[target] + cost < distances[origin]:
                distances[origin] = distances[target] + cost
                improved = True
    return distances.reshape(MAZE_HEIGHT, MAZE_WIDTH)
