"""The video reader: frames and audio of files, in-memory files and directories of frames."""

import os
import struct
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from fractions import Fraction
from functools import cached_property, partial
from itertools import islice
from math import floor, inf, isfinite
from pathlib import Path
from typing import Any, NamedTuple, Self, TypeVar

import av
import numpy as np

from mugen_story.decoding.audio import SAMPLE_RATE, decode_audio_range
from mugen_story.decoding.frame_converter import FrameConverter, Size
from mugen_story.decoding.frame_rate import FrameSelector
from mugen_story.decoding.media_file import MediaFile, MediaSource, TimedFrame
from mugen_story.errors import MugenStoryError
from mugen_story.frame_directories import list_frame_files
from mugen_story.limits import MAX_DURATION_SECONDS, MAX_IMAGE_SIZE, check_video_size

_MAX_ASPECT_RATIO = 100
_FPS_RANGE = (0.001, 1000)
_TIMESTAMP_TOLERANCE = Fraction(1, 1000)  # seconds; Matroska rounds timestamps to this
_Output = TypeVar("_Output")


class VideoMetadata(NamedTuple):
    """The properties of a video.

    Attributes:
        fps: The average frame rate.
        duration: The end of the last video frame on the timeline, in seconds.
        height: The displayed height, in pixels.
        width: The displayed width, in pixels.
        has_audio: Whether there is a decodable audio stream.
    """

    fps: float
    duration: float
    height: int
    width: int
    has_audio: bool


