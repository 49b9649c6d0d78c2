"""Token shards from `tokenize_dataset`."""

import datasets
import numpy as np
import pytest
from transformers import AutoModel

import mugen_story as ms
from mugen_story.hub_datasets.shards.verify import verify_dataset


@pytest.mark.parametrize("streaming", [False, True])
def test_token_shards_match_tokenizer_and_load_with_datasets(streaming, quickstart):
    assert verify_dataset(quickstart / "tokens").get_split_sizes() == {"train": 36, "validation": 2, "test": 2}
    tokenizer = AutoModel.from_pretrained(quickstart / "tokenizer")
    tokens = datasets.load_dataset(str(quickstart / "tokens"), split="train", streaming=streaming)
    clips = ms.load_mugen(quickstart / "clips", size=32, frames=4, modalities=("video", "text"), paraphrases=3)
    agreement = []
    for row, clip in zip(tokens, clips, strict=True):
        assert all(row["json"][name] == clip[name] for name in ("id", "auto_text", "manual_texts", "generated_texts"))
        agreement.append(np.equal(row["video.npy"], tokenizer.encode(clip["video"][None])[0].numpy()).mean())
    assert np.mean(agreement) > 0.9  # the shards may have been encoded in bfloat16
