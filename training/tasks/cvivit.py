"""The `cvivit` task: C-ViViT on windows of stories or clips, with optional perceptual and adversarial losses."""

from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from transformers import AutoModel
from transformers.utils.constants import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from mugen_story.files import write_bytes
from mugen_story.hub_datasets.clips.loading import open_clip_source
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.media import encode_mp4
from mugen_story.models.cvivit.modeling_cvivit import CViViT, CViViTOutput
from mugen_story.models.layers.patches import to_signal
from mugen_story.models.loading import wrap_load_errors
from mugen_story.training.data.clip_models import create_or_load_clip_model
from mugen_story.training.data.tokenizer_collators import VideoTokenizerCollator
from mugen_story.training.data.windows import WINDOW_SETTINGS, WindowShape, load_windows
from mugen_story.training.data_settings import resolve_data_settings
from mugen_story.training.model_setup import create_or_load_model
from mugen_story.training.recipe import Recipe

from .base import Batch, select_sample_rows
from .tokenizers import TokenizerTask

_LOSS_SETTINGS = {"perceptual_weight": 0, "perceptual_model": "microsoft/resnet-50", "adversarial_weight": 0}


def _create_critic(hidden_channels: int = 64) -> nn.Module:
    """Create a patch discriminator over two consecutive frames, so that it detects flicker as well as blur."""
    layers: list[nn.Module] = [nn.Conv2d(6, hidden_channels, kernel_size=4, stride=2, padding=1), nn.LeakyReLU(0.2)]
    for in_channels in (hidden_channels, 2 * hidden_channels):
        layers += [
            nn.Conv2d(in_channels, 2 * in_channels, kernel_size=4, stride=2, padding=1),
            nn.GroupNorm(8, 2 * in_channels),
            nn.LeakyReLU(0.2),
        ]
    return nn.Sequential(*layers, nn.Conv2d(4 * hidden_channels, 1, kernel_size=3, padding=1))


class CViViTTask(TokenizerTask):
    """Trains a `CViViT`. Real video benefits from `data.perceptual_weight` and `data.adversarial_weight`.

    Args:
        recipe: The run's recipe.
        data: Stories, game clips or imported videos.
    """

    model: CViViT

    def __init__(self, recipe: Recipe, data: ShardFolder) -> None:
        self.data = data
        self.settings = resolve_data_settings(recipe, **WINDOW_SETTINGS, **_LOSS_SETTINGS)
        if data.manifest.kind == "videos":
            self.model = create_or_load_clip_model(recipe, CViViT, open_clip_source(data))
        else:
            self.model = create_or_load_model(recipe, CViViT, art="")
        self.model.config.art = self.load_dataset("train").datasets[0].art
        self.set_collator(VideoTokenizerCollator(self.model))
        if self.settings["perceptual_weight"]:
            path = self.settings["perceptual_model"]
            with wrap_load_errors(path):
                self.perceptual_model = AutoModel.from_pretrained(path, dtype=torch.float32)
            self.perceptual_model.eval().requires_grad_(False)
        if self.settings["adversarial_weight"]:
            self.model.critic = _create_critic()  # as a submodule, it is optimized and checkpointed with the model
        # A forward hook runs inside `DistributedDataParallel`, which must observe every use of the critic's weights.
        self.model.register_forward_hook(self._add_losses, with_kwargs=True)

    def load_dataset(self, split: str) -> Any:
        """Return the windows of `split`, each of `config.frames` frames."""
        config = self.model.config
        shape = WindowShape(size=self.model.frame_size, fps=config.fps, context_frames=config.frames - 1, new_frames=1)
        return load_windows(self.data, split, settings=self.settings, shape=shape, return_sprite_mask=True)

    def _add_losses(self, model: nn.Module, _: Any, inputs: Batch, output: CViViTOutput) -> dict[str, Any]:
        losses = dict(output)
        real, fake = to_signal(inputs["videos"], torch.float32), output["reconstruction"]
        first_frame = int(torch.randint(max(real.shape[1] - 1, 1), ())) if model.training else 0
        # Two consecutive frames approximate the clip at a fifth of the cost.
        frame_pair = [first_frame, min(first_frame + 1, real.shape[1] - 1)]
        real, fake = (video[:, frame_pair].movedim(4, 2) for video in (real, fake))
        if weight := self.settings["perceptual_weight"]:
            real_features = self._extract_features(real.flatten(0, 1))
            fake_features = self._extract_features(fake.flatten(0, 1))
            distances = [
                (real_stage - fake_stage).square().sum(1).mean()
                for real_stage, fake_stage in zip(real_features, fake_features)
            ]
            losses["perceptual_loss"] = torch.stack(distances).mean()
            losses["loss"] = losses["loss"] + weight * losses["perceptual_loss"]
        # The critic changes during training, so its losses would make evaluations incomparable.
        if (weight := self.settings["adversarial_weight"]) and model.training:
            critic = model.get_submodule("critic")
            real, fake = real.flatten(1, 2), fake.flatten(1, 2)
            frozen_weights = {name: value.detach() for name, value in critic.named_parameters()}
            losses["adversarial_loss"] = F.softplus(-torch.func.functional_call(critic, frozen_weights, fake)).mean()
            losses["critic_loss"] = (1 - critic(real)).relu().mean() + (1 + critic(fake.detach())).relu().mean()
            losses["loss"] = losses["loss"] + weight * (losses["adversarial_loss"] + losses["critic_loss"])
        return losses

    def _extract_features(self, frames: torch.Tensor) -> list[torch.Tensor]:
        """Return the perceptual model's hidden states, normalized to unit length along axis 1."""
        mean, std = frames.new_tensor([IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD])[..., None, None]
        pixel_values = ((frames + 1) / 2 - mean) / std
        outputs = self.perceptual_model.to(frames.device)(pixel_values, output_hidden_states=True)
        return [F.normalize(stage.float() if stage.ndim == 4 else stage.float().mT) for stage in outputs.hidden_states]

    def write_samples(self, output_directory: Path, split: str) -> None:
        """Write windows of `split` next to their reconstructions in `output_directory`."""
        for index, row in enumerate(select_sample_rows(self.load_dataset(split))):
            comparison = np.concatenate([row.video, self.reconstruct(row.video)], 2)
            write_bytes(output_directory / f"{index}.mp4", encode_mp4(comparison, self.model.config.fps))

    def save(self, output_directory: Path) -> None:
        """Remove the critic, and save the model and its processor in `output_directory`."""
        if self.settings["adversarial_weight"]:
            del self.model.critic
        super().save(output_directory)
