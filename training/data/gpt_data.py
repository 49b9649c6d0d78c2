"""The training data of a GPT: its settings, the directions that it supports, and its examples."""

import logging
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from itertools import chain
from typing import Any

import torch

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.hub_datasets.clips.base import MISSING_AUDIO, MissingModalityError
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.loading import load_model
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.training.data_settings import get_single_path, resolve_data_settings
from mugen_story.training.model_setup import resolve_model_path
from mugen_story.training.recipe import Recipe

from .captions import TEXT_TYPES, CaptionSelector
from .clip_models import adapt_config
from .gpt_examples import ClipExamples
from .prompt_corpus import create_prompt_corpus
from .token_shards import TokenExamples, load_token_shards

logger = logging.getLogger(__name__)

_PARAPHRASE_COUNT = 3
_DEFAULT_SETTINGS = {
    "texts": TEXT_TYPES,
    "text_vocab_size": 1024,
    "text_length": 64,
    "plan": True,
    "direction_weights": {},
    "replace_tokenizer": False,
}
_CLIP_ONLY_SETTINGS = {
    "tokenizer": None,
    "audio_tokenizer": None,
    "art": None,
    "drawn_prompts": False,
    "balance_events": False,
}


@dataclass
class GPTObjective:
    """What a GPT is trained to predict.

    Args:
        direction_weights: Maps each direction, such as "text->video", to its positive sampling weight.
        modalities: The sorted modalities of those directions.
        tokenizers: The media tokenizers of those modalities.
        plan_sizes: The class count of each plan field, or empty for no plan tokens.
    """

    direction_weights: dict[str, float]
    modalities: list[str]
    tokenizers: dict[str, MediaTokenizer]
    plan_sizes: list[int] = field(default_factory=list)


