"""One video or audio file: its streams, its timeline, and decoded frames from any position."""

import io
import os
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from fractions import Fraction
from functools import cached_property
from itertools import dropwhile
from math import floor
from pathlib import Path
from typing import IO, Any, NamedTuple, Self

import av
from av.format import Flags
from av.stream import Discard, Disposition
from av.video.frame import PictureType

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_IMAGE_SIZE

from .packets import (
    Packet,
    PacketHistory,
    find_end_timestamp,
    remove_discontinuities,
    skip_to_keyframe,
    skip_unused_frames,
)
from .truncation import is_truncated

MediaSource = Path | bytes | IO[bytes]
# FFmpeg's decoders allocate a frame before its size can be checked here: on open, and when the size changes.
_DECODER_OPTIONS = {"max_pixels": str(MAX_IMAGE_SIZE**2)}
# A playlist must not open other files or URLs. Probing a WAV file for other codecs takes most of its reading time.
READ_OPTIONS = {"protocol_whitelist": "none", "max_probe_packets": "1"} | _DECODER_OPTIONS
# PyAV enables genpts, which assigns presentation timestamps in decoding order to the B-frames of an AVI file.
_CONTAINER_OPTIONS = {"fflags": "-genpts"}
_DEFAULT_FPS = 25  # FFmpeg's
_DEFAULT_STREAM_BONUS = 5_000_000  # the ffmpeg command's
_MAX_CONSECUTIVE_ERRORS = 3
_REORDER_DETECTION_FRAMES = 8
_SEEK_TO_END = Fraction(10**6)  # seconds


class TimedFrame(NamedTuple):
    """A decoded frame.

    Attributes:
        timestamp: Its start on the file's timeline, in the stream's time base.
        duration: In the stream's time base.
        frame: An `av.VideoFrame` or an `av.AudioFrame`.
    """

    timestamp: int
    duration: int
    frame: Any


