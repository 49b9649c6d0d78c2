"""An autoregressive model of a level's cells, conditioned on the player's trajectory through the level."""

import torch
from torch import nn
from torch.nn import functional as F

from ..scene_tokenizer.scene_schema import CELL_SIZE, MONSTER_TYPE_COUNT, PLAYER_SPRITE_COUNT, ROW_COUNT, TILE_COUNT
from .categorical_fields import FieldEmbedding, LogitsSampler
from .trajectory import ENCOUNTER, PICKUP, SPRITE_ID, X, Y, compute_encounter_positions, compute_pickup_cells

# A cell holds a tile id, or TILE_COUNT plus the type of a monster that the trajectory does not encounter.
CELL_VALUE_COUNT = TILE_COUNT + MONSTER_TYPE_COUNT
UNSAMPLED_CELL = CELL_VALUE_COUNT
_POSE_COUNT = PLAYER_SPRITE_COUNT // 2  # the sprites without their facing direction
# The channels of a trajectory map: one per pose, then these three.
_PATH_CHANNEL, _PICKUP_CHANNEL, _ENCOUNTER_CHANNEL = range(_POSE_COUNT, _POSE_COUNT + 3)
_CHANNEL_COUNT = _ENCOUNTER_CHANNEL + 1
# A cell is conditioned on a rectangle in the previous columns, and on the cells below it.
_CONTEXT_COLUMNS, _CONTEXT_ROW_RADIUS, _CONTEXT_ROWS_BELOW = 3, 2, 4


def rasterize_trajectory(trajectory: torch.Tensor, first_column: int, column_count: int) -> torch.Tensor:
    """Convert a trajectory to a map of the level's cells.

    Args:
        trajectory: int64 `(frame_count, Y + 1)`.
        first_column: The level column at which the map starts.
        column_count: The width of the map.

    Returns:
        float32 `(column_count, ROW_COUNT, channel_count)`: the maximum fraction of each cell that is covered by the
        player in each pose, by the player between frames, by a collected item and by an encountered monster.
    """
    previous_rows, rows = trajectory[:-1], trajectory[1:]
    fractions = torch.tensor([0.25, 0.5, 0.75], device=trajectory.device)[:, None, None]
    path = torch.lerp(previous_rows[:, X:].float(), rows[:, X:].float(), fractions).flatten(0, 1)
    pickups = CELL_SIZE * torch.stack(compute_pickup_cells(previous_rows, rows), 1)[rows[:, PICKUP] > 0]
    encounters = torch.stack(compute_encounter_positions(previous_rows, rows), 1)[rows[:, ENCOUNTER] > 0]
    points = torch.cat([trajectory[:, [X, Y]], path, pickups, encounters]) / CELL_SIZE
    channels = torch.cat(
        [
            trajectory[:, SPRITE_ID] % _POSE_COUNT,
            trajectory.new_full((len(path),), _PATH_CHANNEL),
            trajectory.new_full((len(pickups),), _PICKUP_CHANNEL),
            trajectory.new_full((len(encounters),), _ENCOUNTER_CHANNEL),
        ]
    )

    # Bilinear weights for the four cells around each point. Cells outside the map go to a border that is cropped.
    corners = points.floor()[:, None] + points.new_tensor([[0, 0], [0, 1], [1, 0], [1, 1]])
    coverage = (1 - (corners - points[:, None]).abs()).prod(2)
    cell_columns = (corners[..., 0].long() - first_column + 1).clamp(0, column_count + 1)
    cell_rows = corners[..., 1].long().clamp(max=ROW_COUNT)
    indices = (cell_columns * (ROW_COUNT + 1) + cell_rows) * _CHANNEL_COUNT + channels[:, None]
    grid = coverage.new_zeros((column_count + 2) * (ROW_COUNT + 1) * _CHANNEL_COUNT)
    grid.scatter_reduce_(0, indices.flatten(), coverage.flatten(), "amax")
    return grid.view(column_count + 2, ROW_COUNT + 1, _CHANNEL_COUNT)[1:-1, :ROW_COUNT]


def _gather_previous_neighbors(cells: torch.Tensor) -> torch.Tensor:
    """For each cell of `(batch_size, column_count, ROW_COUNT)`, return its neighbors in the previous columns."""
    padded = F.pad(cells, (_CONTEXT_ROW_RADIUS, _CONTEXT_ROW_RADIUS, _CONTEXT_COLUMNS, -1), value=UNSAMPLED_CELL)
    return padded.unfold(1, _CONTEXT_COLUMNS, 1).unfold(2, 2 * _CONTEXT_ROW_RADIUS + 1, 1).flatten(3)


