"""Datasets, models, training and evaluation for MUGEN and StoryBench. Public names are imported on first access."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0.dev0"

_MODULE_BY_NAME = {
    "AudioTokenizerCollator": "training.data.tokenizer_collators",
    "Episode": "hub_datasets.episode",
    "Event": "hub_datasets.game.events",
    "EventJudge": "evaluation.judges.event_judge",
    "GPTCollator": "training.data.gpt_collator",
    "Level": "hub_datasets.game.level",
    "MaskGiTCollator": "training.data.maskgit_collator",
    "MugenEnv": "hub_datasets.env",
    "MugenPipeline": "models.pipelines.pipeline_mugen",
    "MugenStoryError": "errors",
    "MugenVectorEnv": "hub_datasets.env",
    "PLAYERS": "hub_datasets.game.players",
    "RetrieverCollator": "training.data.retriever_collator",
    "ShardFolder": "hub_datasets.shards.dataset",
    "StoryPipeline": "models.pipelines.pipeline_story",
    "VideoTokenizerCollator": "training.data.tokenizer_collators",
    "collate_rows": "hub_datasets.collation",
    "colour_map": "hub_datasets.art.labels",
    "import_videos": "hub_datasets.videos.importing",
    "initialize_gpt": "training.tasks.initialization",
    "initialize_maskgit": "training.tasks.initialization",
    "load_backbone": "evaluation.backbones",
    "load_metric": "evaluation.metrics",
    "load_mugen": "hub_datasets.loading",
    "load_story_windows": "training.data.windows",
    "load_storybench": "hub_datasets.stories.loading",
    "load_token_shards": "training.data.token_shards",
    "open_clip_source": "hub_datasets.clips.loading",
    "paraphrase": "hub_datasets.game.paraphrase",
    "publish_dataset": "publishing",
    "publish_metric": "publishing",
    "publish_model": "publishing",
    "publish_space": "publishing",
    "search": "evaluation.search",
    "starter": "models.starters",
    "stream_mugen": "hub_datasets.loading",
    "stream_storybench": "hub_datasets.stories.loading",
    "train_text_tokenizer": "models.tokenization_text",
}
__all__ = list(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


import_module(f"{__name__}.hub_datasets.feature_registry")  # lets `datasets` load rows that were saved
