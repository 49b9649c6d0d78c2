"""Sample directories: `<id>.<sample_index>.mp4`, `.wav` or `.txt` files, or StoryBench's `<id>.npz`."""

import json
import re
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np

from mugen_story.errors import MugenStoryError, check_count, check_version, wrap_parse_errors
from mugen_story.file_names import list_paths
from mugen_story.files import check_empty_directory, lock_directory, write_json
from mugen_story.hub_datasets.tables import read_text
from mugen_story.limits import MAX_VIDEO_BYTES
from mugen_story.media import read_audio
from mugen_story.video_files import read_video

from .fingerprints import find_differing_keys

METADATA_FILE_NAME = "samples.json"
FINGERPRINTS_KEY = "fingerprints"  # in the settings: the components of the pipeline that generated the samples
VERSION = 1
SUFFIXES = {"video": (".mp4", ".mkv", ".webm", ".mov", ".npy", ".npz"), "audio": (".wav", ".flac"), "text": (".txt",)}
MAX_SAMPLE_FRAMES = 5000
MAX_SAMPLE_SECONDS = 600  # of audio


def get_display_name(path: Any) -> str:
    """Derive a system's name in a report from its location.

    Args:
        path: A directory or Hub id.

    Returns:
        The last path component, prefixed with its parent if it is StoryBench's `raw` directory.
    """
    directory = Path(str(path)).absolute()
    return f"{directory.parent.name}/raw" if directory.name == "raw" else directory.name


def escape_sample_id(id: str) -> str:
    """Convert a row id to a portable file name stem.

    Args:
        id: The row id.

    Returns:
        `id` with a leading dot, `%` and the characters that some file system forbids percent-encoded.
    """
    return re.sub(r'[/\\:*?"<>|%\x00-\x1f]|^\.', lambda match: quote(match[0], safe="").replace(".", "%2E"), id)


def lock_sample_directory(
    directory: Path, settings: dict[str, Any], **extra_metadata: Any
) -> AbstractContextManager[None]:
    """Lock a directory for a sampling run, and write the run's metadata.

    Args:
        directory: A new or empty directory, or one from a run with equal `settings`, which is then resumed.
        settings: JSON-serializable values that determine the samples.
        **extra_metadata: Other entries of the metadata file, such as `fps`.

    Returns:
        A context manager that holds the lock.

    Raises:
        MugenStoryError: If `directory` contains unrelated files, or samples with other `settings`.
    """
    metadata = json.loads(json.dumps({"version": VERSION, "settings": settings, **extra_metadata}))

    def check_directory() -> None:
        if not (directory / METADATA_FILE_NAME).is_file():
            check_empty_directory(directory)
            return
        recorded, expected = read_sample_metadata(directory)["settings"], metadata["settings"]
        if FINGERPRINTS_KEY in expected and FINGERPRINTS_KEY not in recorded:
            raise MugenStoryError(
                f"{directory} does not record the tokenizers that generated its samples, so it cannot be resumed. "
                "To score those samples, pass it in place of the model. Otherwise delete it, or pass a new directory."
            )
        if names := find_differing_keys(*map(_flatten_settings, (recorded, expected))):
            raise MugenStoryError(
                f"{directory} contains the samples of another model, dataset or setting: it differs in "
                f"{', '.join(names)}. Delete it, or pass a new directory."
            )

    def write_metadata() -> None:
        check_directory()
        write_json(directory / METADATA_FILE_NAME, metadata)

    check_directory()  # also before locking, so that no lock file is left in an unrelated directory
    return lock_directory(directory, write_metadata)


def _flatten_settings(settings: dict[str, Any]) -> dict[str, Any]:
    return settings | {FINGERPRINTS_KEY: None} | settings.get(FINGERPRINTS_KEY, {})


def check_sample_settings(directory: Path, **expected: Any) -> dict[str, str] | None:
    """Check that a directory's samples were generated from the inputs that they are scored against.

    Args:
        directory: A sample directory. One without a metadata file is always accepted.
        **expected: JSON values of settings, such as `dataset` and `split`. A value of None is not checked.

    Returns:
        The component fingerprints of the pipeline that generated the samples, or None if they are not recorded.

    Raises:
        MugenStoryError: If a recorded setting differs.
    """
    recorded = read_sample_metadata(directory).get("settings", {})
    for name, value in expected.items():
        if value is not None and recorded.get(name) not in (None, value):
            raise MugenStoryError(
                f"{directory} was generated with {name}={recorded[name]!r:.80}, but is being scored with "
                f"{name}={value!r:.80}. Pass the dataset and options that generated it, or generate new samples."
            )
    return recorded.get(FINGERPRINTS_KEY)


def read_sample_metadata(directory: Path) -> dict[str, Any]:
    """Read the metadata that `lock_sample_directory` wrote.

    Args:
        directory: A sample directory.

    Returns:
        The metadata, or an empty dict if the samples were not written by this package.
    """
    path = directory / METADATA_FILE_NAME
    if not path.is_file():
        return {}
    with wrap_parse_errors(f"{path} is corrupted or was not written by mugen-story. Move it out of the directory."):
        metadata = json.loads(path.read_bytes())
        check_version(directory, metadata["version"], VERSION)
        return metadata | {"settings": dict(metadata["settings"])}


