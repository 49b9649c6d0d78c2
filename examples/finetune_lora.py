"""Fine-tune a GPT with LoRA and `Trainer`, evaluate its token accuracy, and upload the merged pipeline.

python examples/finetune_lora.py --model runs/gpt/final --data data/tokens --output_dir runs/lora --repo_id me/gpt
"""

import torch
from peft import LoraConfig, get_peft_model
from transformers import HfArgumentParser, Trainer, TrainingArguments, set_seed

import mugen_story as ms

parser = HfArgumentParser(TrainingArguments)
parser.add_argument("--model", required=True, help="A pipeline with a text->video GPT.")
parser.add_argument("--data", required=True, help="Token shards from that pipeline's video tokenizer.")
parser.add_argument("--repo_id", help="The private Hub repository to upload to. By default, nothing is uploaded.")
parser.set_defaults(remove_unused_columns=False, learning_rate=1e-3)


def select_predictions(outputs, labels):
    """Keep only the most likely ids, because the logits of a complete split would not fit in memory."""
    logits = outputs[0] if isinstance(outputs, tuple) else outputs
    return logits.argmax(-1).view_as(labels)


def compute_metrics(prediction):
    return {"token_accuracy": float((prediction.predictions == prediction.label_ids).mean())}


if __name__ == "__main__":  # spawned workers import this file
    training_args, args = parser.parse_args_into_dataclasses()
    set_seed(training_args.seed)

    pipeline = ms.MugenPipeline.from_pretrained(args.model, dtype=torch.float32)
    collator = ms.GPTCollator(pipeline, "text->video")
    model = get_peft_model(pipeline.generator, LoraConfig(r=8, lora_alpha=16, target_modules="all-linear"))

    trainer = Trainer(
        model=model,
        args=training_args,
        train_dataset=ms.load_token_shards(args.data, "train"),
        eval_dataset=ms.load_token_shards(args.data, "validation"),
        data_collator=collator,
        preprocess_logits_for_metrics=select_predictions,
        compute_metrics=compute_metrics,
    )
    trainer.train()
    collator.training = False
    trainer.log_metrics("eval", trainer.evaluate())
    trainer.save_state()
    trainer.save_model(f"{training_args.output_dir}/adapter")

    if trainer.is_world_process_zero():
        pipeline.generator = model.merge_and_unload()
        pipeline.save_pretrained(f"{training_args.output_dir}/final")
        if args.repo_id:
            print(pipeline.push_to_hub(args.repo_id))
