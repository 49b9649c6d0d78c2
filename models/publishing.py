"""Prepare a model, a processor or a pipeline for the Hub. It is saved anew, so that no unrelated file is uploaded."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

from mugen_story.cards import load_card
from mugen_story.errors import MugenStoryError, check_version, translate_save_errors, wrap_parse_errors
from mugen_story.files import PathLike, write_json
from mugen_story.licenses import (
    NON_COMMERCIAL_LICENSE,
    UNRECORDED_ORIGIN,
    get_license,
    read_model_origins,
    split_origins,
)
from mugen_story.privacy import redact_paths_and_tokens
from mugen_story.uploads import Artifact, Destination, link_file, upload_artifact

from .loading import fetch_model, find_model, load_model, wrap_load_errors
from .media_tokenizer import MediaTokenizer
from .model_card import RUN_FILE_NAME, RUN_FORMAT_VERSION, ResultGroup, write_model_card
from .modeling_utils import MugenModel
from .pipelines.auto_pipeline import get_pipeline_class
from .pipelines.pipeline_utils import BasePipeline
from .processing_mugen import MugenProcessor
from .starters import STARTERS, starter

_PROCESSOR_FILE_NAME = "preprocessor_config.json"
_RELIABILITY_FILE_NAME = "reliability.json"
_ADAPTER_FILE_NAMES = ("adapter/adapter_config.json", "adapter/adapter_model.safetensors")
_INDEX_FILE_NAMES = ("model_index.json", "config.json")
# Files of a repository's previous version that an upload deletes unless it replaces them.
_DELETE_PATTERNS = (
    RUN_FILE_NAME,
    _RELIABILITY_FILE_NAME,
    *_ADAPTER_FILE_NAMES,
    *_INDEX_FILE_NAMES,
    "generation_config.json",
    "model.safetensors*",
    "model-*.safetensors",
)
_TOKEN_FLAGS = ("--hub_token", "--hub-token")
ModelOrPipeline = MugenModel | BasePipeline


def push_to_hub(
    subject: ModelOrPipeline | MugenProcessor, repo_id: str, tags: str | Sequence[str] | None = None, **options: Any
) -> str:
    """Upload to a model repository. As in the Hugging Face libraries, an existing repository gets a new commit.

    The remote code in every checkpoint imports this function by name, so it must not move.

    Args:
        subject: The model, pipeline or processor.
        repo_id: The Hub id.
        tags: Further tags for the card.
        **options: The fields of `Destination`. Other options are passed to a model's or pipeline's `save_pretrained`.

    Returns:
        The URL of the upload, or `repo_id` if nothing was uploaded.
    """
    upload_options = {field.name: options.pop(field.name) for field in fields(Destination) if field.name in options}
    upload_options.setdefault("overwrite", True)
    destination = Destination(repo_id, **upload_options)
    if isinstance(subject, MugenProcessor):
        artifact = Artifact("model", lambda directory, _: subject.save_pretrained(directory))
    else:
        source_directory = _find_source_directory(subject, destination)
        artifact = _create_artifact(
            subject,
            source_directory,
            is_unchanged=source_directory is not None and _has_same_weights(source_directory, subject),
            tags=[tags] if isinstance(tags, str) else tags or (),
            **options,
        )
    return upload_artifact(artifact, destination).url or repo_id


def create_model_artifact(
    path: PathLike, load_results: Callable[[ModelOrPipeline], Sequence[ResultGroup]] = lambda _: ()
) -> Artifact:
    """Load a saved model or pipeline for `upload_artifact`.

    Args:
        path: A local directory, a Hub id or a starter's name. A local directory takes precedence over a starter.
        load_results: Returns the loaded model's evaluation results for the card, one list per report.

    Returns:
        An artifact that writes the weights, the code, the card and the run record.
    """
    if path in STARTERS and not Path(path).exists():
        path = starter(str(path))
    directory = fetch_model(path)
    if not directory.is_dir():
        raise MugenStoryError(
            f"The directory {path} does not exist. Pass a model directory or a starter: {', '.join(STARTERS)}."
        )
    subject = _load_model_or_pipeline(directory)
    return _create_artifact(subject, directory, is_unchanged=True, result_groups=load_results(subject))


def collect_origins(subject: ModelOrPipeline) -> set[str]:
    """Collect the art packs and data sources that determine a license.

    Args:
        subject: A model, or a pipeline of several.

    Returns:
        The origins of all its weights, from the configs and from the directories that the models were loaded from.
    """
    origins: set[str] = set()
    for model in _get_models(subject).values():
        origins.update(model.config.origins)
        if model.config.art:
            origins.add(model.config.art)
        if model.name_or_path:
            with wrap_load_errors(model.name_or_path):
                origins |= read_model_origins(Path(model.name_or_path))
    return split_origins(origins)


def _create_artifact(
    subject: ModelOrPipeline,
    source_directory: Path | None,
    *,
    is_unchanged: bool,
    result_groups: Sequence[ResultGroup] = (),
    tags: Sequence[str] = (),
    **save_options: Any,
) -> Artifact:
    """The card, the run record and the scores in `source_directory` are included only if the weights `is_unchanged`."""
    model = subject.generator if isinstance(subject, BasePipeline) else subject
    origins = collect_origins(subject)
    if source_directory:
        origins |= read_model_origins(source_directory)
    run, previous_card = None, None
    if source_directory and is_unchanged:
        run, previous_card = _read_redacted_run(source_directory), load_card(source_directory)
    # A user's script can train a model on other data without updating its origins. Only a run or a card confirms them.
    has_provenance = run or (previous_card and previous_card.data.get("license"))
    if not has_provenance and get_license(origins) != NON_COMMERCIAL_LICENSE:
        origins.add(UNRECORDED_ORIGIN)

    def write_files(directory: Path, repo_id: str) -> None:
        model.config.origins = sorted(origins)
        with translate_save_errors():
            subject.save_pretrained(directory, **save_options)
        if isinstance(subject, MediaTokenizer):
            MugenProcessor.from_model_config(subject.config).save_pretrained(directory)
        if source_directory and (source_directory / _PROCESSOR_FILE_NAME).is_file():
            with wrap_load_errors(source_directory):
                processor = MugenProcessor.from_pretrained(str(source_directory))
            processor.save_pretrained(directory)
        for name in (_RELIABILITY_FILE_NAME, *_ADAPTER_FILE_NAMES):
            if source_directory and is_unchanged and (source_directory / name).is_file():
                link_file(source_directory / name, directory / name)
        with wrap_load_errors(source_directory or repo_id):
            write_model_card(
                directory,
                model,
                origins,
                run,
                repo_id=repo_id,
                previous_card=previous_card,
                result_groups=result_groups,
                tags=tags,
            )
        if run:
            write_json(directory / RUN_FILE_NAME, run)

    return Artifact("model", write_files, _DELETE_PATTERNS, _INDEX_FILE_NAMES)


def _read_redacted_run(directory: Path) -> dict[str, Any] | None:
    """Return the record of a finished run without local paths and Hub tokens, or None."""
    path = directory / RUN_FILE_NAME
    if not path.is_file():
        return None
    with wrap_parse_errors(f"{path} is corrupted. Restore it, or delete it to publish without it."):
        run = json.loads(path.read_bytes())
        check_version(path, run.get("version", 1), RUN_FORMAT_VERSION)
        settings = run["settings"]
        settings["flags"] = [
            flag
            for previous_flag, flag in zip(["", *settings["flags"]], settings["flags"])
            if previous_flag not in _TOKEN_FLAGS and not flag.startswith(_TOKEN_FLAGS)
        ]
        settings["recipe"]["training"].pop("hub_token", None)
        return run | {"settings": redact_paths_and_tokens(settings)} if run["finished"] else None


def _load_model_or_pipeline(directory: Path) -> ModelOrPipeline:
    if (directory / BasePipeline.config_name).is_file():
        return get_pipeline_class(directory).from_pretrained(directory)
    return load_model(directory, MugenModel, "mugen-story model")


def _get_models(subject: ModelOrPipeline) -> dict[str, MugenModel]:
    components = subject.components if isinstance(subject, BasePipeline) else {"": subject}
    return {name: component for name, component in components.items() if isinstance(component, MugenModel)}


def _find_source_directory(subject: ModelOrPipeline, destination: Destination) -> Path | None:
    """Return the directory that `subject` was loaded from, if it is still available."""
    if isinstance(subject, BasePipeline):
        generator_path = Path(subject.generator.name_or_path)
        has_index = generator_path.name and generator_path.with_name(subject.config_name).is_file()
        return generator_path.parent if has_index else None
    with suppress(MugenStoryError):
        if subject.name_or_path:
            return find_model(subject.name_or_path, "config.json", "model", token=destination.token)
    return None


def _has_same_weights(directory: Path, subject: ModelOrPipeline) -> bool:
    def compute_fingerprints(candidate: ModelOrPipeline) -> dict[str, str]:
        return {name: model.compute_fingerprint() for name, model in _get_models(candidate).items()}

    with suppress(MugenStoryError):
        return compute_fingerprints(_load_model_or_pipeline(directory)) == compute_fingerprints(subject)
    return False
