"""The MUGEN authors' images and audio, read from a local directory or downloaded once, and verified by checksum."""

import csv
import os
from functools import cache
from pathlib import Path

from mugen_story.downloads import FileUnavailableError, read_pinned_file

ASSETS_ENV_VAR = "MUGEN_STORY_ASSETS"
HOST = "https://raw.githubusercontent.com"
_IMAGES_PATH = "mugen-org/MUGEN_baseline/783b5666186cae9e0517209925f0021db4026c19/lib/data/coinrun/assets"
_AUDIO_PATH = "mugen-org/MUGEN_coinrun/f86cd61de29bd0d8a4ba0400930c6a36d107ceeb/coinrun/assets"


@cache
def _load_asset_table() -> dict[str, dict[str, str]]:
    with Path(__file__).with_name("official.tsv").open() as file:
        return {row["name"]: row for row in csv.DictReader(file, delimiter="\t")}


def get_assets_directory() -> Path | None:
    """Return the absolute path in the environment variable `MUGEN_STORY_ASSETS`, or None if it is unset or empty."""
    directory = os.environ.get(ASSETS_ENV_VAR)
    return Path(directory).expanduser().absolute() if directory else None


def read_official_asset(name: str, directory: Path | None) -> bytes:
    """Read an official asset.

    Args:
        name: The name of the corresponding built-in asset, such as "mugen/stand".
        directory: A local copy of the official `assets/` directory, or None to use the download cache.

    Returns:
        The file's content.

    Raises:
        MugenStoryError: If the file is unavailable or has the wrong checksum.
    """
    from huggingface_hub import cached_assets_path

    entry = _load_asset_table()[name]
    path, checksum = entry["path"], entry["checksum"]
    url = f"{HOST}/{_AUDIO_PATH if path.endswith('.wav') else _IMAGES_PATH}/{path}"
    local_path = (directory or cached_assets_path("mugen-story", "official")) / path
    instructions = f"Save {url} as {local_path}, or set {ASSETS_ENV_VAR} to a directory that contains {path}."
    if directory and not local_path.is_file():
        raise FileUnavailableError(f"The official file {path} is not in {directory}. {instructions}")
    return read_pinned_file(url, local_path, checksum, f"The official file {path}", instructions)
