"""Plan tokens: per-frame fields of the game state, which a generator predicts before the frame's video tokens."""

import numpy as np

from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import MAZE_HEIGHT, MAZE_WIDTH, RUN_SPEED
from mugen_story.hub_datasets.game.state import POSES, get_poses

_MAX_SPEED_BIN = 6
# The camera's speed since the previous frame, Mugen's height in thirds of a cell, and the pose and facing direction.
PLAN_SIZES = [2 * _MAX_SPEED_BIN + 1, 3 * MAZE_HEIGHT, 2 * len(POSES)]
_MAX_CAMERA_DELTA = 24
WINDOW_PLAN_SIZES = [2 * _MAX_CAMERA_DELTA + 1, *PLAN_SIZES[1:]]


def create_clip_plan(episode: Episode, frame_indices: np.ndarray) -> np.ndarray:
    """Label frames with the fields of `PLAN_SIZES`, for a GPT.

    Args:
        episode: The game state.
        frame_indices: `(frames,)`, ascending indices of game frames.

    Returns:
        uint8 `(frames, 3)`.
    """
    frames = episode.frames[frame_indices]
    speeds = np.r_[frames["vx"][0], np.diff(frames["x"]) / np.diff(frame_indices).clip(min=1)]
    speed_bins = np.rint((speeds / RUN_SPEED).clip(-1, 1) * _MAX_SPEED_BIN) + _MAX_SPEED_BIN
    poses = get_poses(frames) + len(POSES) * (frames["vx"] < 0)
    return np.stack([speed_bins, np.rint(3 * frames["y"]), poses], axis=1).astype(np.uint8)


def create_window_plan(episode: Episode, frame_indices: np.ndarray, frame_size: int) -> np.ndarray:
    """Label frames with the fields of `WINDOW_PLAN_SIZES`. MaskGiT's drafts require the camera's movement in pixels.

    Args:
        episode: The game state.
        frame_indices: `(frames,)`, ascending indices of game frames.
        frame_size: The longer edge of a video frame, in pixels.

    Returns:
        uint8 `(frames, 3)`.
    """
    camera_x = np.rint(episode.frames["x"][frame_indices] * frame_size * episode.zoom / MAZE_WIDTH)
    deltas = np.diff(camera_x, prepend=camera_x[0]).clip(-_MAX_CAMERA_DELTA, _MAX_CAMERA_DELTA) + _MAX_CAMERA_DELTA
    return np.c_[deltas, create_clip_plan(episode, frame_indices)[:, 1:]].astype(np.uint8)
