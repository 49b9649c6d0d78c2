"""Convert a trajectory to scenes, by sampling a level and monster paths that are consistent with it."""

from typing import NamedTuple

import torch

from ..scene_tokenizer.scene_schema import (
    CELL_SIZE,
    COLUMN_COUNT,
    FRAME_SIZE,
    PLAYER_LEFT,
    ROW_COUNT,
    SPRITES_PER_MONSTER_TYPE,
    TILE_COUNT,
    Scene,
    select_visible_monsters,
)
from .categorical_fields import LogitsSampler
from .level_model import UNSAMPLED_CELL, LevelModel, rasterize_trajectory
from .monster_model import UNKNOWN_MOVE, MonsterModel, build_move_inputs
from .trajectory import (
    ENCOUNTER,
    ENCOUNTER_TYPES,
    FADE,
    MONSTER_TYPE,
    PICKUP,
    SHIELD,
    SPRITE_ID,
    THEME,
    X,
    Y,
    compute_encounter_positions,
    compute_pickup_cells,
    get_monster_type,
)

_PATH_CANDIDATE_COUNT = 6  # per monster
_COLLISION_DISTANCE = 8  # pixels
# The maximum horizontal and vertical distance by which an existing monster is moved to take part in an encounter.
_MAX_REUSE_DISTANCE = (3 * CELL_SIZE, CELL_SIZE + CELL_SIZE // 2)
_POSE_COUNT = SPRITES_PER_MONSTER_TYPE // 2  # per facing direction
_FIRST_DEAD_POSE = 2
_MARGIN_COLUMNS = 2  # that are sampled beyond the visible ones on each side


class ContextView(NamedTuple):
    """The contents of the last context frame, in level coordinates.

    Args:
        first_column: The level column of `tiles[0]`.
        tiles: int64 `(visible_column_count, ROW_COUNT)`.
        monsters: int64 `(monster_count, 3)`: sprite id, x and y.
    """

    first_column: int
    tiles: torch.Tensor
    monsters: torch.Tensor


def _is_dead(sprite_ids: torch.Tensor) -> torch.Tensor:
    return (sprite_ids - 1) % _POSE_COUNT >= _FIRST_DEAD_POSE


class SceneAssembler:
    """Samples the level and the monsters' paths for one trajectory, on construction.

    Args:
        trajectory: int64 `(frame_count, Y + 1)`. With a `view`, its first row is the frame that `view` describes.
        view: The last context frame, or None.
        level_model: The model that samples the level.
        monster_model: The model that samples the monsters' moves.
        sample_ids: Samples a value from each row of logits.
    """

    def __init__(
        self,
        trajectory: torch.Tensor,
        view: ContextView | None,
        *,
        level_model: LevelModel,
        monster_model: MonsterModel,
        sample_ids: LogitsSampler,
    ) -> None:
        self.trajectory = trajectory
        self.view = view
        self.monster_model = monster_model
        self.sample_ids = sample_ids
        cells = self._sample_level(level_model)
        self.level = cells * (cells < TILE_COUNT)
        self.monster_paths = torch.cat([self._sample_required_monsters(), self._sample_background_monsters(cells)])

    def build_scenes(self, backdrop_offsets: torch.Tensor) -> Scene:
        """Crop the level and the monsters to the camera in each frame.

        Args:
            backdrop_offsets: `Scene.backdrop` for each frame, int64 `(frame_count,)`.

        Returns:
            A scene with the leading dimension `frame_count`.
        """
        trajectory, level = self.trajectory, self.level.clone()
        frame_indices = torch.arange(len(trajectory), device=trajectory.device)
        camera_x = trajectory[:, X] - PLAYER_LEFT

        # Each collected item is visible until the frame in which it is collected.
        removal_frames = torch.full_like(level, len(trajectory))
        pickup_columns, pickup_rows = compute_pickup_cells(trajectory[:-1], trajectory[1:])
        for frame_index, column, row in zip(frame_indices[1:], pickup_columns, pickup_rows):
            if trajectory[frame_index, PICKUP]:
                level[column, row] = trajectory[frame_index, PICKUP]
                removal_frames[column, row] = frame_index
        columns = camera_x[:, None] // CELL_SIZE + torch.arange(COLUMN_COUNT, device=trajectory.device)
        tiles = level[columns] * (removal_frames[columns] > frame_indices[:, None, None])

        monster_sprite_ids, monster_x, monster_y = self.monster_paths.permute(2, 1, 0)
        return Scene(
            theme=trajectory[:, THEME],
            backdrop=backdrop_offsets,
            phase=camera_x % CELL_SIZE,
            y=trajectory[:, Y],
            sprite_id=trajectory[:, SPRITE_ID],
            shield=trajectory[:, SHIELD],
            fade=trajectory[:, FADE],
            monsters=select_visible_monsters(monster_sprite_ids, monster_x - camera_x[:, None], monster_y),
            tiles=tiles.mT,
        )

    def _sample_level(self, level_model: LevelModel) -> torch.Tensor:
        """Sample to the right of the context view, and then to its left in mirrored order."""
        camera_columns = (self.trajectory[:, X] - PLAYER_LEFT) // CELL_SIZE
        start = int(camera_columns.min()) - _MARGIN_COLUMNS
        end = int(camera_columns.max()) + COLUMN_COUNT + _MARGIN_COLUMNS
        cells = self.trajectory.new_full((end, ROW_COUNT), UNSAMPLED_CELL)
        trajectory_map = rasterize_trajectory(self.trajectory, 0, end)
        first = self.view.first_column if self.view else start
        if self.view:
            cells[first : first + len(self.view.tiles)] = self.view.tiles
        right = slice(first, None)
        cells[right] = level_model.sample_cells(cells[right], trajectory_map[right], self.sample_ids, is_mirrored=False)
        if first > start:
            left = slice(start, first + COLUMN_COUNT)
            mirrored_cells = level_model.sample_cells(
                cells[left].flip(0), trajectory_map[left].flip(0), self.sample_ids, is_mirrored=True
            )
            cells[left] = mirrored_cells.flip(0)
        cells[:start] = 0
        return cells

    def _sample_required_monsters(self) -> torch.Tensor:
        """Return the paths `(monster_count, frame_count, 3)` of the context's monsters and the encountered ones."""
        trajectory = self.trajectory
        no_death = len(trajectory)  # a frame index after the end
        visible = self.view.monsters if self.view else trajectory.new_zeros(0, 3)
        death_frames = torch.where(_is_dead(visible[:, 0]), 0, no_death)
        paths, _ = self._sample_best_paths(visible, 0, death_frames, is_from_context=True)
        last_anchor_frames = [0] * len(paths)  # up to which each path may no longer change

        encounter_frames = trajectory[1:, ENCOUNTER].nonzero()[:, 0] + 1
        rows = trajectory[encounter_frames]
        death_frames = torch.where(rows[:, ENCOUNTER] == ENCOUNTER_TYPES.index("stomp"), encounter_frames, no_death)
        x, y = compute_encounter_positions(trajectory[encounter_frames - 1], rows)
        anchors = torch.stack([1 + rows[:, MONSTER_TYPE] * SPRITES_PER_MONSTER_TYPE, x, y], 1)
        encounter_paths, _ = self._sample_best_paths(anchors, encounter_frames, death_frames)

        for frame_index, path in zip(encounter_frames.tolist(), encounter_paths):
            monsters = paths[:, frame_index]
            distances = (monsters - path[frame_index])[:, 1:].abs()
            is_near = (distances <= monsters.new_tensor(_MAX_REUSE_DISTANCE)).all(1)
            is_same_type = get_monster_type(monsters[:, 0]) == trajectory[frame_index, MONSTER_TYPE]
            matches = (is_near & is_same_type & ~_is_dead(monsters[:, 0])).nonzero()
            if not len(matches):
                paths = torch.cat([paths, path[None]])
                last_anchor_frames.append(frame_index)
                continue
            # Reuse an existing monster: shift its path gradually toward the encounter, then switch to the new path.
            monster_index = int(matches[0])
            start = last_anchor_frames[monster_index]
            weights = torch.linspace(0, 1, frame_index - start + 1, device=trajectory.device)[:, None]
            correction = (path[frame_index] - monsters[monster_index])[1:]
            paths[monster_index, start : frame_index + 1, 1:] += (weights * correction).long()
            paths[monster_index, frame_index:] = path[frame_index:]
            last_anchor_frames[monster_index] = frame_index
        return paths

    def _sample_background_monsters(self, cells: torch.Tensor) -> torch.Tensor:
        """Return paths for the monsters in `cells`, omitting those with a violation.

        Each monster is at its cell in the frame in which the player is horizontally nearest to that cell.
        """
        columns, rows = (cells >= TILE_COUNT).nonzero().unbind(1)
        sprite_ids = 1 + (cells[columns, rows] - TILE_COUNT) * SPRITES_PER_MONSTER_TYPE
        anchors = torch.stack([sprite_ids, CELL_SIZE * columns, CELL_SIZE * rows], 1)
        anchor_frames = (anchors[:, 1, None] - self.trajectory[:, X]).abs().argmin(1)
        death_frames = torch.full_like(anchor_frames, len(self.trajectory))
        paths, violation_counts = self._sample_best_paths(anchors, anchor_frames, death_frames, allow_contact=False)
        return paths[violation_counts == 0]

    def _sample_best_paths(
        self,
        anchors: torch.Tensor,
        anchor_frames: torch.Tensor | int,
        death_frames: torch.Tensor,
        *,
        is_from_context: bool = False,
        allow_contact: bool = True,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Return each monster's candidate path with the fewest violations, and that number of violations.

        `allow_contact` permits a collision with the player in the anchor frame.
        """
        trajectory = self.trajectory
        anchor_frames = torch.zeros_like(death_frames) + anchor_frames
        paths = self._sample_paths(
            anchors.repeat_interleave(_PATH_CANDIDATE_COUNT, 0),
            anchor_frames.repeat_interleave(_PATH_CANDIDATE_COUNT, 0),
            death_frames.repeat_interleave(_PATH_CANDIDATE_COUNT, 0),
            is_exact=is_from_context,
        ).unflatten(0, (len(anchors), _PATH_CANDIDATE_COUNT))

        is_near = ((paths[..., 1:] - trajectory[:, X:]).abs() < _COLLISION_DISTANCE).all(3)
        is_collision = is_near & ~_is_dead(paths[..., 0]) & (trajectory[:, FADE] == 0)
        is_anchor_frame = torch.arange(len(trajectory), device=trajectory.device) == anchor_frames[:, None, None]
        violation_counts = (is_collision & ~(allow_contact & is_anchor_frame)).sum(2)
        if self.view and not is_from_context:  # a new monster must start outside the context frame
            lefts = paths[:, :, 0, 1] - trajectory[0, X] + PLAYER_LEFT
            violation_counts += (lefts > -CELL_SIZE) & (lefts < FRAME_SIZE)
        violation_counts, best_indices = violation_counts.min(1)
        return paths[torch.arange(len(anchors)), best_indices], violation_counts

    def _sample_paths(
        self, monsters: torch.Tensor, frame_indices: torch.Tensor, death_frames: torch.Tensor, *, is_exact: bool
    ) -> torch.Tensor:
        """Sample paths `(monster_count, frame_count, 3)` that pass through `monsters` at `frame_indices`.

        Unless `is_exact`, the model first refines the pose and position of `monsters`.
        """
        frame_count, monster_count = len(self.trajectory), len(monsters)
        paths = monsters.new_zeros(monster_count, frame_count, 3)
        if not monster_count:
            return paths
        path_indices = torch.arange(monster_count, device=frame_indices.device)
        moves = torch.full_like(monsters[:, 1:], UNKNOWN_MOVE)

        def sample_step(time_directions: torch.Tensor) -> torch.Tensor:
            inputs = build_move_inputs(
                self.level,
                monsters,
                previous_moves=moves,
                time_directions=time_directions,
                is_dead=frame_indices >= death_frames[path_indices],
                is_game_over=self.trajectory[frame_indices, FADE] > 0,
            )
            return self.monster_model.sample_step(monsters, inputs, lambda _, logits: self.sample_ids(logits))

        if not is_exact:
            monsters = sample_step(torch.zeros_like(frame_indices))
        paths[path_indices, frame_indices] = monsters

        # The first half of the batch moves forward in time, and the second half backward.
        directions = frame_indices.new_tensor([1, -1]).repeat_interleave(monster_count)
        path_indices, monsters, moves, frame_indices = (
            torch.cat([values, values]) for values in (path_indices, monsters, moves, frame_indices)
        )
        while (is_active := (frame_indices + directions >= 0) & (frame_indices + directions < frame_count)).any():
            path_indices, monsters, moves, frame_indices, directions = (
                values[is_active] for values in (path_indices, monsters, moves, frame_indices + directions, directions)
            )
            next_monsters = sample_step(directions)
            paths[path_indices, frame_indices] = next_monsters
            monsters, moves = next_monsters, (next_monsters - monsters)[:, 1:]
        return paths