class VideoReader:
    """Reads a video with FFmpeg's streams and timeline, as a player displays it. Not thread-safe.

    Time 0 is the container's start time, for video and audio. Unreadable input raises `MugenStoryError`, for a
    truncated file when an iterator reaches the missing data.

    Args:
        source: The path of a file or of a directory of frames, a file's content, or a seekable binary file.
        name: The name of `source` in error messages. Default: its path.
        directory_fps: The frame rate of a directory of frames, which is required for one. Files ignore it.
        storybench: Reproduce StoryBench's preprocessing script, which ignores the pixel aspect ratio and container
            cropping, does not tone-map, and rounds the start of a file with one stream to the output frame rate.

    Attributes:
        converter: Converts this video's decoded frames to the displayed picture.
    """

    def __init__(
        self, source: MediaSource, name: str | None = None, directory_fps: float | None = None, storybench: bool = False
    ) -> None:
        self.name = name or (str(source) if isinstance(source, Path) else "The video")
        self._storybench, self._frame_paths = storybench, []
        if isinstance(source, Path) and os.path.isdir(source):  # noqa: PTH112, since Path.is_dir raises for a long name
            self._frame_paths = list_frame_files(source)
            if not self._frame_paths:
                raise MugenStoryError(f"{self.name} is a directory without images. Pass the path of a video.")
            if directory_fps is None:
                raise MugenStoryError(
                    f"{self.name} is a directory of images, which has no frame rate. Pass a video file instead."
                )
            self._fps = convert_fps(directory_fps, "directory_fps")
            self._file, self._time_base = _open_video_file(self._frame_paths[0]), 1 / self._fps
        else:
            self._file = _open_video_file(source, self.name)
            self._fps, self._time_base = self._file.fps, Fraction(self._file.video_stream.time_base)
        pixel_aspect = 1 if storybench else self._file.video_stream.sample_aspect_ratio or 1
        self.converter = FrameConverter(Fraction(pixel_aspect), tone_mapping=not storybench)

    def close(self) -> None:
        """Release the file and the decoders."""
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    @property
    def fps(self) -> float:
        """The average frame rate."""
        return float(self._fps)

    @property
    def has_audio(self) -> bool:
        """Whether there is a decodable audio stream."""
        return self._file.audio_stream is not None

    @cached_property
    def duration(self) -> float:
        """The end of the last video frame, in seconds. It comes from the last packets, not from the header."""
        return float(len(self._frame_paths) / self._fps or self._file.measure_video_duration())

    @cached_property
    def metadata(self) -> VideoMetadata:
        """All properties of the video. The display size requires decoding the first frame."""
        with closing(self.iter_decoded_frames()) as frames:
            size = self.converter.get_display_size(next(frames))
        return VideoMetadata(self.fps, self.duration, *size, self.has_audio)

    def iter_frames(
        self, fps: float, size: Size | None = None, start: float = 0.0, end: float | None = None
    ) -> Iterator[np.ndarray]:
        """Iterate over a time range in one pass, seeking to its start.

        Args:
            fps: Frame `k` is the last source frame that starts before `start + (k + 0.5) / fps`, as in FFmpeg.
            size: Frames are scaled to cover this `(height, width)` and center-cropped. Default: the first's size.
            start: In seconds.
            end: In seconds. Default: the end of the video.

        Returns:
            `round((end - start) * fps)` frames, or fewer if the video ends earlier, as uint8 RGB `(height, width, 3)`.
            A repeated frame is the same array.
        """
        return self._convert_to_rgb(self.iter_selected_frames(fps, start, end), size)

    def iter_yuv_frames(
        self, fps: float, size: Size, start: float = 0.0, end: float | None = None
    ) -> Iterator[av.VideoFrame]:
        """Iterate over the frames of `iter_frames` as an encoder's input.

        Args:
            fps, start, end: As in `iter_frames`.
            size: An even `(height, width)`.

        Returns:
            yuv420p frames in limited-range BT.601. A repeated frame is the same object, and the caller sets `pts`.
        """
        frames = self.iter_selected_frames(fps, start, end)
        return self._convert_frames(frames, partial(self.converter.convert_to_yuv, size=size))

    def iter_selected_frames(self, fps: float, start: float = 0.0, end: float | None = None) -> Iterator[av.VideoFrame]:
        """Iterate over the frames of `iter_frames` before their conversion by `converter`.

        Args:
            fps, start, end: As in `iter_frames`.

        Returns:
            Decoded frames. A repeated frame is the same object.
        """
        _check_range(start, start if end is None else end)
        rate, start_time = convert_fps(fps), Fraction(start).limit_denominator(10**6)
        if self._storybench and self._file.stream_count == 1 and not self._frame_paths:
            delay = self._file.origin - self._file.container_start
            start_time += floor(delay * rate + Fraction(1, 2)) / rate - delay
        frame_count = None if end is None else round((end - start) * fps)
        return self._select_frames(rate, start_time, frame_count)

    def iter_decoded_frames(self) -> Generator[av.VideoFrame, None, None]:
        """Iterate over every frame once, regardless of its timestamp, before its conversion by `converter`."""
        with closing(self._decode(Fraction(0), None)) as frames:
            yield from (self._load_frame(frame) for _, _, frame in frames)

    def convert_frame(self, frame: av.VideoFrame, size: Size | None = None) -> np.ndarray:
        """Convert a decoded frame to an array.

        Args:
            frame: A frame from `iter_selected_frames` or `iter_decoded_frames`.
            size: As in `iter_frames`. Default: the frame's display size.

        Returns:
            uint8 RGB `(height, width, 3)`.
        """
        with self._file.wrap_errors():
            return self.converter.convert_to_rgb(frame, size)

    def sample_frames(self, fps: float, frame_count: int) -> Iterator[np.ndarray]:
        """Iterate over the frames that are displayed at `k / fps` seconds. The last frame is held after the end.

        Args:
            fps: The sampling rate.
            frame_count: The number of frames.

        Returns:
            uint8 RGB `(height, width, 3)` frames at the display size.
        """
        rate = convert_fps(fps)
        frames = self._select_frames(rate, _TIMESTAMP_TOLERANCE - 1 / (2 * rate), frame_count, hold_last=True)
        return self._convert_to_rgb(frames, None)

    def read_all_frames(self, max_frames: int) -> np.ndarray:
        """Read every frame once, regardless of its timestamp.

        Args:
            max_frames: A video with more frames is an error.

        Returns:
            uint8 RGB `(frame_count, height, width, 3)`.
        """
        frame_count = len(self._frame_paths) or self._file.count_video_packets(max_frames + 1)
        if frame_count > max_frames:
            raise MugenStoryError(f"{self.name} is over the limit of {max_frames:,} frames. Cut it.")
        video: list[np.ndarray] = []
        for frame in self._convert_frames(self.iter_decoded_frames(), self.converter.convert_to_rgb):
            check_video_size(self.name, max(frame_count, len(video) + 1), *frame.shape)
            if video and frame.shape != video[0].shape:
                raise MugenStoryError(f"The frames of {self.name} change their size. Save it again at one size.")
            video.append(frame)
        return np.stack(video)

    def read_audio(self, start: float, end: float, sample_rate: int = SAMPLE_RATE) -> np.ndarray | None:
        """Read the audio of a time range, on the frames' timeline. It may be called while frames are iterated.

        Args:
            start: In seconds.
            end: In seconds, at most an hour after `start`.
            sample_rate: Of the result.

        Returns:
            The mean of the channels as float32 `(round((end - start) * sample_rate),)`, with zeros where the stream
            has no samples, or None if there is no audio stream.
        """
        _check_range(start, end, MAX_DURATION_SECONDS)
        if not self.has_audio:
            return None
        audio = decode_audio_range(self._file, start, end, sample_rate)
        return np.pad(audio, (0, round((end - start) * sample_rate) - len(audio)))

    def _select_frames(
        self, fps: Fraction, start: Fraction, frame_count: int | None, hold_last: bool = False
    ) -> Generator[av.VideoFrame, None, None]:
        selector = FrameSelector(self._time_base, fps, start)
        with closing(self._decode(start, selector.get_output_index)) as frames:
            selected = islice(selector.select_frames(frames, self.name, hold_last), frame_count)
            yield from self._convert_frames(selected, self._load_frame)

    def _decode(
        self, start: Fraction, get_output_index: Callable[[int], int] | None
    ) -> Generator[TimedFrame, None, None]:
        """Yield at least one frame. For a directory, `TimedFrame.frame` is a path that `_load_frame` decodes."""
        if self._frame_paths:
            first_index = min(max(floor(start * self._fps), 0), len(self._frame_paths) - 1)
            for index in range(first_index, len(self._frame_paths)):
                yield TimedFrame(index, 1, self._frame_paths[index])
        else:
            yield from _decode_video(self._file, start, get_output_index)

    def _load_frame(self, frame: av.VideoFrame | Path) -> av.VideoFrame:
        if isinstance(frame, Path):
            with _open_video_file(frame) as file, closing(_decode_video(file)) as frames:
                return next(frames).frame
        if self._cropping and sum(self._cropping[:2]) < frame.height and sum(self._cropping[2:]) < frame.width:
            frame.crop_top, frame.crop_bottom, frame.crop_left, frame.crop_right = self._cropping
            frame.apply_cropping(unaligned=True)
        return frame

    @cached_property
    def _cropping(self) -> tuple[int, ...]:
        """The container's top, bottom, left and right margins, which decoders do not apply."""
        margins = self._file.video_stream.codec_context.coded_side_data.get("frame_cropping")
        return struct.unpack("<4I", margins) if margins and not self._storybench else ()

    def _convert_to_rgb(self, frames: Iterator[av.VideoFrame], size: Size | None) -> Iterator[np.ndarray]:
        first_size = None

        def convert_to_first_size(frame: av.VideoFrame) -> np.ndarray:
            nonlocal first_size
            if size is not None:
                return self.converter.convert_to_rgb(frame, size)
            display_size = self.converter.get_display_size(frame)
            first_size = first_size or display_size
            return self.converter.convert_to_rgb(frame, None if display_size == first_size else first_size)

        return self._convert_frames(frames, convert_to_first_size)

    def _convert_frames(self, frames: Iterator[Any], convert: Callable[[Any], _Output]) -> Iterator[_Output]:
        """Apply `convert` once to each run of identical objects."""
        previous = None
        with self._file.wrap_errors():
            for frame in frames:
                if frame is not previous:
                    previous, converted = frame, convert(frame)
                yield converted


