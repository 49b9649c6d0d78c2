"""Scales an art pack's images for one frame size, with the same operations as the original renderer."""

from dataclasses import dataclass
from functools import lru_cache
from math import ceil, floor
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from mugen_story.hub_datasets.game.rules import MAZE_HEIGHT, MAZE_WIDTH, MONSTERS, PARALLAX, THEMES
from mugen_story.hub_datasets.game.state import POSES

from .labels import LABELS
from .packs import ArtPack
from .raster import Atlas, build_atlas
from .sprite_placement import LAVA_PHASES, SPRITES_PER_MONSTER, SQUASH_STEPS, TILE_NAMES, compute_squash_fraction

_GROUND_TILES = ("wall", "surface", "cliff_left", "cliff_right")


class SpriteSheet(NamedTuple):
    """The scaled sprites of one theme.

    Args:
        atlas: The sprites, in the index order that `sprite_placement` defines.
        backdrop: uint8 array of shape `(size, width, channels)`, which repeats horizontally.
        mugen_height: Height of Mugen's sprite in cells.
    """

    atlas: Atlas
    backdrop: np.ndarray
    mugen_height: float


@dataclass(frozen=True)
class RenderConfig:
    """The options that determine a `SpriteSheet`. It is the key of their cache.

    Args:
        pack: The art pack.
        size: Frame height and width in pixels.
        zoom: A frame is `64 / zoom` cells wide.
        camera_height: Height of the frame's center above the floor, in cells.
        theme: Index into `THEMES`.
        labels: Whether the sprites have one channel of semantic labels instead of RGB.
        smooth: Whether to keep antialiased edges.
        boxes: Which of "mugen" and "monsters" fill their bounding box if `labels` is true.
    """

    pack: ArtPack
    size: int
    zoom: float
    camera_height: float
    theme: int
    labels: bool
    smooth: bool = False
    boxes: frozenset[str] = frozenset()

    @property
    def cell_size(self) -> float:
        """The size of a maze cell in pixels."""
        return self.zoom * self.size / MAZE_WIDTH


@lru_cache(maxsize=16)
def load_sprite_sheet(config: RenderConfig) -> SpriteSheet:
    """Build a sprite sheet, or return it from the cache.

    Args:
        config: The art pack and render options.

    Returns:
        The sprite sheet.
    """
    stand = _load_image(config.pack, "mugen/stand")
    mugen_height = min(stand.height / stand.width, 4.0)
    sprites = [
        *_build_tile_sprites(config),
        *_build_lava_sprites(config),
        *_build_monster_sprites(config),
        *_build_mugen_sprites(config, mugen_height),
    ]
    atlas = build_atlas([_to_values_and_alpha(config, name, image) for name, image in sprites])
    backdrop = np.zeros((config.size, config.size, 1), np.uint8) if config.labels else _build_backdrop(config)
    return SpriteSheet(atlas, backdrop, mugen_height)


_load_image = lru_cache(maxsize=128)(ArtPack.load_image)


def _resize_image(image: Image.Image, width: int, height: int) -> Image.Image:
    """Resize bicubically, the width before the height. Pillow 13 may use the other order, which changes pixels."""
    if image.size == (width, height):
        return image
    premultiplied = image.convert("RGBa") if image.mode == "RGBA" else image
    return premultiplied.resize((width, image.height)).resize((width, height)).convert(image.mode)


def _threshold_alpha(config: RenderConfig, image: Image.Image) -> Image.Image:
    if config.smooth:
        return image
    pixels = np.array(image)
    # The original renderer makes every nonzero alpha opaque. Other packs drop low alphas, whose colors are noise.
    pixels[..., 3] = np.where(pixels[..., 3] >= (1 if config.pack.name == "official" else 16), 255, 0)
    return Image.fromarray(pixels)


def _load_scaled_sprite(config: RenderConfig, name: str, width: float, height: float) -> Image.Image:
    return _threshold_alpha(config, _resize_image(_load_image(config.pack, name), ceil(width), ceil(height)))


def _resize_to_box(config: RenderConfig, sprite: Image.Image, width: float, height: float) -> Image.Image:
    """Apply the original renderer's second resize, for a sprite whose size differs from its bounding box."""
    size = ceil(width), ceil(height)
    return sprite.resize(size, Image.Resampling.NEAREST) if config.labels else _resize_image(sprite, *size)


