"""Measure how reduced precision changes a trained GPT's held-out loss and its tokenizers' reconstruction error."""

import argparse
from unittest.mock import patch

import numpy as np
import torch
from device_options import parse_args_with_device
from timing import print_header, print_row
from torch.nn import functional as F

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.gpt.generation_gpt import PRECISIONS
from mugen_story.models.gpt.token_samplers import TokenSampler
from mugen_story.models.loading import load_model
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.utils.sampling import Sampling
from mugen_story.training.data.captions import CaptionSelector
from mugen_story.training.recipe import Recipe
from mugen_story.training.tasks.gpt import GPTTask


class TeacherForcedSampling(Sampling):
    """Returns the tokens of `target_ids` instead of sampling, and records the cross-entropy of each."""

    def __init__(self, target_ids: torch.Tensor) -> None:
        super().__init__()
        vars(self).update(columns=iter(target_ids.T), losses=[])

    def sample_ids(self, logits: torch.Tensor, uniform: torch.Tensor) -> torch.Tensor:
        ids = next(self.columns)
        self.losses.append(F.cross_entropy(logits, ids))
        return ids


def compare_tokenizers(paths: list[str], clips: str, clip_count: int, device: torch.device) -> None:
    print_header("Tokenizer's squared error", "float32", "bfloat16")
    for path in paths:
        tokenizer = load_model(path, MediaTokenizer, "tokenizer", dtype=torch.float32).to(device)
        options = {
            name: getattr(tokenizer.config, name)
            for name in ("size", "frames", "tracks")
            if hasattr(tokenizer.config, name)
        }
        media = np.stack(
            ms.load_mugen(clips, "validation", modalities=tokenizer.modality, **options)[:clip_count][
                tokenizer.modality
            ]
        )
        errors = []
        for use_bfloat16 in (False, True):
            with torch.autocast(device.type, torch.bfloat16, enabled=use_bfloat16):
                reconstruction = tokenizer.decode(tokenizer.encode(media)).float().cpu().numpy()
            errors.append(np.square(reconstruction - media[:, : reconstruction.shape[1]]).mean())
        print_row(type(tokenizer).__name__, f"{errors[0]:.4g}", f"{errors[1] / errors[0] - 1:+.2%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="a trained generator")
    parser.add_argument("clips", help="game clips with a validation split")
    parser.add_argument("tokenizers", nargs="*", help="trained video or audio tokenizers")
    parser.add_argument("--count", type=int, default=16, help="validation clips; tokenizers use 4x this")
    args = parse_args_with_device(parser)
    keep_freed_memory()
    task = GPTTask(Recipe("generator", from_pretrained=args.model), ShardFolder.open(args.clips))
    model, rows = task.model.eval().to(args.device), task.load_dataset("validation")
    batch = task.collate([rows[index] for index in range(min(args.count, len(rows)))])
    batch = {name: values.to(args.device) for name, values in batch.items()}
    for modality, tokenizer in task.tokenizers.items():
        batch[modality] = tokenizer.to(args.device).encode(batch[modality])
    if "text" in batch:
        batch["text"] = batch["text"][CaptionSelector.sample_indices(batch["text_counts"], model)]
    precisions = [name for name in PRECISIONS if name != "int8" or args.device.type == "cpu"]
    print_header("Direction", *precisions)
    for direction in model.config.directions:
        source, target = direction.split("->")
        target_ids, embedding, losses = batch[target].flatten(1), model.get_embedding(target), []
        if embedding.plan:
            target_ids = torch.cat([batch["plan"].long(), batch[target].flatten(2)], 2).flatten(1)
        for precision in precisions:
            # A CUDA graph would call `sample_ids` only while it is captured.
            with patch("mugen_story.models.gpt.modeling_gpt.StaticTokenSampler", TokenSampler):
                sampling = TeacherForcedSampling(target_ids)
                model.generate(batch[source], direction=direction, sampling=sampling, seed=0, precision=precision)
            losses.append(torch.stack(sampling.losses).mean().item())
        print_row(direction, f"{losses[0]:.4f}", *(f"{loss / losses[0] - 1:+.3%}" for loss in losses[1:]))
    compare_tokenizers(args.tokenizers, args.clips, 4 * args.count, args.device)


if __name__ == "__main__":
    main()
