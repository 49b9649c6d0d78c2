"""Creation or loading of the `MugenPipeline` whose GPT is to be trained."""

from dataclasses import replace
from typing import Any

import torch

from mugen_story.errors import MugenStoryError
from mugen_story.models.gpt.configuration_gpt import MugenGPTConfig
from mugen_story.models.gpt.modeling_gpt import MugenGPT
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.tokenization_text import describe_text_tokens
from mugen_story.training.data.event_plans import EVENT_PLAN_SIZES
from mugen_story.training.data.gpt_data import GPTData, GPTObjective
from mugen_story.training.data.plan_labels import PLAN_SIZES
from mugen_story.training.model_setup import (
    create_or_load_model,
    resolve_model_path,
    train_text_tokenizer_from_settings,
)
from mugen_story.training.recipe import Recipe
from mugen_story.training.tokenizer_replacement import check_tokenizer_domain, replace_video_tokenizer

_PAPER_LOSS_WEIGHT = 7


def create_gpt_pipeline(recipe: Recipe, data: GPTData) -> tuple[MugenPipeline, GPTObjective]:
    """Initialize a GPT, and train its text tokenizer on `data`.

    Args:
        recipe: Provides the model config and the sampling defaults.
        data: Provides the media tokenizers and the texts.

    Returns:
        The pipeline, and what its GPT is to be trained on.
    """
    is_paper_style = recipe.model.get("style") == "paper"
    directions = recipe.model.get("directions", MugenGPTConfig.directions)
    objective = data.create_objective(directions, data.load_tokenizers())
    tokenizers: dict[str, Any] = dict(objective.tokenizers)
    modalities = {modality: tokenizer.describe_tokens() for modality, tokenizer in tokenizers.items()}
    if "video" in modalities and data.settings["plan"] and data.has_plan_labels and not is_paper_style:
        objective.plan_sizes = EVENT_PLAN_SIZES if data.settings["plan"] == "events" else PLAN_SIZES
        modalities["video"]["plan"] = objective.plan_sizes
    if "text" in objective.modalities:
        corpus = data.create_text_corpus(objective)
        tokenizers["text"] = train_text_tokenizer_from_settings(corpus, data.settings, numbered_padding=is_paper_style)
        modalities["text"] = describe_text_tokens(tokenizers["text"])

    model_settings = recipe.model | {"directions": list(objective.direction_weights)}
    if is_paper_style:  # weights are [source, target]: the paper upweights the target, unless the target is text
        loss_weights = {
            direction: [_PAPER_LOSS_WEIGHT, 1] if direction.endswith("text") else [1, _PAPER_LOSS_WEIGHT]
            for direction in objective.direction_weights
        }
        model_settings = {"loss_weights": loss_weights} | model_settings
    model = create_or_load_model(
        replace(recipe, model=model_settings),
        MugenGPT,
        art=data.art,
        get_derived_settings=lambda: {"modalities": modalities},
    )
    for modality, tokenizer in objective.tokenizers.items():
        model.get_embedding(modality).codebook.copy_(tokenizer.codebook)
    components = {f"{modality}_tokenizer": tokenizer for modality, tokenizer in tokenizers.items()}
    return MugenPipeline(model, **components, **recipe.sampling), objective


def load_gpt_pipeline(recipe: Recipe, data: GPTData) -> tuple[MugenPipeline, GPTObjective]:
    """Load a GPT for fine-tuning, and remove the directions and plan tokens that `data` cannot train.

    Args:
        recipe: Its `from_pretrained` names the pipeline.
        data: Its tokenizers must be the pipeline's, unless `data.replace_tokenizer` is set.

    Returns:
        The pipeline, and what its GPT is to be trained on.
    """
    tokenizers = data.load_tokenizers()
    should_replace = data.settings["replace_tokenizer"]
    # Pass the data's tokenizers, so that the pipeline rejects one that the GPT was not trained with.
    components = {f"{modality}_tokenizer": tokenizer for modality, tokenizer in tokenizers.items()}
    new_tokenizer = components.pop("video_tokenizer", None) if should_replace else None
    path = resolve_model_path(str(recipe.from_pretrained), "gpt")
    pipeline = MugenPipeline.from_pretrained(path, dtype=torch.float32, **components, **recipe.sampling)
    model = pipeline.generator
    if not isinstance(model, MugenGPT):
        raise MugenStoryError(
            f"{recipe.from_pretrained} contains a {type(model).__name__}, not a GPT. "
            "Fine-tune it on clips with the recipe generator-finetune."
        )
    if should_replace and "video" in model.sides:
        if new_tokenizer:
            replace_video_tokenizer(
                pipeline,
                new_tokenizer,
                video_config=model.config.modalities["video"],
                embedding=model.get_embedding("video"),
            )
        check_tokenizer_domain(pipeline.video_tokenizer, data.art)
    if data.source:
        tokenizers = {name: getattr(pipeline, f"{name}_tokenizer") for name in model.sides if name != "text"}

    excluded_directions = data.find_untrainable_directions(model.config.directions, tokenizers)
    objective = data.create_objective(model.config.directions, tokenizers, excluded_directions=excluded_directions)
    model.config.directions = list(objective.direction_weights)
    model.config.art = data.art
    plan_sizes = model.get_embedding("video").plan if "video" in objective.modalities else []
    # Token shards store only the fields of `PLAN_SIZES`.
    has_labels = data.has_plan_labels and (data.source is not None or plan_sizes == PLAN_SIZES)
    if has_labels and data.settings["plan"]:
        objective.plan_sizes = plan_sizes
    elif plan_sizes:
        model.remove_plan()
    return pipeline, objective
