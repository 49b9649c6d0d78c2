"""Fine-tuning with a low-rank adapter (LoRA), through peft."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from pathlib import Path
from typing import Any

from peft import LoraConfig, get_peft_model
from peft.tuners.lora import LoraLayer
from torch import nn

from mugen_story.errors import MugenStoryError, translate_save_errors
from mugen_story.files import is_hub_id
from mugen_story.models.loading import load_model
from mugen_story.models.modeling_utils import MugenModel

from .arguments import MugenTrainingArguments
from .recipe import Recipe

ADAPTER_DIRECTORY_NAME = "adapter"


class LoraAdapter:
    """Adds an adapter to a pretrained model in place, and freezes the model's weights, codebooks and statistics.

    Args:
        model: The model that `recipe.from_pretrained` names.
        recipe: The run's recipe.
        args: Provides the `lora_` settings.

    Attributes:
        parameters: The adapter's parameters, which are all that training changes.

    Raises:
        MugenStoryError: If the recipe changes the model in a way that an adapter cannot store, or the targets are
            invalid.
    """

    def __init__(self, model: MugenModel, recipe: Recipe, args: MugenTrainingArguments) -> None:
        _check_base_model(model, recipe)
        targets: Any = args.lora_target_modules or _list_default_targets(model)
        config = LoraConfig(
            r=args.lora_r,
            lora_alpha=args.lora_alpha,
            lora_dropout=args.lora_dropout,
            target_modules="all-linear" if targets == ["all-linear"] else targets,
        )
        try:
            self.peft_model = get_peft_model(model, config)
        except ValueError as error:
            cause = " ".join(str(error).split())
            raise MugenStoryError(f"Invalid --lora_target_modules for {type(model).__name__}: {cause:.300}") from None
        self.model = model
        base_name = str(recipe.from_pretrained)
        self.base_hub_id = base_name if is_hub_id(base_name) and not Path(base_name).exists() else None
        self.parameters = nn.ParameterDict(
            {name.replace(".", "/"): weight for name, weight in model.named_parameters() if weight.requires_grad}
        )

    @contextmanager
    def use_merged_layers(self) -> Iterator[None]:
        """Replace each adapted layer with a merged copy for the block. Unmerging in place would round the weights."""
        layers: dict[str, Any] = {
            name: layer for name, layer in self.model.named_modules() if isinstance(layer, LoraLayer)
        }
        try:
            for name, layer in layers.items():
                merged_layer = deepcopy(layer)
                merged_layer.merge()
                self.model.set_submodule(name, merged_layer.get_base_layer())
            yield
        finally:
            for name, layer in layers.items():
                self.model.set_submodule(name, layer)

    def save(self, directory: Path) -> None:
        """Write the adapter in peft's format, without any local path.

        Args:
            directory: Receives the subdirectory `adapter`.
        """
        adapter_directory = directory / ADAPTER_DIRECTORY_NAME
        with translate_save_errors():
            self.peft_model.save_pretrained(str(adapter_directory), save_embedding_layers=False)
        config = LoraConfig.from_pretrained(str(adapter_directory))
        config.base_model_name_or_path = self.base_hub_id
        config.save_pretrained(str(adapter_directory))
        (adapter_directory / "README.md").unlink(missing_ok=True)


def _check_base_model(model: MugenModel, recipe: Recipe) -> None:
    if not recipe.from_pretrained:
        raise MugenStoryError("--lora adapts a trained model. Pass one with --from-pretrained, or omit --lora.")
    base_fingerprint = load_model(str(model.name_or_path), MugenModel, "model").compute_fingerprint()
    if recipe.data.get("replace_tokenizer") or model.compute_fingerprint() != base_fingerprint:
        raise MugenStoryError(
            "--lora requires an unchanged base model, but this run replaces its tokenizer, removes its plan tokens "
            "(data without game state has none) or adds a critic. Omit --lora."
        )


def _list_default_targets(model: MugenModel) -> list[str]:
    """Select the hidden linear layers. A model that declares none has its linear and 1D convolution layers adapted."""
    layers = {name: layer for name, layer in model.named_modules() if type(layer) in (nn.Linear, nn.Conv1d)}
    hidden_matrices = set(model.get_hidden_matrices())
    return [name for name, layer in layers.items() if layer.weight in hidden_matrices] or list(layers)
