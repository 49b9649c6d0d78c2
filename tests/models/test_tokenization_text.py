"""The BPE text tokenizer."""

import torch

from mugen_story.models.tokenization_text import decode_texts, encode_texts, train_text_tokenizer


def test_tokenizer_normalizes_text_keeps_end_token_and_has_no_unknown_token():
    tokenizer = train_text_tokenizer(["Mugen walks to the left", "Mugen climbs a ladder"] * 3, 300, 16)
    ids = encode_texts(tokenizer, ["Mugen walks", " MUGEN \n walks ", "é [PAD] 🐸", "Mugen walks " * 20])
    assert torch.equal(ids[0], ids[1])
    assert decode_texts(tokenizer, ids[:3]) == ["mugen walks", "mugen walks", "é [pad] 🐸"]
    assert ids[3, -1] == tokenizer.eos_token_id
