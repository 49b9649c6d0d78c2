"""The data collator for `MugenGPT`."""

from collections.abc import Mapping, Sequence
from math import inf

import numpy as np
import torch

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.models.gpt.configuration_gpt import MugenGPTConfig
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.tokenization_text import encode_texts
from mugen_story.models.validation import to_numpy

from .captions import CaptionSelector
from .collator_base import Batch, DataCollator, Row, get_captions, get_column, stack_audio, stack_videos


class GPTCollator(DataCollator):
    """Creates the inputs of a `MugenGPT`, in one direction per batch.

    A row's `video` and `audio` are token ids, as from `load_token_shards`, or pixels and samples, as from `load_mugen`,
    which the pipeline's tokenizers then encode. Captions are in `text`, `texts` or the text columns of `load_mugen`.
    A model with plan tokens requires a `plan`. An optional `prompt` replaces the caption where text is the source.

    Args:
        pipeline: Provides the GPT's config and the tokenizers. The GPT is not retained.
        directions: Some of the model's directions, or a mapping from them to positive sampling weights. Defaults to
            all, with equal weights.
        training: Whether to sample the direction and each row's caption. Otherwise the first of each is used.
    """

    def __init__(
        self,
        pipeline: MugenPipeline,
        directions: str | Sequence[str] | Mapping[str, float] | None = None,
        training: bool = True,
    ) -> None:
        self.config = config = pipeline.generator.config
        if not isinstance(config, MugenGPTConfig):
            raise MugenStoryError(f"Expected a pipeline with a MugenGPT, got a {type(pipeline.generator).__name__}.")
        names = config.directions if directions is None else [directions] if isinstance(directions, str) else directions
        self.direction_weights = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, 1.0)
        if not names or not all(0 < weight < inf for weight in self.direction_weights.values()):
            raise MugenStoryError(f"directions must be non-empty, with positive weights, got {directions!r}.")
        for direction in names:
            check_choice("direction", direction, config.directions)
        self.modalities = sorted({modality for direction in names for modality in direction.split("->")})
        tokenizers = {name: getattr(pipeline, f"{name}_tokenizer") for name in self.modalities if name != "text"}
        super().__init__(training, tokenizers)
        self.text_tokenizer = pipeline.text_tokenizer
        self.tokenizer_configs = {name: tokenizer.config for name, tokenizer in tokenizers.items()}
        self.frame_size = tokenizers["video"].frame_size if "video" in tokenizers else ()
        has_video_target = any(direction.endswith("video") for direction in names)
        self.requires_plan = has_video_target and bool(config.modalities["video"].get("plan"))

    def stack_rows(self, rows: Sequence[Row]) -> Batch:
        """Stack the arrays of `rows`, and tokenize all their captions, of which `create_inputs` selects one each."""
        batch = {modality: self._stack_media(rows, modality) for modality in self.tokenizer_configs}
        if self.requires_plan:
            if any(row.get("plan") is None for row in rows):
                raise MugenStoryError(
                    "The model has plan tokens, and a row has no 'plan'. Use load_token_shards on tokenized game "
                    "clips, or call model.remove_plan() before you create the collator."
                )
            batch["plan"] = torch.from_numpy(np.stack([row["plan"] for row in rows]))
        if "text" in self.modalities:
            captions = [get_captions(row) for row in rows]
            batch["text"] = encode_texts(self.text_tokenizer, [text for texts in captions for text in texts])
            batch["text_counts"] = torch.tensor([len(texts) for texts in captions])
            if "prompt" in rows[0]:
                batch["prompt"] = encode_texts(self.text_tokenizer, get_column(rows, "prompt"))
        return batch

    def create_inputs(self, batch: Batch) -> Batch:
        """Return `direction`, its source as `input_ids`, its target as `labels`, and any `plan_ids`, from `batch`."""
        return self.create_direction_inputs(batch)[0]

    def create_direction_inputs(self, batch: Batch) -> list[Batch]:
        """Create the inputs of one sampled direction or, unless `training`, of all. Each modality is encoded once.

        Args:
            batch: From `stack_rows`.

        Returns:
            The keyword arguments of `MugenGPT.forward`, for each direction.
        """
        if "text" in batch:
            batch = batch | {"text": batch["text"][CaptionSelector.sample_indices(batch["text_counts"], self)]}
        directions = [self._sample_direction()] if self.training else list(self.direction_weights)
        ids = {
            modality: self.encode_modality(batch, modality)
            for modality in self.modalities
            if any(modality in direction for direction in directions)
        }
        all_inputs = []
        for direction in directions:
            source, target = direction.split("->")
            input_ids = batch.get("prompt", ids[source]) if source == "text" else ids[source]
            plan = {"plan_ids": batch["plan"]} if target == "video" and self.requires_plan else {}
            all_inputs.append({"input_ids": input_ids, "labels": ids[target], "direction": direction, **plan})
        return all_inputs

    def encode_modality(self, batch: Batch, modality: str) -> torch.Tensor:
        """Encode one modality, unless it consists of token ids already.

        Args:
            batch: From `stack_rows`.
            modality: One of `modalities`.

        Returns:
            int64 `(batch_size, *grid)`.
        """
        values = batch[modality]
        return values if values.dtype == torch.int64 else self._encode_media(modality, values)

    def _stack_media(self, rows: Sequence[Row], modality: str) -> torch.Tensor:
        arrays, config = [to_numpy(value) for value in get_column(rows, modality)], self.tokenizer_configs[modality]
        tokens = self.config.modalities[modality]
        fingerprints = {row.get(f"{modality}_tokenizer") for row in rows} - {None}
        if "tokenizer" in tokens and fingerprints - {tokens["tokenizer"]}:
            raise MugenStoryError(
                f"The {modality} ids come from another tokenizer than the model's. Run `data tokenize` with the "
                f"pipeline's {modality}_tokenizer directory."
            )
        if arrays[0].dtype.kind not in "iu" or list(arrays[0].shape) != list(tokens["grid"]):
            if modality == "video":
                return stack_videos(arrays, self.frame_size, config.frames)
            return stack_audio(arrays, config.samples)
        return torch.from_numpy(np.stack(arrays)).long()

    def _sample_direction(self) -> str:
        directions, weights = zip(*self.direction_weights.items())
        if len(set(weights)) == 1:
            return directions[int(torch.randint(len(directions), ()))]
        return directions[int(torch.tensor(weights, dtype=torch.float32).multinomial(1))]
