"""Decoding of audio onto a file's timeline."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from fractions import Fraction
from itertools import chain, groupby
from math import inf

import av
import numpy as np

from mugen_story.errors import MugenStoryError, check_count

from .media_file import MediaFile, TimedFrame

SAMPLE_RATE = 22_050
SAMPLE_RATE_RANGE = (1000, 768_000)
_PREROLL = Fraction(1, 4)  # seconds that the decoder and the resampler need before their output is exact
_MAX_TIMESTAMP_JITTER = 0.025  # seconds


def decode_audio_range(
    file: MediaFile, start: float, end: float, sample_rate: int, stereo: bool = False, max_seconds: float = inf
) -> np.ndarray:
    """Decode the audio stream of `file` between two times on its timeline.

    Args:
        file: A file whose `audio_stream` is not None.
        start: In seconds.
        end: In seconds, or infinity.
        sample_rate: Of the result.
        stereo: Return the first and the last channel instead of the mean of all channels.
        max_seconds: A longer result is an error.

    Returns:
        float32 `(sample_count,)`, or `(sample_count, 2)` if `stereo`. It ends at `end` or with the stream, and has
        zeros before a stream that starts late and in gaps.
    """
    segments = []
    with file.wrap_errors(), closing(file.decode(file.audio_stream, Fraction(start) - _PREROLL)) as frames:
        labeled_frames = _label_segments(file, frames, start, end, max_seconds)
        for (segment_start, _), group in groupby(labeled_frames, key=lambda pair: pair[0]):
            channels = resample_frames((frame for _, frame in group), sample_rate)
            samples = channels[[0, -1]].T if stereo else channels.mean(axis=0)
            segments.append((round((segment_start - start) * sample_rate), samples))
    sample_count = max([0, *(offset + len(samples) for offset, samples in segments)])
    if end < inf:
        sample_count = min(sample_count, round((end - start) * sample_rate))
    audio = np.zeros((sample_count, 2) if stereo else sample_count, np.float32)
    for offset, samples in segments:
        destination = audio[max(offset, 0) : max(offset + len(samples), 0)]
        destination[:] = samples[max(-offset, 0) :][: len(destination)]
    if not np.isfinite(audio).all():
        raise MugenStoryError(f"{file.name} has samples that are not numbers. Replace it.")
    return audio


def resample_frames(frames: Iterable[av.AudioFrame], sample_rate: int) -> np.ndarray:
    """Resample contiguous frames of one format. FFmpeg's downmix is not used, since it is louder than the mean.

    Args:
        frames: At least one frame.
        sample_rate: Of the result.

    Returns:
        float32 `(channel_count, sample_count)`.
    """
    resampler = av.AudioResampler(format="fltp", rate=sample_rate)
    chunks = [chunk.to_ndarray() for frame in chain(frames, [None]) for chunk in resampler.resample(frame)]
    return np.hstack(chunks) if chunks else np.zeros((1, 0), np.float32)


def check_audio_duration(name: str, seconds: float, max_seconds: float) -> None:
    """Raise `MugenStoryError` if audio is too long.

    Args:
        name: The file's name in the error message.
        seconds: The duration.
        max_seconds: The limit.
    """
    if seconds > max_seconds:
        raise MugenStoryError(f"{name} is over the limit of {max_seconds / 60:g} minutes of sound. Cut it.")


def _label_segments(
    file: MediaFile, frames: Iterable[TimedFrame], start: float, end: float, max_seconds: float
) -> Iterator[tuple[tuple[float, tuple[object, ...]], av.AudioFrame]]:
    """Pair each frame with the start time and the format of its segment of contiguous frames."""
    time_base, segment, expected_time = float(file.audio_stream.time_base), None, -inf
    for timestamp, _, frame in frames:
        time, audio_format = timestamp * time_base, (frame.sample_rate, frame.layout.name, frame.format.name)
        is_contiguous = file.video_stream is None and start == 0  # there is no video to stay in sync with
        if is_contiguous or abs(time - expected_time) <= _MAX_TIMESTAMP_JITTER:
            time = 0.0 if segment is None else expected_time
        if time < expected_time:  # it overlaps samples that were already decoded
            continue
        if time >= end + _MAX_TIMESTAMP_JITTER:
            return
        if segment is None or time != expected_time or audio_format != segment[1]:
            check_count(f"The sample rate of {file.name}", frame.sample_rate, *SAMPLE_RATE_RANGE)
            segment = time, audio_format
        expected_time = time + frame.samples / frame.sample_rate
        check_audio_duration(file.name, min(expected_time, end) - start, max_seconds)
        frame.pts = None
        yield segment, frame
