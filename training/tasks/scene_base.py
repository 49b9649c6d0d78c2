"""The base class for training a `SceneGenerator` on clips or stories. It trains on game state, not on pixels."""

import random
from abc import ABC, abstractmethod
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import datasets
import numpy as np
import orjson
import torch
from torch.nn.utils.rnn import pad_sequence

from mugen_story.errors import MugenStoryError
from mugen_story.files import write_bytes
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.prompt_sampling import sample_prompt, sample_scene_prompt
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS, PARALLAX
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.reader import Members, create_hf_dataset
from mugen_story.media import encode_mp4
from mugen_story.models.effect_tokenizer.modeling_effect_tokenizer import EffectTokenizer
from mugen_story.models.loading import load_model
from mugen_story.models.scene_generator.modeling_scene_generator import SceneGenerator
from mugen_story.models.scene_tokenizer.modeling_scene_tokenizer import SceneTokenizer
from mugen_story.models.scene_tokenizer.scene_schema import THEME_COUNT
from mugen_story.models.starters import starter
from mugen_story.models.tokenization_text import describe_text_tokens, encode_texts
from mugen_story.training.data.map_datasets import SeededDataset
from mugen_story.training.data.prompt_corpus import prepend_augmentation_vocabulary, sample_corpus_texts
from mugen_story.training.data.scene_labels import create_effect_labels, create_scene_labels
from mugen_story.training.data.trajectory_labels import TrajectoryLabels
from mugen_story.training.data_settings import get_single_path, resolve_data_settings
from mugen_story.training.model_setup import (
    check_sampling_settings,
    create_or_load_model,
    resolve_model_path,
    train_text_tokenizer_from_settings,
)
from mugen_story.training.recipe import Recipe

from .base import Batch, SourceModel, Task

SAMPLE_PROMPTS = (
    "Mugen walks to the left",
    "Mugen climbs a ladder",
    "Mugen jumps over a frog",
    "Mugen collects a gem",
)
SCENE_PROMPT_PROBABILITY = 0.02  # a scene prompt describes only the theme
_MIN_THEME_TOKEN_COUNT = 15
# Relative sampling weights. Other directions have a weight of 1.
_DIRECTION_WEIGHTS = {"text->video": 10, "video->text": 3, "video->audio": 2, "audio->video": 1.5}
# The level and monster models need fewer examples than the trajectory decoder, so they use every sixth of a batch.
_LEVEL_EXAMPLE_STRIDE = 6

# A dataset item: a row from `SceneTask.load_episodes`, and the generator for all of its random choices.
SeededRow = tuple[dict[str, Any], np.random.Generator]


class TrajectoryExample(NamedTuple):
    """A range of frames with its prompt.

    Args:
        labels: The labels of the complete episode.
        start: The first frame.
        end: The frame after the last.
        text: The prompt.
        observed_cells: From `TrajectoryLabels.compute_observed_cells`, or None if the range starts a video.
    """

    labels: TrajectoryLabels
    start: int
    end: int
    text: str
    observed_cells: torch.Tensor | None = None


