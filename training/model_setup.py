"""Creation of models, configs and text tokenizers from a recipe, with validation of the recipe's settings."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any, TypeVar

import torch
from huggingface_hub.errors import StrictDataclassError
from transformers import PreTrainedConfig, PreTrainedTokenizerFast

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.models.configuration_utils import MugenConfig
from mugen_story.models.loading import load_model
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.starters import starter
from mugen_story.models.tokenization_text import train_text_tokenizer
from mugen_story.models.utils.sampling import Sampling

from .recipe import Recipe, check_keys

Config = TypeVar("Config", bound=MugenConfig)
Model = TypeVar("Model", bound=MugenModel)


def build_config(config_class: type[Config], settings: dict[str, Any], **derived_settings: Any) -> Config:
    """Build a model config, and reject unknown keys, which transformers would accept.

    Args:
        config_class: The class to instantiate.
        settings: The recipe's `model` section.
        derived_settings: Config fields that the data determines. `settings` may not contain them.

    Returns:
        The validated config.

    Raises:
        MugenStoryError: If `settings` has an unknown key or an invalid value.
    """
    defaults = {field.name: field.default for field in fields(config_class)}
    if getattr(config_class, "has_fixed_duration", False):
        derived_settings["fps"] = defaults["fps"]  # a placeholder: `adapt_config` derives it from the data
    inherited_names = {field.name for field in (*fields(MugenConfig), *fields(PreTrainedConfig))}
    allowed_names = [name for name in defaults if name not in inherited_names and name not in derived_settings]
    check_keys("model setting", settings, allowed_names)
    try:
        return config_class(**settings, **derived_settings)
    except StrictDataclassError as error:
        raise MugenStoryError(f"Invalid model setting in the recipe: {error.__cause__ or error}") from None


def create_or_load_model(
    recipe: Recipe,
    model_class: type[Model],
    *,
    art: str,
    get_derived_settings: Callable[[], dict[str, Any]] = dict,
) -> Model:
    """Load `recipe.from_pretrained` if it is set, and otherwise initialize a model from `recipe.model`.

    Args:
        recipe: The run's recipe.
        model_class: The class to instantiate or load.
        art: The art pack of the training data, to record in the config.
        get_derived_settings: Returns the config fields that the data determines. Called only for a new model.

    Returns:
        A float32 model.
    """
    if recipe.from_pretrained:
        model = load_model(recipe.from_pretrained, model_class, f"{recipe.task} model", dtype=torch.float32)
        model.config.art = art
        return model
    config_class: Any = model_class.config_class
    config = build_config(config_class, recipe.model, art=art, **get_derived_settings())
    try:
        return model_class(config)
    except ValueError as error:
        raise MugenStoryError(str(error)) from None


def resolve_model_path(path: str, starter_name: str) -> str | Path:
    """Resolve the keyword "starter" in a recipe.

    Args:
        path: A path or a Hub id, or "starter".
        starter_name: The starter model that "starter" refers to.

    Returns:
        The starter's directory, or `path` unchanged.
    """
    return starter(starter_name) if path == "starter" else path


def check_sampling_settings(settings: dict[str, Any], extra_keys: Collection[str] = ()) -> None:
    """Validate a recipe's `sampling` section.

    Args:
        settings: The section.
        extra_keys: Keys to allow besides the fields of `Sampling`. The caller validates their values.

    Raises:
        MugenStoryError: If `settings` has an unknown key or an invalid value.
    """
    check_keys("sampling setting", settings, [*(field.name for field in fields(Sampling)), *extra_keys])
    with wrap_sampling_errors():
        Sampling(**{name: value for name, value in settings.items() if name not in extra_keys})


@contextmanager
def wrap_sampling_errors() -> Iterator[None]:
    """Re-raise a `ValueError` or a `TypeError` as a `MugenStoryError` about the recipe's `sampling` section."""
    try:
        yield
    except (ValueError, TypeError) as error:
        raise MugenStoryError(f"Invalid sampling setting in the recipe: {error}") from None


def check_text_settings(settings: Mapping[str, Any]) -> None:
    """Validate the size of a text tokenizer.

    Args:
        settings: Has `text_vocab_size`, and `text_length` in tokens.

    Raises:
        MugenStoryError: If either is out of range.
    """
    check_count("text_vocab_size", settings["text_vocab_size"], 258, 65_536)
    check_count("text_length", settings["text_length"], 2, 1024)


def train_text_tokenizer_from_settings(
    texts: Iterable[str], settings: Mapping[str, Any], *, numbered_padding: bool = False
) -> PreTrainedTokenizerFast:
    """Validate `settings`, then train a text tokenizer.

    Args:
        texts: The training corpus.
        settings: Has `text_vocab_size`, and `text_length` in tokens.
        numbered_padding: Passed to `train_text_tokenizer`.

    Returns:
        The trained tokenizer.
    """
    check_text_settings(settings)
    return train_text_tokenizer(
        texts, settings["text_vocab_size"], settings["text_length"], numbered_padding=numbered_padding
    )
