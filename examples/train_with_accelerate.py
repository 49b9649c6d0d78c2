"""Fine-tune a GPT in a plain Accelerate loop. Workers render the clips, and the training device encodes them.

accelerate launch examples/train_with_accelerate.py --model runs/gpt/final --data data/clips --output_dir runs/tuned
"""

import argparse
from itertools import chain, islice, repeat

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.utils import set_seed
from torch.utils.data import DataLoader

import mugen_story as ms

parser = argparse.ArgumentParser()
parser.add_argument("--model", required=True, help="A pipeline with a GPT that has no audio directions.")
parser.add_argument("--data", required=True, help="Game clips or imported videos.")
parser.add_argument("--output_dir", required=True)
parser.add_argument("--max_steps", type=int, default=1000)
parser.add_argument("--workers", type=int, default=0)

if __name__ == "__main__":  # spawned workers import this file
    args = parser.parse_args()
    # A step in one direction gives no gradient to the output layers of the others.
    accelerator = Accelerator(kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)])
    set_seed(0)

    pipeline = ms.MugenPipeline.from_pretrained(args.model, dtype=torch.float32).to(accelerator.device)
    if pipeline.generator.config.modalities["video"].get("plan"):
        pipeline.generator.remove_plan()  # only token shards have plan labels
    clip_format = {"size": pipeline.video_tokenizer.config.size, "frames": pipeline.video_tokenizer.config.frames}
    rows = ms.load_mugen(args.data, "train", modalities=["video", "text"], **clip_format)
    collator = ms.GPTCollator(pipeline)
    loader = DataLoader(rows, 8, shuffle=True, num_workers=args.workers, collate_fn=collator.create_stack_function())
    optimizer = torch.optim.AdamW(pipeline.generator.parameters(), lr=3e-4)
    model, optimizer, loader = accelerator.prepare(pipeline.generator.train(), optimizer, loader)

    for step, batch in enumerate(islice(chain.from_iterable(repeat(loader)), args.max_steps), 1):
        inputs = collator.create_inputs(batch)
        loss = model(**inputs, return_logits=False).loss
        accelerator.backward(loss)
        accelerator.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        accelerator.print(f"step {step}, {inputs['direction']}: loss {accelerator.reduce(loss.detach(), 'mean'):.4f}")

    if accelerator.is_main_process:
        pipeline.save_pretrained(args.output_dir)
    accelerator.end_training()
