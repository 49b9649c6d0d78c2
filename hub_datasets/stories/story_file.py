"""The YAML file that specifies a story to generate."""

import os
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.tables import ColumnSchema, normalize_text, parse_seconds
from mugen_story.yaml_files import read_yaml

_STORY_SCHEMA = ColumnSchema(
    {"sentences": ("story", "texts", "steps"), "background": (), "opening": ("openingvideo", "video", "context")}, ()
)
_SENTENCE_SCHEMA = ColumnSchema({"text": ("sentence",), "seconds": ("duration", "secs")}, ())
_EXAMPLE = "`- {text: Mugen walks to the right, seconds: 2}`"


class StoryScript(NamedTuple):
    """The content of a story file.

    Args:
        texts: The sentences.
        seconds: The duration of each sentence.
        background: A description of the setting.
        context_video: The video to continue, from the file's `opening` key.
    """

    texts: list[str]
    seconds: list[float]
    background: str | None
    context_video: Path | None

    def get_frames_per_text(self, fps: float) -> list[int]:
        """Convert the durations to frame counts. End times are rounded, so rounding errors do not accumulate.

        Args:
            fps: The frame rate.

        Returns:
            The number of frames of each sentence, which is at least 1.
        """
        counts: list[int] = []
        total = 0
        for end in accumulate(self.seconds):
            counts.append(max(int(end * fps + 0.5) - total, 1))
            total += counts[-1]
        return counts


def read_story_file(path: Path) -> StoryScript:
    """Read and validate a story file.

    Args:
        path: The YAML file. Its `opening` path is relative to its directory.

    Returns:
        The story.
    """
    content = read_yaml(path, "a story's YAML file", yaml.BaseLoader)
    story = _select_fields(_STORY_SCHEMA, content, str(path)) if isinstance(content, dict) else {"sentences": content}
    if not (isinstance(entries := story.get("sentences"), list) and entries):
        raise MugenStoryError(f"{path} has no list of sentences. Under `sentences:`, write lines like {_EXAMPLE}.")
    sentences = [_read_sentence(entry, f"Sentence {index + 1} of {path}") for index, entry in enumerate(entries)]
    # BaseLoader parses every scalar as a string, including YAML's spellings of null.
    background, video_name = (
        None if story.get(key) in ("null", "~") else story.get(key) for key in ("background", "opening")
    )
    context_video = None
    if normalize_text(video_name, f"The opening of {path}"):
        # Path.expanduser raises for a name such as "~draft.mp4".
        context_video = path.parent / os.path.expanduser(str(video_name).strip())  # noqa: PTH111
    return StoryScript(
        texts=[text for text, _ in sentences],
        seconds=[seconds for _, seconds in sentences],
        background=normalize_text(background, f"The background of {path}") or None,
        context_video=context_video,
    )


def _select_fields(schema: ColumnSchema, entry: dict[str, Any], location: str) -> dict[str, Any]:
    """Return the values of `entry` by role. Unlike `ColumnSchema.select_fields`, reject unknown keys."""
    indices = schema.find_indices(list(entry), location).values()
    if unknown := [key for index, key in enumerate(entry) if index not in indices]:
        raise MugenStoryError(
            f"{location} has the unknown key {unknown[0][:60]!r}. Use {', '.join(schema.names)}, and quote "
            "text that contains a comma or a colon."
        )
    return schema.select_fields(entry, location)


def _read_sentence(entry: Any, location: str) -> tuple[str, float]:
    if (
        isinstance(entry, dict) and len(entry) == 1 and not _SENTENCE_SCHEMA.select_fields(entry, location)
    ):  # the short form, "Mugen jumps: 2s"
        entry = dict(zip(("text", "seconds"), *entry.items()))
    sentence = _select_fields(_SENTENCE_SCHEMA, entry, location) if isinstance(entry, dict) else {}
    if not (text := normalize_text(sentence.get("text"), location)) or not sentence.get("seconds"):
        raise MugenStoryError(f"{location} lacks its text or its seconds. Write it like {_EXAMPLE}.")
    if not (seconds := parse_seconds(sentence["seconds"], location)):
        raise MugenStoryError(f"{location} lasts 0 seconds. Increase its seconds, or remove it.")
    return text, seconds
