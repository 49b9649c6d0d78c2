"""Event handlers of the demo: their registration, input validation and error reporting."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from gradio.utils import get_upload_folder

from mugen_story.errors import MugenStoryError
from mugen_story.media import SAMPLE_RATE, read_audio
from mugen_story.spaces.demo.widgets import MAX_UPLOAD_SECONDS, MODALITY_LABELS
from mugen_story.video_files import read_metadata

# As the default of a handler's last parameter, this displays the library's tqdm progress bars in the page.
PROGRESS = gr.Progress(track_tqdm=True)


class _ToastLogHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        gr.Warning(escape(record.getMessage()), title="Note")


def register_handler(
    handler: Callable[..., Any],
    *,
    triggers: Sequence[Callable[..., Any]],
    inputs: Sequence[Any],
    outputs: Sequence[Any],
    show_progress_on: Any = None,
) -> None:
    """Attach an event handler, and display its `MugenStoryError`s and logged warnings in the page.

    All handlers share one queue, because they share one device. Messages are escaped, because Gradio renders them as
    HTML.

    Args:
        handler: Takes the values of `inputs` and returns those of `outputs`.
        triggers: Gradio event listeners, such as `button.click`.
        inputs: The input components.
        outputs: The output components.
        show_progress_on: The component that displays progress. Defaults to all of `outputs`.
    """

    @wraps(handler)
    def run_handler(*values: Any) -> Any:
        logger = logging.getLogger("mugen_story")
        log_handler = _ToastLogHandler(logging.WARNING)
        logger.addHandler(log_handler)
        try:
            return handler(*values)
        except MugenStoryError as error:
            uploads = [value for value in values if isinstance(value, str) and value.startswith(get_upload_folder())]
            message = escape(strip_directories(str(error), uploads))
            raise gr.Error(message, title="Request failed", print_exception=False) from None
        finally:
            logger.removeHandler(log_handler)

    for trigger in triggers:
        trigger(
            run_handler,
            inputs,
            outputs,
            concurrency_id="work",
            api_visibility="private",
            show_progress_on=show_progress_on,
            scroll_to_output=True,
        )


def require_integer(value: int | None, name: str) -> int:
    """Reject an empty number field.

    Args:
        value: The field's value, which is None if it is empty.
        name: The field's name in the error message.

    Returns:
        `value`.
    """
    if value is None:
        raise MugenStoryError(f"The {name} is empty. Enter an integer, such as 0.")
    return value


def validate_input(modality: str, value: str | None) -> Any:
    """Validate the value of a component from `create_input`. Prompts are left to the models to validate.

    Args:
        modality: "text", "video" or "audio".
        value: The prompt, or the path of the upload.

    Returns:
        The prompt as a `str`, or the upload as a `Path`.

    Raises:
        MugenStoryError: If the upload is missing, unreadable, or longer than `MAX_UPLOAD_SECONDS`.
    """
    if modality == "text":
        return value or ""
    if not value:
        raise MugenStoryError(f"There is no {MODALITY_LABELS[modality].lower()} yet. Upload one, or select an example.")
    path = Path(value)
    if modality == "video":
        seconds = read_metadata(path).duration
    else:
        seconds = len(read_audio(path, MAX_UPLOAD_SECONDS + 1)) / SAMPLE_RATE
    if seconds > MAX_UPLOAD_SECONDS:
        raise MugenStoryError(f"{path} exceeds the limit of {MAX_UPLOAD_SECONDS} s. Trim it.")
    return path


def strip_directories(text: str, paths: Iterable[str | Path]) -> str:
    """Hide the server's directories in a message.

    Args:
        text: The message.
        paths: The file paths that may occur in it.

    Returns:
        `text` with each of `paths` replaced by its base name.
    """
    for path in paths:
        text = text.replace(str(path), Path(path).name)
    return text
