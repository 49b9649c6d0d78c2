"""`import_videos`: captioned videos in any supported layout to a dataset of clips."""

import hashlib
import json
import logging
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike, write_bytes
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import EXPORT_FILE_NAME, MANIFEST_FILE_NAME, SPLITS, Manifest
from mugen_story.hub_datasets.shards.writer import ROWS_PER_SHARD, Job, Sample, build_dataset
from mugen_story.licenses import split_origins
from mugen_story.progress import resolve_worker_count

from .clip_format import KIND, MEMBERS, ClipFormat
from .cutting import ClipCutter, CuttingTask, count_kilobytes
from .rows import MAX_SOURCE_SECONDS, SkippedFile, VideoColumns
from .sources import SourceVideo, collect_videos, iterate_source_rows

logger = logging.getLogger(__name__)

SKIPPED_FILE = "skipped.jsonl"
_SKIPPED_COUNT = "skipped files or ranges"
_CONCURRENT_SHARDS = 2  # one shard's last tasks overlap with the next one's first


def import_videos(
    source: Any,
    output_directory: PathLike,
    seconds: float = 2.0,
    fps: float = 8,
    size: int | str | Sequence[int] = 128,
    stride: float | None = None,
    validation: float | None = None,
    test: float | None = None,
    video_column: str | None = None,
    text_column: str | None = None,
    start_column: str | None = None,
    end_column: str | None = None,
    split_column: str | None = None,
    directory_fps: float | None = None,
    config: str | None = None,
    workers: int | None = None,
) -> ShardFolder:
    """Cut videos into clips, and write them as shards. The same call resumes an interrupted import.

    Args:
        source: A directory of videos, frame directories or WebDataset tars; one video, tar or metadata file; or a
            `datasets` dataset with a video column, as an object, a directory or a Hub id.
        output_directory: A new or empty directory. Its `skipped.jsonl` lists what was not imported, and why.
        seconds, fps: The duration and frame rate of a clip.
        size: A side length, `(height, width)` or "HxW". Frames are scaled to cover it, then center-cropped.
        stride: The seconds between the starts of consecutive clips. By default `seconds`.
        validation, test: The fraction of the training videos to hold out. By default 0.05 each, unless the source
            has a held-out split.
        video_column, text_column, start_column, end_column, split_column: Column names, instead of the defaults. An
            empty name ignores that column.
        directory_fps: The frame rate of directories of frames. By default `fps`.
        config: The config name of a `datasets` dataset.
        workers: The number of threads, which has no effect on the output. By default one for each core.

    Returns:
        The dataset.
    """
    clip_format, workers = ClipFormat.from_options(seconds, fps, size), resolve_worker_count(workers)
    cutter = _create_cutter(clip_format, stride, directory_fps)
    if not (min(fractions := [validation or 0, test or 0]) >= 0 and sum(fractions) <= 1):
        raise MugenStoryError(f"validation and test must be fractions with a sum of at most 1, got {fractions}.")
    columns = VideoColumns.from_options(
        video=video_column, text=text_column, start=start_column, end=end_column, split=split_column
    )
    rows = iterate_source_rows(source, columns, config, Path(output_directory))
    videos, skipped = collect_videos(rows, validation, test)
    source_name = source if isinstance(source, str | Path) else "The dataset"
    if not videos:
        raise _create_empty_error(source_name, skipped)
    columns.check_overrides(source_name)
    has_captions = any(row.texts or row.auto_text for video in videos for row in video.rows)
    if "video" in columns.matched_roles and not has_captions:
        logger.warning("No row of %s has a caption. If a column has them, name it with --text-column.", source_name)

    plan = {"clip": asdict(clip_format), "stride": cutter.stride, "directory_fps": cutter.directory_fps}
    plan |= {"videos": _compute_digest(videos)}
    manifest = Manifest(
        kind=KIND, art="none", source=_get_manifest_source(source), members=MEMBERS, plan=plan, configs=["default"]
    )
    pool = ThreadPoolExecutor(workers)
    try:
        run = _ImportRun(source_name, cutter, pool, workers, skipped)
        return build_dataset(
            output_directory,
            manifest,
            run.iterate_jobs(videos),
            total=sum(map(count_kilobytes, videos)),
            workers=_CONCURRENT_SHARDS,
            subdirectory_writers={SKIPPED_FILE: run.write_report},
            prepare=run.start,
            unit="kB",
        )
    finally:
        pool.shutdown(cancel_futures=True)


def read_skipped_files(path: Path) -> Iterator[SkippedFile]:
    """Read the report of an import.

    Args:
        path: A `skipped.jsonl` file.

    Yields:
        Its entries.
    """
    with path.open("rb") as file:
        yield from (SkippedFile(**json.loads(line)) for line in file)


