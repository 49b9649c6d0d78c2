"""StoryBench's human evaluation protocol, which compares two models side by side."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import accumulate
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.samples import SampleDirectory, check_sample_settings, read_sample_metadata
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.stories.loading import find_config, load_storybench, open_stories
from mugen_story.hub_datasets.stories.records import FPS
from mugen_story.hub_datasets.stories.sources import normalize_split_name
from mugen_story.video_files import FrameResizer

from .building import (
    ClipWriter,
    get_system_names,
    open_samples,
    sample_without_replacement,
    validate_study_options,
    write_study,
)
from .storage import Item, Study
from .tasks import STORY


def build_storybench_study(
    data: PathLike,
    first_directory: PathLike,
    second_directory: PathLike,
    output_directory: PathLike,
    *,
    dataset: str | None = None,
    task: str | None = None,
    split: str | None = None,
    max_items: int = 100,
    raters_per_item: int = 3,
    seed: int = 0,
    samples_per_npz: int | None = None,
    art: Art | None = None,
) -> Study:
    """Build a study in which raters compare one sample of each of two models on StoryBench's five criteria.

    `dataset`, `task` and `split` default to the values in the directories' `samples.json`.

    Args:
        data: The dataset of stories that the samples were generated from.
        first_directory: The first model's samples.
        second_directory: The second model's samples.
        output_directory: A new or empty directory.
        dataset: The source dataset within `data`, such as "oops". Falls back to the only one.
        task: "action_exe", "story_cont" or "story_gen". Falls back to "story_cont".
        split: The dataset split. Falls back to "validation".
        max_items: The maximum number of rows, among those that both models have samples of.
        raters_per_item: The number of votes that each item needs.
        seed: The seed of the row and sample selection, and of each rater's item order and left-right placement.
        samples_per_npz: The number of samples that an npz file holds side by side.
        art: The art pack to render context videos with. Defaults to the dataset's.

    Returns:
        The study in `output_directory`.
    """
    validate_study_options(max_items=max_items, raters_per_item=raters_per_item, seed=seed)
    source = open_stories(data)
    directories = [Path(first_directory), Path(second_directory)]
    if directories[0].resolve() == directories[1].resolve():
        raise MugenStoryError(f"{first_directory} is passed more than once. Pass the samples of two different models.")

    all_metadata = [read_sample_metadata(directory) for directory in directories]
    settings = all_metadata[1].get("settings", {}) | all_metadata[0].get("settings", {})
    recorded_dataset, _, recorded_task = settings.get("config", "").partition("-")
    dataset = dataset or recorded_dataset or None
    task = task or recorded_task or "story_cont"
    config = find_config(source.manifest, dataset, task)
    split = normalize_split_name(split or settings.get("split", "validation"))
    fps = all_metadata[0].get("fps") or FPS
    for directory, metadata in zip(directories, all_metadata):
        _validate_sample_metadata(directory, metadata, config, fps)
        check_sample_settings(directory, dataset=source.digest)

    load_rows = partial(load_storybench, source, dataset, task, split, fps=fps, art=art)
    rows: Any = load_rows(modalities=()).to_list()
    ids = [row["id"] for row in rows]
    model_samples = [open_samples(directory, ids, "video", samples_per_npz) for directory in directories]
    eligible_indices = [
        index
        for index, row in enumerate(rows)
        if _find_common_sample_indices(model_samples, row["id"]) and (row["has_video"] or not row["context_frames"])
    ]
    if not eligible_indices:
        raise MugenStoryError(
            f"No row has samples in both {first_directory} and {second_directory} and its context video in {data}. "
            "Sample the same rows with both models, and import the stories with --videos."
        )

    system_names = get_system_names(directories)
    actions_by_story = defaultdict(list)
    for row in sorted(rows, key=lambda row: row["start_frames"]):
        actions_by_story[_get_story_id(row)].append(row)
    contexts_by_size: dict[tuple[int, int], Any] = {}

    def create_item(row_index: int, writer: ClipWriter) -> Item:
        row = rows[row_index]
        common_indices = _find_common_sample_indices(model_samples, row["id"])
        (sample_index,) = sample_without_replacement(common_indices, 1, seed, row["id"])
        videos = [_read_sample(samples, row, sample_index) for samples in model_samples]
        # Both videos get the smaller size, because a difference in size would identify the models.
        size = min((video.shape[1:3] for video in videos), key=prod)
        stimuli = [
            writer.write(role, np.stack(list(map(FrameResizer(size), video))), fps)
            for role, video in zip(("first", "second"), videos)
        ]
        context = None
        if row["context_frames"]:
            if size not in contexts_by_size:
                contexts_by_size[size] = load_rows(size=size, modalities=["video"]).select_columns("context")
            context = writer.write("given", contexts_by_size[size][row_index]["context"], fps)
        if task == "action_exe":
            actions = actions_by_story[_get_story_id(row)]
            preface = [action["texts"][0] for action in actions if action["start_frames"] < row["start_frames"]]
        else:
            preface = [row["background"]] if row["background"] else []
        end_frames = accumulate(row["frames_per_text"])
        return Item(
            id=row["id"],
            task=STORY,
            names=system_names,
            sides=stimuli,
            sample=sample_index,
            given=context,
            preface=preface,
            sentences=[(text, end_frame / fps) for text, end_frame in zip(row["texts"], end_frames)],
        )

    return write_study(
        output_directory,
        [partial(create_item, index) for index in sample_without_replacement(eligible_indices, max_items, seed)],
        protocol="storybench",
        raters_per_item=raters_per_item,
        seed=seed,
        metadata={"dataset": source.digest, "task": task, "split": split, "art": source.manifest.art},
    )


def _validate_sample_metadata(directory: Path, metadata: dict[str, Any], config: str, fps: float) -> None:
    recorded_config = metadata.get("settings", {}).get("config", config)
    recorded_fps = metadata.get("fps") or FPS
    if (recorded_config, recorded_fps) != (config, fps):
        raise MugenStoryError(
            f"{directory} contains samples of {recorded_config} at {recorded_fps:g} fps, expected {config} at "
            f"{fps:g} fps. Sample both models with the same settings."
        )


def _find_common_sample_indices(model_samples: Sequence[SampleDirectory], row_id: str) -> list[int]:
    return sorted(set.intersection(*(set(samples.files.get(row_id, ())) for samples in model_samples)))


def _read_sample(samples: SampleDirectory, row: dict[str, Any], sample_index: int) -> np.ndarray:
    video = samples.read(row["id"], sample_index)
    expected_frame_count = sum(row["frames_per_text"])
    if len(video) != expected_frame_count:
        raise MugenStoryError(
            f"{samples.files[row['id']][sample_index]} has {len(video)} frames, and its row has "
            f"{expected_frame_count}. Save only the generated frames of each sample, and check --task."
        )
    return video


def _get_story_id(action: dict[str, Any]) -> str:
    """The id of an `action_exe` row is `{story_id}_{action_index}`."""
    return action["id"].rpartition("_")[0]
