"""Sprite placement and frame drawing. Sums keep the original renderer's order, because rounding affects pixels."""

from math import floor
from typing import NamedTuple

import numpy as np

from mugen_story.hub_datasets.compilation import compile_kernel
from mugen_story.hub_datasets.game.rules import (
    AIR,
    COIN,
    DEATH_FRAMES,
    GEM,
    LAVA,
    LAVA_TOP,
    MAZE_HEIGHT,
    MAZE_WIDTH,
    MONSTERS,
    PARALLAX,
)
from mugen_story.hub_datasets.game.state import DUCK, MAX_MONSTERS, POSES, get_pose, is_in_second_pose

from .raster import Atlas, blit_backdrop, blit_sprites

LAYERS = ("background", "tiles", "monsters", "mugen")
_TILE_CHARACTERS = b"ASab=#$&%12"
TILE_NAMES = (
    *("wall", "surface", "cliff_left", "cliff_right", "ladder"),
    *("crate", "crate_double", "crate_single", "crate_warning", "coin", "gem"),
)
LAVA_PHASES = 10
SQUASH_STEPS = 4
SPRITES_PER_MONSTER = 2 + SQUASH_STEPS  # Per facing direction: two poses, then the squash animation.
MAX_SPRITES = 2 * MAZE_HEIGHT * MAZE_WIDTH + MAX_MONSTERS + 2
# A placement is a sprite index, its left and top, an amount to subtract from its alpha, and an entity id.
PLACEMENTS_SHAPE = (MAX_SPRITES, 5)

# Entity ids are constant within a level. A monster's is offset by its index, and a coin's or gem's by its cell's.
NO_ENTITY, _MUGEN_ID, _SHIELD_ID, _FIRST_MONSTER_ID = -1, 0, 1, 2
_FIRST_PICKUP_ID = _FIRST_MONSTER_ID + MAX_MONSTERS

# Sprite indices. The atlas contains tiles, lava, monsters, Mugen and the shield, in this order.
_TILE_SPRITES = np.array([max(_TILE_CHARACTERS.find(character), 0) for character in range(256)])
_FIRST_LAVA = len(TILE_NAMES)
_FIRST_MONSTER = _FIRST_LAVA + 2 * 2 * LAVA_PHASES
_FIRST_MUGEN = _FIRST_MONSTER + 2 * SPRITES_PER_MONSTER * len(MONSTERS)
_POSE_COUNT = len(POSES)
_SHIELD = _FIRST_MUGEN + 2 * _POSE_COUNT


class Camera(NamedTuple):
    """The view options, in a form that compiled code accepts.

    Args:
        size: Frame height and width in pixels.
        zoom: A frame is `64 / zoom` cells wide.
        height: Height of the frame's center above the floor, in cells.
        follows_mugen: Whether to center the frame on Mugen vertically, ignoring `height`.
        mugen_height: Height of Mugen's sprite in cells.
        fade_on_death: Whether Mugen fades out after a death. It is true for RGB and false for semantic maps.
        draw_background: Whether to draw the backdrop, instead of filling the frame with zeros.
        draw_tiles: Whether to draw the maze.
        draw_monsters: Whether to draw the monsters.
        draw_mugen: Whether to draw Mugen and the shield.
    """

    size: int
    zoom: float
    height: float
    follows_mugen: bool
    mugen_height: float
    fade_on_death: bool
    draw_background: bool
    draw_tiles: bool
    draw_monsters: bool
    draw_mugen: bool


def get_default_camera_height(zoom: float) -> float:
    """Return the camera height that puts the floor at the bottom of the frame.

    Args:
        zoom: The camera zoom. The original renderer defines heights for four zooms, which this function reproduces.

    Returns:
        Height of the frame's center above the floor, in cells.
    """
    return {4.3: 6.5, 5.0: 5.5, 6.0: 4.5}.get(zoom, 27.5 / zoom)


@compile_kernel()
def compute_squash_fraction(frames_left: int) -> float:
    """Return how much a stomped monster is flattened.

    Args:
        frames_left: Remaining frames of the animation, from 0 to `SQUASH_STEPS - 1`.

    Returns:
        The fraction of its height that the monster has lost.
    """
    return (SQUASH_STEPS - 1 - frames_left) * 0.8 / (SQUASH_STEPS - 1)


