"""Conversion of the MUGEN authors' video and audio VQ-VAEs, from their own checkpoints or from within a GPT's."""

import re
from collections.abc import Mapping
from typing import Any

import torch

from mugen_story.errors import MugenStoryError
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.vqvae.configuration_vqvae import AudioVQVAEConfig, VideoVQVAEConfig
from mugen_story.models.vqvae.modeling_audio_vqvae import AudioVQVAE
from mugen_story.models.vqvae.modeling_video_vqvae import VideoVQVAE

from .checkpoint_utils import (
    Checkpoint,
    StateDict,
    count_layers,
    fuse_qkv_projections,
    load_checkpoint,
    load_weights,
    rename_keys,
)

_CLIP_SECONDS = 3.2
_VIDEO_KEY_RENAMES = {
    r"\.convt?\.(weight|bias)$": r".\1",
    r"\.convt?s\.": ".steps.",
    r"\.conv_last\.": ".mix.",
    r"\.res_stack\.": ".blocks.",
    r"\.block\.8\.attn_(.)\.": lambda match: f".attentions.{'thw'.index(match[1])}.",
    r"\.block\.": ".layers.",
    r"\.fc\.": ".out.",
    r"^pre_vq_conv": "encoder.to_latents",
    r"^post_vq_conv": "decoder.from_codes",
    r"^codebook\.embeddings": "quantizer.codes",
    r"^codebook\.N": "quantizer.counts",
    r"^codebook\.z_avg": "quantizer.sums",
}
# Jukebox saves no usage counts. Starting from this value, an unused code is reinitialized after 450 training steps.
_ASSUMED_COUNT = 100.0
_AUDIO_PRESET = re.compile(r"vqvae_coinrun_\d+x_full_mix")


def convert_video_vqvae(weights: StateDict, settings: Mapping[str, Any]) -> VideoVQVAE:
    """Convert a video VQ-VAE.

    Args:
        weights: The original state dict.
        settings: Its hyperparameters, with `resolution`, `sequence_length` and `downsample`.

    Returns:
        The model, in eval mode.
    """
    width, _, kernel_size, *_ = weights["encoder.convs.0.conv.weight"].shape
    config = VideoVQVAEConfig(
        art="official",
        vocab_size=len(weights["codebook.embeddings"]),
        code_size=weights["codebook.embeddings"].shape[1],
        size=settings["resolution"],
        frames=settings["sequence_length"],
        fps=settings["sequence_length"] / _CLIP_SECONDS,
        downsample=list(settings["downsample"]),
        width=width,
        blocks=count_layers(weights, r"encoder\.res_stack\.(\d+)\.block"),
        kernel_size=kernel_size,
    )
    return load_weights(VideoVQVAE(config), fuse_qkv_projections(rename_keys(weights, _VIDEO_KEY_RENAMES)))


def convert_audio_vqvae(weights: StateDict, settings: Mapping[str, Any]) -> AudioVQVAE:
    """Convert an audio VQ-VAE.

    Args:
        weights: The original Jukebox state dict.
        settings: Its hyperparameters. Missing ones default to those of the paper.

    Returns:
        The model, in eval mode.
    """
    if settings.get("dilation_cycle") or not settings.get("vqvae_reverse_decoder_dilation", True):
        raise MugenStoryError(
            "This Jukebox model uses dilation_cycle or unreversed decoder dilations. Pass one of MUGEN's checkpoints."
        )
    codes, stage_pattern = weights["bottleneck.level_blocks.0.k"], r"encoders\.0\.level_blocks\.0\.model\."
    bandwidth = settings.get("bandwidth") or {}
    config = AudioVQVAEConfig(
        art="official",
        vocab_size=len(codes),
        code_size=codes.shape[1],
        compression=2 ** count_layers(weights, stage_pattern + r"(\d+)\.0\."),
        width=len(weights["encoders.0.level_blocks.0.model.0.0.weight"]),
        depth=count_layers(weights, stage_pattern + r"0\.1\.model\.(\d+)"),
        dilation_growth=settings.get("dilation_growth_rate", 3),
        commitment_weight=settings.get("commit", 0.02),
        signal_variance=float(bandwidth.get("l2", AudioVQVAEConfig.signal_variance)),
        spectrum_norm=float(bandwidth.get("spec", AudioVQVAEConfig.spectrum_norm)),
    )
    model = AudioVQVAE(config)
    # Both models have their layers in the same order, with different nesting, so the weights are matched by position.
    keys = [key for key in model.state_dict() if not key.startswith("quantizer")]
    tensors = [
        value for prefix in ("encoders.", "decoders.") for key, value in weights.items() if key.startswith(prefix)
    ]
    statistics = {"codes": codes, "sums": codes * _ASSUMED_COUNT, "counts": torch.full((len(codes),), _ASSUMED_COUNT)}
    quantizer_weights = {f"quantizer.{key}": value for key, value in statistics.items()}
    return load_weights(model, dict(zip(keys, tensors, strict=True)) | quantizer_weights)


CONVERTERS = {"video": convert_video_vqvae, "audio": convert_audio_vqvae}


def convert_embedded_vqvae(gpt: Checkpoint, modality: str) -> MediaTokenizer:
    """Convert a VQ-VAE whose weights are part of a GPT's checkpoint.

    Settings that cannot be inferred are read from the VQ-VAE checkpoint whose path the GPT records.

    Args:
        gpt: A checkpoint of the architecture `"gpt"`.
        modality: `"video"` or `"audio"`.

    Returns:
        The model, in eval mode.
    """
    weights, recorded_path = gpt.select_weights(f"{modality}_vqvae."), gpt.settings.get(f"{modality}_vqvae")
    settings: Mapping[str, Any] | None = None
    if modality == "video":
        settings = _infer_video_settings(gpt, weights)
    elif _AUDIO_PRESET.fullmatch(str(recorded_path)):
        settings = {}  # the authors' presets use the defaults
    if settings is None and (path := gpt.find_recorded_file(recorded_path)):
        settings = load_checkpoint(path, [f"{modality}_vqvae"]).settings
    if settings is None or not weights:
        raise MugenStoryError(
            f"{gpt.path} lacks some settings of its {modality} VQ-VAE, and {recorded_path} is not under any of its "
            "parent directories. Pass that VQ-VAE's checkpoint with --vqvae."
        )
    return CONVERTERS[modality](weights, settings)


def _infer_video_settings(gpt: Checkpoint, weights: StateDict) -> Mapping[str, Any] | None:
    """Derive `downsample` from the GPT's position tables and clip shape. Return None if the layers contradict it."""
    grid = [len(gpt.weights[f"attn_stack.video_pos_emb.emb.d_{axis}"]) for axis in range(3)]
    clip_shape = [gpt.settings.get(name) or 0 for name in ("sequence_length", "resolution", "resolution")]
    factors = [length / grid_length for length, grid_length in zip(clip_shape, grid)]
    valid_factors = [2**steps for steps in range(count_layers(weights, r"encoder\.convs\.(\d+)") + 1)]
    if not set(factors) <= set(valid_factors) or max(factors) != valid_factors[-1]:
        return None
    return {**gpt.settings, "downsample": [int(factor) for factor in factors]}
