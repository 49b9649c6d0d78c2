"""The `effect_tokenizer` task: sound effect detection on game clips, with labels from game state."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mugen_story.files import write_bytes
from mugen_story.hub_datasets.art.mixer import EFFECTS, Mixer
from mugen_story.hub_datasets.clips.base import ClipDataset
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.media import SAMPLE_RATE, encode_audio
from mugen_story.models.effect_tokenizer.modeling_effect_tokenizer import EffectTokenizer
from mugen_story.training.data.map_datasets import SeededDataset
from mugen_story.training.data.scene_labels import create_effect_labels
from mugen_story.training.model_setup import create_or_load_model
from mugen_story.training.recipe import Recipe

from .base import Batch, select_sample_rows
from .tokenizers import GameStateTask

_SAMPLES_PER_FRAME = SAMPLE_RATE // FPS


class EffectTokenizerTask(GameStateTask):
    """Trains an `EffectTokenizer`. Its input is augmented with music, random gain, a time shift and noise.

    Args:
        recipe: The run's recipe.
        data: Game clips.
    """

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        super().__init__(recipe, data)
        derived_settings = {"vocab_size": 1 + len(EFFECTS), "compression": _SAMPLES_PER_FRAME}
        self.model = create_or_load_model(
            recipe, EffectTokenizer, art=self.pack.name, get_derived_settings=lambda: derived_settings
        )
        self.collate = torch.utils.data.default_collate

    def load_dataset(self, split: str) -> SeededDataset:
        """Return one example per clip of `split`: clean `audio`, `augmented` audio and per-frame `labels`."""
        clips = self.load_clips(split)
        effects_mixer, full_mixer = Mixer(self.pack, ["effects"]), Mixer(self.pack)
        create_example = partial(_create_example, clips, effects_mixer=effects_mixer, full_mixer=full_mixer)
        return SeededDataset(len(clips), create_example)

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write augmented audio from `split`, followed by its reconstruction, to `output_directory`."""
        for index, row in enumerate(select_sample_rows(self.load_dataset(split))):
            comparison = np.r_[row["augmented"], self.reconstruct(row["augmented"])]
            write_bytes(output_directory / f"{index}.wav", encode_audio(comparison, "wav"))


def _create_example(
    clips: ClipDataset, index: int, rng: np.random.Generator, *, effects_mixer: Mixer, full_mixer: Mixer
) -> Batch:
    episode: Any = clips[index].episode
    audio = effects_mixer.mix(episode)
    augmented = full_mixer.mix(episode) if rng.random() < 0.7 else audio
    augmented = augmented * rng.uniform(0.3, 1.5)
    shift = rng.uniform(-0.4, 0.4) * _SAMPLES_PER_FRAME
    augmented = np.roll(augmented, int(shift) if rng.random() < 0.5 else 0)
    noise = rng.random(len(augmented), np.float32) - 0.5
    augmented += noise * 0.04 * rng.random() ** 4
    return {"audio": audio, "augmented": augmented, "labels": create_effect_labels(episode)}