class _FileCursor:
    """An independent read position in a shared file, so that several demuxers can use it."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position, self._size = file, 0, file.seek(0, io.SEEK_END)

    def read(self, byte_count: int) -> bytes:
        if self._position >= self._size:
            return b""
        self._file.seek(self._position)
        content = self._file.read(byte_count)
        self._position += len(content)
        return content

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._size)[whence]
        if position < 0:
            return -1
        self._position = position
        return position

    def tell(self) -> int:
        return self._position


class MediaFile:
    """An open file with the streams and the timeline that the ffmpeg command would use. Not thread-safe.

    Args:
        source: A path, a file's content, or a seekable binary file, which is left open.
        name: The name of `source` in error messages.
        description: "video" or "sound file", for error messages.

    Attributes:
        video_stream: The selected video stream, or None. Attached pictures are never selected.
        audio_stream: The selected audio stream, or None.
        stream_count: The number of streams of any type.
    """

    def __init__(self, source: MediaSource, name: str, description: str = "video") -> None:
        self.name, self._description = name, description
        self._resources = ExitStack()
        with self._resources, self.wrap_errors():
            if isinstance(source, Path):
                if not os.path.isfile(source):  # noqa: PTH113, since Path.is_file raises for a long name
                    raise MugenStoryError(f"There is no file {name}. Pass the path of a {description}.")
                source = self._resources.enter_context(source.open("rb"))
            self._file = io.BytesIO(source) if isinstance(source, bytes) else source
            if not self._file.seek(0, io.SEEK_END):
                raise MugenStoryError(f"{name} is empty. Pass a complete {description}.")
            self._container = container = self._open_container()
            self._is_unread = True
            self._idle_demuxers: dict[int, tuple[Any, PacketHistory | None]] = {}  # by stream index
            self.video_stream, self.audio_stream = _select_video_stream(container), _select_audio_stream(container)
            self._selected_indices = [stream.index for stream in (self.video_stream, self.audio_stream) if stream]
            self.stream_count = len(container.streams)
            self._allows_discontinuities = bool(container.format.flags & Flags.ts_discont.value)
            self._is_mp4 = container.format.name.startswith("mov,")
            self._resources = self._resources.pop_all()

    def close(self) -> None:
        """Close the demuxers, and the file if it was opened from a path."""
        self._resources.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def create_error(self, cause: str) -> MugenStoryError:
        """Create the error for an unreadable file.

        Args:
            cause: The reason, such as "it has no frames".

        Returns:
            An exception whose message names this file.
        """
        return MugenStoryError(
            f"{self.name} is not a readable {self._description} ({cause}). Replace it with a complete file."
        )

    @contextmanager
    def wrap_errors(self) -> Iterator[None]:
        """Convert FFmpeg's errors within the block to a `MugenStoryError` that names the file."""
        try:
            yield
        except (av.FFmpegError, PermissionError) as error:
            raise self.create_error(error.strerror or type(error).__name__) from None

    @property
    def fps(self) -> Fraction:
        """The average frame rate of the video stream."""
        return Fraction(self.video_stream.average_rate or self.video_stream.guessed_rate or _DEFAULT_FPS)

    @property
    def declared_duration(self) -> float:
        """The duration in the header, in seconds, or 0. It can be wrong, so use it only to reject a file early."""
        return (self._container.duration or 0) / av.time_base

    @cached_property
    def container_start(self) -> Fraction:
        """The start time, in seconds, that the ffmpeg command subtracts from every timestamp."""
        streams = [stream for stream in (self.video_stream, self.audio_stream) if stream is not None]
        starts = [stream.start_time * stream.time_base for stream in streams if stream.start_time is not None]
        if self._allows_discontinuities and starts:
            return min(starts)
        return Fraction(self._container.start_time or 0, av.time_base)

    @cached_property
    def origin(self) -> Fraction:
        """Time 0 of the timeline: `container_start`, or the first frame's time in a video with one stream."""
        stream = self.video_stream
        if stream is None or self.stream_count > 1 or self._is_mp4:
            return self.container_start
        with self.wrap_errors(), self._open_packets(stream, None) as (codec, packets):
            first = next(self._decode_packets(stream, codec, packets, 0, False), None)
        return self.container_start if first is None else first.timestamp * stream.time_base

    def decode(
        self, stream: Any, start: Fraction = Fraction(0), get_output_index: Callable[[int], int] | None = None
    ) -> Generator[TimedFrame, None, None]:
        """Decode `stream` from a frame at or before `start`, or from its first frame if that is later.

        Args:
            stream: `video_stream` or `audio_stream`.
            start: In seconds on the timeline.
            get_output_index: Maps a `TimedFrame.timestamp` to an index. Of the video frames that share an index,
                all but the last may be omitted.

        Returns:
            The frames in presentation order.
        """
        origin, margin = self._convert_to_ticks(stream, self.origin), 0
        with self.wrap_errors():
            while True:
                position = self.origin + start - margin if start > margin else None
                with self._open_packets(stream, position) as (codec, packets):
                    if position is not None:
                        packets = skip_to_keyframe(packets, floor(position / stream.time_base))
                    can_skip = codec.name == "h264" and codec.has_b_frames and not self._allows_discontinuities
                    if get_output_index and can_skip:
                        packets = skip_unused_frames(packets, codec, lambda pts: get_output_index(pts - origin))
                    frames = self._decode_packets(stream, codec, packets, origin, position is not None)
                    first = next(frames, None)
                    if first is not None and (position is None or _is_exact_from(first, start / stream.time_base)):
                        yield first
                        del first
                        yield from frames
                        return
                if position is None:
                    return
                margin = 4 * margin + 1  # a demuxer seeks by decoding time or by an imprecise index

    def measure_video_duration(self) -> Fraction:
        """Return the end of the last video frame on the timeline, in seconds, from the packets' timestamps."""
        stream = self.video_stream
        origin, default_duration = self._convert_to_ticks(stream, self.origin), self._get_default_duration(stream)
        self._check_complete()
        for position in (_SEEK_TO_END, None) if self._is_seekable else (None,):
            with self.wrap_errors(), self._open_packets(stream, position) as (codec, packets):
                end = find_end_timestamp(packets, codec.reorder_depth, default_duration)
            if end is not None and end > origin:
                return (end - origin) * stream.time_base
        raise self.create_error("it has no frames")

    def count_video_packets(self, max_count: int) -> int:
        """Count the displayed video packets without decoding them.

        Args:
            max_count: Counting stops at this number.

        Returns:
            The number of packets, at most `max_count`.
        """
        with self.wrap_errors(), self._open_packets(self.video_stream, None) as (_, packets):
            return sum(1 for _ in zip(range(max_count), (packet for packet in packets if not packet.is_discard)))

    def _open_container(self) -> Any:
        cursor: Any = _FileCursor(self._file)
        container = av.open(cursor, "r", options=READ_OPTIONS, container_options=_CONTAINER_OPTIONS)
        self._resources.enter_context(container)
        for stream in container.streams.video:
            if stream.codec_context is not None:
                stream.codec_context.options = dict(_DECODER_OPTIONS)
                stream.codec_context.thread_count = 1  # callers decode several files in parallel
        return container

    @contextmanager
    def _open_packets(self, stream: Any, position: Fraction | None) -> Iterator[tuple[Any, Iterator[Packet]]]:
        """Yield a decoder and the packets of `stream` from before the absolute time `position`, or from the first."""
        container, history = self._position_demuxer(stream, position)
        codec = container.streams[stream.index].codec_context
        codec.skip_frame = "DEFAULT"
        packets = self._demux(container, stream.index) if history is None else iter(history)
        try:
            yield codec, packets
        except Exception:
            history = None  # its iterator has ended
            raise
        finally:
            self._idle_demuxers[stream.index] = container, history

    def _position_demuxer(self, stream: Any, position: Fraction | None) -> tuple[Any, PacketHistory | None]:
        """Return a container that is not in use and, unless the file is seekable, the packets to continue with."""
        container, history = self._idle_demuxers.pop(stream.index, (None, None))
        if position is not None and self._is_seekable:
            container = container or self._acquire_container()
            # Only MP4 indexes every stream. Other formats index the video's keyframes.
            indexed_stream = container.streams[(stream if self._is_mp4 else self.video_stream or stream).index]
            with suppress(av.FFmpegError):
                container.seek(floor(position / indexed_stream.time_base), stream=indexed_stream)
                return container, None
            self._is_seekable = False
        elif position is not None and history and history.can_replay(floor(position / stream.time_base)):
            container.streams[stream.index].codec_context.flush_buffers()
            return container, history
        if container is not None and container is not self._container:
            container.close()
        container = self._acquire_container()  # seeking to the start does not restore every demuxer's initial state
        return container, None if self._is_seekable else PacketHistory(self._demux(container, stream.index))

    def _acquire_container(self) -> Any:
        """Return a container from which no packet has been read."""
        is_unread, self._is_unread = self._is_unread, False
        return self._container if is_unread else self._open_container()

    def _demux(self, container: Any, stream_index: int) -> Generator[Packet, None, None]:
        indices = self._selected_indices if self._allows_discontinuities else [stream_index]
        if self._is_mp4:
            for stream in container.streams:
                stream.discard = Discard.default if stream.index == stream_index else Discard.all
        # An empty packet would drain the decoder.
        packets: Iterator[Packet] = (packet for packet in container.demux(indices) if packet.size)
        if self._allows_discontinuities:
            packets = remove_discontinuities(packets)
        with suppress(av.FFmpegError) if self._is_truncated else nullcontext():
            for packet in packets:
                if packet.stream_index == stream_index and not (packet.is_corrupt and self._is_truncated):
                    yield packet

    @cached_property
    def _is_seekable(self) -> bool:
        """Whether timestamps after a seek equal those of a sequential read. If not, packets are skipped instead."""
        container_format = self._container.format
        if container_format.name == "avi" and self.video_stream:  # a seek miscounts empty chunks, which are not indexed
            return self.video_stream.frames <= 1.01 * len(self.video_stream.index_entries)
        has_timestamps = not container_format.flags & Flags.no_timestamps.value
        return has_timestamps and not self._allows_discontinuities and container_format.name != "gif"

    @cached_property
    def _is_truncated(self) -> bool:
        return self.video_stream is not None and is_truncated(self._file)

    def _check_complete(self) -> None:
        if self._is_truncated:
            raise self.create_error("the file is truncated")

    def _decode_packets(
        self, stream: Any, codec: Any, packets: Iterator[Packet], origin: int, is_after_seek: bool
    ) -> Iterator[TimedFrame]:
        """Yield nothing if `is_after_seek` and decoding does not start at a keyframe with a timestamp."""
        frames, is_video = self._run_decoder(codec, packets), stream.type == "video"
        if is_after_seek and is_video:  # the leading B-frames of an open GOP refer to the previous one
            frames = dropwhile(lambda frame: frame.pict_type == PictureType.B, frames)
        time_base, default_duration, end = float(stream.time_base), self._get_default_duration(stream), None
        for frame in frames:
            timestamp = frame.best_effort_timestamp
            if end is None and is_after_seek and (timestamp is None or (is_video and not frame.key_frame)):
                return
            timestamp = (end or 0) if timestamp is None else timestamp - origin
            if is_video:
                duration = frame.duration if frame.duration > 0 else default_duration
            else:
                duration = round(frame.samples / frame.sample_rate / time_base)
            end = timestamp + duration
            yield TimedFrame(timestamp, duration, frame)

    def _run_decoder(self, codec: Any, packets: Iterator[Packet]) -> Iterator[Any]:
        """Like FFmpeg, skip a video file's isolated invalid packets, and those before its first decodable frame."""
        error_count, has_output = 0, False
        for packet in packets:
            try:
                frames, error_count = codec.decode(packet), 0
            except av.FFmpegError:
                error_count += has_output
                if self.video_stream is None or error_count > _MAX_CONSECUTIVE_ERRORS:
                    raise
                continue
            has_output |= bool(frames)
            yield from frames
        self._check_complete()
        yield from codec.decode(None)

    def _get_default_duration(self, stream: Any) -> int:
        return max(round(1 / (self.fps * stream.time_base)), 1) if stream.type == "video" else 0

    @staticmethod
    def _convert_to_ticks(stream: Any, seconds: Fraction) -> int:
        return floor(seconds / stream.time_base + Fraction(1, 2))


def _is_exact_from(first: TimedFrame, start_ticks: Fraction) -> bool:
    """Return whether frames from `start_ticks` on have the right timestamps, if decoding starts at `first`."""
    # FFmpeg notices that `pts` is in decoding order, and switches to `dts`, only after the first reordered frame.
    may_switch = first.frame.pts is not None and first.frame.dts is not None and first.frame.dts > first.frame.pts
    return first.timestamp + may_switch * _REORDER_DETECTION_FRAMES * first.duration <= start_ticks


def _select_stream(streams: list[Any], get_score: Callable[[Any], int]) -> Any:
    return max(
        (stream for stream in streams if stream.codec_context is not None and stream.time_base),
        key=lambda stream: (
            get_score(stream.codec_context) + _DEFAULT_STREAM_BONUS * bool(stream.disposition & Disposition.default)
        ),
        default=None,
    )


def _select_video_stream(container: Any) -> Any:
    streams = [stream for stream in container.streams.video if not stream.disposition & Disposition.attached_pic]
    return _select_stream(streams, lambda codec: codec.width * codec.height)


def _select_audio_stream(container: Any) -> Any:
    return _select_stream(container.streams.audio, lambda codec: codec.channels)
