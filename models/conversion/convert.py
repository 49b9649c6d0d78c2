"""The entry point of checkpoint conversion, which selects the converter and saves its result."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mugen_story.errors import MugenStoryError, translate_save_errors
from mugen_story.files import PathLike, check_empty_directory, finish_interrupted_move, stage_directory, write_bytes
from mugen_story.models.processing_mugen import MugenProcessor

from .checkpoint_utils import Checkpoint, load_checkpoint
from .convert_gpt import convert_gpt
from .convert_retriever import convert_retriever, convert_vggsound
from .convert_vqvae import CONVERTERS

_CARD_TEMPLATE = """---
license: cc-by-nc-4.0
tags: [mugen, mugen-story]
---

# MUGEN {architecture}

Converted from a checkpoint in the format of the MUGEN authors (https://arxiv.org/abs/2204.08058), whose weights are
for non-commercial use. Load it with `{loader}.from_pretrained`, after `import mugen_story.models`.
"""


def convert_checkpoint(
    checkpoint_path: PathLike,
    output_directory: PathLike,
    *,
    tokenizer_path: PathLike | None = None,
    vqvae_paths: Sequence[PathLike] = (),
) -> str:
    """Convert one of the MUGEN authors' checkpoints to a directory for `AutoModel` or, for a GPT, `MugenPipeline`.

    Args:
        checkpoint_path: The file of a VQ-VAE, a GPT, a retriever or the VGGSound backbone.
        output_directory: A new or empty directory.
        tokenizer_path: The BPE file of a GPT, or the DistilBERT tokenizer of a retriever. By default, the former is
            found by its recorded path, and the latter is downloaded.
        vqvae_paths: VQ-VAE checkpoints to use instead of those that are embedded in a GPT.

    Returns:
        A line that names the architecture and the class that loads the directory.
    """
    directory = Path(output_directory)
    finish_interrupted_move(directory)
    check_empty_directory(directory)
    checkpoint = load_checkpoint(Path(checkpoint_path))
    if vqvae_paths and checkpoint.architecture != "gpt":
        raise MugenStoryError(
            f"{checkpoint_path} holds {checkpoint.architecture} weights. Omit --vqvae, which applies only to GPTs."
        )
    try:
        components = _convert_components(
            checkpoint,
            tokenizer_path=None if tokenizer_path is None else Path(tokenizer_path),
            vqvae_paths=[Path(path) for path in vqvae_paths],
        )
    except MugenStoryError:
        raise
    except Exception as error:  # a key, shape or setting that the authors' code would not have written
        reason = " ".join(str(error).split())[:300]
        raise MugenStoryError(
            f"{checkpoint_path} does not fit MUGEN's {checkpoint.architecture} ({type(error).__name__}: {reason}). "
            "Check that the file is complete, and that it was trained with each --vqvae."
        ) from error
    loader = "mugen_story.MugenPipeline" if checkpoint.architecture == "gpt" else "transformers.AutoModel"
    with stage_directory(directory, {"convert": checkpoint.architecture}) as staging_directory:
        with translate_save_errors():
            for component in components:
                component.save_pretrained(staging_directory)
        write_bytes(
            staging_directory / "README.md",
            _CARD_TEMPLATE.format(architecture=checkpoint.architecture, loader=loader).encode(),
        )
    return f"{checkpoint.architecture}, for {loader}"


def _convert_components(checkpoint: Checkpoint, tokenizer_path: Path | None, vqvae_paths: list[Path]) -> Sequence[Any]:
    if checkpoint.architecture == "gpt":
        return [convert_gpt(checkpoint, tokenizer_path, vqvae_paths)]
    if checkpoint.architecture == "retriever":
        return convert_retriever(checkpoint, tokenizer_path)
    if checkpoint.architecture == "vggsound":
        return [convert_vggsound(checkpoint)]
    if checkpoint.architecture.endswith("_vqvae"):
        model = CONVERTERS[checkpoint.architecture.removesuffix("_vqvae")](checkpoint.weights, checkpoint.settings)
        return [model, MugenProcessor.from_model_config(model.config)]
    advice = (
        "Pass it unconverted to a retriever recipe, as data.video_backbone"
        if checkpoint.architecture == "s3d"
        else "It is used only to compute FVD"
    )
    raise MugenStoryError(
        f"{checkpoint.path} is the {checkpoint.architecture.upper()} backbone, not a MUGEN model. {advice}."
    )
