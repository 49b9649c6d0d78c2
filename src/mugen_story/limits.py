"""Size limits that apply to several input formats. docs/limits.md gives the reason for each."""

import os
from pathlib import Path

from mugen_story.errors import MugenStoryError

MAX_NESTING_DEPTH = 32
MAX_DURATION_SECONDS = 3600
MAX_IMAGE_SIZE = 8192  # height or width, in pixels
MAX_CLIP_FILE_BYTES = 64 << 20  # an episode's JSON file, an audio file or an image
MAX_VIDEO_BYTES = 8 << 30  # after decoding


def check_file(path: Path, description: str, max_bytes: int | None = None) -> None:
    """Raise `MugenStoryError` unless an input file exists and is within a size limit.

    Args:
        path: The input file.
        description: The expected file in error messages, such as "a story's YAML file".
        max_bytes: The size limit. Default: none.
    """
    if not os.path.isfile(path):  # noqa: PTH113, since Path.is_file raises for a name that is too long
        raise MugenStoryError(f"There is no file {path}. Pass {description}.")
    if max_bytes and path.stat().st_size > max_bytes:
        raise MugenStoryError(f"{path} is over the limit of {max_bytes >> 20:,} MB. Pass {description} within it.")


def check_video_size(name: object, frame_count: int, height: int, width: int, channels: int = 3) -> None:
    """Raise `MugenStoryError` if a uint8 video would exceed `MAX_VIDEO_BYTES`.

    Args:
        name: The video's name in the error message.
        frame_count: The number of frames.
        height: In pixels.
        width: In pixels.
        channels: The number of bytes per pixel.
    """
    if frame_count * height * width * channels > MAX_VIDEO_BYTES:
        raise MugenStoryError(
            f"{name} has {frame_count:,} frames of {width} by {height} px, over the limit of "
            f"{MAX_VIDEO_BYTES >> 30} GB in memory. Use fewer or smaller frames."
        )
