"""Compare sampling one window with phenaki-pytorch, and measure the time and memory of two story lengths.

python benchmarks/story_sampling.py peer      needs `pip install phenaki-pytorch`
python benchmarks/story_sampling.py length MODEL

The peer mode uses random weights.
"""

import argparse
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import torch
from device_options import parse_args_with_device
from timing import measure_seconds_per_item, print_header, print_row

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.models import CViViT, CViViTConfig, MaskGiT, MaskGiTConfig
from mugen_story.models.maskgit.story_maskgit_backend import describe_window
from mugen_story.models.schedulers.scheduling_maskgit import MaskScheduler
from mugen_story.models.tokenization_text import describe_text_tokens, train_text_tokenizer

SENTENCE, TEXT_LENGTH, GUIDANCE_SCALE = "Mugen walks to the right", 32, 3.0


class ModelShape(NamedTuple):
    size: tuple[int, int]
    patch: int
    width: int
    layers: int
    vocab_size: int
    steps: int


SHAPES = (
    ModelShape(size=(128, 128), patch=16, width=256, layers=4, vocab_size=4096, steps=12),
    ModelShape(size=(96, 160), patch=8, width=512, layers=6, vocab_size=8192, steps=6),  # the paper's 1,440 tokens
)


def build_pipeline(shape: ModelShape, full_attention: bool, device: torch.device) -> ms.StoryPipeline:
    size, patch, width, layers, vocab_size, steps = shape
    depth = {"spatial_layers": 2, "temporal_layers": 2, "width": width, "heads": width // 64}
    tokenizer = CViViT(CViViTConfig(size=size, patch=patch, vocab_size=vocab_size, **depth))
    text_tokenizer = train_text_tokenizer([SENTENCE], 300, TEXT_LENGTH)
    tokens = {"video": describe_window(tokenizer, 5, 6), "text": describe_text_tokens(text_tokenizer)}
    model = MaskGiT(
        MaskGiTConfig(**tokens, width=width, layers=layers, heads=width // 64, full_attention=full_attention)
    )
    return ms.StoryPipeline(model, text_tokenizer, tokenizer, MaskScheduler(steps), guidance_scale=GUIDANCE_SCALE).to(
        device
    )


def build_peer_pipeline(shape: ModelShape, device: torch.device) -> object:
    """Random features replace the peer's T5, so only our time includes text encoding."""
    import phenaki_pytorch
    from phenaki_pytorch import phenaki_pytorch as module

    size, patch, width, layers, vocab_size, steps = shape
    shared = {"dim": width, "heads": width // 64}
    tokenizer = phenaki_pytorch.CViViT(
        codebook_size=vocab_size,
        image_size=size,
        patch_size=patch,
        temporal_patch_size=2,
        spatial_depth=2,
        temporal_depth=2,
        use_vgg_and_gan=False,
        **shared,
    )
    model = phenaki_pytorch.MaskGit(num_tokens=vocab_size, max_seq_len=2048, dim_context=width, depth=layers, **shared)
    with (
        mock.patch.object(module, "get_encoded_dim", return_value=width),
        mock.patch.object(tokenizer, "copy_for_eval", return_value=tokenizer.eval()),
    ):
        peer = phenaki_pytorch.Phenaki(maskgit=model, cvivit=tokenizer, steps=steps)
    peer.encode_texts = lambda texts, output_device: torch.randn(len(texts), TEXT_LENGTH, width, device=device)
    return peer.to(device)


def compare_with_peer(shape: ModelShape, device: torch.device) -> None:
    context = np.random.default_rng(0).integers(0, 256, (5, *shape.size, 3), np.uint8)
    peer = build_peer_pipeline(shape, device)
    prime_frames = torch.tensor(context, device=device).permute(3, 0, 1, 2)[None] / 255
    pipes = {full_attention: build_pipeline(shape, full_attention, device) for full_attention in (False, True)}

    def sample_window(full_attention: bool, order: str) -> int:
        return len(
            pipes[full_attention](
                [SENTENCE], [6], context, token_order=order, precision="float32", progress=False
            ).video
        )

    candidates = {
        "peer": lambda: (
            peer.sample(texts=[SENTENCE], num_frames=6, prime_frames=prime_frames, cond_scale=GUIDANCE_SCALE)
            .cpu()
            .shape[2]
        ),
        "halton": lambda: sample_window(False, "halton"),
        "confidence": lambda: sample_window(False, "confidence"),
        "full": lambda: sample_window(True, "confidence"),
    }
    times = measure_seconds_per_item(
        candidates, rounds=3 if shape.width < 512 else 1, warm_up=None if device.type == "cuda" else ["halton"]
    )
    token_count = np.prod(pipes[False].generator.video.grid)
    name = f"{token_count:,} tokens, {shape.layers} layers of {shape.width}, {shape.steps} steps"
    print_row(
        name,
        f"{6 * times['peer']:.2f} s",
        *(f"{6 * times[key]:.2f} s, {times['peer'] / times[key]:.1f}x" for key in list(times)[1:]),
    )


def measure_story(model: str, seconds: int, device: torch.device) -> None:
    pipe = ms.StoryPipeline.from_pretrained(model).to(device)
    pipe([SENTENCE], [6], progress=False)
    texts = [f"{SENTENCE} {index}" for index in range(2 * seconds // 3)]
    start_time = time.perf_counter()
    frame_count = sum(
        len(chunk.frames) for chunk in pipe.stream(texts, [12] * len(texts), background="snow", progress=False)
    )
    elapsed_seconds = time.perf_counter() - start_time
    status = Path("/proc/self/status").read_text()
    peak_mb = int(status.partition("VmHWM:")[2].split()[0]) // 1024
    print_row(
        f"{seconds} s", f"{elapsed_seconds:.1f} s", f"{1000 * elapsed_seconds / frame_count:.0f} ms", f"{peak_mb} MB"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=("peer", "length"))
    parser.add_argument("model", nargs="?", help="a story pipeline, for length")
    parser.add_argument("--seconds", type=int, help="time one story of this length, in this process")
    args = parse_args_with_device(parser)
    keep_freed_memory()
    if args.mode == "peer":
        print_header("Window", "phenaki-pytorch", "Halton", "Confidence", "Confidence, `full_attention`")
        for shape in SHAPES:
            compare_with_peer(shape, args.device)
    elif args.model is None:
        parser.error("The length mode requires the model argument.")
    elif args.seconds:
        measure_story(args.model, args.seconds, args.device)
    else:
        print_header("Story", "Time", "For each frame", "Peak memory")
        for seconds in ("3", "60"):
            subprocess.run([sys.executable, *sys.argv, "--seconds", seconds], check=True)
