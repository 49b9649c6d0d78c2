"""Determines which entities are on screen, from game state."""

import numpy as np

from mugen_story.hub_datasets.art.sprite_placement import get_default_camera_height
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import COIN, GEM, MAZE_WIDTH, MONSTERS

ENTITIES = (*MONSTERS, "coin", "gem", "mugen")


def locate_visible_entities(episode: Episode) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Locate Mugen, living monsters and uncollected pickups in every frame whose horizontal range contains them.

    Args:
        episode: A level or clip.

    Returns:
        Three arrays of shape `(occurrence_count,)`: indices into `ENTITIES`, and the x and y of each entity's center as
        fractions of the frame size, measured from the top left.
    """
    frames, monsters, view_width = episode.frames, episode.monsters, MAZE_WIDTH / episode.zoom
    pickup_order = np.full(episode.maze.shape, len(episode.eaten))
    pickup_order[episode.eaten[:, 1], episode.eaten[:, 0]] = np.arange(len(episode.eaten))
    rows, columns = np.nonzero((episode.maze == COIN) | (episode.maze == GEM))
    pickup_entities = ENTITIES.index("coin") + (episode.maze[rows, columns] == GEM)
    mugen_x, mugen_y = frames["x"][:, None], frames["y"][:, None]
    # (entity index, x, y, whether it exists) of the monsters, the pickups and Mugen.
    groups = (
        (monsters["theme"], monsters["x"], monsters["y"], monsters["is_dead"] == 0),
        (pickup_entities, columns, rows, pickup_order[rows, columns] >= frames["eaten"][:, None]),
        (ENTITIES.index("mugen"), mugen_x, mugen_y, np.True_),
    )
    # Each array has the shape (frame_count, entity_count).
    broadcast_groups = [np.broadcast_arrays(*group) for group in groups]
    entity_indices, x, y, exists = (np.hstack(arrays) for arrays in zip(*broadcast_groups))
    is_visible = exists & (np.abs(x - mugen_x) < view_width / 2 + 0.5)
    screen_x = 0.5 + (x - mugen_x)[is_visible] / view_width
    screen_y = 0.5 + (get_default_camera_height(episode.zoom) + 0.5 - y[is_visible]) / view_width
    return entity_indices[is_visible], screen_x, screen_y


def find_visible_entities(episode: Episode) -> set[str]:
    """List the entities that appear in an episode.

    Args:
        episode: A level or clip.

    Returns:
        The names from `ENTITIES` that are on screen in at least one frame.
    """
    entity_indices, _, _ = locate_visible_entities(episode)
    return {ENTITIES[index] for index in np.flatnonzero(np.bincount(entity_indices))}
