"""A scene generator's training targets for one episode: the trajectory, the level and the monsters' moves."""

from typing import NamedTuple

import numpy as np
import torch

from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.frame_labels import (
    ACTIONS,
    HORIZONTAL_DIRECTIONS,
    MIN_MOVEMENT_FRAMES,
    VERTICAL_DIRECTIONS,
)
from mugen_story.hub_datasets.game.rules import GEM, MAZE_WIDTH
from mugen_story.hub_datasets.game.story_segmentation import find_action_segments, get_action_name
from mugen_story.models.scene_generator import trajectory
from mugen_story.models.scene_generator.level_model import rasterize_trajectory
from mugen_story.models.scene_generator.monster_model import UNKNOWN_MOVE, build_move_inputs, compute_move_labels
from mugen_story.models.scene_generator.trajectory import (
    ENCOUNTER_TYPES,
    MAX_COLUMN_OFFSET,
    MAX_DELTA_X,
    MAX_DELTA_Y,
    MAX_MONSTER_X_OFFSET,
    MAX_ROW_OFFSET,
    MONSTER_X_UNIT,
    X,
    Y,
    to_cell_index,
)
from mugen_story.models.scene_tokenizer.scene_schema import (
    CELL_SIZE,
    COLUMN_COUNT,
    FRAME_SIZE,
    PLAYER_LEFT,
    ROW_COUNT,
    TILE_COUNT,
)

from .scene_labels import TILE_IDS, compute_sprite_states, get_tile_ids

_PADDING_COLUMNS = COLUMN_COUNT  # empty, on each side of a level, so that no view or crop is out of bounds
_LEVEL_CROP_COLUMNS = 26
_MOVES_PER_EXAMPLE = 24
_MIRROR_PROBABILITY = 0.3
_PREVIOUS_MOVE_DROPOUT = 0.15


class LevelExample(NamedTuple):
    """The arguments of `LevelModel.forward`, without the batch axis.

    Args:
        cells: int64 `(columns, ROW_COUNT)`: a tile id, or `TILE_COUNT` plus a monster type.
        trajectory_features: `(columns, ROW_COUNT, features)`, from `rasterize_trajectory`.
        is_mirrored: A boolean scalar: whether both are flipped horizontally.
    """

    cells: torch.Tensor
    trajectory_features: torch.Tensor
    is_mirrored: torch.Tensor


