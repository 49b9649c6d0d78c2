"""The `scene_tokenizer` task: scene prediction on single game frames, with labels from game state."""

import io
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from PIL import Image

from mugen_story.hub_datasets.art.labels import FIRST_SPRITE_LABEL
from mugen_story.hub_datasets.art.packs import ArtPack
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.art.sprite_placement import draw_clip
from mugen_story.hub_datasets.clips.base import ClipDataset
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import DEATH_FRAMES, DEFAULT_ZOOM, MONSTERS
from mugen_story.hub_datasets.game.state import MONSTER_DTYPE
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.scene_tokenizer.modeling_scene_tokenizer import SceneTokenizer
from mugen_story.models.scene_tokenizer.scene_schema import FRAME_SIZE
from mugen_story.training.data.map_datasets import SeededDataset
from mugen_story.training.data.scene_labels import create_scene_labels
from mugen_story.training.recipe import Recipe

from .base import Batch
from .tokenizers import GameStateTask, VideoVQVAETask

_FIRST_FRAME = np.zeros(1, int)
_ITEMS_PER_CLIP = 16
_RANDOMIZE_PROBABILITY = 0.5
_RESIZE_PROBABILITY = 0.2
_JPEG_PROBABILITY = 0.3


def _randomize_sprites(frame: Episode, rng: np.random.Generator) -> Episode:
    """Replace the monsters with five random ones, and often add a shield or a fade, to oversample rare sprites."""
    mugen, monsters = frame.frames.copy(), np.zeros((1, 5), MONSTER_DTYPE)
    mugen["power_up_mode"] = rng.random() < 0.4
    if rng.random() < 0.2:
        mugen["is_killed"] = 1
        mugen["killed_animation_frame_cnt"] = rng.integers(8, DEATH_FRAMES + 1)
    # Four monsters are anywhere in view, and the fifth is close to Mugen.
    monsters["x"] = mugen["x"] + rng.uniform(-1, 1, 5) * [6.3, 6.3, 6.3, 6.3, 1.5]
    heights = np.r_[rng.uniform(1, 11, 4), np.clip(mugen["y"] + rng.uniform(-1.5, 1), 1, 11)]
    monsters["y"] = np.where(rng.random(5) < 0.6, heights.round(), heights)
    monsters["vx"] = rng.normal(size=5)
    monsters["is_dead"] = rng.random(5) < 0.3
    monsters["anim_freq"] = 1
    for name, value_count in (("theme", len(MONSTERS)), ("time", 2), ("monster_dying_frame_cnt", 4)):
        monsters[name] = rng.integers(value_count, size=5)
    return replace(frame, frames=mugen, monsters=monsters)


class _ExampleSampler:
    """Renders a random frame of a clip with its labels. With `is_training`, the frame is augmented."""

    def __init__(self, clips: ClipDataset, config: Any, pack: ArtPack, *, is_training: bool) -> None:
        self.clips, self.config, self.is_training = clips, config, is_training
        self.renderer = Renderer(config.size, pack)
        self.large_renderer = Renderer(2 * FRAME_SIZE, pack)

    def sample_example(self, index: int, rng: np.random.Generator) -> Batch:
        episode: Any = self.clips[index % len(self.clips)].episode
        frame_index = int(rng.integers(len(episode)))
        backdrop_width = self.config.backdrop_width
        frame = episode[frame_index : frame_index + 1]
        if self.is_training and rng.random() < _RANDOMIZE_PROBABILITY:
            frame = _randomize_sprites(frame, rng)
        scene = create_scene_labels(frame, _FIRST_FRAME, backdrop_width)
        # A level shows only part of the backdrop, and a long story shows all of it, so shift it randomly.
        backdrop_shift = int(rng.integers(backdrop_width))
        video = self._render_with_backdrop_shift(frame, backdrop_shift)
        augmented = Image.fromarray(video[0])
        if self.is_training and rng.random() < _RESIZE_PROBABILITY:
            large_image = Image.fromarray(self.large_renderer.render_video(frame)[0])
            augmented = large_image.resize((FRAME_SIZE, FRAME_SIZE), Image.Resampling.BILINEAR)
        if self.is_training and rng.random() < _JPEG_PROBABILITY:
            file = io.BytesIO()
            augmented.save(file, "jpeg", quality=int(rng.integers(40, 95)))
            augmented = Image.open(file)
        return {
            "videos": video,
            "augmented": np.array(augmented)[None],
            "labels": scene._replace(backdrop=(scene.backdrop + backdrop_shift) % backdrop_width).to_ids(),
            "sprites": self.renderer.render_semantic_map(frame) >= FIRST_SPRITE_LABEL,
        }

    def _render_with_backdrop_shift(self, frame: Episode, backdrop_shift: int) -> np.ndarray:
        camera, sheet = self.renderer.get_camera_and_sprites(frame.theme, frame.zoom, labels=False)
        backdrop = np.roll(sheet.backdrop, -backdrop_shift, 1)
        video = np.empty((1, FRAME_SIZE, FRAME_SIZE, 3), np.uint8)
        draw_clip(
            video, _FIRST_FRAME, frame.maze, frame.eaten, frame.frames, frame.monsters, camera, sheet.atlas, backdrop
        )
        return video


class SceneTokenizerTask(GameStateTask, VideoVQVAETask):
    """Trains a `SceneTokenizer`. Its input is augmented with downscaling and JPEG compression, as in video files.

    Args:
        recipe: The run's recipe.
        data: Game clips.
    """

    model_class = SceneTokenizer

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        super().__init__(recipe, data)
        self.collator, self.collate = None, torch.utils.data.default_collate

    def get_derived_settings(self) -> dict[str, Any]:
        """Return the width of the art pack's backdrop in pixels."""
        _, sheet = Renderer(FRAME_SIZE, self.pack).get_camera_and_sprites(0, DEFAULT_ZOOM, labels=False)
        return {"backdrop_width": sheet.backdrop.shape[1]}

    def load_dataset(self, split: str) -> SeededDataset:
        """Return randomly selected frames of `split`. Only those of the training split are augmented."""
        clips = self.load_clips(split)
        sampler = _ExampleSampler(clips, self.model.config, self.pack, is_training=split == "train")
        return SeededDataset(len(clips) * _ITEMS_PER_CLIP, sampler.sample_example)
