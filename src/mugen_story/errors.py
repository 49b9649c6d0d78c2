"""The exception for invalid input, shared argument checks, and translation of other libraries' exceptions."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from numbers import Integral

MAX_TEXT_CHARACTERS = 10_000


class MugenStoryError(ValueError):
    """Invalid input. The message names the cause and the next step, and the CLI prints it without a traceback."""


def check_count(name: str, value: int, minimum: int, maximum: int) -> None:
    """Raise `MugenStoryError` unless `value` is an integer in a range. A `bool` is rejected.

    Args:
        name: The parameter's name in the error message.
        value: The value to check.
        minimum: The inclusive lower bound.
        maximum: The inclusive upper bound.
    """
    if isinstance(value, bool) or not isinstance(value, Integral) or not minimum <= value <= maximum:
        raise MugenStoryError(f"{name} is {value!r:.100}. Expected an integer from {minimum:,} to {maximum:,}.")


def check_choice(name: str, value: object, choices: Collection[object]) -> None:
    """Raise `MugenStoryError` unless `value` is in `choices`.

    Args:
        name: The parameter's name in the error message.
        value: The value to check.
        choices: The accepted values, which the error message lists.
    """
    if value not in choices:
        raise MugenStoryError(f"Unknown {name} {value!r:.100}. Choose from: {', '.join(map(str, choices))}.")


def check_version(name: object, version: int, supported_version: int) -> None:
    """Raise `MugenStoryError` if a stored file has a newer format than this release supports.

    Args:
        name: The file's path or description in the error message.
        version: The format version that the file records.
        supported_version: The newest format version that the caller can read.
    """
    if version > supported_version:
        raise MugenStoryError(f"{name} has format {version}, newer than {supported_version}. Upgrade mugen-story.")


def check_prompts(text: str | Iterable[str]) -> list[str]:
    """Validate text prompts.

    Args:
        text: One prompt or several.

    Returns:
        The prompts as a list.

    Raises:
        MugenStoryError: If there is no prompt, or one is blank, not a string, or over `MAX_TEXT_CHARACTERS`.
    """
    prompts = [text] if isinstance(text, str) else list(text)
    if not prompts or not all(isinstance(prompt, str) and prompt.strip() for prompt in prompts):
        raise MugenStoryError('A prompt is empty. Pass a description such as "Mugen climbs a ladder".')
    if max(map(len, prompts)) > MAX_TEXT_CHARACTERS:
        raise MugenStoryError(f"A prompt is over the limit of {MAX_TEXT_CHARACTERS:,} characters. Shorten it.")
    return prompts


@contextmanager
def wrap_parse_errors(message: str) -> Iterator[None]:
    """Convert the exceptions of parsing JSON with missing or mistyped fields to `MugenStoryError`.

    Args:
        message: The message of the new exception. A `MugenStoryError` from the block propagates unchanged.
    """
    try:
        yield
    except MugenStoryError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise MugenStoryError(message) from None


@contextmanager
def translate_save_errors() -> Iterator[None]:
    """Re-raise a failed write of safetensors or tokenizers as `OSError`. Use it only around calls that save files.

    Neither library raises `OSError` for a full disk: safetensors raises `SafetensorError`, and tokenizers raises the
    base class `Exception`. Other exception types propagate unchanged.
    """
    from safetensors import SafetensorError

    try:
        yield
    except Exception as error:
        if type(error) in (SafetensorError, Exception):
            raise OSError(str(error)) from error
        raise
