"""Rules for the names in directory listings and archives."""

from pathlib import Path, PurePath

METADATA_FILE_NAME = "metadata.jsonl"  # as in the videofolder format of `datasets`
VIDEO_SUFFIXES = frozenset(
    ".3g2 .3gp .asf .avi .flv .gif .m2ts .m4v .mkv .mov .mp4 .mpeg .mpg .mts .ogg .ogv .ts .webm .wmv".split()  # noqa: SIM905
)
IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".ppm", ".tif", ".tiff", ".webp"})
_MACOS_NAMES = frozenset(
    {"__macosx", ".ds_store", ".appledouble", ".fseventsd", ".spotlight-v100", ".temporaryitems", ".trashes", "icon\r"}
)


def is_macos_metadata(path: str | PurePath) -> bool:
    """Return whether macOS created `path` for its own metadata, as with `._clip.mp4`, `.DS_Store` or `__MACOSX/`.

    Args:
        path: A file name, an archive member, or a path relative to the listed directory.

    Returns:
        True if any component of `path` is such a name.
    """
    return any(name.startswith("._") or name.lower() in _MACOS_NAMES for name in PurePath(path).parts)


def list_paths(directory: Path, pattern: str = "*") -> list[Path]:
    """List the paths below `directory` that match a glob pattern, without macOS metadata.

    Args:
        directory: It need not exist.
        pattern: As in `Path.glob`.

    Returns:
        The sorted paths.
    """
    return sorted(path for path in directory.glob(pattern) if not is_macos_metadata(path.relative_to(directory)))