@compile_kernel(inline="always")
def _append_sprite(
    placements: np.ndarray, count: int, sprite: int, left: float, top: float, fade: int, entity_id: int
) -> int:
    placements[count, 0] = sprite
    placements[count, 1] = floor(left)
    placements[count, 2] = floor(top)
    placements[count, 3] = fade
    placements[count, 4] = entity_id
    return count + 1


@compile_kernel()
def _append_tiles(
    placements: np.ndarray,
    maze: np.ndarray,
    state_time: int,
    size: int,
    cell_size: float,
    offset_x: float,
    offset_y: float,
) -> int:
    count, tile_size = 0, cell_size + 0.5 + 0.2
    first_column = max(int(-(offset_x + tile_size) / cell_size) - 1, 0)
    last_column = min(int((size - offset_x) / cell_size) + 1, MAZE_WIDTH - 1)
    for y in range(MAZE_HEIGHT):
        top = size - cell_size * y + offset_y - 0.1
        if top + tile_size < 0 or top > size:
            continue
        for x in range(first_column, last_column + 1):
            tile, left = maze[y, x], cell_size * x + offset_x - 0.1
            if tile == AIR or left + tile_size < 0 or left > size:
                continue
            if tile != LAVA and tile != LAVA_TOP:
                entity_id = _FIRST_PICKUP_ID + y * MAZE_WIDTH + x if tile in (COIN, GEM) else NO_ENTITY
                count = _append_sprite(placements, count, _TILE_SPRITES[tile], left, top, 0, entity_id)
                continue
            phase = state_time % LAVA_PHASES
            left_half_sprite = _FIRST_LAVA + 2 * (phase + LAVA_PHASES * (tile == LAVA_TOP))
            count = _append_sprite(placements, count, left_half_sprite, left, top, 0, NO_ENTITY)
            if phase:
                count = _append_sprite(
                    placements,
                    count,
                    left_half_sprite + 1,
                    left + tile_size * (1 - phase / LAVA_PHASES) - 0.5,
                    top,
                    0,
                    NO_ENTITY,
                )
    return count


@compile_kernel()
def _append_monsters(
    placements: np.ndarray,
    count: int,
    monsters: np.ndarray,
    size: int,
    cell_size: float,
    offset_x: float,
    offset_y: float,
) -> int:
    for index, monster in enumerate(monsters[:MAX_MONSTERS]):
        left, top = cell_size * monster["x"] + offset_x, size - cell_size * monster["y"] + offset_y
        if left + cell_size + 1 < 0 or left > size:
            continue
        variant = int(is_in_second_pose(monster))
        if monster["is_dead"]:
            frames_left = min(max(monster["monster_dying_frame_cnt"], 0), SQUASH_STEPS - 1)
            variant, top = 2 + frames_left, top + cell_size * compute_squash_fraction(frames_left)
        sprite = _FIRST_MONSTER + SPRITES_PER_MONSTER * (2 * monster["theme"] + (monster["vx"] > 0)) + variant
        count = _append_sprite(placements, count, sprite, left, top, 0, _FIRST_MONSTER_ID + index)
    return count


@compile_kernel()
def _append_mugen(
    placements: np.ndarray,
    count: int,
    mugen: np.void,
    camera: Camera,
    cell_size: float,
    offset_x: float,
    offset_y: float,
) -> int:
    size, pose, left = camera.size, get_pose(mugen), cell_size * mugen["x"] + offset_x
    fade = max((DEATH_FRAMES + 1 - mugen["killed_animation_frame_cnt"]) * 12, 0) if mugen["is_killed"] else 0
    if fade <= 255:
        top = size - cell_size * (mugen["y"] + camera.mugen_height - 1) + offset_y
        sprite = _FIRST_MUGEN + pose + _POSE_COUNT * (mugen["vx"] < 0)
        count = _append_sprite(placements, count, sprite, left, top, fade * camera.fade_on_death, _MUGEN_ID)
    if mugen["power_up_mode"]:
        shield_offset = 8 * size / 1024
        top = floor(size - cell_size * (mugen["y"] + 1) + offset_y + shield_offset) + floor(shield_offset) * (
            pose == DUCK
        )
        count = _append_sprite(placements, count, _SHIELD, left - 7 * size / 1024, top, 0, _SHIELD_ID)
    return count