def _build_tile_sprites(config: RenderConfig) -> list[tuple[str, Image.Image]]:
    sprites = []
    for name in TILE_NAMES:
        asset_name = f"ground/{THEMES[config.theme]}_{name}" if name in _GROUND_TILES else f"tiles/{name}"
        tile = _load_scaled_sprite(config, asset_name, config.cell_size + 0.5, config.cell_size + 0.5)
        box_size = config.cell_size + 0.5 + 0.2
        sprites.append(
            ("crate" if name.startswith("crate") else name, _resize_to_box(config, tile, box_size, box_size))
        )
    return sprites


def _build_lava_sprites(config: RenderConfig) -> list[tuple[str, Image.Image]]:
    """Build the scrolling lava. Each phase splits the tile into two sprites, which are drawn in swapped order."""
    sprites, box_size = [], config.cell_size + 0.5 + 0.2
    for name in ("lava", "lava_top"):
        tile = _threshold_alpha(config, _load_image(config.pack, f"tiles/{name}"))
        for phase in np.arange(LAVA_PHASES) / LAVA_PHASES:
            left = tile.crop((floor(phase * tile.width), 0, tile.width, tile.height))
            right = tile.crop((0, 0, max(ceil(phase * tile.width), 1), tile.height))
            sprites.append((name, _resize_to_box(config, left, (1 - phase) * box_size + 0.5, box_size)))
            sprites.append((name, _resize_to_box(config, right, phase * box_size + 0.5, box_size)))
    return sprites


def _build_monster_sprites(config: RenderConfig) -> list[tuple[str, Image.Image]]:
    sprites = []
    for name in MONSTERS:
        # The official dataset never shows the barnacle's second pose. Only the original's smooth renderer does.
        is_static = name == "barnacle" and config.pack.name == "official" and not config.smooth
        asset_names = (name, name if is_static else f"{name}_move", f"{name}_dead")
        facing_left = [
            _load_scaled_sprite(config, f"monsters/{asset_name}", config.cell_size, config.cell_size)
            for asset_name in asset_names
        ]
        for first, second, dead in (facing_left, [ImageOps.mirror(sprite) for sprite in facing_left]):
            heights = [config.cell_size * (1 - compute_squash_fraction(step)) for step in range(SQUASH_STEPS)]
            squashed = [_resize_to_box(config, dead, config.cell_size, height) for height in heights]
            sprites += [(name, sprite) for sprite in (first, second, *squashed)]
    assert len(sprites) == 2 * SPRITES_PER_MONSTER * len(MONSTERS)
    return sprites


def _build_mugen_sprites(config: RenderConfig, height: float) -> list[tuple[str, Image.Image]]:
    facing_right = [
        _load_scaled_sprite(config, f"mugen/{pose}", config.cell_size, height * config.cell_size) for pose in POSES
    ]
    poses = facing_right + [ImageOps.mirror(sprite) for sprite in facing_right]
    shield = _load_scaled_sprite(config, "mugen/shield", config.cell_size * 1.15, config.cell_size * 2.1)
    return [*(("mugen", sprite) for sprite in poses), ("shield", shield)]


def _to_values_and_alpha(config: RenderConfig, name: str, sprite: Image.Image) -> tuple[np.ndarray, np.ndarray]:
    """Return a sprite's values, of shape `(height, width, channels)`, and its alpha, of shape `(height, width)`."""
    pixels = np.array(sprite)
    alpha = pixels[..., 3]
    if not config.labels:
        return pixels[..., :3], alpha
    if "monsters" in config.boxes and name in MONSTERS:
        alpha[:] = 255
    elif "mugen" in config.boxes and name in ("mugen", "shield"):
        alpha[:] = 255
        headroom = (0.8 if name == "mugen" else 0.45) * sprite.width  # The top of these sprites is transparent.
        alpha[: int(headroom) if sprite.height > 1.5 * sprite.width else 0] = 0
    return np.full((*alpha.shape, 1), LABELS[name], np.uint8), alpha


def _build_backdrop(config: RenderConfig) -> np.ndarray:
    image = config.pack.load_image(f"backgrounds/{THEMES[config.theme]}")
    if config.pack.name != "official":
        width = min(max(round(image.width * config.size / image.height), 1), 32 * config.size)
        return np.array(image.resize((width, config.size), reducing_gap=2.0))
    # The original renderer resizes the image to a square of `zoom` frame widths, and shows one horizontal band of it.
    box_size, center = config.size * config.zoom, (config.size - 1) // 2
    camera_offset = -center + config.camera_height * config.cell_size - config.cell_size * MAZE_HEIGHT / 2
    top = center + PARALLAX * camera_offset - box_size * 0.5
    rows = np.arange(-floor(top), config.size - floor(top))
    return np.asarray(_resize_image(image, ceil(box_size), ceil(box_size))).take(rows, axis=0, mode="wrap")
