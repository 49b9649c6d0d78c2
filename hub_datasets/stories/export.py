"""Exporting the stories of one task as video files, for use without this package."""

import json
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import orjson

from mugen_story.errors import check_choice
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.mixer import TRACKS
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.mugen.samples import load_dataset_art
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.file_export import VIDEO_TYPE, export_sample_files
from mugen_story.hub_datasets.shards.manifest import Manifest
from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.hub_datasets.shards.writer import Sample, build_dataset, create_conversion_jobs
from mugen_story.licenses import get_dataset_source
from mugen_story.media import encode_mp4
from mugen_story.progress import resolve_worker_count

from .loading import create_row_builder, find_config, open_stories
from .records import FPS

_COLUMN_TYPES = {"id": "string", "texts": ["string"], "frames_per_text": ["int64"], "background": "string"}


def export_stories(
    source: PathLike | ShardFolder,
    output_directory: PathLike,
    *,
    format: str = "folder",
    dataset: str | None = None,
    task: str = "story_cont",
    splits: Sequence[str] | None = None,
    size: int | None = None,
    art: Art | None = None,
    tracks: Collection[str] = TRACKS,
    workers: int | None = None,
    **render_options: Any,
) -> int:
    """Write each row's target and context as mp4 files. Engine targets include audio. Rows without video are omitted.

    Args:
        source: A story dataset, as a directory, a Hub id or an opened dataset.
        output_directory: A new or empty directory.
        format: "folder" for individual files, or "shards" for WebDataset tars.
        dataset: As for `load_storybench`.
        task: As for `load_storybench`.
        splits: The splits to export. By default all.
        size: The side length of the frames in pixels. By default as for `load_storybench`.
        art: The art pack for engine stories. By default the dataset's.
        tracks: The audio tracks for engine stories.
        workers: The number of threads. By default one per core.
        **render_options: For engine stories, as for `load_mugen`.

    Returns:
        The number of exported rows.
    """
    check_choice("format", format, ("folder", "shards"))
    stories = open_stories(source)
    config, is_engine = find_config(stories.manifest, dataset, task), stories.manifest.source == "engine"
    splits = list(dict.fromkeys(splits or stories.manifest.get_split_sizes(config)))
    modalities = ("video", "audio") if is_engine else ("video",)
    make_row, views = create_row_builder(
        stories, size=size, modalities=modalities, art=art, tracks=tracks, render_options=render_options
    )
    row_count = sum(
        make_row(members)["has_video"]
        for split in splits
        for shard in stories.manifest.select(split, config)
        for members in stories.read(shard)
    )

    def convert_rows(samples: Iterable[Members]) -> Iterator[Sample]:
        for row in map(make_row, samples):
            if row["has_video"]:
                media = {name: view.decode_example(row[name]) for name, view in views.items() if row[name] is not None}
                members = {"json": orjson.dumps({name: row[name] for name in (*_COLUMN_TYPES, "labels")})}
                members["mp4"] = encode_mp4(media["target"], FPS, media.get("audio"))  # type: ignore[arg-type]
                if "context" in media:
                    members["context.mp4"] = encode_mp4(media["context"], FPS)  # type: ignore[arg-type]
                yield Sample(members)

    pack = load_dataset_art(stories, art) if is_engine else None
    plan = {"dataset": stories.digest, "config": config, "splits": splits, "size": size, "art": pack and pack.digest}
    plan = json.loads(json.dumps(plan | {"tracks": tracks} | render_options, default=sorted))
    member_types = {"json": "json", "mp4": "binary"} | ({} if task == "story_gen" else {"context.mp4": "binary"})
    manifest = Manifest(
        kind="story pixels",
        art=pack.name if pack else "none",
        source=get_dataset_source(stories.manifest.source, [config]),
        members=member_types,
        plan=plan,
        configs=["default"],
    )
    jobs, _ = create_conversion_jobs(stories, convert_rows, splits, config)
    if format == "shards":
        build_dataset(output_directory, manifest, jobs, total=row_count, workers=workers)
    else:
        export_sample_files(
            Path(output_directory),
            manifest,
            jobs,
            row_count=row_count,
            workers=resolve_worker_count(workers),
            create_metadata=_create_metadata,
            column_types=_COLUMN_TYPES | {"context": VIDEO_TYPE},
        )
    return row_count


def _create_metadata(metadata: dict[str, Any], paths: dict[str, str], split: str) -> dict[str, Any]:
    return {name: metadata[name] for name in _COLUMN_TYPES} | {"context_file_name": paths.get("context.mp4")}
