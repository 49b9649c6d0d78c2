"""The last step of a build. It makes shards interchangeable, because stock loaders assign whole shards to readers."""

import hashlib
import json
import tarfile
from collections import defaultdict
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

from mugen_story.files import write_bytes, write_json

from .manifest import DOWNSAMPLED_PREFIX, Shard

_TAIL_SHARD_COUNT = 8  # If the last shard is short, only this many are rewritten to even out their row counts.
_MIN_ROW_COUNT_RATIO = 0.9
_PENDING_PREFIX = ".balanced-"
_SIZE_FIELD = slice(124, 135)  # of a USTAR header


def balance_shards(directory: Path, job_shards: list[Shard]) -> tuple[list[Shard], list[Shard]]:
    """Merge each "thinned" shard into its "main" shard, and even out the row counts. It resumes if it is interrupted.

    Args:
        directory: The staging directory.
        job_shards: The shards that the jobs wrote, in row order.

    Returns:
        The `shards` and `downsampled_shards` of the manifest. In each of `shards`, the rows of its downsampled copy
        precede the others.
    """
    record_path = directory / ".balanced.json"  # marks the pending files as complete
    if not record_path.exists():
        shards_by_split = defaultdict(list)
        for shard in job_shards:
            shards_by_split[shard.name.rsplit("-", 2)[0]].append(shard)
        balanced = [shard for shards in shards_by_split.values() for shard in _balance_split(directory, shards)]
        write_json(record_path, [asdict(shard) for shard in balanced])
    balanced = [Shard(**fields) for fields in json.loads(record_path.read_bytes())]
    for shard in balanced:
        if (pending_path := directory / f"{_PENDING_PREFIX}{shard.name}").exists():
            pending_path.replace(directory / shard.name)
    for name in {shard.name for shard in job_shards} - {shard.name for shard in balanced}:
        (directory / name).unlink(missing_ok=True)
    job_order = {shard.stem: index for index, shard in enumerate(job_shards)}
    shards = sorted((shard for shard in balanced if shard.stem in job_order), key=lambda shard: job_order[shard.stem])
    return shards, [shard for shard in balanced if shard.stem not in job_order]


def _balance_split(directory: Path, shards: list[Shard]) -> list[Shard]:
    """Write the pending files of one split of one config, and return all of its shards."""
    if all(shard.is_thinned for shard in shards):
        return shards
    has_thinned_rows = any(shard.is_thinned for shard in shards)
    shards_by_stem = defaultdict(list)
    for shard in shards:
        shards_by_stem[shard.stem].append(shard)
    stems = list(shards_by_stem)
    groups, tail = [[stem] for stem in stems], stems[-_TAIL_SHARD_COUNT:]
    row_counts = [sum(shard.rows for shard in shards_by_stem[stem]) for stem in tail]
    if min(row_counts) < _MIN_ROW_COUNT_RATIO * max(row_counts):
        groups[-len(tail) :] = [tail]

    balanced = []
    for group in groups:
        inputs = [shard for stem in group for shard in shards_by_stem[stem]]
        if len(group) == 1 and not has_thinned_rows:
            balanced += inputs
            continue
        downsampled = [
            sample for shard in inputs if not shard.is_thinned for sample in _split_samples(directory, shard)
        ]
        thinned = [sample for shard in inputs if shard.is_thinned for sample in _split_samples(directory, shard)]
        # The remainders of the two kinds go to opposite ends, so that the totals differ by at most 1.
        downsampled_chunks, thinned_chunks = _divide(downsampled, len(group)), _divide(thinned[::-1], len(group))[::-1]
        for stem, downsampled_chunk, thinned_chunk in zip(group, downsampled_chunks, thinned_chunks):
            name, split = f"{stem}-main.tar", inputs[0].split
            balanced.append(_write_pending_shard(directory, name, split, downsampled_chunk + thinned_chunk[::-1]))
            if has_thinned_rows and downsampled_chunk:
                balanced.append(_write_pending_shard(directory, DOWNSAMPLED_PREFIX + name, split, downsampled_chunk))
    return balanced


def _divide(samples: list[memoryview], part_count: int) -> list[list[memoryview]]:
    quota, remainder = divmod(len(samples), part_count)
    bounds = [quota * index + min(index, remainder) for index in range(part_count + 1)]
    return [samples[start:stop] for start, stop in pairwise(bounds)]


def _split_samples(directory: Path, shard: Shard) -> list[memoryview]:
    """Return the tar blocks of each sample. Only names and sizes are parsed, which is much faster than `tarfile`."""
    content, offset = (directory / shard.name).read_bytes(), 0
    start_by_key: dict[bytes, int] = {}
    while content[offset]:  # the archive ends with blocks of zeros
        header = content[offset : offset + tarfile.BLOCKSIZE]
        start_by_key.setdefault(header.partition(b".")[0], offset)
        size = int(header[_SIZE_FIELD], 8)
        offset += tarfile.BLOCKSIZE + size + -size % tarfile.BLOCKSIZE
    return [memoryview(content)[start:stop] for start, stop in pairwise([*start_by_key.values(), offset])]


def _write_pending_shard(directory: Path, name: str, split: str, samples: list[memoryview]) -> Shard:
    size = sum(map(len, samples)) + 2 * tarfile.BLOCKSIZE
    content = b"".join([*samples, bytes(2 * tarfile.BLOCKSIZE + -size % tarfile.RECORDSIZE)])
    write_bytes(directory / f"{_PENDING_PREFIX}{name}", content)
    return Shard(name, split, len(samples), len(content), hashlib.sha256(content).hexdigest())
