"""The `generator` task: a GPT on token shards, or on clips that are encoded at each step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

import torch

from mugen_story.files import write_bytes
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.media import encode_audio, encode_mp4
from mugen_story.models.gpt.modeling_gpt import MugenGPT
from mugen_story.models.modeling_utils import MugenModel
from mugen_story.training.data.gpt_collator import GPTCollator
from mugen_story.training.data.gpt_data import GPTData
from mugen_story.training.model_setup import check_sampling_settings
from mugen_story.training.recipe import Recipe

from .base import Batch, SourceModel, Task, move_to_device, select_sample_rows, select_scalars
from .gpt_setup import create_gpt_pipeline, load_gpt_pipeline


class GPTTask(Task):
    """Trains a `MugenGPT` in one or more directions, with frozen media tokenizers.

    Args:
        recipe: For clips, `data.tokenizer` and `data.audio_tokenizer`, or the pretrained pipeline, give the tokenizers.
        data: Token shards, which contain their tokenizers, or clips.
    """

    model: MugenGPT
    collator: GPTCollator
    token_fields = ("input_ids", "labels", "plan_ids")

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        check_sampling_settings(recipe.sampling)
        self.data = GPTData(recipe, data)
        self.settings = self.data.settings
        build_pipeline = load_gpt_pipeline if recipe.from_pretrained else create_gpt_pipeline
        self.pipeline, self.objective = build_pipeline(recipe, self.data)
        self.model = cast(MugenGPT, self.pipeline.generator)
        self.tokenizers = self.objective.tokenizers
        self.set_collator(GPTCollator(self.pipeline, self.objective.direction_weights))

    def load_dataset(self, split: str) -> Any:
        """Return the `TokenExamples` or `ClipExamples` of `split`."""
        return self.data.load_examples(split, self.objective)

    def get_source_models(self) -> list[SourceModel]:
        """Return the pipeline and the media tokenizers."""
        return [self.pipeline, *self.tokenizers.values()]

    def get_online_tokenizers(self) -> list[MugenModel]:
        """Return the media tokenizers, or none for token shards."""
        return list(self.tokenizers.values()) if self.data.source else []

    def compute_losses(self, model: Callable[..., Any], batch: Batch) -> dict[str, torch.Tensor]:
        """Run `model` on `batch` in one sampled direction or, in evaluation, average over all directions."""
        self.synchronize_collator()
        results = {
            inputs["direction"]: select_scalars(model(**inputs, return_logits=False))
            for inputs in self.collator.create_direction_inputs(batch)
        }
        if len(self.objective.direction_weights) == 1:
            return next(iter(results.values()))
        losses = {f"{direction}_loss": scalars["loss"] for direction, scalars in results.items()}
        plan_losses = {
            f"{direction}_plan_loss": scalars["plan_loss"]
            for direction, scalars in results.items()
            if "plan_loss" in scalars
        }
        return {"loss": torch.stack(list(losses.values())).mean(), **losses, **plan_losses}

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write inputs from `split` and their samples in the first direction to `output_directory`.

        A video or audio input is the tokenizer's reconstruction.
        """
        rows = select_sample_rows(self.load_dataset(split))
        source, target = self.model.config.directions[0].split("->")
        for tokenizer in self.tokenizers.values():
            move_to_device(tokenizer, self.model.device)
        if source == "text":
            inputs: Any = [row.get("prompt", row["texts"][0]) for row in rows]
        else:
            source_ids = self.collator.encode_modality(self.collate(rows), source)
            inputs = self.tokenizers[source].decode(source_ids).cpu().numpy()
        options: dict[str, Any] = {source: inputs, "output": target, "seed": 0, "soundtrack": False}
        samples = getattr(self.pipeline(**options), target)
        self._write_files(output_directory, source, inputs)
        self._write_files(output_directory, target, samples)

    def save(self, output_directory: Path) -> None:
        """Save the pipeline in `output_directory`."""
        self.pipeline.save_pretrained(output_directory)

    def _write_files(self, output_directory: Path, modality: str, values: Any) -> None:
        for index, value in enumerate(values):
            if modality == "video":
                write_bytes(output_directory / f"{index}.mp4", encode_mp4(value, self.pipeline.fps))
            elif modality == "audio":
                write_bytes(output_directory / f"{index}.wav", encode_audio(value, "wav"))
            else:
                write_bytes(output_directory / f"{index}.txt", value.encode())
