"""Merge a saved peft adapter into a model."""

import copy
from pathlib import Path
from typing import TypeVar

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.licenses import read_model_origins

from .loading import fetch_model, load_model
from .modeling_utils import MugenModel

ADAPTER_DIRECTORY_NAME = "adapter"
_ADAPTER_FILE_NAMES = ("adapter_config.json", "adapter_model.safetensors")  # peft would unpickle adapter_model.bin
Model = TypeVar("Model", bound=MugenModel)


def has_adapter_layers(model: MugenModel) -> bool:
    """Detect an adapter that is not merged.

    Args:
        model: A model or a `PeftModel`.

    Returns:
        Whether peft has wrapped any of its modules.
    """
    return any(hasattr(module, "base_layer") for module in model.modules())


def merge_adapter(model: Model, path: PathLike, **hub_options: object) -> Model:
    """Merge an adapter into a copy of a generator.

    Args:
        model: The base model, which is not modified.
        path: A local directory or a Hub id: the output of `train --lora`, one of its checkpoints, or the output of
            peft's `save_pretrained`.
        **hub_options: Arguments of `snapshot_download`.

    Returns:
        The merged model, in eval mode, with the device and the dtype of `model`.

    Raises:
        MugenStoryError: If the adapter is missing, does not fit `model`, or is already merged into it.
    """
    from peft import PeftConfig, PeftModel  # importing peft is slow, and most programs do not need it

    adapter_directory = _find_adapter_directory(path, fetch_model(path, **hub_options))
    origins = set(model.config.origins)
    merged_directory = adapter_directory.absolute().with_name("generator")
    if adapter_directory.name == ADAPTER_DIRECTORY_NAME and merged_directory.is_dir():
        if load_model(merged_directory, MugenModel, "generator").compute_fingerprint() == model.compute_fingerprint():
            raise MugenStoryError(
                f"The adapter in {path} is already merged into this generator. Load it into its base model instead."
            )
        origins |= read_model_origins(merged_directory)  # the adapter's training data determines the license too
    try:
        peft_model = PeftModel(copy.deepcopy(model), PeftConfig.from_pretrained(str(adapter_directory)))
        result = peft_model.load_adapter(str(adapter_directory), "default", torch_device="cpu")
        if mismatched_keys := [*result.missing_keys, *result.unexpected_keys]:  # peft would not raise
            raise ValueError(f"only one of the adapter and the model has {min(mismatched_keys)}")
        merged_model = peft_model.merge_and_unload(safe_merge=True)
    except Exception as error:  # the errors of peft, torch and safetensors have no common base class
        reason = " ".join(str(error).split())[:300]
        raise MugenStoryError(
            f"The adapter in {path} cannot be loaded into this {type(model).__name__} ({reason}). "
            "Check its files, and use the base model that it was trained on."
        ) from error
    merged_model.config.origins = sorted(origins)
    return merged_model.requires_grad_().eval()


def _find_adapter_directory(path: PathLike, directory: Path) -> Path:
    for candidate in (directory / ADAPTER_DIRECTORY_NAME, directory):
        if all((candidate / name).is_file() for name in _ADAPTER_FILE_NAMES):
            return candidate
    raise MugenStoryError(
        f"{path} is not an adapter: it lacks {' or '.join(_ADAPTER_FILE_NAMES)}. "
        "Pass the output of `train --lora` or of peft's `save_pretrained`."
    )
