"""Sprites of Mugen, a hooded character whose goggles form an infinity sign (the name means "infinity")."""

from typing import NamedTuple

from PIL import Image

from .canvas import INK, WHITE, Canvas, darken_color, lighten_color
from .shapes import (
    Point,
    Shape,
    make_box,
    make_circle,
    make_curve,
    make_ellipse,
    make_half_plane,
    make_polygon,
    make_polyline,
    make_union,
)

SUIT, SKIN, SCARF, BOOTS = "#ff1f8f", "#ffe9d2", "#fff6fa", "#9c0f68"
_SCARF_SHADE = "#ffc2de"


class Pose(NamedTuple):
    """Joint positions of one pose, in shape units. The ground is at y = 100.

    Args:
        head: Center of the head.
        hands: The hands on the image's left and right.
        feet: The feet on the image's left and right.
        scarf_tip: End of the scarf.
        tilt: Clockwise rotation of the head in degrees.
        view: "front", "back", "hurt" or "cheering".
    """

    head: Point
    hands: tuple[Point, Point]
    feet: tuple[Point, Point]
    scarf_tip: Point
    tilt: float = 0
    view: str = "front"


_POSES = {
    "stand": Pose((50, 24), ((17, 76), (83, 76)), ((36, 93), (63, 93)), (8, 64)),
    "walk1": Pose((51, 23), ((13, 77), (88, 66)), ((16, 92), (82, 93)), (3, 52), 4),
    "walk2": Pose((49, 22), ((41, 76), (68, 74)), ((42, 88), (52, 93)), (4, 61)),
    "jump": Pose((49, 24), ((11, 62), (91, 56)), ((24, 93), (76, 80)), (8, 77), -8, "cheering"),
    "duck": Pose((49, 62), ((11, 88), (89, 88)), ((28, 93), (70, 93)), (4, 76)),
    "climb1": Pose((52, 25), ((9, 40), (88, 72)), ((31, 93), (71, 79)), (42, 78), 4, "back"),
    "climb2": Pose((48, 25), ((12, 72), (91, 40)), ((29, 79), (69, 93)), (58, 78), -4, "back"),
    "hit": Pose((46, 28), ((9, 58), (91, 54)), ((22, 93), (81, 87)), (6, 72), -15, "hurt"),
}


def draw_mugen() -> dict[str, Image.Image]:
    """Return an RGBA image for each pose name, and one named "shield"."""
    return {**{name: _draw_pose(pose) for name, pose in _POSES.items()}, "shield": _draw_shield()}


def _draw_pose(pose: Pose) -> Image.Image:
    canvas = Canvas((256, 512), top=-100)
    neck, is_back_view = min(pose.head[1] + 33, 84), pose.view == "back"
    hips = min(neck + 22, 90)
    for hip, (x, y) in zip((41, 59), pose.feet):
        canvas.fill_shaded(make_polyline(15, (hip, hips), (x, y - 2)), darken_color(SUIT, 0.08), 2)
        canvas.fill_shaded(
            make_ellipse(x + (0 if is_back_view else 2), y + 1, 13, 8) - make_half_plane(y + 7), BOOTS, 2
        )
    canvas.fill_shaded(make_polyline(14, (66, neck + 6), pose.hands[1]), SUIT, 3)
    canvas.fill_shaded(make_circle(*pose.hands[1], 8.5), SCARF, 2, _SCARF_SHADE)
    canvas.fill_shaded(make_box(26, neck - 10, 74, hips + 7, 17), SUIT)
    canvas.fill_shaded(make_polyline(14, (34, neck + 6), pose.hands[0]), SUIT, 3)
    knot = (50 if is_back_view else 30, neck)
    x, y = pose.scarf_tip
    tail = make_polygon(knot, (x, y - 4), (x + 4, y), (x + 2, y + 5)).dilate(2.5)
    canvas.fill_shaded(tail | make_curve(10, (28, neck - 2), (50, neck + 6), (73, neck - 2)), SCARF, 2, _SCARF_SHADE)
    _draw_head(canvas, pose)
    for hand in pose.hands if is_back_view else pose.hands[:1]:
        canvas.fill_shaded(make_circle(*hand, 8.5), SCARF, 2, _SCARF_SHADE)
    return canvas.to_image()


