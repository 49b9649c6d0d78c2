"""Sprites of the ten monsters, facing left. Each has a distinct color and silhouette, as a cell may be 6 px wide."""

from PIL import Image

from .canvas import INK, WHITE, Canvas, darken_color, lighten_color
from .shapes import (
    get_polar_point,
    make_box,
    make_circle,
    make_curve,
    make_ellipse,
    make_half_plane,
    make_polygon,
    make_polyline,
    make_union,
)

_MOUTH, _TONGUE = "#4a1040", "#ff7d8c"


def _draw_gear(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    steel, hub = "#666d7a", (50, 92)
    tooth = ((-15, 37), (-13, 50), (0, 46), (10, 37))
    corners = [
        get_polar_point(hub, radius, 36 * index + 18 * is_moving + angle)
        for index in range(10)
        for angle, radius in tooth
    ]
    canvas.fill_shaded(make_polygon(*corners), "#9aa1ad", 3)
    canvas.fill_shaded(make_circle(*hub, 36), steel, 0)
    canvas.fill(make_circle(*hub, 30).outline(1.6), lighten_color(steel, 0.25))
    for index in range(5):
        canvas.fill(make_circle(*get_polar_point(hub, 22, 72 * index + 36 * is_moving), 4), "#343746")
    canvas.fill_shaded(make_circle(*hub, 14), "#343746", 0)
    canvas.draw_eye(*hub, 7.5, is_dead)


def _draw_barnacle(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    violet, gape = "#9440f5", 10 if is_moving or is_dead else 21
    canvas.fill_shaded(
        make_ellipse(50, 100, 42, 13).smooth_union(make_box(34, 60, 66, 110), 4), darken_color(violet, 0.15)
    )
    head = make_ellipse(50, 47, 41, 39)
    mouth = make_polygon((50, 54), (50 - 1.7 * gape, 0), (50 + 1.7 * gape, 0))
    canvas.fill(mouth & make_ellipse(50, 52, 38, 36), _MOUTH)
    for jaw in (-1, 1):
        for fraction in (0.3, 0.49, 0.66):
            x, y = 50 + jaw * 1.7 * gape * fraction, 54 - 54 * fraction
            canvas.fill_shaded(
                make_polygon((x + jaw * 1.5, y - 3), (x - jaw, y + 6), (x - jaw * 10, y - 4)).dilate(1),
                WHITE,
                0,
                "#e6d8ff",
            )
    canvas.fill_shaded(head - mouth, violet, 7)
    canvas.fill((head & mouth.dilate(5)) - mouth, lighten_color(violet, 0.35))
    canvas.fill(
        make_union(make_circle(19, 50, 4), make_circle(81, 50, 4), make_circle(76, 61, 2.5), make_circle(24, 61, 2.5)),
        lighten_color(violet, 0.35),
    )
    for x in (39, 61):
        canvas.draw_eye(x, 68, 8.5, is_dead)


def _draw_face(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    lime, top = "#b4e021", 12 if is_moving else 4
    canvas.fill_shaded(make_box(4, top, 96, 100, 13), lime, 8, "#86bd1f")
    canvas.fill(make_polyline(4, (14, top + 16), (16, top + 10), (24, top + 8)), lighten_color(lime, 0.6))
    for x, inward in ((29, 1), (65, -1)):
        canvas.draw_eye(x, top + 38, 12.5, is_dead)
        if not is_dead:
            canvas.fill(make_polyline(6.5, (x - 12 * inward, top + 22), (x + 11 * inward, top + 29)), "#3f6b1c")
    mouth = make_box(25, top + 60, 69, 84 if is_moving else 77, 6)
    canvas.fill(mouth, "#2f4f1c")
    for x in (35, 59):
        canvas.fill(make_polygon((x - 5, 85), (x, top + 65), (x + 5, 85)).dilate(0.8) & mouth, WHITE)


def _draw_slime(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    blue, top = "#1f66ff", 42 if is_moving else 28
    body = make_ellipse(49, top + 42, 42 if is_moving else 36, 36).smooth_union(make_ellipse(50, 95, 46, 11), 3)
    canvas.fill_shaded(body.smooth_union(make_curve(6, (52, top + 14), (55, top + 2), (66, top + 1)), 4), blue, 8)
    canvas.fill(
        make_ellipse(31, top + 18, 8, 3.6, -35) | make_circle(74, top + 32, 4) | make_circle(79, top + 42, 2.4),
        lighten_color(blue, 0.5),
    )
    for x in (30, 54):
        canvas.draw_eye(x, top + 35, 9, is_dead)
    canvas.fill(make_circle(42, top + 46, 6) & make_half_plane(top + 46), "#141a66")


def _draw_mouse(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    fur, shade, pink, step = "#faf5ee", "#d9cfd2", "#ffa5b4", 7 if is_moving else -2
    canvas.fill(make_curve(4.5, (82, 84), (104, 72), (91 + step / 2, 47 + step)), pink)
    canvas.fill_shaded(make_ellipse(36 - step, 96, 9, 4.5) | make_ellipse(70 + step, 96, 10, 4.5), pink, 1)
    canvas.fill_shaded(make_circle(26, 41, 14), shade, 2)
    snout = make_polygon((9, 73), (34, 57), (36, 85)).dilate(4)
    canvas.fill_shaded(make_ellipse(59, 72, 30, 24).smooth_union(snout | make_circle(36, 69, 21), 2), fur, 6, shade)
    canvas.fill_shaded(make_circle(51, 41, 18), fur, 3, shade)
    canvas.fill(make_circle(50, 42, 10.5), pink)
    canvas.fill(make_circle(6, 72, 4.6), "#f0708c")
    canvas.draw_eye(24, 67, 6, is_dead, has_sclera=False)
    canvas.fill(make_curve(1.6, (19, 79), (25, 84), (31, 79)), darken_color(shade, 0.45))


def _draw_snail(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    orange, skin, offset_x = "#ff8614", "#8fd9a8", 0 if is_moving else 5
    stalks = ((7 + offset_x, 35 + 5 * is_moving), (23 + offset_x, 32 + 5 * is_moving))
    foot = make_polyline(15, (22, 93), (90 - offset_x, 95)).smooth_union(
        make_polyline(24, (22, 88), (15 + offset_x, 66)), 2
    )
    canvas.fill_shaded(
        make_union(foot, *(make_polyline(5, (15 + offset_x, 62), tip) | make_circle(*tip, 7.6) for tip in stalks)),
        skin,
        3,
    )
    for tip in stalks:
        canvas.draw_eye(*tip, 6.4, is_dead)
    canvas.fill(make_curve(2, (8 + offset_x, 68), (13 + offset_x, 74), (19 + offset_x, 68)), darken_color(skin, 0.6))
    center = (62, 56 + 3 * is_moving)
    canvas.fill_shaded(make_circle(*center, 36), orange, 7, "#e8620f")
    spiral = [get_polar_point(center, 2 + angle / 23, angle + 25 * is_moving - 40) for angle in range(0, 600, 15)]
    canvas.fill(make_polyline(4.5, *spiral), "#b8400f")
    canvas.fill(make_ellipse(47, center[1] - 25, 7, 2.8, -32), lighten_color(orange, 0.55))


def _draw_ladybug(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    red, black, offset_y = "#e81c14", "#3f3145", -9 if is_moving else 0
    for x in (36, 56, 76):
        canvas.fill(make_polyline(5.5, (x, 84 + offset_y), (x + (9 if is_moving else -4), 97 + offset_y / 2)), black)
    if is_moving:
        canvas.fill_shaded(make_ellipse(76, 62, 22, 9, -8), "#eaf6ff", 2)
    canvas.fill(make_ellipse(54, 80 + offset_y, 34, 12), black)
    tilt, hinge = -24 if is_moving else 0, (28, 72)
    shell = make_ellipse(58, 76, 40, 46) & make_box(0, 0, 98, 87, 9)
    spots = make_union(
        make_circle(48, 50, 6.5), make_circle(73, 52, 6.5), make_circle(60, 72, 7), make_circle(86, 73, 5.5)
    )
    canvas.fill_shaded(shell.rotate(tilt, hinge).translate(0, offset_y), red, 6)
    canvas.fill(spots.rotate(tilt, hinge).translate(0, offset_y), black)
    canvas.fill(make_ellipse(58, 37, 8, 2.6, 2).rotate(tilt, hinge).translate(0, offset_y), lighten_color(red, 0.55))
    feelers = make_curve(2.6, (18, 58), (16, 47), (8, 45)) | make_circle(7, 45, 3.6)
    canvas.fill_shaded((make_circle(22, 73, 19) | feelers).translate(0, offset_y), black, 3)
    canvas.draw_eye(17, 70 + offset_y, 8, is_dead)
    canvas.fill(make_curve(1.8, (13, 83), (19, 87), (25, 82)).translate(0, offset_y), lighten_color(black, 0.6))


def _draw_worm(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    peach, shade = "#ffab91", "#f08678"
    heights = (88, 72, 60, 69, 86) if is_moving else (89, 87, 84, 86, 86)
    for index, (x, y) in enumerate(zip((88, 77, 61, 45, 30), heights)):
        canvas.fill_shaded(
            make_circle(x, y, min(11 + 2 * index, 14.5)), peach if index % 2 else lighten_color(peach, 0.15), 4, shade
        )
    top = 55 if is_moving else 46
    canvas.fill_shaded(make_circle(25, top + 22, 14.5), peach, 4, shade)
    canvas.fill_shaded(make_circle(23, top, 21), lighten_color(peach, 0.15), 5, shade)
    for left in (13.5, 31.5):
        canvas.draw_eye(left, top - 3, 5.4, is_dead, has_sclera=False)
    canvas.fill(make_curve(2, (16, top + 7), (21, top + 12), (27, top + 7)), _MOUTH)


def _draw_frog(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    green, offset_y = "#12ad4b", -20 if is_moving else 0
    limb = darken_color(green, 0.12)
    if is_moving:
        canvas.fill_shaded(make_polyline(12, (66, 58), (84, 74), (82, 92)) | make_ellipse(87, 94, 11, 5, 20), limb, 3)
        canvas.fill_shaded(
            make_polyline(9, (32, 58), (11, 74)) | make_polyline(10, (54, 64), (62, 91)) | make_ellipse(62, 94, 9, 5),
            limb,
            2,
        )
    eyes = ((25, 39 + offset_y), (56, 37 + offset_y))
    body = make_ellipse(41, 62, 38, 24).smooth_union(make_ellipse(52, 76, 33, 21), 2).translate(0, offset_y)
    canvas.fill_shaded(body.smooth_union(make_union(*(make_circle(*eye, 14) for eye in eyes)), 1), green, 6)
    canvas.fill(make_ellipse(40, 86 + offset_y, 21, 13) & body.dilate(-1.5), "#b9efa0")
    if not is_moving:
        canvas.fill_shaded(make_ellipse(80, 81, 16, 19, 25) | make_ellipse(76, 96, 20, 4.5), limb, 3)
        canvas.fill_shaded(make_polyline(8, (22, 82), (20, 95)) | make_ellipse(16, 96, 11, 4.5), limb, 2)
    for eye in eyes:
        canvas.draw_eye(*eye, 9.5, is_dead)
    canvas.fill(make_curve(2.8, (14, 60), (36, 74), (61, 59)).translate(0, offset_y), "#0b4d33")
    if is_dead:
        canvas.fill(make_polyline(8, (36, 71), (35, 77)), _TONGUE)


def _draw_bee(canvas: Canvas, is_moving: bool, is_dead: bool) -> None:
    yellow, black = "#ffe02e", "#3f3030"
    wings = ((76, 31, 72), (60, 27, 48)) if is_moving or is_dead else ((67, 22, 28), (46, 20, -10))
    for x, y, angle in wings:
        canvas.fill_shaded(make_ellipse(x, y, 12, 19, angle), "#f2fbff", 3, "#c9e6fa")
    canvas.fill(make_polygon((84, 55), (98, 64), (84, 71)).dilate(1), black)
    body = make_ellipse(46, 61, 43, 29)
    canvas.fill_shaded(body, yellow, 6, "#f5b61e")
    canvas.fill(body & (make_circle(4, 61, 46).outline(14) | make_circle(8, 61, 69).outline(14)), black)
    canvas.fill(make_curve(2.6, (25, 38), (23, 26), (14, 24)) | make_circle(13, 24, 3.6), black)
    canvas.draw_eye(22, 56, 9.5, is_dead)
    canvas.fill(make_curve(2, (16, 71), (23, 77), (30, 71)), INK)


def draw_monsters() -> dict[str, Image.Image]:
    """Return three RGBA images for each monster, named "{monster}", "{monster}_move" and "{monster}_dead"."""
    images = {}
    for draw in (
        _draw_gear,
        _draw_barnacle,
        _draw_face,
        _draw_slime,
        _draw_mouse,
        _draw_snail,
        _draw_ladybug,
        _draw_worm,
        _draw_frog,
        _draw_bee,
    ):
        for suffix in ("", "_move", "_dead"):
            canvas = Canvas()
            draw(canvas, suffix == "_move", suffix == "_dead")
            images[draw.__name__.removeprefix("_draw_") + suffix] = canvas.to_image()
    return images
