"""The pretrained checkpoints that ship with the package. They are trained only on the game with its built-in art."""

from pathlib import Path

from mugen_story.errors import check_choice

STARTERS = (
    "generator",
    "story",
    "video_tokenizer",
    "audio_tokenizer",
    "retriever",
    "event_reader",
    "compact_tokenizer",
)


def starter(name: str) -> Path:
    """Locate a checkpoint that ships with the package.

    Args:
        name: One of `STARTERS`.

    Returns:
        A directory for `from_pretrained`.
    """
    check_choice("starter", name, STARTERS)
    return Path(__file__).with_name(name)
