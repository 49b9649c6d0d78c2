"""Loading and saving of pipelines, and the call arguments that they share."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from diffusers import DiffusionPipeline

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.files import PathLike

from ..adapters import has_adapter_layers, merge_adapter
from ..loading import fetch_model, find_model, load_model, wrap_load_errors
from ..modeling_utils import MugenModel, PublishingMixin
from ..remote_code import set_remote_code
from ..utils.sampling import SAMPLING_FIELDS, Sampling, resolve_seeds
from .components import COMPONENT_NAMES, load_component
from .model_index import (
    INDEX_FILE_NAME,
    PIPELINE_FORMAT_VERSION,
    delete_loader_modules,
    read_index,
    write_loader_modules,
)

_HUB_OPTIONS = ("revision", "token", "cache_dir", "local_files_only", "force_download")
Generators = torch.Generator | Sequence[torch.Generator]


class BasePipeline(PublishingMixin, DiffusionPipeline):
    """The base class of pipelines.

    It replaces diffusers' loader, which imports any module that the index names, with one that runs no remote code.

    Attributes:
        generator_class: The interface that the `generator` component must implement.
        description: The noun for this pipeline in error messages.
        saved_settings: The constructor arguments that are stored in `model_index.json`.
    """

    generator_class: ClassVar[type[MugenModel]]
    description: ClassVar[str]
    saved_settings: ClassVar[tuple[str, ...]]
    generator: Any

    @classmethod
    def from_pretrained(cls, pretrained_model_name_or_path: PathLike, **kwargs: Any) -> Self:
        """Load a pipeline.

        Args:
            pretrained_model_name_or_path: A local directory, a run's `checkpoint-N` directory or a Hub id.
            **kwargs: `dtype` or its alias `torch_dtype`; the Hub options `revision`, `token`, `cache_dir`,
                `local_files_only` and `force_download`; and replacements for components or for `saved_settings`.
                `trust_remote_code` is accepted, but no remote code is run.

        Returns:
            The pipeline.

        Raises:
            MugenStoryError: If an option is unknown, or the files are missing, corrupted or of another pipeline class.
        """
        path = pretrained_model_name_or_path
        dtype = _resolve_dtype(kwargs.pop("dtype", None), kwargs.pop("torch_dtype", None))
        kwargs.pop("trust_remote_code", None)
        hub_options = {name: kwargs.pop(name) for name in _HUB_OPTIONS if name in kwargs}
        for name in kwargs:
            check_choice("option", name, (*COMPONENT_NAMES, *cls.saved_settings, *_HUB_OPTIONS, "dtype"))
        directory, checkpoint = find_pipeline(path, cls.description, **hub_options)
        with wrap_load_errors(path):
            index = read_index(directory)
            if index["_class_name"] != cls.__name__:
                raise MugenStoryError(f"{path} holds a {index['_class_name']}. Expected a {cls.description}.")
            Sampling(**{name: index[name] for name in SAMPLING_FIELDS if name in index})  # validates the defaults
            arguments = {name: index[name] for name in cls.saved_settings if name in index} | kwargs
            if checkpoint and "generator" not in arguments:
                arguments["generator"] = load_model(checkpoint, cls.generator_class, "generator", dtype=dtype)
            for name in COMPONENT_NAMES:
                if name not in arguments and index.get(name, [None])[0]:
                    arguments[name] = load_component(directory, name, dtype=dtype, generator_class=cls.generator_class)
            return cls(**arguments)

    def load_lora_weights(self, pretrained_model_name_or_path: PathLike, **hub_options: Any) -> None:
        """Replace the generator with a copy into which a LoRA adapter is merged. Sampling speed is unchanged.

        Args:
            pretrained_model_name_or_path: A local directory or a Hub id: the output of `train --lora`, one of its
                checkpoints, or the output of peft's `save_pretrained`.
            **hub_options: As for `from_pretrained`.

        Raises:
            MugenStoryError: If the adapter is missing, does not fit the generator, or is already merged into it.
        """
        for name in hub_options:
            check_choice("option", name, _HUB_OPTIONS)
        self.generator = merge_adapter(self.generator, pretrained_model_name_or_path, **hub_options)

    def to_json_string(self) -> str:
        """Return the content of `model_index.json`, with the format version and without the source's local path."""
        index = json.loads(super().to_json_string()) | {"_format_version": PIPELINE_FORMAT_VERSION}
        index.pop("_name_or_path", None)
        return json.dumps(index, indent=2, sort_keys=True) + "\n"

    def _save(self, directory: Path, remote_code: bool = True, **options: Any) -> None:
        """`remote_code=False` omits the copies of the models' source files, and the modules for `DiffusionPipeline`."""
        if has_adapter_layers(self.generator):  # diffusers would skip it, or save weights that cannot be loaded
            raise MugenStoryError(
                "The generator has an adapter that is not merged. Set `pipe.generator = peft_model.merge_and_unload()` "
                "first, or save only the adapter with `peft_model.save_pretrained`."
            )
        self.generator.set_default_sampling(Sampling(**{name: self.config[name] for name in SAMPLING_FIELDS}))
        super()._save(directory, **options)
        if remote_code and type(self).__module__.startswith("mugen_story."):  # a subclass is not in the package
            write_loader_modules(directory)
        else:
            delete_loader_modules(directory)
        if not remote_code:  # diffusers does not forward this option to the components
            for name, component in self.components.items():
                if isinstance(component, MugenModel):
                    set_remote_code(component, directory / name, enabled=False)


def find_pipeline(path: PathLike, description: str, **hub_options: Any) -> tuple[Path, Path | None]:
    """Locate a pipeline. A `checkpoint-N` that has only a generator uses the other components of its parent directory.

    Args:
        path: A local directory or a Hub id.
        description: The expected pipeline, for the error message.
        **hub_options: Arguments of `snapshot_download`.

    Returns:
        The directory that has `model_index.json`, and the checkpoint if that is another directory.
    """
    directory = fetch_model(path, **hub_options).absolute()
    if (directory / INDEX_FILE_NAME).is_file():
        return directory, None
    if re.fullmatch(r"checkpoint-\d+", directory.name) and directory.with_name(INDEX_FILE_NAME).is_file():
        return directory.parent, directory
    return find_model(path, INDEX_FILE_NAME, description, **hub_options), None


def resolve_call_seeds(seed: int | Sequence[int] | None, generator: Generators | None, sample_count: int) -> list[int]:
    """Determine the seed of each sample of a pipeline call.

    Args:
        seed: As for `resolve_seeds`.
        generator: One random number generator, or one for each sample. Each seed advances its generator's state.
        sample_count: The number of samples.

    Returns:
        `sample_count` seeds.
    """
    if generator is None:
        return resolve_seeds(seed, sample_count)
    if seed is not None:
        raise MugenStoryError("seed and generator are mutually exclusive. Pass one of them.")
    rngs: list[Any] = list(generator) if isinstance(generator, list | tuple) else [generator] * sample_count
    if len(rngs) != sample_count or not all(isinstance(rng, torch.Generator) for rng in rngs):
        raise MugenStoryError(f"generator must be a torch.Generator, or a list of {sample_count}: one for each sample.")
    return [int(torch.randint(2**62, (), generator=rng, device=rng.device)) for rng in rngs]


def _resolve_dtype(dtype: Any, torch_dtype: Any) -> Any:
    if len({str(value).removeprefix("torch.") for value in (dtype, torch_dtype) if value is not None}) > 1:
        raise MugenStoryError(f"dtype={dtype} conflicts with its alias torch_dtype={torch_dtype}. Pass only dtype.")
    return dtype or torch_dtype or "auto"
