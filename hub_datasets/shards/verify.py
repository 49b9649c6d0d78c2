"""Verifying every file of a dataset against its manifest."""

import orjson

from mugen_story.files import PathLike
from mugen_story.hub_datasets.episode import Episode
from mugen_story.progress import create_progress_bar

from .manifest import Manifest
from .reader import ShardReader, read_video_file


def verify_dataset(path: PathLike) -> Manifest:
    """Verify a dataset, and check that it has no unlisted tar file.

    Args:
        path: A local directory, or the id of a dataset on the Hub.

    Returns:
        The dataset's manifest.

    Raises:
        MugenStoryError: If a file is missing, corrupted or unlisted.
    """
    reader = ShardReader.open(path)
    reader.check_sizes([], is_shard=lambda name: name.endswith(".tar"))  # `datasets.load_dataset` may read any tar
    verify_shards(reader)
    return reader.manifest


def verify_shards(reader: ShardReader) -> None:
    """Verify the checksum of every shard and of every video that a row references, and parse all game state.

    Args:
        reader: The stored dataset.
    """
    shards = reader.check_sizes(reader.manifest.all_shards)
    videos: dict[str, dict[str, str]] = {}
    with create_progress_bar("Verifying", sum(shard.rows for shard in shards)) as progress_bar:
        for shard in shards:
            for members in reader.read(shard):
                if "state" in members:
                    Episode.from_bytes(members["state"])
                elif reader.manifest.kind == "stories":
                    files = orjson.loads(members["json"])["files"] or {}
                    videos |= {entry["path"]: entry for entry in files.values()}
            progress_bar.update(shard.rows)
    for entry in create_progress_bar("Verifying videos", len(videos), "file", videos.values()):
        read_video_file(reader.location, entry)
