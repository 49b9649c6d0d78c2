"""Subtitles, either as an MP4 subtitle stream or burned into the frames."""

import struct
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from itertools import accumulate, islice
from math import ceil
from textwrap import wrap
from typing import Any

import av
import numpy as np
from PIL import Image, ImageDraw, ImageFont

Subtitles = Sequence[tuple[str, int]]  # consecutive (text, frame_count) pairs
_ASS_HEADER = b"""[Script Info]
ScriptType: v4.00+

[V4+ Styles]
Format: Name, Fontname, Fontsize, PrimaryColour, Alignment
Style: Default,Arial,16,&Hffffff,2
"""
_TIME_BASE = Fraction(1, 1000)
_MIN_DISPLAY_WIDTH = 512
_MAX_LINES = 3
_FONT_SIZE = 18


def add_subtitle_stream(container: Any) -> Any:
    """Add a `mov_text` stream that players display by default.

    Args:
        container: A PyAV output container in the MP4 format.

    Returns:
        The new stream.
    """
    stream = container.add_stream("mov_text")
    stream.codec_context.subtitle_header = _ASS_HEADER
    stream.disposition = av.stream.Disposition.default
    stream.codec_context.time_base = _TIME_BASE
    return stream


def encode_subtitle_packets(stream: Any, subtitles: Subtitles, fps: float) -> Iterator[av.Packet]:
    """Encode subtitles without FFmpeg's encoder, which would interpret braces and backslashes as styling.

    Args:
        stream: The result of `add_subtitle_stream`.
        subtitles: Consecutive `(text, frame_count)` pairs, starting at frame 0.
        fps: The video's frame rate.

    Yields:
        One packet per subtitle.
    """
    boundary_frames = accumulate((frame_count for _, frame_count in subtitles), initial=0)
    boundaries_ms = [round(1000 * frame_index / fps) for frame_index in boundary_frames]
    for (text, _), start, end in zip(subtitles, boundaries_ms, boundaries_ms[1:]):
        packet = av.Packet(struct.pack(">H", len(text.encode())) + text.encode())
        packet.stream, packet.time_base = stream, _TIME_BASE
        packet.pts, packet.dts, packet.duration = start, start, end - start
        yield packet


def upscale_frames(frames: np.ndarray) -> np.ndarray:
    """Upscale frames for display: browsers blur small videos, and H.264 halves the chroma resolution.

    Args:
        frames: `(..., height, width, 3)`.

    Returns:
        The frames with each pixel repeated by the smallest integer factor that gives a width of at least 512.
    """
    scale = ceil(_MIN_DISPLAY_WIDTH / frames.shape[-2])
    return frames.repeat(scale, -3).repeat(scale, -2)


def burn_in_subtitles(video: Iterable[np.ndarray], subtitles: Subtitles) -> Iterator[np.ndarray]:
    """Draw subtitles below the frames. Browsers do not display the subtitle stream of an MP4 file.

    Args:
        video: uint8 RGB `(height, width, 3)` frames.
        subtitles: Consecutive `(text, frame_count)` pairs, starting at frame 0.

    Yields:
        Each frame that has a subtitle, upscaled by `upscale_frames`, above a banner with up to three lines of text.
    """
    frames, font = iter(video), ImageFont.load_default(_FONT_SIZE)
    for text, frame_count in subtitles:
        banner = None
        for frame in map(upscale_frames, islice(frames, frame_count)):
            if banner is None:
                banner = _render_banner(text, frame.shape[1], font)
            yield np.concatenate([frame, banner])


def _render_banner(text: str, width: int, font: Any) -> np.ndarray:
    image = Image.new("RGB", (width, (_MAX_LINES + 1) * _FONT_SIZE + 4), "#1f2330")
    characters_per_line = 19 * width // (10 * _FONT_SIZE)  # 1.9 characters per em
    wrapped_text = "\n".join(wrap(text, characters_per_line, max_lines=_MAX_LINES))
    center = image.width / 2, image.height / 2
    ImageDraw.Draw(image).multiline_text(center, wrapped_text, fill="white", font=font, anchor="mm", align="center")
    return np.asarray(image)
