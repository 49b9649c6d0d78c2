"""Game constants: tiles, monsters, actions and timing."""

from typing import NamedTuple

import numpy as np

# Recorded in dataset manifests. Increase it only when a seed starts to produce different data.
ENGINE_VERSION = "0.1.0"

FPS = 30
CLIP_FRAMES = 96
MAZE_WIDTH, MAZE_HEIGHT = 64, 13
DEFAULT_ZOOM = 5.5
PARALLAX = 0.4  # The background's scroll speed relative to the maze.
THEMES = ("snow", "space")

# Each tile is the ASCII code of its character in the official JSON.
AIR, SURFACE, WALL, CLIFF_LEFT, CLIFF_RIGHT, LADDER, CRATE, COIN, GEM, LAVA_TOP, LAVA = b".SAab=#12^|"
SOLID_TILES = b"SAab"
CRATE_TILES = b"#$&%"
ALL_TILES = b".=12^|" + SOLID_TILES + CRATE_TILES
IS_SOLID = np.isin(np.arange(256), list(SOLID_TILES))
IS_CRATE = np.isin(np.arange(256), list(CRATE_TILES))

# Speeds are in cells per frame, and durations in frames.
GRAVITY = np.float32(0.08)
JUMP_SPEED = np.float32(0.9)
RUN_SPEED = np.float32(0.2)
TIMEOUT = 600
DEATH_FRAMES = 30
FINISH_FRAMES = 20

ACTIONS = ("none", "right", "left", "jump", "right-jump", "left-jump", "down")
ACTION_DX = np.array([0, 1, -1, 0, 1, -1, 0], np.int8)
ACTION_DY = np.array([0, 0, 0, 1, 1, 1, -1], np.int8)


class Species(NamedTuple):
    """The properties of one monster species.

    Args:
        name: Name in captions and art packs.
        official_name: Name in the official JSON.
        gait: "ground" (stationary), "walking" or "flying".
        speed: Maximum speed, relative to a slime's.
        stompable: Whether Mugen kills the monster by landing on it.
        frames_per_pose: Duration of each of the two animation poses.
        hop_speed: Initial vertical speed of a hop in cells per frame, or 0 if the monster does not hop.
        max_pause_frames: Exclusive upper bound of the random pause after a hop.
    """

    name: str
    official_name: str
    gait: str
    speed: float = 1.0
    stompable: bool = False
    frames_per_pose: int = 5
    hop_speed: float = 0.0
    max_pause_frames: int = 0


# A monster's `theme` in the official JSON is its index in this table.
SPECIES = (
    Species("gear", "sawHalf", "ground", frames_per_pose=1),
    Species("barnacle", "barnacle", "ground", frames_per_pose=10),
    Species("face", "slimeBlock", "walking", stompable=True),
    Species("slime", "slimeBlue", "walking"),
    Species("mouse", "mouse", "walking", speed=2.0),
    Species("snail", "snail", "walking", speed=0.4, stompable=True),
    Species("ladybug", "ladybug", "walking", speed=1.8, hop_speed=0.08, max_pause_frames=15),
    Species("worm", "wormPink", "walking", speed=0.6, stompable=True),
    Species("frog", "frog", "walking", speed=2.0, hop_speed=0.2, max_pause_frames=60),
    Species("bee", "bee", "flying", frames_per_pose=1),
)
MONSTERS = tuple(species.name for species in SPECIES)
# The columns of SPECIES as arrays, for compiled code.
IS_WALKING = np.array([species.gait == "walking" for species in SPECIES])
IS_FLYING = np.array([species.gait == "flying" for species in SPECIES])
IS_STOMPABLE = np.array([species.stompable for species in SPECIES])
MAX_SPEED = np.array([float(np.float32(0.05)) * species.speed for species in SPECIES], np.float32)
HOP_SPEED = np.array([species.hop_speed for species in SPECIES], np.float32)
MAX_PAUSE_FRAMES = np.array([species.max_pause_frames for species in SPECIES])
FRAMES_PER_POSE = np.array([species.frames_per_pose for species in SPECIES])
