"""`Task`, the interface between `MugenTrainer` and a model type, and helpers for its implementations."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.models.pipelines.pipeline_utils import BasePipeline
from mugen_story.training.data.collator_base import Batch, DataCollator
from mugen_story.training.model_setup import Model
from mugen_story.training.recipe import Recipe

SourceModel = MugenModel | BasePipeline
_SAMPLE_COUNT = 4


class Task(ABC):
    """Provides the model, the datasets, the collator and the loss for one model type.

    A dataset item must depend only on its index, and all other randomness must come from torch's global generator,
    which checkpoints store. A resumed run then equals an uninterrupted one.

    Args:
        recipe: The run's recipe.
        data: The training dataset.

    Attributes:
        model: The model to train.
        collate: Combines a list of dataset items into the input of `compute_losses`. Spawned loader workers receive it
            and the datasets by pickling, so neither may refer to the task or to a model.
        collator: Its `create_inputs` converts a batch to the model's inputs. None if the batch has those already.
        token_fields: The arguments and outputs of `model.forward` whose elements `tokens_per_second` counts.
    """

    model: MugenModel
    collate: Callable[[list[Any]], Batch]
    collator: DataCollator | None = None
    token_fields: tuple[str, ...] = ()

    @abstractmethod
    def __init__(self, recipe: Recipe, data: ShardFolder) -> None: ...

    @abstractmethod
    def load_dataset(self, split: str) -> torch.utils.data.Dataset:
        """Load a split.

        Args:
            split: "train" or "validation".

        Returns:
            A map-style dataset.
        """

    def compute_losses(self, model: Callable[..., Any], batch: Batch) -> dict[str, torch.Tensor]:
        """Run the forward pass.

        Args:
            model: `self.model`, possibly in a wrapper such as `DistributedDataParallel`.
            batch: From `collate`, on the model's device.

        Returns:
            Scalar tensors: `loss`, and any other metrics to log.
        """
        return select_scalars(model(**self.create_inputs(batch)))

    def set_collator(self, collator: DataCollator) -> None:
        """Run the first stage of `collator` in the loader, and the second in `compute_losses`."""
        self.collator, self.collate = collator, collator.create_stack_function()

    def create_inputs(self, batch: Batch) -> Batch:
        """Convert `batch`, from `collate`, to the keyword arguments of the model."""
        self.synchronize_collator()
        return self.collator.create_inputs(batch) if self.collator else batch

    def synchronize_collator(self) -> None:
        """Give the collator the model's mode, and move the tokenizers that it runs to the model's device."""
        if self.collator:
            self.collator.training = self.model.training
        for tokenizer in self.get_online_tokenizers():
            move_to_device(tokenizer, self.model.device)

    def get_source_models(self) -> list[SourceModel]:
        """Return the models and pipelines whose origins, and so whose license terms, the trained model inherits.

        A task that loads a tokenizer or a pipeline must include it.
        """
        return [self.model]

    def get_online_tokenizers(self) -> list[MugenModel]:
        """Return the frozen tokenizers that `compute_losses` runs at each step. They are compiled with the model."""
        return []

    @abstractmethod
    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write a few outputs of the current model for inspection. The main process calls this at each evaluation.

        Args:
            output_directory: The directory for this step's files.
            split: The split that provides the inputs.
        """

    @abstractmethod
    def save(self, output_directory: Path) -> None:
        """Save the trained model with everything that is needed to use it.

        Args:
            output_directory: A new directory.
        """


def select_scalars(outputs: Any) -> dict[str, torch.Tensor]:
    """Select the losses and metrics from a model's output.

    Args:
        outputs: A mapping of tensors, such as a `ModelOutput`.

    Returns:
        The zero-dimensional entries.
    """
    return {name: value for name, value in outputs.items() if value.ndim == 0}


def select_sample_rows(dataset: Any) -> list[Any]:
    """Select the inputs for `Task.write_samples`.

    Args:
        dataset: A map-style dataset.

    Returns:
        Up to four evenly spaced items.
    """
    row_count = min(_SAMPLE_COUNT, len(dataset))
    return [dataset[index * len(dataset) // row_count] for index in range(row_count)]


def move_to_device(model: Model, device: torch.device) -> Model:
    """Move a frozen model in place, unless it is on `device` already, because `to` iterates over all its weights.

    Args:
        model: The model to move.
        device: The target device.

    Returns:
        `model`.
    """
    return model if model.device == device else torch.nn.Module.to(model, device)


def require_game_clips(data: ShardFolder) -> None:
    """Check that a dataset consists of game clips.

    Args:
        data: The training dataset.

    Raises:
        MugenStoryError: If it has another type.
    """
    data.manifest.require_kind(
        ("clips",), data.location, "Pass the output of `data play --clips` or `data import-mugen`."
    )