class SceneCollator(ABC):
    """Converts `SeededRow`s to the inputs of a `SceneGenerator`.

    Args:
        config: The model's config.
        text_tokenizer: The pipeline's text tokenizer.
    """

    def __init__(self, config: Any, text_tokenizer: Any) -> None:
        self.config, self.text_tokenizer = config, text_tokenizer

    def __call__(self, rows: list[SeededRow]) -> Batch:
        """Build the model's inputs for one direction, which is sampled with the generator of the first of `rows`."""
        config = self.config
        _, rng = rows[0]
        weights = [_DIRECTION_WEIGHTS.get(direction, 1) for direction in config.directions]
        (direction,) = create_text_rng(rng).choices(config.directions, weights)
        source, target = direction.split("->")
        batch: Batch = {"direction": direction}
        if target != "video":
            batch["source_ids"] = self._encode_modality(source, rows, is_source=True)
            batch["target"] = self._encode_modality(target, rows, is_source=False)
            return batch

        examples = [example for row, row_rng in rows for example in self.sample_examples(row, row_rng)]
        if source == "text":
            batch["source_ids"] = encode_texts(self.text_tokenizer, [example.text for example in examples])
        else:
            batch["source_ids"] = self._encode_modality(source, rows, is_source=True)
        trajectories = [
            example.labels.get_trajectory(example.start, example.end, starts_video=example.observed_cells is None)
            for example in examples
        ]
        batch["target"] = pad_sequence(trajectories, batch_first=True)
        batch["frame_counts"] = torch.tensor([example.end - example.start for example in examples])
        if config.continues:
            empty_cells = examples[0].labels.compute_observed_cells(0, 0, is_first_frame_visible=False)
            batch["observed_cells"] = torch.stack(
                [empty_cells if example.observed_cells is None else example.observed_cells for example in examples]
            )
        return batch | _collate_level_and_monster_inputs(examples[::_LEVEL_EXAMPLE_STRIDE], rng)

    @abstractmethod
    def sample_examples(self, row: dict[str, Any], rng: np.random.Generator) -> list[TrajectoryExample]:
        """Sample training examples from one episode.

        Args:
            row: A row from `SceneTask.load_episodes`.
            rng: The row's generator.

        Returns:
            One or more examples.
        """

    def sample_clip_prompt(
        self, row: dict[str, Any], rng: np.random.Generator, labels: TrajectoryLabels | None = None
    ) -> str:
        """Sample a prompt for a complete clip.

        Args:
            row: A row from `SceneTask.load_episodes`.
            rng: The row's generator.
            labels: The row's labels, if available, to avoid decoding the episode again.

        Returns:
            A manual caption, a scene prompt, or a prompt that is generated from the game state.
        """
        episode = labels.episode if labels else Episode.from_bytes(row["state"])
        text_rng = create_text_rng(rng)
        if row["manual"] and rng.random() < 0.5:
            return text_rng.choice(row["manual"])
        if rng.random() < SCENE_PROMPT_PROBABILITY and not episode.frames["is_killed"].any():
            return sample_scene_prompt(episode.theme, text_rng)
        return sample_prompt(episode, labels.encounters if labels else find_encounters(episode), text_rng)

    def get_frame_indices(self, game_frame_count: int) -> np.ndarray:
        """Subsample game frames to the model's frame rate.

        Args:
            game_frame_count: The length of an episode.

        Returns:
            Integer `(frames,)`, the game frame of each video frame.
        """
        return np.arange(0, game_frame_count, FPS / self.config.fps).astype(int)

    def _encode_modality(self, modality: str, rows: list[SeededRow], *, is_source: bool) -> torch.Tensor:
        if modality == "text":
            texts = [self.sample_clip_prompt(row, rng) if is_source else row["auto"] for row, rng in rows]
            return encode_texts(self.text_tokenizer, texts)
        episodes = [Episode.from_bytes(row["state"]) for row, _ in rows]
        if modality == "audio":
            return torch.from_numpy(np.stack([create_effect_labels(episode) for episode in episodes]))
        frame_indices = self.get_frame_indices(CLIP_FRAMES)
        scenes = [create_scene_labels(episode, frame_indices, self.config.backdrop_width) for episode in episodes]
        return torch.stack([scene.to_ids() for scene in scenes])


