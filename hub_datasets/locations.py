"""Maps digests to local directories, so that the schema of a dataset, which may be published, holds no local path."""

from contextlib import suppress
from pathlib import Path

from huggingface_hub import cached_assets_path

from mugen_story.errors import MugenStoryError
from mugen_story.files import write_bytes

_REFERENCE_PREFIX = "sha256-"


def register_location(digest: str, directory: str) -> str:
    """Record a directory in this machine's Hugging Face cache.

    Args:
        digest: The SHA-256 of the directory's content.
        directory: Its absolute path.

    Returns:
        The reference to pass to `resolve_location`.
    """
    reference = _REFERENCE_PREFIX + digest
    with suppress(OSError, MugenStoryError):  # with a read-only cache, only saved rows are affected
        write_bytes(_get_entry_path(reference), directory.encode(errors="surrogateescape"))
    return reference


def resolve_location(reference: str) -> str:
    """Look up the directory of a reference.

    Args:
        reference: The result of `register_location`. Any other string, such as a Hub location, is returned unchanged.

    Returns:
        The directory that was last registered with this digest.

    Raises:
        MugenStoryError: If no such directory exists on this machine.
    """
    if not reference.startswith(_REFERENCE_PREFIX):
        return reference
    with suppress(OSError):
        directory = _get_entry_path(reference).read_bytes().decode(errors="surrogateescape")
        if Path(directory).is_dir():
            return directory
    raise MugenStoryError(
        "These rows reference videos or art in a directory that was moved, or is on another machine. "
        "Call `load_mugen` or `load_storybench` once on the original dataset, with the same `art`, to register it."
    )


def _get_entry_path(reference: str) -> Path:
    return cached_assets_path("mugen-story", "locations") / Path(reference).name
