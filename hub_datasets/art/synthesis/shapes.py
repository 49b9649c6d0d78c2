"""2D shapes as signed distance functions, which are negative inside. A cell is 100 units wide, and y points down."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from itertools import pairwise

import numpy as np

Point = tuple[float, float]


@dataclass(frozen=True)
class Shape:
    """A shape. The operators `|`, `&` and `-` are union, intersection and difference.

    Args:
        distance: Maps broadcastable arrays of x and y to the signed distance from the boundary.
    """

    distance: Callable[[np.ndarray, np.ndarray], np.ndarray]

    def __or__(self, other: "Shape") -> "Shape":
        return Shape(lambda x, y: np.minimum(self.distance(x, y), other.distance(x, y)))

    def __and__(self, other: "Shape") -> "Shape":
        return Shape(lambda x, y: np.maximum(self.distance(x, y), other.distance(x, y)))

    def __sub__(self, other: "Shape") -> "Shape":
        return Shape(lambda x, y: np.maximum(self.distance(x, y), -other.distance(x, y)))

    def smooth_union(self, other: "Shape", radius: float) -> "Shape":
        """Combine two shapes with a fillet where they meet.

        Args:
            other: The second shape.
            radius: Scale of the fillet.

        Returns:
            The union.
        """
        return Shape(lambda x, y: -radius * np.logaddexp(-self.distance(x, y) / radius, -other.distance(x, y) / radius))

    def dilate(self, amount: float) -> "Shape":
        """Offset the boundary.

        Args:
            amount: Distance to move it outward. A negative value shrinks the shape.

        Returns:
            The offset shape.
        """
        return Shape(lambda x, y: self.distance(x, y) - amount)

    def outline(self, width: float) -> "Shape":
        """Stroke the boundary.

        Args:
            width: Width of the stroke, which is centered on the boundary.

        Returns:
            The stroke.
        """
        return Shape(lambda x, y: np.abs(self.distance(x, y)) - width / 2)

    def translate(self, offset_x: float, offset_y: float) -> "Shape":
        """Move the shape.

        Args:
            offset_x: Distance to the right.
            offset_y: Distance down.

        Returns:
            The moved shape.
        """
        return Shape(lambda x, y: self.distance(x - offset_x, y - offset_y))

    def mirror(self) -> "Shape":
        """Return the shape reflected about x = 50, the center of a cell."""
        return Shape(lambda x, y: self.distance(100 - x, y))

    def rotate(self, degrees: float, center: Point) -> "Shape":
        """Rotate the shape.

        Args:
            degrees: Clockwise angle.
            center: Center of rotation.

        Returns:
            The rotated shape.
        """
        cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
        center_x, center_y = center

        def compute_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            rotated_x = center_x + cos * (x - center_x) + sin * (y - center_y)
            rotated_y = center_y + cos * (y - center_y) - sin * (x - center_x)
            return self.distance(rotated_x, rotated_y)

        return Shape(compute_distance)


def make_union(*shapes: Shape) -> Shape:
    """Combine shapes.

    Args:
        *shapes: At least one shape.

    Returns:
        Their union.
    """
    return reduce(Shape.__or__, shapes)


def make_half_plane(top: float) -> Shape:
    """Create the region below a horizontal line.

    Args:
        top: The y coordinate of the line.

    Returns:
        The shape.
    """
    return Shape(lambda x, y: top - y + 0 * x)


def make_wave(center_y: float, amplitude: float, period: float, crest_x: float = 0) -> Shape:
    """Create the region below a cosine wave.

    Args:
        center_y: The mean y coordinate of the wave.
        amplitude: Distance from the mean to a crest.
        period: Distance between crests.
        crest_x: The x coordinate of one crest.

    Returns:
        The shape.
    """

    def compute_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        angle = 2 * np.pi * (x - crest_x) / period
        return (center_y - amplitude * np.cos(angle) - y) / np.hypot(1, 2 * np.pi * amplitude / period * np.sin(angle))

    return Shape(compute_distance)


def make_circle(center_x: float, center_y: float, radius: float) -> Shape:
    """Create a filled circle.

    Args:
        center_x: Horizontal position.
        center_y: Vertical position.
        radius: The radius.

    Returns:
        The shape.
    """
    return Shape(lambda x, y: np.hypot(x - center_x, y - center_y) - radius)


def make_ellipse(center_x: float, center_y: float, half_width: float, half_height: float, degrees: float = 0) -> Shape:
    """Create a filled ellipse.

    Args:
        center_x: Horizontal position.
        center_y: Vertical position.
        half_width: Horizontal semi-axis, before rotation.
        half_height: Vertical semi-axis, before rotation.
        degrees: Clockwise rotation about the center.

    Returns:
        The shape.
    """

    def compute_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        u, v = (x - center_x) / half_width + 1e-6, (y - center_y) / half_height
        norm = np.hypot(u, v)
        return norm * (norm - 1) / np.hypot(u / half_width, v / half_height)  # Exact only near the edge.

    return Shape(compute_distance).rotate(degrees, (center_x, center_y)) if degrees else Shape(compute_distance)


def make_box(left: float, top: float, right: float, bottom: float, radius: float = 0) -> Shape:
    """Create a filled rectangle.

    Args:
        left: Minimum x.
        top: Minimum y.
        right: Maximum x.
        bottom: Maximum y.
        radius: Corner radius.

    Returns:
        The shape.
    """

    def compute_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        dx, dy = np.maximum(left - x, x - right) + radius, np.maximum(top - y, y - bottom) + radius
        return np.hypot(dx.clip(0), dy.clip(0)) + np.maximum(dx, dy).clip(None, 0) - radius

    return Shape(compute_distance)


def make_polyline(width: float, *points: Point) -> Shape:
    """Create a stroke of straight segments with round caps.

    Args:
        width: Stroke width.
        *points: At least two vertices.

    Returns:
        The shape.
    """

    def make_segment(start: Point, end: Point) -> Shape:
        delta_x, delta_y = end[0] - start[0], end[1] - start[1]

        def compute_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            x, y = x - start[0], y - start[1]
            t = ((x * delta_x + y * delta_y) / (delta_x**2 + delta_y**2)).clip(0, 1)
            return np.sqrt((x - t * delta_x) ** 2 + (y - t * delta_y) ** 2) - width / 2

        return Shape(compute_distance)

    return make_union(*(make_segment(start, end) for start, end in pairwise(points)))


def make_curve(width: float, start: Point, control: Point, end: Point) -> Shape:
    """Create a stroke along a quadratic Bézier curve.

    Args:
        width: Stroke width.
        start: First endpoint.
        control: Control point.
        end: Second endpoint.

    Returns:
        The shape.
    """
    t = np.linspace(0, 1, 9)[:, None]
    points = (1 - t) ** 2 * np.array(start) + 2 * t * (1 - t) * np.array(control) + t**2 * np.array(end)
    return make_polyline(width, *map(tuple, points.tolist()))


def make_polygon(*points: Point) -> Shape:
    """Create a filled polygon, using the even-odd rule.

    Args:
        *points: The vertices, in order.

    Returns:
        The shape.
    """
    closed = (*points, points[0])
    border = make_polyline(0, *closed)

    def compute_distance(x: np.ndarray, y: np.ndarray) -> np.ndarray:
        crossings = sum(
            ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
            for (x0, y0), (x1, y1) in pairwise(closed)
            if y0 != y1
        )
        return border.distance(x, y) * (1 - 2 * (crossings % 2))

    return Shape(compute_distance)


def get_polar_point(center: Point, radius: float, degrees: float) -> Point:
    """Convert polar coordinates to a point.

    Args:
        center: The origin.
        radius: Distance from `center`.
        degrees: Clockwise angle from straight up.

    Returns:
        `(x, y)`.
    """
    return center[0] + radius * np.sin(np.radians(degrees)), center[1] - radius * np.cos(np.radians(degrees))
