"""The `event_reader` task: per-frame event classification on augmented game clips."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from mugen_story.errors import MugenStoryError
from mugen_story.files import write_json
from mugen_story.hub_datasets.art.renderer import Renderer
from mugen_story.hub_datasets.art.sprite_placement import LAYERS
from mugen_story.hub_datasets.game.frame_labels import CLASS_COUNTS, IGNORE_INDEX, label_frames
from mugen_story.hub_datasets.game.rules import CLIP_FRAMES, FPS
from mugen_story.hub_datasets.loading import load_mugen
from mugen_story.hub_datasets.mugen.samples import load_dataset_art
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.event_reader.modeling_event_reader import EventReader
from mugen_story.models.loading import load_model
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.utils.devices import create_autocast
from mugen_story.training.data.map_datasets import SeededDataset
from mugen_story.training.data_settings import as_list, resolve_data_settings
from mugen_story.training.model_setup import create_or_load_model
from mugen_story.training.recipe import Recipe

from .base import Batch, SourceModel, Task, require_game_clips, select_sample_rows, select_scalars

# The extra copies of a clip for each of these words in its auto-text.
_EXTRA_COPIES = {"killed": 5, "gem": 1, "over": 2, "ladder": 1}
_RARE_EVENT_PATTERN = re.compile("|".join(_EXTRA_COPIES))
_PERTURB_CLIP_PROBABILITY = 0.2
_PERTURB_FRAME_PROBABILITY = 0.4
_REMOVE_PLAYER_PROBABILITY = 0.4  # in the other perturbed frames, the player is duplicated
_LABEL_ORDER = np.argsort(list(CLASS_COUNTS))  # the model sorts its label columns by name


class _ExampleSampler:
    """Renders examples, with clips repeated for each rare event. `row_indices` maps an example to its clip."""

    def __init__(self, rows: Any, config: Any, art: Any) -> None:
        self.rows = rows
        self.config = config
        copy_counts = [
            1 + sum(_EXTRA_COPIES[word] for word in set(_RARE_EVENT_PATTERN.findall(text)))
            for text in rows.data["auto_text"].to_pylist()
        ]
        self.row_indices = np.repeat(np.arange(len(rows)), copy_counts)
        self.renderer = Renderer(config.size, art, layers=LAYERS)
        self.no_player_renderer = Renderer(config.size, art, layers=set(LAYERS) - {"mugen"})
        self.player_renderer = Renderer(config.size, art, layers=["mugen"])
        self.frame_count = int((CLIP_FRAMES - 1) * config.lowest_fps / FPS) + 1

    def sample_example(self, index: int, rng: np.random.Generator) -> Batch:
        config = self.config
        # Sample from a wider range and clamp, so that the minimum and maximum frame rates are frequent.
        fps = rng.uniform(config.lowest_fps - 1, config.highest_fps + 1)
        fps = min(max(fps, config.lowest_fps), config.highest_fps)
        frame_indices = (np.arange(self.frame_count) * FPS / fps).astype(int)
        start = int(rng.integers(CLIP_FRAMES - frame_indices[-1]))
        episode = self.rows[int(self.row_indices[index])]["episode"][start : start + int(frame_indices[-1]) + 1]
        video = self.renderer.render_frames(episode, frame_indices)
        labels = label_frames(episode, frame_indices)
        if rng.random() < _PERTURB_CLIP_PROBABILITY:
            player_counts = labels[:, list(CLASS_COUNTS).index("mugens")]  # a view of `labels`
            is_perturbed = (rng.random(len(video)) < _PERTURB_FRAME_PROBABILITY) & (player_counts != IGNORE_INDEX)
            for frame in np.flatnonzero(is_perturbed):
                game_frame = frame_indices[frame : frame + 1]
                if rng.random() < _REMOVE_PLAYER_PROBABILITY:
                    video[frame] = self.no_player_renderer.render_frames(episode, game_frame)[0]
                    player_counts[frame] = 0
                else:
                    player = self.player_renderer.render_frames(episode, game_frame)[0]
                    video[frame] = self._paste_at_random_offset(video[frame], player, rng)
                    player_counts[frame] = 2
        return {"videos": video, "fps": np.float32(fps), "labels": labels[:, _LABEL_ORDER]}

    def _paste_at_random_offset(self, image: np.ndarray, overlay: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        size = self.config.size
        row_offset = rng.integers(size // 8, 7 * size // 8)
        column_offset = rng.choice([0, 0, rng.integers(size)])
        overlay = np.roll(overlay, (row_offset, column_offset), (0, 1))
        return np.where(overlay.any(2, keepdims=True), overlay, image)


class EventReaderTask(Task):
    """Trains an `EventReader` on clips at random frame rates, some with Mugen removed or duplicated.

    Args:
        recipe: `data.reconstructed` is the fraction of a batch that is replaced by its reconstruction from one of the
            video tokenizers in `data.tokenizer`.
        data: Game clips.
    """

    model: EventReader

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        require_game_clips(data)
        self.data = data
        self.settings = resolve_data_settings(recipe, art=None, tokenizer=None, reconstructed=0.25)
        self.pack = load_dataset_art(data, self.settings["art"])
        self.model = create_or_load_model(
            recipe, EventReader, art=self.pack.name, get_derived_settings=lambda: {"classes": CLASS_COUNTS}
        )
        self.collate = torch.utils.data.default_collate
        paths = as_list(self.settings["tokenizer"])
        self.tokenizers = [load_model(path, MediaTokenizer, "video tokenizer") for path in paths]
        size = self.model.config.size
        for path, tokenizer in zip(paths, self.tokenizers):
            if tokenizer.modality != "video" or tokenizer.config.size != size:
                raise MugenStoryError(f"data.tokenizer must be video tokenizers of model.size={size}, got {path}.")

    def get_source_models(self) -> list[SourceModel]:
        """Return the model and the video tokenizers."""
        return [self.model, *self.tokenizers]

    def load_dataset(self, split: str) -> SeededDataset:
        """Return the examples of `split`, with `videos`, `fps` and per-frame `labels`."""
        rows = load_mugen(self.data, split, modalities=("episode", "text"), config=self.settings["config"])
        sampler = _ExampleSampler(rows, self.model.config, self.pack)
        return SeededDataset(len(sampler.row_indices), sampler.sample_example)

    def compute_losses(self, model: Callable[..., Any], batch: Batch) -> dict[str, torch.Tensor]:
        """Replace the first videos of `batch` with their reconstructions, then run `model`."""
        videos = batch["videos"]
        reconstructed_count = round(len(videos) * self.settings["reconstructed"])
        if self.tokenizers and reconstructed_count:
            tokenizer_index = int(torch.randint(len(self.tokenizers), ())) if self.model.training else 0
            tokenizer = self.tokenizers[tokenizer_index]
            with create_autocast(videos.device):
                ids = torch.nn.Module.to(tokenizer, videos.device).encode(videos[:reconstructed_count])
                reconstructions = tokenizer.decode(ids)[:, : videos.shape[1]]
                videos = torch.cat([reconstructions, videos[reconstructed_count:]])
        return select_scalars(model(**batch | {"videos": videos}))

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write the true and predicted classes of each frame of a few clips of `split` to `output_directory`."""
        batch = self.collate(select_sample_rows(self.load_dataset(split)))
        with self.model.use_eval_mode():
            logits_by_name = self.model.split_logits(self.model(batch["videos"], batch["fps"]).logits)
        classes = {
            name: [labels.tolist(), logits.argmax(2).tolist()]
            for (name, logits), labels in zip(logits_by_name.items(), batch["labels"].unbind(2))
        }
        write_json(output_directory / "classes.json", classes)

    def save(self, output_directory: Path) -> None:
        """Save the model in `output_directory`."""
        self.model.save_pretrained(output_directory)
