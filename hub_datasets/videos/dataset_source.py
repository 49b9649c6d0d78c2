"""Listing the rows of a `datasets` dataset that has a video column."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import datasets
from huggingface_hub.constants import HF_HUB_CACHE

from mugen_story.errors import MugenStoryError

from .locations import DatasetLocation, Location, PathLocation
from .rows import SkippedFile, VideoColumns, VideoRow, create_row, find_split, parse_texts

SAVED_DATASET_FILES = ("dataset_dict.json", "state.json")


def load_source_dataset(source: str, config: str | None) -> Any:
    """Load a `datasets` dataset.

    Args:
        source: A Hub id, the output of `save_to_disk`, or a Parquet file or directory.
        config: The config name, or None for the default.

    Returns:
        A `Dataset` or `DatasetDict`.
    """
    path = Path(source)
    try:
        if any((path / name).is_file() for name in SAVED_DATASET_FILES):
            return datasets.load_from_disk(source)
        if path.is_file():
            return datasets.load_dataset("parquet", data_files=source)
        return datasets.load_dataset(source, config)
    except Exception as error:  # the errors of `datasets` and of the Hub client have no common base
        raise MugenStoryError(
            f"{source} is neither a directory of videos nor a dataset that load_dataset opens "
            f"({type(error).__name__}: {error!s:.300}). Check the path or Hub id, --config, and `hf auth login`."
        ) from None


def iterate_dataset_rows(dataset: Any, columns: VideoColumns, is_remote: bool) -> Iterator[VideoRow | SkippedFile]:
    """List the rows of a `Dataset` or `DatasetDict`, without decoding a video.

    Args:
        dataset: Its video column holds `Video` values, bytes, or paths.
        columns: The names of its columns, or of the keys of its `json` column.
        is_remote: Whether it is from the Hub. Then a path must be in the download cache.

    Yields:
        The rows, and a `SkippedFile` for each unusable row or split.
    """
    if not isinstance(dataset, datasets.Dataset | datasets.DatasetDict):
        raise MugenStoryError(
            f"source is a {type(dataset).__name__}. Pass a path, a Hub id, a Dataset or a DatasetDict."
        )
    splits = dataset if isinstance(dataset, dict) else {str(dataset.split or "train"): dataset}
    for split_name, rows in splits.items():
        if (split := find_split(str(split_name).replace("-", "_").split("_"))) is None and len(splits) > 1:
            yield SkippedFile(str(split_name), "The split's name is none of train, validation and test.")
        else:
            yield from _iterate_split_rows(rows, str(split_name), split, columns, is_remote)


def _iterate_split_rows(
    rows: datasets.Dataset, split_name: str, split: str | None, columns: VideoColumns, is_remote: bool
) -> Iterator[VideoRow | SkippedFile]:
    header = rows.column_names
    names = {role: header[index] for role, index in columns.find_indices(header, "The dataset").items()}
    video_columns = [name for name in header if isinstance(rows.features[name], datasets.Video)]
    if video_columns and "video" not in columns.overrides and names.get("video") not in video_columns:
        names["video"] = video_columns[0]
    if (video_column := names.pop("video", None)) is None:
        raise MugenStoryError(f"The dataset has no video column among {header}. Name it with --video-column.")
    videos = _ArrowColumn(rows.select_columns(video_column).with_format("arrow"))
    metadata = rows.with_format(None).select_columns(sorted({*names.values(), *{"json"}.intersection(header)}))
    for index in range(len(rows)):
        name, row_location = f"{split_name}/{index}", f"Row {index} of the split {split_name}"
        record, value = metadata[index] if metadata.column_names else {}, videos[index].as_py()
        content, path = (value["bytes"], value["path"]) if isinstance(value, dict) else (value, value)
        location: Location
        if isinstance(content, bytes):
            location = DatasetLocation(videos, index)
        elif isinstance(path, str) and (not is_remote or _is_downloaded(Path(path))):
            location, name = PathLocation(path), f"{name}-{Path(path).name}"
        else:
            yield SkippedFile(name, f"The column {video_column} has neither bytes nor the path of a downloaded file.")
            continue
        values = columns.select_fields(record.get("json"), row_location) | {
            role: record[column] for role, column in names.items()
        }
        if isinstance(label := rows.features.get(names.get("text")), datasets.ClassLabel):
            values["text"] = label.int2str(values["text"]) if values["text"] not in (None, -1) else None
        row = create_row(name, location, split, values, row_location)
        is_text_file = names.get("text") == "txt" and values["text"]
        yield row._replace(texts=parse_texts(values["text"].splitlines(), row_location)) if is_text_file else row


class _ArrowColumn:
    """The only column of `rows`, through the index mapping that `select` or `shuffle` may have left."""

    def __init__(self, rows: datasets.Dataset) -> None:
        self.rows = rows

    def __getitem__(self, index: int) -> Any:
        return self.rows[index].column(0)[0]


def _is_downloaded(path: Path) -> bool:
    caches = (HF_HUB_CACHE, datasets.config.HF_DATASETS_CACHE)
    return any(path.resolve().is_relative_to(Path(cache).resolve()) for cache in caches)
