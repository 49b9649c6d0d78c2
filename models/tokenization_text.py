"""Training and use of the byte-level BPE tokenizer for captions and prompts."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from tokenizers import Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers
from transformers import PreTrainedTokenizerFast

PAD_TOKEN, END_TOKEN = "[PAD]", "[SEP]"


def train_text_tokenizer(
    texts: Iterable[str], vocab_size: int, max_length: int, *, numbered_padding: bool = False
) -> PreTrainedTokenizerFast:
    """Train a byte-level BPE tokenizer, which has no unknown token. It normalizes case and whitespace.

    Args:
        texts: The training corpus.
        vocab_size: The maximum size of the vocabulary, including the 256 bytes and the two special tokens.
        max_length: The number of tokens that texts are padded or truncated to.
        numbered_padding: Whether padding at position `i` has the id `len(tokenizer) + i`, as in the MUGEN paper.

    Returns:
        The trained tokenizer.
    """
    bpe = Tokenizer(models.BPE())
    steps = [normalizers.NFKC(), normalizers.Lowercase(), normalizers.Replace(Regex(r"\s+"), " "), normalizers.Strip()]
    bpe.normalizer = normalizers.Sequence(steps)
    bpe.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=True)
    bpe.decoder = decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(
        vocab_size=vocab_size, special_tokens=[PAD_TOKEN, END_TOKEN], initial_alphabet=alphabet, show_progress=False
    )
    bpe.train_from_iterator(texts, trainer)
    return wrap_bpe(bpe, max_length, numbered_padding=numbered_padding)


def wrap_bpe(bpe: Tokenizer, max_length: int, *, numbered_padding: bool) -> PreTrainedTokenizerFast:
    """Wrap a `tokenizers` model as a transformers tokenizer that appends `END_TOKEN`.

    Args:
        bpe: A tokenizer whose vocabulary has `PAD_TOKEN` and `END_TOKEN`. Its post-processor is replaced.
        max_length: The number of tokens that texts are padded or truncated to.
        numbered_padding: As for `train_text_tokenizer`.

    Returns:
        The wrapped tokenizer.
    """
    bpe.post_processor = processors.TemplateProcessing(
        single=f"$A {END_TOKEN}", special_tokens=[(END_TOKEN, bpe.token_to_id(END_TOKEN))]
    )
    return PreTrainedTokenizerFast(
        tokenizer_object=bpe,
        pad_token=PAD_TOKEN,
        eos_token=END_TOKEN,
        model_max_length=max_length,
        split_special_tokens=True,
        numbered_padding=numbered_padding,
    )


def describe_text_tokens(tokenizer: PreTrainedTokenizerFast) -> dict[str, Any]:
    """Describe a text tokenizer's ids for a generator's config.

    Args:
        tokenizer: From `train_text_tokenizer` or `wrap_bpe`.

    Returns:
        An entry of `MugenGPTConfig.modalities`: `vocab_size`, `grid`, and a hash of the vocabulary and merges as
        `tokenizer`.
    """
    model = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    digest = hashlib.sha256(json.dumps([model["vocab"], model.get("merges")], sort_keys=True).encode())
    vocab_size = len(tokenizer) + tokenizer.model_max_length * _has_numbered_padding(tokenizer)
    return {"vocab_size": vocab_size, "grid": [tokenizer.model_max_length], "tokenizer": digest.hexdigest()[:16]}


def encode_texts(tokenizer: PreTrainedTokenizerFast, texts: Sequence[str]) -> torch.Tensor:
    """Tokenize texts to a fixed length. A truncated text keeps its end token.

    Args:
        tokenizer: From `train_text_tokenizer` or `wrap_bpe`.
        texts: The batch.

    Returns:
        int64 `(len(texts), tokenizer.model_max_length)`.
    """
    ids = torch.tensor(tokenizer(list(texts), padding="max_length", truncation=True)["input_ids"])
    if not _has_numbered_padding(tokenizer):
        return ids
    return torch.where(ids == tokenizer.pad_token_id, len(tokenizer) + torch.arange(ids.shape[1]), ids)


def _has_numbered_padding(tokenizer: PreTrainedTokenizerFast) -> bool:
    return tokenizer.init_kwargs.get("numbered_padding", False)


def decode_texts(tokenizer: PreTrainedTokenizerFast, ids: torch.Tensor) -> list[str]:
    """Convert ids to texts. Each text stops at its first end token.

    Args:
        tokenizer: From `train_text_tokenizer` or `wrap_bpe`.
        ids: Integer `(batch_size, length)`. Numbered padding is skipped.

    Returns:
        One text for each row.
    """
    texts = []
    for row in ids.tolist():
        token_ids = [token_id for token_id in row if token_id < len(tokenizer)]
        end = token_ids.index(tokenizer.eos_token_id) if tokenizer.eos_token_id in token_ids else len(token_ids)
        texts.append(tokenizer.backend_tokenizer.decode(token_ids[:end]).strip())
    return texts
