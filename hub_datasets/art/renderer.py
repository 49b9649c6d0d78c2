"""The renderer of RGB video and semantic maps."""

from collections.abc import Collection
from numbers import Real

import numpy as np

from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.hub_datasets.game.episode_state import EpisodeState
from mugen_story.hub_datasets.game.rules import MAZE_HEIGHT, THEMES
from mugen_story.hub_datasets.game.state import MAX_FRAMES
from mugen_story.limits import check_video_size

from .boxes import find_clip_boxes
from .packs import Art, load_art_pack
from .sprite_placement import LAYERS, Camera, draw_clip, get_default_camera_height
from .sprites import RenderConfig, SpriteSheet, load_sprite_sheet

MIN_FRAME_SIZE, MAX_FRAME_SIZE = 32, 1400
_MIN_ZOOM, _MAX_ZOOM = 2.0, 12.0
_MAX_FIXED_CAMERA_ZOOM = 6.0  # Above this zoom, a fixed camera would not show the upper platforms.


def validate_choices(name: str, values: Collection[str], choices: Collection[str]) -> frozenset[str]:
    """Validate a multiple-choice argument.

    Args:
        name: What one value is called in the error message, such as "layer".
        values: A collection of values, or a single string.
        choices: The valid values.

    Returns:
        The distinct values.
    """
    selected = [values] if isinstance(values, str) else values
    for value in selected:
        check_choice(name, value, choices)
    return frozenset(selected)


