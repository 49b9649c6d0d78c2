"""Reading, resizing and writing of videos as arrays."""

from collections import deque
from collections.abc import Iterable, Sequence
from fractions import Fraction
from pathlib import Path
from typing import IO, Any

import av
import numpy as np

from mugen_story.decoding.frame_converter import FrameConverter, Size
from mugen_story.decoding.media_file import MediaSource
from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_DURATION_SECONDS, check_video_size
from mugen_story.video_reader import VideoMetadata, VideoReader

_KEYFRAME_INTERVAL = 16


class FrameResizer:
    """Scales frames to cover a size, and center-crops them.

    Args:
        size: `(height, width)`. Default: each frame's size.
    """

    def __init__(self, size: Size | None = None) -> None:
        self.size, self._converter = size, FrameConverter()

    def __call__(self, frame: av.VideoFrame | np.ndarray) -> np.ndarray:
        """Resize one frame.

        Args:
            frame: A decoded frame, or a uint8 RGB `(H, W, 3)` array.

        Returns:
            uint8 RGB `(height, width, 3)`.
        """
        if isinstance(frame, np.ndarray):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), format="rgb24")
        return self._converter.convert_to_rgb(frame, self.size)


def read_metadata(path: Path) -> VideoMetadata:
    """Read the properties of a video.

    Args:
        path: A video file.

    Returns:
        Its frame rate, duration and display size, and whether it has audio.
    """
    with VideoReader(path) as reader:
        return reader.metadata


def read_video(path: Path, max_frames: int) -> np.ndarray:
    """Read every frame of a video.

    Args:
        path: A video file.
        max_frames: A video with more frames is an error.

    Returns:
        uint8 RGB `(frame_count, height, width, 3)`.
    """
    with VideoReader(path) as reader:
        return reader.read_all_frames(max_frames)


def read_last_frames(path: Path, frame_count: int, fps: float, size: Size) -> np.ndarray:
    """Read the last frames of a video, seeking to them.

    Args:
        path: A video file.
        frame_count: The maximum number of frames. A video shorter than one frame at `fps` gives one.
        fps, size: As in `VideoReader.iter_frames`.

    Returns:
        uint8 RGB `(T, height, width, 3)`.
    """
    with VideoReader(path) as reader:
        if reader.duration > MAX_DURATION_SECONDS:
            raise MugenStoryError(f"{path} is over the limit of an hour. Cut it to its last seconds.")
        first_index = max(int((reader.duration - 1) * fps) - frame_count, 0)
        frames = deque(reader.iter_selected_frames(fps, first_index / fps), frame_count)
        frames = frames or deque(reader.iter_decoded_frames(), 1)
        return np.stack([reader.convert_frame(frame, size) for frame in frames])


def read_frames_by_index(source: MediaSource, indices: Sequence[int], size: Size | None = None) -> np.ndarray:
    """Read frames by index from a file that `VideoWriter` wrote, seeking to the first.

    Args:
        source: As in `VideoReader`.
        indices: Frame indices, in any order and with repetitions.
        size: As in `VideoReader.iter_frames`.

    Returns:
        uint8 RGB `(len(indices), height, width, 3)`.
    """
    requested, frames = set(indices), {}
    first_index, end_index = min(requested), max(requested) + 1
    with VideoReader(source) as reader:
        decoded = reader.iter_selected_frames(reader.fps, first_index / reader.fps, end_index / reader.fps)
        for index, frame in enumerate(decoded, first_index):
            if index in requested:
                check_video_size(reader.name, len(indices), *(size or (frame.height, frame.width)))
                frames[index] = reader.convert_frame(frame, size)
    if len(frames) < len(requested):
        raise MugenStoryError(f"{reader.name} has no frame {end_index - 1}. Import or download the dataset again.")
    return np.stack([frames[index] for index in indices])


class VideoWriter:
    """A context manager that encodes H.264 for storage: fast and of any frame size, but not meant for browsers.

    Args:
        file: A seekable binary file, which receives the MP4 content.
        fps: The frame rate.
        quantizer: x264's constant quantization parameter. 0 is lossless.
    """

    def __init__(self, file: IO[bytes], fps: float, quantizer: int = 0) -> None:
        self._container = av.open(file, "w", format="mp4", options={"fflags": "+bitexact"})
        self._rate, self._frame_count = Fraction(fps).limit_denominator(1001), 0
        self._options = {"qp": str(quantizer), "preset": "ultrafast", "g": str(_KEYFRAME_INTERVAL)}
        self._stream: Any = None

    def write(self, frame: av.VideoFrame | np.ndarray) -> None:
        """Append one frame.

        Args:
            frame: A uint8 `(height, width, 3)` array, stored as RGB, or an 8-bit 4:2:0 frame with an even height and
                width, stored in that format.
        """
        if isinstance(frame, np.ndarray):
            frame = av.VideoFrame.from_ndarray(frame, format="rgb24")
        if self._stream is None:
            codec_name = "libx264rgb" if frame.format.is_rgb else "libx264"
            self._stream = self._container.add_stream(codec_name, rate=self._rate, options=self._options)
            codec = self._stream.codec_context
            codec.height, codec.width, codec.pix_fmt = frame.height, frame.width, frame.format.name
            codec.thread_count = 1  # x264's bytes depend on its thread count
            if not frame.format.is_rgb:
                codec.colorspace, codec.color_range = frame.colorspace, frame.color_range
        # Override a decoded frame's timestamp and picture type, which the encoder would copy from its source.
        source_timing = frame.pts, frame.time_base
        frame.pts, frame.time_base, frame.pict_type = self._frame_count, 1 / self._rate, 0
        self._container.mux(self._stream.encode(frame))
        frame.pts, frame.time_base = source_timing[0], source_timing[1] or frame.time_base
        self._frame_count += 1

    def __enter__(self) -> "VideoWriter":
        return self

    def __exit__(self, *error: object) -> None:
        with self._container:
            if self._stream is not None:
                self._container.mux(self._stream.encode())


def write_lossless_video(file: IO[bytes], video: Iterable[np.ndarray], fps: float) -> None:
    """Encode a video losslessly with `VideoWriter`.

    Args:
        file: A seekable binary file.
        video: uint8 RGB `(height, width, 3)` frames.
        fps: The frame rate.
    """
    with VideoWriter(file, fps) as writer:
        for frame in video:
            writer.write(frame)
