"""Parsing of user-written YAML, with size limits and one-line error messages."""

from pathlib import Path
from typing import Any

import yaml

from mugen_story.errors import MugenStoryError
from mugen_story.limits import MAX_NESTING_DEPTH, check_file

MAX_YAML_BYTES = 1 << 20


class SettingsLoader(yaml.SafeLoader):
    """A `SafeLoader` that keeps dates as strings, since a run's name may be a date."""


SettingsLoader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, date: date.value)
Loader = type[SettingsLoader | yaml.BaseLoader]


def read_yaml(path: Path, description: str, loader: Loader) -> Any:
    """Read a YAML file of at most `MAX_YAML_BYTES`.

    Args:
        path: The file.
        description: The expected file in error messages, such as "a recipe's YAML file".
        loader: As in `parse_yaml`.

    Returns:
        The parsed document, or None if it is empty.
    """
    check_file(path, description, MAX_YAML_BYTES)
    return parse_yaml(path.read_bytes(), str(path), loader)


def parse_yaml(text: str | bytes, name: str, loader: Loader) -> Any:
    """Parse one YAML document.

    Args:
        text: The document.
        name: Its name in error messages.
        loader: `SettingsLoader`, or `yaml.BaseLoader` to keep every scalar as a string.

    Returns:
        The parsed document, or None if it is empty.

    Raises:
        MugenStoryError: If it is invalid, repeats a key, is nested too deeply, or has aliases that expand too far.
    """
    try:
        root = yaml.compose(text, loader)
        if root is None:
            return None
        _measure_node(root, name, {})
        return loader("").construct_document(root)
    except MugenStoryError:
        raise
    except RecursionError:  # also raised for a recursive alias
        raise _create_depth_error(name) from None
    except yaml.reader.ReaderError:
        raise MugenStoryError(f"{name} is not plain UTF-8 text. Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        location = f"Line {error.problem_mark.line + 1} of {name}" if error.problem_mark else name
        cause = ", ".join(filter(None, (error.context, error.problem)))
        raise MugenStoryError(
            f"{location} is not valid YAML ({cause:.200}). Indent with spaces, put a plain space after each key's "
            "colon, and quote text that contains special characters."
        ) from None
    except (ValueError, LookupError, OverflowError) as error:  # PyYAML does not wrap conversion errors
        raise MugenStoryError(f"{name} is not valid YAML ({error!s:.200}). Correct its values and tags.") from None


def _measure_node(node: yaml.Node, name: str, cache: dict[yaml.Node, tuple[int, int]]) -> tuple[int, int]:
    """Validate `node`, and return its size in bytes and its depth with all aliases expanded."""
    if isinstance(node, yaml.ScalarNode):
        return len(node.value.encode()), 0  # `encode` rejects lone surrogates, which cannot be saved
    if node not in cache:
        children = node.value
        if isinstance(node, yaml.MappingNode):
            _check_unique_keys(node, name)
            children = [child for pair in node.value for child in pair]
        sizes, depths = zip((0, 0), *(_measure_node(child, name, cache) for child in children))
        cache[node] = sum(sizes) + len(children), max(depths) + 1
    size, depth = cache[node]
    if size > 2 * MAX_YAML_BYTES:
        raise MugenStoryError(f"The aliases in {name} expand it past the limit of 2 MB. Remove some.")
    if depth > MAX_NESTING_DEPTH:
        raise _create_depth_error(name)
    return size, depth


def _check_unique_keys(mapping: yaml.MappingNode, name: str) -> None:
    """PyYAML would silently keep the last value of a repeated key."""
    keys = set()
    for key in (key for key, _ in mapping.value if isinstance(key, yaml.ScalarNode)):
        if key.value in keys:
            raise MugenStoryError(
                f"Line {key.start_mark.line + 1} of {name} defines a key twice: {key.value[:60]!r}. "
                "Keep one, or add the `-` that begins a new entry."
            )
        keys.add(key.value)


def _create_depth_error(name: str) -> MugenStoryError:
    return MugenStoryError(
        f"{name} is nested past the limit of {MAX_NESTING_DEPTH} levels. Check its brackets and aliases."
    )
