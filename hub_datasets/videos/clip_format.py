"""The stored form of an imported clip: its settings, and its frames as H.264."""

import io
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import av
import numpy as np

from mugen_story.decoding.media_file import READ_OPTIONS
from mugen_story.errors import MugenStoryError, check_count, wrap_parse_errors
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.limits import check_video_size
from mugen_story.media import SAMPLE_RATE, decode_audio
from mugen_story.video_files import FrameResizer, Size

KIND = "videos"
MEMBERS = {"json": "json", "mp4": "binary", "flac": "binary"}
MAX_CLIP_FRAMES, MAX_CLIP_SECONDS, MAX_FPS = 1024, 600, 240
MIN_FRAME_SIZE, MAX_FRAME_SIZE = 16, 2048
# The ultrafast preset has no CABAC, B-frames or deblocking, so it is also the fastest to decode.
_ENCODER_OPTIONS = {"preset": "ultrafast", "qp": "16", "g": str(MAX_CLIP_FRAMES)}
_BT601 = 6


def parse_size(size: int | str | Sequence[int]) -> Size:
    """Parse a frame size.

    Args:
        size: A side length, a pair, or text such as "128" or "96x160".

    Returns:
        `(height, width)` in pixels.
    """
    lengths: Any = size
    if isinstance(size, str):
        lengths = [int(length) if length.strip().isdecimal() else length for length in size.lower().split("x")]
    lengths = list(lengths) if isinstance(lengths, Sequence) else [lengths]
    if len(lengths) not in (1, 2) or any(isinstance(length, str) for length in lengths):
        raise MugenStoryError(f"size is {size!r:.100}. Pass a side length or HEIGHTxWIDTH, such as 128 or 96x160.")
    for length in lengths:
        check_count("Each side of size", length, 1, 4096)
    return int(lengths[0]), int(lengths[-1])


@dataclass(frozen=True)
class ClipFormat:
    """The shape of every clip of a dataset. The manifest stores it as `plan["clip"]`.

    Args:
        frames: The number of frames of a clip.
        fps: The frame rate.
        height, width: The frame size in pixels. Both are even.
    """

    frames: int
    fps: float
    height: int
    width: int

    def __post_init__(self) -> None:
        _check_fps(self.fps)
        check_count("The number of frames of a clip (seconds * fps)", self.frames, 1, MAX_CLIP_FRAMES)
        for name, length in (("height", self.height), ("width", self.width)):
            check_count(f"The frame {name}", length, MIN_FRAME_SIZE, MAX_FRAME_SIZE)
            if length % 2:
                raise MugenStoryError(f"The frame {name} is {length}, and H.264 4:2:0 requires an even size. Add 1.")
        check_video_size("A clip", self.frames, self.height, self.width)

    @classmethod
    def from_options(cls, seconds: float, fps: float, size: int | str | Sequence[int]) -> "ClipFormat":
        """Validate the options of `import_videos`.

        Args:
            seconds: The duration of a clip, which is rounded to an integer number of frames.
            fps: The frame rate.
            size: The frame size, as for `parse_size`.

        Returns:
            The format.
        """
        _check_fps(fps)
        if not 0 < seconds <= MAX_CLIP_SECONDS:
            raise MugenStoryError(f"seconds must be in (0, {MAX_CLIP_SECONDS}], got {seconds}.")
        return cls(round(seconds * fps), float(fps), *parse_size(size))

    @property
    def size(self) -> Size:
        """`(height, width)`."""
        return self.height, self.width

    @property
    def seconds(self) -> float:
        """The duration of a clip."""
        return self.frames / self.fps

    @property
    def sample_count(self) -> int:
        """The number of audio samples of a clip."""
        return round(self.seconds * SAMPLE_RATE)


def read_clip_format(shards: ShardFolder) -> ClipFormat:
    """Read the clip format from a manifest.

    Args:
        shards: A dataset of imported videos.

    Returns:
        The format.
    """
    with wrap_parse_errors(f"The manifest of {shards.location} has no valid plan.clip. Import the videos again."):
        return ClipFormat(**shards.manifest.plan["clip"])


def _check_fps(fps: float) -> None:
    if not 0.1 <= fps <= MAX_FPS:
        raise MugenStoryError(f"fps must be in [0.1, {MAX_FPS}], got {fps}.")


def encode_clip(frames: Sequence[av.VideoFrame], fps: float) -> bytes:
    """Encode frames as H.264, deterministically.

    Args:
        frames: yuv420p frames in limited-range BT.601. Their timestamps are overwritten.
        fps: The frame rate.

    Returns:
        The content of an mp4 file.
    """
    buffer, rate = io.BytesIO(), Fraction(fps).limit_denominator(1001)
    with av.open(buffer, "w", format="mp4", options={"fflags": "+bitexact"}) as container:
        stream = container.add_stream("libx264", rate=rate, options=_ENCODER_OPTIONS)
        codec = stream.codec_context
        codec.height, codec.width, codec.pix_fmt = frames[0].height, frames[0].width, "yuv420p"
        codec.colorspace = _BT601
        codec.thread_count = 1  # x264's output depends on its thread count
        for index, frame in enumerate(frames):
            frame.pts, frame.time_base, frame.pict_type = index, 1 / rate, 0
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return buffer.getvalue()


def decode_clip(content: bytes, indices: Sequence[int], size: Size) -> np.ndarray:
    """Decode frames of a stored clip.

    Args:
        content: The output of `encode_clip`.
        indices: The frames to return, in any order and with repeats. Decoding stops after the largest.
        size: `(height, width)`. Frames of another size are scaled to cover it, then center-cropped.

    Returns:
        uint8 RGB `(len(indices), height, width, 3)`.
    """
    check_video_size("A clip", len(indices), *size)
    video, resize_frame = np.empty((len(indices), *size, 3), np.uint8), FrameResizer(size)
    positions: dict[int, list[int]] = {}
    for position, index in enumerate(indices):
        positions.setdefault(index, []).append(position)
    try:
        with av.open(io.BytesIO(content), "r", format="mp4", options=READ_OPTIONS) as container:
            stream = container.streams.video[0]
            stream.codec_context.thread_count = 1
            for index, frame in enumerate(container.decode(stream)):
                if index in positions:
                    video[positions.pop(index)] = resize_frame(frame)
                if not positions:
                    return video
    except (av.FFmpegError, IndexError):
        pass
    raise MugenStoryError(f"A stored clip has no decodable frame {min(positions)}. Import the dataset again.")


def decode_clip_audio(content: bytes | None, sample_count: int) -> np.ndarray:
    """Decode the audio of a stored clip.

    Args:
        content: The FLAC member, or None if the clip has none.
        sample_count: The number of samples of a clip.

    Returns:
        float32 mono `(sample_count,)`. It is zero without `content`.
    """
    return decode_audio(content, "A stored clip's audio") if content else np.zeros(sample_count, np.float32)
