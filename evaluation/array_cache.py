"""The disk cache of features and embeddings."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from huggingface_hub import cached_assets_path

from mugen_story.files import write_bytes
from mugen_story.media import decode_array, encode_array

logger = logging.getLogger(__name__)

_CHECKSUM_SIZE = hashlib.sha256().digest_size


class ArrayCache:
    """A directory of arrays under `HF_HOME`. An entry that is missing, truncated or corrupted is computed again.

    Each file is a `.npy` followed by its SHA-256. If the directory is not writable, results are not stored.

    Args:
        name: Name of the directory.
    """

    def __init__(self, name: str) -> None:
        self.directory: Path | None = None
        self._is_writable = True
        try:
            self.directory = cached_assets_path("mugen-story", name)
        except (OSError, ValueError) as error:
            self._disable_writes(error)

    def get_or_compute(self, key: str, compute: Callable[[], np.ndarray]) -> np.ndarray:
        """Read an array, or compute and store it.

        Args:
            key: A string that identifies the input and the computation.
            compute: Computes the array on a cache miss.

        Returns:
            The array.
        """
        if self.directory is None:
            return compute()
        digest = hashlib.sha256(key.encode()).hexdigest()
        path = self.directory / digest[:2] / f"{digest}.npy"
        with suppress(OSError):
            content = path.read_bytes()
            if hashlib.sha256(content[:-_CHECKSUM_SIZE]).digest() == content[-_CHECKSUM_SIZE:]:
                return decode_array(content)
        array = compute()
        if self._is_writable:
            content = encode_array(array)
            try:
                write_bytes(path, content + hashlib.sha256(content).digest())
            except OSError as error:
                self._disable_writes(error)
        return array

    def _disable_writes(self, error: Exception) -> None:
        self._is_writable = False
        logger.warning("Features are not cached (%s). Set HF_HOME to a writable directory to cache them.", error)
