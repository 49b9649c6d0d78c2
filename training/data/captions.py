"""Selection of the captions that a recipe trains on."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import torch

from mugen_story.errors import MugenStoryError
from mugen_story.hub_datasets.art.renderer import validate_choices
from mugen_story.hub_datasets.clips.base import MissingModalityError
from mugen_story.models.utils.distributed import sample_local_rows

TEXT_TYPES = ("manual", "auto", "generated")


class CaptionSelector:
    """Reads the selected types of caption from rows that have a list of strings for each of `TEXT_TYPES`.

    Args:
        text_types: The recipe's `data.texts`: one or more of `TEXT_TYPES`.
    """

    def __init__(self, text_types: Any) -> None:
        selected_types = validate_choices("text type", text_types, TEXT_TYPES)
        if not selected_types:
            raise MugenStoryError(f"data.texts is empty. Expected one or more of: {', '.join(TEXT_TYPES)}.")
        self.text_types = [text_type for text_type in TEXT_TYPES if text_type in selected_types]

    def get_texts(self, row: dict[str, Any]) -> list[str]:
        """Read one row's captions.

        Args:
            row: A row from `load_tokens`.

        Returns:
            The captions of the selected types, in the order of `TEXT_TYPES`.
        """
        return [text for text_type in self.text_types for text in row[text_type]]

    def filter_captioned_rows(self, rows: Any, split: str, *, has_auto_text: bool) -> Any:
        """Drop the rows that have no caption of the selected types.

        Args:
            rows: A dataset from `load_tokens`.
            split: The split's name, for the error message.
            has_auto_text: Whether every row has an auto-text, as game clips do.

        Returns:
            The remaining rows.

        Raises:
            MissingModalityError: If none remain.
        """
        if not ("auto" in self.text_types and has_auto_text):
            rows = rows.filter(lambda *texts: any(texts), input_columns=self.text_types)
        if not len(rows):
            advice = "Add --texts auto." if has_auto_text else "Import videos with captions, and use --texts manual."
            raise MissingModalityError(f"No {split} clip has {' or '.join(self.text_types)} text. {advice}")
        return rows

    def iterate_texts(self, rows: Any) -> Iterator[str]:
        """Iterate over a text corpus.

        Args:
            rows: A dataset from `load_tokens`.

        Yields:
            Every caption of the selected types.
        """
        for batch in rows.select_columns(self.text_types).iter(1000):
            yield from (text for text_type in self.text_types for texts in batch[text_type] for text in texts)

    @staticmethod
    def sample_indices(text_counts: torch.Tensor, mode: Any) -> torch.Tensor:
        """Select one caption per row: a random one in training mode, and the first in evaluation mode.

        Args:
            text_counts: int64 `(batch_size,)`, the number of captions of each row.
            mode: A collator or a model, whose `training` flag selects the mode.

        Returns:
            int64 `(batch_size,)`, indices into the concatenated captions of all rows.
        """
        first_indices = text_counts.cumsum(0) - text_counts
        if not mode.training:
            return first_indices
        offsets = sample_local_rows(mode, partial(torch.randint, 2**30), len(text_counts), device=text_counts.device)
        return first_indices + offsets % text_counts
