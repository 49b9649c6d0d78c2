"""Creation of models whose frame size, frame rate and audio length are derived from a `ClipSource`."""

import logging
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from mugen_story.errors import check_count
from mugen_story.hub_datasets.clips.base import ClipSource
from mugen_story.models.configuration_utils import get_height_width
from mugen_story.training.model_setup import Model, build_config, create_or_load_model
from mugen_story.training.recipe import Recipe

logger = logging.getLogger(__name__)


def create_or_load_clip_model(
    recipe: Recipe,
    model_class: type[Model],
    source: ClipSource,
    *,
    get_derived_settings: Callable[[], dict[str, Any]] = dict,
) -> Model:
    """Call `create_or_load_model` for a model whose input is one clip of `source`.

    For a new model, an integer `size` is the shorter edge, and the other follows the aspect ratio of `source`.
    `samples` defaults to the length of a clip. A pretrained model retains both.

    Args:
        recipe: The run's recipe.
        model_class: The class to instantiate or load.
        source: The training clips.
        get_derived_settings: Returns further config fields that the data determines. Called only for a new model.

    Returns:
        The model, with `adapt_config` applied.
    """
    if recipe.model.get("sprite_weight", 1) != 1:
        source.require_game_state("A model.sprite_weight other than 1")
    if not recipe.from_pretrained:
        if getattr(model_class.config_class, "has_fixed_duration", False) and "frames" in recipe.model:
            check_count("frames", recipe.model["frames"], 1, source.max_frames)
        recipe = replace(recipe, model=recipe.model | _derive_settings(recipe, model_class.config_class, source))
    model = create_or_load_model(recipe, model_class, art=source.art, get_derived_settings=get_derived_settings)
    adapt_config(model.config, source)
    return model


def adapt_config(config: Any, source: ClipSource) -> None:
    """Set the frame rate at which `config.frames` span one clip, and warn if the config and the clips mismatch.

    Args:
        config: A model's config, which is modified in place.
        source: The clips that the model will read.
    """
    if getattr(config, "has_fixed_duration", False):
        config.fps = source.get_frame_rate(config.frames)
    if getattr(config, "samples", source.sample_count) < 0.9 * source.sample_count and not source.has_game_state:
        logger.warning(
            "The model reads the first %d of a clip's %d audio samples.", config.samples, source.sample_count
        )
    if source.size is None or not hasattr(config, "size"):
        return
    height, width = get_height_width(config.size)
    if min(height / source.size[0], width / source.size[1]) > 1 or config.fps > source.fps * 1.001:
        logger.warning(
            "The model reads %dx%d at %g fps, and the dataset stores %dx%d at %g fps, so frames are upscaled or "
            "repeated. Import the videos with a larger --size or --fps to avoid that.",
            height,
            width,
            config.fps,
            *source.size,
            source.fps,
        )


def _derive_settings(recipe: Recipe, config_class: Any, source: ClipSource) -> dict[str, Any]:
    config = build_config(config_class, recipe.model)
    settings: dict[str, Any] = {}
    if hasattr(config, "samples") and "samples" not in recipe.model:
        settings["samples"] = max(source.sample_count, getattr(config, "min_samples", 1))
    if source.size and (multiple := getattr(config, "size_multiple", None)) and isinstance(config.size, int):
        height, width = (round(config.size * length / min(source.size) / multiple) * multiple for length in source.size)
        if height != width:
            settings["size"] = [height, width]
    return settings
