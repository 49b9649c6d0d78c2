"""Bounding boxes of entities, computed from the sprites of semantic maps so that both agree to the pixel."""

import numpy as np

from mugen_story.hub_datasets.compilation import compile_kernel

from .raster import Atlas
from .sprite_placement import NO_ENTITY, PLACEMENTS_SHAPE, Camera, draw_frame, update_pickups

Box = tuple[int, int, int, int]  # Left, top, right and bottom. The last two are exclusive.


@compile_kernel()
def _cover_sprite(is_covered: np.ndarray, runs: np.ndarray, sprite_left: int, sprite_top: int) -> Box:
    """Mark a sprite's pixels in `is_covered`, and return the box of those that were unmarked. It may be empty."""
    height, width = is_covered.shape
    left, top, right, bottom = width, height, 0, 0
    for run in range(len(runs)):
        row, first_column = sprite_top + runs[run, 0], sprite_left + runs[run, 1]
        if not 0 <= row < height:
            continue
        for column in range(max(first_column, 0), min(first_column + runs[run, 2], width)):
            if not is_covered[row, column]:
                is_covered[row, column] = True
                left, top, right, bottom = min(left, column), min(top, row), max(right, column + 1), row + 1
    return left, top, right, bottom


@compile_kernel(nogil=True)
def find_clip_boxes(
    frame_indices: np.ndarray,
    maze: np.ndarray,
    eaten: np.ndarray,
    frames: np.ndarray,
    monsters: np.ndarray,
    camera: Camera,
    atlas: Atlas,
    backdrop: np.ndarray,
    crop: Box,
) -> np.ndarray:
    """Implement `Renderer.find_boxes`.

    Args:
        frame_indices, maze, eaten, frames, monsters: As for `draw_clip`.
        camera, atlas, backdrop: As for `draw_clip`, for semantic maps.
        crop: The region of the frame that coordinates are relative to.

    Returns:
        int64 array of shape `(box_count, 7)`.
    """
    placements, current_maze = np.empty(PLACEMENTS_SHAPE, np.int64), maze.copy()
    semantic_map = np.empty((camera.size, camera.size, 1), np.uint8)
    is_covered = np.empty((crop[3] - crop[1], crop[2] - crop[0]), np.bool_)
    values = []
    for index, frame_index in enumerate(frame_indices):
        mugen = frames[frame_index]
        update_pickups(current_maze, maze, eaten, mugen["eaten"])
        count = draw_frame(
            semantic_map, current_maze, mugen, monsters[frame_index], camera, atlas, backdrop, placements
        )
        is_covered.fill(False)
        for placement in placements[:count][::-1]:  # From front to back.
            sprite, entity_id = placement[0], placement[4]
            runs = atlas.runs[atlas.run_offsets[sprite] : atlas.run_offsets[sprite + 1]]
            left, top, right, bottom = _cover_sprite(is_covered, runs, placement[1] - crop[0], placement[2] - crop[1])
            if entity_id != NO_ENTITY and left < right:
                label = np.int64(atlas.values[runs[0, 3]])
                for value in (index, label, entity_id, left, top, right, bottom):
                    values.append(value)
    return np.array(values, np.int64).reshape(-1, 7)
