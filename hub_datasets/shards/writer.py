"""Building a dataset. One plan gives the same bytes with any number of workers or ranks, and after a resume."""

import hashlib
import io
import json
import shutil
import tarfile
from collections import Counter
from collections.abc import Callable, Generator, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from mugen_story import ranks
from mugen_story.cards import save_card
from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike, finish_interrupted_move, stage_directory, write_atomically, write_json
from mugen_story.progress import create_progress_bar, resolve_worker_count, run_jobs

from .balancing import balance_shards
from .card import create_dataset_card
from .dataset import ShardFolder
from .manifest import MANIFEST_FILE_NAME, THINNED_SUFFIX, Manifest, Shard
from .reader import Members

ROWS_PER_SHARD = 500


class Sample(NamedTuple):
    """One output of a `Job`.

    Args:
        members: The sample's files by suffix. If empty, only `remarks` and `progress` are recorded.
        thinned: Whether the "downsampled" config excludes the sample.
        remarks: The keys of `Manifest.counts` to increment.
        config: The sample's config, if that config has separate shards.
        progress: The sample's contribution to the `total` of `build_dataset`.
    """

    members: Members
    thinned: bool = False
    remarks: tuple[str, ...] = ()
    config: str | None = None
    progress: int = 1


class Job(NamedTuple):
    """A resumable unit of work, which must not depend on any other job.

    Args:
        split: The split of its samples.
        job_index: Unique within the split. It is part of the names of the job's shards.
        generate_samples: Returns the samples. It is not called if an earlier run completed the job.
    """

    split: str
    job_index: int
    generate_samples: Callable[[], Iterable[Sample]]


def build_dataset(
    output_directory: PathLike,
    manifest: Manifest,
    jobs: Iterable[Job],
    *,
    total: int,
    workers: int | None = None,
    subdirectory_writers: Mapping[str, Callable[[Path], Any]] = {},
    prepare: Callable[[Path], Mapping[str, int]] = lambda staging_directory: {},
    unit: str = "row",
) -> ShardFolder:
    """Write a dataset, resume an interrupted build, or return the existing dataset if its settings are the same.

    Args:
        output_directory: A new or empty directory, or the output of an earlier call with the same `manifest`.
        manifest: The dataset's settings, without shards.
        jobs: The jobs that produce the samples.
        total: The sum of the samples' `progress`, for the progress bar.
        workers: The number of threads. By default one per core.
        subdirectory_writers: Maps the name of each extra directory or file to a function that writes it at a path.
        prepare: Called with the staging directory before any job. That directory keeps the files of an interrupted
            run. It returns additional counts for the manifest.
        unit: The unit of `total`.

    Returns:
        The dataset.

    Raises:
        MugenStoryError: If `output_directory` contains other files or another dataset.
    """
    directory, workers = Path(output_directory), resolve_worker_count(workers)
    plan = json.loads(json.dumps(manifest.plan))  # normalized to compare with a stored plan
    manifest = replace(manifest, plan=plan, shards=[], downsampled_shards=[])
    finish_interrupted_move(directory)
    if (directory / MANIFEST_FILE_NAME).is_file():
        existing = ShardFolder.open(directory)
        if replace(existing.manifest, counts={}, shards=[], downsampled_shards=[]) != replace(manifest, counts={}):
            raise MugenStoryError(f"{directory} already contains another dataset. Pass a new or empty directory.")
        existing.check_sizes(existing.manifest.all_shards)
        return existing

    with stage_directory(directory, manifest.to_dict()) as staging_directory:
        shards, counts = [], Counter({**manifest.counts, **prepare(staging_directory)})
        with create_progress_bar(f"Writing {manifest.kind}", total, unit) as progress_bar:
            for completion_record in run_jobs(partial(_run_job, staging_directory), jobs, workers, progress_bar):
                shards += [Shard(**shard) for shard in completion_record["shards"]]
                counts.update(completion_record["counts"])
        if ranks.is_main_process():
            shards, copies = balance_shards(staging_directory, shards)
            manifest = replace(manifest, shards=shards, downsampled_shards=copies, counts=dict(sorted(counts.items())))
            for name, write_subdirectory in subdirectory_writers.items():
                shutil.rmtree(staging_directory / name, ignore_errors=True)
                write_subdirectory(staging_directory / name)
            save_card(create_dataset_card(manifest), staging_directory)
            write_json(staging_directory / MANIFEST_FILE_NAME, manifest.to_dict())
    return ShardFolder.open(directory)


