"""The MUGEN retriever, a contrastive model that embeds video, audio and text in a joint space."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.utils import ModelOutput

from ..configuration_utils import get_height_width
from ..modeling_utils import Array, MugenModel, add_standard_options, check_audio, check_videos
from ..utils.distributed import all_gather_rows
from .configuration_retriever import MODALITIES, MugenRetrieverConfig
from .encoders import (
    DistilBertEncoder,
    ResNetEncoder,
    S3DEncoder,
    SmallAudioEncoder,
    SmallTextEncoder,
    SmallVideoEncoder,
)

_MAX_TEMPERATURE = 100


@dataclass
class RetrieverOutput(ModelOutput):
    """The output of `MugenRetriever`. A field is None if its inputs were not passed.

    Attributes:
        loss: The symmetric contrastive loss, summed over pairs of modalities.
        accuracy: The in-batch top-1 retrieval accuracy, averaged over those pairs.
        video_embeds: float32 `(batch_size, embedding_size)`, of unit length.
        audio_embeds: Likewise.
        text_embeds: Likewise.
        hidden_states: With `output_hidden_states`, the output of each encoder block, for video, audio and then text.
    """

    loss: torch.Tensor | None = None
    accuracy: torch.Tensor | None = None
    video_embeds: torch.Tensor | None = None
    audio_embeds: torch.Tensor | None = None
    text_embeds: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None


class _Projection(nn.Module):
    def __init__(self, in_features: int, out_features: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = (
            nn.Linear(in_features, out_features, bias=False),
            nn.Linear(out_features, out_features, bias=False),
        )
        self.dropout, self.norm = nn.Dropout(dropout), nn.LayerNorm(out_features)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        x = self.first(features)
        return F.normalize(self.norm(x + self.dropout(self.second(F.gelu(x)))).float(), dim=-1)


def _create_encoder(config: MugenRetrieverConfig, modality: str) -> Any:
    if config.style == "paper":
        if modality == "text":
            return DistilBertEncoder(config.distilbert)
        return S3DEncoder() if modality == "video" else ResNetEncoder()
    if modality == "video":
        return SmallVideoEncoder(config.width, config.layers, get_height_width(config.size), config.frames)
    if modality == "audio":
        return SmallAudioEncoder(config.width, config.layers, config.samples)
    return SmallTextEncoder(config.width, config.layers, config.text_vocab_size, config.text_length)


def get_pair_name(first: str, second: str) -> str:
    """Name a pair of modalities, in either order.

    Args:
        first: One of `MODALITIES`.
        second: Another one.

    Returns:
        The pair's key in `MugenRetriever.temperatures`, such as `"video_text"`.
    """
    return "_".join(sorted((first, second), key=MODALITIES.index))


class MugenRetriever(MugenModel):
    """One encoder and one projection for each modality, and a learned temperature for each pair of them.

    Args:
        config: The model's configuration.
    """

    config: MugenRetrieverConfig
    main_input_name = "videos"
    supports_gradient_checkpointing = True
    _no_split_modules = ["_EncoderLayer", "SepInceptionBlock3D", "ResNetBasicLayer", "TransformerBlock"]  # noqa: RUF012

    def __init__(self, config: MugenRetrieverConfig) -> None:
        super().__init__(config)
        encoders = {name: _create_encoder(config, name) for name in MODALITIES if name in config.modalities}
        self.encoders = nn.ModuleDict(encoders)
        self.projections = nn.ModuleDict(
            {
                name: _Projection(encoder.width, config.embedding_size, config.dropout)
                for name, encoder in encoders.items()
            }
        )
        self.temperatures = nn.ParameterDict(
            {get_pair_name(*pair): torch.zeros(()) for pair in combinations(encoders, 2)}
        )
        if "text" in encoders:
            table_name = "backbone.embeddings.word_embeddings" if config.style == "paper" else "words"
            self.input_embedding_name = f"encoders.text.{table_name}"
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear | nn.Conv2d | nn.Conv3d):
            init.kaiming_normal_(module.weight, nonlinearity="linear" if isinstance(module, nn.Linear) else "relu")
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.7)
        elif module is self.temperatures:
            for temperature in module.parameters():
                init.constant_(temperature, self.config.initial_temperature)

    def extract_features(self, modality: str, inputs: Mapping[str, Any]) -> torch.Tensor:
        """Run one modality's encoder, without the projection.

        Args:
            modality: One of `config.modalities`.
            inputs: The processor's output.

        Returns:
            `(batch_size, encoder.width)`.
        """
        config = self.config
        if modality not in self.encoders:
            raise ValueError(
                f"This retriever takes no {modality}. Its modalities are {' and '.join(config.modalities)}."
            )
        if modality == "text":
            ids, mask = self.as_tensor(inputs["input_ids"]), inputs.get("attention_mask")
            return self.encoders["text"](ids, torch.ones_like(ids) if mask is None else self.as_tensor(mask))
        if modality == "video":
            media, expected_shape = (
                check_videos(self.as_tensor(inputs["videos"])),
                [config.frames, *get_height_width(config.size), 3],
            )
        else:
            media, expected_shape = check_audio(self.as_tensor(inputs["audio"]), 1), [config.samples]
        if list(media.shape[1:]) != expected_shape:
            raise ValueError(
                f"Expected a batch of {expected_shape}, got {list(media.shape)}. Use this model's processor."
            )
        return self.encoders[modality](media)

    def embed(self, modality: str, inputs: Mapping[str, Any]) -> torch.Tensor:
        """Embed one modality in the joint space.

        Args:
            modality: One of `config.modalities`.
            inputs: The processor's output.

        Returns:
            float32 `(batch_size, embedding_size)`, of unit length.
        """
        features = self.extract_features(modality, inputs)
        return self.projections[modality](features)

    def scale(self, first: str, second: str) -> torch.Tensor:
        """Compute the factor that converts cosine similarities to logits.

        Args:
            first: A modality.
            second: Another modality. If it equals `first`, the result is the maximum over all pairs with `first`.

        Returns:
            The scalar `exp(temperature)`.
        """
        pairs = [get_pair_name(first, other) for other in self.encoders if other != first and second in (first, other)]
        temperature = torch.stack([self.temperatures[pair] for pair in pairs]).max()
        return temperature.clamp(max=_MAX_TEMPERATURE).exp()

    @add_standard_options
    def forward(
        self,
        videos: Array | None = None,
        audio: Array | None = None,
        input_ids: Array | None = None,
        attention_mask: Array | None = None,
        return_loss: bool = True,
        *,
        output_hidden_states: bool | None = None,
    ) -> RetrieverOutput:
        """Embed the inputs, and compute the contrastive loss of each pair of modalities with equal batch sizes.

        In distributed training, the rows of all processes serve as negatives.

        Args:
            videos: uint8 `(batch_size, frames, height, width, 3)`.
            audio: Float `(batch_size, samples)`.
            input_ids: int64 `(batch_size, length)`.
            attention_mask: `(batch_size, length)`, 0 for padding. None means no padding.
            return_loss: Ignored. Its presence tells `Trainer` that the model returns a loss without labels.
            output_hidden_states: Whether to return the output of each block.

        Returns:
            The embeddings, the loss and the accuracy.
        """
        inputs = {"videos": videos, "audio": audio, "input_ids": input_ids, "attention_mask": attention_mask}
        modalities = [name for name, value in zip(MODALITIES, (videos, audio, input_ids)) if value is not None]
        with self.record_hidden_states(output_hidden_states) as get_hidden_states:
            embeds = {name: self.embed(name, inputs) for name in modalities}
        global_embeds = {name: all_gather_rows(self, local_embeds) for name, local_embeds in embeds.items()}
        losses, accuracies = [], []
        for first, second in combinations(modalities, 2):
            if len(embeds[first]) == len(embeds[second]):
                with torch.autocast(self.device.type, enabled=False):
                    similarity = global_embeds[first] @ global_embeds[second].T * self.scale(first, second)
                labels = torch.arange(len(similarity), device=self.device)
                losses.append((F.cross_entropy(similarity, labels) + F.cross_entropy(similarity.T, labels)) / 2)
                accuracies.append((similarity.argmax(1) == labels).float().mean())
        return RetrieverOutput(
            loss=torch.stack(losses).sum() if losses else None,
            accuracy=torch.stack(accuracies).mean() if accuracies else None,
            video_embeds=embeds.get("video"),
            audio_embeds=embeds.get("audio"),
            text_embeds=embeds.get("text"),
            hidden_states=get_hidden_states(),
        )
