"""The provenance of a run: its datasets, the models that it builds on, and its hardware."""

from typing import Any

import torch

from mugen_story import ranks
from mugen_story.hub_datasets.art.packs import load_art_pack
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.licenses import get_dataset_source, split_origins
from mugen_story.models.conversion.convert_retriever import DISTILBERT
from mugen_story.models.publishing import collect_origins
from mugen_story.models.utils.devices import get_cpu_capabilities

from .data_settings import as_list
from .recipe import Recipe
from .tasks.base import Task

_PRETRAINED_ENCODER_SETTINGS = ("text_encoder", "text_backbone", "video_backbone", "audio_backbone")


def describe_datasets(recipe: Recipe, data: ShardFolder) -> list[dict[str, Any]]:
    """Describe the training data for `run.json`.

    Args:
        recipe: Its `data.also` names additional datasets.
        data: The main dataset.

    Returns:
        For each dataset, the main one first: its Hub `id`, `kind`, `source`, `art`, training `rows` and `digest`.
    """
    art_override = recipe.data.get("art")
    descriptions = []
    for dataset in [data, *map(ShardFolder.open, as_list(recipe.data.get("also")))]:
        manifest = dataset.manifest
        configs = _list_training_configs(recipe, dataset, is_main=dataset is data)
        descriptions.append(
            {
                "id": dataset.hub_id,
                "kind": manifest.kind,
                "source": get_dataset_source(manifest.source, configs),
                "art": load_art_pack(art_override).name if art_override and manifest.art != "none" else manifest.art,
                "rows": sum(manifest.get_split_sizes(config).get("train", 0) for config in configs),
                "digest": dataset.digest,
            }
        )
    return descriptions


def _list_training_configs(recipe: Recipe, dataset: ShardFolder, *, is_main: bool) -> list[str]:
    if dataset.manifest.kind != "stories":
        return [recipe.data.get("config", "default") if is_main else "default"]
    selected_names = recipe.data.get("datasets") if is_main else None
    names = selected_names or [config.split("-")[0] for config in dataset.manifest.configs]
    return [f"{name}-story_gen" for name in set(as_list(names))]


def collect_run_origins(task: Task, dataset_descriptions: list[dict[str, Any]]) -> list[str]:
    """Collect the art packs and data sources that determine the trained model's license.

    Args:
        task: Contributes the origins of `task.get_source_models()`, and of its pretrained encoders.
        dataset_descriptions: The result of `describe_datasets`.

    Returns:
        Sorted, unique origin names.
    """
    origins = split_origins(description[key] for description in dataset_descriptions for key in ("art", "source"))
    settings = getattr(task, "settings", {})
    # The default text backbone is under Apache-2.0. The terms of any other encoder are unknown.
    if any(settings.get(name) not in (None, "", DISTILBERT) for name in _PRETRAINED_ENCODER_SETTINGS):
        origins.add("pretrained")
    for model in task.get_source_models():
        origins |= collect_origins(model)
    return sorted(origins)


def describe_hardware(device: torch.device) -> str:
    """Describe the hardware of all ranks for the model card.

    Args:
        device: This rank's training device.

    Returns:
        A phrase such as "2 x NVIDIA H100" or "4 threads of a CPU".
    """
    world_size = ranks.get_world_size()
    if device.type == "cuda":
        return f"{world_size} x {torch.cuda.get_device_name(device)}"
    if device.type != "cpu":
        return f"the {device.type} device"
    thread_count = world_size * torch.get_num_threads()
    cpu_name = get_cpu_capabilities().get("cpu_name") or "a CPU"
    return f"{thread_count} {'threads' if thread_count > 1 else 'thread'} of {cpu_name}"
