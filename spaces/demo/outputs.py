"""Output values of the demo: media files in Gradio's cache, and HTML rendered from templates."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from gradio.processing_utils import save_bytes_to_cache
from gradio.utils import get_upload_folder

from mugen_story.media import encode_audio, encode_mp4

_TEMPLATES = jinja2.Environment(loader=jinja2.FileSystemLoader(Path(__file__).parent), autoescape=True)


def save_video(stem: str, frames: Iterable[np.ndarray], fps: float, audio: np.ndarray | None = None) -> str:
    """Write an MP4 file to the directory that Gradio serves.

    Args:
        stem: The file name without its suffix.
        frames: uint8 arrays `(height, width, 3)`.
        fps: Frames per second.
        audio: A mono waveform, float `(sample_count,)`, or None for a silent video.

    Returns:
        The file's path.
    """
    return save_bytes_to_cache(encode_mp4(frames, fps, audio), f"{stem}.mp4", get_upload_folder())


def save_audio(stem: str, audio: np.ndarray) -> str:
    """Write a WAV file to the directory that Gradio serves.

    Args:
        stem: The file name without its suffix.
        audio: A mono waveform, float `(sample_count,)`.

    Returns:
        The file's path.
    """
    return save_bytes_to_cache(encode_audio(audio, "wav"), f"{stem}.wav", get_upload_folder())


def render_template(file_name: str, **variables: Any) -> str:
    """Render a Jinja template with autoescaping.

    Args:
        file_name: A template in this module's directory.
        **variables: The template's variables.

    Returns:
        The HTML.
    """
    return _TEMPLATES.get_template(file_name).render(variables)
