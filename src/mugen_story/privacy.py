"""Redaction of local paths and Hub tokens from files that are published."""

import hashlib
import json
import os
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from mugen_story.cards import CARD_FILE_NAME
from mugen_story.files import write_bytes, write_json

HUB_TOKEN_PATTERN = re.compile(r"\bhf_[A-Za-z0-9_]{30,}")
_ROOT = r"(?:file://|/|~[\w.-]*/|[A-Za-z]:[\\/]|\\\\)"
_ABSOLUTE_PATH_PATTERN = re.compile(rf"{_ROOT}\S")
_EXPLICIT_RELATIVE_PATH_PATTERN = re.compile(r"\.\.?[\\/]\S")
# An optional "--flag=", then everything up to the last path component.
_PARENT_DIRECTORY_PATTERN = re.compile(r"^(--[\w-]+=)?(?s:.*)[/\\](?=[^/\\])")
_COMPONENT = r"""[^\s/\\"'`<>|()\[\],;]+"""
# The parent directories of an absolute path within a text. The lookbehind excludes URLs, fractions and HTML tags.
_EMBEDDED_DIRECTORY_PATTERN = re.compile(
    rf"""(?<![\w/\\:.<*~}}$)\]-])(?:
        (?:[A-Za-z]:|\\\\[\w.-]+)[\\/]+(?:{_COMPONENT}(?:[ ]{_COMPONENT})*\\+|{_COMPONENT}/)*
        | ~[\w.-]*/(?:{_COMPONENT}/)*
        | (?:file://)?/(?!(?:bin|dev|etc|usr)/)(?:{_COMPONENT}/)+
    )""",
    re.VERBOSE,
)
_HUB_LINK_PATTERN = re.compile(r"\]\(/(datasets|docs|models|papers|spaces)/")
_VOCABULARY_FILE_NAMES = ("tokenizer.json", "vocab.json")  # a token may have the form of a path


def is_absolute_path(text: str) -> bool:
    """Return whether `text` is an absolute path on POSIX or on Windows.

    Args:
        text: Any string.

    Returns:
        True if it starts with "/", "~/", a drive letter, a UNC prefix or "file://".
    """
    return bool(_ABSOLUTE_PATH_PATTERN.match(text))


def anonymize_path(name: str) -> str:
    """Replace the parent directories of an absolute path by their hash, so that distinct paths remain distinct.

    Args:
        name: A row's id or a video's name.

    Returns:
        `<hash>/<last component>`, or `name` if it is not an absolute path.
    """
    parent = _PARENT_DIRECTORY_PATTERN.match(name)
    if not parent or not is_absolute_path(name):
        return name
    return f"{hashlib.sha256(parent[0].encode(errors='replace')).hexdigest()[:8]}/{name[parent.end() :]}"


def redact_embedded_paths(text: str) -> str:
    """Reduce each absolute path within a text to its last component.

    Args:
        text: Prose, Markdown or an error message. URLs, Hub links and system paths such as /dev/null are kept.

    Returns:
        The redacted text.
    """
    home = Path(os.path.expanduser("~"))  # noqa: PTH111, since Path.expanduser raises if there is no home directory
    if len(home.parts) > 2:  # its name identifies the user, and may contain spaces
        text = re.sub(rf"(?:file://|(?<![\w/])){re.escape(str(home))}(?![\w-])", "~", text)

    def redact_match(match: re.Match[str]) -> str:
        return match[0] if _HUB_LINK_PATTERN.match(text, max(match.start() - 2, 0)) else ""

    return _EMBEDDED_DIRECTORY_PATTERN.sub(redact_match, text)


def redact_paths_and_tokens(content: Any) -> Any:
    """Reduce every path to its last component, and remove Hub tokens and `*name_or_path` keys.

    Hub ids are shortened too, since they cannot be distinguished from relative paths. Use this function only for
    records that are never loaded again.

    Args:
        content: A JSON value.

    Returns:
        A redacted copy.
    """
    return _map_strings(content, lambda text: HUB_TOKEN_PATTERN.sub("", _PARENT_DIRECTORY_PATTERN.sub(r"\1", text)))


def redact_local_paths(content: Any) -> Any:
    """Shorten local paths, and remove Hub tokens and `*name_or_path` keys. Hub ids are kept, so configs still load.

    Args:
        content: A JSON value. A string such as "runs/first" is a local path only if it exists.

    Returns:
        A redacted copy.
    """

    def redact_string(text: str) -> str:
        # `Path.exists` raises for a long name.
        exists = bool(_PARENT_DIRECTORY_PATTERN.match(text)) and os.path.exists(text)  # noqa: PTH110
        if exists or is_absolute_path(text) or _EXPLICIT_RELATIVE_PATH_PATTERN.match(text):
            return redact_paths_and_tokens(text)
        return HUB_TOKEN_PATTERN.sub("", redact_embedded_paths(text))

    return _map_strings(content, redact_string)


def redact_directory(directory: Path) -> None:
    """Remove local paths from a repository's card and JSON files.

    Args:
        directory: The files to upload. A file that changes is replaced, so the target of a link is never modified.
    """
    for path in list(directory.rglob("*.json")):
        if path.name not in _VOCABULARY_FILE_NAMES:
            content = json.loads(path.read_bytes())
            if json.dumps(redacted := redact_local_paths(content)) != json.dumps(content):  # NaN != NaN
                write_json(path, redacted)
    if (card_path := directory / CARD_FILE_NAME).is_file():
        write_bytes(card_path, redact_embedded_paths(card_path.read_text("utf-8")).encode())


def _map_strings(content: Any, transform: Callable[[str], str]) -> Any:
    """Apply `transform` to every string value, anonymize the keys, and drop the `*name_or_path` keys."""
    if isinstance(content, dict):
        return {
            anonymize_path(key): _map_strings(value, transform)
            for key, value in content.items()
            if not key.endswith("name_or_path")
        }
    if isinstance(content, list):
        return [_map_strings(value, transform) for value in content]
    return transform(content) if isinstance(content, str) else content
