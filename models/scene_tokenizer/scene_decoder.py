"""The scene tokenizer's decoder: learned RGBA sprites, alpha-composited in layers."""

import torch
from torch import nn
from torch.nn import functional as F

from .scene_schema import (
    CELL_SIZE,
    COLUMN_COUNT,
    FADE_COUNT,
    FRAME_SIZE,
    MONSTER_SPRITE_COUNT,
    PLAYER_LEFT,
    PLAYER_SPRITE_COUNT,
    ROW_COUNT,
    THEME_COUNT,
    TILE_COUNT,
    Scene,
    create_window_index,
)

GROUND_LINE = 131  # the pixel row that corresponds to y = 0
MARGIN = 22  # padding around the frame in pixels, for sprites that are partly outside it
_ALPHA_GAIN = 6  # scales the alpha logits, so that alphas converge as quickly as colors


def _blend_over(background: torch.Tensor, foreground: torch.Tensor) -> torch.Tensor:
    """Apply the "over" operator to premultiplied RGBA."""
    return torch.addcmul(background + foreground, background, foreground[..., 3:], value=-1)


def _to_premultiplied_rgba(weights: torch.Tensor) -> torch.Tensor:
    alpha = (_ALPHA_GAIN * weights[..., 3:]).sigmoid()
    return torch.cat([weights[..., :3] * alpha, alpha], -1)


def _gather_images(images: torch.Tensor, ids: torch.Tensor) -> torch.Tensor:
    return F.embedding(ids, images.flatten(1)).unflatten(-1, images.shape[1:])


class SceneDecoder(nn.Module):
    """A differentiable renderer whose parameters are the backdrops, tiles and sprites.

    Args:
        backdrop_width: The width of the horizontally periodic backdrop, in pixels.
    """

    def __init__(self, backdrop_width: int) -> None:
        super().__init__()
        self.backdrops = nn.Parameter(torch.empty(THEME_COUNT, backdrop_width, FRAME_SIZE, 3))
        self.tiles = nn.Parameter(torch.empty(THEME_COUNT * TILE_COUNT, CELL_SIZE + 1, CELL_SIZE + 1, 4))
        self.monsters = nn.Parameter(torch.empty(MONSTER_SPRITE_COUNT, CELL_SIZE, CELL_SIZE, 4))
        self.heroes = nn.Parameter(torch.empty(PLAYER_SPRITE_COUNT, 2 * CELL_SIZE, CELL_SIZE, 4))
        self.shields = nn.Parameter(torch.empty(PLAYER_SPRITE_COUNT, 2 * CELL_SIZE + 4, CELL_SIZE + 2, 4))
        self.fades = nn.Parameter(torch.empty(FADE_COUNT))

    def forward(self, scene: Scene) -> torch.Tensor:
        """Render frames.

        Args:
            scene: A scene with the leading dimension `frame_count`.

        Returns:
            Float `(frame_count, FRAME_SIZE, FRAME_SIZE, 3)`, on a scale from -1 to 1.
        """
        foreground, width = self.render_foreground(scene), self.backdrops.shape[1]
        columns = (scene.backdrop[:, None] + torch.arange(FRAME_SIZE, device=foreground.device)) % width
        backdrop = _gather_images(self.backdrops.flatten(0, 1), scene.theme[:, None] * width + columns).transpose(1, 2)
        return torch.addcmul(foreground[..., :3], backdrop, 1 - foreground[..., 3:])

    def render_foreground(self, scene: Scene) -> torch.Tensor:
        """Render the tiles, the monsters, the player and the shield, without the backdrop.

        Args:
            scene: A scene with the leading dimension `frame_count`.

        Returns:
            Premultiplied RGBA, `(frame_count, FRAME_SIZE, FRAME_SIZE, 4)`.
        """
        canvas = F.pad(self._render_tiles(scene), (0, 0, MARGIN, MARGIN, MARGIN, MARGIN))

        def paste_sprites(sprites: torch.Tensor, y: torch.Tensor, lefts: torch.Tensor) -> None:
            height, width = sprites.shape[1:3]
            tops = MARGIN + GROUND_LINE - y - height
            window = create_window_index(canvas, tops[:, None], MARGIN + lefts[:, None], height=height, width=width)
            canvas[window] = _blend_over(canvas[window], sprites[:, None])

        monster_sprites = _to_premultiplied_rgba(self.monsters)
        for sprite_ids, rights, y in scene.monsters.permute(1, 2, 0):
            if sprite_ids.any():
                sprites = _gather_images(monster_sprites, sprite_ids) * (sprite_ids > 0)[:, None, None, None]
                paste_sprites(sprites, y, rights - CELL_SIZE)

        opacity = torch.where(scene.fade > 0, (_ALPHA_GAIN * self.fades).sigmoid()[scene.fade], 1)
        player_left = torch.full_like(scene.y, PLAYER_LEFT)
        players = _gather_images(_to_premultiplied_rgba(self.heroes), scene.sprite_id)
        paste_sprites(players * opacity[:, None, None, None], scene.y, player_left)
        shields = _gather_images(_to_premultiplied_rgba(self.shields), scene.sprite_id)
        paste_sprites(shields * scene.shield[:, None, None, None], scene.y - 4, player_left - 1)
        return canvas[:, MARGIN:-MARGIN, MARGIN:-MARGIN]

    def _render_tiles(self, scene: Scene) -> torch.Tensor:
        is_solid = torch.arange(len(self.tiles), device=self.tiles.device) % TILE_COUNT > 0
        images = _to_premultiplied_rgba(self.tiles) * is_solid[:, None, None, None]
        # (frame, row, column, pixel row, pixel column, RGBA), with the top row first
        tiles = _gather_images(images, scene.theme[:, None, None] * TILE_COUNT + scene.tiles.flip(1))

        # A tile is one pixel larger than its cell. Its extra column lies under the tile to its right.
        left_overlap = F.pad(tiles[:, :, :-1, :, CELL_SIZE], (0, 0, 0, 0, 1, 0))
        first_column = _blend_over(left_overlap, tiles[..., 0, :])
        tiles = torch.cat([first_column[..., None, :], tiles[..., 1:CELL_SIZE, :]], 4)
        # Its extra row lies over the tile below it.
        top_overlap = F.pad(tiles[:, :-1, :, CELL_SIZE], (0, 0, 0, 0, 0, 0, 1, 0))
        first_row = _blend_over(tiles[:, :, :, 0], top_overlap)
        tiles = torch.cat([first_row[:, :, :, None], tiles[:, :, :, 1:CELL_SIZE]], 3)

        top = ROW_COUNT * CELL_SIZE + 1 - GROUND_LINE
        layers = tiles.transpose(2, 3).reshape(-1, ROW_COUNT * CELL_SIZE, COLUMN_COUNT * CELL_SIZE, 4)
        layers = layers[:, top : top + FRAME_SIZE]
        phases = scene.phase.tolist()
        return torch.stack([layer[:, phase : phase + FRAME_SIZE] for layer, phase in zip(layers.unbind(), phases)])