class LevelModel(nn.Module):
    """Predicts a level column by column, each from the bottom up, with a GRU over the columns.

    Args:
        width: The hidden size.
    """

    hidden_module_names = ("blocks",)

    def __init__(self, width: int) -> None:
        super().__init__()
        channels, value_count = width // 3, CELL_VALUE_COUNT + 1
        self.trail = nn.Sequential(  # the encoder of the trajectory map
            nn.Conv2d(_CHANNEL_COUNT + 1, channels, (5, 3), padding=(2, 1)),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=(2, 1), dilation=(2, 1)),
            nn.ReLU(),
        )
        self.column_before = FieldEmbedding([value_count] * ROW_COUNT, width)
        self.column_trail = nn.Linear(ROW_COUNT * channels, width)
        self.columns = nn.GRU(width, width, batch_first=True)
        self.from_column = nn.Linear(width, ROW_COUNT * width)
        self.from_trail = nn.Linear(channels, width)
        self.beside = FieldEmbedding([value_count] * (_CONTEXT_COLUMNS * (2 * _CONTEXT_ROW_RADIUS + 1)), width)
        self.below = FieldEmbedding([value_count] * _CONTEXT_ROWS_BELOW, width)
        self.blocks = nn.Sequential(nn.ReLU(), nn.Linear(width, width), nn.ReLU())
        self.head = nn.Linear(width, CELL_VALUE_COUNT)

    def forward(self, cells: torch.Tensor, trajectory_map: torch.Tensor, is_mirrored: torch.Tensor) -> torch.Tensor:
        """Compute the training loss, with teacher forcing.

        Args:
            cells: The labels, int64 `(batch_size, column_count, ROW_COUNT)`.
            trajectory_map: A batch of results of `rasterize_trajectory`.
            is_mirrored: Boolean `(batch_size,)`, True where the columns are ordered from right to left.

        Returns:
            The mean cross-entropy of `cells`.
        """
        features = self._encode_trajectory_map(trajectory_map, is_mirrored)
        previous_columns = F.pad(cells, (0, 0, 1, -1), value=UNSAMPLED_CELL)
        conditioning, _ = self._encode_columns(features, previous_columns, _gather_previous_neighbors(cells))
        cells_below = F.pad(cells, (_CONTEXT_ROWS_BELOW, -1), value=UNSAMPLED_CELL).unfold(2, _CONTEXT_ROWS_BELOW, 1)
        logits = self.head(self.blocks(conditioning + self.below(cells_below)))
        return F.cross_entropy(logits.flatten(0, 2).float(), cells.flatten())

    def sample_cells(
        self, cells: torch.Tensor, trajectory_map: torch.Tensor, sample_ids: LogitsSampler, *, is_mirrored: bool
    ) -> torch.Tensor:
        """Complete one level.

        Args:
            cells: int64 `(column_count, ROW_COUNT)`. The columns that hold `UNSAMPLED_CELL` are sampled.
            trajectory_map: The result of `rasterize_trajectory` for these columns.
            sample_ids: Samples a value from each row of logits.
            is_mirrored: Whether the columns are ordered from right to left.

        Returns:
            A completed copy of `cells`.
        """
        features = self._encode_trajectory_map(trajectory_map[None], cells.new_tensor([is_mirrored]))
        cells = F.pad(cells, (_CONTEXT_ROWS_BELOW, 0, _CONTEXT_COLUMNS, 0), value=UNSAMPLED_CELL)
        gru_state = None
        for column_index, column in enumerate(cells[_CONTEXT_COLUMNS:]):
            window = cells[None, column_index : column_index + _CONTEXT_COLUMNS + 1, _CONTEXT_ROWS_BELOW:]
            conditioning, gru_state = self._encode_columns(
                features[:, column_index, None],
                previous_columns=window[:, -2:-1],
                neighbors=_gather_previous_neighbors(window)[:, -1:],
                gru_state=gru_state,
            )
            if column[-1] != UNSAMPLED_CELL:
                continue
            for row in range(ROW_COUNT):
                cells_below = column[None, row : row + _CONTEXT_ROWS_BELOW]
                hidden_states = self.blocks(conditioning[0, :, row] + self.below(cells_below))
                column[row + _CONTEXT_ROWS_BELOW] = sample_ids(self.head(hidden_states).float())[0]
        return cells[_CONTEXT_COLUMNS:, _CONTEXT_ROWS_BELOW:]

    def _encode_trajectory_map(self, trajectory_map: torch.Tensor, is_mirrored: torch.Tensor) -> torch.Tensor:
        mirror_channel = is_mirrored[:, None, None, None].expand(*trajectory_map.shape[:3], 1)
        inputs = torch.cat([3 * trajectory_map, mirror_channel], 3).to(self.head.weight.dtype)
        return self.trail(inputs.movedim(3, 1)).movedim(1, 3)

    def _encode_columns(
        self,
        features: torch.Tensor,
        previous_columns: torch.Tensor,
        neighbors: torch.Tensor,
        gru_state: torch.Tensor | None = None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each cell's conditioning, except for the cells below it, and the new GRU state."""
        gru_inputs = self.column_before(previous_columns) + self.column_trail(features.flatten(2))
        column_states, new_state = self.columns(gru_inputs, gru_state)
        cell_states = self.from_column(column_states).unflatten(2, (ROW_COUNT, -1))
        return cell_states + self.from_trail(features) + self.beside(neighbors), new_state
