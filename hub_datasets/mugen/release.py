"""Imports a release in the MUGEN authors' format."""

import hashlib
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from itertools import count, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.hub_datasets.shards.manifest import CONFIGS, Manifest
from mugen_story.hub_datasets.shards.writer import ROWS_PER_SHARD, Job, Sample, build_dataset
from mugen_story.media import SAMPLE_RATE, decode_audio, encode_audio
from mugen_story.progress import create_progress_bar

from .release_files import DOWNSAMPLED_INDEX, INDEXES, Release
from .samples import STATE_MEMBERS, make_members

NO_AUDIO = "clips without a sound file"
NO_CAPTION = "clips without a manual caption"
NO_DOWNSAMPLED_INDEX = "down-sampled lists absent"
NOT_IN_TRAIN = "down-sampled ids that are not in train"


class _IndexEntry(NamedTuple):
    id: str
    json_file: str
    audio_file: str | None
    auto_texts: list[str]
    manual_texts: list[str]


def import_mugen(release_path: PathLike, path: PathLike, workers: int | None = None) -> ShardFolder:
    """Convert a MUGEN release to shards.

    Args:
        release_path: coinrun.zip, or its extracted directory.
        path: The output directory.
        workers: Number of threads, or None for the default.

    Returns:
        The dataset. `manifest.counts` reports missing audio, captions and downsampled ids.
    """
    with closing(Release(Path(release_path))) as release:
        indexes = {split: name for split, name in INDEXES.items() if release.has_index(name)}
        has_downsampled_index = release.has_index(DOWNSAMPLED_INDEX)
        # Storing hashes instead of ids takes a third of the memory.
        downsampled_ids = (
            {hash(entry.id) for entry in _read_index(release, DOWNSAMPLED_INDEX)} if has_downsampled_index else None
        )
        row_count, downsampled_count, sizes_digest = _scan_indexes(release, indexes, downsampled_ids or set())

        def generate_jobs() -> Iterator[Job]:
            for split, name in indexes.items():
                entries = _read_index(release, name)
                for job_index in count():
                    if not (batch := list(islice(entries, ROWS_PER_SHARD))):
                        break
                    convert = partial(_convert_entry, release, downsampled_ids if split == "train" else None)
                    yield Job(split, job_index, partial(map, convert, batch))

        names = [*indexes.values(), *([DOWNSAMPLED_INDEX] if has_downsampled_index else [])]
        counts = {
            NO_AUDIO: 0,
            NO_CAPTION: 0,
            NO_DOWNSAMPLED_INDEX: int(not has_downsampled_index),
            NOT_IN_TRAIN: len(downsampled_ids or ()) - downsampled_count,
        }
        manifest = Manifest(
            kind="clips",
            art="official",
            source="release",
            members=STATE_MEMBERS | {"flac": "binary"},
            plan={"indexes": {name: release.compute_index_checksum(name) for name in names}, "files": sizes_digest},
            configs=list(CONFIGS if has_downsampled_index else CONFIGS[:1]),
            counts=counts,
        )
        return build_dataset(path, manifest, generate_jobs(), total=row_count, workers=workers)


def _scan_indexes(release: Release, indexes: dict[str, str], downsampled_ids: set[int]) -> tuple[int, int, str]:
    """Return the row count, the downsampled row count, and a digest of the file sizes.

    This reports errors in the indexes before the slow conversion starts.
    """
    visited_ids: set[int] = set()
    downsampled_count, sizes_hash = 0, hashlib.sha256()
    with create_progress_bar("Reading the index", total=None) as progress_bar:
        for split, name in indexes.items():
            for entry in _read_index(release, name):
                if hash(entry.id) in visited_ids:
                    raise MugenStoryError(
                        f"The id {entry.id!r} in {name} is a duplicate. Remove one of the two entries."
                    )
                if not release.has_file(entry.json_file):
                    raise MugenStoryError(
                        f"{entry.json_file}, named in {name}, is missing. Download the complete release."
                    )
                visited_ids.add(hash(entry.id))
                downsampled_count += split == "train" and hash(entry.id) in downsampled_ids
                files = (entry.json_file, entry.audio_file)
                sizes_hash.update(repr([file and release.get_file_size(file) for file in files]).encode())
                progress_bar.update()
    return len(visited_ids), downsampled_count, sizes_hash.hexdigest()


def _read_index(release: Release, name: str) -> Iterator[_IndexEntry]:
    entry_number = 0
    for entry_number, entry in enumerate(release.iter_entries(name), 1):
        try:
            video, annotations = (
                entry["video"],
                [(annotation["type"], annotation["text"]) for annotation in entry["annotations"]],
            )
            sample_id, json_file = video["id"], video["json_file"]
            listed_files = [video[key] for key in ("audio_file", "video_file") if video.get(key)]
            if not all(
                isinstance(text, str)
                for text in (sample_id, json_file, *listed_files, *(text for _, text in annotations))
            ):
                raise TypeError
        except KeyError as error:
            raise MugenStoryError(f"Entry {entry_number} of {name} is missing the field {error}. Restore it.") from None
        except TypeError:
            raise MugenStoryError(
                f"Entry {entry_number} of {name} has a field of the wrong type. Restore it."
            ) from None
        default_files = [f"mix_audio/{sample_id}.wav", f"{json_file.partition('/')[0]}/audios/{sample_id}.wav"]
        audio_candidates = sorted(
            listed_files + default_files, key=lambda file: file.endswith(".mp4")
        )  # Prefer lossless audio to an MP4's track.
        auto_texts = [text for kind, text in annotations if kind == "auto"]
        manual_texts = [text for kind, text in annotations if kind == "manual"]
        audio_file = next(filter(release.has_file, audio_candidates), None)
        yield _IndexEntry(sample_id, json_file, audio_file, auto_texts, manual_texts)
    if entry_number == 0:
        raise MugenStoryError(f"{name} has no entries in a `data` field. Restore it, or remove the file.")


def _convert_entry(release: Release, downsampled_ids: set[int] | None, entry: _IndexEntry) -> Sample:
    episode = Episode.from_json_bytes(release.read(entry.json_file), entry.json_file)
    auto_text = entry.auto_texts[0] if entry.auto_texts else episode.describe()
    player = entry.json_file.partition("/")[0]
    members = make_members(entry.id, episode, player=player, auto_text=auto_text, manual_texts=entry.manual_texts)
    remarks = [] if entry.manual_texts else [NO_CAPTION]
    if audio_file := entry.audio_file:
        audio = decode_audio(release.read(audio_file), audio_file)
        sample_count = len(episode) * SAMPLE_RATE // FPS
        members["flac"] = encode_audio(np.pad(audio[:sample_count], (0, max(sample_count - len(audio), 0))), "flac")
    else:
        remarks.append(NO_AUDIO)
    is_thinned = downsampled_ids is not None and hash(entry.id) not in downsampled_ids
    return Sample(members, thinned=is_thinned, remarks=tuple(remarks))
