"""Fingerprints that identify a model or pipeline in sample directories, caches and reports."""

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import torch
from transformers import PretrainedConfig, PreTrainedTokenizerFast

# Entries of a config that depend on how it was saved, loaded or licensed, and not on what the model computes.
_SERIALIZATION_KEYS = {"architectures", "auto_map", "dtype", "origins", "torch_dtype", "transformers_version"}


def hash_json(content: Any) -> str:
    """Hash a value by its canonical JSON form.

    Args:
        content: A JSON-serializable value.

    Returns:
        16 hex digits of a SHA-256.
    """
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]


def compute_component_fingerprints(subject: Any) -> dict[str, str]:
    """Fingerprint each model and text tokenizer of a pipeline, or a single model.

    A model's fingerprint covers its weights, its config and its adapters. It does not depend on the model's location
    or device, and is equal for float32 and bfloat16 copies.

    Args:
        subject: A pipeline or a model.

    Returns:
        16 hex digits by component name. A single model has the name "model".
    """
    components = {"model": subject} if isinstance(subject, torch.nn.Module) else subject.components
    return {
        name: _hash_model(component) if isinstance(component, torch.nn.Module) else _hash_text_tokenizer(component)
        for name, component in components.items()
        if isinstance(component, torch.nn.Module | PreTrainedTokenizerFast)
    }


def get_sampling_settings(pipe: Any) -> dict[str, Any]:
    """Collect the default sampling settings of a pipeline and its scheduler.

    Args:
        pipe: A `MugenPipeline` or `StoryPipeline`.

    Returns:
        JSON values by name.
    """
    settings: dict[str, Any] = {name: value for name, value in pipe.config.items() if isinstance(value, int | float)}
    if getattr(pipe, "scheduler", None):
        settings |= _select_public_entries(pipe.scheduler.config)
    if generation_config := getattr(pipe.generator, "generation_config", None):
        settings["generation_config"] = _select_public_entries(generation_config.to_diff_dict())
    return settings


def find_differing_keys(first: Mapping[str, Any], second: Mapping[str, Any]) -> list[str]:
    """Compare two mappings.

    Args:
        first: Fingerprints or settings by name.
        second: Those to compare with.

    Returns:
        The sorted keys whose values differ. A missing key equals None.
    """
    return sorted(key for key in {*first, *second} if first.get(key) != second.get(key))


def _hash_model(model: Any) -> str:
    base_keys = PretrainedConfig().to_dict().keys() - {"model_type"}  # they vary with the version of transformers
    config = {key: value for key, value in model.config.to_dict().items() if key not in base_keys}
    # The state dict has the weights of peft adapters, but neither their scale nor which of them are active.
    adapter_states = [
        [module.active_adapters, module.disable_adapters, getattr(module, "scaling", None)]
        for module in model.modules()
        if hasattr(type(module), "adapter_layer_names")
    ]
    return hash_json([model.compute_fingerprint(), _select_public_entries(config), adapter_states])


def _hash_text_tokenizer(tokenizer: PreTrainedTokenizerFast) -> str:
    """Ignore the padding and truncation state, which each call of `tokenizer` overwrites."""
    return hash_json(json.loads(tokenizer.backend_tokenizer.to_str()) | {"padding": None, "truncation": None})


def _select_public_entries(config: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in config.items() if not key.startswith("_") and key not in _SERIALIZATION_KEYS}
