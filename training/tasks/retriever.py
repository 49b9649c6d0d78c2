"""The `retriever` task: contrastive training on clips."""

import logging
from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from transformers import DistilBertModel

from mugen_story.errors import MugenStoryError
from mugen_story.files import write_json
from mugen_story.hub_datasets.clips.base import MISSING_AUDIO, ClipDataset, MissingModalityError
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.conversion.convert_retriever import DISTILBERT, load_backbone_weights, load_wordpiece_tokenizer
from mugen_story.models.loading import wrap_load_errors
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.retriever.configuration_retriever import MugenRetrieverConfig
from mugen_story.models.retriever.modeling_retriever import MugenRetriever
from mugen_story.training.data.captions import TEXT_TYPES, CaptionSelector
from mugen_story.training.data.clip_models import create_or_load_clip_model
from mugen_story.training.data.map_datasets import MappedDataset
from mugen_story.training.data.retriever_collator import RetrieverCollator
from mugen_story.training.data_settings import resolve_data_settings
from mugen_story.training.model_setup import build_config, train_text_tokenizer_from_settings
from mugen_story.training.recipe import Recipe

from .base import Task, select_sample_rows

logger = logging.getLogger(__name__)

_PARAPHRASE_COUNT = 3
_DISTILBERT_FIELDS = ("vocab_size", "max_position_embeddings", "n_layers", "n_heads", "dim", "hidden_dim")


class RetrieverTask(Task):
    """Trains a `MugenRetriever`, optionally from pretrained backbones.

    Args:
        recipe: `data.drawn_size` is the frame size to read before the processor resizes it to the model's.
        data: Game clips or imported videos.
    """

    model: MugenRetriever

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        backbones = {"video_backbone": None, "audio_backbone": None, "text_backbone": DISTILBERT}
        self.data = data
        self.settings = resolve_data_settings(recipe, art=None, texts=TEXT_TYPES, drawn_size=None, **backbones)
        self.source = open_clip_source(data, self.settings["art"])
        self.captions = CaptionSelector(self.settings["texts"])
        if recipe.from_pretrained:
            self.model = create_or_load_clip_model(recipe, MugenRetriever, self.source)
            with wrap_load_errors(recipe.from_pretrained):
                tokenizer = MugenProcessor.from_pretrained(str(self.model.name_or_path)).text_tokenizer
            self.processor = MugenProcessor.from_model_config(self.model.config, tokenizer)
        else:
            self._create_model(replace(recipe, model=recipe.model | {"modalities": self._select_modalities(recipe)}))
        self.set_collator(RetrieverCollator(self.model, self.processor))

    def _select_modalities(self, recipe: Recipe) -> Any:
        """Return the recipe's modalities or, if it names none, all that the training clips have."""
        modalities = build_config(MugenRetrieverConfig, recipe.model).modalities
        if "audio" not in modalities or self.source.contains_audio("train"):
            return list(modalities)
        if "modalities" in recipe.model:
            raise MissingModalityError(f"No train clip of {self.data.location} has {MISSING_AUDIO}")
        logger.info("No training clip has audio, so the retriever has only video and text.")
        return ["video", "text"]

    def _create_model(self, recipe: Recipe) -> None:
        config, settings = build_config(MugenRetrieverConfig, recipe.model), self.settings
        backbone_modalities = [
            name for name in ("video", "audio") if name in config.modalities and settings[f"{name}_backbone"]
        ]
        if backbone_modalities and config.style != "paper":
            raise MugenStoryError(
                f"Pretrained backbones require model.style=paper, got {config.style}. Use the recipe retriever-paper."
            )
        backbone_weights = {
            name: load_backbone_weights(settings[f"{name}_backbone"], name) for name in backbone_modalities
        }
        tokenizer, distilbert_config = None, {}
        if "text" in config.modalities and config.style == "paper":
            with wrap_load_errors(settings["text_backbone"]):
                bert = DistilBertModel.from_pretrained(settings["text_backbone"])
            backbone_weights["text"] = bert.state_dict()
            distilbert_config = {name: getattr(bert.config, name) for name in _DISTILBERT_FIELDS}
            tokenizer = load_wordpiece_tokenizer(settings["text_backbone"], bert.config.vocab_size, config.text_length)
        elif "text" in config.modalities:
            corpus = self._load_clips("train", ["text"]).iterate_texts()
            text_settings = {"text_vocab_size": config.text_vocab_size, "text_length": config.text_length}
            tokenizer = train_text_tokenizer_from_settings(corpus, text_settings)
        self.model = create_or_load_clip_model(
            recipe, MugenRetriever, self.source, get_derived_settings=lambda: {"distilbert": distilbert_config}
        )
        for name, weights in backbone_weights.items():
            self.model.get_submodule(f"encoders.{name}.backbone").load_state_dict(weights)
        self.processor = MugenProcessor.from_model_config(self.model.config, tokenizer)

    def _load_clips(self, split: str, modalities: Collection[str]) -> ClipDataset:
        text_types = self.captions.text_types if "text" in modalities else []
        paraphrase_count = _PARAPHRASE_COUNT if "generated" in text_types else 0
        return self.source.load_clips(
            split, self.settings["config"], text_kinds=text_types, paraphrases=paraphrase_count
        )

    def load_dataset(self, split: str) -> Any:
        """Return the clips of `split`, as rows for `RetrieverCollator`."""
        config = self.model.config
        read_row = partial(_read_row, config=config, frame_size=self.settings["drawn_size"] or config.size)
        return MappedDataset(self._load_clips(split, config.modalities), read_row)

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write the cosine similarities between the first two modalities of a few clips of `split`.

        In `output_directory / "cosines.json"`, a trained model has the largest values on the diagonal.
        """
        rows = select_sample_rows(self.load_dataset(split))
        with self.model.use_eval_mode():
            inputs = self.create_inputs(self.collate(rows))
            first, second = (self.model.embed(name, inputs) for name in self.model.config.modalities[:2])
        write_json(
            output_directory / "cosines.json",
            {"ids": [row["id"] for row in rows], "cosines": (first @ second.T).tolist()},
        )

    def save(self, output_directory: Path) -> None:
        """Save the model and its processor in `output_directory`."""
        self.model.save_pretrained(output_directory)
        self.processor.save_pretrained(output_directory)


def _read_row(clip: Clip, *, config: MugenRetrieverConfig, frame_size: Any) -> dict[str, Any]:
    row: dict[str, Any] = {"id": clip.id, "texts": clip.texts}
    if "video" in config.modalities:
        row["video"] = clip.read_video(frame_size, config.frames)
    if "audio" in config.modalities:
        row["audio"] = clip.read_audio()
    return row
