"""The `scene_generator` task: a scene generator on game clips, in any of the six directions."""

from pathlib import Path
from typing import Any

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.scene_tokenizer.modeling_scene_tokenizer import SceneTokenizer
from mugen_story.training.data.event_balancing import get_balanced_indices
from mugen_story.training.data.map_datasets import SeededDataset
from mugen_story.training.data.trajectory_labels import TrajectoryLabels
from mugen_story.training.recipe import Recipe

from .base import require_game_clips
from .scene_base import SAMPLE_PROMPTS, SceneCollator, SceneTask, TrajectoryExample, create_seeded_rows


class _SceneGeneratorCollator(SceneCollator):
    """Samples one example from each clip."""

    def sample_examples(self, row: dict[str, Any], rng: np.random.Generator) -> list[TrajectoryExample]:
        """Return the complete clip in `row` as one example, with a prompt sampled from `rng`."""
        labels = TrajectoryLabels(Episode.from_bytes(row["state"]), self.get_frame_indices(CLIP_FRAMES))
        text = self.sample_clip_prompt(row, rng, labels)
        return [TrajectoryExample(labels, start=0, end=len(labels.frame_indices), text=text)]


class SceneGeneratorTask(SceneTask):
    """Trains a `SceneGenerator` for `MugenPipeline`. Source texts are sampled prompts, and target texts are auto-text.

    Args:
        recipe: The run's recipe.
        data: Game clips.
    """

    collator_class = _SceneGeneratorCollator
    pipeline_class = MugenPipeline
    starter_name = "generator"

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        require_game_clips(data)
        super().__init__(recipe, data)

    def get_dataset_config(self) -> str:
        """Return `data.config`."""
        return self.settings["config"]

    def get_derived_settings(self, recipe: Recipe, video_tokenizer: SceneTokenizer) -> dict[str, Any]:
        """Return the frame rate of `video_tokenizer`, after checking that it suits the directions in `recipe`."""
        if "audio" in str(recipe.model.get("directions")) and CLIP_FRAMES % video_tokenizer.config.frames:
            raise MugenStoryError(
                f"Audio directions require a video tokenizer whose frames divide {CLIP_FRAMES}, "
                f"got frames={video_tokenizer.config.frames}."
            )
        return {"fps": video_tokenizer.config.fps, "continues": False}

    def load_dataset(self, split: str) -> SeededDataset:
        """Return the `SeededRow`s of `split`, in which clips with rare events are repeated."""
        rows = self.load_episodes(split)
        return create_seeded_rows(rows, get_balanced_indices(rows["auto"][:]))

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write videos for `SAMPLE_PROMPTS` to `output_directory`, if the model has text->video. `split` is unused."""
        if "text->video" in self.model.config.directions:
            outputs = self.pipeline(text=SAMPLE_PROMPTS, output="video", seed=0, soundtrack=False, progress=False)
            self.write_videos(output_directory, outputs.video)