class SampleDirectory:
    """Index of the sample files in a directory and its subdirectories.

    Args:
        directory: The directory to scan.
        ids: The valid row ids.
        modality: "video", "audio" or "text".
        npz_samples: Number of samples in each `.npz` file, concatenated along the width axis. Of separate files,
            only this many sample indices are used, starting from the lowest.

    Attributes:
        files: The path of each sample, as `files[id][sample_index]`.
        sample_indices: The sorted sample indices that occur for any id.
        unmatched_files: Files of `modality` whose names match no id.
    """

    def __init__(self, directory: Path, ids: Sequence[str], modality: str, npz_samples: int | None = None) -> None:
        if not directory.is_dir():
            raise MugenStoryError(
                f"{directory} is not a directory. Pass a directory of <id>.<sample>{SUFFIXES[modality][0]} files."
            )
        if npz_samples is not None:
            check_count("samples", npz_samples, 1, 1000)
        self.directory, self.modality, self.npz_samples = directory, modality, npz_samples
        self.files: dict[str, dict[int, Path]] = defaultdict(dict)
        self.unmatched_files: list[Path] = []
        id_by_stem = {id: id for id in ids} | {escape_sample_id(id): id for id in ids}
        for path in list_paths(directory, "**/[!.]*"):
            if path.suffix.lower() in SUFFIXES[modality] and path.is_file():
                self._add_file(path, id_by_stem)
        self.sample_indices = sorted({index for files in self.files.values() for index in files})[:npz_samples]

    def _add_file(self, path: Path, id_by_stem: dict[str, str]) -> None:
        stem, _, index_text = path.stem.rpartition(".")
        if path.suffix.lower() != ".npz" and index_text.isdecimal() and stem in id_by_stem:
            id, sample_indices = id_by_stem[stem], [int(index_text)]
        elif path.stem in id_by_stem:
            if path.suffix.lower() == ".npz" and not self.npz_samples:
                raise MugenStoryError(f"{path} concatenates its samples horizontally. Pass their number as --samples.")
            id, sample_indices = id_by_stem[path.stem], list(range(self._count_samples(path)))
        else:
            self.unmatched_files.append(path)
            return
        for sample_index in sample_indices:
            if (existing_path := self.files[id].setdefault(sample_index, path)) != path:
                raise MugenStoryError(
                    f"{existing_path} and {path} are both sample {sample_index} of the id {id!r}. Remove one."
                )

    def _count_samples(self, path: Path) -> int:
        return (self.npz_samples or 1) if path.suffix.lower() == ".npz" else 1

    def is_complete(self, id: str) -> bool:
        """Check that a row has a file for each of `sample_indices`.

        Args:
            id: The row id.

        Returns:
            Whether no sample is missing.
        """
        return id in self.files and self.files[id].keys() >= set(self.sample_indices)

    def read(self, id: str, sample_index: int) -> Any:
        """Read one sample.

        Args:
            id: The row id.
            sample_index: One of `sample_indices`.

        Returns:
            A uint8 video of shape `(frame_count, height, width, 3)`, a float32 mono waveform at 22,050 Hz, or a string.
        """
        path = self.files[id][sample_index]
        if self.modality == "text":
            return read_text(path, "a caption", 1 << 20).strip()
        if self.modality == "audio":
            return read_audio(path, MAX_SAMPLE_SECONDS)
        if path.suffix.lower() not in (".npy", ".npz"):
            return read_video(path, MAX_SAMPLE_FRAMES)
        video = to_uint8_video(_read_array(path), str(path))
        sample_count = self._count_samples(path)
        if video.shape[2] % sample_count:
            raise MugenStoryError(
                f"{path} is {video.shape[2]} px wide, which is not divisible by --samples={sample_count}."
            )
        return np.ascontiguousarray(np.split(video, sample_count, 2)[sample_index % sample_count])


def _read_array(path: Path) -> np.ndarray:
    try:
        if path.suffix.lower() == ".npy":
            return np.load(path, mmap_mode="r", allow_pickle=False)
        with np.load(path, allow_pickle=False) as archive:
            if archive.zip.getinfo("video.npy").file_size > MAX_VIDEO_BYTES:
                raise ValueError("its video is over the limit of 8 GB")
            return archive["video"]
    except (ValueError, KeyError, EOFError, TypeError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise MugenStoryError(f"{path} contains no numeric array named `video` ({error}). Save it again.") from None


def to_uint8_video(array: np.ndarray, name: str) -> np.ndarray:
    """Validate a video array, and round it to uint8.

    Args:
        array: Shape `(frame_count, height, width, 3)`. Unless it is uint8, its values must be in [0, 255] with a
            maximum above 2, which rules out arrays in [0, 1].
        name: Name of the array in error messages.

    Returns:
        A uint8 copy.
    """
    if array.ndim != 4 or array.shape[3] != 3 or not array.size or array.dtype.kind not in "uif":
        raise MugenStoryError(f"{name} must be uint8 of shape (T, H, W, 3), got {array.dtype} {array.shape}.")
    if array.dtype != np.uint8 and not (array.min() >= 0 and 2 < array.max() <= 255):
        raise MugenStoryError(
            f"{name} is {array.dtype} from {array.min():g} to {array.max():g}, so its range is unclear. "
            "Save it as uint8, from 0 to 255."
        )
    return np.array(array if array.dtype == np.uint8 else np.rint(array), np.uint8)
