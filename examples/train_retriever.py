"""Train a video-text retriever with `Trainer`, on game clips or imported videos with captions.

python examples/train_retriever.py --data data/clips --output_dir runs/retriever --learning_rate 1e-3
"""

from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed

import mugen_story as ms
from mugen_story.models import MugenProcessor, MugenRetriever, MugenRetrieverConfig

parser = HfArgumentParser(TrainingArguments)
parser.add_argument("--data", required=True, help="The output of `data play --clips` or of an import.")
parser.set_defaults(remove_unused_columns=False, per_device_train_batch_size=32)

if __name__ == "__main__":  # spawned workers import this file
    training_args, args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    source = ms.open_clip_source(args.data)
    config = MugenRetrieverConfig(
        style="compact",
        modalities=["video", "text"],
        size=64,
        frames=8,
        fps=source.get_frame_rate(8),
        art=source.art,
        antialias=True,
        width=32,
        layers=1,
        initial_temperature=2.5,
    )
    train_rows, eval_rows = (
        ms.load_mugen(args.data, split, size=config.size, frames=config.frames, modalities=["video", "text"])
        for split in ("train", "validation")
    )
    corpus = [*train_rows["auto_text"], *(text for texts in train_rows["manual_texts"] for text in texts)]
    text_tokenizer = ms.train_text_tokenizer(corpus, config.text_vocab_size, config.text_length)
    model, processor = MugenRetriever(config), MugenProcessor.from_model_config(config, text_tokenizer)

    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=train_rows,
        eval_dataset=eval_rows,
        data_collator=ms.RetrieverCollator(model, processor),
        processing_class=processor,
    )
    trainer.train()
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_state()
    trainer.save_model(f"{training_args.output_dir}/final")
