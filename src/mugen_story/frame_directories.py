"""Videos stored as a directory with one image file per frame."""

import os
import re
from pathlib import Path

from mugen_story.file_names import IMAGE_SUFFIXES, is_macos_metadata


def list_frame_files(directory: Path) -> list[Path]:
    """List the images directly in `directory` in natural order, so that `2.png` precedes `10.png`.

    Args:
        directory: An existing directory.

    Returns:
        The image paths, or an empty list if there are none.
    """
    with os.scandir(directory) as entries:
        names = [entry.name for entry in entries if is_frame_name(entry.name) and not entry.is_dir()]
    return [directory / name for name in sorted(names, key=_compute_sort_key)]


def is_frame_name(name: str) -> bool:
    """Return whether a directory entry counts as a frame.

    Args:
        name: A file name.

    Returns:
        True if `name` has an image suffix and is not macOS metadata.
    """
    return Path(name).suffix.lower() in IMAGE_SUFFIXES and not is_macos_metadata(name)


def _compute_sort_key(name: str) -> tuple[list[int | str], str]:
    tokens = re.split(r"([0-9]+)", Path(name).stem.casefold())
    return [int(token) if index % 2 else token for index, token in enumerate(tokens)], name
