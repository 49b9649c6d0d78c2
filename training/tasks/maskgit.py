"""The `story` task: MaskGiT on windows of stories or captioned clips, with a frozen video tokenizer."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import numpy as np
import torch
from transformers import AutoModelForTextEncoding, AutoTokenizer, PreTrainedTokenizerFast

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.files import write_bytes
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.media import encode_mp4
from mugen_story.models.loading import load_model, wrap_load_errors
from mugen_story.models.maskgit.configuration_maskgit import MaskGiTConfig
from mugen_story.models.maskgit.modeling_maskgit import MaskGiT
from mugen_story.models.maskgit.story_maskgit_backend import describe_window
from mugen_story.models.maskgit.text_encoders import extract_frozen_encoder
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.models.schedulers.scheduling_maskgit import SCHEDULER_FIELDS, MaskScheduler
from mugen_story.models.tokenization_text import describe_text_tokens
from mugen_story.training.data.event_plans import EVENT_PLAN_SIZES
from mugen_story.training.data.maskgit_collator import GENERATION_PROBABILITIES, MaskGiTCollator
from mugen_story.training.data.plan_labels import WINDOW_PLAN_SIZES
from mugen_story.training.data.prompt_corpus import create_prompt_corpus
from mugen_story.training.data.sampled_windows import SampledWindowDataset
from mugen_story.training.data.windows import WINDOW_SETTINGS, WindowShape, load_windows
from mugen_story.training.data_settings import get_single_path, resolve_data_settings
from mugen_story.training.model_setup import (
    build_config,
    check_sampling_settings,
    check_text_settings,
    create_or_load_model,
    resolve_model_path,
    train_text_tokenizer_from_settings,
    wrap_sampling_errors,
)
from mugen_story.training.recipe import Recipe
from mugen_story.training.tokenizer_replacement import check_tokenizer_domain, replace_video_tokenizer

from .base import Batch, SourceModel, Task, select_sample_rows, select_scalars

_DEFAULT_SETTINGS = {
    "tokenizer": None,
    "objective": "mix",
    "unsplit": False,
    "paraphrases": 0.5,
    "background_share": 0.5,  # the fraction of generation windows whose text is the background, which trains lead-ins
    "context_noise": 0.0,  # the maximum fraction of context tokens that are replaced, to simulate sampling errors
    "plan": True,  # applies only if all the data has game state; "events" selects `EVENT_PLAN_SIZES`
    "drawn_prompts": False,
    "balance_events": False,
    "replace_tokenizer": False,
    "text_encoder": None,
    "text_vocab_size": 1024,
    "text_length": 64,
}


class MaskGiTTask(Task):
    """Trains a `MaskGiT` to predict the masked tokens of a window from its context and its sentence.

    Args:
        recipe: `data.tokenizer`, or the pretrained pipeline, provides the video tokenizer.
        data: Stories, game clips or imported videos.
    """

    model: MaskGiT
    token_fields = ("video_ids",)

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        self.data = data
        self.settings = resolve_data_settings(recipe, **WINDOW_SETTINGS, **_DEFAULT_SETTINGS)
        self._windows_by_split: dict[str, Any] = {}
        self._check_settings(recipe)

        tokenizer_path = resolve_model_path(get_single_path(self.settings, "tokenizer"), "compact_tokenizer")
        tokenizer = load_model(tokenizer_path, MediaTokenizer, "video tokenizer") if tokenizer_path else None
        if recipe.from_pretrained:
            self.pipeline = self._load_pipeline(recipe, tokenizer)
            self.tokenizer = self.pipeline.video_tokenizer
            self.config = self.pipeline.generator.config
        elif tokenizer:
            self.tokenizer = tokenizer
            self.config = build_config(MaskGiTConfig, recipe.model)
            self.pipeline = self._create_pipeline(recipe)
        else:
            raise MugenStoryError("The story task requires a video tokenizer. Pass its directory with --tokenizer.")
        self.model = cast(MaskGiT, self.pipeline.generator)
        self.tokenizer.checks_id_range = False
        self._adapt_model_to_data()
        options = {name: self.settings[name] for name in ("objective", "background_share", "context_noise")}
        self.set_collator(MaskGiTCollator(self.pipeline, **options))

    def load_dataset(self, split: str) -> Any:
        """Return the windows of `split`. With `data.drawn_prompts`, an item is a list of windows."""
        if split not in self._windows_by_split:
            self._windows_by_split[split] = self._create_dataset(split)
        return self._windows_by_split[split]

    def get_source_models(self) -> list[SourceModel]:
        """Return the pipeline, which contains the model and the video tokenizer."""
        return [self.pipeline]

    def get_online_tokenizers(self) -> list[MugenModel]:
        """Return the video tokenizer."""
        return [self.tokenizer]

    def compute_losses(self, model: Callable[..., Any], batch: Batch) -> dict[str, torch.Tensor]:
        """Encode and mask `batch`, then run `model`. Evaluation seeds the masks, so that its losses are comparable."""
        return select_scalars(model(**self.create_inputs(batch), return_logits=False))

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write windows of `split` to `output_directory`: the ground truth on the left, and a sample on the right."""
        config = self.model.config
        rows = select_sample_rows(self.load_dataset(split))
        windows = [row[0] for row in rows] if self.settings["drawn_prompts"] else rows
        contexts = [window.video[: config.context_frames] for window in windows]
        outputs = self.pipeline(
            texts=[[window.text] for window in windows],
            frames_per_text=[[config.new_frames]] * len(windows),
            context=contexts,
            seed=0,
            progress=False,
        )
        for index, (window, context, video) in enumerate(zip(windows, contexts, outputs.video)):
            comparison = np.concatenate([window.video, np.concatenate([context, video])], axis=2)
            write_bytes(output_directory / f"{index}.mp4", encode_mp4(comparison, config.fps))
            write_bytes(output_directory / f"{index}.txt", window.text.encode())

    def save(self, output_directory: Path) -> None:
        """Save the pipeline in `output_directory`."""
        self.pipeline.save_pretrained(output_directory)

    def _check_settings(self, recipe: Recipe) -> None:
        settings, manifest = self.settings, self.data.manifest
        check_choice("objective", settings["objective"], GENERATION_PROBABILITIES)
        check_sampling_settings(recipe.sampling, extra_keys=SCHEDULER_FIELDS)
        if settings["balance_events"] and not settings["drawn_prompts"]:
            raise MugenStoryError("balance_events=true requires drawn_prompts=true. Set both, or neither.")
        is_engine_stories = (manifest.kind, manifest.source) == ("stories", "engine")
        if settings["drawn_prompts"] and (not is_engine_stories or settings["also"] or settings["unsplit"]):
            raise MugenStoryError(
                "drawn_prompts=true requires the output of `data stories`, without `also` or `unsplit`. "
                "Add --set data.drawn_prompts=false --set data.balance_events=false."
            )
        if recipe.data.get("plan") and not recipe.from_pretrained and manifest.kind == "videos":
            open_clip_source(self.data).require_game_state("data.plan")

    def _load_pipeline(self, recipe: Recipe, tokenizer: MediaTokenizer | None) -> StoryPipeline:
        path, should_replace = str(recipe.from_pretrained), self.settings["replace_tokenizer"]
        sampling, scheduler_fields = _split_sampling_settings(recipe)
        # As a component, a tokenizer is rejected unless the model was trained with it.
        components = {"video_tokenizer": tokenizer} if tokenizer and not should_replace else {}
        pipeline = StoryPipeline.from_pretrained(
            resolve_model_path(path, "maskgit"), dtype=torch.float32, **components, **sampling
        )
        model = pipeline.generator
        if not isinstance(model, MaskGiT):
            raise MugenStoryError(
                f"{path} contains a {type(model).__name__}, not a MaskGiT. Fine-tune it with the recipe story-finetune."
            )
        if scheduler_fields:
            with wrap_sampling_errors():
                pipeline.scheduler = MaskScheduler.from_config(pipeline.scheduler.config, **scheduler_fields)
        if tokenizer and should_replace:
            replace_video_tokenizer(pipeline, tokenizer, video_config=model.config.video, embedding=model.video)
        return pipeline

    def _create_pipeline(self, recipe: Recipe) -> StoryPipeline:
        video_tokens = describe_window(self.tokenizer, self.config.context_frames, self.config.new_frames)
        sampling, scheduler_fields = _split_sampling_settings(recipe)
        with wrap_sampling_errors():
            scheduler = MaskScheduler(**scheduler_fields)
        text_encoder = None
        if self.settings["text_encoder"]:
            text_encoder, text_tokenizer = self._load_text_encoder(self.settings["text_encoder"])
            recipe = replace(recipe, model=recipe.model | {"pretrained_text": text_encoder.config.to_diff_dict()})
        else:
            text_tokenizer = train_text_tokenizer_from_settings(self._create_text_corpus(), self.settings)
        plan_sizes = EVENT_PLAN_SIZES if self.settings["plan"] == "events" else WINDOW_PLAN_SIZES
        derived_settings = {
            "video": video_tokens,
            "text": describe_text_tokens(text_tokenizer),
            "plan": list(plan_sizes) if self._should_use_plan() else [],
        }
        model = create_or_load_model(recipe, MaskGiT, art="", get_derived_settings=lambda: derived_settings)
        model.video.codebook.copy_(self.tokenizer.codebook)
        if text_encoder:
            frozen_weights = extract_frozen_encoder(text_encoder).state_dict()
            model.get_submodule("text_encoder.frozen").load_state_dict(frozen_weights)
        return StoryPipeline(
            generator=model,
            text_tokenizer=text_tokenizer,
            video_tokenizer=self.tokenizer,
            scheduler=scheduler,
            **sampling,
        )

    def _load_text_encoder(self, path: str) -> tuple[Any, PreTrainedTokenizerFast]:
        check_text_settings(self.settings)
        with wrap_load_errors(path):
            text_encoder = AutoModelForTextEncoding.from_pretrained(path)
            pretrained_tokenizer = AutoTokenizer.from_pretrained(path)
        return text_encoder, PreTrainedTokenizerFast(
            tokenizer_object=pretrained_tokenizer.backend_tokenizer,
            pad_token=pretrained_tokenizer.pad_token,
            model_max_length=self.settings["text_length"],
        )

    def _adapt_model_to_data(self) -> None:
        config, windows = self.model.config, self.load_dataset("train")
        config.art = windows.renderer.pack.name if self.settings["drawn_prompts"] else windows.datasets[0].art
        if self.settings["replace_tokenizer"]:
            check_tokenizer_domain(self.tokenizer, config.art)
        if not self._should_use_plan():
            self.model.plan = None
            config.plan = ()
        config.drafts = bool(self.model.plan) and self.settings["objective"] != "gen"

    def _should_use_plan(self) -> bool:
        """Return whether `data.plan` is set and all the data has game state, from which plan labels are computed."""
        windows = self.load_dataset("train")
        has_game_state = self.settings["drawn_prompts"] or all(dataset.is_engine for dataset in windows.datasets)
        return bool(self.settings["plan"]) and has_game_state

    def _create_dataset(self, split: str) -> Any:
        settings = self.settings
        shape = WindowShape(
            size=self.tokenizer.frame_size,
            fps=self.config.fps,
            context_frames=self.config.context_frames,
            new_frames=self.config.new_frames,
        )
        if settings["drawn_prompts"]:
            return SampledWindowDataset(
                self.data, split, shape=shape, art=settings["art"], balance_events=settings["balance_events"]
            )
        return load_windows(self.data, split, settings=settings, shape=shape, require_text=True)

    def _create_text_corpus(self) -> list[str]:
        windows = self.load_dataset("train")
        if self.settings["drawn_prompts"]:
            return create_prompt_corpus(windows.read_episode, len(windows.levels))
        return windows.sample_texts()


def _split_sampling_settings(recipe: Recipe) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return the entries of `recipe.sampling` that configure the pipeline, and those that configure its scheduler."""
    sampling = dict(recipe.sampling)
    scheduler_fields = {name: sampling.pop(name) for name in SCHEDULER_FIELDS if name in sampling}
    return sampling, scheduler_fields
