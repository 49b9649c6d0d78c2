"""Art packs: the built-in pack, the official pack, or a custom directory that overrides parts of the built-in one."""

import hashlib
import io
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from PIL import Image, ImageOps

from mugen_story.errors import MugenStoryError
from mugen_story.file_names import list_paths
from mugen_story.files import PathLike
from mugen_story.limits import MAX_CLIP_FILE_BYTES, MAX_IMAGE_SIZE, check_file

from .official import ASSETS_ENV_VAR, get_assets_directory, read_official_asset

BUILTIN_DIRECTORY = Path(__file__).with_name("builtin")
_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".flac", ".wav", ".ogg", ".mp3")


@cache
def _list_builtin_files() -> dict[str, Path]:
    return {f"{path.parent.name}/{path.stem}": path for path in list_paths(BUILTIN_DIRECTORY, "*/*")}


@dataclass(frozen=True)
class ArtPack:
    """A set of image and audio assets, with names such as "mugen/stand". It is hashable, and is used as a cache key.

    Args:
        name: "builtin", "official" or "custom".
        directory: The directory of a custom pack.
        official_directory: A local copy of the official assets, or None to download them.
        custom_files: `(asset name, path)` of each file of a custom pack.
        digest: SHA-256 of the custom files, or "" for the other packs.
    """

    name: str
    directory: Path | None = None
    official_directory: Path | None = None
    custom_files: tuple[tuple[str, Path], ...] = ()
    digest: str = ""

    def read(self, name: str) -> bytes:
        """Read an asset.

        Args:
            name: Asset name, without a file extension.

        Returns:
            The file's content.
        """
        if self.name == "official":
            return read_official_asset(name, self.official_directory)
        return self.get_path(name).read_bytes()

    def get_path(self, name: str) -> Path:
        """Locate a custom or built-in asset.

        Args:
            name: Asset name, without a file extension.

        Returns:
            The custom file if there is one, or else the built-in file.
        """
        return dict(self.custom_files).get(name) or _list_builtin_files()[name]

    def load_image(self, name: str) -> Image.Image:
        """Decode an image asset.

        Args:
            name: Asset name, without a file extension.

        Returns:
            An RGB image for a background, or else an RGBA image.
        """
        content = self.read(name)
        try:
            image = Image.open(io.BytesIO(content), formats=("PNG", "JPEG", "WEBP"))
            if max(image.size) > MAX_IMAGE_SIZE:
                raise Image.DecompressionBombError
            return ImageOps.exif_transpose(image).convert("RGB" if name.startswith("backgrounds") else "RGBA")
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError):
            raise MugenStoryError(
                f"{self.get_path(name)} is not a readable PNG, JPEG or WebP image "
                f"of at most {MAX_IMAGE_SIZE} px per side. Save it again."
            ) from None


Art = PathLike | ArtPack


def load_art_pack(art: Art) -> ArtPack:
    """Resolve an `art` argument.

    Args:
        art: "builtin", "official", the path of an art directory, or an `ArtPack`, which is returned unchanged.

    Returns:
        The pack.

    Raises:
        MugenStoryError: If `art` is unknown, or its directory is incomplete.
    """
    if isinstance(art, ArtPack):
        return art
    if art == "builtin":
        return ArtPack("builtin")
    if art == "official":
        return ArtPack("official", official_directory=get_assets_directory())
    if not Path(art).is_dir():
        raise MugenStoryError(f"Unknown art {str(art)!r}. Choose builtin or official, or pass an art directory.")
    return _load_custom_pack(Path(art).absolute())


def _load_custom_pack(directory: Path) -> ArtPack:
    """Load a custom pack. Each subdirectory of `directory` replaces the built-in one, and must be complete."""
    groups = {name.partition("/")[0] for name in _list_builtin_files()}
    replaced_groups = groups & {path.name.lower() for path in directory.iterdir() if path.is_dir()}
    if not replaced_groups:
        raise MugenStoryError(
            f"{directory} has none of the subdirectories {', '.join(sorted(groups))}. "
            "Start from `mugen-story data art`. "
            f"For the official files, choose official art and set {ASSETS_ENV_VAR}."
        )
    required_files = {
        name: path for name, path in _list_builtin_files().items() if name.partition("/")[0] in replaced_groups
    }
    custom_files: dict[str, Path] = {}
    for path in sorted(directory.glob("*/*")):
        name = f"{path.parent.name}/{path.stem}".lower()
        if name not in required_files or path.suffix.lower() not in _SUFFIXES:
            continue
        if name in custom_files:
            raise MugenStoryError(f"Both {custom_files[name]} and {path.name} match the asset {name}. Remove one.")
        custom_files[name] = path
    if missing := [name + path.suffix for name, path in required_files.items() if name not in custom_files]:
        raise MugenStoryError(
            f"The art directory {directory} is missing {', '.join(missing)}. "
            "Add these files, or remove their subdirectory to use the built-in one."
        )
    digest = hashlib.sha256()
    for name in required_files:
        check_file(custom_files[name], "an image or audio file", MAX_CLIP_FILE_BYTES)
        digest.update(name.encode() + custom_files[name].read_bytes())
    return ArtPack("custom", directory, custom_files=tuple(custom_files.items()), digest=digest.hexdigest())
