"""Spawned loader workers, the default on macOS and Windows, receive a task's dataset and collator by pickling."""

import io
import pickle

import pytest
import torch

from mugen_story import ShardFolder
from mugen_story.training.recipe import load_recipe
from mugen_story.training.tasks.base import Task
from mugen_story.training.tasks.registry import TASKS

# The recipe, the dataset and the overrides.
CASES = [
    *(
        (f"{name}-tiny", "clips", "")
        for name in ("video-tokenizer", "video-vqvae", "audio-vqvae", "retriever", "event-reader")
    ),
    ("video-tokenizer-tiny", "clips", "data.cached_frames=4"),
    ("video-tokenizer-starter", "clips", ""),
    ("audio-tokenizer-starter", "clips", ""),
    ("generator-tiny", "tokens", ""),
    ("generator-tiny", "clips", "data.tokenizer={tokenizer}"),
    ("generator-finetune", "clips", ""),
    ("cvivit-tiny", "stories", ""),
    ("story-tiny", "stories", "data.tokenizer={tokenizer}"),
    ("story-tiny", "clips", "data.tokenizer={tokenizer}"),
    ("story-tiny", "stories", "data.tokenizer={tokenizer} data.drawn_prompts=true"),
    ("story-finetune", "stories", ""),
]


class ModelRejectingPickler(pickle.Pickler):
    def reducer_override(self, value):
        assert not isinstance(value, torch.nn.Module | Task), f"each worker would copy a {type(value).__name__}"
        return NotImplemented


def test_cases_cover_every_task():
    assert {load_recipe(name).task for name, _, _ in CASES} == set(TASKS)


@pytest.mark.parametrize(("name", "data", "overrides"), CASES)
def test_unpickled_dataset_and_collator_give_the_same_batch(name, data, overrides, dataset, stories, quickstart):
    recipe = load_recipe(name, [entry.format(tokenizer=quickstart / "tokenizer") for entry in overrides.split()])
    path = {"clips": dataset, "stories": stories, "tokens": quickstart / "tokens"}[data]
    task = TASKS[recipe.task](recipe, ShardFolder.open(path))
    rows = task.load_dataset("train")
    expected = task.collate([rows[0], rows[3]])
    ModelRejectingPickler(file := io.BytesIO()).dump((rows, task.collate))
    rows, collate = pickle.loads(file.getvalue())
    actual = collate([rows[0], rows[3]])
    assert actual.pop("direction", None) == expected.pop("direction", None)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
