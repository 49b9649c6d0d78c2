"""The base class of all models, and validation of their input tensors."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from pathlib import Path
from typing import Any, TypeVar, cast

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from .remote_code import set_remote_code
from .utils.activation_checkpointing import CheckpointingModule
from .utils.directions import reshape_to_grid

CHECKSUMS_FILE_NAME = "checksums.json"
Array = np.ndarray | torch.Tensor
Forward = TypeVar("Forward", bound=Callable[..., Any])


def list_weight_files(directory: Path) -> list[Path]:
    """List the safetensors files of a saved model.

    Args:
        directory: The model directory.

    Returns:
        The single file or the shards, sorted by name.
    """
    return sorted(directory.glob("model*.safetensors"))


def compute_checksum(path: Path) -> str:
    """Hash a file.

    Args:
        path: The file to read.

    Returns:
        The SHA-256 digest, in hexadecimal.
    """
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_videos(videos: torch.Tensor) -> torch.Tensor:
    """Validate a batch of videos.

    Args:
        videos: Must be non-empty uint8 `(batch_size, frames, height, width, 3)`.

    Returns:
        `videos`, unchanged.
    """
    if videos.dtype != torch.uint8 or videos.ndim != 5 or videos.shape[4] != 3 or not videos.numel():
        raise ValueError(
            f"Expected uint8 videos (B, T, H, W, 3), got {videos.dtype} {tuple(videos.shape)}. "
            "Pass them through this model's processor."
        )
    return videos


def check_audio(audio: torch.Tensor, min_samples: int) -> torch.Tensor:
    """Validate a batch of mono waveforms.

    Args:
        audio: Must be non-empty float `(batch_size, samples)`.
        min_samples: The minimum length of a waveform.

    Returns:
        `audio`, unchanged.
    """
    if not audio.is_floating_point() or audio.ndim != 2 or not len(audio) or audio.shape[1] < min_samples:
        raise ValueError(
            f"Expected float mono audio (B, samples) of at least {min_samples} samples, got {audio.dtype} "
            f"{tuple(audio.shape)}. Pass it through this model's processor."
        )
    return audio


def add_standard_options(forward: Forward) -> Forward:
    """Decorate a model's `forward` with the keyword arguments that transformers and peft pass to every model.

    `output_hidden_states` and `return_dict` default to the config's values. `output_attentions` and `inputs_embeds` are
    accepted only if unset. With an adapter, `MugenModel.freeze_statistics` is applied first.

    Args:
        forward: A method that has the parameter `output_hidden_states`, and returns a `ModelOutput`.

    Returns:
        The decorated method.
    """

    @wraps(forward)
    def forward_with_options(model: "MugenModel", *args: Any, return_dict: bool | None = None, **kwargs: Any) -> Any:
        for name in ("output_attentions", "inputs_embeds"):
            if (value := kwargs.pop(name, None)) is not None and value is not False:
                raise ValueError(f"{type(model).__name__} does not support {name}. Omit it.")
        if kwargs.get("output_hidden_states") is None:
            kwargs["output_hidden_states"] = model.config.output_hidden_states
        if model.training and getattr(model, "peft_config", None):
            model.freeze_statistics()
        outputs = forward(model, *args, **kwargs)
        return outputs if (model.config.return_dict if return_dict is None else return_dict) else outputs.to_tuple()

    return cast(Forward, forward_with_options)


class PublishingMixin:
    """Routes uploads through `mugen_story.models.publishing`.

    It must precede the transformers or diffusers base class, whose `push_to_hub` creates public repositories and does
    not write this package's model cards. Subclasses customize saving by overriding `_save`.
    """

    def push_to_hub(self, repo_id: str, **options: Any) -> str:
        """Upload to the Hugging Face Hub.

        Args:
            repo_id: The repository. It is private unless `private=False` is passed.
            **options: `private`, `token`, `revision`, `create_pr`, `commit_message`, `commit_description` and `tags`.

        Returns:
            The URL of the upload.
        """
        # transformers would treat an import statement as a requirement of the checkpoint's remote code.
        return import_module("mugen_story.models.publishing").push_to_hub(self, repo_id, **options)

    def save_pretrained(
        self, save_directory: str | os.PathLike[str], *, push_to_hub: bool = False, **options: Any
    ) -> Any:
        """Save to a directory, and optionally upload.

        Args:
            save_directory: The output directory.
            push_to_hub: Whether to upload after saving.
            **options: With `push_to_hub`, the arguments of that method; `repo_id` defaults to the directory's name.
                Otherwise those of the base class. Models and pipelines also take `remote_code=False`, which omits the
                source files, so that the checkpoint loads only with this package.

        Returns:
            The result of the base class's `save_pretrained`.
        """
        if not push_to_hub:
            return self._save(Path(save_directory), **options)
        result = self._save(Path(save_directory))
        self.push_to_hub(options.pop("repo_id", Path(save_directory).name), **options)
        return result

    def _save(self, directory: Path, **options: Any) -> Any:
        return super().save_pretrained(str(directory), **options)  # type: ignore[misc]


class MugenModel(PublishingMixin, PreTrainedModel, CheckpointingModule):  # type: ignore[misc]
    """Base class of all models. A checkpoint includes the model's source files and checksums of its weights.

    Attributes:
        compiled_methods: The names of the methods that training passes to `torch.compile`.
        hidden_module_names: The names of the child modules that hold hidden layers, as opposed to embeddings and
            output heads. Any submodule may declare this attribute too. See `get_hidden_matrices`.
        input_embedding_name: The path of the submodule that `get_input_embeddings` returns.
    """

    accepts_loss_kwargs = False  # losses are means, so Trainer must scale them for gradient accumulation
    compiled_methods: tuple[str, ...] = ()
    hidden_module_names: tuple[str, ...] = ()
    input_embedding_name: str | None = None
    _supports_sdpa = True

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._auto_class = None  # if inherited, it makes transformers copy the subclass's source file into checkpoints

    @classmethod
    def from_pretrained(cls, *args: Any, **options: Any) -> Any:
        """Load a model. It computes on one device, and `device_map` may offload layers to the CPU or to disk.

        Args:
            *args: As for `PreTrainedModel.from_pretrained`.
            **options: Likewise. `device_map="auto"` fills the first GPU, instead of balancing the layers over all.

        Returns:
            The model, in eval mode.
        """
        if options.get("device_map") == "auto":
            options["device_map"] = "sequential"
        result: Any = super().from_pretrained(*args, **options)
        device_map = getattr(result[0] if isinstance(result, tuple) else result, "hf_device_map", None) or {}
        if len(devices := set(map(str, device_map.values())) - {"cpu", "disk"}) > 1:
            raise ValueError(
                f"device_map splits the model over the devices {sorted(devices)}, but it computes on one. "
                "Pass one device, or a max_memory with one GPU and the CPU."
            )
        return result

    def post_init(self) -> None:
        """Initialize the weights, and keep the `_no_split_modules` that this config has, as FSDP requires."""
        super().post_init()
        class_names = {type(module).__name__ for module in self.modules()}
        self._no_split_modules = class_names.intersection(self._no_split_modules or ())

    @property
    def device(self) -> torch.device:
        """The device of the computation. Offloaded weights are on the meta device between calls."""
        device = super().device
        if device.type == "meta" and hasattr(self, "_hf_hook"):
            return torch.device(cast(Any, self._hf_hook).execution_device)
        return device

    def get_input_embeddings(self) -> nn.Module:
        """Return the module that embeds the input: its token ids, or else its pixels or audio samples."""
        if self.input_embedding_name is None:
            raise NotImplementedError(f"This {type(self).__name__} has no input embedding.")
        return self.get_submodule(self.input_embedding_name)

    def set_input_embeddings(self, value: nn.Module) -> None:
        """Replace the module that `get_input_embeddings` returns with `value`."""
        embedding = self.get_input_embeddings()
        self.set_submodule(next(name for name, module in self.named_modules() if module is embedding), value)

    def enable_input_require_grads(self) -> None:
        """Add no hook. Only reentrant activation checkpointing needs one, and `run_checkpointed` never uses that."""

    def freeze_statistics(self) -> None:
        """Put batch norms and learned codebooks in eval mode, because an adapter's file does not store their buffers.

        Those in peft's `modules_to_save` keep training.
        """
        for name, module in self.named_modules():
            has_statistics = getattr(module, "track_running_stats", False)
            if has_statistics and "modules_to_save" not in name:
                module.eval()

    @contextmanager
    def record_hidden_states(self, enabled: bool | None) -> Iterator[Callable[[], tuple[torch.Tensor, ...] | None]]:
        """Record the outputs of the blocks that `_no_split_modules` names, within the `with` block.

        Args:
            enabled: Whether to record.

        Returns:
            A function that returns one tensor for each block, in the order of execution, or None unless `enabled`. The
            outputs of a block that runs on chunks of the batch are concatenated.
        """
        chunks: dict[nn.Module, list[torch.Tensor]] = {}

        def record_output(block: nn.Module, inputs: Any, output: Any) -> None:
            chunks.setdefault(block, []).append(output)

        hooks = [
            module.register_forward_hook(record_output)
            for module in (self.modules() if enabled else ())
            if any(base.__name__ in (self._no_split_modules or ()) for base in type(module).__mro__)
        ]
        try:
            yield lambda: tuple(map(torch.cat, chunks.values())) if enabled else None
        finally:
            for hook in hooks:
                hook.remove()

    def _save(self, directory: Path, remote_code: bool = True, **options: Any) -> None:
        super()._save(directory, **options)
        has_config = not getattr(self, "_hf_peft_config_loaded", False)  # `add_adapter` makes it save only that
        if has_config and self.should_save_on_this_rank(options.get("is_main_process", True)):
            set_remote_code(self, directory, enabled=remote_code)
            # The safetensors format has no checksum.
            checksums = {path.name: compute_checksum(path) for path in list_weight_files(directory)}
            (directory / CHECKSUMS_FILE_NAME).write_text(json.dumps(checksums, indent=2) + "\n")

    def as_tensor(self, values: Array) -> torch.Tensor:
        """Convert an input to a tensor.

        Args:
            values: A NumPy array or a tensor.

        Returns:
            A tensor with the same dtype and shape, on the model's device.
        """
        if isinstance(values, np.ndarray):
            values = np.require(values, requirements=["C", "W"])
        return torch.as_tensor(values, device=self.device)

    def check_grid_ids(self, values: Array, grid: list[int], vocab_size: int) -> torch.Tensor:
        """Validate a batch of token ids.

        Args:
            values: Integer `(batch_size, *grid)` or `(batch_size, prod(grid))`.
            grid: The shape of one sample.
            vocab_size: The exclusive upper bound of the ids. Training on CUDA does not check it, because reading the
                result would synchronize the host with the device.

        Returns:
            int64 `(batch_size, prod(grid))`, on the model's device.
        """
        ids = self.as_tensor(values)
        return reshape_to_grid(ids, grid, vocab_size, check_range=not (self.training and ids.is_cuda)).flatten(1)

    @contextmanager
    def use_eval_mode(self) -> Iterator[None]:
        """Run the `with` block in eval mode and without gradients, then restore the previous mode."""
        was_training = self.training
        try:
            with torch.no_grad():
                self.eval()
                yield
        finally:
            self.train(was_training)

    def compute_fingerprint(self) -> str:
        """Hash the weights. Tensors are cast to bfloat16 first, so float32 and bfloat16 copies match.

        Returns:
            16 hexadecimal digits of the SHA-256 of the state dict's tensors, sorted by key.
        """
        digest = hashlib.sha256()
        for _, weight in sorted(self.state_dict().items()):
            digest.update(weight.to("cpu", torch.bfloat16).flatten().view(torch.uint8).numpy())
        return digest.hexdigest()[:16]

    def get_hidden_matrices(self) -> list[torch.nn.Parameter]:
        """Select the weights for a matrix optimizer such as Muon.

        Returns:
            The 2D parameters of all modules that their parent lists in `hidden_module_names`, in the order of
            `parameters()`. Saved optimizer states depend on this selection and its order.
        """
        hidden_parameters = {
            parameter
            for module in self.modules()
            for name in getattr(module, "hidden_module_names", ())
            for parameter in module.get_submodule(name).parameters()
        }
        return [parameter for parameter in self.parameters() if parameter in hidden_parameters and parameter.ndim == 2]
