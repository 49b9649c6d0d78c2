"""Train a MaskGiT story model with `Trainer`, on stories, game clips or imported videos.

python examples/train_maskgit.py --data data/stories --output_dir runs/story --max_steps 2000 --learning_rate 1e-3
"""

from transformers import AutoModel, HfArgumentParser, Trainer, TrainingArguments, set_seed

import mugen_story as ms
import mugen_story.models  # registers the models with `AutoModel`

parser = HfArgumentParser(TrainingArguments)
parser.add_argument("--data", required=True, help="The output of `data stories`, or a dataset of captioned clips.")
parser.add_argument("--tokenizer", default=ms.starter("compact_tokenizer"), help="A C-ViViT or a compact tokenizer.")
parser.set_defaults(remove_unused_columns=False)

if __name__ == "__main__":  # spawned workers import this file
    training_args, args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    video_tokenizer = AutoModel.from_pretrained(args.tokenizer)
    train_windows = ms.load_story_windows(args.data, "train", size=video_tokenizer.frame_size)
    pipeline = ms.initialize_maskgit(
        text_tokenizer=ms.train_text_tokenizer(train_windows.sample_texts(2000), vocab_size=1024, max_length=64),
        video_tokenizer=video_tokenizer,
        width=96,
        layers=2,
        heads=3,
    )

    trainer = Trainer(
        model=pipeline.generator,
        args=training_args,
        train_dataset=train_windows,
        eval_dataset=ms.load_story_windows(args.data, "validation", size=video_tokenizer.frame_size),
        data_collator=ms.MaskGiTCollator(pipeline),
    )
    trainer.train()
    trainer.data_collator = ms.MaskGiTCollator(pipeline, training=False)
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_state()
    if trainer.is_world_process_zero():
        pipeline.save_pretrained(f"{training_args.output_dir}/final")
