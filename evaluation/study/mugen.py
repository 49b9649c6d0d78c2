"""MUGEN's human evaluation protocol, which compares a sample with the ground truth."""

import logging
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.evaluation.protocols.mugen import parse_direction
from mugen_story.evaluation.protocols.scoring import GROUND_TRUTH
from mugen_story.evaluation.samples import SampleDirectory, read_sample_metadata
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.clips.base import ClipDataset
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.media import SAMPLE_RATE

from .blinding import has_background_music, normalize_caption, select_closest_theme
from .building import (
    ClipWriter,
    ItemFactory,
    get_system_names,
    open_samples,
    sample_without_replacement,
    validate_study_options,
    write_study,
)
from .storage import Item, Stimulus, Study
from .tasks import MUGEN_TASKS

logger = logging.getLogger(__name__)
INPUT_SIZE = 256
_MUSIC_DETECTION_CLIP_COUNT = 32


def build_mugen_study(
    data: PathLike,
    sample_directories: Sequence[tuple[str | None, PathLike]],
    output_directory: PathLike,
    *,
    split: str | None = None,
    max_items: int = 512,
    raters_per_item: int = 5,
    seed: int = 0,
    art: Art | None = None,
) -> Study:
    """Build a study in which raters compare samples with the ground truth on quality and faithfulness.

    Args:
        data: The dataset of clips that the samples were generated from.
        sample_directories: `(task, directory)` pairs. A task is a key of `MUGEN_TASKS`, or None to read it from the
            directory's `samples.json`.
        output_directory: A new or empty directory.
        split: The dataset split. Defaults to the one in the first directory's `samples.json`, or else "test".
        max_items: The maximum number of items per directory of samples.
        raters_per_item: The number of votes that each item needs.
        seed: The seed of the row and sample selection, and of each rater's item order and left-right placement.
        art: The art pack to render the ground truth with. Defaults to the dataset's.

    Returns:
        The study in `output_directory`.
    """
    validate_study_options(max_items=max_items, raters_per_item=raters_per_item, seed=seed)
    source = open_clip_source(data, art)
    directories = [Path(directory) for _, directory in sample_directories]
    all_settings = [read_sample_metadata(directory).get("settings", {}) for directory in directories]
    tasks = [
        _resolve_task(task, directory, settings)
        for (task, _), directory, settings in zip(sample_directories, directories, all_settings)
    ]
    _validate_unique_directories(tasks, directories)
    split = split or all_settings[0].get("split", "test")
    digest = source.shards.digest

    use_counts: Counter[str] = Counter()
    item_factories: list[ItemFactory] = []
    for task, directory, system_name, settings in zip(tasks, directories, get_system_names(directories), all_settings):
        if task == "text-video" and settings.get("dataset", digest) != digest:
            raise MugenStoryError(
                f"{directory} was generated from another dataset's prompts. Pass that dataset instead of {data}."
            )
        modalities = task.split("-")
        clips = source.load_clips_with(split, modalities)
        ids = clips.ids
        samples = open_samples(directory, ids, modalities[1], samples_per_npz=None)
        comparison = _Comparison(task=task, system_name=system_name, samples=samples, clips=clips, seed=seed)
        row_indices = [index for index, row_id in enumerate(ids) if row_id in samples.files]
        row_indices = sample_without_replacement(row_indices, len(row_indices), seed, len(item_factories))
        # Unused rows come first, because a rater who sees a row twice may recognize its ground truth.
        selected_indices = sorted(row_indices, key=lambda index: use_counts[ids[index]])[:max_items]
        use_counts.update(ids[index] for index in selected_indices)
        item_factories += [partial(comparison.create_item, index) for index in selected_indices]

    if repeated_count := sum(count > 1 for count in use_counts.values()):
        logger.warning(
            "%d row(s) appear in more than one item, so a rater may recognize their ground truth. "
            "To avoid that, sample more rows or lower --items.",
            repeated_count,
        )
    return write_study(
        output_directory,
        item_factories,
        protocol="mugen",
        raters_per_item=raters_per_item,
        seed=seed,
        metadata={"dataset": digest, "split": split, "art": source.art},
    )


