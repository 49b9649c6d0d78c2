"""Replacement of a pretrained generator's video tokenizer with one of the same token shape, for fine-tuning."""

from typing import Any

from mugen_story.errors import MugenStoryError
from mugen_story.models.layers.embeddings import TokenEmbedding
from mugen_story.models.media_tokenizer import MediaTokenizer


def replace_video_tokenizer(
    pipeline: Any, tokenizer: MediaTokenizer, *, video_config: dict[str, Any], embedding: TokenEmbedding
) -> None:
    """Pair a pipeline's generator with `tokenizer`, in place. The generator must be trained before it is used.

    Args:
        pipeline: A `MugenPipeline` or a `StoryPipeline`.
        tokenizer: The new tokenizer.
        video_config: The video entry of the generator's config, which stores the tokenizer's fingerprint.
        embedding: The generator's embedding of video tokens.

    Raises:
        MugenStoryError: If the tokens of the new and the old tokenizer differ in shape.
    """
    expected = pipeline.video_tokenizer.describe_tokens()
    actual = tokenizer.describe_tokens()
    del expected["tokenizer"]
    fingerprint = actual.pop("tokenizer")
    if actual != expected:
        raise MugenStoryError(
            f"replace_tokenizer requires tokens of the pretrained model's shape, {expected}, got {actual}. "
            "Fine-tune the model's video tokenizer with --from-pretrained, and pass the result."
        )
    video_config["tokenizer"] = fingerprint
    embedding.codebook.copy_(tokenizer.codebook)
    pipeline.register_modules(video_tokenizer=tokenizer)


def check_tokenizer_domain(tokenizer: MediaTokenizer, data_art: str | None) -> None:
    """Reject a tokenizer trained on game art for real video, which it would decode as tiles and sprites.

    Args:
        tokenizer: The video tokenizer that the generator is about to be fine-tuned with.
        data_art: The art pack of the training data, or "none" for real video.

    Raises:
        MugenStoryError: If `data_art` is "none" and the tokenizer's config names an art pack.
    """
    if data_art == "none" and tokenizer.config.art not in (None, "none"):
        raise MugenStoryError(
            f"The video tokenizer was trained on the game's {tokenizer.config.art} art, and cannot reconstruct real "
            "video. Run `mugen-story train video-tokenizer-finetune` on this data, and pass its output as --tokenizer."
        )
