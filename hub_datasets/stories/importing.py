"""`data import-storybench`: writing story records as shards, together with their prepared videos."""

import hashlib
import os
from collections import Counter
from collections.abc import Generator, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import orjson

from mugen_story.files import PathLike, write_json
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import SPLITS, Manifest
from mugen_story.hub_datasets.shards.writer import ROWS_PER_SHARD, Job, Sample, build_dataset
from mugen_story.privacy import anonymize_path, redact_embedded_paths
from mugen_story.progress import create_progress_bar, resolve_worker_count, run_jobs
from mugen_story.video_reader import convert_fps

from .record_builder import RecordBuilder
from .records import Record
from .videos import VideoIndex, prepare_video

COVERAGE_FILE_NAME = "coverage.json"
VIDEO_DOWNLOAD_URLS = {
    "didemo": "https://github.com/LisaAnne/LocalizingMoments",
    "oops": "https://oops.cs.columbia.edu/data/",
    "uvo": "https://sites.google.com/view/unidentified-video-object/dataset",
}


def import_storybench(
    inputs: Sequence[str | Path],
    output_directory: PathLike,
    video_directory: PathLike | None = None,
    *,
    name: str = "custom",
    split: str = "validation",
    paper_filters: bool | None = None,
    workers: int | None = None,
    directory_fps: float | None = None,
) -> ShardFolder:
    """Import StoryBench's files or custom stories. `coverage.json` lists the missing videos and dropped stories.

    Args:
        inputs: Annotation files, directories or zip files of them, or "upstream" to download the official ones.
        output_directory: A new or empty directory. The same call resumes an interrupted import.
        video_directory: The directory of the source videos. If None, only the annotations are imported.
        name: The dataset name of the files whose names do not specify one.
        split: The split of the files whose names do not specify one.
        paper_filters: Whether to apply the paper's filters. By default to raw annotations only.
        workers: The number of threads. By default one per core.
        directory_fps: The frame rate of videos that are directories of frames.

    Returns:
        The imported dataset.
    """
    worker_count = resolve_worker_count(workers)
    if directory_fps is not None:
        convert_fps(directory_fps, "directory_fps")
    videos = None if video_directory is None else VideoIndex(Path(video_directory).expanduser(), directory_fps)
    builder = RecordBuilder(inputs, videos=videos, name=name, split=split, paper_filters=paper_filters)
    records_by_split = {
        (f"{dataset}-{task}", split): records
        for (dataset, split), tasks in sorted(builder.records.items(), key=lambda item: SPLITS.index(item[0][1]))
        for task, records in tasks.items()
    }
    frame_counts: Counter[str] = Counter()
    for record in (record for records in records_by_split.values() for record in records):
        frame_counts[record.video] = max(frame_counts[record.video], record.end_frame)
    benchmark_videos = {
        record.video
        for (config, _), records in records_by_split.items()
        if config.partition("-")[0].removesuffix("_pipeline") in VIDEO_DOWNLOAD_URLS
        for record in records
    }
    prepared: dict[str, dict[str, Any]] = {}

    def prepare_videos(staging_directory: Path) -> dict[str, int]:
        def prepare_one_video(video: str) -> Generator[int, None, dict[str, Any]]:
            assert videos is not None
            return prepare_video(
                videos,
                video,
                frame_count=frame_counts[video],
                staging_directory=staging_directory,
                storybench=video in benchmark_videos,
            )

        if videos:
            with create_progress_bar("Preparing videos", len(frame_counts), "video") as progress_bar:
                results = run_jobs(prepare_one_video, frame_counts, worker_count, progress_bar)
            prepared.update(zip(frame_counts, results))
        write_json(staging_directory / COVERAGE_FILE_NAME, _create_coverage_report(builder, prepared))
        missing_count = sum("problem" in result for result in prepared.values())
        return {"videos prepared": len(prepared) - missing_count, "videos missing or broken": missing_count}

    def generate_samples(config: str, records: list[Record]) -> Iterator[Sample]:
        for record in records:
            files = prepared.get(record.video, {})
            metadata = record.to_dict() | {"files": files if "full" in files else None}
            metadata |= {"id": anonymize_path(record.id), "video": anonymize_path(record.video)}
            yield Sample({"json": orjson.dumps(metadata)}, config=config)

    batches = [
        (config, split, records[start : start + ROWS_PER_SHARD])
        for (config, split), records in records_by_split.items()
        for start in range(0, len(records), ROWS_PER_SHARD)
    ]
    jobs = [
        Job(split, index, partial(generate_samples, config, records))
        for index, (config, split, records) in enumerate(batches)
    ]
    plan = {
        "records": _compute_digest(list(records_by_split.items())),
        "videos": videos and _compute_digest(list(map(videos.get_fingerprint, frame_counts))),
    }
    manifest = Manifest(
        kind="stories",
        art="none",
        source=builder.source,
        members={"json": "json"},
        plan=plan,
        configs=sorted({config for config, _ in records_by_split}),
        counts=dict(+builder.counts),  # unary plus drops zero counts
    )
    row_count = sum(map(len, records_by_split.values()))
    return build_dataset(
        output_directory, manifest, jobs, total=row_count, workers=worker_count, prepare=prepare_videos
    )


def _compute_digest(content: Any) -> str:
    return hashlib.sha256(orjson.dumps(content)).hexdigest()


def _create_coverage_report(builder: RecordBuilder, prepared: dict[str, dict[str, Any]]) -> dict[str, Any]:
    splits = []
    for (dataset, split), tasks in builder.records.items():
        videos = dict.fromkeys(record.video for records in tasks.values() for record in records)
        problems = {video: prepared[video]["problem"] for video in videos if "problem" in prepared.get(video, ())}
        if builder.videos:  # remove local paths, because the dataset may be published
            prefix = f"{builder.videos.directory}{os.sep}"
            problems = {
                anonymize_path(video): redact_embedded_paths(problem.replace(prefix, ""))
                for video, problem in problems.items()
            }
        splits.append(
            {
                "dataset": dataset,
                "split": split,
                "videos": len(videos),
                "prepared": len(videos) - len(problems) if prepared else 0,
                "where_to_get": VIDEO_DOWNLOAD_URLS.get(dataset.removesuffix("_pipeline")),
                "problems": problems,
            }
        )
    dropped = {anonymize_path(story_id): redact_embedded_paths(reason) for story_id, reason in builder.dropped}
    return {"splits": splits, "dropped_stories": dropped}
