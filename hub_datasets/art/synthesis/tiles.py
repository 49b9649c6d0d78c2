"""Sprites of the pickups, crates, ladder, lava, and each theme's ground."""

from PIL import Image

from .canvas import WHITE, Canvas, darken_color, lighten_color
from .shapes import (
    Shape,
    get_polar_point,
    make_box,
    make_circle,
    make_ellipse,
    make_half_plane,
    make_polygon,
    make_polyline,
    make_union,
    make_wave,
)

_CELL = make_box(-10, -10, 110, 110)
_WOOD = "#a56c3f"


def draw_tiles() -> dict[str, Image.Image]:
    """Return an RGBA image for each theme-independent tile, by name."""
    brace = make_polyline(13, (16, 84), (84, 16))
    return {
        "coin": _draw_coin(),
        "gem": _draw_gem(),
        "ladder": _draw_ladder(),
        "crate": _draw_crate(),
        "crate_single": _draw_crate(brace),
        "crate_double": _draw_crate(brace | brace.mirror()),
        "crate_warning": _draw_crate(warning=True),
        "lava": _draw_lava(is_top=False),
        "lava_top": _draw_lava(is_top=True),
    }


def _draw_coin() -> Image.Image:
    canvas, gold, amber = Canvas(), "#ffcf24", "#f0a312"
    canvas.fill(make_circle(50, 50, 35), amber)  # Similar radii cause color artifacts at 64, 128 or 256 px.
    canvas.fill(make_circle(49.5, 49, 32.5), "#ffdf52")
    canvas.fill(make_circle(50, 50, 25.5), amber)
    canvas.fill(make_circle(50.5, 51, 24), gold)
    star = make_polygon(
        *(get_polar_point((50, 51), 7.5 if index % 2 else 15.5, 36 * index) for index in range(10))
    ).dilate(1.5)
    canvas.fill(star.translate(1, 1.8), amber)
    canvas.fill(star, "#fff3a8")
    return canvas.to_image()


def _draw_gem() -> Image.Image:
    canvas, aqua, tip = Canvas(), "#2cf0dc", (50, 82)
    canvas.fill(make_polygon((31, 20), (69, 20), (83, 42), tip, (17, 42)).dilate(1.5), "#12bdbd")
    canvas.fill(make_polygon((31, 20), (69, 20), (83, 42), (17, 42)), lighten_color(aqua, 0.35))
    canvas.fill(make_polygon((17, 42), (65, 42), tip), aqua)
    canvas.fill(make_polygon((35, 42), (65, 42), tip), lighten_color(aqua, 0.4))
    canvas.fill(make_polygon((35, 42), (50, 20), (65, 42)), lighten_color(aqua, 0.85))
    canvas.fill(make_polygon((69, 20), (83, 42), (65, 42)), aqua)
    canvas.fill(make_polygon((31, 20), (35, 42), (17, 42)), lighten_color(aqua, 0.7))
    return canvas.to_image()


def _draw_ladder() -> Image.Image:
    canvas, pine = Canvas(), "#dcae72"
    for y in (25, 75):
        canvas.fill_shaded(make_box(15, y - 5, 85, y + 5), pine, 3)
    rail = make_box(8, -20, 19, 120)
    canvas.fill_shaded(rail | rail.mirror(), pine, 7)
    canvas.fill(make_union(*(make_circle(x, y, 1.8) for x in (13.5, 86.5) for y in (25, 75))), darken_color(pine, 0.45))
    return canvas.to_image()


def _draw_crate(brace: Shape | None = None, warning: bool = False) -> Image.Image:
    canvas, inset, frame = Canvas(), make_box(14, 14, 86, 86, 2), lighten_color(_WOOD, 0.14)
    canvas.fill(_CELL, darken_color(_WOOD, 0.3))
    canvas.fill(make_box(1.5, 1.5, 98.5, 98.5, 3), frame)
    canvas.fill(inset, darken_color(_WOOD, 0.3))
    for left in (16, 39, 62):
        canvas.fill(make_box(left, 18, left + 21.6, 85), darken_color(_WOOD, 0.1))
    if brace:
        canvas.fill(brace.dilate(1).translate(0, 2) & inset, darken_color(_WOOD, 0.3))
        canvas.fill(brace, frame)
    if warning:
        canvas.fill(make_polygon((50, 29), (73, 71), (27, 71)).dilate(5), "#e6c79c")
        canvas.fill(make_polyline(6.5, (50, 41), (50, 56)) | make_circle(50, 67, 3.8), darken_color(_WOOD, 0.55))
    canvas.fill(make_union(*(make_circle(x, y, 2.2) for x in (8, 92) for y in (8, 92))), darken_color(_WOOD, 0.4))
    return canvas.to_image()


def _draw_lava(is_top: bool) -> Image.Image:
    canvas, orange = Canvas(), "#ff8a1f"
    canvas.fill(_CELL, "#f4511a")
    canvas.fill(make_circle(28, 74, 7) | make_circle(72, 60 if is_top else 30, 5), "#ff7420")
    if is_top:
        canvas.fill(_CELL - make_wave(43, 5, 100, 35), orange)
        canvas.fill(_CELL - make_wave(28, 6, 100, 28), "#ffc93c")
        canvas.clip_to(make_wave(16, 6, 100, 25))
    return canvas.to_image()


def draw_ground() -> dict[str, Image.Image]:
    """Return an RGBA image for each ground tile of each theme, named "{theme}_{tile}"."""
    left_end = make_box(0, 0, 200, 200, 16) & make_box(0, -100, 200, 100, 61)
    outlines = {"wall": _CELL, "surface": _CELL, "cliff_left": left_end, "cliff_right": left_end.mirror()}
    images = {}
    for theme, draw in (("snow", _draw_snow_ground), ("space", _draw_space_ground)):
        for name, outline in outlines.items():
            canvas = Canvas()
            draw(canvas, name != "wall")
            canvas.clip_to(outline)
            images[f"{theme}_{name}"] = canvas.to_image()
    return images


def _draw_snow_ground(canvas: Canvas, has_top: bool) -> None:
    rock = "#3d4c78"
    canvas.fill(_CELL, rock)
    canvas.fill(
        make_box(22, 66, 48, 79, 6.5) | make_box(60, 56 if has_top else 24, 78, 66 if has_top else 35, 5), "#465784"
    )
    if has_top:
        canvas.fill(_CELL - make_wave(42, 3.5, 100, 50), darken_color(rock, 0.25))
        canvas.fill(_CELL - make_wave(34, 3.5, 100, 50), "#cfe2f7")
        canvas.fill(_CELL - make_wave(24, 2.5, 100, 50), WHITE)


def _draw_space_ground(canvas: Canvas, has_top: bool) -> None:
    rock = "#7d7099"
    canvas.fill(_CELL, rock)
    for crater in (make_ellipse(36, 70, 12, 9), make_ellipse(70, 54 if has_top else 28, 7, 5.5)):
        canvas.fill(crater.translate(0, 2), lighten_color(rock, 0.1))
        canvas.fill(crater, darken_color(rock, 0.1))
    if has_top:
        canvas.fill(_CELL - make_wave(33, 2.5, 100), darken_color(rock, 0.2))
        canvas.fill(_CELL - make_wave(26, 2.5, 100), "#bfb0dc")
        canvas.fill(_CELL - make_half_plane(10), "#dcd1f0")
