"""Structured dtypes of the per-frame state. Fields have the official JSON's names, and float fields come first."""

import numpy as np

from mugen_story.hub_datasets.compilation import compile_kernel

FRAME_FLOATS = ("x", "y", "vx", "vy", "spring")
MUGEN_COUNTERS = ("time_alive", "killed_animation_frame_cnt", "finished_level_frame_cnt")
MUGEN_FLAGS = (
    "ladder",
    "is_killed",
    "killed_monster",
    "bumped_head",
    "collected_coin",
    "collected_gem",
    "power_up_mode",
)
# `eaten` is the number of coins and gems collected so far: the length of a prefix of `EpisodeState.eaten`.
FRAME_INTEGERS = ("frame_id", "state_time", "eaten", *MUGEN_COUNTERS, *MUGEN_FLAGS)
FRAME_DTYPE = np.dtype(
    [(name, "<f8") for name in FRAME_FLOATS] + [(name, "<i4") for name in FRAME_INTEGERS], align=True
)

MONSTER_FLOATS = ("x", "y", "vx", "vy")
MONSTER_COUNTERS = ("m_id", "theme", "time", "anim_freq", "monster_dying_frame_cnt")
MONSTER_FLAGS = ("is_flying", "is_walking", "is_jumping", "is_dead")
MONSTER_INTEGERS = MONSTER_COUNTERS + MONSTER_FLAGS
MONSTER_DTYPE = np.dtype(
    [(name, "<f8") for name in MONSTER_FLOATS] + [(name, "<i4") for name in MONSTER_INTEGERS], align=True
)

POSES = ("stand", "walk1", "walk2", "jump", "duck", "climb1", "climb2", "hit")
STAND, WALK1, WALK2, JUMP, DUCK, CLIMB1, CLIMB2, HIT = range(len(POSES))
FRAMES_PER_STRIDE = 5

MAX_FRAMES = 20_000
MAX_MONSTERS = 64
MAX_PICKUPS = 128


@compile_kernel()
def get_pose(frame: np.void) -> int:
    """Return Mugen's pose in one frame.

    Args:
        frame: A `FRAME_DTYPE` record.

    Returns:
        Index into `POSES`.
    """
    stride = frame["time_alive"] // FRAMES_PER_STRIDE % 2
    if frame["is_killed"]:
        return HIT
    if frame["ladder"]:
        return CLIMB1 + stride
    if frame["vy"] != 0:
        return JUMP
    if frame["spring"] != 0:
        return DUCK
    return STAND if frame["vx"] == 0 else WALK1 + stride


@compile_kernel(nogil=True)
def get_poses(frames: np.ndarray) -> np.ndarray:
    """Return Mugen's pose in each frame.

    Args:
        frames: `FRAME_DTYPE` records of shape `(frame_count,)`.

    Returns:
        int64 indices into `POSES`, of shape `(frame_count,)`.
    """
    return np.array([get_pose(frame) for frame in frames])


@compile_kernel()
def is_in_second_pose(monster: np.void) -> bool:
    """Return which of its two animation poses a monster shows.

    Args:
        monster: A `MONSTER_DTYPE` record.

    Returns:
        True for the second pose. A hopping monster shows it while airborne, and the others alternate.
    """
    if monster["is_jumping"]:
        return monster["vy"] != 0
    return monster["time"] // monster["anim_freq"] % 2 == 1
