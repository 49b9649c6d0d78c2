"""Locating StoryBench's annotation files in a directory, a zip file or the upstream repository."""

import csv
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from mugen_story.downloads import read_pinned_file
from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.file_names import is_macos_metadata, list_paths
from mugen_story.hub_datasets.archives import open_member, open_zip
from mugen_story.hub_datasets.json_records import read_records
from mugen_story.limits import check_file
from mugen_story.progress import create_progress_bar

from .records import TASKS

UPSTREAM_URL = "https://raw.githubusercontent.com/google/storybench/e67b803d69d6d9e650b4d73560f0db7c082b7381"
UPSTREAM_CHECKSUMS_PATH = Path(__file__).with_name("upstream.tsv")
_SPLIT_NAMES = {
    "train": "train",
    "val": "validation",
    "valid": "validation",
    "validation": "validation",
    "test": "test",
}
_FILE_NAME_PATTERN = re.compile(
    rf"(?P<dataset>\w{{1,60}}?)(_dense|_sparse)?-(?P<split>{'|'.join(_SPLIT_NAMES)})"
    r"(?P<pipeline>[._]pipeline)?(\+traces)?",
    re.ASCII,
)


@dataclass(frozen=True)
class AnnotationFile:
    """An annotation file on disk or in a zip file.

    Args:
        path: The file, or the zip file that contains it.
        member: The file's name within the zip file at `path`.
    """

    path: Path
    member: str | None = None

    def __str__(self) -> str:
        return f"{self.member} in {self.path}" if self.member else str(self.path)

    @property
    def name(self) -> PurePosixPath:
        """The member name or absolute path, in lower case."""
        return PurePosixPath((self.member or self.path.absolute().as_posix()).lower())

    @property
    def task(self) -> str | None:
        """The task that the file is named after, or None."""
        return self.name.stem if self.name.stem in TASKS else None

    @property
    def dataset_split(self) -> tuple[str, str] | None:
        """The `(dataset, split)` of a file that follows the official naming, such as `oops-valid.json`, or None."""
        match = _FILE_NAME_PATTERN.fullmatch(self.name.parent.name if self.task else self.name.stem)
        if not match or self.name.suffix != ".json":
            return None
        split = _SPLIT_NAMES[match["split"]]
        # Held-out stories that the pipeline timed are a separate dataset from the human annotations of that split.
        suffix = "_pipeline" if match["pipeline"] and split != "train" else ""
        return match["dataset"] + suffix, split

    def iterate_records(self) -> Iterator[Any]:
        """Yield the JSON records incrementally, because files with mouse traces are too large to load."""
        check_file(self.path, "a file of JSON or JSON Lines")
        if self.member:
            with open_zip(self.path) as archive, open_member(archive, self.member) as file:
                yield from read_records(file, str(self))
        else:
            with self.path.open("rb") as file:
                yield from read_records(file, str(self))


def normalize_split_name(name: Any) -> str:
    """Convert a split name or its abbreviation to the canonical name.

    Args:
        name: A name such as "val" or "Train".

    Returns:
        "train", "validation" or "test".
    """
    alias = str(name).strip().lower()[:60]
    check_choice("split", alias, _SPLIT_NAMES)
    return _SPLIT_NAMES[alias]


def find_annotation_files(location: str | Path) -> list[AnnotationFile]:
    """List the annotation files of one input.

    Args:
        location: A file, a directory, a zip file, or "upstream" to download the official files.

    Returns:
        The file itself, or the contained files that follow the official naming. A `+traces` file is omitted if its
        version without traces exists.
    """
    path = download_upstream() if location == "upstream" else Path(location).expanduser()
    if path.is_dir():
        sources = [AnnotationFile(file) for file in list_paths(path, "**/*.[jJ][sS][oO][nN]")]
    elif not path.is_file():
        raise MugenStoryError(
            f"There is no file or directory {path}. Pass StoryBench's data, `upstream`, or a CSV file."
        )
    elif path.suffix.lower() != ".zip":
        return [AnnotationFile(path)]
    else:
        with open_zip(path) as archive:
            sources = [
                AnnotationFile(path, member) for member in sorted(archive.namelist()) if not is_macos_metadata(member)
            ]
    names = {str(source.name) for source in sources}
    sources = [
        source
        for source in sources
        if source.dataset_split
        and not ("+traces" in source.name.name and str(source.name).replace("+traces", "") in names)
    ]
    if not sources:
        raise MugenStoryError(
            f"{path} has no file named like oops-valid/story_gen.json or oops-valid.json. "
            "Pass StoryBench's repository, its data/tasks directory, or a CSV file of custom stories."
        )
    return sources


def download_upstream() -> Path:
    """Download the official files at a pinned commit, and verify their checksums.

    Returns:
        The cache directory that holds them.
    """
    from huggingface_hub import cached_assets_path

    directory = cached_assets_path("mugen-story", "storybench")
    with UPSTREAM_CHECKSUMS_PATH.open() as file:
        rows = list(csv.DictReader(file, delimiter="\t"))
    instructions = "Clone https://github.com/google/storybench, and pass its directory instead of `upstream`."
    for row in create_progress_bar("Downloading", len(rows), "file", rows):
        url, local_path = f"{UPSTREAM_URL}/{row['path']}", directory / row["path"]
        read_pinned_file(url, local_path, row["checksum"], f"StoryBench's {local_path}", instructions)
    return directory
