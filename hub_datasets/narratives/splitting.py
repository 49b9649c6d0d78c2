"""Splitting a caption into one sentence per action with a language model, and validating the result."""

from collections.abc import Sequence
from typing import Any

from mugen_story.errors import MugenStoryError

from .language import Analyzer

DEFAULT_MODEL = "Qwen/Qwen3-4B-Instruct-2507"
_INSTRUCTION = (
    "Split the caption into short sentences, one for each action that follows another in time. Keep actions that "
    "happen together in one sentence. Keep every detail and its words, and add nothing. Answer with the sentences "
    "alone."
)
_EXAMPLES = (
    (
        "A woman in a red coat is holding a bag and crossing a road then drops the bag and picks it up.",
        "A woman in a red coat is holding a bag and crossing a road. The woman drops the bag. The woman picks it up.",
    ),
    ("A brown dog is lying on a sofa while chewing a toy.", "A brown dog is lying on a sofa while chewing a toy."),
    (
        "Another boy wearing a blue helmet is riding a bicycle, and after that he hits a fence and falls on the grass.",
        "Another boy wearing a blue helmet is riding a bicycle. The boy hits a fence. The boy falls on the grass.",
    ),
)
_CONTENT_WORD_TAGS = ("NOUN", "PROPN", "VERB", "ADJ", "ADV", "NUM")
_IGNORED_WORDS = ("then", "after", "afterward", "afterwards", "later", "finally", "also", "next", "be", "do", "have")


def find_split_error(caption: str, split: str, analyze: Analyzer) -> str | None:
    """Check that a split has the same content words as its caption.

    Args:
        caption: The original caption.
        split: The caption rewritten as several sentences.
        analyze: The tokenizer and tagger.

    Returns:
        "loses" if `split` omits a content word, "invents" if it adds one, or None.
    """
    caption_words, split_words = analyze(caption), analyze(split)
    for error, words, other_words in (("loses", caption_words, split_words), ("invents", split_words, caption_words)):
        allowed_forms = {form.lower() for word in other_words for form in (word.text, word.lemma)}.union(_IGNORED_WORDS)
        for word in words:
            is_content = word.part_of_speech in _CONTENT_WORD_TAGS or word.lemma in ("not", "no")
            if is_content and allowed_forms.isdisjoint((word.text.lower(), word.lemma.lower())):
                return error
    return None


class CaptionSplitter:
    """Splits captions by few-shot prompting and greedy decoding.

    Args:
        name: The directory or Hub id of a chat, base or encoder-decoder model that transformers can generate with.
    """

    def __init__(self, name: str) -> None:
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

        try:
            self.is_seq2seq = AutoConfig.from_pretrained(name, trust_remote_code=False).is_encoder_decoder
            model_class = AutoModelForSeq2SeqLM if self.is_seq2seq else AutoModelForCausalLM
            has_gpu = torch.cuda.is_available()
            model: Any = model_class.from_pretrained(
                name, dtype="auto" if has_gpu else torch.float32, trust_remote_code=False
            )
            padding_side = "right" if self.is_seq2seq else "left"
            self.tokenizer: Any = AutoTokenizer.from_pretrained(
                name, padding_side=padding_side, trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            cause = str(error).splitlines()[0].rstrip(".")
            raise MugenStoryError(
                f"The model {name} cannot be loaded ({cause}). Pass a directory or Hub id as --model."
            ) from None
        self.model = model.to("cuda" if has_gpu else "cpu")
        self.tokenizer.pad_token = self.tokenizer.pad_token or self.tokenizer.eos_token

    def __call__(self, captions: Sequence[str]) -> list[str]:
        """Split a batch of captions.

        Args:
            captions: The captions.

        Returns:
            For each caption, the model's sentences as one string.
        """
        tokenizer = self.tokenizer
        prompts = [self._format_prompt(" ".join(caption.split())) for caption in captions]
        inputs = tokenizer(prompts, padding=True, add_special_tokens=not tokenizer.chat_template, return_tensors="pt")
        max_caption_length = max(map(len, tokenizer(list(captions))["input_ids"]))
        output_ids = self.model.generate(
            **{name: inputs[name].to(self.model.device) for name in ("input_ids", "attention_mask")},
            do_sample=False,
            max_new_tokens=3 * max_caption_length // 2 + 16,
            pad_token_id=tokenizer.pad_token_id,
        )
        if not self.is_seq2seq:
            output_ids = output_ids[:, inputs["input_ids"].shape[1] :]
        answers = tokenizer.decode(output_ids, skip_special_tokens=True)
        # A base model continues with another example after its answer.
        return [" ".join(answer.split("Caption:")[0].split()) for answer in answers]

    def _format_prompt(self, caption: str) -> str:
        if not self.tokenizer.chat_template:
            examples = "".join(f"Caption: {example}\nSentences: {answer}\n\n" for example, answer in _EXAMPLES)
            return f"{_INSTRUCTION}\n\n{examples}Caption: {caption}\nSentences:"
        turns = [text for example in _EXAMPLES for text in example] + [caption]
        turns[0] = f"{_INSTRUCTION}\n\n{turns[0]}"  # not every chat model has a system role
        messages = [{"role": "assistant" if index % 2 else "user", "content": text} for index, text in enumerate(turns)]
        return self.tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
