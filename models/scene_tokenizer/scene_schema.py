"""The layout of scene tokens. A frame is a scrolling backdrop, a grid of tiles, a few monsters and the player.

Tokens identify sprites and their positions. The sprites' appearance and motion are learned.
"""

from typing import NamedTuple

import torch
from torch.nn import functional as F

FRAME_SIZE = 128  # pixels
CELL_SIZE = 11  # pixels
ROW_COUNT, COLUMN_COUNT = 12, 13  # of the tile grid, whose origin is at the bottom left
PLAYER_LEFT = 57  # the pixel column at which the camera keeps the player's left edge
THEME_COUNT = 2
TILE_COUNT = 14  # tile 0 is empty
PLAYER_SPRITE_COUNT = 16
FADE_COUNT = 23
MONSTER_TYPE_COUNT = 10
SPRITES_PER_MONSTER_TYPE = 12
MONSTER_SPRITE_COUNT = 1 + MONSTER_TYPE_COUNT * SPRITES_PER_MONSTER_TYPE  # sprite 0 is no monster
MAX_MONSTERS = 6
Y_COUNT = 128  # y is the distance in pixels from the bottom of the grid up to a sprite's feet
FRAME_GRID = (ROW_COUNT + 2, COLUMN_COUNT)  # the tiles, then two rows that hold the other fields
VOCAB_SIZE = 1024
_SCALAR_FIELD_SIZES = (THEME_COUNT, VOCAB_SIZE, CELL_SIZE, Y_COUNT, PLAYER_SPRITE_COUNT, 2, FADE_COUNT)
_MONSTER_FIELD_SIZES = (MONSTER_SPRITE_COUNT, FRAME_SIZE + CELL_SIZE, Y_COUNT)


class Scene(NamedTuple):
    """The contents of frames, as int64 tensors with the same leading dimensions.

    Args:
        theme: The index of the backdrop and tile set.
        backdrop: The first visible pixel column of the backdrop.
        phase: The number of pixels of the first tile column that are left of the frame.
        y: The player's height in pixels.
        sprite_id: The player's sprite.
        shield: 1 if the player has a shield, otherwise 0.
        fade: The step of the player's death animation, or 0 while alive.
        monsters: `(..., MAX_MONSTERS, 3)`: sprite id, exclusive right edge in the frame, and y.
        tiles: `(..., ROW_COUNT, COLUMN_COUNT)`.
    """

    theme: torch.Tensor
    backdrop: torch.Tensor
    phase: torch.Tensor
    y: torch.Tensor
    sprite_id: torch.Tensor
    shield: torch.Tensor
    fade: torch.Tensor
    monsters: torch.Tensor
    tiles: torch.Tensor

    def to_ids(self) -> torch.Tensor:
        """Return the scene's token ids, int64 `(..., *FRAME_GRID)`."""
        fields = torch.cat([torch.stack(self[:-2], -1), self.monsters.flatten(-2)], -1)
        fields = F.pad(fields, (0, 2 * COLUMN_COUNT - fields.shape[-1]))
        return torch.cat([self.tiles, fields.unflatten(-1, (2, COLUMN_COUNT))], -2)

    @classmethod
    def from_ids(cls, ids: torch.Tensor) -> "Scene":
        """Parse token ids.

        Args:
            ids: int64 `(..., *FRAME_GRID)`. Each id is clamped to the maximum of its field.

        Returns:
            A scene with the leading dimensions of `ids`.
        """
        sizes = ids.new_tensor(_SCALAR_FIELD_SIZES + _MONSTER_FIELD_SIZES * MAX_MONSTERS)
        fields = ids[..., ROW_COUNT:, :].flatten(-2)[..., : len(sizes)].minimum(sizes - 1)
        scalars, monsters = fields.tensor_split([len(_SCALAR_FIELD_SIZES)], -1)
        tiles = ids[..., :ROW_COUNT, :].clamp(max=TILE_COUNT - 1)
        return cls._make([*scalars.unbind(-1), monsters.unflatten(-1, (MAX_MONSTERS, 3)), tiles])


def select_visible_monsters(sprite_ids: torch.Tensor, lefts: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    """Build `Scene.monsters` from the first `MAX_MONSTERS` visible monsters, in their original order.

    Args:
        sprite_ids: int64 `(..., monster_count)`.
        lefts: The monsters' left edges in frame coordinates, with the same shape.
        y: The monsters' heights in pixels, with the same shape.

    Returns:
        int64 `(..., MAX_MONSTERS, 3)`, padded with zeros.
    """
    is_visible = (sprite_ids > 0) & (lefts > -CELL_SIZE) & (lefts < FRAME_SIZE) & (y >= 0) & (y < Y_COUNT)
    monsters = torch.stack([sprite_ids, lefts + CELL_SIZE, y], -1) * is_visible[..., None]
    visible_first = (~is_visible).byte().argsort(dim=-1, stable=True)
    monsters = monsters.take_along_dim(visible_first[..., None], -2)
    return F.pad(monsters, (0, 0, 0, MAX_MONSTERS))[..., :MAX_MONSTERS, :]


def create_window_index(
    frames: torch.Tensor, tops: torch.Tensor, lefts: torch.Tensor, *, height: int, width: int
) -> tuple[torch.Tensor, ...]:
    """Create an advanced index that selects rectangular windows from frames.

    Args:
        frames: `(frame_count, frame_height, frame_width, ...)`.
        tops: The first row of each window, int64 `(frame_count, window_count)`.
        lefts: The first column of each window, with the same shape.
        height: The height of a window.
        width: The width of a window.

    Returns:
        An index such that `frames[index]` is `(frame_count, window_count, height, width, ...)`.
    """
    frame_indices, rows, columns = (torch.arange(size, device=frames.device) for size in (len(frames), height, width))
    return frame_indices[:, None, None, None], tops[..., None, None] + rows[:, None], lefts[..., None, None] + columns