class Renderer:
    """Renders episodes with fixed options.

    Args:
        size: Frame height and width in pixels, from 32 to 1400.
        art: "builtin", "official", the path of an art directory, or an `ArtPack`.
        smooth: Whether RGB frames keep the sprites' antialiased edges. The MUGEN dataset has hard edges.
        layers: Which of "background", "tiles", "monsters" and "mugen" to draw. Uncovered pixels are black.
        boxes: Which of "mugen" and "monsters" fill their bounding box in semantic maps.
        zoom: From 2 to 12. A frame is `64 / zoom` cells wide. Defaults to the episode's zoom, which is normally 5.5.
        theme: "snow" or "space", to override the episode's theme.
        camera_height: Height of the frame's center above the floor in cells, or "mugen" to follow Mugen. By default
            the floor is at the bottom of the frame, and above a zoom of 6 the camera follows Mugen.
    """

    def __init__(
        self,
        size: int = 256,
        art: Art = "builtin",
        smooth: bool = False,
        layers: Collection[str] = LAYERS,
        boxes: Collection[str] = (),
        zoom: float | None = None,
        theme: str | None = None,
        camera_height: float | str | None = None,
    ) -> None:
        check_count("size", size, MIN_FRAME_SIZE, MAX_FRAME_SIZE)
        if theme is not None:
            check_choice("theme", theme, THEMES)
        if zoom is not None:
            _check_zoom(zoom)
        is_valid_height = isinstance(camera_height, int | float) and 0 <= camera_height <= MAZE_HEIGHT
        if camera_height not in (None, "mugen") and not is_valid_height:
            raise MugenStoryError(
                f"camera_height must be from 0 to {MAZE_HEIGHT} cells or 'mugen', got {camera_height!r}."
            )
        self.size, self.pack, self.smooth = int(size), load_art_pack(art), bool(smooth)
        self.zoom, self.theme, self.camera_height = zoom, theme, camera_height
        self.layers = validate_choices("layer", layers, LAYERS)
        if isinstance(boxes, bool):
            raise MugenStoryError(
                f"boxes={boxes} is invalid: this option lists which of 'mugen' and 'monsters' fill their box in "
                "semantic maps. For coordinates, add 'boxes' to modalities, or call episode.find_boxes()."
            )
        self.boxes = validate_choices("box", boxes, ("mugen", "monsters"))
        self._cache: dict[tuple[int, float, bool], tuple[Camera, SpriteSheet]] = {}

    def render_video(self, episode: EpisodeState, frames: int | None = None) -> np.ndarray:
        """Render RGB video.

        Args:
            episode: A level or clip.
            frames: Number of evenly spaced frames to render. Defaults to all.

        Returns:
            uint8 array of shape `(frames, size, size, 3)`.
        """
        return self.render_frames(episode, self.get_frame_indices(episode, frames))

    def render_semantic_map(self, episode: EpisodeState, frames: int | None = None) -> np.ndarray:
        """Render semantic maps.

        Args:
            episode: A level or clip.
            frames: Number of evenly spaced frames to render. Defaults to all.

        Returns:
            uint8 labels of shape `(frames, size, size)`.
        """
        return self.render_frames(episode, self.get_frame_indices(episode, frames), labels=True)

    def get_camera_and_sprites(self, theme: int, zoom: float, labels: bool) -> tuple[Camera, SpriteSheet]:
        """Return the cached inputs of `draw_frame` and `draw_clip`.

        Args:
            theme: The episode's index into `THEMES`. The renderer's `theme` overrides it.
            zoom: The episode's zoom. The renderer's `zoom` overrides it.
            labels: Whether the sprites are for semantic maps instead of RGB.

        Returns:
            The camera and the sprite sheet.
        """
        key = theme, zoom, labels
        if key not in self._cache:
            self._cache[key] = self._build_camera_and_sprites(theme, zoom, labels)
        return self._cache[key]

    def _build_camera_and_sprites(self, theme: int, zoom: float, labels: bool) -> tuple[Camera, SpriteSheet]:
        theme = theme if self.theme is None else THEMES.index(self.theme)
        zoom = float(self.zoom or zoom)
        _check_zoom(zoom)
        follows_mugen = zoom > _MAX_FIXED_CAMERA_ZOOM if self.camera_height is None else self.camera_height == "mugen"
        if isinstance(self.camera_height, int | float):
            height = float(self.camera_height)
        else:
            height = get_default_camera_height(zoom)
        config = RenderConfig(
            pack=self.pack,
            size=self.size,
            zoom=zoom,
            camera_height=height,
            theme=theme,
            labels=labels,
            smooth=self.smooth and not labels,
            boxes=self.boxes if labels else frozenset(),
        )
        sheet = load_sprite_sheet(config)
        camera = Camera(
            size=self.size,
            zoom=zoom,
            height=height,
            follows_mugen=follows_mugen,
            mugen_height=sheet.mugen_height,
            fade_on_death=not labels,
            draw_background="background" in self.layers and not labels,
            draw_tiles="tiles" in self.layers,
            draw_monsters="monsters" in self.layers,
            draw_mugen="mugen" in self.layers,
        )
        return camera, sheet

    @staticmethod
    def get_frame_indices(episode: EpisodeState, frames: int | None) -> np.ndarray:
        """Return evenly spaced frame indices that start at 0. For 32 of 96 frames they are 0, 3, ..., 93.

        Args:
            episode: A level or clip.
            frames: Number of indices, or None for all frames. If it exceeds `len(episode)`, some indices repeat.

        Returns:
            int64 array of shape `(frames,)`.
        """
        frames = len(episode) if frames is None else frames
        check_count("The number of frames to render", frames, 1, MAX_FRAMES)
        return np.arange(frames) * len(episode) // frames

    def render_frames(self, episode: EpisodeState, frame_indices: np.ndarray, labels: bool = False) -> np.ndarray:
        """Render selected frames.

        Args:
            episode: A level or clip.
            frame_indices: Integer array of shape `(frame_count,)`.
            labels: Whether to render semantic maps instead of RGB.

        Returns:
            uint8 array of shape `(frame_count, size, size, 3)`, or `(frame_count, size, size)` if `labels` is true.
        """
        _check_frame_indices(episode, frame_indices)
        shape = len(frame_indices), self.size, self.size, 1 if labels else 3
        check_video_size("The rendered video", *shape)
        camera, sheet = self.get_camera_and_sprites(episode.theme, episode.zoom, labels)
        clip = np.empty(shape, np.uint8)
        draw_clip(
            clip,
            frame_indices,
            episode.maze,
            episode.eaten,
            episode.frames,
            episode.monsters,
            camera,
            sheet.atlas,
            sheet.backdrop,
        )
        return clip[..., 0] if labels else clip

    def find_boxes(
        self, episode: EpisodeState, frame_indices: np.ndarray, crop: tuple[slice, slice] = np.s_[:, :]
    ) -> np.ndarray:
        """Find the box around the pixels that each entity has in the semantic maps.

        The entities are Mugen, the shield, monsters, coins and gems. One that is hidden or out of view has no box.

        Args:
            episode: A level or clip.
            frame_indices: Integer array of shape `(frame_count,)`.
            crop: The rows and columns of the frame to use. Coordinates are relative to them.

        Returns:
            int64 array of shape `(box_count, 7)`, sorted by frame. The columns are the index into `frame_indices`, the
            semantic label, an id that is constant within the level, and left, top, right and bottom in pixels. Right
            and bottom are exclusive.
        """
        _check_frame_indices(episode, frame_indices)
        camera, sheet = self.get_camera_and_sprites(episode.theme, episode.zoom, labels=True)
        (top, bottom, _), (left, right, _) = (axis.indices(self.size) for axis in crop)
        state = episode.maze, episode.eaten, episode.frames, episode.monsters
        return find_clip_boxes(frame_indices, *state, camera, sheet.atlas, sheet.backdrop, (left, top, right, bottom))


def _check_frame_indices(episode: EpisodeState, frame_indices: np.ndarray) -> None:
    if len(frame_indices) and not 0 <= frame_indices.min() <= frame_indices.max() < len(episode):
        raise MugenStoryError(
            f"frame_indices must be from 0 to {len(episode) - 1}, got {frame_indices.min()} to {frame_indices.max()}."
        )


def _check_zoom(zoom: float) -> None:
    if not (isinstance(zoom, Real) and _MIN_ZOOM <= zoom <= _MAX_ZOOM):
        raise MugenStoryError(f"zoom must be from {_MIN_ZOOM:g} to {_MAX_ZOOM:g}, got {zoom!r}.")
