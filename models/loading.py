"""Locate, verify and load saved models, from a local directory or the Hugging Face Hub."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import torch
from huggingface_hub import snapshot_download
from huggingface_hub.errors import StrictDataclassError
from safetensors import safe_open
from transformers import AutoConfig, AutoModel

from mugen_story.errors import MugenStoryError, check_version
from mugen_story.files import PathLike, is_hub_id

from .configuration_utils import FORMAT_VERSION
from .modeling_utils import CHECKSUMS_FILE_NAME, compute_checksum, list_weight_files

Model = TypeVar("Model")


def fetch_model(path: PathLike, **hub_options: Any) -> Path:
    """Resolve a model to a local path. A Hub repository is downloaded, without training checkpoints and samples.

    Args:
        path: A local path, or a Hub id. An existing local path takes precedence.
        **hub_options: Arguments of `snapshot_download`.

    Returns:
        The local path, which is not guaranteed to exist.
    """
    directory = Path(path).expanduser()
    if directory.exists() or not is_hub_id(path):
        return directory
    try:
        snapshot = snapshot_download(str(path), ignore_patterns=["checkpoint-*", "best-*", "samples/*"], **hub_options)
    except Exception as error:  # the Hub client's errors have no common base class
        raise MugenStoryError(
            f"{path} is not a local directory, and downloading it from the Hub failed ({type(error).__name__}). "
            "Check the name, the connection, and `hf auth login`."
        ) from None
    return Path(snapshot)


def find_model(path: PathLike, marker_file_name: str, description: str, **hub_options: Any) -> Path:
    """Resolve a model with `fetch_model`, and check that the directory contains one.

    Args:
        path: A local directory or a Hub id.
        marker_file_name: The file that must exist, such as `"config.json"`.
        description: The expected content, for the error message, such as `"video tokenizer"`.
        **hub_options: Arguments of `snapshot_download`.

    Returns:
        The local directory.
    """
    directory = fetch_model(path, **hub_options)
    if not (directory / marker_file_name).is_file():
        raise MugenStoryError(
            f"{path} is not a {description}: it has no {marker_file_name}. "
            "Pass the output directory of a finished `train` command."
        )
    return directory


@contextmanager
def wrap_load_errors(path: PathLike) -> Iterator[None]:
    """Convert any exception in the `with` block to a one-line `MugenStoryError`.

    Args:
        path: The model that the block loads, for the error message.
    """
    try:
        yield
    except MugenStoryError:
        raise
    except Exception as error:  # the libraries' errors have no common base class, and tokenizers raises `Exception`
        cause = error.__cause__ if isinstance(error, StrictDataclassError) else error
        reason = " ".join(str(cause).split())[:300]
        raise MugenStoryError(f"The model in {path} cannot be loaded ({reason}). Copy or train it again.") from error


def require_files(directory: Path, *names: str) -> None:
    """Check that files exist, because some loaders would substitute defaults or search the Hub for a missing one.

    Args:
        directory: The model directory.
        *names: Paths relative to `directory`.

    Raises:
        FileNotFoundError: If a file is missing. The message is written to be quoted by `wrap_load_errors`.
    """
    for name in names:
        if not (directory / name).is_file():
            raise FileNotFoundError(f"it has no {name}")


def load_model(path: PathLike, model_class: type[Model], description: str, *, dtype: Any = "auto") -> Model:
    """Load a model after verifying its format version, class, weight shapes and checksums. Remote code is never run.

    Args:
        path: A local directory or a Hub id.
        model_class: The class that the model must be an instance of.
        description: The expected model, for error messages, such as `"video tokenizer"`.
        dtype: The dtype of the weights. `"auto"` keeps the saved one.

    Returns:
        The model, in eval mode on the CPU.

    Raises:
        MugenStoryError: If the model is missing, corrupted or of another class.
    """
    directory = find_model(path, "config.json", description)
    with wrap_load_errors(path):
        # Check the version first: a newer config may have fields or a model type that this release cannot parse.
        format_version = json.loads((directory / "config.json").read_bytes()).get("format_version", 1)
        check_version(path, format_version, FORMAT_VERSION)
        config = AutoConfig.from_pretrained(directory, trust_remote_code=False)
        with torch.device("meta"):
            meta_model = AutoModel.from_config(config, trust_remote_code=False)
        if not isinstance(meta_model, model_class):
            raise MugenStoryError(f"{path} holds a {type(meta_model).__name__}. Pass a {description}.")
        _check_shapes(directory, meta_model)
        _check_checksums(directory)
        if (directory / "generation_config.json").is_file():  # `from_pretrained` replaces a corrupted one with defaults
            json.loads((directory / "generation_config.json").read_bytes())
        model, loading_info = AutoModel.from_pretrained(
            directory, dtype=dtype, trust_remote_code=False, output_loading_info=True
        )
        if loading_info["missing_keys"]:  # transformers initializes these randomly
            raise ValueError(f"it lacks the weights {min(loading_info['missing_keys'])}")
    return model


def _check_shapes(directory: Path, meta_model: Any) -> None:
    """transformers allocates the config's shapes before it compares them, and ignores unexpected weights."""
    expected = {name: list(weight.shape) for name, weight in meta_model.state_dict().items()}
    stored: dict[str, list[int]] = {}
    ignored_patterns = meta_model._keys_to_ignore_on_load_unexpected or ()
    for path in list_weight_files(directory) or [directory / "model.safetensors"]:
        with safe_open(path, "pt") as weights:
            for name in weights.keys():  # noqa: SIM118
                if not any(re.search(pattern, name) for pattern in ignored_patterns):
                    stored[name] = weights.get_slice(name).get_shape()
    # Compare without the names, because transformers renames some weights when it saves them.
    if sorted(expected.values()) != sorted(stored.values()):
        name = min(name for name in expected | stored if expected.get(name) != stored.get(name))
        raise ValueError(
            f"{name} is {expected.get(name, 'absent')} by its config, and {stored.get(name, 'absent')} in its weights"
        )


def _check_checksums(directory: Path) -> None:
    checksums_path = directory / CHECKSUMS_FILE_NAME
    checksums = json.loads(checksums_path.read_bytes()) if checksums_path.is_file() else {}
    for path in list_weight_files(directory):
        if path.name in checksums and compute_checksum(path) != checksums[path.name]:
            raise MugenStoryError(
                f"{path} has changed since it was saved. Copy it again or, if the change is intended, delete its "
                f"{CHECKSUMS_FILE_NAME}."
            )
