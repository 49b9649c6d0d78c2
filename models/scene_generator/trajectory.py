"""The format of a trajectory: one row of integer fields per frame, which describes what the player does.

The generator samples the trajectory first, and then a level and monsters that are consistent with it. Positions are
in pixels from the bottom left of the level, which is a grid `(column_count, ROW_COUNT)`.
"""

import torch
from torch.nn import functional as F

from ..scene_tokenizer.scene_schema import (
    CELL_SIZE,
    COLUMN_COUNT,
    FADE_COUNT,
    FRAME_SIZE,
    MONSTER_SPRITE_COUNT,
    MONSTER_TYPE_COUNT,
    PLAYER_LEFT,
    PLAYER_SPRITE_COUNT,
    ROW_COUNT,
    SPRITES_PER_MONSTER_TYPE,
    THEME_COUNT,
    TILE_COUNT,
    Y_COUNT,
    Scene,
)

# The columns of a row, in sampling order. Signed values are stored with their maximum magnitude added.
THEME = 0
ACTION = 1  # DIRECTION_COUNT * movement type + direction
ENCOUNTER = 2  # an index into ENCOUNTER_TYPES
MONSTER_TYPE = 3  # of the encountered monster
PICKUP = 4  # the tile id of the collected item, or 0
SPRITE_ID = 5
DELTA_X = 6
DELTA_Y = 7
SHIELD = 8
FADE = 9
PICKUP_OFFSET = 10  # the item's cell, relative to the player's cell in the previous frame
MONSTER_X = 11  # relative to the player, in units of MONSTER_X_UNIT pixels
MONSTER_ROW = 12  # relative to the player's cell in the previous frame
# The last two columns are not sampled. They are the running totals of DELTA_X and DELTA_Y.
X = 13
Y = 14

SEMANTIC_FIELD_COUNT = PICKUP + 1  # the leading fields, which a prompt can describe
ENCOUNTER_TYPES = (None, "near", "over", "stomp", "killed")
DIRECTION_COUNT = 9  # 3 * (none, left or right) + (none, up or down)
ACTION_COUNT = 6 * DIRECTION_COUNT
DEATH_ACTION = 5 * DIRECTION_COUNT
UNKNOWN_ACTION = ACTION_COUNT  # of the row before a trajectory that continues a video
START_ACTION = ACTION_COUNT + 1  # of the row before a trajectory that starts a video
MAX_DELTA_X, MAX_DELTA_Y = 14, Y_COUNT // 2
MAX_COLUMN_OFFSET, MAX_ROW_OFFSET = 2, 6  # from the player's previous cell to an item or an encountered monster
MONSTER_X_UNIT, MAX_MONSTER_X_OFFSET = 4, 10
MAX_SENTENCE_FRAMES = 64  # that are sampled from one sentence at a time
_ROW_OFFSET_COUNT = 2 * MAX_ROW_OFFSET + 1
FIELD_SIZES = (
    THEME_COUNT,
    ACTION_COUNT + 2,
    len(ENCOUNTER_TYPES),
    MONSTER_TYPE_COUNT,
    TILE_COUNT,
    PLAYER_SPRITE_COUNT,
    2 * MAX_DELTA_X + 1,
    2 * MAX_DELTA_Y + 1,
    2,
    FADE_COUNT,
    (2 * MAX_COLUMN_OFFSET + 1) * _ROW_OFFSET_COUNT,
    2 * MAX_MONSTER_X_OFFSET + 1,
    _ROW_OFFSET_COUNT,
)

