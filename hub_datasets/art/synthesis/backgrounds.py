"""The two backgrounds, which are 400 by 100 units and tile horizontally.

They have little detail, so that a video tokenizer spends its capacity on the sprites.
"""

import numpy as np
from PIL import Image, ImageColor

from .canvas import WHITE, Canvas
from .shapes import Shape, make_box, make_circle, make_ellipse, make_half_plane, make_polygon, make_union, make_wave

_WIDTH = 400


def draw_backgrounds() -> dict[str, Image.Image]:
    """Return an RGB image of 3072 by 768 pixels for each theme name."""
    return {
        "snow": _draw_snow_background().to_image().convert("RGB"),
        "space": _draw_space_background().to_image().convert("RGB"),
    }


def _create_gradient(*colors: str) -> Canvas:
    canvas = Canvas((3072, 768), scale=3072 / _WIDTH)
    stops = np.array([(*ImageColor.getrgb(color), 255) for color in colors])
    heights = np.linspace(0, 100, len(colors))
    canvas.premultiplied[:] = np.stack([np.interp(canvas.y, heights, channel) for channel in stops.T], axis=-1)
    return canvas


def _translate_wrapped(shape: Shape, offset_x: float, offset_y: float) -> Shape:
    """Translate `shape`, which is defined around the origin, wrapping around at the left and right edges."""
    return Shape(lambda x, y: shape.distance((x - offset_x + _WIDTH / 2) % _WIDTH - _WIDTH / 2, y - offset_y))


def _draw_snow_background() -> Canvas:
    canvas = _create_gradient("#5c9bd6", "#86b9e3", "#b4d3ea")
    cloud = make_box(-19, -2, 19, 4, 3).smooth_union(
        make_circle(-5, -3, 6.5) | make_circle(5, -1, 5), 0.5
    ) - make_half_plane(4)
    canvas.fill(
        make_union(*(_translate_wrapped(cloud, x, y) for x, y in ((62, 20), (168, 13), (255, 24), (362, 16)))),
        WHITE,
        0.1,
    )
    peak = make_polygon((0, 3), (70, 78), (-70, 78)).dilate(3)
    cap = peak - make_wave(13, 1.3, 9)
    shaded = peak & make_polygon((0, -5), (-3, 14), (6, 30), (2, 80), (90, 80), (90, -5))
    for x, y in ((88, 48), (205, 50), (318, 46), (25, 36), (145, 33), (262, 39), (378, 45)):
        canvas.fill(_translate_wrapped(peak, x, y), "#85b0dc")
        canvas.fill(_translate_wrapped(cap, x, y), "#a0c6e9")
        canvas.fill(_translate_wrapped(shaded, x, y), "#4f7fc0", 0.11)
    canvas.fill(make_wave(76, 4, _WIDTH / 3, 50), "#8fb9e0")
    canvas.fill(make_wave(86, 3, _WIDTH / 4, 10), "#99c1e4")
    return canvas


def _draw_space_background() -> Canvas:
    canvas = _create_gradient("#100e2e", "#1d1848", "#35235e")
    globe = make_circle(0, 0, 15)
    ring = (make_ellipse(0, 0, 30, 7.5) - make_ellipse(0, -0.4, 22, 4.6)) - (globe - make_half_plane(0))
    stripes = globe & (make_ellipse(0, -22, 40, 15).outline(2.5) | make_ellipse(0, -5, 40, 15).outline(2))
    for shape, color in ((globe, "#2f2968"), (stripes, "#362e72"), (ring, "#3d347a")):
        canvas.fill(_translate_wrapped(shape.rotate(-16, (0, 0)), 75, 32), color)
    for x, y, radius, color in ((205, 27, 11, "#232c5e"), (320, 42, 20, "#30235e")):
        canvas.fill(_translate_wrapped(make_circle(0, 0, radius), x, y), color)
        canvas.fill(
            _translate_wrapped(make_circle(0, 0, radius) - make_circle(-0.3 * radius, -0.25 * radius, radius), x, y),
            "#100e2e",
            0.22,
        )
    stars = ((16, 14), (34, 50), (118, 12), (141, 42), (170, 20), (238, 48), (262, 13), (288, 26), (365, 18), (388, 44))
    canvas.fill(make_union(*(make_circle(x, y, 0.4) for x, y in stars)), WHITE, 0.25)
    canvas.fill(make_wave(77, 4, _WIDTH / 3, 20), "#33265f")
    canvas.fill(make_wave(87, 3, _WIDTH / 4, 70), "#2b2054")
    return canvas