class TrajectoryLabels:
    """An episode in the scene generator's representation.

    Methods take indices into `frame_indices`, and a range excludes its end. Positions are in pixels, and x is measured
    from `_PADDING_COLUMNS` columns left of the level.

    Args:
        episode: The game state.
        frame_indices: `(frames,)`, the game frame of each video frame.

    Attributes:
        rows: int64 `(frames, Y + 1)`, with the fields that the module `trajectory` defines.
        monsters: int64 `(frames, monster_count, 3)`: sprite id, x and y.
        encounters: All encounters of the episode.
        encountered_monsters: Maps each frame that is labeled with an encounter to the monster's index.
    """

    def __init__(self, episode: Episode, frame_indices: np.ndarray) -> None:
        self.episode = episode
        self.frame_indices = frame_indices
        self.encounters = find_encounters(episode)
        self.encountered_monsters: dict[int, int] = {}
        sprites = compute_sprite_states(episode, frame_indices)
        self.monsters = torch.from_numpy(sprites.monsters + np.array([0, _PADDING_COLUMNS * CELL_SIZE, 0]))

        x = sprites.x + _PADDING_COLUMNS * CELL_SIZE
        rows = np.zeros((len(frame_indices), Y + 1), int)
        rows[:, X] = x
        rows[:, Y] = sprites.y
        rows[:, trajectory.THEME] = episode.theme
        rows[:, trajectory.SPRITE_ID] = sprites.sprite_id
        rows[:, trajectory.SHIELD] = sprites.shield
        rows[:, trajectory.FADE] = sprites.fade
        rows[:, trajectory.DELTA_X] = _encode_offset(np.diff(x, prepend=x[0]), MAX_DELTA_X)
        rows[:, trajectory.DELTA_Y] = _encode_offset(np.diff(sprites.y, prepend=sprites.y[0]), MAX_DELTA_Y)
        self._label_actions(rows)
        self._label_pickups(rows)
        self._label_encounters(rows)
        self.rows = torch.from_numpy(rows)

    def get_trajectory(self, start: int, end: int, *, starts_video: bool) -> torch.Tensor:
        """Return a target sequence for the trajectory decoder.

        Args:
            start: The first frame.
            end: The frame after the last.
            starts_video: If true, the sequence begins with the start row, and the deltas of its first frame give the
                player's position. Otherwise it begins with the observable fields of frame `start - 1`.

        Returns:
            int64 `(1 + end - start, Y + 1)`.
        """
        if not starts_video:
            return torch.cat([trajectory.mask_unobservable_fields(self.rows[start - 1 : start]), self.rows[start:end]])
        start_row = trajectory.create_start_row(int(self.rows[start, X]))
        first_row = trajectory.mask_unobservable_fields(self.rows[start])
        first_row[trajectory.ACTION] = self.rows[start, trajectory.ACTION]
        first_row[trajectory.DELTA_X] = MAX_DELTA_X + first_row[X] - start_row[X]
        first_row[trajectory.DELTA_Y] = first_row[Y]
        return torch.cat([start_row[None], first_row[None], self.rows[start + 1 : end]])

    def find_rare_event_frames(self) -> list[int]:
        """Return the frames in which the player collects a gem, or has an encounter other than "near"."""
        has_rare_encounter = self.rows[:, trajectory.ENCOUNTER] > ENCOUNTER_TYPES.index("near")
        collects_gem = self.rows[:, trajectory.PICKUP] == TILE_IDS[GEM]
        return (has_rare_encounter | collects_gem).nonzero()[:, 0].tolist()

    def compute_observed_cells(self, start: int, end: int, *, is_first_frame_visible: bool) -> torch.Tensor:
        """Compute the information about the level that a range of preceding frames provides.

        Args:
            start: The first frame.
            end: The frame after the last.
            is_first_frame_visible: Whether frame `start` is a context frame, which reveals its tiles and monsters.
                Other frames reveal only the cells that the player visits.

        Returns:
            int64 `(padded_columns, ROW_COUNT)`, with 0 for an unobserved cell.
        """
        observed_cells = torch.zeros(MAZE_WIDTH + 2 * _PADDING_COLUMNS, ROW_COUNT, dtype=torch.long)
        if is_first_frame_visible:
            camera_x = int(self.rows[start, X]) - PLAYER_LEFT
            first_column, phase = divmod(camera_x, CELL_SIZE)
            tiles = self.get_level_tiles(start)[first_column : first_column + trajectory.count_visible_columns(phase)]
            monsters = self.monsters[start]
            is_visible = (monsters[:, 1] > camera_x - CELL_SIZE) & (monsters[:, 1] < camera_x + FRAME_SIZE)
            trajectory.record_visible_cells(observed_cells, first_column, tiles, monsters[is_visible])
            start += 1
        if start < end:
            trajectory.record_visited_cells(observed_cells[None], self.rows[None, start:end])
        return observed_cells

    def sample_level_example(self, start: int, end: int, rng: np.random.Generator) -> LevelExample:
        """Sample a crop of the level around the player's path.

        A living monster without an encounter is added to the cell in which it is closest to the player.

        Args:
            start: The first frame of the path.
            end: The frame after the last.
            rng: Selects the crop and its mirroring.

        Returns:
            One example for `LevelModel`.
        """
        rows, cells = self.rows[start:end], self.get_level_tiles(end - 1)
        encountered = {monster for frame, monster in self.encountered_monsters.items() if start < frame < end}
        is_dead = self.episode.monsters["is_dead"][self.frame_indices[start]]
        for monster_index, path in enumerate(self.monsters[start:end].unbind(1)):
            closest_frame = (path[:, 1] - rows[:, X]).abs().argmin()
            sprite_id, x, y = path[closest_frame].tolist()
            cell = to_cell_index(x), min(y // CELL_SIZE, ROW_COUNT - 1)
            if monster_index not in encountered and not cells[cell] and not is_dead[monster_index]:
                cells[cell] = TILE_COUNT + trajectory.get_monster_type(sprite_id)

        center_column = int(rows[rng.integers(len(rows)), X]) // CELL_SIZE + int(rng.integers(-3, 4))
        first_column = min(max(center_column - _LEVEL_CROP_COLUMNS // 2, 0), len(cells) - _LEVEL_CROP_COLUMNS)
        cells = cells[first_column : first_column + _LEVEL_CROP_COLUMNS]
        features = rasterize_trajectory(rows, first_column, _LEVEL_CROP_COLUMNS)
        is_mirrored = rng.random() < _MIRROR_PROBABILITY
        if is_mirrored:
            cells, features = cells.flip(0), features.flip(0)
        return LevelExample(cells, features, torch.tensor(is_mirrored))

    def sample_move_examples(self, rng: np.random.Generator) -> tuple[torch.Tensor, torch.Tensor]:
        """Sample single-frame monster moves: forward in time, backward, or from a coarse position to the exact one.

        Args:
            rng: Selects the frames, the monsters and the time directions.

        Returns:
            The inputs and the labels for `MonsterModel.forward`, with one row per move. They have no rows if the
            episode has no monsters or fewer than three frames.
        """
        frame_count, monster_count = self.monsters.shape[:2]
        move_count = _MOVES_PER_EXAMPLE if monster_count and frame_count > 2 else 0
        frames = rng.integers(1, max(frame_count - 1, 2), move_count)
        monster_indices = rng.integers(max(monster_count, 1), size=move_count)
        # Include the frames around each encounter, because uniform sampling rarely includes a death.
        for index, (frame, monster_index) in zip(range(move_count), self.encountered_monsters.items()):
            frames[index] = np.clip(frame + rng.integers(-1, 2), 1, frame_count - 2)
            monster_indices[index] = monster_index
        time_directions = rng.choice([1, 1, -1, -1, 0], move_count)
        target_frames = frames + time_directions
        previous = self.monsters[frames - time_directions, monster_indices]
        current = self.monsters[frames, monster_indices]
        target = self.monsters[target_frames, monster_indices]

        is_coarse = torch.from_numpy(time_directions == 0)
        previous_moves = (current - previous)[:, 1:]
        previous_moves[is_coarse | torch.from_numpy(rng.random(move_count) < _PREVIOUS_MOVE_DROPOUT)] = UNKNOWN_MOVE
        sprite_ids, x, y = current.unbind(1)
        coarse_x = x + torch.from_numpy(rng.integers(-2, 3, move_count))
        coarse = torch.stack([sprite_ids, coarse_x, y // CELL_SIZE * CELL_SIZE], 1)
        current = torch.where(is_coarse[:, None], coarse, current)

        is_dead = self.episode.monsters["is_dead"][self.frame_indices[target_frames], monster_indices]
        inputs = build_move_inputs(
            self.get_level_tiles(0),
            current,
            previous_moves=previous_moves,
            time_directions=torch.from_numpy(time_directions),
            is_dead=torch.from_numpy(is_dead),
            is_game_over=self.rows[target_frames, trajectory.FADE] > 0,
        )
        return inputs, compute_move_labels(current, target)

    def get_level_tiles(self, frame: int) -> torch.Tensor:
        """Read the padded level.

        Args:
            frame: Items that have been collected by this frame are removed.

        Returns:
            A new int64 tensor `(padded_columns, ROW_COUNT)` of tile ids.
        """
        tiles = np.zeros((MAZE_WIDTH + 2 * _PADDING_COLUMNS, ROW_COUNT), int)
        tiles[_PADDING_COLUMNS:-_PADDING_COLUMNS] = get_tile_ids(self.episode, self.frame_indices[frame])
        return torch.from_numpy(tiles)

    def _label_actions(self, rows: np.ndarray) -> None:
        for segment in find_action_segments(self.episode, MIN_MOVEMENT_FRAMES):
            movement = segment.movement
            direction = 3 * HORIZONTAL_DIRECTIONS.index(movement.horizontal)
            direction += VERTICAL_DIRECTIONS.index(movement.vertical)
            action = trajectory.DIRECTION_COUNT * ACTIONS.index(get_action_name(movement))
            is_in_segment = (self.frame_indices >= movement.start) & (self.frame_indices < movement.end)
            rows[is_in_segment, trajectory.ACTION] = action if movement.kind == "die" else action + direction

    def _label_pickups(self, rows: np.ndarray) -> None:
        """Label at most one pickup per row. A gem has the higher tile id, so it takes precedence over a coin."""
        pickup_counts = self.episode.frames["eaten"][self.frame_indices]
        for frame in np.flatnonzero(np.diff(pickup_counts)) + 1:
            cells = self.episode.eaten[pickup_counts[frame - 1] : pickup_counts[frame]].tolist()
            tile, column, row = max((TILE_IDS[self.episode.maze[y, x]], x + _PADDING_COLUMNS, y) for x, y in cells)
            column_offset = _encode_offset(column - to_cell_index(rows[frame - 1, X]), MAX_COLUMN_OFFSET)
            row_offset = _encode_offset(row - to_cell_index(rows[frame - 1, Y]), MAX_ROW_OFFSET)
            rows[frame, trajectory.PICKUP] = tile
            rows[frame, trajectory.PICKUP_OFFSET] = column_offset * (2 * MAX_ROW_OFFSET + 1) + row_offset

    def _label_encounters(self, rows: np.ndarray) -> None:
        """Label at most one encounter per row. A later entry of `ENCOUNTER_TYPES` takes precedence."""
        for encounter in sorted(self.encounters, key=lambda encounter: ENCOUNTER_TYPES.index(encounter.kind)):
            frame = int(np.searchsorted(self.frame_indices, encounter.frame_index))
            if not 0 < frame < len(rows):
                continue
            sprite_id, x, y = self.monsters[frame, encounter.monster_index].tolist()
            x_offset = round((x - rows[frame, X]) / MONSTER_X_UNIT)
            row_offset = y // CELL_SIZE - to_cell_index(rows[frame - 1, Y])
            rows[frame, trajectory.ENCOUNTER] = ENCOUNTER_TYPES.index(encounter.kind)
            rows[frame, trajectory.MONSTER_TYPE] = trajectory.get_monster_type(sprite_id)
            rows[frame, trajectory.MONSTER_X] = _encode_offset(x_offset, MAX_MONSTER_X_OFFSET)
            rows[frame, trajectory.MONSTER_ROW] = _encode_offset(row_offset, MAX_ROW_OFFSET)
            self.encountered_monsters[frame] = encounter.monster_index


def _encode_offset(offsets: np.ndarray | int, max_offset: int) -> np.ndarray:
    """Clip signed offsets, and shift them to class ids in `[0, 2 * max_offset]`."""
    return np.minimum(np.maximum(offsets, -max_offset), max_offset) + max_offset
