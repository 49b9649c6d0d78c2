"""Attaches user-written captions to a dataset."""

import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import orjson

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.hub_datasets.shards.writer import Sample, build_dataset, create_conversion_jobs
from mugen_story.hub_datasets.tables import ColumnSchema, normalize_text, read_table
from mugen_story.progress import create_progress_bar

from .samples import get_art_writers, load_dataset_art

_COLUMNS = ColumnSchema(
    {"id": ("clipid", "clip", "videoid"), "text": ("caption", "manualtext", "description")}, ("id", "text")
)


class Caption(NamedTuple):
    """One row of a captions file.

    Args:
        line: Line number in the file, starting at 1.
        id: Id of the dataset row.
        text: The caption.
    """

    line: int
    id: str
    text: str


class CaptionRule(NamedTuple):
    """A filter on manual captions.

    Args:
        requirement: The rule as shown to someone who writes captions.
        rejection_reason: The clause that explains why a caption was rejected.
        is_met: Returns whether a caption satisfies the rule.
    """

    requirement: str
    rejection_reason: str
    is_met: Callable[[str], bool]


LENGTH_RULES = (
    CaptionRule("More than 3 words", "it has 3 words or fewer", lambda text: len(text.split()) > 3),
    CaptionRule("More than 20 characters", "it has 20 characters or fewer", lambda text: len(text) > 20),
)
PAPER_RULES = (
    CaptionRule("Names Mugen", "it does not name Mugen", lambda text: "mugen" in text.lower()),
    *LENGTH_RULES,
)


def read_captions(path: Path) -> list[Caption]:
    """Read a captions file.

    Args:
        path: A CSV, TSV or JSON Lines file with the columns `id` and `text`.

    Returns:
        The captions, in file order.

    Raises:
        MugenStoryError: If the file is malformed or has no rows.
    """
    captions = []
    for line, row in read_table(path, _COLUMNS):
        location = f"Line {line} of {path}"
        if not isinstance(row.get("id"), str | int) or "text" not in row:
            raise MugenStoryError(f'{location} has no `id` or no `text`. Expected {{"id": "…", "text": "…"}}.')
        captions.append(Caption(line, str(row["id"]).strip(), normalize_text(row["text"], location)))
    if not captions:
        raise MugenStoryError(f"{path} has no captions. Expected rows with `id` and `text`.")
    return captions


def get_rejection_reason(text: str, rules: Sequence[CaptionRule] = PAPER_RULES) -> str | None:
    """Check a caption against rules.

    Args:
        text: The caption.
        rules: The rules to apply. Defaults to the MUGEN paper's filters.

    Returns:
        The `rejection_reason` of the first violated rule, or None.
    """
    return next((rule.rejection_reason for rule in rules if not rule.is_met(text)), None)


def attach_captions(
    source_path: PathLike,
    captions_path: PathLike,
    path: PathLike,
    paper_filters: bool = False,
    workers: int | None = None,
) -> tuple[ShardFolder, list[tuple[Caption, str]]]:
    """Write a copy of a dataset with captions appended to its `manual_texts`.

    Args:
        source_path: A dataset of clips, levels or imported videos.
        captions_path: A file that `read_captions` accepts. All its ids must be in the dataset.
        path: The output directory.
        paper_filters: Whether to drop captions that violate `PAPER_RULES`. Empty captions are always dropped.
        workers: Number of threads, or None for the default.

    Returns:
        The new dataset, and each dropped caption with its rejection reason.
    """
    source, captions = ShardFolder.open(source_path), read_captions(Path(captions_path))
    source.manifest.require_kind(
        ("clips", "levels", "videos"), source.location, "Pass the dataset that it was made from."
    )
    _check_ids(source, captions, captions_path)
    texts: dict[str, list[str]] = defaultdict(list)
    dropped = []
    for caption in captions:
        if not caption.text:
            dropped.append((caption, "it is empty"))
        elif paper_filters and (reason := get_rejection_reason(caption.text)):
            dropped.append((caption, reason))
        else:
            texts[caption.id].append(caption.text)
    return add_manual_texts(source, texts, path, len(dropped), workers), dropped


def add_manual_texts(
    source: ShardFolder,
    texts: Mapping[str, Sequence[str]],
    path: PathLike,
    dropped_count: int,
    workers: int | None = None,
) -> ShardFolder:
    """Write a copy of a dataset with texts appended to its `manual_texts`, omitting duplicates.

    Args:
        source: The dataset to copy.
        texts: The texts to append, by row id.
        path: The output directory.
        dropped_count: Number of dropped captions, to record in the manifest.
        workers: Number of threads, or None for the default.

    Returns:
        The new dataset.
    """

    def convert_samples(samples: Iterable[Members]) -> Iterator[Sample]:
        for members in samples:
            metadata = orjson.loads(members["json"])
            unique_texts = dict.fromkeys(texts.get(metadata["id"], ()))
            new_texts = [text for text in unique_texts if text not in metadata["manual_texts"]]
            metadata["manual_texts"] += new_texts
            copied = {suffix: members[suffix] for suffix in source.manifest.members if suffix in members}
            yield Sample(copied | {"json": orjson.dumps(metadata)}, remarks=("captions attached",) * len(new_texts))

    plan = {
        "dataset": source.digest,
        "captions": hashlib.sha256(orjson.dumps(texts, option=orjson.OPT_SORT_KEYS)).hexdigest(),
    }
    plan |= {key: value for key, value in source.manifest.plan.items() if key == "clip"}
    manifest = replace(source.manifest, plan=plan, counts={"captions dropped": dropped_count}, shards=[])
    jobs, row_count = create_conversion_jobs(source, convert_samples, source.manifest.get_split_sizes())
    art_writers = {} if source.manifest.art == "none" else get_art_writers(load_dataset_art(source))
    return build_dataset(path, manifest, jobs, total=row_count, workers=workers, subdirectory_writers=art_writers)


def find_unknown_ids(source: ShardFolder, ids: Iterable[str]) -> set[str]:
    """Scan a dataset for row ids.

    Args:
        source: The dataset.
        ids: The ids to search for.

    Returns:
        The ids that no row has.
    """
    unknown = set(ids)
    shards = source.manifest.shards
    for shard in create_progress_bar("Finding the clips", total=len(shards), unit="shard", iterable=shards):
        unknown -= {orjson.loads(members["json"])["id"] for members in source.read(shard)}
    return unknown


def _check_ids(source: ShardFolder, captions: list[Caption], captions_path: PathLike) -> None:
    if unknown := find_unknown_ids(source, (caption.id for caption in captions)):
        first, *others = (caption for caption in captions if caption.id in unknown)
        suffix = f", and {len(others):,} more lines have unknown ids" if others else ""
        raise MugenStoryError(
            f"Line {first.line} of {captions_path} has the id {first.id!r}, which is not in the dataset{suffix}. "
            "Use ids from the dataset's `id` column."
        )
