"""Encoding and decoding of video, audio and arrays in memory."""

import io
from collections.abc import Iterable
from fractions import Fraction
from itertools import chain
from math import inf
from pathlib import Path

import av
import numpy as np

from mugen_story.decoding.audio import (
    SAMPLE_RATE,
    SAMPLE_RATE_RANGE,
    check_audio_duration,
    decode_audio_range,
    resample_frames,
)
from mugen_story.decoding.media_file import MediaFile
from mugen_story.errors import MugenStoryError, check_count
from mugen_story.subtitles import Subtitles, add_subtitle_stream, encode_subtitle_packets

MAX_AUDIO_SECONDS = 900
# With the macroblock tree enabled, x264's output is nondeterministic on processors with AVX-512.
_H264_OPTIONS = {"crf": "16", "preset": "veryfast", "x264-params": "mbtree=0"}
_BITEXACT_OPTIONS = {"fflags": "+bitexact"}


def encode_mp4(
    video: Iterable[np.ndarray], fps: float, audio: np.ndarray | None = None, subtitles: Subtitles = ()
) -> bytes:
    """Encode an MP4 file that browsers can play, with H.264 and AAC. Equal inputs give equal bytes.

    Args:
        video: At least one uint8 RGB `(height, width, 3)` frame. An odd height or width is padded by one pixel.
        fps: The frame rate.
        audio: float32 `(sample_count,)` at `SAMPLE_RATE`. Default: no audio stream.
        subtitles: Consecutive `(text, frame_count)` pairs for a subtitle stream.

    Returns:
        The content of the file.
    """
    frames = map(_pad_to_even_size, video)
    first_frame = next(frames)
    buffer = io.BytesIO()
    with av.open(buffer, "w", format="mp4", options=_BITEXACT_OPTIONS) as container:
        rate = Fraction(fps).limit_denominator(1001)
        video_stream = container.add_stream("libx264", rate=rate, options=_H264_OPTIONS)
        codec = video_stream.codec_context
        codec.height, codec.width = first_frame.shape[:2]
        codec.pix_fmt = "yuv420p"
        codec.colorspace = 6  # BT.601, which the conversion from RGB uses
        codec.thread_count = 1  # x264's bytes depend on its thread count
        audio_stream = None if audio is None else container.add_stream("aac", rate=SAMPLE_RATE, layout="mono")
        if subtitles:
            container.mux(list(encode_subtitle_packets(add_subtitle_stream(container), subtitles, fps)))
        for frame in chain([first_frame], frames):
            container.mux(video_stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(video_stream.encode())
        if audio_stream is not None and audio is not None:
            container.mux(audio_stream.encode(_to_audio_frame(audio)) + audio_stream.encode())
    return buffer.getvalue()


def encode_audio(audio: np.ndarray, format: str) -> bytes:
    """Encode a 16-bit mono audio file.

    Args:
        audio: float32 `(sample_count,)` in [-1, 1] at `SAMPLE_RATE`.
        format: "wav" or "flac".

    Returns:
        The content of the file.
    """
    buffer = io.BytesIO()
    with av.open(buffer, "w", format=format, options=_BITEXACT_OPTIONS) as container:
        codec = "flac" if format == "flac" else "pcm_s16le"
        stream = container.add_stream(codec, rate=SAMPLE_RATE, layout="mono", format="s16")
        assert isinstance(stream, av.AudioStream)
        container.mux(stream.encode(_to_audio_frame(audio)) + stream.encode())
    return buffer.getvalue()


def decode_audio(content: bytes, name: str, sample_rate: int = SAMPLE_RATE, stereo: bool = False) -> np.ndarray:
    """Decode an audio file of at most `MAX_AUDIO_SECONDS`.

    Args:
        content: The content of a file with an audio stream.
        name: The file's name in error messages.
        sample_rate: The sample rate of the result, in Hz.
        stereo: Return the first and the last channel instead of the mean of all channels.

    Returns:
        float32 `(sample_count,)`, or `(sample_count, 2)` if `stereo`.
    """
    with _open_audio_file(content, name) as file:
        check_audio_duration(name, file.declared_duration, MAX_AUDIO_SECONDS)
        return _require_samples(file, decode_audio_range(file, 0, inf, sample_rate, stereo, MAX_AUDIO_SECONDS))


def read_audio(path: Path, seconds: float) -> np.ndarray:
    """Read the start of a sound file, or of a video's audio on the timeline of its frames.

    Args:
        path: A file with an audio stream.
        seconds: The maximum duration.

    Returns:
        float32 `(sample_count,)` at `SAMPLE_RATE`, the mean of the channels.
    """
    with _open_audio_file(path, str(path)) as file:
        audio = decode_audio_range(file, 0, seconds, SAMPLE_RATE, max_seconds=MAX_AUDIO_SECONDS)
        starts_later = file.video_stream is not None and not len(audio)
        return np.zeros(1, np.float32) if starts_later else _require_samples(file, audio)


def resample_audio(audio: np.ndarray, sample_rate: int) -> np.ndarray:
    """Resample mono audio to `SAMPLE_RATE`.

    Args:
        audio: float32 `(sample_count,)`.
        sample_rate: The sample rate of `audio`, in Hz, within `SAMPLE_RATE_RANGE`.

    Returns:
        The resampled float32 waveform, or `audio` itself if the rates are equal.
    """
    check_count("The sample rate", sample_rate, *SAMPLE_RATE_RANGE)
    return (
        audio if sample_rate == SAMPLE_RATE else resample_frames([_to_audio_frame(audio, sample_rate)], SAMPLE_RATE)[0]
    )


def _open_audio_file(source: Path | bytes, name: str) -> MediaFile:
    file = MediaFile(source, name, "sound file")
    if file.audio_stream is None:
        file.close()
        raise MugenStoryError(f"{name} has no sound. Pass a sound file, or a video with an audio track.")
    return file


def _require_samples(file: MediaFile, audio: np.ndarray) -> np.ndarray:
    if not len(audio):
        raise file.create_error("it has no samples")
    return audio


def encode_array(array: np.ndarray) -> bytes:
    """Serialize an array in the `.npy` format.

    Args:
        array: Any shape, and any dtype but `object`.

    Returns:
        The content of the file.
    """
    np.save(buffer := io.BytesIO(), array, allow_pickle=False)
    return buffer.getvalue()


def decode_array(content: bytes) -> np.ndarray:
    """Deserialize an array without unpickling.

    Args:
        content: The content of a `.npy` file.

    Returns:
        The array.
    """
    return np.load(io.BytesIO(content), allow_pickle=False)


def _pad_to_even_size(frame: np.ndarray) -> np.ndarray:
    """4:2:0 chroma subsampling requires an even height and width."""
    row_padding, column_padding = frame.shape[0] % 2, frame.shape[1] % 2
    return (
        np.pad(frame, ((0, row_padding), (0, column_padding), (0, 0)), mode="edge")
        if row_padding or column_padding
        else frame
    )


def _to_audio_frame(audio: np.ndarray, sample_rate: int = SAMPLE_RATE) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(audio[None], np.float32), format="fltp", layout="mono")
    frame.sample_rate = sample_rate
    frame.pts = 0
    return frame
