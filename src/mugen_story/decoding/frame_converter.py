"""Conversion of decoded frames to the picture that a player displays, at any size."""

import struct
from fractions import Fraction
from typing import NamedTuple

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace, Interpolation, VideoReformatter

from .tone_mapping import HDR_TRANSFERS, tone_map

Size = tuple[int, int]  # height, width
# With the default rounding, a conversion from BT.709 darkens the picture by two levels.
_YUV_INTERPOLATION = Interpolation.BICUBIC | Interpolation.ACCURATE_RND


class _Orientation(NamedTuple):
    """The operations that display a stored frame, in this order."""

    transpose: bool = False
    flip_rows: bool = False
    flip_columns: bool = False

    def transform_size(self, size: Size) -> Size:
        return size[::-1] if self.transpose else size

    def transform_pixels(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels.swapaxes(0, 1) if self.transpose else pixels
        return pixels[:: -1 if self.flip_rows else 1, :: -1 if self.flip_columns else 1]


class FrameConverter:
    """Applies a frame's orientation, pixel aspect ratio and transfer function. Not thread-safe.

    Args:
        pixel_aspect: The displayed width of a pixel divided by its height.
        tone_mapping: Whether to convert HDR frames to SDR.
    """

    def __init__(self, pixel_aspect: Fraction = Fraction(1), tone_mapping: bool = True) -> None:
        self._pixel_aspect, self._tone_mapping = pixel_aspect, tone_mapping
        self._scalers: dict[Size, VideoReformatter] = {}

    def get_display_size(self, frame: av.VideoFrame) -> Size:
        """Compute a frame's size after its pixel aspect ratio and orientation are applied.

        Args:
            frame: A decoded frame.

        Returns:
            `(height, width)` in pixels.
        """
        return _read_orientation(frame).transform_size((frame.height, max(round(frame.width * self._pixel_aspect), 1)))

    def is_display_ready(self, frame: av.VideoFrame) -> bool:
        """Return whether a frame can be encoded without conversion.

        Args:
            frame: A decoded frame.

        Returns:
            True if it is 8-bit 4:2:0 with an even height and width, and is displayed as it is stored.
        """
        is_even_yuv420 = frame.format.name in ("yuv420p", "yuvj420p") and not (frame.height % 2 or frame.width % 2)
        return (
            is_even_yuv420 and self._pixel_aspect == 1 and not any(_read_orientation(frame)) and not self._is_hdr(frame)
        )

    def convert_to_rgb(self, frame: av.VideoFrame, size: Size | None = None) -> np.ndarray:
        """Convert `frame` to an array.

        Args:
            frame: A frame in any pixel format.
            size: The picture is scaled to cover this `(height, width)` and center-cropped. Default: the display size.

        Returns:
            uint8 RGB `(height, width, 3)`.
        """
        orientation, is_hdr = _read_orientation(frame), self._is_hdr(frame)
        height, width = orientation.transform_size(size or self.get_display_size(frame))
        rows, columns = self._compute_cover_size(frame, height, width) if size else (height, width)
        pixel_format = "rgb48le" if is_hdr else "rgb24"
        scaled = self._get_scaler(height, width).reformat(
            frame, columns, rows, pixel_format, interpolation="LANCZOS", threads=1
        )
        top, left = (rows - height) // 2, (columns - width) // 2
        pixels = scaled.to_ndarray()[top : top + height, left : left + width]
        if is_hdr:
            pixels = tone_map(pixels, frame.color_trc, frame.color_primaries)
        return np.ascontiguousarray(orientation.transform_pixels(pixels))

    def convert_to_yuv(self, frame: av.VideoFrame, size: Size) -> av.VideoFrame:
        """Convert `frame` to an encoder's input, without a conversion to RGB where possible.

        Args:
            frame: A frame in any pixel format. It is cropped in place.
            size: An even `(height, width)`, as in `convert_to_rgb`.

        Returns:
            A yuv420p frame in limited-range BT.601.
        """
        height, width = size
        if self._is_hdr(frame) or any(_read_orientation(frame)):
            frame = av.VideoFrame.from_ndarray(self.convert_to_rgb(frame, size), format="rgb24")
        else:  # cropping first avoids scaling pixels that are discarded
            rows, columns = self._compute_cover_size(frame, height, width)
            frame.crop_top = frame.crop_bottom = _compute_even_margin(frame.height, height / rows)
            frame.crop_left = frame.crop_right = _compute_even_margin(frame.width, width / columns)
            frame.apply_cropping(unaligned=True)
        color = {"dst_colorspace": Colorspace.ITU601, "dst_color_range": ColorRange.MPEG}
        scaler = self._get_scaler(0, 0)
        converted = scaler.reformat(
            frame, width, height, "yuv420p", interpolation=_YUV_INTERPOLATION, threads=1, **color
        )
        converted.pict_type = 0  # an encoder would copy the source's frame types
        return converted

    def _is_hdr(self, frame: av.VideoFrame) -> bool:
        return self._tone_mapping and frame.color_trc in HDR_TRANSFERS

    def _compute_cover_size(self, frame: av.VideoFrame, height: int, width: int) -> Size:
        display_width = frame.width * float(self._pixel_aspect)
        scale = max(height / frame.height, width / display_width)
        return max(round(frame.height * scale), height), max(round(display_width * scale), width)

    def _get_scaler(self, height: int, width: int) -> VideoReformatter:
        """Return one scaler per output size, since changing a scaler's size recomputes its filters."""
        if (height, width) not in self._scalers:
            self._scalers[height, width] = VideoReformatter()
        return self._scalers[height, width]


def _compute_even_margin(length: int, retained_fraction: float) -> int:
    return min(2 * round(length * (1 - retained_fraction) / 4), (length - 1) // 4 * 2)


def _read_orientation(frame: av.VideoFrame) -> _Orientation:
    """Return the nearest of the eight orientations. The display matrix maps (x, y) to (ax + cy, bx + dy)."""
    matrix = frame.side_data.get("DISPLAYMATRIX")
    if matrix is None:
        return _Orientation()
    a, b, _, c, d = struct.unpack_from("=5i", bytes(matrix))
    if abs(a) + abs(d) >= abs(b) + abs(c):
        return _Orientation(False, d < 0, a < 0)
    return _Orientation(True, b < 0, c < 0)
