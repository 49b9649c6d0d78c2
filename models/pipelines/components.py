"""Load the components of a saved pipeline. Saved pipelines import `ComponentLoader` by name, so it must not move."""

from pathlib import Path
from typing import Any

from transformers import PreTrainedModel, PreTrainedTokenizerFast

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike

from ..loading import load_model, require_files, wrap_load_errors
from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import MugenModel
from ..schedulers.scheduling_maskgit import MaskScheduler
from ..starters import starter
from .model_index import read_index

COMPONENT_NAMES = ("generator", "scheduler", "text_tokenizer", "video_tokenizer", "audio_tokenizer")
# In a starter's model_index.json: the tokenizers that are starters themselves, so that the package stores them once.
_STARTER_COMPONENTS = "_starter_components"


def load_component(directory: Path, name: str, *, dtype: Any, generator_class: type[MugenModel] = MugenModel) -> Any:
    """Load and verify one component of a pipeline.

    Args:
        directory: The pipeline's directory.
        name: One of `COMPONENT_NAMES`.
        dtype: The dtype of a model's weights. `"auto"` keeps the saved one.
        generator_class: The class that the `generator` component must be an instance of.

    Returns:
        The model, the scheduler or the text tokenizer.
    """
    if starter_name := read_index(directory).get(_STARTER_COMPONENTS, {}).get(name):
        return load_model(starter(starter_name), MediaTokenizer, "tokenizer", dtype=dtype)
    if name == "scheduler":
        require_files(directory, f"{name}/{MaskScheduler.config_name}")
        return MaskScheduler.from_pretrained(directory / name)
    if name == "text_tokenizer":
        require_files(directory, f"{name}/tokenizer.json", f"{name}/tokenizer_config.json")
        return PreTrainedTokenizerFast.from_pretrained(directory / name)
    require_files(directory, f"{name}/config.json")
    model_class = generator_class if name == "generator" else MediaTokenizer
    return load_model(directory / name, model_class, name.replace("_", " "), dtype=dtype)


class ComponentLoader(PreTrainedModel):
    """The class through which `DiffusionPipeline.from_pretrained` calls `load_component`.

    It is never instantiated. diffusers passes `dtype` and `device_map` only to subclasses of its or transformers'
    model class.
    """

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, path: PathLike, *, dtype: Any = None, device_map: str | None = None, **options: Any
    ) -> Any:
        """Load the component in a subdirectory of a pipeline.

        Args:
            path: The subdirectory.
            dtype: The dtype of a model's weights. None keeps the saved one.
            device_map: The device of a model.
            **options: diffusers' other loading options. `variant` and `quantization_config` are rejected.

        Returns:
            The model or the scheduler.
        """
        for name in ("variant", "quantization_config"):
            if options.get(name):
                raise MugenStoryError(f"This pipeline does not support {name}. Omit it, and use dtype or precision.")
        directory = Path(path)
        with wrap_load_errors(directory.parent):
            component = load_component(directory.parent, directory.name, dtype=dtype or "auto")
        return component.to(device_map) if device_map and isinstance(component, MugenModel) else component
