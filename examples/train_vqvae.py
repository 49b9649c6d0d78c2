"""Train a video VQ-VAE with `Trainer`, on game clips or imported videos.

python examples/train_vqvae.py --data data/clips --output_dir runs/vqvae --max_steps 2000 --learning_rate 1e-3
"""

from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed

import mugen_story as ms
from mugen_story.models import MugenProcessor, VideoVQVAE, VideoVQVAEConfig

parser = HfArgumentParser(TrainingArguments)
parser.add_argument("--data", required=True, help="The output of `data play --clips` or of an import.")
parser.add_argument("--size", type=int, default=64, help="The side length of a frame, a multiple of 16.")
parser.add_argument("--frames", type=int, default=8, help="The number of frames per clip, a multiple of 2.")
parser.set_defaults(remove_unused_columns=False)

if __name__ == "__main__":  # spawned workers import this file
    training_args, args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    source = ms.open_clip_source(args.data)
    clip_format = {"size": args.size, "frames": args.frames}
    config = VideoVQVAEConfig(
        **clip_format,
        fps=source.get_frame_rate(args.frames),
        art=source.art,
        downsample=[2, 16, 16],
        width=32,
        blocks=1,
        vocab_size=512,
        code_size=16,
    )
    model = VideoVQVAE(config)

    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=ms.load_mugen(args.data, "train", modalities=["video"], **clip_format),
        eval_dataset=ms.load_mugen(args.data, "validation", modalities=["video"], **clip_format),
        data_collator=ms.VideoTokenizerCollator(model),
        processing_class=MugenProcessor.from_model_config(config),
    )
    trainer.train()
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_state()
    trainer.save_model(f"{training_args.output_dir}/final")
