"""Access to the prepared videos of a story dataset, without reading a whole video for each of its rows."""

import os
from functools import lru_cache
from pathlib import Path

from mugen_story.hub_datasets.shards.reader import check_video_path, locate_file, read_video_file


def get_prepared_video(location: str, entry: dict[str, str]) -> Path:
    """Return a video whose checksum has been verified since it last changed.

    Args:
        location: The dataset's directory or Hub address.
        entry: The video's `path` within the dataset, and its `sha256`.

    Returns:
        Its path in the dataset's directory, or in the Hub cache.
    """
    check_video_path(location, entry["path"])
    path = locate_file(location, entry["path"])
    if not os.path.isfile(path):  # noqa: PTH113, since Path.is_file raises for a long name
        read_video_file(location, entry)  # raises the error for a missing video
    status = path.stat()
    _verify_video(location, entry["path"], entry["sha256"], (status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return path


@lru_cache(maxsize=1 << 16)
def _verify_video(location: str, path: str, sha256: str, version: tuple[int, ...]) -> None:
    read_video_file(location, {"path": path, "sha256": sha256})
