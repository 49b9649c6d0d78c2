"""Compare the paper's models with the original code and transformers' GPT-2, with random weights.

The original needs `pip install pytorch-lightning einops`. Each peer runs in float32 (TF32 on a GPU) and, where the
device has bfloat16 instructions, in bfloat16 too. Its faster time is reported.
"""

import argparse
import copy
import gc
import os
import sys
import tempfile
import time
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch
import transformers
from device_options import describe_device, parse_args_with_device, synchronize_device
from original_models import PAPER_SIZE, PROMPT, TINY_SIZE, build_gpts, build_vqvae, enable_imports
from timing import print_header, print_row
from torch.nn.attention import SDPBackend, sdpa_kernel

from mugen_story import MugenPipeline
from mugen_story.allocator import keep_freed_memory
from mugen_story.models.gpt.generation_gpt import PRECISIONS
from mugen_story.models.tokenization_text import encode_texts
from mugen_story.models.utils.devices import has_fast_bfloat16, has_fast_int16
from mugen_story.models.utils.sampling import Sampling
from mugen_story.training.compilation import compile_for_training
from mugen_story.training.throughput import count_training_flops, get_peak_flops

# cuDNN's attention builds a plan for each new length, which would slow GPT-2 down at every token.
_GPT2_ATTENTION = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


@dataclass
class Candidate:
    """One implementation in one precision."""

    name: str
    precision: str
    run: Callable[[], Any]
    gpu_calls: int = 1  # consecutive calls in one timing on a GPU, where the host runs ahead of the device
    warm_up: Callable[[], Any] | None = None  # a shorter substitute for `run`
    flops: float = 0  # model FLOPs of one call


def format_seconds(seconds: float) -> str:
    return f"{seconds:.2f} s" if seconds >= 0.5 else f"{1000 * seconds:.1f} ms"


