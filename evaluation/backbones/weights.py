"""Resolution, verification and loading of backbone weights."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
from huggingface_hub import cached_assets_path
from torch import nn

from mugen_story.downloads import read_pinned_file
from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike, write_atomically
from mugen_story.models.conversion.checkpoint_utils import StateDict


@dataclass(frozen=True)
class PinnedWeights:
    """The official weights file of a protocol.

    Args:
        file_name: Name of the published file.
        sha256: Its checksum. If None, the file is never downloaded or recognized as official.
        url: Its download URL, or None if it has none.
    """

    file_name: str
    sha256: str | None
    url: str | None


@dataclass(frozen=True)
class WeightsFile:
    """A local weights file.

    Args:
        path: Location of the file.
        sha256: Its checksum.
        is_official: Whether the checksum is the pinned one.
    """

    path: Path
    sha256: str
    is_official: bool


def resolve_weights(pin: PinnedWeights, weights: PathLike | None) -> WeightsFile:
    """Return the user's weights file, or else the pinned one, which is downloaded if it is missing or corrupted.

    Args:
        pin: The official file.
        weights: Path of a local file, or None for the official one.

    Returns:
        The file and its checksum.

    Raises:
        MugenStoryError: If the file is missing, cannot be downloaded, or was downloaded with the wrong checksum.
    """
    if weights is not None:
        path = Path(weights).expanduser()
        if not path.is_file():
            raise MugenStoryError(f"weights {path} is not a file. Pass the path of {pin.file_name}.")
        checksum = _hash_file(path)
        return WeightsFile(path, checksum, checksum == pin.sha256)
    if pin.url is None or pin.sha256 is None:
        raise MugenStoryError(
            f"{pin.file_name} has no download URL. Pass its path as weights: it is in the MUGEN "
            "authors' checkpoints.zip, under checkpoints/pretrained."
        )
    path = cached_assets_path("mugen-story", "backbones") / pin.file_name
    manual_instructions = f"Save {pin.url} as {path}, or pass the path of a local copy as weights."
    if not (path.is_file() and _hash_file(path) == pin.sha256):
        # An invalid file may be the user's own copy, so it is replaced only after a verified download.
        description = f"{path} is modified or truncated. Its replacement" if path.is_file() else pin.file_name
        with write_atomically(path) as download_path:
            read_pinned_file(pin.url, download_path, pin.sha256, description, manual_instructions)
    return WeightsFile(path, pin.sha256, True)


def _hash_file(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def read_state_dict(path: Path) -> StateDict:
    """Load a state dict with `weights_only=True`.

    Args:
        path: A file written by `torch.save`.

    Returns:
        The tensors by key, on the CPU.

    Raises:
        MugenStoryError: If the file is truncated, or is not a flat dict of tensors.
    """
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    except Exception:  # unpickling an invalid file can raise almost any exception type
        weights = None
    if not isinstance(weights, dict) or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise MugenStoryError(f"{path} is truncated or is not a state dict of tensors. Download it again.")
    return weights


@contextmanager
def wrap_state_dict_errors(path: Path, pin: PinnedWeights) -> Iterator[None]:
    """Convert the key and shape errors of loading a state dict to `MugenStoryError`.

    Args:
        path: The file being loaded.
        pin: The file that the backbone expects.
    """
    try:
        yield
    except (KeyError, RuntimeError, TypeError) as error:
        cause = " ".join(str(error).split())[:160]
        raise MugenStoryError(
            f"{path} contains the weights of a different network ({cause}). Pass {pin.file_name}."
        ) from None


def hash_weights(network: nn.Module) -> str:
    """Hash the tensors of a state dict in sorted key order.

    Args:
        network: The module to hash.

    Returns:
        The SHA-256 in hex.
    """
    digest = hashlib.sha256()
    for _, weight in sorted(network.state_dict().items()):
        digest.update(weight.cpu().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
