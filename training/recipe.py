"""Recipes: YAML files that specify a task, its model, its data settings and its training arguments."""

import json
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, NoReturn, TypeVar

from mugen_story.errors import MugenStoryError, check_choice, check_count
from mugen_story.file_names import list_paths
from mugen_story.yaml_files import SettingsLoader, parse_yaml, read_yaml

Arguments = TypeVar("Arguments")
RECIPE_DIRECTORY = Path(__file__).with_name("recipes")
_SECTIONS = ("model", "data", "sampling", "training")
_COPY_ADVICE = f"Start from a copy of a recipe in {RECIPE_DIRECTORY}."


@dataclass(frozen=True)
class Recipe:
    """The settings of a training run. `run.json` stores these fields by name, and resuming compares them.

    Args:
        task: A key of `TASKS`, or "agent".
        optimizer: "default" for `Trainer`'s, or "muon" for `MuonWithAdamW`.
        from_pretrained: A saved model to fine-tune. Its config then replaces `model`.
        evaluation_rows: The maximum number of evenly spaced rows to evaluate on.
        model: Fields of the model's config.
        data: The task's data settings.
        sampling: The default sampling settings of a generator's pipeline.
        training: Fields of `MugenTrainingArguments`, or of `PPOSettings` for an agent.
    """

    task: str
    optimizer: str = "default"
    from_pretrained: str | None = None
    evaluation_rows: int = 256
    model: dict[str, Any] = field(default_factory=dict)
    data: dict[str, Any] = field(default_factory=dict)
    sampling: dict[str, Any] = field(default_factory=dict)
    training: dict[str, Any] = field(default_factory=dict)


def list_recipe_names() -> list[str]:
    """Return the sorted names of the bundled recipes."""
    return sorted(path.stem for path in list_paths(RECIPE_DIRECTORY, "*.yaml"))


def load_recipe(name: str, overrides: Sequence[str] = ()) -> Recipe:
    """Load a recipe and apply overrides. Keys ignore case, and a hyphen in a key equals an underscore.

    Args:
        name: The name of a bundled recipe, or the path of a YAML file.
        overrides: Assignments of YAML values, such as "model.frames=8" or "optimizer=muon".

    Returns:
        The recipe. The task validates the content of its sections.

    Raises:
        MugenStoryError: If the recipe does not exist, or if it or an override is malformed.
    """
    bundled_names = list_recipe_names()
    path = RECIPE_DIRECTORY / f"{name}.yaml" if name in bundled_names else Path(name)
    if not path.is_file():
        raise MugenStoryError(f"Unknown recipe {name!r}. Pass a YAML file, or one of: {', '.join(bundled_names)}.")
    content = _normalize_mapping(read_yaml(path, "a recipe's YAML file", SettingsLoader), str(path))
    if content.get("task") is None:
        raise MugenStoryError(f"{path} has no `task` key. {_COPY_ADVICE}")
    content |= {key: _normalize_mapping(content.get(key) or {}, f"`{key}` in {path}") for key in _SECTIONS}
    for override in overrides:
        _apply_override(content, override)
    _check_json_serializable(content, path)
    check_keys("recipe section", content, [recipe_field.name for recipe_field in fields(Recipe)])
    content |= {key: str(content[key]).lower() for key in ("task", "optimizer") if key in content}
    if content.get("from_pretrained") is not None:  # YAML parses a numeric directory name as a number
        content["from_pretrained"] = str(content["from_pretrained"])
    recipe = Recipe(**content)
    check_choice("optimizer", recipe.optimizer, ("default", "muon"))
    check_count("evaluation_rows", recipe.evaluation_rows, 1, 10**9)
    return recipe


def _apply_override(content: dict[str, Any], override: str) -> None:
    target, separator, raw_value = override.partition("=")
    section, _, key = _normalize_key(target).rpartition(".")
    is_valid_target = section in _SECTIONS if section else key not in _SECTIONS
    if not separator or not is_valid_target:
        raise MugenStoryError(
            f"Cannot set {override[:80]!r}. Expected section.key=value, such as model.frames=8, "
            f"with one of the sections {', '.join(_SECTIONS)}."
        )
    value = parse_yaml(raw_value, repr(override[:80]), SettingsLoader)
    if section:
        content[section][key] = _parse_number(value)
    else:
        content[key] = value