class SceneTask(Task):
    """Trains a `SceneGenerator`. Dataset items are `SeededRow`s, which `collate` converts to examples.

    Args:
        recipe: `data.tokenizer` and `data.audio_tokenizer` default to the starters.
        data: A dataset with game state.

    Attributes:
        collator_class: Samples the examples of a batch.
        pipeline_class: The pipeline to save the model in.
        starter_name: The starter that `from_pretrained: starter` refers to.
    """

    model: SceneGenerator
    collator_class: type[SceneCollator]
    pipeline_class: Any
    starter_name: str

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        self.data = data
        self._episodes_by_split: dict[str, Any] = {}
        self.settings = resolve_data_settings(
            recipe, tokenizer=None, audio_tokenizer=None, text_vocab_size=1024, text_length=80
        )
        check_sampling_settings(recipe.sampling)
        self.pipeline = self._load_pipeline(recipe) if recipe.from_pretrained else self._create_pipeline(recipe)
        self.model = self.pipeline.generator
        # The model is not trained on the data's pixels, so the tokenizer determines its art.
        self.model.config.art = self.pipeline.video_tokenizer.config.art
        self.model.config.backdrop_width = self.pipeline.video_tokenizer.config.backdrop_width
        self.collate = self.collator_class(self.model.config, self.pipeline.text_tokenizer)

    @abstractmethod
    def get_dataset_config(self) -> str:
        """Return the name of the dataset config that contains the episodes."""

    @abstractmethod
    def get_derived_settings(self, recipe: Recipe, video_tokenizer: SceneTokenizer) -> dict[str, Any]:
        """Derive the config fields of a new model that a recipe may not set.

        Args:
            recipe: The run's recipe.
            video_tokenizer: The pipeline's scene tokenizer.

        Returns:
            Fields of `SceneGeneratorConfig`.
        """

    def load_episodes(self, split: str) -> Any:
        """Load a split's game state and captions. The result is cached.

        Args:
            split: The split's name.

        Returns:
            A `datasets.Dataset` with the packed `state`, the `auto` text and the list of `manual` texts.
        """
        if split not in self._episodes_by_split:
            text = datasets.Value("string")
            features = datasets.Features(state=datasets.Value("binary"), auto=text, manual=datasets.List(text))
            shards = self.data.manifest.select(split, self.get_dataset_config())
            self._episodes_by_split[split] = create_hf_dataset(
                self.data, shards, _decode_row, features=features, streaming=False
            )
        return self._episodes_by_split[split]

    def get_source_models(self) -> list[SourceModel]:
        """Return the pipeline, which contains the model and its tokenizers."""
        return [self.pipeline]

    def save(self, output_directory: Path) -> None:
        """Save the pipeline in `output_directory`."""
        self.pipeline.save_pretrained(output_directory)

    def write_videos(self, output_directory: Path, videos: Any) -> None:
        """Write samples with their prompts.

        Args:
            output_directory: Receives `N.mp4` and `N.txt`.
            videos: For each of `SAMPLE_PROMPTS`, uint8 `(frames, height, width, 3)`.
        """
        for index, (text, video) in enumerate(zip(SAMPLE_PROMPTS, videos)):
            write_bytes(output_directory / f"{index}.mp4", encode_mp4(video, self.pipeline.fps))
            write_bytes(output_directory / f"{index}.txt", text.encode())

    def _load_video_tokenizer(self) -> SceneTokenizer:
        path = get_single_path(self.settings, "tokenizer") or starter("video_tokenizer")
        return load_model(path, SceneTokenizer, "scene tokenizer", dtype=torch.float32)

    def _load_pipeline(self, recipe: Recipe) -> Any:
        path = resolve_model_path(str(recipe.from_pretrained), self.starter_name)
        components = {"video_tokenizer": self._load_video_tokenizer()} if self.settings["tokenizer"] else {}
        pipeline = self.pipeline_class.from_pretrained(path, dtype=torch.float32, **components, **recipe.sampling)
        if not isinstance(pipeline.generator, SceneGenerator):
            raise MugenStoryError(
                f"{path} contains a {type(pipeline.generator).__name__}, not a scene generator. "
                "Fine-tune it with the recipe that it was trained with."
            )
        return pipeline

    def _create_pipeline(self, recipe: Recipe) -> Any:
        texts, themes = self._create_text_corpus()
        text_tokenizer = train_text_tokenizer_from_settings(prepend_augmentation_vocabulary(texts), self.settings)
        tokenizers: dict[str, Any] = {"video": self._load_video_tokenizer()}
        if "audio" in str(recipe.model.get("directions")):
            path = self.settings["audio_tokenizer"] or starter("audio_tokenizer")
            tokenizers["audio"] = load_model(path, EffectTokenizer, "effect tokenizer", dtype=torch.float32)
        # Scene and effect ids have the same meaning for every tokenizer of their class, so no fingerprint is stored.
        modalities = {
            modality: {"vocab_size": len(tokenizer.codebook), "grid": list(tokenizer.grid)}
            for modality, tokenizer in tokenizers.items()
        }
        derived_settings = {
            "modalities": modalities | {"text": describe_text_tokens(text_tokenizer)},
            "parallax": PARALLAX,
            **self.get_derived_settings(recipe, tokenizers["video"]),
        }
        model = create_or_load_model(recipe, SceneGenerator, art="", get_derived_settings=lambda: derived_settings)
        text_ids = encode_texts(text_tokenizer, texts)
        model.theme_votes.copy_(_count_theme_votes(text_ids, torch.tensor(themes), len(text_tokenizer)))
        components = {f"{modality}_tokenizer": tokenizer for modality, tokenizer in tokenizers.items()}
        return self.pipeline_class(model, text_tokenizer, **components, **recipe.sampling)

    def _create_text_corpus(self) -> tuple[list[str], list[int]]:
        """Return sampled prompts and manual captions, and the theme of each."""
        rows = self.load_episodes("train")
        texts, themes = list[str](), list[int]()
        corpus = sample_corpus_texts(lambda index: Episode.from_bytes(rows[index]["state"]), len(rows))
        for row_index, theme, sampled_texts in corpus:
            row_texts = sampled_texts + rows[row_index]["manual"]
            texts += row_texts
            themes += [theme] * len(row_texts)
        return texts, themes


