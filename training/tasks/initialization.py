"""Pipelines with a new, untrained generator, for training scripts that use no recipe."""

from typing import Any

from transformers import PreTrainedTokenizerFast

from mugen_story.models.gpt.configuration_gpt import MugenGPTConfig
from mugen_story.models.gpt.modeling_gpt import MugenGPT
from mugen_story.models.maskgit.configuration_maskgit import MaskGiTConfig
from mugen_story.models.maskgit.modeling_maskgit import MaskGiT
from mugen_story.models.maskgit.story_maskgit_backend import describe_window
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.pipelines.pipeline_mugen import MugenPipeline
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.models.schedulers.scheduling_maskgit import MaskScheduler
from mugen_story.models.tokenization_text import describe_text_tokens
from mugen_story.training.data.plan_labels import PLAN_SIZES, WINDOW_PLAN_SIZES
from mugen_story.training.model_setup import build_config


def initialize_gpt(
    text_tokenizer: PreTrainedTokenizerFast | None = None,
    video_tokenizer: MediaTokenizer | None = None,
    audio_tokenizer: MediaTokenizer | None = None,
    *,
    plan: bool = False,
    **config_fields: Any,
) -> MugenPipeline:
    """Create a `MugenGPT` with random weights, and with the vocabularies and codebooks of its tokenizers.

    Args:
        text_tokenizer: From `train_text_tokenizer`. Each tokenizer is required if a direction has its modality.
        video_tokenizer: A trained video tokenizer.
        audio_tokenizer: A trained audio tokenizer.
        plan: Whether to predict the player's motion before each frame. That requires token shards of game clips.
        **config_fields: Fields of `MugenGPTConfig`, such as `directions`, `width`, `layers` and `heads`.

    Returns:
        A pipeline, whose `generator` is the model to train.
    """
    candidates = {"audio": audio_tokenizer, "video": video_tokenizer}
    tokenizers = {name: tokenizer for name, tokenizer in candidates.items() if tokenizer is not None}
    modalities = {name: tokenizer.describe_tokens() for name, tokenizer in tokenizers.items()}
    if plan and "video" in modalities:
        modalities["video"]["plan"] = list(PLAN_SIZES)
    if text_tokenizer is not None:
        modalities["text"] = describe_text_tokens(text_tokenizer)
    art = next((tokenizer.config.art for tokenizer in reversed(tokenizers.values())), "")
    model = MugenGPT(build_config(MugenGPTConfig, config_fields, art=art, modalities=modalities))
    for name, tokenizer in tokenizers.items():
        model.get_embedding(name).codebook.copy_(tokenizer.codebook)
    return MugenPipeline(model, text_tokenizer, video_tokenizer, audio_tokenizer)


def initialize_maskgit(
    text_tokenizer: PreTrainedTokenizerFast,
    video_tokenizer: MediaTokenizer,
    *,
    plan: bool = False,
    **config_fields: Any,
) -> StoryPipeline:
    """Create a `MaskGiT` with random weights, and with the vocabularies and the codebook of its tokenizers.

    Args:
        text_tokenizer: From `train_text_tokenizer`.
        video_tokenizer: A trained `CViViT` or `CompactVideoTokenizer`.
        plan: Whether to predict the player's motion before the frames. That requires game data.
        **config_fields: Fields of `MaskGiTConfig`, such as `width`, `layers`, `context_frames` and `new_frames`.

    Returns:
        A pipeline, whose `generator` is the model to train.
    """
    config = build_config(MaskGiTConfig, config_fields)
    derived_fields = {
        "video": describe_window(video_tokenizer, config.context_frames, config.new_frames),
        "text": describe_text_tokens(text_tokenizer),
        "plan": list(WINDOW_PLAN_SIZES) if plan else [],
        "drafts": plan,
        "art": video_tokenizer.config.art,
    }
    model = MaskGiT(build_config(MaskGiTConfig, config_fields, **derived_fields))
    model.video.codebook.copy_(video_tokenizer.codebook)
    return StoryPipeline(model, text_tokenizer, video_tokenizer, MaskScheduler())