class GPTData:
    """Token shards, or clips that are encoded at each step. `source` is None for token shards.

    Args:
        recipe: Its `data` section is validated against `dataset`.
        dataset: Token shards, game clips or imported videos.
    """

    def __init__(self, recipe: Recipe, dataset: ShardFolder) -> None:
        self.dataset = dataset
        self.settings = resolve_data_settings(recipe, **_DEFAULT_SETTINGS, **_CLIP_ONLY_SETTINGS)
        self.captions = CaptionSelector(self.settings["texts"])
        self.source = None if dataset.manifest.kind == "tokens" else open_clip_source(dataset, self.settings["art"])
        self._examples_by_split: dict[str, Any] = {}
        self._check_settings(recipe)

    @property
    def has_plan_labels(self) -> bool:
        """Whether the data has game state or stored plan tokens."""
        return self.source.has_game_state if self.source else "plan.npy" in self.dataset.manifest.members

    @property
    def art(self) -> str:
        """The name of the art pack, or "none" for real video."""
        return self.source.art if self.source else self.dataset.manifest.art

    def load_tokenizers(self) -> dict[str, MediaTokenizer]:
        """Return, by modality, the tokenizers that token shards contain or, for clips, that the recipe names."""
        paths: dict[str, Any]
        if self.source is None:
            paths = {
                name: self.dataset.get_subdirectory(f"{name}_tokenizer")
                for name in self.dataset.manifest.plan["tokens"]
            }
        else:
            paths = {
                "video": resolve_model_path(get_single_path(self.settings, "tokenizer"), "compact_tokenizer"),
                "audio": resolve_model_path(self.settings["audio_tokenizer"], "audio_tokenizer"),
            }
        tokenizers = {
            modality: load_model(path, MediaTokenizer, f"{modality} tokenizer", dtype=torch.float32)
            for modality, path in paths.items()
            if path
        }
        for modality, tokenizer in tokenizers.items():
            if tokenizer.modality != modality:
                raise MugenStoryError(
                    f"{paths[modality]} encodes {tokenizer.modality}. Expected a tokenizer for {modality}."
                )
        return tokenizers

    def create_objective(
        self, directions: Any, tokenizers: dict[str, MediaTokenizer], *, excluded_directions: Collection[str] = ()
    ) -> GPTObjective:
        """Select the directions with a positive weight, and adapt the tokenizers that they need to the clips.

        Args:
            directions: The model's directions, such as `["text->video"]`.
            tokenizers: The available media tokenizers, by modality.
            excluded_directions: Directions to drop regardless of `data.direction_weights`.

        Returns:
            An objective without plan tokens.

        Raises:
            MugenStoryError: If no direction remains, or if a direction's tokenizer or data is missing.
        """
        if not isinstance(directions, list | tuple) or not directions:
            raise MugenStoryError(f"directions must be a non-empty list, such as [text->video], got {directions!r}.")
        weights = self.settings["direction_weights"] | dict.fromkeys(excluded_directions, 0)
        for direction in weights:
            check_choice("direction in direction_weights", direction, directions)
        direction_weights = {name: weight for name in map(str, directions) if (weight := weights.get(name, 1))}
        if not direction_weights:
            raise MugenStoryError("Every weight in direction_weights is 0. Set at least one to a positive number.")

        modalities = sorted({modality for direction in direction_weights for modality in direction.split("->")})
        if missing_modalities := set(modalities) - {"text", *tokenizers}:
            raise MugenStoryError(
                f"{self.dataset.location} has no {min(missing_modalities)} tokens. Check the directions, or run "
                "`data tokenize` with a --tokenizer for each of video and audio. To encode clips at each step instead, "
                "pass --tokenizer for video and --set data.audio_tokenizer= for audio."
            )
        tokenizers = {modality: tokenizer for modality, tokenizer in tokenizers.items() if modality in modalities}
        if self.source:
            self.source.check_readable()
            for tokenizer in tokenizers.values():
                adapt_config(tokenizer.config, self.source)
            if "audio" in modalities and not self.source.contains_audio("train"):
                raise MissingModalityError(f"No train clip of {self.dataset.location} has {MISSING_AUDIO}")
        return GPTObjective(direction_weights=direction_weights, modalities=modalities, tokenizers=tokenizers)

    def find_untrainable_directions(
        self, directions: Collection[str], tokenizers: dict[str, MediaTokenizer]
    ) -> list[str]:
        """Find the directions that a pretrained model must drop because imported videos have no audio.

        Args:
            directions: The pretrained model's directions.
            tokenizers: The available media tokenizers, by modality.

        Returns:
            The audio directions, or none if the data has audio or the model has no other directions.
        """
        audio_directions = [direction for direction in directions if "audio" in direction]
        if self.art != "none" or len(audio_directions) in (0, len(directions)):
            return []
        has_audio = self.source.contains_audio("train") if self.source else "audio" in tokenizers
        if has_audio:
            return []
        logger.info("The data has no audio, so these directions are removed: %s.", ", ".join(audio_directions))
        return audio_directions

    def load_examples(self, split: str, objective: GPTObjective) -> Any:
        """Load a split. The result is cached, so `objective` must be the same at every call.

        Args:
            split: The split's name.
            objective: Determines the fields of an example.

        Returns:
            `TokenExamples` or `ClipExamples`.
        """
        if split not in self._examples_by_split:
            self._examples_by_split[split] = self._create_examples(split, objective)
        return self._examples_by_split[split]

    def create_text_corpus(self, objective: GPTObjective) -> Iterable[str]:
        """Collect the texts to train a text tokenizer on.

        Args:
            objective: As for `load_examples`.

        Returns:
            The training captions or, with `data.drawn_prompts`, sampled prompts and the manual captions.
        """
        examples = self.load_examples("train", objective)
        if not self.settings["drawn_prompts"]:
            return examples.iterate_texts()
        clips = examples.clips
        manual_texts = chain.from_iterable(metadata["manual_texts"] for metadata in clips.iterate_metadata())
        return chain(create_prompt_corpus(lambda index: clips[index].episode, len(clips)), manual_texts)

    def _create_examples(self, split: str, objective: GPTObjective) -> ClipExamples | TokenExamples:
        has_text = "text" in objective.modalities
        # If any direction works without audio, clips without audio are kept, and their audio is silence.
        require_audio = all("audio" in direction for direction in objective.direction_weights)
        if self.source is None:
            return load_token_shards(
                self.dataset,
                split,
                self.settings["config"],
                self.captions.text_types,
                require_text=has_text,
                require_audio=require_audio,
            )
        clips = self.source.load_clips(
            split,
            self.settings["config"],
            text_kinds=self.captions.text_types if has_text else (),
            paraphrases=_PARAPHRASE_COUNT,
            require_audio=require_audio,
        )
        return ClipExamples(
            clips,
            tokenizers=objective.tokenizers,
            plan_sizes=objective.plan_sizes,
            sample_prompts=self.settings["drawn_prompts"] and has_text,
            balance_events=self.settings["balance_events"],
        )

    def _check_settings(self, recipe: Recipe) -> None:
        requested_settings = [name for name in _CLIP_ONLY_SETTINGS if self.settings[name]]
        if self.settings["plan"] == "events":
            requested_settings.append("plan=events")
        for name in requested_settings:
            if self.source is None:
                raise MugenStoryError(
                    f"data.{name} requires clips, and {self.dataset.location} contains tokens. "
                    "Pass the dataset that they were encoded from."
                )
            if name in ("drawn_prompts", "balance_events", "plan=events"):
                self.source.require_game_state(f"data.{name}")
        if recipe.data.get("plan") and not (recipe.from_pretrained or self.has_plan_labels) and self.art == "none":
            raise MugenStoryError(
                f"data.plan requires game state, and {self.dataset.location} is from imported videos. Set it to false."
            )
