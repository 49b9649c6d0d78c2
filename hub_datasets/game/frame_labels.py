"""Per-frame classification targets of the event reader, at any frame rate."""

import numpy as np

from .annotated_episode import AnnotatedEpisode
from .events import INTERACTIONS, Event, find_sound_triggers
from .rules import MAZE_HEIGHT, MONSTERS, RUN_SPEED
from .state import POSES, get_poses
from .story_segmentation import find_action_segments, get_action_name

ACTIONS = ("stand", "walk", "jump", "climb", "hang", "die")
HORIZONTAL_DIRECTIONS, VERTICAL_DIRECTIONS = (None, "left", "right"), (None, "up", "down")
POINT_EVENTS = (*INTERACTIONS, "over", "takeoff")
MONSTER_EVENTS = ("stomp", "killed", "over")
# A point event's class is 0 if it is absent. Otherwise it is 1 + the index of the bin that it falls in, among this many
# equal bins between the previous sampled frame and the current one.
SUBFRAME_BINS = 3
_SPEED_BINS_PER_DIRECTION = 4
MIN_MOVEMENT_FRAMES = 3
# The number of classes of each label. The last five are auxiliary targets that inference does not use: they train the
# network to locate Mugen and the nearest monster, and to estimate the camera's motion.
CLASS_COUNTS = {
    "action": len(ACTIONS),
    "horizontal": len(HORIZONTAL_DIRECTIONS),
    "vertical": len(VERTICAL_DIRECTIONS),
    **dict.fromkeys(POINT_EVENTS, 1 + SUBFRAME_BINS),
    "monster": 1 + len(MONSTERS),
    "mugens": 3,  # Zero, one, or several Mugens are visible.
    "pose": len(POSES),
    "height": 2 * MAZE_HEIGHT,
    "monster_across": 10,
    "monster_below": 12,
    "speed": 2 * _SPEED_BINS_PER_DIRECTION + 1,
}
IGNORE_INDEX = -100


def find_point_events(episode: AnnotatedEpisode) -> list[Event]:
    """Find the events that take one frame.

    Args:
        episode: A level or clip.

    Returns:
        Interactions, "takeoff" events, and an "over" event where Mugen is directly above a monster during a jump. They
        are sorted by start frame, and exclude frame 0.
    """
    point_events = [event for event in episode.events if event.kind in INTERACTIONS]
    takeoff_frames = np.flatnonzero(find_sound_triggers(episode.frames)["jump"]).tolist()
    point_events += [Event("takeoff", frame_index, frame_index + 1) for frame_index in takeoff_frames]
    for jump in (event for event in episode.events if event.kind == "jump"):
        mugen, monsters = episode.frames[jump.start : jump.end, None], episode.monsters[jump.start : jump.end]
        distances = np.abs(monsters["x"] - mugen["x"]) + np.abs(np.rint(monsters["y"]) - np.rint(mugen["y"][0])) / 4
        for name in dict.fromkeys(jump.monsters):
            species_distances = np.where(monsters["theme"] == MONSTERS.index(name), distances, np.inf)
            frame_index = jump.start + int(species_distances.min(1).argmin())
            point_events.append(Event("over", frame_index, frame_index + 1, monsters=(name,)))
    return sorted((event for event in point_events if event.start), key=lambda event: event.start)


def label_frames(episode: AnnotatedEpisode, frame_indices: np.ndarray) -> np.ndarray:
    """Compute the class labels of sampled frames.

    Args:
        episode: A level or clip.
        frame_indices: Increasing integer frame indices of shape `(frame_count,)`.

    Returns:
        int64 labels of shape `(frame_count, len(CLASS_COUNTS))`, with `IGNORE_INDEX` where a label is undefined.
    """
    labels = {name: np.full(len(frame_indices), 0 if name in POINT_EVENTS else IGNORE_INDEX) for name in CLASS_COUNTS}
    for movement in (segment.movement for segment in find_action_segments(episode, MIN_MOVEMENT_FRAMES)):
        is_active = (frame_indices >= movement.start) & (frame_indices < movement.end)
        is_alive = movement.kind != "die"
        labels["action"][is_active] = ACTIONS.index(get_action_name(movement))
        labels["horizontal"][is_active] = HORIZONTAL_DIRECTIONS.index(movement.horizontal) * is_alive
        labels["vertical"][is_active] = VERTICAL_DIRECTIONS.index(movement.vertical) * is_alive

    frames, monsters = episode.frames[frame_indices], episode.monsters[frame_indices]
    offset_x, offset_y = monsters["x"] - frames["x"][:, None], frames["y"][:, None] - monsters["y"]
    is_near = (np.abs(offset_x) < 1.5) & (offset_y > -2) & (offset_y < 4)
    distances = np.where(is_near, np.abs(offset_x) + np.abs(offset_y) / 2, np.inf)
    # Column 0 is a sentinel, which argmin selects when no monster is near.
    nearest = np.c_[np.full(len(frame_indices), 99), distances].argmin(1)
    for name, classes, default_class in (
        ("monster", monsters["theme"] + 1, 0),
        ("monster_across", np.rint(3 * offset_x + 4.5), IGNORE_INDEX),
        ("monster_below", np.floor(2 * offset_y + 4), IGNORE_INDEX),
    ):
        candidates = np.c_[np.full(len(frame_indices), default_class), classes]
        labels[name] = candidates[np.arange(len(frame_indices)), nearest].astype(int)
    for event in sorted(find_point_events(episode), key=lambda event: event.kind != "over"):
        if (index := int(np.searchsorted(frame_indices, event.start))) < len(frame_indices):
            previous_frame, current_frame = frame_indices[index - 1], frame_indices[index]
            fraction = (event.start - previous_frame - 0.5) / (current_frame - previous_frame)
            labels[event.kind][index] = labels[event.kind][index] or 1 + int(SUBFRAME_BINS * fraction)
            if event.monsters:
                labels["monster"][index - 1 : index + 1] = 1 + MONSTERS.index(event.monsters[0])

    speeds = (np.diff(frames["x"]) / np.diff(frame_indices) / RUN_SPEED).clip(-1, 1)
    labels["speed"][1:] = np.rint((speeds + 1) * _SPEED_BINS_PER_DIRECTION)
    labels["pose"], labels["height"] = get_poses(frames), np.rint(2 * frames["y"]).astype(int)
    labels["mugens"] = np.where(frames["is_killed"], IGNORE_INDEX, 1)  # Mugen fades out after a death.
    return np.stack(list(labels.values()), 1)