@compile_kernel()
def draw_frame(
    frame: np.ndarray,
    maze: np.ndarray,
    mugen: np.void,
    monsters: np.ndarray,
    camera: Camera,
    atlas: Atlas,
    backdrop: np.ndarray,
    placements: np.ndarray,
) -> int:
    """Render one frame in place.

    Args:
        frame: C-contiguous uint8 output of shape `(camera.size, camera.size, channels)`.
        maze: uint8 tiles of shape `(13, 64)`, without the coins and gems that have been collected.
        mugen: A `FRAME_DTYPE` record.
        monsters: `MONSTER_DTYPE` records of shape `(monster_count,)`.
        camera: The view options.
        atlas: `SpriteSheet.atlas`.
        backdrop: `SpriteSheet.backdrop`.
        placements: int64 output buffer of shape `PLACEMENTS_SHAPE`.

    Returns:
        The number of rows written to `placements`, in drawing order.
    """
    size, center = camera.size, (camera.size - 1) // 2
    cell_size = camera.zoom * size / MAZE_WIDTH
    offset_x = -mugen["x"] * cell_size + center - 0.5 * cell_size
    offset_y = (
        mugen["y"] * cell_size - center - 0.5 * cell_size
        if camera.follows_mugen
        else -center + camera.height * cell_size
    )
    if camera.draw_background:
        backdrop_left = center + PARALLAX * (offset_x + cell_size * MAZE_HEIGHT / 2) - size * camera.zoom * 0.5
        blit_backdrop(frame, backdrop, -floor(backdrop_left))
    else:
        frame.fill(0)
    count = (
        _append_tiles(placements, maze, mugen["state_time"], size, cell_size, offset_x, offset_y)
        if camera.draw_tiles
        else 0
    )
    if camera.draw_monsters:
        count = _append_monsters(placements, count, monsters, size, cell_size, offset_x, offset_y)
    if camera.draw_mugen:
        count = _append_mugen(placements, count, mugen, camera, cell_size, offset_x, offset_y)
    blit_sprites(frame, atlas, placements, count)
    return count


@compile_kernel()
def update_pickups(current_maze: np.ndarray, maze: np.ndarray, eaten: np.ndarray, pickup_count: int) -> None:
    """Remove the coins and gems that have been collected by one frame, and restore the others.

    Args:
        current_maze: A copy of `maze`, which is modified in place.
        maze: `EpisodeState.maze`.
        eaten: `EpisodeState.eaten`.
        pickup_count: The frame's `eaten` field.
    """
    for pickup in range(len(eaten)):
        x, y = eaten[pickup, 0], eaten[pickup, 1]
        current_maze[y, x] = AIR if pickup < pickup_count else maze[y, x]


@compile_kernel(nogil=True)
def draw_clip(
    clip: np.ndarray,
    frame_indices: np.ndarray,
    maze: np.ndarray,
    eaten: np.ndarray,
    frames: np.ndarray,
    monsters: np.ndarray,
    camera: Camera,
    atlas: Atlas,
    backdrop: np.ndarray,
) -> None:
    """Render frames of an episode in place.

    Args:
        clip: C-contiguous uint8 output of shape `(len(frame_indices), camera.size, camera.size, channels)`.
        frame_indices: The frames to render. They are not bounds-checked.
        maze: `EpisodeState.maze`.
        eaten: `EpisodeState.eaten`.
        frames: `EpisodeState.frames`.
        monsters: `EpisodeState.monsters`.
        camera: The view options.
        atlas: `SpriteSheet.atlas`.
        backdrop: `SpriteSheet.backdrop`.
    """
    placements, current_maze = np.empty(PLACEMENTS_SHAPE, np.int64), maze.copy()
    for index, frame_index in enumerate(frame_indices):
        update_pickups(current_maze, maze, eaten, frames[frame_index]["eaten"])
        draw_frame(
            clip[index], current_maze, frames[frame_index], monsters[frame_index], camera, atlas, backdrop, placements
        )
