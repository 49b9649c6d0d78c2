"""Conversion of the MUGEN authors' GPT checkpoints, with their tokenizers, to pipelines."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, normalizers
from transformers import PreTrainedTokenizerFast

from mugen_story.errors import MugenStoryError
from mugen_story.limits import check_file
from mugen_story.models.gpt.configuration_gpt import MugenGPTConfig
from mugen_story.models.gpt.modeling_gpt import MugenGPT
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.tokenization_text import END_TOKEN, PAD_TOKEN, describe_text_tokens, wrap_bpe

from .checkpoint_utils import (
    MAX_VOCABULARY_FILE_BYTES,
    Checkpoint,
    count_layers,
    fuse_qkv_projections,
    load_checkpoint,
    load_weights,
    rename_keys,
)
from .convert_vqvae import CONVERTERS, convert_embedded_vqvae

_KEY_RENAMES = {
    r"^attn_stack\.attn_nets": "blocks",
    r"\.pre_attn_norm": ".attention_norm",
    r"\.pre_fc_norm": ".perceptron_norm",
    r"\.attn\.fc\.": ".attention_out.",
    r"\.attn\.w_": ".w_",
    r"\.fc_block\.0": ".expand",
    r"\.fc_block\.2": ".contract",
    r"\.g$": ".weight",
    r"\.b$": ".bias",
    r"^(\w+)_emb\.weight": r"sides.\1.tokens.weight",
    r"^attn_stack\.(\w+)_pos_emb\.weight": r"sides.\1.axes.0.weight",
    r"^attn_stack\.video_pos_emb\.emb\.d_(\d)": r"sides.video.axes.\1.weight",
}


def convert_gpt(checkpoint: Checkpoint, bpe_path: Path | None, vqvae_paths: Sequence[Path]) -> MugenPipeline:
    """Convert a GPT and its tokenizers.

    Args:
        checkpoint: A checkpoint of the architecture `"gpt"`.
        bpe_path: The JSON file of its text tokenizer. None uses the path that the checkpoint records.
        vqvae_paths: VQ-VAE checkpoints to use instead of the embedded ones.

    Returns:
        A pipeline for the checkpoint's direction.
    """
    settings = checkpoint.settings
    modalities = settings["input_modality"], settings["output_modality"]
    architectures = [f"{modality}_vqvae" for modality in modalities if modality != "text"]
    vqvaes = [load_checkpoint(path, architectures) for path in vqvae_paths]
    vqvae_checkpoints = {vqvae.architecture: vqvae for vqvae in vqvaes}
    weights = {
        key: value for key, value in checkpoint.weights.items() if "_vqvae." not in key and not key.endswith(".mask")
    }
    weights = fuse_qkv_projections(rename_keys(weights, _KEY_RENAMES))
    weights["start.weight"] = weights.pop("attn_stack.right_shift.sos")[None]

    tokenizers: dict[str, Any] = {}
    token_layouts = {}
    for modality in modalities:
        if modality == "text":
            tokenizers[modality] = _load_bpe_tokenizer(checkpoint, bpe_path)
            token_layouts[modality] = describe_text_tokens(tokenizers[modality])
            continue
        if vqvae := vqvae_checkpoints.get(f"{modality}_vqvae"):
            tokenizers[modality] = CONVERTERS[modality](vqvae.weights, vqvae.settings)
        else:
            tokenizers[modality] = convert_embedded_vqvae(checkpoint, modality)
        token_layouts[modality] = tokenizers[modality].describe_tokens()
        weights[f"sides.{modality}.codebook"] = tokenizers[modality].codebook
    # The original has one output layer for the concatenated vocabularies.
    vocab_sizes = [token_layouts[modality]["vocab_size"] for modality in modalities]
    for modality, head in zip(modalities, weights.pop("to_logit.weight").split(vocab_sizes)):
        weights[f"sides.{modality}.head.weight"] = head

    config = MugenGPTConfig(
        art="official",
        style="paper",
        modalities=token_layouts,
        directions=["->".join(modalities)],
        width=len(weights["norm.weight"]),
        layers=count_layers(weights, r"blocks\.(\d+)"),
        heads=settings["heads"],
        dropout=settings["dropout"],
        attention_dropout=settings["attn_dropout"],
        loss_weights={"->".join(modalities): [settings[f"loss_{modality}_weight"] for modality in modalities]},
        source_dropout=0,
    )
    components = {f"{modality}_tokenizer": tokenizer for modality, tokenizer in tokenizers.items()}
    return MugenPipeline(load_weights(MugenGPT(config), weights), **components, audio_peak=0.5)


def _load_bpe_tokenizer(checkpoint: Checkpoint, path: Path | None) -> PreTrainedTokenizerFast:
    recorded_path = checkpoint.settings.get("tokenizer_file")
    path = path or checkpoint.find_recorded_file(recorded_path)
    if path is None or not path.is_file():
        reason = (
            f"There is no file {path}"
            if path
            else f"The BPE file {recorded_path} is not under a parent directory of {checkpoint.path}"
        )
        raise MugenStoryError(
            f"{reason}. Checkpoints do not include it: pass tokenizer-coinrun_1024.json with --tokenizer."
        )
    check_file(path, "tokenizer-coinrun_1024.json", MAX_VOCABULARY_FILE_BYTES)
    try:
        bpe = Tokenizer.from_str(path.read_text("utf-8-sig"))
    except Exception:  # tokenizers raises `Exception` itself
        raise MugenStoryError(f"{path} is not a tokenizer's JSON file. Pass tokenizer-coinrun_1024.json.") from None
    max_length = len(checkpoint.weights["attn_stack.text_pos_emb.weight"])
    expected_vocab_size = len(checkpoint.weights["text_emb.weight"]) - max_length
    if bpe.get_vocab_size() != expected_vocab_size or None in (bpe.token_to_id(PAD_TOKEN), bpe.token_to_id(END_TOKEN)):
        raise MugenStoryError(
            f"{path} has a vocabulary of {bpe.get_vocab_size()}, but the GPT expects {expected_vocab_size} tokens, "
            f"including {PAD_TOKEN} and {END_TOKEN}. Pass the BPE file of its training run with --tokenizer."
        )
    bpe.normalizer = normalizers.Sequence([normalizers.Strip(), normalizers.Lowercase()])
    return wrap_bpe(bpe, max_length, numbered_padding=True)
