"""The public collators, on rows of the public loaders and on rows that a user builds."""

import numpy as np
import pytest
import torch

import mugen_story as ms
from mugen_story.models import AudioVQVAE, AudioVQVAEConfig
from mugen_story.training.recipe import load_recipe
from mugen_story.training.tasks.registry import TASKS


@pytest.fixture(scope="module")
def pipeline(quickstart):
    rows = ms.load_token_shards(quickstart / "tokens")
    text_tokenizer = ms.train_text_tokenizer(rows.iterate_texts(), 400, 32)
    directions = ["text->video", "video->text"]
    return ms.initialize_gpt(text_tokenizer, rows.load_tokenizer("video"), directions=directions, width=16, heads=2)


def test_gpt_inputs_from_clips_equal_those_from_their_token_shards(pipeline, quickstart):
    token_rows = ms.load_token_shards(quickstart / "tokens", "train[:8]")
    clip_rows = ms.load_mugen(quickstart / "clips", "train[:8]", size=32, modalities=["video", "text"])
    collator = ms.GPTCollator(pipeline, "video->text", training=False)
    expected, actual = collator(list(token_rows)), collator(list(clip_rows))
    assert expected["input_ids"].shape == (8, *pipeline.video_tokenizer.grid)
    assert torch.equal(actual["labels"], expected["labels"])
    assert (actual["input_ids"] == expected["input_ids"]).float().mean() > 0.95  # rounding depends on the batch


def test_gpt_directions_follow_their_weights(pipeline, quickstart):
    collator = ms.GPTCollator(pipeline, {"text->video": 4, "video->text": 1})
    batch = collator.stack_rows([ms.load_token_shards(quickstart / "tokens")[0]])
    torch.manual_seed(0)
    directions = [collator.create_inputs(batch)["direction"] for _ in range(500)]
    assert directions.count("text->video") == pytest.approx(400, abs=30)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"video": None}, "has no 'video'. Pass remove_unused_columns=False"),
        ({"texts": []}, "has no caption"),
        ({"video_tokenizer": "0123"}, "another tokenizer"),
        ({"video": np.zeros((4, 16, 16, 3), np.uint8)}, r"uint8 \(4, 32, 32, 3\), got uint8 \(4, 16, 16, 3\)"),
        ({"video": np.zeros((4, 32, 32, 3), np.float32)}, "got float32"),
    ],
)
def test_invalid_gpt_row_is_rejected(changes, message, pipeline, quickstart):
    row = ms.load_token_shards(quickstart / "tokens")[0]
    with pytest.raises(ms.MugenStoryError, match=message):
        ms.GPTCollator(pipeline)([row | changes])


def test_maskgit_accepts_plain_rows_and_seeds_evaluation_masks(pipeline):
    story_pipeline = ms.initialize_maskgit(pipeline.text_tokenizer, pipeline.video_tokenizer, width=16, heads=2)
    rows = [{"video": np.full((11, 32, 32, 3), value, np.uint8), "text": "A dog runs."} for value in range(8)]
    collator = ms.MaskGiTCollator(story_pipeline)
    assert not torch.equal(collator(rows)["masked"], collator(rows)["masked"])
    collator.training = False
    assert torch.equal(collator(rows)["masked"], collator(rows)["masked"])
    assert story_pipeline.generator(**collator(rows)).loss > 0


def test_audio_crops_are_contiguous_and_short_rows_are_padded():
    model = AudioVQVAE(AudioVQVAEConfig(compression=1024, width=4, depth=1, vocab_size=8, code_size=4))
    rows = [{"audio": np.arange(length, dtype=np.float32)} for length in (*[9000] * 8, 100)]
    audio = ms.AudioTokenizerCollator(model, crop=2048)(rows)["audio"]
    assert audio.shape == (9, 2048) and (audio[:8].diff() == 1).all() and audio[:8, 0].unique().numel() > 4
    assert audio[8].tolist() == [*range(100), *[0] * 1948]


@pytest.mark.parametrize("name", ["generator", "story"])
def test_fine_tuning_applies_the_recipes_sampling_settings(name, quickstart, stories, story_models):
    is_story = name == "story"
    base, data = (story_models["compact"], stories) if is_story else (quickstart / "generator", quickstart / "tokens")
    overrides = [f"from_pretrained={base}", "sampling.top_k=7", *["sampling.num_steps=5"] * is_story]
    pipeline = TASKS[name](load_recipe(f"{name}-tiny", overrides), ms.ShardFolder.open(data)).pipeline
    assert pipeline.config.top_k == 7
    assert not is_story or pipeline.scheduler.config.num_steps == 5
