"""Finding source videos by name, and transcoding each in one pass to a prompt-size and a full-size variant."""

import hashlib
import json
import os
import unicodedata
from collections import defaultdict
from collections.abc import Generator, Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import av

from mugen_story.errors import MugenStoryError
from mugen_story.file_names import VIDEO_SUFFIXES, is_macos_metadata
from mugen_story.files import write_json
from mugen_story.frame_directories import is_frame_name, list_frame_files
from mugen_story.video_files import VideoWriter
from mugen_story.video_reader import VideoReader

from .records import FPS, PROMPT_SIZE

VARIANTS = ("prompt", "full")
_FULL_SIZE_QUANTIZER = 8
_MAX_PADDING_FRAMES = 2  # decoders disagree by this much on where a video ends


def _normalize_name(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()


def _strip_video_suffix(name: str) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot and (not suffix or f".{suffix.lower()}" in VIDEO_SUFFIXES) else name


class VideoTiming(NamedTuple):
    """The timing of a source video.

    Args:
        fps: The average frame rate.
        seconds: The duration.
    """

    fps: float
    seconds: float


class VideoIndex:
    """An index, by name, of the video files and the directories of frames below a directory.

    Args:
        directory: The root directory.
        directory_fps: The frame rate of directories of frames. Without it, opening one is an error.
    """

    def __init__(self, directory: Path, directory_fps: float | None = None) -> None:
        if not directory.is_dir():
            raise MugenStoryError(f"The video directory {directory} does not exist. Check --videos.")
        self.directory, self.directory_fps = directory, directory_fps
        self._frame_directories: dict[str, list[Path]] = defaultdict(list)
        self._by_name: dict[str, list[Path]] = defaultdict(list)
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._timings: dict[str, VideoTiming | None] = {}
        visited = set()
        for parent, subdirectories, names in os.walk(directory, followlinks=True):
            if (real_path := os.path.realpath(parent)) in visited:  # a symlink cycle
                subdirectories.clear()
                continue
            visited.add(real_path)
            subdirectories[:] = sorted(name for name in subdirectories if not is_macos_metadata(name))
            if any(map(is_frame_name, names)):
                self._frame_directories[_normalize_name(Path(parent).absolute().name)].append(Path(parent))
            for name in sorted(name for name in names if not (is_macos_metadata(name) or is_frame_name(name))):
                self._by_name[_normalize_name(name)].append(Path(parent, name))
                if _strip_video_suffix(name) != name:
                    self._by_stem[_normalize_name(_strip_video_suffix(name))].append(Path(parent, name))

    def find_path(self, video: str) -> Path:
        """Find a video, ignoring letter case and Unicode normalization.

        In order of priority, a match is a file with this name, with this name plus a video suffix, or with another
        video suffix, and then a directory of frames.

        Args:
            video: The video's name, optionally preceded by parent directories.

        Returns:
            The file or directory.

        Raises:
            MugenStoryError: If nothing matches, or matches have different content.
        """
        *parent_names, name = PurePosixPath(video.replace("\\", "/")).parts or [""]
        for files in (
            self._by_name.get(_normalize_name(name)),
            self._by_stem.get(_normalize_name(name)),
            self._by_stem.get(_normalize_name(_strip_video_suffix(name))),
            self._frame_directories.get(_normalize_name(name)),
            self._frame_directories.get(_normalize_name(_strip_video_suffix(name))),
        ):
            files = [
                file for file in files or () if (file.is_file() or file.is_dir()) and _has_parents(file, parent_names)
            ]
            files = [file for file in files if file.name.startswith(name)] or files
            if len(files) > 1 and len({tuple(_compute_fingerprint(file)) for file in files[:99]}) > 1:
                raise MugenStoryError(f"{files[0]} and {files[-1]} both match the name, and differ. Remove one.")
            if files:
                return files[0]
        raise MugenStoryError("No file has this name.")

    def open_video(self, video: str, storybench: bool = False) -> VideoReader:
        """Open a video by name.

        Args:
            video: The video's name.
            storybench: Whether to reproduce the frames of StoryBench's preprocessing script.

        Returns:
            The reader, which the caller must close.
        """
        path = self.find_path(video)
        if path.is_dir() and self.directory_fps is None:
            raise MugenStoryError(f"{path} is a directory of images, which has no frame rate. Pass --directory-fps.")
        return VideoReader(path, directory_fps=self.directory_fps, storybench=storybench)

    def get_timing(self, video: str) -> VideoTiming | None:
        """Read a video's frame rate and duration. The result is cached.

        Args:
            video: The video's name.

        Returns:
            The timing, or None if the video is missing or unreadable. `prepare_video` reports the cause.
        """
        if video not in self._timings:
            self._timings[video] = None
            with suppress(MugenStoryError, OSError), self.open_video(video) as reader:
                self._timings[video] = VideoTiming(reader.fps, reader.duration)
        return self._timings[video]

    def get_fingerprint(self, video: str) -> list[Any] | None:
        """Identify a video's content, so that replacing a file changes the dataset's plan.

        Args:
            video: The video's name.

        Returns:
            Its size, a partial checksum and, for a directory, `directory_fps`. None if it is missing or unreadable.
        """
        with suppress(MugenStoryError, OSError):
            path = self.find_path(video)
            return _compute_fingerprint(path) + ([self.directory_fps] if path.is_dir() else [])
        return None


def _has_parents(file: Path, parent_names: list[str]) -> bool:
    if not parent_names:
        return True
    actual_names = PurePosixPath(file.absolute().parent.as_posix()).parts[-len(parent_names) :]
    return list(map(_normalize_name, actual_names)) == list(map(_normalize_name, parent_names))


def _compute_fingerprint(path: Path) -> list[Any]:
    """Return a video's byte count and the checksum of its first megabyte. A full checksum would take minutes."""
    paths = list_frame_files(path) if path.is_dir() else [path]
    with paths[0].open("rb") as file:
        return [sum(path.stat().st_size for path in paths), hashlib.sha256(file.read(1 << 20)).hexdigest()]


def prepare_video(
    videos: VideoIndex, video: str, *, frame_count: int, staging_directory: Path, storybench: bool
) -> Generator[int, None, dict[str, Any]]:
    """Write both variants of a video, unless an earlier run did. This generator yields progress increments.

    Args:
        videos: The index in which to find `video`.
        video: The video's name.
        frame_count: The number of frames to write, at `FPS`.
        staging_directory: The dataset's staging directory.
        storybench: Whether to reproduce the frames of StoryBench's preprocessing script.

    Returns:
        The `path` and `sha256` of each variant, or else a `problem`.
    """
    digest = hashlib.sha256(video.encode()).hexdigest()[:20]  # a name from an annotation is unsafe as a file name
    record_path = staging_directory / ".receipts" / f"{digest}.json"  # written last, to mark completion
    if not record_path.exists():
        relative_paths = {variant: f"videos/{digest[:2]}/{digest}.{variant}.mp4" for variant in VARIANTS}
        prompt_path, full_path = (staging_directory / name for name in relative_paths.values())
        prompt_path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with videos.open_video(video, storybench) as reader:
                yield from _write_copies(reader, frame_count, prompt_path, full_path)
        except (MugenStoryError, PermissionError) as error:
            prompt_path.unlink(missing_ok=True)
            full_path.unlink(missing_ok=True)
            yield 1
            return {"problem": str(error)}
        entries = {
            variant: {"path": path, "sha256": _compute_checksum(staging_directory / path)}
            for variant, path in relative_paths.items()
        }
        write_json(record_path, entries)
    yield 1
    return json.loads(record_path.read_bytes())


def _write_copies(reader: VideoReader, frame_count: int, prompt_path: Path, full_path: Path) -> Iterator[int]:
    """Write both variants in one decoding pass, and yield 0 after each frame so that the job can be interrupted."""
    converter, written_count, full_size = reader.converter, 0, None
    with (
        prompt_path.open("wb") as prompt_file,
        full_path.open("wb") as full_file,
        VideoWriter(prompt_file, FPS) as prompt_writer,
        VideoWriter(full_file, FPS, _FULL_SIZE_QUANTIZER) as full_writer,
    ):

        def write_frame(frame: av.VideoFrame) -> None:
            nonlocal full_size
            display_size = converter.get_display_size(frame)
            full_size = full_size or display_size
            prompt_writer.write(reader.convert_frame(frame, PROMPT_SIZE))
            is_ready = display_size == full_size and converter.is_display_ready(frame)
            full_writer.write(frame if is_ready else reader.convert_frame(frame, full_size))

        for frame in reader.iter_selected_frames(FPS, end=frame_count / FPS):
            write_frame(frame)
            written_count += 1
            yield 0
        if not written_count or frame_count - written_count > _MAX_PADDING_FRAMES:
            raise MugenStoryError(
                f"{reader.name} ends at {written_count / FPS:g} s, and its stories end at {frame_count / FPS:g} s. "
                "Download the complete video."
            )
        for _ in range(frame_count - written_count):
            write_frame(frame)


def _compute_checksum(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
