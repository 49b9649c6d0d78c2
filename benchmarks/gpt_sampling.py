"""Measure the seconds that a compact GPT takes for a clip with its soundtrack, at batch sizes 1 and 16.

The models have the sizes of the `generator-gpu` and `video-tokenizer-gpu` recipes, and random weights.
"""

import argparse
from functools import partial

import torch
from device_options import describe_device, parse_args_with_device
from timing import measure_seconds_per_item, print_header, print_row
from transformers import AutoModel

import mugen_story as ms
from mugen_story.allocator import keep_freed_memory
from mugen_story.models import CompactVideoTokenizer, CompactVideoTokenizerConfig, MugenGPT, MugenGPTConfig
from mugen_story.models.tokenization_text import describe_text_tokens, train_text_tokenizer
from mugen_story.training.data.event_plans import EVENT_PLAN_SIZES
from mugen_story.training.recipe import load_recipe

PROMPT = "Mugen climbs a ladder and collects a coin"


def build_pipeline(overrides: list[str]) -> ms.MugenPipeline:
    recipe = load_recipe("generator-gpu", overrides)
    video_tokenizer = CompactVideoTokenizer(CompactVideoTokenizerConfig(**load_recipe("video-tokenizer-gpu").model))
    audio_tokenizer = AutoModel.from_pretrained(ms.starter("audio_tokenizer"), dtype=torch.float32)
    text_tokenizer = train_text_tokenizer([PROMPT], 1024, recipe.data["text_length"])
    modalities = {
        "text": describe_text_tokens(text_tokenizer),
        "video": video_tokenizer.describe_tokens() | {"plan": EVENT_PLAN_SIZES},
        "audio": audio_tokenizer.describe_tokens(),
    }
    model = MugenGPT(MugenGPTConfig(modalities=modalities, **recipe.model)).eval()
    return ms.MugenPipeline(model, text_tokenizer, video_tokenizer.eval(), audio_tokenizer, **recipe.sampling)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--set", nargs="+", default=[], help="overrides of the GPT's recipe, such as model.layers=10")
    parser.add_argument("--batch-sizes", nargs="+", type=int, default=[1, 16])
    args = parse_args_with_device(parser)
    keep_freed_memory()
    pipe = build_pipeline(args.set).to(args.device)

    def generate_clips(batch_size: int) -> int:
        return len(pipe([PROMPT] * batch_size, seed=0, batch_size=batch_size, progress=False).audio)

    generate_clips(1)
    print(describe_device(args.device))
    print_header("Batch", "Precision", "For each clip")
    for batch_size in args.batch_sizes:
        rounds = 3 if batch_size == 1 else 1
        warm_up = None if args.device.type == "cuda" else ()
        seconds = measure_seconds_per_item({"clips": partial(generate_clips, batch_size)}, rounds, warm_up)["clips"]
        print_row(str(batch_size), pipe.fastest_precision, f"{seconds:.2f} s")


if __name__ == "__main__":
    main()
