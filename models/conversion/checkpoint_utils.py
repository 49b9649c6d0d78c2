"""Safe loading of the MUGEN authors' checkpoints, and helpers that map their state dicts to this package's models."""

import argparse
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import nn

from mugen_story.errors import MugenStoryError
from mugen_story.limits import check_file

StateDict = dict[str, torch.Tensor]
Module = TypeVar("Module", bound=nn.Module)
_MAX_CHECKPOINT_BYTES = 16 << 30
MAX_VOCABULARY_FILE_BYTES = 64 << 20
# A key prefix that identifies each architecture. The GPT is tested first, because its checkpoint embeds VQ-VAEs.
_KEY_PREFIXES = {
    "gpt": "attn_stack.",
    "video_vqvae": "codebook.embeddings",
    "audio_vqvae": "bottleneck.level_blocks.0.k",
    "retriever": "max_temperature",
    "vggsound": "audnet.",
    "s3d": "base.0.conv_s.",
    "i3d": "Mixed_3b.",
}


class _ModelCheckpointStub:
    """Replaces Lightning's `ModelCheckpoint`, whose class is a dictionary key in its checkpoints."""


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint in the format of the original code.

    Attributes:
        path: The file that it was loaded from.
        architecture: `"gpt"`, `"video_vqvae"`, `"audio_vqvae"`, `"retriever"`, `"vggsound"`, `"s3d"` or `"i3d"`.
        weights: The state dict, without the `module.` prefix of `DataParallel`.
        settings: The hyperparameters that it records. It may be empty.
    """

    path: Path
    architecture: str
    weights: StateDict
    settings: Mapping[str, Any]

    def select_weights(self, prefix: str) -> StateDict:
        """Select the weights of a submodule.

        Args:
            prefix: The start of their keys, such as `"audnet."`.

        Returns:
            The matching weights, with `prefix` removed from their keys.
        """
        return {key.removeprefix(prefix): value for key, value in self.weights.items() if key.startswith(prefix)}

    def find_recorded_file(self, recorded_path: object) -> Path | None:
        """Find a file whose recorded path is relative to the unknown working directory of the training run.

        Args:
            recorded_path: A value from `settings`. Anything other than a relative path is ignored.

        Returns:
            The file under the nearest ancestor directory of `path` that has it, or None.
        """
        if not isinstance(recorded_path, str) or Path(recorded_path).is_absolute():
            return None
        candidates = (ancestor / recorded_path for ancestor in self.path.absolute().parents)
        return next((path for path in candidates if path.is_file()), None)


def load_checkpoint(path: Path, architectures: Iterable[str] = tuple(_KEY_PREFIXES)) -> Checkpoint:
    """Load a checkpoint with `weights_only`, so that it cannot run code, and identify it by its keys.

    Args:
        path: The checkpoint file.
        architectures: The accepted values of `Checkpoint.architecture`. By default, all are accepted.

    Returns:
        The checkpoint, on the CPU.

    Raises:
        MugenStoryError: If the file is too large, unreadable, unsafe or of another architecture.
    """
    check_file(path, "one of the MUGEN authors' checkpoints", _MAX_CHECKPOINT_BYTES)
    safe_globals = [
        argparse.Namespace,
        (_ModelCheckpointStub, "pytorch_lightning.callbacks.model_checkpoint.ModelCheckpoint"),
    ]
    try:
        with torch.serialization.safe_globals(safe_globals):  # type: ignore[arg-type]
            content = torch.load(path, map_location="cpu", weights_only=True)
    except Exception as error:  # unpickling an arbitrary file raises many exception types
        unsafe_global = re.search(r"Unsupported global: GLOBAL (\S+)", str(error))
        reason = "it is truncated or has another format"
        if unsafe_global:
            reason = f"it contains {unsafe_global[1]}, which is not safe to load"
        raise MugenStoryError(f"{path} is not a checkpoint that can be read: {reason}. Download it again.") from None

    content = content if isinstance(content, dict) else {}
    state = next((content[key] for key in ("state_dict", "model", "model_state_dict") if key in content), content)
    state = state if isinstance(state, dict) else {}
    weights = {str(key).removeprefix("module."): value for key, value in state.items()}
    architecture = _detect_architecture(weights)
    if architecture is None or not all(isinstance(value, torch.Tensor) for value in weights.values()):
        raise MugenStoryError(f"{path} is none of MUGEN's checkpoints. Pass a VQ-VAE, a GPT or a retriever.")
    if architecture not in architectures:
        raise MugenStoryError(
            f"{path} holds {architecture} weights. Pass a file of {' or '.join(architectures)} weights."
        )
    hyperparameters = content.get("hyper_parameters")
    arguments = hyperparameters.get("args") if isinstance(hyperparameters, dict) else None
    # Lightning records a namespace of arguments, and Jukebox a dictionary `hps`.
    settings = vars(arguments) if isinstance(arguments, argparse.Namespace) else content.get("hps", {})
    return Checkpoint(path=path, architecture=architecture, weights=weights, settings=settings)


def _detect_architecture(weights: StateDict) -> str | None:
    for architecture, prefix in _KEY_PREFIXES.items():
        if any(key.startswith(prefix) for key in weights):
            return architecture
    return None


def rename_keys(weights: StateDict, rules: Mapping[str, Any]) -> StateDict:
    """Rename the keys of a state dict.

    Args:
        weights: The state dict.
        rules: A `re.sub` replacement for each pattern. They are applied to each key in order.

    Returns:
        A new state dict with the same tensors.
    """
    renamed = {}
    for key, value in weights.items():
        for pattern, replacement in rules.items():
            key = re.sub(pattern, replacement, key)
        renamed[key] = value
    return renamed


def fuse_qkv_projections(weights: StateDict) -> StateDict:
    """Concatenate the original `w_qs`, `w_ks` and `w_vs` matrices of each attention layer.

    Args:
        weights: The state dict.

    Returns:
        A new state dict that has one `qkv` matrix in their place.
    """
    fused = {key: value for key, value in weights.items() if not re.search(r"\.w_[qkv]s\.", key)}
    for key in [key for key in weights if ".w_qs." in key]:
        matrices = [weights[key.replace("w_qs", name)] for name in ("w_qs", "w_ks", "w_vs")]
        fused[key.replace("w_qs", "qkv")] = torch.cat(matrices)
    return fused


def count_layers(weights: StateDict, pattern: str) -> int:
    """Count the layers in a state dict.

    Args:
        weights: The state dict.
        pattern: A regular expression for the start of a key, whose first group is the layer index.

    Returns:
        The number of distinct indices.
    """
    return len({match[1] for key in weights if (match := re.match(pattern, key))})


def load_weights(model: Module, weights: StateDict) -> Module:
    """Load a state dict strictly: missing and unexpected keys are errors.

    Args:
        model: The model to load into.
        weights: Its state dict.

    Returns:
        `model`, in eval mode.
    """
    model.load_state_dict(weights)
    return model.eval()