def create_seeded_rows(rows: datasets.Dataset, row_indices: np.ndarray) -> SeededDataset:
    """Pair rows with generators.

    Args:
        rows: From `SceneTask.load_episodes`.
        row_indices: Integer `(item_count,)`, the row of each item.

    Returns:
        A dataset of `SeededRow`s.
    """
    return SeededDataset(len(row_indices), partial(_read_seeded_row, rows, row_indices))


def _read_seeded_row(
    rows: datasets.Dataset, row_indices: np.ndarray, index: int, rng: np.random.Generator
) -> SeededRow:
    return rows[int(row_indices[index])], rng


def create_text_rng(rng: np.random.Generator) -> random.Random:
    """Derive the type of generator that the prompt samplers take.

    Args:
        rng: Provides the seed.

    Returns:
        A new generator.
    """
    return random.Random(int(rng.integers(2**62)))


def _decode_row(members: Members) -> dict[str, Any]:
    metadata = orjson.loads(members["json"])
    return {
        "state": members["state"],
        "auto": metadata.get("auto_text", ""),
        "manual": metadata.get("manual_texts", []),
    }


def _collate_level_and_monster_inputs(examples: list[TrajectoryExample], rng: np.random.Generator) -> Batch:
    # Half of the level examples extend the player's path to a random earlier frame.
    starts = [int(rng.integers(example.start + 1)) if rng.random() < 0.5 else example.start for example in examples]
    levels = [example.labels.sample_level_example(start, example.end, rng) for example, start in zip(examples, starts)]
    moves = [example.labels.sample_move_examples(rng) for example in examples]
    move_inputs, move_labels = (torch.cat(tensors) for tensors in zip(*moves))
    return {
        "level_inputs": [torch.stack(tensors) for tensors in zip(*levels)],
        "monster_inputs": [move_inputs, move_labels] if len(move_inputs) else (),
    }


def _count_theme_votes(text_ids: torch.Tensor, themes: torch.Tensor, vocab_size: int) -> torch.Tensor:
    """Return `(vocab_size, THEME_COUNT)` log counts, which are 0 unless a token is frequent and has only one theme."""
    counts = torch.zeros(vocab_size, THEME_COUNT)
    counts.index_put_((text_ids, themes[:, None]), torch.ones(()), accumulate=True)
    is_exclusive = counts == counts.sum(1, keepdim=True)
    return counts.log1p() * ((counts >= _MIN_THEME_TOKEN_COUNT) & is_exclusive)