def _draw_head(canvas: Canvas, pose: Pose) -> None:
    def to_canvas(shape: Shape) -> Shape:
        return shape.rotate(pose.tilt, (0, 0)).translate(*pose.head)

    hood = make_box(-42, -32, 42, 33, 30)
    ears = [make_polygon((sign * 33, -14), (sign * 32, -36), (sign * 12, -27)).dilate(5) for sign in (-1, 1)]
    canvas.fill_shaded(to_canvas(hood.smooth_union(make_union(*ears), 1.2)), SUIT, 6)
    canvas.fill(to_canvas(make_curve(7, (-38, -13), (0, -23), (38, -13)) & hood), BOOTS)
    if pose.view == "back":
        canvas.fill(to_canvas(make_box(-6, -23, 6, -13, 2.5)), SCARF)
        canvas.fill(to_canvas(make_curve(1.6, (0, -8), (2, 10), (0, 27))), darken_color(SUIT, 0.17))
        return
    canvas.fill(to_canvas(make_union(*(ear.dilate(-6.5) for ear in ears)) - hood.dilate(-1)), lighten_color(SUIT, 0.55))
    face = make_box(-18, -8, 39, 27, 16)
    canvas.fill(to_canvas(face.dilate(1.5)), darken_color(SUIT, 0.25))
    canvas.fill(to_canvas(face), "#f9c9b4")
    canvas.fill(to_canvas(face & face.translate(1, 3)), SKIN)
    lenses = [
        make_circle(9 + sign * 12, -20, 7).smooth_union(make_polyline(0, (9, -20), (9 + sign * 9, -20)), 1.6)
        for sign in (-1, 1)
    ]
    canvas.fill(to_canvas(make_union(*lenses).dilate(2.6)), SCARF)
    canvas.fill(to_canvas(make_circle(-3, -20, 6) | make_circle(21, -20, 6)), "#8a1470")
    canvas.fill(
        to_canvas(make_ellipse(-5, -22, 2.4, 1.6, -40) | make_ellipse(19, -22, 2.4, 1.6, -40)), lighten_color(SUIT, 0.7)
    )
    canvas.fill(to_canvas(make_ellipse(-8, 19, 4.5, 3) | make_ellipse(30, 19.5, 3.2, 2.4)), "#ffa6b8")
    for x, inward in ((0, 1), (26.5, -1)):  # On pixel centers in a 128 px frame, so that the eyes stay dark.
        if pose.view == "hurt":
            canvas.fill(
                to_canvas(make_polyline(3.4, (x - 4 * inward, 2), (x + 4 * inward, 7), (x - 4 * inward, 12))), INK
            )
        else:
            canvas.fill(to_canvas(make_ellipse(x, 8, 5.6, 7.8)), INK)
            canvas.fill(to_canvas(make_circle(x + 1.6, 4, 1.8)), WHITE)
    mouths = {"hurt": make_ellipse(13, 20, 4, 4.5), "cheering": make_circle(13, 17, 6.5) & make_half_plane(17)}
    canvas.fill(to_canvas(mouths.get(pose.view, make_curve(2, (9, 18), (13.5, 22.5), (18, 18)))), "#8c1c48")


def _draw_shield() -> Image.Image:
    canvas = Canvas((280, 512), top=-101, scale=280 / 115)
    bubble = make_box(1.2, -32, 113.8, 107.8, 50)
    canvas.fill(bubble.outline(2.4), "#d8fbff")
    canvas.fill(make_curve(3.2, (11, -2), (18, -18), (34, -24)), WHITE)
    return canvas.to_image()
