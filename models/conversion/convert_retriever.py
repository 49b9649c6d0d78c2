"""Conversion of the MUGEN authors' retrievers, and of the pretrained backbones that those are initialized from."""

from pathlib import Path
from typing import Any

from transformers import AutoTokenizer, DistilBertTokenizer, ResNetForImageClassification

from mugen_story.errors import MugenStoryError
from mugen_story.files import PathLike
from mugen_story.limits import check_file
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.retriever.configuration_retriever import MugenRetrieverConfig
from mugen_story.models.retriever.encoders import create_resnet18_config
from mugen_story.models.retriever.modeling_retriever import MugenRetriever, get_pair_name

from .checkpoint_utils import (
    MAX_VOCABULARY_FILE_BYTES,
    Checkpoint,
    StateDict,
    count_layers,
    load_checkpoint,
    load_weights,
    rename_keys,
)

DISTILBERT = "distilbert/distilbert-base-uncased"
_KEY_PREFIXES = {"video": ("visual", "image"), "audio": ("audial", "audio"), "text": ("text", "text")}
_BACKBONE_KEY_RENAMES: dict[str, dict[str, Any]] = {
    "video": {
        r"^base\.": "features.",
        r"branch0\.0\.": "branch0.",
        r"\.(conv|bn)_([st])\.": lambda match: f".{'st'.index(match[2])}.{int(match[1] == 'bn')}.",
        r"\.(conv|bn)\.": lambda match: f".{int(match[1] == 'bn')}.",
    },
    "audio": {
        r"^conv1\.": "embedder.embedder.convolution.",
        r"^bn1\.": "embedder.embedder.normalization.",
        r"^layer(\d)\.": lambda match: f"encoder.stages.{int(match[1]) - 1}.layers.",
        r"\.conv(\d)\.": lambda match: f".layer.{int(match[1]) - 1}.convolution.",
        r"\.bn(\d)\.": lambda match: f".layer.{int(match[1]) - 1}.normalization.",
        r"downsample\.0": "shortcut.convolution",
        r"downsample\.1": "shortcut.normalization",
    },
    "text": {},
}
_PROJECTION_KEY_RENAMES = {"linear1": "first", "linear2": "second", "layer_norm": "norm"}


def _convert_backbone_weights(weights: StateDict, modality: str) -> StateDict:
    selected = {key: value for key, value in weights.items() if not key.startswith("fc.") and "position_ids" not in key}
    return rename_keys(selected, _BACKBONE_KEY_RENAMES[modality])


def load_backbone_weights(path: PathLike, modality: str) -> StateDict:
    """Load the pretrained weights of one of the paper's encoders.

    Args:
        path: `S3D_kinetics400.pt` for video, or VGGSound's `H.pth.tar` for audio.
        modality: `"video"` or `"audio"`.

    Returns:
        The state dict of that encoder's `backbone`.
    """
    checkpoint = load_checkpoint(Path(path), ["s3d" if modality == "video" else "vggsound"])
    return _convert_backbone_weights(checkpoint.select_weights("" if modality == "video" else "audnet."), modality)


def load_wordpiece_tokenizer(source: PathLike, vocab_size: int, max_length: int) -> Any:
    """Load DistilBERT's tokenizer.

    Args:
        source: A Hub id, a directory, or a `vocab.txt` file.
        vocab_size: The size that its vocabulary must have.
        max_length: The number of tokens that texts are truncated to.

    Returns:
        A tokenizer that treats special tokens in a text as ordinary characters.
    """
    if Path(source).is_file():
        check_file(Path(source), "DistilBERT's vocab.txt", MAX_VOCABULARY_FILE_BYTES)
    try:
        if Path(source).is_file():
            tokens = Path(source).read_text("utf-8-sig").splitlines()
            tokenizer: Any = DistilBertTokenizer({token: index for index, token in enumerate(tokens)})
        else:
            tokenizer = AutoTokenizer.from_pretrained(source, trust_remote_code=False)
    except (OSError, ValueError):
        raise MugenStoryError(
            f"DistilBERT's tokenizer could not be read from {source}. Pass its directory or its vocab.txt."
        ) from None
    if len(tokenizer) != vocab_size:
        raise MugenStoryError(
            f"{source} has a vocabulary of {len(tokenizer)}, not {vocab_size}. Pass DistilBERT's tokenizer."
        )
    tokenizer.model_max_length, tokenizer.split_special_tokens = max_length, True
    return tokenizer


def convert_retriever(checkpoint: Checkpoint, tokenizer_path: Path | None) -> tuple[MugenRetriever, MugenProcessor]:
    """Convert a pairwise or joint retriever.

    Args:
        checkpoint: A checkpoint of the architecture `"retriever"`.
        tokenizer_path: DistilBERT's tokenizer. If None, it is downloaded when the retriever takes text.

    Returns:
        The model and its processor.
    """
    modalities = [
        name for name, (encoder, _) in _KEY_PREFIXES.items() if checkpoint.select_weights(f"{encoder}_encoder.")
    ]
    weights: StateDict = {}
    for modality in modalities:
        encoder, projection = _KEY_PREFIXES[modality]
        backbone = _convert_backbone_weights(checkpoint.select_weights(f"{encoder}_encoder.model."), modality)
        weights |= rename_keys(backbone, {"^": f"encoders.{modality}.backbone."})
        weights |= rename_keys(
            checkpoint.select_weights(f"{projection}_projection."),
            _PROJECTION_KEY_RENAMES | {"^": f"projections.{modality}."},
        )
    # A pairwise model has one `temperature`. The joint one has suffixes of initials, such as `temperature_va`.
    for initials, temperature in checkpoint.select_weights("temperature").items():
        pair = [name for name in modalities if name[0] in initials or not initials]
        weights[f"temperatures.{get_pair_name(*pair)}"] = temperature

    config, tokenizer = MugenRetrieverConfig(art="official", modalities=modalities), None
    if "text" in modalities:
        text_weights = checkpoint.select_weights("text_encoder.model.")
        vocab_size = len(text_weights["embeddings.word_embeddings.weight"])
        config.distilbert = {
            "vocab_size": vocab_size,
            "n_layers": count_layers(text_weights, r"transformer\.layer\.(\d+)"),
        }
        tokenizer = load_wordpiece_tokenizer(tokenizer_path or DISTILBERT, vocab_size, config.text_length)
    return load_weights(MugenRetriever(config), weights), MugenProcessor.from_model_config(config, tokenizer)


def convert_vggsound(checkpoint: Checkpoint) -> ResNetForImageClassification:
    """Convert the VGGSound audio classifier.

    Args:
        checkpoint: A checkpoint of the architecture `"vggsound"`.

    Returns:
        The equivalent transformers model, in eval mode.
    """
    weights = checkpoint.select_weights("audnet.")
    model = ResNetForImageClassification(create_resnet18_config(num_labels=len(weights["fc.weight"])))
    classifier = {f"classifier.1.{name}": weights[f"fc.{name}"] for name in ("weight", "bias")}
    return load_weights(model, rename_keys(_convert_backbone_weights(weights, "audio"), {"^": "resnet."}) | classifier)
