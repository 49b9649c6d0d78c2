"""Exporting samples as individual files with a `metadata.jsonl` per split, which `datasets.load_dataset` opens."""

from collections.abc import Callable, Generator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from mugen_story import ranks
from mugen_story.cards import VIEWER_CONFIG_NAME, save_card
from mugen_story.file_names import METADATA_FILE_NAME
from mugen_story.files import finish_interrupted_move, stage_directory, write_atomically, write_bytes, write_json
from mugen_story.progress import create_progress_bar, run_jobs

from .card import create_dataset_card, list_features
from .manifest import EXPORT_FILE_NAME, Manifest
from .writer import Job

VIDEO_TYPE = {"video": {"decode": False}}  # decoding needs torchcodec and a system FFmpeg
_LAYOUT_VERSION = 2  # an interrupted export with another layout cannot be resumed
_ROWS_PER_DIRECTORY = 2000  # a row has up to 3 files, and the Hub allows 10,000 in a directory
MetadataFactory = Callable[[dict[str, Any], dict[str, str], str], dict[str, Any]]


def export_sample_files(
    output_directory: Path,
    manifest: Manifest,
    jobs: list[Job],
    *,
    row_count: int,
    workers: int,
    create_metadata: MetadataFactory,
    column_types: dict[str, Any],
    viewer_column_types: dict[str, Any] | None = None,
) -> None:
    """Write each member of each sample as a file. The same call resumes an interrupted export.

    Args:
        output_directory: A new or empty directory. A finished export with the same `manifest` is left unchanged.
        manifest: The export's settings. `plan["splits"]` lists its splits.
        jobs: The jobs that produce the samples. A sample's `mp4` member becomes the `video` column.
        row_count: The number of samples, for the progress bar.
        workers: The number of threads.
        create_metadata: Maps a sample's parsed `json` member, the paths of its other members by suffix, and its split
            to its row of `metadata.jsonl`. The paths are relative to the split's directory. The key of a `VIDEO_TYPE`
            column is `<column>_file_name`.
        column_types: The types of the columns that `create_metadata` returns, as for `list_features`.
        viewer_column_types: Additional columns of a second config, for the Hub's dataset viewer.
    """
    settings, manifest_path = manifest.to_dict(), output_directory / EXPORT_FILE_NAME
    finish_interrupted_move(output_directory)
    if manifest_path.is_file() and Manifest.parse(manifest_path.read_bytes(), str(output_directory)) == manifest:
        return
    with (
        stage_directory(output_directory, settings | {"layout": _LAYOUT_VERSION}) as staging_directory,
        create_progress_bar("Exporting", row_count) as progress_bar,
    ):
        run_jobs(partial(_export_job, staging_directory, create_metadata), jobs, workers, progress_bar)
        if ranks.is_main_process():
            for split in manifest.plan["splits"]:
                job_paths = [_get_job_metadata_path(staging_directory, job) for job in jobs if job.split == split]
                with (
                    write_atomically(staging_directory / split / METADATA_FILE_NAME) as temporary_path,
                    temporary_path.open("wb") as file,
                ):
                    file.writelines(path.read_bytes() for path in job_paths)
            data_layout = _describe_file_layout(manifest.plan["splits"], column_types, viewer_column_types)
            save_card(create_dataset_card(replace(manifest, configs=[]), data_layout), staging_directory)
            write_json(staging_directory / EXPORT_FILE_NAME, settings)


def _get_job_metadata_path(staging_directory: Path, job: Job) -> Path:
    return staging_directory / f".{job.split}-{job.job_index:05d}.jsonl"


def _export_job(staging_directory: Path, create_metadata: MetadataFactory, job: Job) -> Generator[int, None, None]:
    """Write the job's files and metadata rows, and yield progress increments."""
    metadata_path = _get_job_metadata_path(staging_directory, job)  # written last, so it marks the job as complete
    if metadata_path.exists():
        yield metadata_path.read_bytes().count(b"\n")
        return
    lines = []
    for index, sample in enumerate(job.generate_samples()):
        subdirectory = f"{job.job_index:05d}-{index // _ROWS_PER_DIRECTORY}"
        (staging_directory / job.split / subdirectory).mkdir(parents=True, exist_ok=True)
        stem = f"{subdirectory}/{job.job_index:05d}-{index:04d}"
        paths = {suffix: f"{stem}.{suffix}" for suffix in sample.members if suffix != "json"}
        for suffix, path in paths.items():
            (staging_directory / job.split / path).write_bytes(sample.members[suffix])
        metadata = create_metadata(orjson.loads(sample.members["json"]), paths, job.split)
        lines.append(orjson.dumps({"file_name": paths["mp4"], **metadata}) + b"\n")
        yield 1
    write_bytes(metadata_path, b"".join(lines))


def _describe_file_layout(
    splits: list[str], column_types: dict[str, Any], viewer_column_types: dict[str, Any] | None
) -> dict[str, Any]:
    """Return the `configs` metadata of the dataset card."""

    def describe_config(name: str, types: dict[str, Any]) -> dict[str, Any]:
        data_files = [
            {"split": split, "path": [f"{split}/*/*.mp4", f"{split}/{METADATA_FILE_NAME}"]} for split in splits
        ]
        # Copies, since YAML would write an object that occurs twice as an anchor and an alias.
        features = [deepcopy(feature) for feature in list_features({"video": VIDEO_TYPE} | types)]
        return {"config_name": name, "data_files": data_files, "features": features}

    configs = [describe_config("default", column_types)]
    if viewer_column_types:
        configs.append(describe_config(VIEWER_CONFIG_NAME, column_types | viewer_column_types))
    return {"configs": configs}
