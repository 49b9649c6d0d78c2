"""Ground-truth scenes and sound effects of game frames, computed from game state."""

from typing import NamedTuple

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.art.mixer import EFFECTS, find_sound_events
from mugen_story.hub_datasets.art.sprite_placement import SPRITES_PER_MONSTER, SQUASH_STEPS
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import ALL_TILES, DEATH_FRAMES, DEFAULT_ZOOM, MAZE_HEIGHT, MAZE_WIDTH, PARALLAX
from mugen_story.hub_datasets.game.state import POSES, get_poses
from mugen_story.models.scene_tokenizer.scene_schema import (
    CELL_SIZE,
    COLUMN_COUNT,
    FADE_COUNT,
    FRAME_SIZE,
    PLAYER_LEFT,
    ROW_COUNT,
    Y_COUNT,
    Scene,
    select_visible_monsters,
)

# Maps a maze character to its tile id.
TILE_IDS = np.array([max(ALL_TILES.find(character), 0) for character in range(256)])
_FRAME_CENTER = (FRAME_SIZE - 1) // 2


class SpriteStates(NamedTuple):
    """Integer arrays with one entry per frame. Positions are in pixels from the level's bottom left corner.

    Args:
        x: The player's horizontal position.
        y: The player's vertical position.
        sprite_id: The player's pose and facing direction.
        shield: 1 while the player's shield is active, otherwise 0.
        fade: The step of the player's death animation, or 0.
        monsters: `(frames, monster_count, 3)`: sprite id, x and y.
    """

    x: np.ndarray
    y: np.ndarray
    sprite_id: np.ndarray
    shield: np.ndarray
    fade: np.ndarray
    monsters: np.ndarray


def compute_sprite_states(episode: Episode, frame_indices: np.ndarray) -> SpriteStates:
    """Compute the positions and sprite ids of the player and the monsters.

    Args:
        episode: The game state, at the default zoom.
        frame_indices: `(frames,)`, indices of game frames.

    Returns:
        The states at those frames.
    """
    if episode.zoom != DEFAULT_ZOOM:
        raise MugenStoryError(f"Scene models require clips with a zoom of {DEFAULT_ZOOM}, got {episode.zoom}.")
    frames, monsters = episode.frames[frame_indices], episode.monsters[frame_indices]
    fade = (DEATH_FRAMES + 1 - frames["killed_animation_frame_cnt"]).clip(0, FADE_COUNT - 1) * frames["is_killed"]
    walk_pose = monsters["time"] // monsters["anim_freq"] % 2
    living_pose = np.where(monsters["is_jumping"], monsters["vy"] != 0, walk_pose)
    dying_pose = 2 + monsters["monster_dying_frame_cnt"].clip(0, SQUASH_STEPS - 1)
    pose = np.where(monsters["is_dead"], dying_pose, living_pose)
    monster_sprite_ids = 1 + SPRITES_PER_MONSTER * (2 * monsters["theme"] + (monsters["vx"] > 0)) + pose
    monster_x, monster_y = np.rint(CELL_SIZE * monsters["x"]), np.ceil(CELL_SIZE * monsters["y"])
    return SpriteStates(
        x=(PLAYER_LEFT - np.floor(_compute_level_offset(frames) - 0.1)).astype(int),
        y=np.ceil(CELL_SIZE * frames["y"]).astype(int).clip(max=Y_COUNT - 1),
        sprite_id=get_poses(frames) + len(POSES) * (frames["vx"] < 0),
        shield=frames["power_up_mode"].astype(int),
        fade=fade.astype(int),
        monsters=np.stack([monster_sprite_ids, monster_x, monster_y], 2).astype(int),
    )


def get_tile_ids(episode: Episode, frame_index: int) -> np.ndarray:
    """Read the level's tiles, without the items that have been collected.

    Args:
        episode: The game state.
        frame_index: The index of a game frame.

    Returns:
        Integer `(MAZE_WIDTH, ROW_COUNT)`.
    """
    tiles = TILE_IDS[episode.maze.T]
    collected_cells = episode.eaten[: episode.frames["eaten"][frame_index]]
    tiles[tuple(collected_cells.T)] = 0
    return tiles[:, :ROW_COUNT]


def create_scene_labels(episode: Episode, frame_indices: np.ndarray, backdrop_width: int) -> Scene:
    """Compute the scenes that a scene tokenizer should predict.

    Args:
        episode: The game state, at the default zoom.
        frame_indices: `(frames,)`, indices of game frames.
        backdrop_width: The period of the backdrop, in pixels.

    Returns:
        A `Scene` of integer tensors with the leading axis `frames`.
    """
    frame_count = len(frame_indices)
    sprites = compute_sprite_states(episode, frame_indices)
    level_offset = _compute_level_offset(episode.frames[frame_indices])

    first_column, phase = np.divmod(sprites.x - PLAYER_LEFT, CELL_SIZE)
    levels = np.zeros((frame_count, MAZE_WIDTH + COLUMN_COUNT, ROW_COUNT), int)  # columns beyond either end are empty
    levels[:, :MAZE_WIDTH] = [get_tile_ids(episode, frame_index) for frame_index in frame_indices]
    visible_columns = first_column[:, None] + np.arange(COLUMN_COUNT)
    tiles = levels[np.arange(frame_count)[:, None], visible_columns].transpose(0, 2, 1)

    backdrop_center = _FRAME_CENTER + PARALLAX * (level_offset + CELL_SIZE * MAZE_HEIGHT / 2)
    backdrop = -np.floor(backdrop_center - FRAME_SIZE * DEFAULT_ZOOM / 2).astype(int)

    monster_sprite_ids, _, monster_y = torch.from_numpy(sprites.monsters).unbind(2)
    monster_lefts = np.floor(CELL_SIZE * episode.monsters["x"][frame_indices] + level_offset[:, None]).astype(int)
    return Scene(
        theme=torch.from_numpy(np.full(frame_count, episode.theme)),
        backdrop=torch.from_numpy(backdrop % backdrop_width),
        phase=torch.from_numpy(phase),
        y=torch.from_numpy(sprites.y),
        sprite_id=torch.from_numpy(sprites.sprite_id),
        shield=torch.from_numpy(sprites.shield),
        fade=torch.from_numpy(sprites.fade),
        monsters=select_visible_monsters(monster_sprite_ids, torch.from_numpy(monster_lefts), monster_y),
        tiles=torch.from_numpy(tiles),
    )


def create_effect_labels(episode: Episode) -> np.ndarray:
    """Label the onsets of sound effects.

    Args:
        episode: The game state.

    Returns:
        Integer `(len(episode),)`: 1 plus the index in `EFFECTS` of the effect that starts at each frame, or 0.
    """
    effect_ids = np.zeros(len(episode), int)
    for event in find_sound_events(episode):
        effect_ids[event.start] = 1 + list(EFFECTS).index(event.kind)
    return effect_ids


def _compute_level_offset(frames: np.ndarray) -> np.ndarray:
    """Return the x coordinate of the level's left edge in each frame, in pixels."""
    return -frames["x"] * CELL_SIZE + _FRAME_CENTER - 0.5 * CELL_SIZE