def _resolve_task(requested_task: str | None, directory: Path, settings: dict[str, Any]) -> str:
    recorded_task = "-".join(settings.get("direction", ()))
    if not directory.is_dir():
        raise MugenStoryError(f"{directory} is not a directory. Pass a directory of samples.")
    if not (requested_task or recorded_task):
        raise MugenStoryError(f"{directory} has no recorded task. Pass its task, as in text-video={directory}.")
    task = "-".join(parse_direction(requested_task or recorded_task))
    if recorded_task not in ("", task):
        raise MugenStoryError(f"{directory} contains samples of {recorded_task}, not {task}. Pass it without a task.")
    check_choice("task of MUGEN's study", task, MUGEN_TASKS)
    return task


def _validate_unique_directories(tasks: Sequence[str], directories: Sequence[Path]) -> None:
    if not directories:
        raise MugenStoryError("sample_directories is empty. Pass at least one directory of samples.")
    counts = Counter((task, directory.resolve()) for task, directory in zip(tasks, directories))
    for (task, directory), count in counts.items():
        if count > 1:
            raise MugenStoryError(f"{directory} is passed more than once for task {task}. Pass each directory once.")


@dataclass(frozen=True)
class _Comparison:
    """Creates the items that compare one directory of samples with the ground truth."""

    task: str
    system_name: str
    samples: SampleDirectory
    clips: ClipDataset
    seed: int

    def create_item(self, row_index: int, writer: ClipWriter) -> Item:
        clip, source = self.clips[row_index], self.clips.source
        sample_paths = self.samples.files[clip.id]
        (sample_index,) = sample_without_replacement(sorted(sample_paths), 1, self.seed, clip.id)
        sample = self.samples.read(clip.id, sample_index)
        input_stimulus = None
        if self.task == "video-text":
            input_stimulus = writer.write("given", clip.read_video(source.size or INPUT_SIZE), source.fps)
            stimuli = [Stimulus(text=normalize_caption(text)) for text in (sample, clip.caption)]
        elif self.task == "video-audio":
            stimuli = self._write_audio_pair(clip, sample, sample_paths[sample_index], writer)
        else:
            if self.task == "text-video":
                input_stimulus = Stimulus(text=normalize_caption(clip.caption))
            stimuli = self._write_video_pair(clip, sample, sample_paths[sample_index], writer)
        return Item(
            id=clip.id,
            task=self.task,
            names=[self.system_name, GROUND_TRUTH],
            sides=stimuli,
            sample=sample_index,
            given=input_stimulus,
        )

    @cached_property
    def _has_music(self) -> bool:
        files = self.samples.files
        row_indices = (index for index, row_id in enumerate(self.clips.ids) if row_id in files)
        clips = [self.clips[index] for index in islice(row_indices, _MUSIC_DETECTION_CLIP_COUNT)]
        samples = [self.samples.read(clip.id, min(files[clip.id])) for clip in clips]
        return has_background_music(samples, [clip.read_audio() for clip in clips])

    def _write_video_pair(self, clip: Clip, sample: np.ndarray, path: Path, writer: ClipWriter) -> list[Stimulus]:
        frame_count, source = len(sample), self.clips.source
        source.check_frame_count(frame_count, path)
        reference = select_closest_theme(sample, clip.read_theme_variants(sample.shape[1:3], frame_count))
        fps = source.get_frame_rate(frame_count)
        audio = clip.read_audio() if self.task == "audio-video" else None
        return [writer.write("first", sample, fps, audio), writer.write("second", reference, fps, audio)]

    def _write_audio_pair(self, clip: Clip, sample: np.ndarray, path: Path, writer: ClipWriter) -> list[Stimulus]:
        source = self.clips.source
        if len(sample) < source.sample_count // 2:
            raise MugenStoryError(
                f"{path} has {len(sample) / SAMPLE_RATE:.1f} s of audio. Expected a full clip of {source.seconds:g} s."
            )
        reference = clip.read_audio() if self._has_music else clip.read_audio(["effects"])
        video = clip.read_video(source.size or INPUT_SIZE)
        length = min(len(sample), len(reference))
        return [
            writer.write("first", video, source.fps, sample[:length]),
            writer.write("second", video, source.fps, reference[:length]),
        ]