def create_conversion_jobs(
    source: ShardFolder,
    convert: Callable[[Iterable[Members]], Iterable[Sample]],
    splits: Iterable[str],
    config: str = "default",
) -> tuple[list[Job], int]:
    """Create one job per shard, for a dataset with the same splits and configs as `source`.

    Args:
        source: The dataset to convert.
        convert: Maps the rows of one shard to new samples.
        splits: The splits to convert.
        config: The config of `source` to read.

    Returns:
        The jobs, and the number of rows that they read.
    """

    def convert_shard(shard: Shard) -> Iterable[Sample]:
        rows, downsampled_count = list(source.read(shard)), source.manifest.count_downsampled_rows(shard)
        for is_thinned, chunk in ((False, rows[:downsampled_count]), (True, rows[downsampled_count:])):
            if chunk:
                yield from (sample._replace(thinned=is_thinned) for sample in convert(chunk))

    shards_by_split = [source.check_sizes(source.manifest.select(split, config)) for split in splits]
    jobs = [
        Job(shard.split, index, partial(convert_shard, shard))
        for shards in shards_by_split
        for index, shard in enumerate(shards)
    ]
    return jobs, sum(shard.rows for shards in shards_by_split for shard in shards)


def _run_job(staging_directory: Path, job: Job) -> Generator[int, None, dict[str, Any]]:
    """Write the job's shards, yield progress increments, and return its completion record."""
    stem = f"{job.split}-{job.job_index:05d}"
    record_path = staging_directory / f".{stem}.json"  # written last, so it marks the shards as complete
    if record_path.exists():
        completion_record = json.loads(record_path.read_bytes())
        yield completion_record["progress"]
        return completion_record

    archives: dict[str, tarfile.TarFile] = {}
    row_counts: Counter[str] = Counter()
    counts: Counter[str] = Counter()
    progress = 0
    with ExitStack() as exit_stack:  # samples are streamed to disk, so memory does not grow with the shard
        for index, sample in enumerate(job.generate_samples()):
            if sample.members:
                prefix = f"{sample.config}-" if sample.config else ""
                suffix = THINNED_SUFFIX if sample.thinned else "-main"
                if (name := f"{prefix}{stem}{suffix}.tar") not in archives:
                    temporary_path = exit_stack.enter_context(write_atomically(staging_directory / name))
                    archives[name] = exit_stack.enter_context(
                        tarfile.open(temporary_path, "w", format=tarfile.USTAR_FORMAT)
                    )
                # A WebDataset key ends at its first dot, so sample ids cannot be keys.
                _append_sample(archives[name], f"{stem}-{index:04d}", sample.members)
                row_counts[name] += 1
            counts.update(sample.remarks)
            progress += sample.progress
            yield sample.progress
    shards = [_describe_shard(staging_directory / name, job.split, row_counts[name]) for name in sorted(archives)]
    completion_record = {"shards": [asdict(shard) for shard in shards], "counts": counts, "progress": progress}
    write_json(record_path, completion_record)
    return completion_record


def _append_sample(archive: tarfile.TarFile, key: str, members: Members) -> None:
    for suffix, content in members.items():
        entry = tarfile.TarInfo(f"{key}.{suffix}")
        entry.size = len(content)
        archive.addfile(entry, io.BytesIO(content))


def _describe_shard(path: Path, split: str, row_count: int) -> Shard:
    with path.open("rb") as file:
        checksum = hashlib.file_digest(file, "sha256").hexdigest()
    return Shard(name=path.name, split=split, rows=row_count, bytes=path.stat().st_size, sha256=checksum)
