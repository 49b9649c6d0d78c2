"""The `datasets` classes that the loaders return: a shuffle that resumes exactly, and a safe `push_to_hub`."""

import inspect
from collections.abc import Callable, Collection
from functools import wraps
from typing import Any

import datasets
import numpy as np

from mugen_story.errors import MugenStoryError
from mugen_story.licenses import get_credits, get_license
from mugen_story.privacy import anonymize_path

from .mapping import MapFunction
from .mugen.features import GameView
from .shards.card import SOURCE_DESCRIPTIONS

_MEDIA_WRITER_BATCH_SIZE = 100  # 1,000 videos of the default size would take 6 GB
_COLUMN_TRANSFORMS = (
    *("map", "filter", "shard", "with_format", "cast", "cast_column", "add_column", "select_columns"),
    *("remove_columns", "rename_column", "rename_columns"),
)


class _PublishingMixin:
    features: Any
    info: datasets.DatasetInfo
    with_format: Callable[..., Any]

    def push_to_hub(self, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        """Upload rows without media columns, with their license. A new repository is private unless `private=False`.

        Args:
            repo_id: The dataset repository.
            *args, **kwargs: As for `datasets.Dataset.push_to_hub`.

        Returns:
            The commit of the rows.

        Raises:
            MugenStoryError: If a column is rendered or decoded on access, because other programs could not read it.
        """
        from huggingface_hub import DatasetCard, HfApi, hf_hub_download

        self._check_publishable()
        rows = self.with_format(None).map(_anonymize_names, features=self.features)
        push_rows = super(_PublishingMixin, rows).push_to_hub  # type: ignore[misc]
        options = inspect.signature(push_rows).bind(repo_id, *args, **kwargs).arguments
        if options.get("num_shards") is None:  # a stream would default to one file for each possible reader
            options["max_shard_size"] = options.get("max_shard_size") or datasets.config.MAX_SHARD_SIZE
        commit = push_rows(**options | {"private": options.get("private") is not False})
        if commit is not None:  # an upload to a bucket has no commit or card
            repo_id, revision = commit.repo_url.repo_id, commit.pr_revision or options.get("revision")
            target: dict[str, Any] = {"repo_type": "dataset", "revision": revision, "token": options.get("token")}
            card = DatasetCard.load(hf_hub_download(repo_id, "README.md", **target))
            card.data.license = card.data.license or self.info.license or None
            if self.info.description not in card.text:
                card.text += f"\n{self.info.description}\n"
            HfApi().upload_file(path_or_fileobj=str(card).encode(), path_in_repo="README.md", repo_id=repo_id, **target)
        return commit

    def _push_parquet_shards_to_hub(self, *args: Any, **kwargs: Any) -> Any:
        """`DatasetDict.push_to_hub` calls this instead of `push_to_hub`."""
        self._check_publishable()
        return super()._push_parquet_shards_to_hub(*args, **kwargs)  # type: ignore[misc]

    def _check_publishable(self) -> None:
        if columns := _get_views(self.features):
            raise MugenStoryError(
                f"push_to_hub cannot upload the columns {', '.join(columns)}, which only this package decodes. "
                "Publish the dataset's directory with `mugen-story publish dataset`, or call remove_columns first."
            )


class RowDataset(_PublishingMixin, datasets.Dataset):
    """An indexed split."""

    def map(self, *args: Any, **kwargs: Any) -> Any:
        """Apply a function. A media column that it reads but does not return keeps its compact stored value.

        Args:
            *args, **kwargs: As for `datasets.Dataset.map`.

        Returns:
            The mapped rows.
        """
        options = inspect.signature(super().map).bind(*args, **kwargs).arguments
        function, views = options.get("function"), _get_views(options.get("features") or self.features)
        if function and not inspect.iscoroutinefunction(function):
            options["function"] = MapFunction(function, views, options.get("batched", False))
        if views:
            options.setdefault("writer_batch_size", _MEDIA_WRITER_BATCH_SIZE)
        return super().map(**options)


class RowDatasetDict(datasets.DatasetDict):
    """The result of `RowDataset.train_test_split`."""

    def push_to_hub(self, repo_id: str, *args: Any, **kwargs: Any) -> Any:
        """Upload each split with `RowDataset.push_to_hub`, and return the last commit."""
        return [rows.push_to_hub(repo_id, *args, split=name, **kwargs) for name, rows in self.items()][-1]


class RowStream(_PublishingMixin, datasets.IterableDataset):
    """A streamed split."""

    def remove_columns(self, column_names: str | list[str]) -> Any:
        """Remove columns. Given the string "video", `datasets` would also remove the feature of its substring "id"."""
        return super().remove_columns([column_names] if isinstance(column_names, str) else column_names)

    def shuffle(
        self,
        seed: int | None = None,
        generator: np.random.Generator | None = None,
        buffer_size: int = 1000,
        max_buffer_input_shards: int = 10,
    ) -> "RowStream":
        """Shuffle in the row source, so that `load_state_dict` resumes without losing or repeating a row.

        Args:
            seed, generator, buffer_size, max_buffer_input_shards: As for `datasets.IterableDataset.shuffle`. The last
                two apply only after `take` or `skip`, which fix the order of the source and so require a buffer.

        Returns:
            The shuffled stream.
        """
        try:
            self._ex_iterable.shuffle_data_sources(np.random.default_rng(0))
            buffer_size = max_buffer_input_shards = 1
        except datasets.iterable_dataset.DataSourcesShufflingDisallowed:
            pass
        return _set_row_class(super().shuffle(seed, generator, buffer_size, max_buffer_input_shards))


def create_rows(dataset: Any, views: dict[str, GameView], origins: Collection[str], is_story: bool) -> Any:
    """Finish the result of a loader.

    Args:
        dataset: A `datasets.Dataset` or `datasets.IterableDataset` whose media columns are binary.
        views: The feature that decodes each of those columns, by column name.
        origins: The names of the art and the source, which determine the license.
        is_story: Whether the rows are stories.

    Returns:
        A `RowDataset` or `RowStream` whose media columns decode on access.
    """
    for name, view in views.items():
        dataset = dataset.cast_column(name, view)
    dataset.info.license = get_license(origins)
    attribution = [SOURCE_DESCRIPTIONS["storybench"]] if "storybench" in origins else []
    dataset.info.description = "\n\n".join([*attribution, *get_credits(origins, is_story)])
    return _set_row_class(dataset)


def _anonymize_names(row: Any) -> dict[str, str]:
    """Release 0.2.0 stored the absolute paths of a custom story file in these columns."""
    return {name: anonymize_path(row[name]) for name in ("id", "video_name") if isinstance(row.get(name), str)}


def _get_views(features: datasets.Features | None) -> dict[str, GameView]:
    return {name: feature for name, feature in (features or {}).items() if isinstance(feature, GameView)}


def _set_row_class(result: Any) -> Any:
    result.__class__ = _ROW_CLASSES.get(type(result), type(result))
    return result


def _preserve_row_class(transform: Callable[..., Any]) -> Callable[..., Any]:
    """Wrap a method of `datasets`, which constructs its result with the base class."""

    @wraps(transform)
    def apply_transform(self: Any, *args: Any, **kwargs: Any) -> Any:
        return _set_row_class(transform(self, *args, **kwargs))

    return apply_transform


_ROW_CLASSES = {datasets.Dataset: RowDataset, datasets.DatasetDict: RowDatasetDict, datasets.IterableDataset: RowStream}
for _base_class, _names in (
    (datasets.Dataset, (*_COLUMN_TRANSFORMS, "select", "shuffle", "sort", "flatten_indices", "train_test_split")),
    (datasets.DatasetDict, (*filter(vars(datasets.DatasetDict).get, _COLUMN_TRANSFORMS), "shuffle", "sort")),
    (datasets.IterableDataset, (*_COLUMN_TRANSFORMS, "take", "skip", "repeat")),
):
    for _name in _names:
        _row_class = _ROW_CLASSES[_base_class]
        setattr(_row_class, _name, _preserve_row_class(getattr(_row_class, _name)))
