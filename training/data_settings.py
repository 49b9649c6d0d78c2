"""Validation of a recipe's `data` section. A setting has the same type in every task that accepts it."""

import os
from collections.abc import Callable
from typing import Any, NamedTuple

from mugen_story.errors import MugenStoryError

from .recipe import Recipe, check_keys


class _SettingType(NamedTuple):
    names: tuple[str, ...]
    is_valid: Callable[[Any], bool]
    description: str


def _is_name(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_name_or_list(value: Any) -> bool:
    return _is_name(value) or (isinstance(value, list | tuple) and all(map(_is_name, value)))


def _is_weight(value: Any) -> bool:
    return isinstance(value, int | float) and value >= 0


_SETTING_TYPES = [
    _SettingType(
        ("art", "config", "objective", "perceptual_model", "text_encoder", "audio_tokenizer"),
        _is_name,
        "a name or a path",
    ),
    _SettingType(("video_backbone", "audio_backbone", "text_backbone"), _is_name, "a name or a path"),
    _SettingType(("also", "datasets", "texts", "tokenizer"), _is_name_or_list, "a name or a path, or a list of them"),
    _SettingType(
        ("unsplit", "drawn_prompts", "balance_events", "replace_tokenizer"),
        lambda value: value in (True, False),
        "true or false",
    ),
    _SettingType(("plan",), lambda value: value in (True, False, "events"), "true, false or events"),
    _SettingType(
        ("direction_weights",),
        lambda value: isinstance(value, dict) and all(map(_is_weight, value.values())),
        "a mapping to non-negative numbers, such as {text->video: 4}",
    ),
    _SettingType(
        ("paraphrases", "background_share", "context_noise", "reconstructed"),
        lambda value: _is_weight(value) and value <= 1,
        "a number in [0, 1]",
    ),
    _SettingType(("perceptual_weight", "adversarial_weight"), _is_weight, "a non-negative number"),
]


def resolve_data_settings(recipe: Recipe, **defaults: Any) -> dict[str, Any]:
    """Validate `recipe.data`, and merge it with a task's defaults. The task validates integer settings itself.

    Args:
        recipe: The run's recipe.
        defaults: The settings that the task accepts. Every task also accepts `config`, the dataset's config name.

    Returns:
        `defaults`, overridden by `recipe.data`.

    Raises:
        MugenStoryError: If `recipe.data` has an unknown key or an invalid value.
    """
    defaults = {"config": "default", **defaults}
    check_keys("data setting", recipe.data, defaults)
    for setting_type in _SETTING_TYPES:
        for name in recipe.data.keys() & setting_type.names:
            value = recipe.data[name]
            if value is not defaults[name] and not setting_type.is_valid(value):
                raise MugenStoryError(f"data.{name} must be {setting_type.description}, got {value!r:.100}.")
    return defaults | recipe.data


def as_list(value: Any) -> list[Any]:
    """Normalize a setting that accepts one name or several.

    Args:
        value: A name or a path, a sequence of them, or None.

    Returns:
        The names, which are none for None.
    """
    return [value] if _is_name(value) else list(value or ())


def get_single_path(settings: dict[str, Any], name: str) -> Any:
    """Read a setting for which other tasks accept a list.

    Args:
        settings: The result of `resolve_data_settings`.
        name: The setting's key.

    Returns:
        The path, or a false value if it is unset.

    Raises:
        MugenStoryError: If the setting is a non-empty list.
    """
    value = settings[name]
    if value and not _is_name(value):
        raise MugenStoryError(f"data.{name} must be a single path for this task, got the list {value!r:.100}.")
    return value