class Benchmark:
    """Each `time_*` method runs one suite, and prints its rows."""

    def __init__(self, args: argparse.Namespace, directory: Path) -> None:
        self.args, self.directory, self.device = args, directory, args.device
        self.size, self.is_cuda = TINY_SIZE if args.tiny else PAPER_SIZE, args.device.type == "cuda"
        self.precision = "bfloat16" if has_fast_bfloat16(self.device) else "float32"
        self.peer_precisions = ["TF32" if self.is_cuda else "float32"] + ["bfloat16"] * (self.precision == "bfloat16")
        self.has_failed = False

    @cached_property
    def gpts(self) -> tuple[Any, MugenPipeline]:
        return build_gpts(self.size, self.device, self.directory)

    def bind_with_autocast(self, precision: str, function: Callable[..., Any], *args: Any) -> Callable[[], Any]:
        """Bind `args`, under autocast if `precision` is "bfloat16"."""
        return partial(torch.autocast(self.device.type, torch.bfloat16, precision == "bfloat16")(function), *args)

    def create_videos(self, batch_size: int) -> torch.Tensor:
        shape = batch_size, self.size["sequence_length"], self.size["resolution"], self.size["resolution"], 3
        return torch.randint(256, shape, dtype=torch.uint8, device=self.device)

    def measure_seconds(self, candidate: Candidate, function: Callable[[], Any], call_count: int) -> float:
        is_peer = candidate.name in ("original", "GPT-2")
        torch.set_float32_matmul_precision("high" if is_peer and self.is_cuda else "highest")
        synchronize_device(self.device)
        start_time = time.perf_counter()
        for _ in range(call_count):
            function()
        synchronize_device(self.device)
        return (time.perf_counter() - start_time) / call_count

    def compare(self, workload: str, peers: list[Candidate], candidates: list[Candidate]) -> None:
        """Warm up all implementations, time them in interleaved rounds, and print a row for each of `candidates`."""
        timings: list[tuple[Candidate, list[float]]] = []
        for candidate in candidates + peers:
            try:
                call_count = min(candidate.gpu_calls, 3) if self.is_cuda else 1
                self.measure_seconds(candidate, candidate.warm_up or candidate.run, call_count)
                timings.append((candidate, []))
            except Exception:
                self.report_failure(f"{workload}, {candidate.name} in {candidate.precision}")
        for _ in range(self.args.rounds):
            for candidate, seconds in timings:
                call_count = candidate.gpu_calls if self.is_cuda else 1
                seconds.append(self.measure_seconds(candidate, candidate.run, call_count))
        results = sorted((median(seconds), index) for index, (_, seconds) in enumerate(timings))
        fastest_peers: dict[str, tuple[float, str]] = {}
        for seconds, index in results:
            if (candidate := timings[index][0]) in peers:
                fastest_peers.setdefault(candidate.name, (seconds, candidate.precision))
        for candidate, samples in timings:
            if candidate in candidates:
                self.print_result(workload, candidate, median(samples), fastest_peers)

    def print_result(
        self, workload: str, candidate: Candidate, seconds: float, peers: dict[str, tuple[float, str]]
    ) -> None:
        result = format_seconds(seconds)
        if candidate.flops and (peak_flops := get_peak_flops(self.device)):
            result += f", {candidate.flops / seconds / peak_flops:.1%} of the bfloat16 peak"
        ratios = (
            f"{peer_seconds / seconds:.1f}x {name} ({format_seconds(peer_seconds)}, {precision})"
            for name, (peer_seconds, precision) in peers.items()
        )
        print_row(", ".join(filter(None, (workload, candidate.name))), candidate.precision, result, ", ".join(ratios))
        if self.args.profile:
            self.write_profile(f"{workload} {candidate.name} {candidate.precision}", candidate)

    def write_profile(self, title: str, candidate: Candidate) -> None:
        with torch.profiler.profile() as profiler:
            self.measure_seconds(candidate, candidate.run, 1)
        key = "self_device_time_total" if self.is_cuda else "self_cpu_time_total"
        table = profiler.key_averages().table(sort_by=key, row_limit=40, max_name_column_width=100)
        with self.args.profile.open("a") as file:
            file.write(f"{title}\n{table}\n")

    def report_failure(self, description: str) -> None:
        traceback.print_exc()
        print_row(description, "", "failed", "")
        self.has_failed = True

    def create_sampling_peers(self, batch_size: int, decode: bool) -> list[Candidate]:
        original, pipe = self.gpts
        ids = encode_texts(pipe.text_tokenizer, [PROMPT] * batch_size).to(self.device)
        token_count, config = int(original.output_seq_len), pipe.generator.config

        def sample_original(count: int) -> None:
            with patch.object(original, "output_seq_len", count), patch.object(original, "decode", lambda ids, _: ids):
                samples = original.sample(batch_size, {"text": [PROMPT] * batch_size}, 100, 0.9)
            if decode:  # a warm-up's missing tokens are padded
                padding = 0, token_count - count
                original.decode(
                    torch.nn.functional.pad(samples, padding, value=original.num_input_tokens), "video"
                ).cpu()

        def sample_gpt2(model: Any, count: int) -> None:
            options = {"do_sample": True, "top_k": 100, "top_p": 0.9, "pad_token_id": 0}
            with sdpa_kernel(_GPT2_ATTENTION):
                model.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=count, **options)

        shape = {"n_embd": config.width, "n_layer": config.layers, "n_head": config.heads}
        shape |= {"vocab_size": original.to_logit.out_features, "n_positions": ids.shape[1] + token_count}
        with self.device:
            gpt2 = transformers.GPT2LMHeadModel(transformers.GPT2Config(bos_token_id=0, eos_token_id=None, **shape))
        peers = []
        for precision in self.peer_precisions:
            model = copy.deepcopy(gpt2).eval().to(torch.bfloat16 if precision == "bfloat16" else torch.float32)
            samplers = {
                "original": self.bind_with_autocast(precision, sample_original),
                "GPT-2": partial(sample_gpt2, model),
            }
            for name, sample in samplers.items():
                peers.append(Candidate(name, precision, partial(sample, token_count), warm_up=partial(sample, 4)))
        return peers

    def time_sampling(self) -> None:
        """GPT-2's time covers only the tokens, without decoding them to video."""
        pipe = self.gpts[1]
        candidates = []
        for precision in PRECISIONS[:2] if self.is_cuda else PRECISIONS:
            decoder_precision = self.peer_precisions[0] if precision == "float32" else self.precision
            label = precision if precision == decoder_precision else f"{precision} GPT, {decoder_precision} VQ-VAE"
            candidates.append(Candidate("", label, partial(pipe, PROMPT, seed=0, precision=precision, progress=False)))
        workload = f"one prompt to {self.size['sequence_length']} frames of {self.size['resolution']} px"
        self.compare(workload, self.create_sampling_peers(1, decode=True), candidates)

    def time_batch_sampling(self) -> None:
        pipe = self.gpts[1]
        ids, precision = encode_texts(pipe.text_tokenizer, [PROMPT] * 8), pipe.fastest_precision
        generate = partial(
            pipe.generator.generate, ids, None, Sampling(top_k=100, top_p=0.9), seed=0, precision=precision
        )
        peers = self.create_sampling_peers(8, decode=False)
        self.compare("batch of 8, tokens only", peers, [Candidate("", precision, generate)])

    def time_tokenizer(self) -> None:
        original, pipe = self.gpts
        ids = torch.randint(2048, (1, *pipe.video_tokenizer.grid), device=self.device)
        for name, inputs in (("decode", ids), ("encode", self.create_videos(1))):
            peers = [
                Candidate(
                    "original",
                    precision,
                    self.bind_with_autocast(precision, getattr(original.video_vqvae, name), inputs),
                    gpu_calls=5,
                )
                for precision in self.peer_precisions
            ]
            run = self.bind_with_autocast(self.precision, getattr(pipe.video_tokenizer, name), inputs)
            self.compare(f"video VQ-VAE, {name}", peers, [Candidate("", self.precision, run, gpu_calls=5)])

    def create_step(
        self, optimizer: torch.optim.Optimizer, precision: str, compute_loss: Callable[[], Any], max_norm: float = 0
    ) -> Callable[[], None]:
        def run_step() -> None:
            self.bind_with_autocast(precision, compute_loss)().backward()
            if max_norm:
                torch.nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], max_norm)
            optimizer.step()
            optimizer.zero_grad()

        return run_step

    def time_gpt_training(self, batch_size: int) -> None:
        """The original encodes its videos at every step. Ours is timed both on token shards and with that encoding."""
        original, pipe = self.gpts
        tokenizer, model = pipe.video_tokenizer, copy.deepcopy(pipe.generator).train()
        if self.is_cuda:
            compile_for_training(model)
        batch = {"text": [PROMPT] * batch_size, "video": self.create_videos(batch_size)}
        text_ids = encode_texts(pipe.text_tokenizer, batch["text"]).to(self.device)
        video_ids = torch.randint(2048, (batch_size, *tokenizer.grid), device=self.device)
        flops = count_training_flops(model, input_ids=text_ids, labels=video_ids) if self.is_cuda else 0
        optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True)
        step_from_shards = self.create_step(
            optimizer, self.precision, lambda: model(text_ids, video_ids, return_logits=False).loss
        )
        step_from_videos = self.create_step(
            optimizer,
            self.precision,
            lambda: model(text_ids, tokenizer.encode(batch["video"]), return_logits=False).loss,
        )
        is_int16 = has_fast_int16(self.device) and not self.args.tiny  # narrow layers stay in float32
        label = "float32, int16 products" if is_int16 else self.precision
        candidates = [
            Candidate("from token shards", label, step_from_shards, gpu_calls=20, flops=flops),
            Candidate("encoding each step", label, step_from_videos, gpu_calls=5),
        ]
        peer = copy.deepcopy(original).train()
        peer_optimizer = torch.optim.Adam(peer.parameters(), 3e-4)
        steps = {
            precision: self.create_step(peer_optimizer, precision, lambda: peer.shared_step(batch, 0)[0])
            for precision in self.peer_precisions
        }
        peers = [
            Candidate("original", precision, step, gpu_calls=max(20 // batch_size, 2))
            for precision, step in steps.items()
        ]
        self.compare(f"GPT training step, batch {batch_size}", peers, candidates)

    def time_vqvae_training(self, batch_size: int) -> None:
        """Ours reads and renders its clips. The original's loader needs the official art, so the original gets frames
        that are already in pinned memory, which favors it.
        """
        from mugen_story.hub_datasets.mugen.play import play_dataset
        from mugen_story.hub_datasets.shards.dataset import ShardFolder
        from mugen_story.training.recipe import load_recipe
        from mugen_story.training.tasks.registry import TASKS

        data = (
            ShardFolder.open(self.args.data)
            if self.args.data
            else play_dataset(self.directory / "clips", 64, workers=1)
        )
        names = {"size": "resolution", "frames": "sequence_length", "width": "n_hiddens", "blocks": "n_res_layers"}
        overrides = [f"model.{name}={self.size[key]}" for name, key in names.items() if key in self.size]
        recipe = load_recipe("video-vqvae-paper", overrides)
        task = TASKS[recipe.task](recipe, data)
        rows = task.load_dataset("train")
        videos = task.collate([rows[index] for index in range(batch_size)])["videos"]  # compiles before workers fork
        videos = videos.pin_memory() if self.is_cuda else videos
        loader = torch.utils.data.DataLoader(
            rows,
            batch_size,
            sampler=torch.utils.data.RandomSampler(rows, replacement=True, num_samples=10**6),
            collate_fn=task.collate,
            num_workers=min(os.cpu_count() or 1, 4) if self.is_cuda else 0,
            pin_memory=self.is_cuda,
        )
        batches, model, peer = iter(loader), task.model.to(self.device).train(), build_vqvae(self.size).to(self.device)
        if self.is_cuda:
            compile_for_training(model)

        def compute_loss() -> torch.Tensor:
            batch = {name: values.to(self.device, non_blocking=True) for name, values in next(batches).items()}
            return task.compute_losses(model, batch)["loss"]

        def compute_peer_loss() -> torch.Tensor:
            reconstruction_loss, _, quantized = peer(peer.preprocess(videos.to(self.device, non_blocking=True)))
            return reconstruction_loss + quantized["commitment_loss"]

        peer_optimizer = peer.configure_optimizers()
        peers = [
            Candidate(
                "original",
                precision,
                self.create_step(peer_optimizer, precision, compute_peer_loss, max_norm=1),
                gpu_calls=8,
            )
            for precision in self.peer_precisions
        ]
        optimizer = torch.optim.AdamW(model.parameters(), 3e-4, weight_decay=0, fused=True)
        step = self.create_step(optimizer, self.precision, compute_loss, max_norm=1)
        # 48 steps are six times what the loader prefetches while the peer is timed.
        candidate = Candidate(
            "with data loading (the original's frames are in memory)", self.precision, step, gpu_calls=48
        )
        self.compare(f"video VQ-VAE training step, batch {batch_size}", peers, [candidate])


SUITES = {
    "sampling": Benchmark.time_sampling,
    "batch-sampling": Benchmark.time_batch_sampling,
    "tokenizer": Benchmark.time_tokenizer,
    "gpt-training": partial(Benchmark.time_gpt_training, batch_size=4),
    "gpt-training-32": partial(Benchmark.time_gpt_training, batch_size=32),
    "gpt-training-64": partial(Benchmark.time_gpt_training, batch_size=64),
    "vqvae-training": partial(Benchmark.time_vqvae_training, batch_size=4),
    "vqvae-training-8": partial(Benchmark.time_vqvae_training, batch_size=8),
}
# These take minutes and over 10 GB on a CPU.
_GPU_SUITES = "gpt-training-32", "gpt-training-64", "vqvae-training", "vqvae-training-8"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of mugen-org/MUGEN_baseline")
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--only", nargs="+", choices=SUITES, help=f"default: all; a CPU skips {_GPU_SUITES}")
    parser.add_argument("--tiny", action="store_true", help="shrink the models, to check this script in a minute")
    parser.add_argument("--data", type=Path, help="game clips for vqvae-training; default: 64 new ones")
    parser.add_argument("--profile", type=Path, help="append the slowest operators of each of our rows to this file")
    args = parse_args_with_device(parser)
    default_suites = [name for name in SUITES if args.device.type == "cuda" or args.tiny or name not in _GPU_SUITES]
    enable_imports(args.checkout)
    keep_freed_memory()
    transformers.logging.disable_progress_bar()
    with tempfile.TemporaryDirectory() as directory:
        benchmark = Benchmark(args, Path(directory))
        print(describe_device(args.device))
        print_header("Work", "Precision", "Ours", "Against")
        for name in args.only or default_suites:
            try:
                SUITES[name](benchmark)
            except Exception:
                benchmark.report_failure(name)
            gc.collect()
            torch.cuda.empty_cache()
    sys.exit(int(benchmark.has_failed))


if __name__ == "__main__":
    main()
