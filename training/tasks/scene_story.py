"""The `scene_story` task: a scene generator on game stories."""

import random
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.prompt_sampling import sample_prompt, sample_scene_prompt
from mugen_story.hub_datasets.game.story_segmentation import Sentence, segment_story
from mugen_story.hub_datasets.game.text_augmentation import augment_text
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.stories.engine import ENGINE_DATASET_NAME
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.models.scene_generator.trajectory import MAX_SENTENCE_FRAMES
from mugen_story.models.scene_tokenizer.modeling_scene_tokenizer import SceneTokenizer
from mugen_story.training.data.map_datasets import SeededDataset
from mugen_story.training.data.trajectory_labels import TrajectoryLabels
from mugen_story.training.recipe import Recipe

from .scene_base import (
    SAMPLE_PROMPTS,
    SCENE_PROMPT_PROBABILITY,
    SceneCollator,
    SceneTask,
    TrajectoryExample,
    create_seeded_rows,
    create_text_rng,
)

_EXAMPLES_PER_ITEM = 4
_ITEMS_PER_LEVEL = 16
_FRAMES_AFTER_DEATH = 6
_RARE_EVENT_PROBABILITY = 0.4
_SENTENCE_PROBABILITY = 0.3
_AUGMENTATION_PROBABILITY = 0.3


class _SceneStoryCollator(SceneCollator):
    """Samples several examples from each level."""

    def sample_examples(self, row: dict[str, Any], rng: np.random.Generator) -> list[TrajectoryExample]:
        """Sample story sentences, and other spans with generated prompts, from the level in `row` with `rng`."""
        episode = Episode.from_bytes(row["state"])
        first_frame = int(rng.integers(4))
        frame_indices = self.get_frame_indices(len(episode) - first_frame) + first_frame
        if episode.frames["is_killed"][-1]:
            frame_indices = np.pad(frame_indices, (0, _FRAMES_AFTER_DEATH), "edge")
        labels = TrajectoryLabels(episode, frame_indices)
        text_rng = create_text_rng(rng)
        sentences = segment_story(episode, text_rng.choice([None, text_rng.getrandbits(32)]))
        rare_frames = labels.find_rare_event_frames()
        examples = []
        for _ in range(_EXAMPLES_PER_ITEM):
            is_rare = rare_frames and text_rng.random() < _RARE_EVENT_PROBABILITY
            anchor = text_rng.choice(rare_frames) if is_rare else text_rng.randrange(len(frame_indices))
            examples.append(_sample_example(labels, sentences, anchor, text_rng))
        return examples


class SceneStoryTask(SceneTask):
    """Trains a `SceneGenerator` for `StoryPipeline`. A dataset item is a level, which gives four examples.

    Args:
        recipe: The run's recipe.
        data: The output of `data stories`.
    """

    collator_class = _SceneStoryCollator
    pipeline_class = StoryPipeline
    starter_name = "story"

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        data.manifest.require_kind(("stories",), data.location, "Pass the output of `data stories`.")
        if data.manifest.source != "engine":
            raise MugenStoryError(
                f"{data.location} has real videos, and scene models require game state. Use the recipe story-cpu."
            )
        super().__init__(recipe, data)

    def get_dataset_config(self) -> str:
        """Return the config that contains complete stories."""
        return f"{ENGINE_DATASET_NAME}-story_gen"

    def get_derived_settings(self, recipe: Recipe, video_tokenizer: SceneTokenizer) -> dict[str, Any]:
        """Return the settings of a text-to-video model with continuation. `recipe` and `video_tokenizer` are unused."""
        return {"directions": ["text->video"], "continues": True}

    def load_dataset(self, split: str) -> SeededDataset:
        """Return the `SeededRow`s of `split`, with each level repeated under several seeds."""
        rows = self.load_episodes(split)
        return create_seeded_rows(rows, np.tile(np.arange(len(rows)), _ITEMS_PER_LEVEL))

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write two-second videos for `SAMPLE_PROMPTS` to `output_directory`. `split` is unused."""
        outputs = self.pipeline(
            texts=[[prompt] for prompt in SAMPLE_PROMPTS],
            frames_per_text=[[round(2 * self.pipeline.fps)]] * len(SAMPLE_PROMPTS),
            seed=0,
            progress=False,
        )
        self.write_videos(output_directory, outputs.video)


def _sample_example(
    labels: TrajectoryLabels, sentences: list[Sentence], anchor: int, rng: random.Random
) -> TrajectoryExample:
    """Use the sentence that contains the video frame `anchor`, or a random span around it."""
    episode, frame_indices = labels.episode, labels.frame_indices
    sentence = next(sentence for sentence in sentences if frame_indices[anchor] < sentence.end)
    start, end = np.searchsorted(frame_indices, [sentence.start, sentence.end]).tolist()
    if rng.random() < _SENTENCE_PROBABILITY and end - start <= MAX_SENTENCE_FRAMES:
        text = augment_text(sentence.text, rng) if rng.random() < _AUGMENTATION_PROBABILITY else sentence.text
    else:
        short, medium, long = rng.randint(3, 16), rng.randint(10, 26), rng.randint(24, MAX_SENTENCE_FRAMES)
        frame_count = rng.choice([short, *[medium] * 4, long])
        start = min(max(anchor - rng.randrange(frame_count), 0), len(frame_indices) - 1 - _FRAMES_AFTER_DEATH)
        end = min(start + frame_count, len(frame_indices))
        span = episode[int(frame_indices[max(start - 1, 0)]) : int(frame_indices[end - 1]) + 1]
        if rng.random() < 2 * SCENE_PROMPT_PROBABILITY and not span.frames["is_killed"].any():
            return TrajectoryExample(labels, start=start, end=end, text=sample_scene_prompt(episode.theme, rng))
        text = sample_prompt(span, find_encounters(span), rng)
    observed_cells = _sample_observed_cells(labels, start, rng)
    return TrajectoryExample(labels, start=start, end=end, text=text, observed_cells=observed_cells)


def _sample_observed_cells(labels: TrajectoryLabels, start: int, rng: random.Random) -> torch.Tensor | None:
    """Simulate the position of a sentence in a story."""
    uniform = rng.random()
    if not start or uniform < 0.25:  # the first sentence, without a context
        return None
    if uniform < 0.5:  # the first sentence, after a context
        return labels.compute_observed_cells(start - 1, start, is_first_frame_visible=True)
    history_start = max(start - rng.randint(4, 80), 0)  # a later sentence
    return labels.compute_observed_cells(history_start, start, is_first_frame_visible=uniform < 0.65)
