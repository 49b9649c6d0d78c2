"""Utilities shared by the builders of the MUGEN, StoryBench and captioning studies."""

import logging
import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mugen_story.errors import MugenStoryError, check_count
from mugen_story.evaluation.samples import SUFFIXES, SampleDirectory, escape_sample_id, get_display_name
from mugen_story.files import PathLike, finish_interrupted_move, stage_directory, write_bytes
from mugen_story.media import encode_mp4
from mugen_story.progress import create_progress_bar

from .storage import Item, Stimulus, Study, StudyProtocol

logger = logging.getLogger(__name__)
T = TypeVar("T")
MAX_ITEMS = 100_000
MAX_RATERS = 99


class ClipWriter:
    """Writes the clips of one item. All are re-encoded with the same settings, so no source metadata remains.

    Args:
        directory: The study's directory.
        item_index: The item's index in the study.
    """

    def __init__(self, directory: Path, item_index: int) -> None:
        self.directory = directory
        self.item_index = item_index

    def write(self, role: str, video: np.ndarray, fps: float, audio: np.ndarray | None = None) -> Stimulus:
        """Encode a clip as an MP4 file.

        Args:
            role: "first", "second" or "given". It is part of the file name.
            video: uint8 `(frames, height, width, 3)`.
            fps: Frames per second.
            audio: A mono waveform, float `(sample_count,)`, or None for a silent clip.

        Returns:
            The stimulus that refers to the file.
        """
        relative_path = f"clips/{self.item_index:05d}-{role}.mp4"
        write_bytes(self.directory / relative_path, encode_mp4(video, fps, audio))
        return Stimulus(file=relative_path, seconds=len(video) / fps)


ItemFactory = Callable[[ClipWriter], Item]


def validate_study_options(*, max_items: int, raters_per_item: int, seed: int) -> None:
    """Validate the options that all study builders take.

    Args:
        max_items: From 1 to `MAX_ITEMS`.
        raters_per_item: From 1 to `MAX_RATERS`.
        seed: From 0 to 2**63 - 1.

    Raises:
        MugenStoryError: If a value is out of range.
    """
    check_count("The number of items", max_items, 1, MAX_ITEMS)
    check_count("The number of raters", raters_per_item, 1, MAX_RATERS)
    check_count("The seed", seed, 0, 2**63 - 1)


def sample_without_replacement(population: Sequence[T], count: int, *seed_components: object) -> list[T]:
    """Sample elements reproducibly.

    Args:
        population: The elements to sample from.
        count: The maximum number of elements to return.
        *seed_components: Values whose `repr` seeds the generator.

    Returns:
        `min(count, len(population))` elements in random order.
    """
    return random.Random(repr(seed_components)).sample(population, min(count, len(population)))


def open_samples(directory: Path, ids: Sequence[str], modality: str, samples_per_npz: int | None) -> SampleDirectory:
    """Index a directory of samples, and warn about files that match no row.

    Args:
        directory: The directory of samples.
        ids: The ids of the dataset's rows.
        modality: "text", "video" or "audio".
        samples_per_npz: The number of samples that an npz file holds side by side, or None.

    Returns:
        The index of the samples.

    Raises:
        MugenStoryError: If no file matches any of `ids`.
    """
    samples = SampleDirectory(directory, ids, modality, samples_per_npz)
    if not samples.files:
        example_name = f"{escape_sample_id(ids[0])}.0{SUFFIXES[modality][0]}"
        raise MugenStoryError(
            f"{directory} has no sample of the dataset's rows. Name the files like {example_name}, and check --split."
        )
    if samples.unmatched_files:
        logger.warning(
            "Ignoring %d file(s) that match no row id, such as %s.",
            len(samples.unmatched_files),
            samples.unmatched_files[0],
        )
    return samples


def get_system_names(directories: Sequence[Path]) -> list[str]:
    """Name the systems under evaluation after their directories of samples.

    Args:
        directories: One directory per system.

    Returns:
        Each directory's name, or its path if the name is not unique.
    """
    names = [get_display_name(directory) for directory in directories]
    return [name if names.count(name) == 1 else str(directory) for name, directory in zip(names, directories)]


def write_study(
    output_directory: PathLike,
    item_factories: Sequence[ItemFactory],
    *,
    protocol: StudyProtocol,
    raters_per_item: int,
    seed: int,
    metadata: dict[str, Any],
    portraits: dict[str, bytes] | None = None,
) -> Study:
    """Create the items and write a study. The files are staged, and moved to `output_directory` once complete.

    Args:
        output_directory: A new or empty directory.
        item_factories: One function per item, which writes the item's clips and returns it.
        protocol: "mugen", "storybench" or "captions".
        raters_per_item: The number of votes that each item needs.
        seed: The seed of each rater's item order and left-right placement.
        metadata: A description of the source data, stored as `Study.about`.
        portraits: PNG files by character name.

    Returns:
        The study in `output_directory`.
    """
    output_directory = Path(output_directory)
    portraits = portraits or {}
    settings = {"protocol": protocol, "seed": seed, "items": len(item_factories), **metadata}
    finish_interrupted_move(output_directory)
    with stage_directory(output_directory, settings) as staging_directory:
        factories = create_progress_bar("Building", len(item_factories), "item", item_factories)
        items = [create_item(ClipWriter(staging_directory, index)) for index, create_item in enumerate(factories)]
        study = Study(
            directory=staging_directory,
            protocol=protocol,
            raters=raters_per_item,
            seed=seed,
            about=metadata,
            items=items,
            characters=list(portraits),
        )
        for character, png_bytes in portraits.items():
            write_bytes(study.get_portrait_path(character), png_bytes)
        study.save()
    return replace(study, directory=output_directory.absolute())
