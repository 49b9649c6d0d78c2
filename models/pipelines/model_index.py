"""A pipeline's `model_index.json`, and the modules through which `DiffusionPipeline` loads its classes."""

import json
from pathlib import Path
from typing import Any

from mugen_story.errors import check_version

INDEX_FILE_NAME = "model_index.json"
PIPELINE_FORMAT_VERSION = 2
_PIPELINE_MODULE = "pipeline_mugen_story"
_COMPONENT_MODULE = "load_component"
# The text tokenizer is a transformers class, which diffusers loads by itself.
_CUSTOM_COMPONENT_NAMES = ("generator", "scheduler", "video_tokenizer", "audio_tokenizer")
# With an import statement, diffusers would suggest installing a PyPI package of that name, which is not this project.
_MODULE_TEMPLATE = '''"""Imported by `DiffusionPipeline.from_pretrained`. Requires the mugen-story package."""

from importlib import import_module

{class_name} = import_module("{module_name}").{class_name}
'''


def read_index(directory: Path) -> dict[str, Any]:
    """Read a pipeline's index, and check its format version.

    Args:
        directory: The pipeline's directory.

    Returns:
        The index, in which `_class_name` is a string without a module name.
    """
    index = json.loads((directory / INDEX_FILE_NAME).read_bytes())
    check_version(directory, index.get("_format_version", 1), PIPELINE_FORMAT_VERSION)
    class_name = index["_class_name"]
    return index | {"_class_name": class_name if isinstance(class_name, str) else class_name[1]}


def write_loader_modules(directory: Path) -> None:
    """Make a saved pipeline loadable with `DiffusionPipeline.from_pretrained(..., trust_remote_code=True)`.

    diffusers accepts a class of another library only from a module in the pipeline's or the component's directory.
    These modules import the classes from the installed package, and the index is rewritten to name them.

    Args:
        directory: A saved `MugenPipeline` or `StoryPipeline`.
    """
    index = read_index(directory)
    index["_class_name"] = _write_module(directory, _PIPELINE_MODULE, "mugen_story", index["_class_name"])
    for name in _CUSTOM_COMPONENT_NAMES:
        if index.get(name, [None])[0]:
            index[name] = _write_module(
                directory / name, _COMPONENT_MODULE, "mugen_story.models.pipelines.components", "ComponentLoader"
            )
    index["_format_version"] = PIPELINE_FORMAT_VERSION
    (directory / INDEX_FILE_NAME).write_text(json.dumps(index, indent=2, sort_keys=True) + "\n")


def delete_loader_modules(directory: Path) -> None:
    """Delete the modules that `write_loader_modules` wrote for an earlier save.

    Args:
        directory: A pipeline's directory.
    """
    (directory / f"{_PIPELINE_MODULE}.py").unlink(missing_ok=True)
    for name in _CUSTOM_COMPONENT_NAMES:
        (directory / name / f"{_COMPONENT_MODULE}.py").unlink(missing_ok=True)


def _write_module(directory: Path, module_name: str, source_module_name: str, class_name: str) -> list[str]:
    """Write a module that re-exports `class_name` from `source_module_name`, and return its entry for the index."""
    directory.mkdir(exist_ok=True)
    code = _MODULE_TEMPLATE.format(module_name=source_module_name, class_name=class_name)
    (directory / f"{module_name}.py").write_text(code)
    return [module_name, class_name]
