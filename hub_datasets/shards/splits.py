"""Selecting rows with the split syntax of `datasets`, such as "train[:10%]" or "validation+test"."""

from collections.abc import Callable

from datasets import ReadInstruction

from mugen_story.errors import MugenStoryError

from .manifest import Manifest, Shard


def select_rows(
    manifest: Manifest, split: str, config: str, normalize_name: Callable[[str], str] = str
) -> tuple[list[Shard], list[range]]:
    """Resolve a split expression to the shards that contain its rows.

    Args:
        manifest: The dataset's manifest.
        split: Split names joined by "+", each with an optional slice of rows or percentages.
        config: One of `manifest.configs`.
        normalize_name: Converts an alias to a split name.

    Returns:
        The shards in row order, and the selected row indices within each.

    Raises:
        MugenStoryError: If `split` is invalid or selects no rows.
    """
    shards, row_ranges = [], []
    for term in str(split).split("+"):
        name, bracket, bounds = term.strip().partition("[")
        split_shards = manifest.select(name := normalize_name(name), config)
        try:
            instruction = ReadInstruction.from_spec(name + bracket + bounds)
            (absolute,) = instruction.to_absolute({name: sum(shard.rows for shard in split_shards)})
        except ValueError:
            raise MugenStoryError(
                f"split is {split!r:.100}. Expected a name with an optional slice, such as train[:10] or train[90%:]."
            ) from None
        offset = 0
        for shard in split_shards:
            if row_range := range(max(absolute.from_ - offset, 0), min(absolute.to - offset, shard.rows)):
                shards.append(shard)
                row_ranges.append(row_range)
            offset += shard.rows
    if not shards:
        raise MugenStoryError(
            f"split {split!r} selects no rows. The row counts are {manifest.get_split_sizes(config)}."
        )
    return shards, row_ranges