def _open_video_file(source: MediaSource, name: str | None = None) -> MediaFile:
    file = MediaFile(source, name or str(source))
    try:
        if file.video_stream is None:
            raise file.create_error("it has no decodable video stream")
        codec, pixel_aspect = file.video_stream.codec_context, file.video_stream.sample_aspect_ratio or 1
        if min(codec.height, codec.width) < 1:
            raise file.create_error("it has no frames")
        for width in (codec.width, codec.width * pixel_aspect):
            short_side, long_side = sorted((codec.height, width))
            if long_side > MAX_IMAGE_SIZE:
                raise MugenStoryError(f"{file.name} is over the limit of {MAX_IMAGE_SIZE} px a side. Scale it down.")
            if long_side > _MAX_ASPECT_RATIO * short_side:
                raise MugenStoryError(f"{file.name} has one side over {_MAX_ASPECT_RATIO} times the other. Crop it.")
    except MugenStoryError:
        file.close()
        raise
    return file


def _decode_video(
    file: MediaFile, start: Fraction = Fraction(0), get_output_index: Callable[[int], int] | None = None
) -> Generator[TimedFrame, None, None]:
    with closing(file.decode(file.video_stream, start, get_output_index)) as frames:
        if (first := next(frames, None)) is None:
            raise file.create_error("it has no frames")
        yield first
        yield from frames


def convert_fps(fps: float, name: str = "fps") -> Fraction:
    """Validate a frame rate, and convert it to a fraction.

    Args:
        fps: From 0.001 to 1000.
        name: The parameter's name in the error message.

    Returns:
        The nearest fraction with a denominator of at most 1001, such as 30000/1001.
    """
    if not _FPS_RANGE[0] <= fps <= _FPS_RANGE[1]:
        raise MugenStoryError(f"{name} must be in [{_FPS_RANGE[0]}, {_FPS_RANGE[1]}], got {fps}.")
    return Fraction(fps).limit_denominator(1001)


def _check_range(start: float, end: float, max_seconds: float = inf) -> None:
    if not (0 <= start <= end and isfinite(end)):
        raise MugenStoryError(f"A time range must be finite with 0 <= start <= end, got start={start} and end={end}.")
    if end - start > max_seconds:
        raise MugenStoryError(f"end - start must be at most {max_seconds} s, got {end - start}. Read shorter ranges.")
