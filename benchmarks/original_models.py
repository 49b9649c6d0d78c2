"""Build the original MUGEN models with random weights from a checkout of mugen-org/MUGEN_baseline."""

import argparse
import inspect
import sys
from pathlib import Path
from typing import Any

import torch
import transformers

from mugen_story import MugenPipeline
from mugen_story.models.conversion.convert import convert_checkpoint
from mugen_story.models.tokenization_text import train_text_tokenizer

PROMPT = "Mugen climbs a ladder and collects a coin"
PAPER_SIZE = {"resolution": 256, "sequence_length": 32, "kernel_size": 3, "downsample": (4, 32, 32)}
TINY_SIZE = PAPER_SIZE | {"resolution": 64, "sequence_length": 8, "n_hiddens": 16, "n_res_layers": 1}
TINY_SIZE |= {"hidden_dim": 48, "layers": 2, "text_seq_len": 16}


def filter_logits(logits: torch.Tensor, top_k: int, top_p: float) -> torch.Tensor:
    """Replace `top_k_top_p_filtering`, which the original imports and transformers has removed."""
    return transformers.TopPLogitsWarper(top_p)(None, transformers.TopKLogitsWarper(top_k)(None, logits))


def enable_imports(checkout: Path) -> None:
    """Make the original importable as `models`. It needs pytorch-lightning and einops."""
    sys.path[0] = str(checkout / "lib")  # replaces this directory, whose models.py would shadow the original's package
    import pytorch_lightning  # noqa: F401  (it loads transformers' lazy module again, so it must come first)

    sys.modules["transformers"].top_k_top_p_filtering = filter_logits


def create_arguments(model_class: Any, overrides: dict[str, Any]) -> argparse.Namespace:
    defaults = model_class.add_model_specific_args(argparse.ArgumentParser()).parse_args([])
    return argparse.Namespace(**vars(defaults) | overrides)


def build_vqvae(size: dict[str, Any]) -> Any:
    from models.video_vqvae.vqvae import VQVAE

    return VQVAE(create_arguments(VQVAE, size))


def build_gpts(size: dict[str, Any], device: torch.device, directory: Path) -> tuple[Any, MugenPipeline]:
    """Return the original's text-to-video GPT, and a pipeline converted from its checkpoint, both on `device`."""
    from models.gpt import gpt

    tokenizer_path, checkpoint_path = directory / "bpe.json", directory / "gpt.ckpt"
    corpus = [f"{PROMPT} {index * 7919}" for index in range(5000)]
    train_text_tokenizer(corpus, 1024, 128).backend_tokenizer.save(str(tokenizer_path))
    direction = {"input_modality": "text", "output_modality": "video", "video_vqvae": "in memory"}
    args = create_arguments(gpt.MMGPT, size | direction | {"tokenizer_file": str(tokenizer_path)})
    vqvae = build_vqvae(size).eval().requires_grad_(False)
    gpt.MMGPT.setup_video_vqvae = lambda self: setattr(self, "video_vqvae", vqvae)
    source = inspect.cleandoc("\n" + inspect.getsource(gpt.MMGPT.sample))
    exec(source.replace("'cuda'", repr(str(device))), vars(gpt))  # the original hard-codes its device
    gpt.MMGPT.sample = gpt.sample
    original = gpt.MMGPT(args).eval()
    torch.nn.init.normal_(original.to_logit.weight, std=0.02)
    torch.save({"state_dict": original.state_dict(), "hyper_parameters": {"args": args}}, checkpoint_path)
    convert_checkpoint(checkpoint_path, directory / "converted", tokenizer_path=tokenizer_path)
    return original.to(device), MugenPipeline.from_pretrained(directory / "converted").to(device)