# An observed cell is 0 if unknown. Otherwise it holds its tile, the type of a monster in it, or the sprite with which
# the player passed through it, each with its own offset.
_TILE_OFFSET = 1
_MONSTER_TYPE_OFFSET = _TILE_OFFSET + TILE_COUNT
_VISITED_OFFSET = _MONSTER_TYPE_OFFSET + MONSTER_TYPE_COUNT
_OBSERVED_RADIUS = (4, 3)  # columns and rows around the player that condition the decoder
_OBSERVED_CELL_COUNT = (2 * _OBSERVED_RADIUS[0] + 1) * (2 * _OBSERVED_RADIUS[1] + 1)
_PROGRESS_BIN_COUNT = 16
# The field sizes of `build_decoder_inputs`, without and then for the observed cells.
INPUT_SIZES = (
    *FIELD_SIZES,
    *(Y_COUNT, Y_COUNT // 4, CELL_SIZE, CELL_SIZE, FIELD_SIZES[DELTA_Y] // 4 + 1),  # position and velocity
    *(MAX_SENTENCE_FRAMES, MAX_SENTENCE_FRAMES, _PROGRESS_BIN_COUNT),  # timing
)
OBSERVED_CELL_SIZES = (_VISITED_OFFSET + PLAYER_SPRITE_COUNT,) * _OBSERVED_CELL_COUNT

_TILE_FEATURE_RADIUS = (1, 2)  # columns and rows around the player
_TILE_FEATURE_COUNT = (2 * _TILE_FEATURE_RADIUS[0] + 1) * (2 * _TILE_FEATURE_RADIUS[1] + 1)
_MAX_MONSTER_DISTANCE = 15  # along each axis, in units of 3 pixels
_MONSTER_DISTANCE_COUNT = 2 * _MAX_MONSTER_DISTANCE + 1
_MONSTER_FEATURE_SIZES = (
    MONSTER_SPRITE_COUNT,
    MONSTER_TYPE_COUNT + 1,
    SPRITES_PER_MONSTER_TYPE,
    _MONSTER_DISTANCE_COUNT,
    _MONSTER_DISTANCE_COUNT,
)
# The field sizes of `extract_video_features`.
VIDEO_FEATURE_SIZES = (
    *(PLAYER_SPRITE_COUNT, FIELD_SIZES[DELTA_X], FIELD_SIZES[DELTA_Y], FIELD_SIZES[DELTA_Y] // 4 + 1),
    *(2, FADE_COUNT, Y_COUNT, CELL_SIZE, CELL_SIZE, TILE_COUNT),
    *_MONSTER_FEATURE_SIZES * 2,
    *(TILE_COUNT,) * _TILE_FEATURE_COUNT,
)


def to_cell_index(pixels: torch.Tensor) -> torch.Tensor:
    """Round coordinates to the nearest cell.

    Args:
        pixels: Integer x or y coordinates.

    Returns:
        Column or row indices, with the same shape.
    """
    return (pixels + CELL_SIZE // 2) // CELL_SIZE


def get_monster_type(sprite_ids: torch.Tensor) -> torch.Tensor:
    """Map monster sprites to monster types.

    Args:
        sprite_ids: Integer monster sprite ids.

    Returns:
        The type indices, with -1 for sprite 0.
    """
    return (sprite_ids - 1) // SPRITES_PER_MONSTER_TYPE


def gather_neighbor_cells(
    grids: torch.Tensor, x: torch.Tensor, y: torch.Tensor, radius: tuple[int, int]
) -> torch.Tensor:
    """Gather the rectangle of cells around each position.

    Args:
        grids: int64 `(batch_size, column_count, ROW_COUNT)`.
        x: Pixel coordinates, int64 `(batch_size, position_count)`.
        y: Pixel coordinates, with the same shape.
        radius: The number of columns and of rows on each side.

    Returns:
        int64 `(batch_size, position_count, cell_count)`. Cells outside the grid are 0.
    """
    column_offsets, row_offsets = (torch.arange(-size, size + 1, device=grids.device) for size in radius)
    columns = (to_cell_index(x)[..., None, None] + column_offsets[:, None] + 1).clamp(0, grids.shape[1] + 1)
    rows = (to_cell_index(y)[..., None, None] + row_offsets + 1).clamp(0, ROW_COUNT + 1)
    indices = columns * (ROW_COUNT + 2) + rows
    padded_grids = F.pad(grids, (1, 1, 1, 1)).flatten(1)
    return padded_grids.gather(1, indices.flatten(1)).view_as(indices).flatten(2)


def create_start_row(x: int = 0) -> torch.Tensor:
    """Create the row that precedes a trajectory without context. The first deltas then set the player's position.

    Args:
        x: The approximate x coordinate. It is rounded down to a cell boundary.

    Returns:
        int64 `(Y + 1,)`.
    """
    row = torch.zeros(Y + 1, dtype=torch.long)
    values = [START_ACTION, MAX_DELTA_X, MAX_DELTA_Y, x - x % CELL_SIZE, MAX_DELTA_Y]
    row[[ACTION, DELTA_X, DELTA_Y, X, Y]] = torch.tensor(values)
    return row


def mask_unobservable_fields(rows: torch.Tensor) -> torch.Tensor:
    """Reset the fields that a video does not show. A sentence continues from the remaining fields only.

    Args:
        rows: int64 `(..., Y + 1)`.

    Returns:
        A copy with an unknown action, and no encounter or pickup.
    """
    rows = rows.clone()
    rows[..., ACTION] = UNKNOWN_ACTION
    rows[..., [ENCOUNTER, MONSTER_TYPE, PICKUP, PICKUP_OFFSET, MONSTER_X, MONSTER_ROW]] = 0
    return rows


def append_positions(fields: torch.Tensor, previous_rows: torch.Tensor) -> torch.Tensor:
    """Complete sampled fields with the columns `X` and `Y`.

    Args:
        fields: int64 `(batch_size, len(FIELD_SIZES))`.
        previous_rows: The rows of the previous frame, int64 `(batch_size, Y + 1)`.

    Returns:
        int64 `(batch_size, Y + 1)`.
    """
    x = previous_rows[:, X] + fields[:, DELTA_X] - MAX_DELTA_X
    y = previous_rows[:, Y] + fields[:, DELTA_Y] - MAX_DELTA_Y
    return torch.cat([fields, x[:, None], y[:, None]], 1)


def build_decoder_inputs(
    previous_rows: torch.Tensor, *, first_frame: int, frame_counts: torch.Tensor, observed_cells: torch.Tensor | None
) -> torch.Tensor:
    """Build the input fields from which the decoder predicts each frame's row.

    Args:
        previous_rows: The row before each predicted frame, int64 `(batch_size, length, Y + 1)`.
        first_frame: The index of the first predicted frame within its sentence.
        frame_counts: The length of each sentence in frames, int64 `(batch_size,)`.
        observed_cells: int64 `(batch_size, column_count, ROW_COUNT)`, or None for a model without that conditioning.

    Returns:
        int64 `(batch_size, length, field_count)`, with the fields of `INPUT_SIZES` and, if `observed_cells` is
        provided, of `OBSERVED_CELL_SIZES`.
    """
    x, y, delta_y = previous_rows[..., X], previous_rows[..., Y], previous_rows[..., DELTA_Y]
    frame_counts = frame_counts[:, None]
    elapsed = (first_frame + torch.arange(x.shape[1], device=x.device)).expand_as(x)
    remaining = (frame_counts - 1 - elapsed).clamp(min=0)
    progress = (_PROGRESS_BIN_COUNT * elapsed // frame_counts).clamp(max=_PROGRESS_BIN_COUNT - 1)
    derived_fields = [y, y // 4, y % CELL_SIZE, x % CELL_SIZE, delta_y // 4, elapsed, remaining, progress]
    inputs = [previous_rows[..., :X], torch.stack(derived_fields, 2)]
    if observed_cells is not None:
        inputs.append(gather_neighbor_cells(observed_cells, x, y, _OBSERVED_RADIUS))
    return torch.cat(inputs, 2)


def compute_pickup_cells(previous_rows: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Locate the collected items. The result is meaningful only where `PICKUP` is not 0.

    Args:
        previous_rows: The row before each of `rows`.
        rows: int64 `(row_count, Y + 1)`.

    Returns:
        The column indices and the row indices in the level, each int64 `(row_count,)`.
    """
    column_offsets = rows[:, PICKUP_OFFSET] // _ROW_OFFSET_COUNT - MAX_COLUMN_OFFSET
    row_offsets = rows[:, PICKUP_OFFSET] % _ROW_OFFSET_COUNT - MAX_ROW_OFFSET
    cell_rows = (to_cell_index(previous_rows[:, Y]) + row_offsets).clamp(1, ROW_COUNT - 1)
    return to_cell_index(previous_rows[:, X]) + column_offsets, cell_rows


def compute_encounter_positions(previous_rows: torch.Tensor, rows: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    """Locate the encountered monsters. The result is meaningful only where `ENCOUNTER` is not 0.

    Args:
        previous_rows: The row before each of `rows`.
        rows: int64 `(row_count, Y + 1)`.

    Returns:
        The x and y coordinates in pixels, each int64 `(row_count,)`.
    """
    x = rows[:, X] + (rows[:, MONSTER_X] - MAX_MONSTER_X_OFFSET) * MONSTER_X_UNIT
    cell_rows = (to_cell_index(previous_rows[:, Y]) + rows[:, MONSTER_ROW] - MAX_ROW_OFFSET).clamp(1, ROW_COUNT - 1)
    return x, CELL_SIZE * cell_rows


def record_visible_cells(
    observed_cells: torch.Tensor, first_column: int, tiles: torch.Tensor, monsters: torch.Tensor
) -> None:
    """Write the tiles and monsters of one frame into `observed_cells`, in place.

    Args:
        observed_cells: int64 `(column_count, ROW_COUNT)`.
        first_column: The level column of `tiles[0]`.
        tiles: int64 `(visible_column_count, ROW_COUNT)`.
        monsters: int64 `(monster_count, 3)`: sprite id, x and y in level coordinates.
    """
    cells = _TILE_OFFSET + tiles
    sprite_ids = monsters[:, 0]
    columns, rows = to_cell_index(monsters[:, 1]) - first_column, monsters[:, 2] // CELL_SIZE
    is_inside = (sprite_ids > 0) & (columns >= 0) & (columns < len(cells)) & (rows >= 0) & (rows < ROW_COUNT)
    cells[columns[is_inside], rows[is_inside]] = _MONSTER_TYPE_OFFSET + get_monster_type(sprite_ids[is_inside])
    observed_cells[first_column : first_column + len(cells)] = cells


def record_visited_cells(observed_cells: torch.Tensor, rows: torch.Tensor) -> None:
    """Write the player's sprite into the unknown cells that a trajectory passes through, in place.

    Args:
        observed_cells: int64 `(batch_size, column_count, ROW_COUNT)`.
        rows: int64 `(batch_size, frame_count, Y + 1)`.
    """
    indices = to_cell_index(rows[..., X]) * ROW_COUNT + to_cell_index(rows[..., Y]).clamp(max=ROW_COUNT - 1)
    visited = torch.zeros_like(observed_cells).flatten(1)
    visited.scatter_reduce_(1, indices, _VISITED_OFFSET + rows[..., SPRITE_ID], "amax")
    observed_cells.copy_(torch.where(observed_cells > 0, observed_cells, visited.view_as(observed_cells)))


def compute_camera_deltas(scene: Scene, backdrop_width: int, parallax: float) -> torch.Tensor:
    """Recover the camera's horizontal motion from scene tokens.

    The tiles' phase gives the motion exactly modulo `CELL_SIZE`. The backdrop's offset resolves the multiple.

    Args:
        scene: A scene with the leading dimensions `(batch_size, frame_count)`.
        backdrop_width: The period of the backdrop in pixels.
        parallax: The backdrop's speed relative to the tiles.

    Returns:
        The pixels moved since the previous frame, int64 `(batch_size, frame_count)`. The first is 0.
    """
    phase_deltas = scene.phase.diff(dim=1, prepend=scene.phase[:, :1])
    backdrop_deltas = scene.backdrop.diff(dim=1, prepend=scene.backdrop[:, :1])
    estimates = ((backdrop_deltas + backdrop_width // 2) % backdrop_width - backdrop_width // 2) / parallax
    return phase_deltas + CELL_SIZE * ((estimates - phase_deltas) / CELL_SIZE).round().long()


def extract_video_features(scene: Scene, camera_deltas: torch.Tensor) -> torch.Tensor:
    """Summarize each frame by the player's state, the two nearest monsters and the neighboring tiles.

    Args:
        scene: A scene with the leading dimensions `(batch_size, frame_count)`.
        camera_deltas: The result of `compute_camera_deltas`.

    Returns:
        int64 `(batch_size, frame_count, len(VIDEO_FEATURE_SIZES))`.
    """

    def gather_tiles(tiles: torch.Tensor, x: torch.Tensor) -> torch.Tensor:
        grids = tiles.flatten(0, 1).mT
        cells = gather_neighbor_cells(grids, x.reshape(-1, 1), scene.y.reshape(-1, 1), _TILE_FEATURE_RADIUS)
        return cells.view(*x.shape, _TILE_FEATURE_COUNT)

    def get_previous(values: torch.Tensor) -> torch.Tensor:
        return torch.cat([values[:, :1], values[:, :-1]], 1)

    delta_x = camera_deltas.clamp(-MAX_DELTA_X, MAX_DELTA_X)
    delta_y = scene.y.diff(dim=1, prepend=scene.y[:, :1]).clamp(-MAX_DELTA_Y, MAX_DELTA_Y)
    x = scene.phase + PLAYER_LEFT
    tiles = gather_tiles(scene.tiles, x)
    previous_tiles = gather_tiles(get_previous(scene.tiles), get_previous(x) + delta_x)
    removed_tile = (previous_tiles * (tiles == 0)).amax(2)
    player_features = [
        scene.sprite_id,
        delta_x + MAX_DELTA_X,
        delta_y + MAX_DELTA_Y,
        (delta_y + MAX_DELTA_Y) // 4,
        scene.shield,
        scene.fade,
        scene.y,
        scene.y % CELL_SIZE,
        scene.phase,
        removed_tile,
    ]
    return torch.cat([torch.stack(player_features, 2), _extract_monster_features(scene), tiles], 2)


def _extract_monster_features(scene: Scene) -> torch.Tensor:
    """Return the fields of `_MONSTER_FEATURE_SIZES` for the two monsters nearest to the player."""
    sprite_ids, rights, y = scene.monsters.unbind(3)
    offsets = torch.stack([rights - CELL_SIZE - PLAYER_LEFT, y - scene.y[..., None]], 3)
    distances = offsets.abs().sum(3) + 2 * FRAME_SIZE * (sprite_ids == 0)
    nearest = distances.argsort(dim=2, stable=True)[..., :2]
    sprite_ids = sprite_ids.gather(2, nearest)
    offsets = (offsets.take_along_dim(nearest[..., None], 2) // 3).clamp(-_MAX_MONSTER_DISTANCE, _MAX_MONSTER_DISTANCE)
    poses = (sprite_ids - 1) % SPRITES_PER_MONSTER_TYPE
    features = [sprite_ids, get_monster_type(sprite_ids) + 1, poses, *(offsets + _MAX_MONSTER_DISTANCE).unbind(3)]
    return (torch.stack(features, 3) * (sprite_ids > 0)[..., None]).flatten(2)


def count_visible_columns(phase: int) -> int:
    """Count the tile columns of which enough pixels are visible to classify them.

    Args:
        phase: The frame's `Scene.phase`.

    Returns:
        A count up to `COLUMN_COUNT`.
    """
    return min((FRAME_SIZE + phase + CELL_SIZE - 3) // CELL_SIZE, COLUMN_COUNT)
