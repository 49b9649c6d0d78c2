"""Digests of the inputs that a recipe names by path, because the content at a path can change between commands."""

import json
from hashlib import sha256
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache

from mugen_story.file_names import list_paths
from mugen_story.files import is_hub_id
from mugen_story.hub_datasets.art.packs import load_art_pack
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.modeling_utils import MugenModel, compute_checksum

from .data_settings import as_list
from .recipe import Recipe
from .tasks.base import Task

# A checkpoint's weights do not depend on these inputs, so a run can continue after they change.
REPLACEABLE_INPUTS = (
    "data.also",
    "data.art",
    "data.perceptual_model",
    "data.tokenizer",
    "sampling",
    "resume_from_checkpoint",
)
_EXTERNAL_MODEL_SETTINGS = ("text_encoder", "perceptual_model", "video_backbone", "audio_backbone", "text_backbone")
_MODEL_FILE_PATTERNS = (
    "config.json",
    "model*.safetensors",
    "pytorch_model*.bin",
    "preprocessor_config.json",
    "tokenizer.json",
    "vocab.txt",
)


def compute_input_digests(recipe: Recipe, task: Task) -> dict[str, str]:
    """Hash the models, the additional datasets and the art that a run reads.

    Args:
        recipe: The run's recipe.
        task: Its models, which are not trained yet, record the directories that they were loaded from.

    Returns:
        16 hexadecimal digits for each input, by the name of its recipe key or pipeline component.
    """
    contents: dict[str, Any] = {
        f"data.{name}": _describe_external_model(str(recipe.data[name]))
        for name in _EXTERNAL_MODEL_SETTINGS
        if recipe.data.get(name)
    }
    if recipe.from_pretrained:
        contents["from_pretrained"] = _hash_loaded_model(task.model)
    if also := as_list(recipe.data.get("also")):
        contents["data.also"] = [ShardFolder.open(path).digest for path in also]
    if art := recipe.data.get("art"):
        contents["data.art"] = load_art_pack(art).digest
    if pipeline := getattr(task, "pipeline", None):
        for name, component in pipeline.components.items():
            if isinstance(component, MugenModel) and component is not task.model:
                contents[name] = _hash_loaded_model(component)
        contents["sampling"] = {name: value for name, value in pipeline.config.items() if type(value) in (int, float)}
    elif tokenizers := [model for model in task.get_source_models() if model is not task.model]:
        contents["data.tokenizer"] = [_hash_loaded_model(model) for model in tokenizers]
    if text_tokenizer := getattr(pipeline or getattr(task, "processor", None), "text_tokenizer", None):
        contents["text_tokenizer"] = text_tokenizer.get_vocab()
    return {name: _hash_json(content) for name, content in contents.items()}


def compute_model_digest(directory: Path) -> str:
    """Hash the files that define a saved model. Its card, its source files and its checkpoints are excluded.

    Args:
        directory: A model or a checkpoint.

    Returns:
        16 hexadecimal digits.
    """
    paths = [path for pattern in _MODEL_FILE_PATTERNS for path in list_paths(directory, pattern)]
    return _hash_json(
        {path.name: _read_config(path) if path.name == "config.json" else compute_checksum(path) for path in paths}
    )


def _hash_loaded_model(model: Any) -> str:
    return compute_model_digest(Path(model.name_or_path))


def _read_config(path: Path) -> dict[str, Any]:
    """Omit the entries that depend on how the model was saved, so that copies of a tokenizer are equal."""
    config = json.loads(path.read_bytes())
    return {name: value for name, value in config.items() if name not in ("transformers_version", "auto_map")}


def _describe_external_model(name: str) -> str:
    """Return the digest of a local file or directory, or of the snapshot that the task has loaded from the Hub."""
    path = Path(name).expanduser()
    if path.is_file():
        return compute_checksum(path)
    if not path.exists() and is_hub_id(name):
        cached_config = try_to_load_from_cache(name, "config.json")
        path = Path(cached_config).parent if isinstance(cached_config, str) else path
    return compute_model_digest(path) if path.is_dir() else name


def _hash_json(content: Any) -> str:
    return sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()[:16]