class _ImportRun:
    """Each shard is one resumable job. The tasks of all jobs share `pool`, so few shards still use every core."""

    staging_directory: Path

    def __init__(
        self, source: object, cutter: ClipCutter, pool: ThreadPoolExecutor, workers: int, skipped: list[SkippedFile]
    ) -> None:
        self.source, self.cutter, self.pool, self.workers, self.skipped = source, cutter, pool, workers, skipped

    def start(self, staging_directory: Path) -> dict[str, int]:
        self.staging_directory = staging_directory
        return {_SKIPPED_COUNT: len(self.skipped)}

    def iterate_jobs(self, videos: list[SourceVideo]) -> Iterator[Job]:
        for split in SPLITS:
            tasks = (task for video in videos if video.split == split for task in self.cutter.plan_tasks(video))
            for index, batch in enumerate(_batch_tasks(tasks)):
                yield Job(split, index, partial(self._iterate_samples, batch, f".skipped-{split}-{index:05d}.jsonl"))

    def write_report(self, path: Path) -> None:
        job_reports = sorted(self.staging_directory.glob(".skipped-*.jsonl"))
        skipped = [*self.skipped, *(file for report in job_reports for file in read_skipped_files(report))]
        if not any(self.staging_directory.glob("*.tar")):
            raise _create_empty_error(self.source, skipped)
        _write_skipped_files(path, skipped)

    def _iterate_samples(self, tasks: list[CuttingTask], report_name: str) -> Iterator[Sample]:
        skipped = []
        for future in self._submit_tasks(tasks):
            for result in future.result():
                if isinstance(result, SkippedFile):
                    skipped.append(result)
                    result = Sample({}, remarks=(_SKIPPED_COUNT,), progress=0)
                yield result
        _write_skipped_files(self.staging_directory / report_name, skipped)

    def _submit_tasks(self, tasks: list[CuttingTask]) -> Iterator[Future[list[Sample | SkippedFile]]]:
        pending: deque[Future[list[Sample | SkippedFile]]] = deque()
        for task in tasks:
            pending.append(self.pool.submit(self.cutter.run_task, task))
            if len(pending) > 4 * self.workers:
                yield pending.popleft()
        yield from pending


def _get_manifest_source(source: Any) -> str:
    """Return "own", joined with the restricted origins of a `data export` directory that is or contains `source`."""
    origins: set[str] = set()
    path = Path(source).expanduser().absolute() if isinstance(source, str | Path) else None
    for directory in (path, *path.parents[:3]) if path and path.exists() else ():
        for name in (EXPORT_FILE_NAME, MANIFEST_FILE_NAME):
            with suppress(OSError, MugenStoryError):  # no file, or another program's
                manifest = Manifest.parse((directory / name).read_bytes(), str(directory))
                if manifest.kind.endswith("pixels"):
                    origins |= split_origins([manifest.art, manifest.source])
    return "+".join([*sorted(origins & {"official", "release", "storybench"}), "own"])


def _batch_tasks(tasks: Iterator[CuttingTask]) -> Iterator[list[CuttingTask]]:
    batch, clip_count = [], 0
    for task in tasks:
        batch.append(task)
        if (clip_count := clip_count + task.estimated_clips) >= ROWS_PER_SHARD:
            yield batch
            batch, clip_count = [], 0
    if batch:
        yield batch


def _create_cutter(clip_format: ClipFormat, stride: float | None, directory_fps: float | None) -> ClipCutter:
    if stride is not None and not (stride * clip_format.fps > 0.5 and stride <= MAX_SOURCE_SECONDS):
        raise MugenStoryError(f"stride must be from one frame, {1 / clip_format.fps:g} s, to a day, got {stride}.")
    if directory_fps is not None and not 0.01 <= directory_fps <= 10_000:
        raise MugenStoryError(f"directory_fps must be in [0.01, 10000], got {directory_fps}.")
    stride_frames = clip_format.frames if stride is None else round(stride * clip_format.fps)
    return ClipCutter(clip_format, stride_frames, float(directory_fps or clip_format.fps))


def _compute_digest(videos: list[SourceVideo]) -> str:
    digest = hashlib.sha256()
    for video in videos:
        ranges = [(row.start, row.end, row.texts, row.auto_text) for row in video.rows]
        digest.update(json.dumps([video.key, video.split, video.fingerprint.digest.hex(), ranges]).encode())
    return digest.hexdigest()


def _write_skipped_files(path: Path, skipped: list[SkippedFile]) -> None:
    write_bytes(path, "".join(json.dumps(file._asdict()) + "\n" for file in skipped).encode())


def _create_empty_error(source: object, skipped: list[SkippedFile]) -> MugenStoryError:
    if not skipped:
        return MugenStoryError(f"{source} has no videos. Pass a directory of video files, frame directories or tars.")
    name, reason = skipped[0]
    return MugenStoryError(
        f"No clip came from {source}. The first of {len(skipped):,} skipped files is {name}: {reason}"
    )
