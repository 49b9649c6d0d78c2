"""Preparing a dataset for upload to the Hub: selecting its files, and updating its card."""

import copy
import logging
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from mugen_story.cards import CARD_FILE_NAME, VIEWER_CONFIG_NAME, join_paragraphs, load_card, save_card
from mugen_story.errors import MugenStoryError, wrap_parse_errors
from mugen_story.file_names import METADATA_FILE_NAME, list_paths
from mugen_story.files import PathLike
from mugen_story.licenses import (
    get_credits,
    get_dataset_source,
    read_model_origins,
    resolve_card_license,
    split_origins,
)
from mugen_story.privacy import is_absolute_path
from mugen_story.uploads import Artifact, link_file

from .card import SOURCE_DESCRIPTIONS, create_dataset_card
from .manifest import EXPORT_FILE_NAME, MANIFEST_FILE_NAME, SPLITS, Manifest
from .reader import ShardReader
from .verify import verify_shards

if TYPE_CHECKING:
    from huggingface_hub import RepoCard

logger = logging.getLogger(__name__)

_VIDEO_PATTERN = "videos/*/*.mp4"
_AUXILIARY_PATTERNS = (
    MANIFEST_FILE_NAME,
    "coverage.json",
    _VIDEO_PATTERN,
    *(f"art/*/*.{suffix}" for suffix in ("png", "jpg", "jpeg", "webp", "flac", "wav", "ogg", "mp3")),
    *(f"*_tokenizer/{name}" for name in ("config.json", "checksums.json", "*.safetensors", "*.py")),
)
_FILE_EXPORT_PATTERNS = (
    EXPORT_FILE_NAME,
    *(
        f"{split}/{name}"
        for split in SPLITS
        for name in (METADATA_FILE_NAME, "[0-9]*-[0-9]*.*", "[0-9]*/[0-9]*-[0-9]*.*")
    ),
)
_MEDIA_TYPE_BY_SUFFIX = {"mp4": "video", "wav": "audio", "flac": "audio"}


def create_dataset_artifact(path: PathLike | ShardReader) -> Artifact:
    """Describe the upload of a dataset. Only its shards and the files that match a fixed allowlist are included.

    Args:
        path: A directory of shards or of exported files, the Hub id of a dataset of shards, or an open dataset.

    Returns:
        The artifact. Writing it verifies the shards.
    """
    reader = path if isinstance(path, ShardReader) else None
    previous_id = (reader.hub_id or reader.location) if reader else str(path)
    source = Path(previous_id).expanduser()
    if is_file_export := reader is None and (source / EXPORT_FILE_NAME).is_file():
        manifest = Manifest.parse((source / EXPORT_FILE_NAME).read_bytes(), previous_id)
        if not (source / CARD_FILE_NAME).is_file():
            raise MugenStoryError(f"{path} has no {CARD_FILE_NAME}, which declares its columns. Export it again.")
    else:
        reader = reader or ShardReader.open(path)  # type: ignore[arg-type]
        source, manifest = reader.get_local_directory(), reader.manifest
    origins = split_origins([manifest.art, get_dataset_source(manifest.source, manifest.configs)])

    def write_files(upload_directory: Path, repo_id: str) -> None:
        if not is_file_export:
            verify_shards(ShardReader.open(source))
        if manifest.art == "none" and manifest.kind.startswith("stor"):
            _check_no_absolute_paths(source, manifest)
        patterns = _FILE_EXPORT_PATTERNS if is_file_export else _AUXILIARY_PATTERNS
        files = [source / shard.name for shard in manifest.all_shards]
        files += [file for pattern in patterns for file in source.glob(pattern)]
        for file in files:
            if not file.name.startswith("."):
                link_file(file, upload_directory / file.relative_to(source))
        has_videos = is_file_export or "mp4" in manifest.members or any(upload_directory.glob(_VIDEO_PATTERN))
        if "storybench" in origins and has_videos:
            logger.warning("The dataset holds videos that belong to others. Check their terms before you share it.")
        card = _create_hub_card(source, manifest, origins, previous_id=previous_id, repo_id=repo_id)
        if not is_file_export:
            _add_viewer_config(card)
        save_card(card, upload_directory)

    delete_patterns = ("*.tar", *_AUXILIARY_PATTERNS, *_FILE_EXPORT_PATTERNS)
    index_files = (MANIFEST_FILE_NAME, EXPORT_FILE_NAME, *(f"{split}/{METADATA_FILE_NAME}" for split in SPLITS))
    return Artifact("dataset", write_files, delete_patterns, index_files)


def _check_no_absolute_paths(source: Path, manifest: Manifest) -> None:
    """Version 0.2.0 stored a custom story's `video` and `id` verbatim. Redacting them would change the checksums."""
    for record in _iterate_records(source, manifest):
        for key in ("video", "id"):
            if is_absolute_path(record.get(key, "")):
                raise MugenStoryError(
                    f"A row of {source} has the local path {record[key]} as its {key}. "
                    "Run `data import-storybench` again, which no longer stores local paths."
                )


def _iterate_records(source: Path, manifest: Manifest) -> Iterator[dict[str, Any]]:
    for path in list_paths(source, f"*/{METADATA_FILE_NAME}"):
        with path.open("rb") as file, wrap_parse_errors(f"{path} is corrupted. Export it again."):
            yield from map(orjson.loads, file)
    if manifest.shards:
        reader = ShardReader.open(source)
        yield from (orjson.loads(members["json"]) for shard in manifest.shards for members in reader.read(shard))


def _add_viewer_config(card: "RepoCard") -> None:
    """Copy the default config with `Video` and `Audio` types, which the Hub's dataset viewer plays.

    The default config keeps these columns binary, because `datasets` needs torchcodec to load an `Audio` column.
    """
    entries = {}
    for key in ("configs", "dataset_info"):
        configs = card.data.get(key) if isinstance(card.data.get(key), list) else []
        entries[key] = {entry.get("config_name"): entry for entry in configs}
        if "default" not in entries[key] or VIEWER_CONFIG_NAME in entries[key]:
            return
    config, info = (copy.deepcopy(entries[key]["default"]) | {"config_name": VIEWER_CONFIG_NAME} for key in entries)
    media_features = [feature for feature in info.get("features", ()) if _get_media_type(feature["name"])]
    for feature in media_features:
        feature["dtype"] = {_get_media_type(feature["name"]): {"decode": False}}
    if "mp4" in (feature["name"] for feature in media_features):
        card.data["configs"].append(config)
        card.data["dataset_info"].append(info)


def _get_media_type(column: str) -> str | None:
    return _MEDIA_TYPE_BY_SUFFIX.get(column.rpartition(".")[2])


def _create_hub_card(
    source: Path, manifest: Manifest, origins: set[str], *, previous_id: str, repo_id: str
) -> "RepoCard":
    """Return the card in `source` with the user's edits, updated with the license, credits and `repo_id`."""
    card = load_card(source) if (source / CARD_FILE_NAME).is_file() else create_dataset_card(manifest)
    origins = origins.union(*map(read_model_origins, list_paths(source, "*_tokenizer")))
    card.data["license"] = resolve_card_license(card, origins, is_complete=manifest.kind != "tokens")
    text = re.sub(rf'(\.load_\w+\()(path\b|"{re.escape(previous_id)}")', rf'\1"{repo_id}"', card.text)
    missing_credits = [credit for credit in get_credits(origins, is_story=False) if credit not in text]
    if "storybench" in origins and "Google LLC" not in text:
        missing_credits.insert(0, SOURCE_DESCRIPTIONS["storybench"])
    card.text = join_paragraphs(text, *missing_credits)
    return card
