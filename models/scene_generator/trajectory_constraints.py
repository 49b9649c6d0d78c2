"""Consistency checks that rank candidate trajectories.

Guidance can force an action that is impossible at the player's position. The decoder can also move the player through
a floor that its own trajectory implies, because the level does not exist yet.
"""

import torch
from torch.nn import functional as F

from ..scene_tokenizer.scene_schema import CELL_SIZE, ROW_COUNT
from .trajectory import ACTION, DIRECTION_COUNT, ENCOUNTER, ENCOUNTER_TYPES, START_ACTION, X, Y, to_cell_index

_WALK, _JUMP = 1, 2  # movement types; 0 is standing
_ENCOUNTER_COOLDOWN = 5  # frames after an encounter in which another one is a violation
_POINTS_PER_MOVE = 3  # at which the path between two frames is tested for collisions


def count_violations(trajectories: torch.Tensor, is_complete: bool) -> torch.Tensor:
    """Count wrong directions, floor collisions and encounters in quick succession.

    Args:
        trajectories: int64 `(batch_size, 1 + frame_count, Y + 1)`, including the row before the first frame.
        is_complete: Whether the trajectories end here. If not, the direction of their last action is not checked.

    Returns:
        int64 `(batch_size,)`.
    """
    rows, positions = trajectories[:, 1:], trajectories[..., X:].clone()
    if trajectories[0, 0, ACTION] == START_ACTION:
        positions[:, 0] = positions[:, 1]
    is_encounter = (rows[..., ENCOUNTER] > ENCOUNTER_TYPES.index("near")).long()
    windows = F.pad(is_encounter, (_ENCOUNTER_COOLDOWN, 0)).unfold(1, _ENCOUNTER_COOLDOWN + 1, 1)
    repeated_encounters = (windows[..., -1] * windows[..., :-1].amax(2)).sum(1)
    direction_errors = _count_direction_errors(rows[..., ACTION], positions, is_complete)
    return direction_errors + _count_floor_collisions(rows, positions) + repeated_encounters


def _count_direction_errors(actions: torch.Tensor, positions: torch.Tensor, is_complete: bool) -> torch.Tensor:
    """Count actions whose displacement contradicts their direction, and horizontal jumps that change the height."""
    is_change = actions.diff() != 0
    frame_indices = torch.arange(actions.shape[1], device=actions.device)
    action_starts = (frame_indices * F.pad(is_change, (1, 0))).cummax(1).values
    is_action_end = F.pad(is_change, (0, 1), value=is_complete)
    # From the frame before an action to the frame after it, in which a jump has landed.
    next_positions = torch.cat([positions[:, 2:], positions[:, -1:]], 1)
    displacements = next_positions - positions.take_along_dim(action_starts[..., None], 1)
    horizontal_signs = actions.new_tensor([0, -1, 1])[actions // 3 % 3]
    vertical_signs = actions.new_tensor([0, 1, -1])[actions % 3]
    signs = torch.stack([horizontal_signs, vertical_signs], 2)
    is_wrong_direction = ((signs != 0) & (signs * displacements <= CELL_SIZE // 2)).any(2)

    is_horizontal_jump = (actions // DIRECTION_COUNT == _JUMP) & (vertical_signs == 0)
    is_wrong_height = is_horizontal_jump & (displacements[..., 1].abs() >= CELL_SIZE) & (action_starts > 0)
    is_wrong_height[:, -1] = False  # the player may still be in the air
    return ((is_wrong_direction | is_wrong_height) & is_action_end).sum(1)


def _count_floor_collisions(rows: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
    """Count entries, other than by ladder, into a cell on which the player stands at another time."""

    def to_flat_cells(points: torch.Tensor) -> torch.Tensor:
        return (to_cell_index(points[..., 0]) * (ROW_COUNT + 1) + to_cell_index(points[..., 1])).flatten(1)

    movement_types = rows[..., ACTION] // DIRECTION_COUNT
    is_floor = rows.new_zeros(len(rows), int(to_flat_cells(positions).max()) + 2 * ROW_COUNT)
    is_grounded = (movement_types <= _WALK) & (rows[..., Y] % CELL_SIZE == 0)
    cells_below = (to_flat_cells(positions[:, 1:]) - 1).clamp(min=0)
    is_floor.scatter_reduce_(1, cells_below, is_grounded.long(), "amax")

    steps = torch.arange(1, _POINTS_PER_MOVE + 1, device=rows.device)[:, None]
    path = positions[:, :-1, None] + positions.diff(dim=1)[:, :, None] * steps // _POINTS_PER_MOVE
    is_in_floor = is_floor.gather(1, to_flat_cells(path)).unflatten(1, (-1, _POINTS_PER_MOVE)).amax(2)
    is_collision = is_in_floor * (movement_types <= _JUMP)
    return (F.pad(is_collision, (1, 0)).diff() > 0).sum(1)
