"""Licenses and credits of datasets and models. Both follow from their origins: the art packs and data sources used."""

import json
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from mugen_story.cards import load_card

if TYPE_CHECKING:
    from huggingface_hub import RepoCard

NON_COMMERCIAL_LICENSE = "cc-by-nc-4.0"
STORYBENCH_CREDIT = "The tasks are those of StoryBench, by Bugliarello and others (https://arxiv.org/abs/2308.11606)."
TERMS_OF_USE = (
    "Terms of use: the data is meant for research. StoryBench's authors rule out deepfakes, disinformation, harm, "
    "military use and surveillance. The videos may show identifiable people."
)
MUGEN_CREDIT = (
    "MUGEN is by Hayes, Zhang, Yin, Pang, Sheng, Yang, Ge, Hu and Parikh (https://arxiv.org/abs/2204.08058), "
    "and extends OpenAI's CoinRun."
)
# In order of decreasing restrictiveness.
_LICENSE_BY_ORIGIN = {
    "official": NON_COMMERCIAL_LICENSE,
    "release": NON_COMMERCIAL_LICENSE,
    "own": "other",
    "custom": "other",
    "pretrained": "other",
    "unrecorded": "other",
    "storybench": "cc-by-4.0",
}
UNRECORDED_ORIGIN = "unrecorded"
MIXED_SOURCE = "storybench+own"
_PERMISSIVE_LICENSE = "apache-2.0"
_PERMISSIVE_ORIGINS = {"builtin", "engine"}
_REAL_VIDEO_ORIGINS = {"none", "storybench", "own"}
_STORYBENCH_DATASETS = {"didemo", "oops", "uvo"}


def get_license(origins: Collection[str]) -> str:
    """Return the most restrictive license that any origin requires.

    Args:
        origins: Names of art packs and data sources, such as "official" or "storybench".

    Returns:
        A license identifier of the Hub. It is "other" if `origins` is empty or contains an unknown name.
    """
    restricted_origins = split_origins(origins) - _PERMISSIVE_ORIGINS
    if origins and not restricted_origins:
        return _PERMISSIVE_LICENSE
    if "storybench" in restricted_origins:  # the source of the real videos that the art pack "none" denotes
        restricted_origins.discard("none")
    licenses = [_LICENSE_BY_ORIGIN.get(origin, "other") for origin in restricted_origins]
    return min(licenses, key=list(_LICENSE_BY_ORIGIN.values()).index, default="other")


def split_origins(origins: Iterable[str]) -> set[str]:
    """Split the source of a mixed import, such as "storybench+own", into its origins.

    Args:
        origins: Names of art packs and data sources.

    Returns:
        The individual names.
    """
    return {name for origin in origins for name in origin.split("+")}


def get_dataset_source(source: str, configs: Iterable[str]) -> str:
    """Correct the source of a mixed import that version 0.2.0 stored as "own".

    Args:
        source: The `source` of a dataset's manifest.
        configs: Its config names.

    Returns:
        `MIXED_SOURCE` if the source is "own" and a config is one of StoryBench's. Otherwise `source`.
    """
    dataset_names = {config.partition("-")[0].removesuffix("_pipeline") for config in configs}
    return MIXED_SOURCE if source == "own" and dataset_names & _STORYBENCH_DATASETS else source


def resolve_card_license(card: "RepoCard", origins: Collection[str], is_complete: bool) -> str:
    """Choose the license to publish. The author may declare another, but cannot remove non-commercial terms.

    Args:
        card: The existing card.
        origins: As in `get_license`.
        is_complete: Whether `card` was generated from all `origins`, so that a differing license is the author's
            edit. If False, a license that `get_license` can return is replaced when `origins` require a stricter one.

    Returns:
        A license identifier of the Hub.
    """
    required, declared = get_license(origins), card.data.get("license")
    if not isinstance(declared, str) or (required == NON_COMMERCIAL_LICENSE and not declared.startswith("cc-by-nc")):
        return required
    generated_licenses = [*_LICENSE_BY_ORIGIN.values(), _PERMISSIVE_LICENSE]
    if declared in generated_licenses and not is_complete:
        return min(required, declared, key=generated_licenses.index)
    return declared


def get_credits(origins: Collection[str], is_story: bool) -> list[str]:
    """Return the credits and terms of use that end a card.

    Args:
        origins: As in `get_license`.
        is_story: Whether the card describes a story dataset or a story model.

    Returns:
        Markdown paragraphs.
    """
    origins = split_origins(origins)
    has_real_video = not _REAL_VIDEO_ORIGINS.isdisjoint(origins)
    has_game_data = not has_real_video or bool(origins - _REAL_VIDEO_ORIGINS - {"pretrained", UNRECORDED_ORIGIN})
    paragraphs = [STORYBENCH_CREDIT] if is_story else []
    if has_real_video and (is_story or "storybench" in origins):
        paragraphs.append(TERMS_OF_USE)
    if has_game_data:
        is_restricted = get_license(origins) == NON_COMMERCIAL_LICENSE
        restriction = " Their art and data are for non-commercial use only." if is_restricted else ""
        paragraphs.append(MUGEN_CREDIT + restriction)
    return paragraphs


def read_model_origins(directory: Path) -> set[str]:
    """Read the origins of a saved model. If its config has none, infer them from its art, card and `run.json`.

    Args:
        directory: A model directory.

    Returns:
        The origins, or an empty set if there is no `config.json`.
    """
    if not (directory / "config.json").is_file():
        return set()
    config = json.loads((directory / "config.json").read_bytes())
    if config.get("origins"):
        return split_origins(config["origins"])
    if directory.name == "generator" and directory.with_name("model_index.json").is_file():
        directory = directory.parent  # the card and run.json belong to the pipeline
    origins = {config.get("art") or UNRECORDED_ORIGIN}
    declared_license = load_card(directory).data.get("license")
    if "none" in origins:
        origins.add("storybench" if declared_license == _LICENSE_BY_ORIGIN["storybench"] else "own")
    elif declared_license == NON_COMMERCIAL_LICENSE and "official" not in origins:
        origins.add("release")
    elif declared_license is None and "official" not in origins:  # an art pack does not identify the data source
        origins.add(UNRECORDED_ORIGIN)
    return origins | _read_additional_origins(directory / "run.json")


def _read_additional_origins(run_file: Path) -> set[str]:
    """Return the origins of the datasets in the recipe's `data.also`. A missing dataset gives "unrecorded"."""
    if not run_file.is_file():
        return set()
    paths = json.loads(run_file.read_bytes())["settings"]["recipe"]["data"].get("also") or []
    origins = set()
    for path in [paths] if isinstance(paths, str) else paths:
        manifest_path = Path(path, "manifest.json")
        manifest = json.loads(manifest_path.read_bytes()) if manifest_path.is_file() else {}
        origins |= split_origins(manifest.get(key, UNRECORDED_ORIGIN) for key in ("art", "source"))
    return origins
