"""Load and save Hub repository cards, and format the Markdown in them.

Cards are built from strings, never from a Jinja template, so that user-provided text is not interpreted.
"""

import copy
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import yaml

from mugen_story.errors import MugenStoryError
from mugen_story.files import write_bytes

if TYPE_CHECKING:
    from huggingface_hub import CardData, RepoCard

CARD_FILE_NAME = "README.md"
VIEWER_CONFIG_NAME = "viewer"  # a dataset config whose media columns play in the Hub's dataset viewer
TAGS = ("mugen", "mugen-story")
INSTALL_NOTE = "The examples need the mugen-story package."
# More lenient than huggingface_hub's pattern: it accepts an empty block, and spaces after the first `---`.
_CARD_PATTERN = re.compile(r"\s*---[ \t]*\n(?P<metadata>.*?)^---[ \t]*$(?P<text>.*)", re.DOTALL | re.MULTILINE)


def _parse_card(metadata_yaml: str, text: str) -> "RepoCard":
    from huggingface_hub import RepoCard  # slow to import, and most commands use no card

    card = RepoCard(f"---\n{metadata_yaml}\n---\n")
    card.text = text.strip()
    return card


def create_card(data: "CardData", text: str) -> "RepoCard":
    """Create a card.

    Args:
        data: The metadata, such as a `ModelCardData` or a `DatasetCardData`.
        text: The Markdown body.

    Returns:
        A card with `data` and `text`.
    """
    card = _parse_card("", text)
    card.data = data
    return card


def load_card(directory: Path) -> "RepoCard":
    """Load the `README.md` in a directory.

    Args:
        directory: The directory of a model, a dataset or a Space.

    Returns:
        The card, with surrounding whitespace stripped from its `text`. It is empty if the file does not exist.

    Raises:
        MugenStoryError: If the file is not UTF-8, or its metadata is not a YAML mapping.
    """
    path = directory / CARD_FILE_NAME
    try:
        content = path.read_text("utf-8-sig") if path.is_file() else ""
        match = _CARD_PATTERN.fullmatch(content)
        return _parse_card(match["metadata"], match["text"]) if match else _parse_card("", content)
    except (yaml.YAMLError, ValueError, TypeError):
        raise MugenStoryError(
            f"{path} is not UTF-8 text with `name: value` lines between its two `---`. Correct it."
        ) from None


def save_card(card: "RepoCard", directory: Path) -> None:
    """Write a card to `README.md` atomically.

    Args:
        card: The card.
        directory: The output directory.
    """
    padded_card = copy.copy(card)
    padded_card.text = f"\n{card.text}\n"
    write_bytes(directory / CARD_FILE_NAME, padded_card.content.encode())


def join_paragraphs(*texts: str) -> str:
    """Join Markdown blocks with blank lines.

    Args:
        *texts: The blocks. Empty ones are skipped.

    Returns:
        The joined text.
    """
    return "\n\n".join(filter(None, texts))


def escape_markdown(value: object) -> str:
    """Escape a value, so that Markdown renders it literally.

    Args:
        value: Any object. Runs of whitespace in its string form become one space.

    Returns:
        A single line.
    """
    return re.sub(r"[\\`*\[\]<>|&$~]|\b_|_\b", r"\\\g<0>", " ".join(str(value).split()))


def format_code_block(language: str, code: str) -> str:
    """Format a fenced code block.

    Args:
        language: The name for syntax highlighting.
        code: The content.

    Returns:
        A block whose fence is longer than any run of backticks in `code`.
    """
    fence = "`" * max([3, *(len(backticks) + 1 for backticks in re.findall("`+", code))])
    return f"{fence}{language}\n{code.strip()}\n{fence}"


def format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """Format a Markdown table.

    Args:
        header: The column titles, as Markdown.
        rows: The cells, which are escaped.

    Returns:
        The table, or an empty string if there are no rows.
    """
    lines = [f"| {' | '.join(map(escape_markdown, row))} |" for row in rows]
    return "\n".join([f"| {' | '.join(header)} |", "|---" * len(header) + "|", *lines]) if lines else ""
