"""Train one GPT for text-to-video and video-to-text with `Trainer`, on token shards.

python examples/train_gpt.py --data data/tokens --output_dir runs/gpt --max_steps 2000 --learning_rate 1e-3
"""

from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed

import mugen_story as ms

parser = HfArgumentParser(TrainingArguments)
parser.add_argument("--data", required=True, help="The output of `data tokenize`.")
parser.set_defaults(remove_unused_columns=False)

if __name__ == "__main__":  # spawned workers import this file
    training_args, args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    train_rows = ms.load_token_shards(args.data, "train")
    pipeline = ms.initialize_gpt(
        text_tokenizer=ms.train_text_tokenizer(train_rows.iterate_texts(), vocab_size=1024, max_length=64),
        video_tokenizer=train_rows.load_tokenizer("video"),
        directions=["text->video", "video->text"],
        plan="plan" in train_rows[0],  # only game clips have a plan
        width=96,
        layers=2,
        heads=3,
    )

    trainer = Trainer(
        model=pipeline.generator,
        args=training_args,
        train_dataset=train_rows,
        eval_dataset=ms.load_token_shards(args.data, "validation"),
        data_collator=ms.GPTCollator(pipeline, directions={"text->video": 2, "video->text": 1}),
    )
    trainer.train()
    for direction in pipeline.generator.config.directions:
        trainer.data_collator = ms.GPTCollator(pipeline, direction, training=False)
        trainer.log_metrics(direction, trainer.evaluate(metric_key_prefix=direction))
    trainer.save_state()
    if trainer.is_world_process_zero():
        pipeline.save_pretrained(f"{training_args.output_dir}/final")
