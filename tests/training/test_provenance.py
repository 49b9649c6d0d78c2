"""The origins that a trained model inherits from frozen tokenizers."""

from types import SimpleNamespace

import pytest
from transformers import AutoModel

import mugen_story as ms
from mugen_story.models.conversion.convert_retriever import DISTILBERT
from mugen_story.training.provenance import collect_run_origins
from mugen_story.training.recipe import load_recipe
from mugen_story.training.tasks.registry import TASKS


@pytest.mark.parametrize("name", ["generator-tiny", "story-tiny", "event-reader-tiny"])
def test_run_origins_include_tokenizer_origins(name, dataset, quickstart, tmp_path):
    tokenizer = AutoModel.from_pretrained(quickstart / "tokenizer")
    tokenizer.config.origins = ["release"]
    tokenizer.save_pretrained(tmp_path)
    recipe = load_recipe(name, [f"data.tokenizer={tmp_path}"])
    task = TASKS[recipe.task](recipe, ms.ShardFolder.open(dataset))
    assert "release" in collect_run_origins(task, [])


def test_pretrained_encoder_is_an_origin_unless_it_is_the_default_text_backbone():
    def collect_origins(**settings):
        task = SimpleNamespace(settings=settings, get_source_models=list)
        return collect_run_origins(task, [{"art": "none", "source": "storybench+own"}])

    assert collect_origins(text_backbone=DISTILBERT, video_backbone=None) == ["none", "own", "storybench"]
    assert collect_origins(text_encoder="google/t5-v1_1-small") == ["none", "own", "pretrained", "storybench"]
