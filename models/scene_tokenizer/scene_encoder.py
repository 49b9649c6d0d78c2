"""The scene tokenizer's encoder: small networks that each detect one layer of a frame."""

import torch
from torch import nn
from torch.nn import functional as F

from ..layers.patches import MatrixConvolution
from .scene_decoder import GROUND_LINE, MARGIN
from .scene_schema import (
    CELL_SIZE,
    COLUMN_COUNT,
    FADE_COUNT,
    FRAME_SIZE,
    MAX_MONSTERS,
    MONSTER_SPRITE_COUNT,
    PLAYER_LEFT,
    PLAYER_SPRITE_COUNT,
    ROW_COUNT,
    THEME_COUNT,
    TILE_COUNT,
    Y_COUNT,
    Scene,
    create_window_index,
    select_visible_monsters,
)

_HEATMAP_STRIDE = 4  # pixels between the positions at which monsters are proposed
_MAX_OFFSET = 4  # pixels by which one refinement can move a proposal along each axis
_OFFSET_COUNT = 2 * _MAX_OFFSET + 1
_CROP_SIZE = CELL_SIZE + 2 * _MAX_OFFSET
_PROPOSAL_COUNT = MAX_MONSTERS + 2
_TILE_BORDER = 2  # pixels around a cell that the tile classifier also receives
_IGNORE_INDEX = -100


def _create_two_layer_network(first: nn.Linear, second: nn.Linear | None = None) -> nn.Sequential:
    width = first.out_features
    return nn.Sequential(first, nn.ReLU(), second or nn.Linear(width, width), nn.LayerNorm(width), nn.ReLU())


