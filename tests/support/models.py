"""Factories of tiny models and inputs, and helpers for the model tests."""

import numpy as np
import torch
from torch import nn

from mugen_story import models
from mugen_story.models import CompactVideoTokenizer, CompactVideoTokenizerConfig, MugenGPT, MugenGPTConfig
from mugen_story.models.layers.transformer_block import TransformerBlock
from mugen_story.models.modeling_utils import MugenModel

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
MODEL_CLASSES = [value for value in vars(models).values() if isinstance(value, type) and issubclass(value, MugenModel)]


def create_compact_tokenizer():
    torch.manual_seed(0)
    return CompactVideoTokenizer(CompactVideoTokenizerConfig(size=32, frames=2, width=16, levels=[8, 5, 5])).eval()


def create_gpt(plan=(), **settings):
    torch.manual_seed(0)
    modalities = {
        "text": {"vocab_size": 20, "grid": [5]},
        "video": {"vocab_size": 30, "grid": [4, 2, 3], "code_size": 2, **({"plan": list(plan)} if plan else {})},
        "audio": {"vocab_size": 10, "grid": [7], "code_size": 2},
    }
    directions = [f"{source}->{target}" for source in modalities for target in modalities if source != target]
    model = MugenGPT(
        MugenGPTConfig(modalities=modalities, directions=directions, width=36, layers=2, heads=2, **settings)
    )
    for embedding in model.sides.values():
        for tensor in (getattr(embedding, "codebook", None), embedding.head.weight if "style" in settings else None):
            if tensor is not None:
                tensor.data.normal_()
    return model.eval()


def create_random_ids(model, modality, batch_size=3):
    return torch.randint(model.get_embedding(modality).vocab_size, (batch_size, *model.get_embedding(modality).grid))


def create_video_vqvae(**settings):
    defaults = {
        "size": 32,
        "frames": 4,
        "downsample": [2, 8, 8],
        "width": 16,
        "blocks": 1,
        "vocab_size": 32,
        "code_size": 8,
    }
    return models.VideoVQVAE(models.VideoVQVAEConfig(**defaults | settings))


def create_audio_vqvae():
    return models.AudioVQVAE(models.AudioVQVAEConfig(compression=8, width=16, depth=1, vocab_size=32, code_size=4))


def create_retriever(modalities=("video", "audio", "text")):
    defaults = {"size": 32, "frames": 4, "width": 16, "layers": 1, "text_vocab_size": 20, "initial_temperature": 2}
    return models.MugenRetriever(models.MugenRetrieverConfig(style="compact", modalities=modalities, **defaults))


def create_batch(clips):
    selected_clips = [clips[index] for index in (0, 9, 18, 27)]
    return {
        "videos": np.stack([clip.render(32, 4) for clip in selected_clips]),
        "audio": np.stack([clip.sound() for clip in selected_clips]),
        "input_ids": torch.randint(20, (4, 6)),
    }


def train_model(model, inputs, step_count, learning_rate=3e-3):
    optimizer, losses = torch.optim.Adam(model.train().parameters(), learning_rate), []
    for _ in range(step_count):
        optimizer.zero_grad()
        (loss := model(**inputs).loss).backward()
        optimizer.step()
        losses.append(loss.item())
    return losses


def compute_relative_error(actual, expected):
    return ((actual - expected).norm() / expected.norm()).item()


def create_blocks(paper_style, width=48):
    blocks = nn.ModuleList(TransformerBlock(width, 2, paper_style=paper_style) for _ in range(2)).eval().to(DEVICE)
    for parameter in blocks.parameters():
        if parameter.ndim == 1:
            parameter.data += 0.2 * torch.randn_like(parameter)
    return list(blocks)