def _check_json_serializable(content: dict[str, Any], path: Path) -> None:
    """Reject values that `run.json` could not store."""
    for key, value in content.items():
        try:
            json.dumps(value, allow_nan=False)
        except (TypeError, ValueError) as error:
            raise MugenStoryError(
                f"`{key}` in {path} has an invalid value ({error}). Expected finite numbers or strings."
            ) from None


def _normalize_mapping(content: Any, description: str) -> dict[str, Any]:
    if not isinstance(content, dict):
        raise MugenStoryError(f"{description} must be a mapping of `name: value` lines. {_COPY_ADVICE}")
    mapping = {_normalize_key(key): _parse_number(value) for key, value in content.items()}
    if len(mapping) < len(content):
        raise MugenStoryError(f"{description} has a key twice, in two spellings. Remove one.")
    return mapping


def _normalize_key(raw_key: Any) -> str:
    return str(raw_key).strip().lower().replace("-", "_")[:80]


def _parse_number(value: Any) -> Any:
    """Convert a numeric string, since YAML parses `1e-3` as a string. Other values are returned unchanged."""
    is_number = isinstance(value, str) and re.fullmatch(r"-?(0|[1-9]\d{0,30})(\.\d+)?([eE][-+]?\d+)?", value)
    return json.loads(value) if is_number else value


def check_keys(description: str, keys: Collection[str], allowed_keys: Collection[str]) -> None:
    """Reject unknown keys.

    Args:
        description: What a key is called in the message, such as "data setting".
        keys: The keys to check.
        allowed_keys: The valid keys.

    Raises:
        MugenStoryError: For the first key that is not allowed.
    """
    for key in keys:
        check_choice(description, key, allowed_keys)


def parse_flags(arguments_class: type[Arguments], settings: dict[str, Any], flags: Sequence[str]) -> Arguments:
    """Parse training arguments with `HfArgumentParser`.

    Args:
        arguments_class: A dataclass, such as `MugenTrainingArguments`.
        settings: Field values. They are converted to flags, so that one parser validates both inputs.
        flags: Command-line arguments, which override `settings`.

    Returns:
        An instance of `arguments_class`.

    Raises:
        MugenStoryError: If a setting or a flag is unknown or invalid.
    """
    from transformers.hf_argparser import HfArgumentParser, string_to_bool

    class RaisingParser(HfArgumentParser):
        def error(self, message: str) -> NoReturn:
            raise ValueError(message)

        def add_argument(self, *names: str, **options: Any) -> Any:
            if options.get("type") is string_to_bool:  # a `bool | None` flag would otherwise require a value
                options |= {"nargs": "?", "const": True}
            return super().add_argument(*names, **options)

    all_flags = [*_convert_to_flags(settings), *flags]
    try:
        parser = RaisingParser(arguments_class, allow_abbrev=False, add_help=False)  # type: ignore[arg-type]
        arguments, unknown_flags = parser.parse_args_into_dataclasses(
            all_flags, return_remaining_strings=True, look_for_args_file=False
        )
        if unknown_flags:
            raise ValueError(f"unknown: {' '.join(unknown_flags)}")
    except (ValueError, TypeError, OverflowError) as error:
        cause = " ".join(str(error).split()).rstrip(".")
        raise MugenStoryError(
            f"Invalid training arguments ({cause:.400}). The flags are the fields of {arguments_class.__name__}."
        ) from None
    return arguments


def _convert_to_flags(settings: dict[str, Any]) -> list[str]:
    flags = []
    for name, value in settings.items():
        if value is None:
            continue
        values = value if isinstance(value, list) else [json.dumps(value) if isinstance(value, dict) else value]
        # YAML parses the `no` of `eval_strategy: no` as False. The parser accepts "no" for boolean fields too.
        flags += [f"--{name}", *("no" if item is False else str(item) for item in values)]
    return flags