def _compute_cross_entropy(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    """Return the mean over the labels that are not `_IGNORE_INDEX`, or 0 if there are none."""
    total = F.cross_entropy(logits.flatten(0, -2).float(), labels.flatten(), reduction="sum")
    return total / (labels >= 0).sum().clamp(min=1)


class SceneEncoder(nn.Module):
    """Detects the camera, the tiles, the player and the monsters in a frame.

    Monsters are detected in two stages: the peaks of a heatmap are proposals, and a crop around each proposal is
    classified and gives a position offset.

    Args:
        width: The hidden size.
    """

    hidden_module_names = ("whole_blocks", "tile_blocks", "hero_blocks", "search_blocks", "monster_blocks")

    def __init__(self, width: int) -> None:
        super().__init__()
        # The theme and the phase, from the full frame.
        self.whole_blocks = _create_two_layer_network(
            MatrixConvolution(CELL_SIZE, CELL_SIZE, 3, width, stride=CELL_SIZE)
        )
        self.to_whole = nn.Linear(width, THEME_COUNT + CELL_SIZE)
        tile_kernel_size = CELL_SIZE + 2 * _TILE_BORDER
        self.tile_blocks = _create_two_layer_network(
            MatrixConvolution(tile_kernel_size, tile_kernel_size, 3, width, stride=CELL_SIZE),
            MatrixConvolution(3, 3, width, width, padding=1),
        )
        self.to_tiles = nn.Linear(width, TILE_COUNT)
        # The player.
        self.hero_blocks = _create_two_layer_network(MatrixConvolution(2 * CELL_SIZE, CELL_SIZE + 2, 3, width))
        self.to_hero = nn.Linear(width, 1 + PLAYER_SPRITE_COUNT + 2 + FADE_COUNT)
        # The monster heatmap.
        self.search_blocks = _create_two_layer_network(MatrixConvolution(12, 12, 3, width // 2, stride=_HEATMAP_STRIDE))
        self.to_guesses = nn.Linear(width // 2, 1)
        # The classifier of monster crops.
        self.monster_blocks = _create_two_layer_network(nn.Linear(3 * _CROP_SIZE**2, 3 * width))
        self.to_monster = nn.Linear(3 * width, MONSTER_SPRITE_COUNT + 2 * _OFFSET_COUNT)

    def forward(self, frames: torch.Tensor) -> Scene:
        """Predict the scene of each frame.

        Args:
            frames: Float `(frame_count, FRAME_SIZE, FRAME_SIZE, 3)` in [-1, 1].

        Returns:
            The scenes, with `backdrop` set to 0.
        """
        frames = _pad_frames(frames)
        theme, phase = (logits.argmax(1) for logits in self._predict_camera(frames))
        y_logits, *attribute_logits = self._predict_player(frames)
        y = y_logits.argmax(1)
        sprite_id, shield, fade = (_select_at_height(logits, y).argmax(1) for logits in attribute_logits)
        return Scene(
            theme=theme,
            backdrop=torch.zeros_like(theme),
            phase=phase,
            y=y,
            sprite_id=sprite_id,
            shield=shield,
            fade=fade,
            monsters=self._detect_monsters(frames),
            tiles=self._predict_tiles(frames, phase).argmax(3),
        )

    def compute_losses(self, frames: torch.Tensor, scene: Scene) -> dict[str, torch.Tensor]:
        """Compute the supervised loss of each detector.

        Args:
            frames: Float `(frame_count, FRAME_SIZE, FRAME_SIZE, 3)` in [-1, 1].
            scene: The ground truth.

        Returns:
            The scalars `camera_loss`, `tile_loss`, `hero_loss` (the player's) and `monster_loss`.
        """
        frames = _pad_frames(frames)
        theme_logits, phase_logits = self._predict_camera(frames)
        y_logits, *attribute_logits = self._predict_player(frames)
        attribute_losses = [
            _compute_cross_entropy(_select_at_height(logits, scene.y), labels)
            for logits, labels in zip(attribute_logits, (scene.sprite_id, scene.shield, scene.fade))
        ]
        theme_loss = _compute_cross_entropy(theme_logits, scene.theme)
        return {
            "camera_loss": theme_loss + _compute_cross_entropy(phase_logits, scene.phase),
            "tile_loss": _compute_cross_entropy(self._predict_tiles(frames, scene.phase), scene.tiles),
            "hero_loss": sum(attribute_losses, _compute_cross_entropy(y_logits, scene.y)),
            "monster_loss": self._compute_monster_loss(frames, scene),
        }

    def _detect_monsters(self, frames: torch.Tensor) -> torch.Tensor:
        corners = _select_proposals(self._predict_heatmap(frames))
        for _ in range(2):  # the second crop is centered on the monster, so it is classified more reliably
            sprite_logits, row_logits, column_logits = self._classify_crops(frames, corners)
            offsets = torch.stack([row_logits.argmax(2), column_logits.argmax(2)], 2) - _MAX_OFFSET
            corners = (corners + offsets).clamp(-CELL_SIZE, FRAME_SIZE)

        # Non-maximum suppression.
        confidences = 1 - sprite_logits.softmax(2)[..., 0]
        confidences, order = confidences.sort(dim=1, descending=True, stable=True)
        sprite_ids = (1 + sprite_logits[..., 1:].argmax(2)).gather(1, order)
        corners = corners.take_along_dim(order[..., None], 1)
        distances = (corners[:, :, None] - corners[:, None]).abs().amax(3)
        is_duplicate = (distances <= 2).tril(-1).any(2)
        is_detected = (confidences > 0.5) & ~is_duplicate
        tops, lefts = corners.unbind(2)
        return select_visible_monsters(sprite_ids * is_detected, lefts, GROUND_LINE - CELL_SIZE - tops)

    def _compute_monster_loss(self, frames: torch.Tensor, scene: Scene) -> torch.Tensor:
        sprite_ids, rights, y = scene.monsters.unbind(2)
        true_corners = torch.stack([GROUND_LINE - CELL_SIZE - y, rights - CELL_SIZE], 2)
        true_corners = true_corners.masked_fill(sprite_ids[..., None] == 0, -4 * FRAME_SIZE)

        heatmap = self._predict_heatmap(frames)
        cells = ((true_corners + CELL_SIZE + _HEATMAP_STRIDE // 2) // _HEATMAP_STRIDE).clamp(0, heatmap.shape[1] - 1)
        targets = torch.zeros_like(heatmap).flatten(1)
        flat_cells = cells[..., 0] * heatmap.shape[2] + cells[..., 1]
        targets.scatter_reduce_(1, flat_cells, (sprite_ids > 0).to(targets.dtype), "amax")
        heatmap_loss = F.binary_cross_entropy_with_logits(heatmap.flatten(1), targets, reduction="sum") / len(frames)

        # The proposals resemble the crops of the first refinement, and the jittered true corners those of the second.
        device = true_corners.device
        jitter = torch.randn(true_corners.shape, device=device) * torch.rand((*sprite_ids.shape, 1), device=device) * 2
        corners = torch.cat([_select_proposals(heatmap.detach()), true_corners + jitter.round().long()], 1)
        corners = corners.clamp(-CELL_SIZE, FRAME_SIZE)
        pairwise_offsets = true_corners[:, None] - corners[:, :, None]
        distances, nearest = pairwise_offsets.abs().amax(3).min(2)
        is_matched = distances <= _MAX_OFFSET
        offset_labels = pairwise_offsets.take_along_dim(nearest[..., None, None], 2)[:, :, 0] + _MAX_OFFSET
        is_valid = torch.cat([torch.ones_like(is_matched[:, :_PROPOSAL_COUNT]), sprite_ids > 0], 1)
        labels = [(sprite_ids.gather(1, nearest) * is_matched).masked_fill(~is_valid, _IGNORE_INDEX)]
        labels += offset_labels.masked_fill(~(is_matched & is_valid)[..., None], _IGNORE_INDEX).unbind(2)
        return sum(map(_compute_cross_entropy, self._classify_crops(frames, corners), labels), 0.3 * heatmap_loss)

    def _predict_camera(self, frames: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the logits of the theme and of the phase."""
        features = self.whole_blocks(frames[:, MARGIN + FRAME_SIZE % CELL_SIZE : -MARGIN, MARGIN:-MARGIN])
        return self.to_whole(features.amax((1, 2)) + features[:, -1].mean(1)).split([THEME_COUNT, CELL_SIZE], 1)

    def _predict_tiles(self, frames: torch.Tensor, phase: torch.Tensor) -> torch.Tensor:
        top = MARGIN + GROUND_LINE - 1 - ROW_COUNT * CELL_SIZE - _TILE_BORDER
        width = COLUMN_COUNT * CELL_SIZE + 2 * _TILE_BORDER
        crops = frames[:, top : MARGIN + GROUND_LINE + _TILE_BORDER]
        aligned = [crop[:, MARGIN - _TILE_BORDER - shift :][:, :width] for crop, shift in zip(crops, phase.tolist())]
        return self.to_tiles(self.tile_blocks(torch.stack(aligned))).flip(1)

    def _predict_player(self, frames: torch.Tensor) -> list[torch.Tensor]:
        """Return the logits of y, and for each y the logits of the sprite id, the shield and the fade."""
        bottom, left = MARGIN + GROUND_LINE + 2, MARGIN + PLAYER_LEFT - 1
        strip = frames[:, bottom - 2 * CELL_SIZE - Y_COUNT + 1 : bottom, left : left + CELL_SIZE + 2]
        logits = self.to_hero(self.hero_blocks(strip))[:, :, 0].flip(1)
        y_logits, *attribute_logits = logits.split([1, PLAYER_SPRITE_COUNT, 2, FADE_COUNT], 2)
        return [y_logits[..., 0], *attribute_logits]

    def _predict_heatmap(self, frames: torch.Tensor) -> torch.Tensor:
        """Return logits for a monster's top left corner, at every `_HEATMAP_STRIDE` pixels from `-CELL_SIZE`."""
        start = MARGIN - CELL_SIZE
        return self.to_guesses(self.search_blocks(frames[:, start:-start, start:-start]))[..., 0] - 5

    def _classify_crops(self, frames: torch.Tensor, corners: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """Return the logits of the sprite id, the row offset and the column offset for each of `corners`."""
        tops, lefts = (corners + MARGIN - _MAX_OFFSET).unbind(2)
        crops = frames[create_window_index(frames, tops, lefts, height=_CROP_SIZE, width=_CROP_SIZE)]
        logits = self.to_monster(self.monster_blocks(crops.flatten(2)))
        return logits.split([MONSTER_SPRITE_COUNT, _OFFSET_COUNT, _OFFSET_COUNT], 2)


def _pad_frames(frames: torch.Tensor) -> torch.Tensor:
    return F.pad(frames, (0, 0, MARGIN, MARGIN, MARGIN, MARGIN))


def _select_at_height(logits: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    return logits.take_along_dim(y[:, None, None], 1)[:, 0]


def _select_proposals(heatmap: torch.Tensor) -> torch.Tensor:
    """Return the top and left coordinates of the highest local maxima, `(frame_count, _PROPOSAL_COUNT, 2)`."""
    neighborhood_maxima = F.max_pool2d(heatmap[:, None], 3, stride=1, padding=1)[:, 0]
    peaks = heatmap.masked_fill(heatmap < neighborhood_maxima, -torch.inf)
    flat_cells = peaks.flatten(1).topk(_PROPOSAL_COUNT).indices
    cells = torch.stack([flat_cells // heatmap.shape[2], flat_cells % heatmap.shape[2]], 2)
    return (cells * _HEATMAP_STRIDE - CELL_SIZE).clamp(max=FRAME_SIZE)
