"""Gradio components that several tabs use."""

from collections.abc import Callable, Sequence
from typing import Any

import gradio as gr

MAX_UPLOAD_MB = 50
MAX_UPLOAD_SECONDS = 60
MODALITY_LABELS = {"text": "Text", "video": "Video", "audio": "Sound"}


def create_examples(rows: Sequence[Any], inputs: Sequence[Any], labels: list[str] | None = None) -> Callable[..., Any]:
    """Create clickable examples.

    Args:
        rows: For each example, one value per component in `inputs`.
        inputs: The components that an example fills.
        labels: One label per example. By default, its values are displayed.

    Returns:
        The event listener that fires after an example has been loaded into `inputs`.
    """
    examples = gr.Examples(list(rows), list(inputs), cache_examples=False, example_labels=labels)
    return examples.load_input_event.then


def create_seed_input() -> gr.Number:
    """Return a new integer field for the random seed."""
    return gr.Number(0, label="Seed", precision=0, min_width=80)


def create_guidance_slider(default_scale: float) -> gr.Slider:
    """Create a slider for the classifier-free guidance scale.

    Args:
        default_scale: The initial value.

    Returns:
        A slider from 1 to `max(8, default_scale)`.
    """
    return gr.Slider(1, max(8, default_scale), default_scale, step=0.1, label="Guidance", scale=3, min_width=180)


def create_input(modality: str, placeholder: str = "") -> Any:
    """Create the input component of a modality.

    Args:
        modality: "text", "video" or "audio".
        placeholder: The placeholder of the text box.

    Returns:
        A text box, or an upload component whose value is a file path.
    """
    label = f"{MODALITY_LABELS[modality]}, up to {MAX_UPLOAD_SECONDS} s and {MAX_UPLOAD_MB} MB"
    if modality == "video":
        return gr.Video(label=label, sources=["upload"], include_audio=True, height=240)
    if modality == "audio":
        return gr.Audio(label=label, sources=["upload"], type="filepath", editable=False, buttons=[])
    return gr.Textbox(label="What happens?", placeholder=placeholder, max_lines=1)


def create_video_player(label: str, css_class: str) -> gr.Video:
    """Create a video output.

    Args:
        label: The component's label.
        css_class: "square", "subtitled" or "wide". It selects the aspect ratio in `style.css`.

    Returns:
        A read-only player with autoplay.
    """
    return gr.Video(label=label, interactive=False, buttons=["download"], autoplay=True, elem_classes=css_class)
