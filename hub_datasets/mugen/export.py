"""Exports game datasets as rendered video, audio and semantic maps."""

import io
import json
import math
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from PIL import Image

from mugen_story.errors import check_choice
from mugen_story.files import PathLike
from mugen_story.hub_datasets.art.labels import LABELS, colour_map
from mugen_story.hub_datasets.art.mixer import TRACKS, Mixer
from mugen_story.hub_datasets.art.packs import Art
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.hub_datasets.shards.file_export import VIDEO_TYPE, export_sample_files
from mugen_story.hub_datasets.shards.manifest import Manifest
from mugen_story.hub_datasets.shards.reader import Members
from mugen_story.hub_datasets.shards.writer import Sample, build_dataset, create_conversion_jobs
from mugen_story.media import encode_audio, encode_mp4
from mugen_story.progress import resolve_worker_count

from .samples import check_frame_count, load_dataset_art, load_sample_audio, open_game_dataset

_MEMBERS = {"json": "json", "mp4": "binary", "wav": "binary", "png": "image"}
_COLUMN_TYPES = dict.fromkeys(("audio", "semantic_map", "id", "auto_text"), "string") | {
    "manual_texts": ["string"],
    "frames": "int64",
}


def export_dataset(
    source_path: PathLike,
    path: PathLike,
    format: str = "folder",
    splits: Sequence[str] | None = None,
    size: int = 256,
    frames: int | None = None,
    art: Art | None = None,
    tracks: Collection[str] = TRACKS,
    workers: int | None = None,
    **render_options: Any,
) -> int:
    """Write each row's MP4 with audio, WAV, semantic maps and captions.

    Args:
        source_path: A dataset of game clips or levels.
        path: The output directory.
        format: "folder" for individual files, or "shards" for WebDataset shards.
        splits: The splits to export. Defaults to all.
        size: Frame height and width in pixels.
        frames: Number of evenly spaced frames. Defaults to a third of the frames, which is 10 per second.
        art: A pack or art directory that overrides the dataset's art.
        tracks: "effects", "music" or both.
        workers: Number of threads, or None for the default.
        **render_options: Further keyword arguments of `Renderer`.

    Returns:
        The number of exported rows.
    """
    check_choice("format", format, ("folder", "shards"))
    source = open_game_dataset(source_path)
    pack = load_dataset_art(source, art)
    splits = list(dict.fromkeys(splits or source.manifest.get_split_sizes()))
    check_frame_count(frames, source.manifest.kind)
    renderer = Renderer(size, pack, **render_options)
    mixer = Mixer(pack, tracks, theme=renderer.theme)

    def convert_samples(samples: Iterable[Members]) -> Iterator[Sample]:
        for members in samples:
            episode = Episode.from_bytes(members["state"])
            audio = load_sample_audio(members, episode, mixer)
            frame_count = math.ceil(len(episode) / 3) if frames is None else frames
            metadata = orjson.loads(members["json"]) | {"frames": frame_count, "fps": FPS * frame_count / len(episode)}
            yield Sample(
                {
                    "json": orjson.dumps(metadata | {"events": [event._asdict() for event in episode.events]}),
                    "mp4": encode_mp4(renderer.render_video(episode, frame_count), metadata["fps"], audio),
                    "wav": encode_audio(audio, "wav"),
                    "png": _encode_maps(renderer.render_semantic_map(episode, frame_count)),
                }
            )

    plan = {
        "dataset": source.digest,
        "art": pack.digest,
        "splits": splits,
        "size": size,
        "frames": frames,
        "tracks": tracks,
    }
    plan = json.loads(json.dumps(plan | render_options, default=sorted))
    manifest = Manifest(
        kind="pixels",
        art=pack.name,
        source=source.manifest.source,
        members=_MEMBERS,
        plan=plan,
        configs=source.manifest.configs,
    )
    jobs, row_count = create_conversion_jobs(source, convert_samples, splits)
    if format == "shards":
        build_dataset(path, manifest, jobs, total=row_count, workers=workers)
    else:
        export_sample_files(
            Path(path),
            manifest,
            jobs,
            row_count=row_count,
            workers=resolve_worker_count(workers),
            create_metadata=_create_metadata_row,
            column_types=_COLUMN_TYPES,
            # The videofolder builder resolves the paths of `Video` columns only, and a video element plays a WAV file.
            viewer_column_types={"wav": VIDEO_TYPE},
        )
    return row_count


def _encode_maps(maps: np.ndarray) -> bytes:
    """Encode `maps`, stacked vertically, as one palette PNG. Its pixel values are the labels."""
    image = Image.fromarray(maps.reshape(-1, maps.shape[2]))
    image.putpalette(colour_map(np.arange(len(LABELS))).tobytes())
    buffer = io.BytesIO()
    image.save(buffer, "png", compress_level=3)
    return buffer.getvalue()


def _create_metadata_row(metadata: dict[str, Any], paths: dict[str, str], split: str) -> dict[str, Any]:
    files = {
        "audio": f"{split}/{paths['wav']}",
        "semantic_map": f"{split}/{paths['png']}",
        "wav_file_name": paths["wav"],
    }
    return files | {key: metadata[key] for key in ("id", "auto_text", "manual_texts", "frames")}
