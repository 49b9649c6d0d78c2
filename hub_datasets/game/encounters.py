"""Detection of encounters between Mugen and individual monsters."""

from typing import NamedTuple

import numpy as np

from .annotated_episode import AnnotatedEpisode
from .frame_labels import MONSTER_EVENTS, find_point_events
from .rules import MONSTERS

# A monster is near if it is closer than this on both axes, in cells.
_NEAR_DISTANCE_X, _NEAR_DISTANCE_Y = 2.5, 2.2


class Encounter(NamedTuple):
    """An encounter with one monster.

    Args:
        kind: "stomp", "killed", "over" (jumped over), or "near" for a monster that Mugen only approaches.
        frame_index: Frame of the event, or of the closest approach.
        monster_index: Index along the second axis of `episode.monsters`.
    """

    kind: str
    frame_index: int
    monster_index: int


def find_encounters(episode: AnnotatedEpisode) -> list[Encounter]:
    """Find all encounters in an episode.

    Args:
        episode: A level or clip.

    Returns:
        The "stomp", "killed" and "over" encounters in frame order, then one "near" encounter for each other living
        monster that comes close to Mugen.
    """
    frames, monsters = episode.frames[:, None], episode.monsters
    distance_x, distance_y = np.abs(monsters["x"] - frames["x"]), np.abs(monsters["y"] - frames["y"])
    encounters = []
    for event in find_point_events(episode):
        if event.kind in MONSTER_EVENTS and event.monsters:
            is_same_species = monsters["theme"][event.start] == MONSTERS.index(event.monsters[0])
            distances = np.where(is_same_species, distance_x[event.start] + distance_y[event.start] / 4, np.inf)
            encounters.append(Encounter(event.kind, event.start, int(distances.argmin())))

    is_near = (distance_x < _NEAR_DISTANCE_X) & (distance_y < _NEAR_DISTANCE_Y) & (monsters["is_dead"] == 0)
    distances = np.where(is_near, distance_x + distance_y, np.inf)
    encountered_indices = {encounter.monster_index for encounter in encounters}
    for monster_index in np.flatnonzero(is_near.any(0)).tolist():
        if monster_index not in encountered_indices:
            closest_frame = int(distances[:, monster_index].argmin())
            encounters.append(Encounter("near", max(closest_frame, 1), monster_index))
    return encounters
