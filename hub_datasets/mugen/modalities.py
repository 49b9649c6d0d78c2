"""The per-frame modalities of game state, and the selection of the frames that a row contains."""

from collections.abc import Collection
from math import ceil
from numbers import Real
from typing import Literal

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.hub_datasets.shards.dataset import ShardFolder

FRAME_MODALITIES = ("video", "semantic_map", "actions", "boxes")
_MAX_FPS = 60


def resolve_frame_count(frames: int | Literal["auto"] | None, fps: float | None, default: int) -> int | None:
    """Validate a loader's `frames` and `fps`, which are mutually exclusive.

    Args:
        frames: A number of evenly spaced frames, None for all frames, or "auto".
        fps: The requested frame rate, or None.
        default: The value of "auto" without `fps`.

    Returns:
        The number of frames, or None if `fps` or the clip's length determines it.
    """
    if fps is None:
        return default if frames == "auto" else frames
    if isinstance(fps, bool) or not (isinstance(fps, Real) and 0 < float(fps) <= _MAX_FPS):
        raise MugenStoryError(f"fps must be a number above 0 and at most {_MAX_FPS}, got {fps!r}.")
    if frames not in ("auto", None):
        raise MugenStoryError(f"frames={frames!r} and fps={fps!r} both determine the number of frames. Pass only one.")
    return None


def select_frame_indices(length: int, frames: int | None, fps: float | None, source_fps: float = FPS) -> np.ndarray:
    """Select frames by count or by rate, starting at frame 0.

    Args:
        length: Number of source frames.
        frames: Number of evenly spaced frames, or None for all. It is ignored if `fps` is set.
        fps: The output frame rate, or None. Frame `i` is the source frame that is displayed at `i / fps` seconds.
        source_fps: The source's frame rate.

    Returns:
        int64 source indices of shape `(frame_count,)`.
    """
    if fps is None:
        return np.arange(frames or length) * length // (frames or length)
    frame_count = max(ceil(length * fps / source_fps - 1e-6), 1)
    return (np.arange(frame_count) * source_fps / fps + 1e-9).astype(np.int64)


def compute_modality(
    modality: str,
    renderer: Renderer,
    episode: Episode,
    frame_indices: np.ndarray,
    crop: tuple[slice, slice] = np.s_[:, :],
) -> np.ndarray:
    """Compute one modality for selected frames.

    Args:
        modality: One of `FRAME_MODALITIES`.
        renderer: The render options.
        episode: A level or clip.
        frame_indices: Integer array of shape `(frame_count,)`.
        crop: The rows and columns of each frame to keep.

    Returns:
        uint8 frames or labels, int64 actions of shape `(frame_count,)`, or the output of `Renderer.find_boxes`.
    """
    if modality == "actions":
        return _get_actions(episode, "This row")[frame_indices].astype(np.int64)
    if modality == "boxes":
        return renderer.find_boxes(episode, frame_indices, crop)
    frames = renderer.render_frames(episode, frame_indices, labels=modality == "semantic_map")
    return np.ascontiguousarray(frames[:, *crop])


def check_stored_actions(dataset: ShardFolder, modalities: Collection[str] | None) -> None:
    """Raise `MugenStoryError` if `modalities` has "actions" and the dataset does not store them.

    Args:
        dataset: A dataset of clips, levels or stories. Only its first row is read.
        modalities: A loader's argument.
    """
    if "actions" not in (modalities or ()):
        return
    if dataset.manifest.source != "engine":
        raise MugenStoryError(
            f"{dataset.location} has no actions, because it was imported, and only this engine records them. "
            "Remove 'actions' from modalities, or generate a dataset with `data play` or `data stories`."
        )
    first_sample = next(dataset.read(dataset.manifest.shards[0]))
    _get_actions(Episode.from_bytes(first_sample["state"]), dataset.location)


def _get_actions(episode: Episode, subject: str) -> np.ndarray:
    if episode.actions is None:
        raise MugenStoryError(
            f"{subject} has no actions, because mugen-story 0.2.0 and earlier did not store them. Generate the dataset "
            "again in a new directory: the same seed and players give the same rows, with actions."
        )
    return episode.actions
