"""Rasterization of shapes in the built-in pack's style: flat color, a shaded crescent and a thin outline."""

import numpy as np
from PIL import Image, ImageColor

from .shapes import Shape, make_circle, make_ellipse, make_polyline

INK, WHITE = "#261a38", "#ffffff"
_SHADOW = "#2a1050"


def mix_colors(color: str, other: str, fraction: float) -> str:
    """Interpolate linearly between two colors.

    Args:
        color: A hex color.
        other: A hex color.
        fraction: The weight of `other`, from 0 to 1.

    Returns:
        A hex color.
    """
    pairs = zip(ImageColor.getrgb(color), ImageColor.getrgb(other))
    return "#" + "".join(f"{round(start + fraction * (end - start)):02x}" for start, end in pairs)


def darken_color(color: str, fraction: float = 0.2) -> str:
    """Mix a color with the shadow color.

    Args:
        color: A hex color.
        fraction: The weight of the shadow color, from 0 to 1.

    Returns:
        A hex color.
    """
    return mix_colors(color, _SHADOW, fraction)


def lighten_color(color: str, fraction: float = 0.4) -> str:
    """Mix a color with white.

    Args:
        color: A hex color.
        fraction: The weight of white, from 0 to 1.

    Returns:
        A hex color.
    """
    return mix_colors(color, WHITE, fraction)


class Canvas:
    """An antialiased RGBA drawing surface, which starts transparent.

    Args:
        size: `(width, height)` in pixels.
        top: The y coordinate of the top edge, in shape units.
        scale: Pixels per shape unit.
    """

    def __init__(self, size: tuple[int, int] = (256, 256), top: float = 0, scale: float = 2.56) -> None:
        self.scale = scale
        self.x = (np.arange(size[0], dtype=np.float32)[None] + 0.5) / scale
        self.y = (np.arange(size[1], dtype=np.float32)[:, None] + 0.5) / scale + top
        self.premultiplied = np.zeros((size[1], size[0], 4), np.float32)

    def compute_coverage(self, shape: Shape) -> np.ndarray:
        """Rasterize a shape.

        Args:
            shape: The shape.

        Returns:
            The covered fraction of each pixel, of shape `(height, width)`.
        """
        return (0.5 - shape.distance(self.x, self.y) * self.scale).clip(0, 1)

    def fill(self, shape: Shape, color: str, opacity: float = 1) -> None:
        """Composite a shape over the canvas.

        Args:
            shape: The shape.
            color: A hex color.
            opacity: From 0 to 1.
        """
        coverage = self.compute_coverage(shape)
        is_covered = coverage > 0
        rgba = np.array([*ImageColor.getrgb(color), 255], np.float32)
        alpha = opacity * coverage[is_covered, None]
        self.premultiplied[is_covered] += (rgba - self.premultiplied[is_covered]) * alpha

    def fill_shaded(self, shape: Shape, color: str, depth: float = 5, shade: str | None = None) -> None:
        """Fill a shape, with shading at the bottom and an outline.

        The outline dominates a downscaled sprite, so it is a darker shade of `color` and never black.

        Args:
            shape: The shape.
            color: A hex color.
            depth: Height of the shaded crescent, in shape units.
            shade: Hex color of the crescent. Defaults to a darkened `color`.
        """
        shade, inner = shade or darken_color(color, 0.17), shape.dilate(-1.3)
        self.fill(shape, darken_color(shade, 0.2))
        self.fill(inner, shade)
        self.fill(inner & shape.translate(-0.35 * depth, -depth), color)

    def clip_to(self, shape: Shape) -> None:
        """Erase everything outside a shape.

        Args:
            shape: The region to retain.
        """
        self.premultiplied *= self.compute_coverage(shape)[..., None]

    def draw_eye(self, x: float, y: float, radius: float, is_closed: bool = False, has_sclera: bool = True) -> None:
        """Draw an eye that looks to the left.

        Args:
            x: Horizontal position of the center.
            y: Vertical position of the center.
            radius: Radius in shape units.
            is_closed: Whether to draw a cross instead of the pupil.
            has_sclera: Whether to draw a white circle behind the pupil.
        """
        if has_sclera:
            self.fill(make_circle(x, y, radius), WHITE)
            x, radius = x - (0 if is_closed else 0.2 * radius), 0.72 * radius
        if is_closed:
            arm = 0.75 * radius
            stroke = make_polyline(max(0.55 * radius, 2.4), (x - arm, y - arm), (x + arm, y + arm))
            self.fill(stroke | stroke.rotate(90, (x, y)), INK)
        else:
            self.fill(make_ellipse(x, y, 0.9 * radius, 1.12 * radius), INK)
            self.fill(make_circle(x - 0.25 * radius, y - 0.42 * radius, 0.28 * radius), WHITE)

    def to_image(self) -> Image.Image:
        """Return the canvas as an RGBA image with straight alpha."""
        alpha = self.premultiplied[..., 3:]
        colors = self.premultiplied[..., :3] * 255 / alpha.clip(1e-3) * (alpha > 0.5)
        return Image.fromarray(np.dstack([colors, alpha]).round().clip(0, 255).astype(np.uint8))
