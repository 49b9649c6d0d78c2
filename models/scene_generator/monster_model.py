"""A model of a monster's motion over one frame.

It runs forward or backward in time, so that a path can be sampled through a required encounter with the player.
"""

import torch
from torch import nn

from ..scene_tokenizer.scene_schema import (
    CELL_SIZE,
    MONSTER_SPRITE_COUNT,
    MONSTER_TYPE_COUNT,
    ROW_COUNT,
    SPRITES_PER_MONSTER_TYPE,
    TILE_COUNT,
)
from .categorical_fields import FieldEmbedding, FieldHead, FieldSelector
from .trajectory import gather_neighbor_cells, get_monster_type

MAX_MOVE = (10, 16)  # horizontal and vertical, in pixels per frame
UNKNOWN_MOVE = 99
_MOVE_SIZES = tuple(2 * maximum + 1 for maximum in MAX_MOVE)
_TILE_RADIUS = (1, 1)
# The field sizes of `build_move_inputs`. A factor of 3 pairs a field with the time direction.
_INPUT_SIZES = (
    *(3 * MONSTER_SPRITE_COUNT, 3 * (SPRITES_PER_MONSTER_TYPE + 1), MONSTER_TYPE_COUNT),  # appearance
    *(size + 1 for size in _MOVE_SIZES),  # previous move
    *(3 * CELL_SIZE, CELL_SIZE, ROW_COUNT + 1),  # position
    *(2, 2),  # is_dead and is_game_over
    *[TILE_COUNT] * 9,
)


def build_move_inputs(
    level: torch.Tensor,
    monsters: torch.Tensor,
    *,
    previous_moves: torch.Tensor,
    time_directions: torch.Tensor,
    is_dead: torch.Tensor,
    is_game_over: torch.Tensor,
) -> torch.Tensor:
    """Build the input fields of `MonsterModel`.

    Args:
        level: Tile ids, int64 `(column_count, ROW_COUNT)`.
        monsters: int64 `(monster_count, 3)`: sprite id, x and y.
        previous_moves: int64 `(monster_count, 2)` in pixels, or `UNKNOWN_MOVE`.
        time_directions: int64 `(monster_count,)`: 1 for forward and -1 for backward. 0 requests the exact state of a
            monster of which only the type and an approximate position are known.
        is_dead: Boolean `(monster_count,)`, whether the monster is dead after the move.
        is_game_over: Boolean `(monster_count,)`, whether the player is dead after the move.

    Returns:
        int64 `(monster_count, field_count)`.
    """
    sprite_ids, x, y = monsters.unbind(1)
    max_move = monsters.new_tensor(MAX_MOVE)
    move_ids = previous_moves.clamp(-max_move, max_move) + max_move
    move_ids = torch.where(previous_moves == UNKNOWN_MOVE, 2 * max_move + 1, move_ids)
    poses = torch.where(time_directions == 0, SPRITES_PER_MONSTER_TYPE, (sprite_ids - 1) % SPRITES_PER_MONSTER_TYPE)
    direction_ids = time_directions + 1
    fields = [
        3 * sprite_ids * time_directions.abs() + direction_ids,
        3 * poses + direction_ids,
        get_monster_type(sprite_ids),
        *move_ids.unbind(1),
        3 * (x % CELL_SIZE) + direction_ids,
        y % CELL_SIZE,
        (y // CELL_SIZE).clamp(0, ROW_COUNT),
        is_dead.long(),
        is_game_over.long(),
    ]
    tiles = gather_neighbor_cells(level[None], x[None], y[None], _TILE_RADIUS)[0]
    return torch.cat([torch.stack(fields, 1), tiles], 1)


def compute_move_labels(monsters: torch.Tensor, next_monsters: torch.Tensor) -> torch.Tensor:
    """Compute the labels of `MonsterModel`.

    Args:
        monsters: int64 `(monster_count, 3)`: sprite id, x and y before the move.
        next_monsters: The same after the move.

    Returns:
        int64 `(monster_count, 3)`: the new pose, and the horizontal and vertical move plus `MAX_MOVE`.
    """
    max_move = monsters.new_tensor(MAX_MOVE)
    poses = (next_monsters[:, :1] - 1) % SPRITES_PER_MONSTER_TYPE
    move_ids = (next_monsters - monsters)[:, 1:].clamp(-max_move, max_move) + max_move
    return torch.cat([poses, move_ids], 1)


class MonsterModel(nn.Module):
    """An MLP that predicts a monster's next pose and move.

    Args:
        width: The hidden size.
    """

    hidden_module_names = ("blocks",)

    def __init__(self, width: int) -> None:
        super().__init__()
        self.inputs = FieldEmbedding(_INPUT_SIZES, width)
        self.blocks = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU(), nn.LayerNorm(width))
        self.head = FieldHead((SPRITES_PER_MONSTER_TYPE, *_MOVE_SIZES), width)

    def forward(self, inputs: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        """Compute the training loss.

        Args:
            inputs: The result of `build_move_inputs`.
            labels: The result of `compute_move_labels`.

        Returns:
            The mean cross-entropy, summed over the three fields.
        """
        return self.head.compute_losses(self.blocks(self.inputs(inputs)), labels).sum()

    def sample_step(self, monsters: torch.Tensor, inputs: torch.Tensor, select_values: FieldSelector) -> torch.Tensor:
        """Sample one move for each monster.

        Args:
            monsters: int64 `(monster_count, 3)`: sprite id, x and y.
            inputs: The result of `build_move_inputs` for `monsters`.
            select_values: Samples each field from its logits.

        Returns:
            The monsters after the move, int64 `(monster_count, 3)`.
        """
        fields = self.head(self.blocks(self.inputs(inputs)), select_values)
        sprite_ids = 1 + get_monster_type(monsters[:, :1]) * SPRITES_PER_MONSTER_TYPE + fields[:, :1]
        positions = monsters[:, 1:] + fields[:, 1:] - monsters.new_tensor(MAX_MOVE)
        return torch.cat([sprite_ids, positions], 1)
