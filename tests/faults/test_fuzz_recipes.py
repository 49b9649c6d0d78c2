"""A recipe with an edge-case setting either raises `MugenStoryError` or gives a finite loss."""

import random
from dataclasses import fields, replace
from itertools import cycle

from support.fuzz import run_fuzz_test

from mugen_story.hub_datasets.shards.dataset import ShardFolder
from mugen_story.models.configuration_utils import MugenConfig
from mugen_story.training.recipe import load_recipe
from mugen_story.training.tasks.registry import TASKS

# Sizes are small or out of range, because a large valid size would only slow the test down.
EDGE_VALUES = [
    0,
    1,
    -1,
    2,
    3,
    5,
    0.5,
    -0.5,
    1.5,
    10**12,
    "",
    "a",
    None,
    True,
    False,
    [],
    [0],
    [1, 2],
    [2, 2, 2],
    ["a"],
    [[]],
    {"a": 1},
]


def test_mutated_recipe_settings_raise_a_library_error_or_train(dataset, stories, quickstart):
    data = {"generator": quickstart / "tokens", "story": stories, "scene_story": stories}
    tiny_names = ("video-tokenizer", "video-vqvae", "audio-vqvae", "generator", "retriever", "cvivit", "event-reader")
    recipes = [load_recipe(f"{name}-tiny") for name in tiny_names]
    recipes += [load_recipe("story-tiny", [f"data.tokenizer={quickstart / 'tokenizer'}"])]
    recipes += [load_recipe(f"{name}-starter") for name in ("video-tokenizer", "audio-tokenizer", "generator", "story")]
    inherited_names = {field.name for field in fields(MugenConfig)}

    def create_task(recipe):
        return TASKS[recipe.task](recipe, ShardFolder.open(data.get(recipe.task, dataset)))

    cases = []
    for recipe, task in zip(recipes, map(create_task, recipes)):
        names = [("model", field.name) for field in fields(task.model.config) if field.name not in inherited_names]
        names += [("data", name) for name in task.settings] + [("sampling", name) for name in recipe.sampling]
        cases += [(recipe, section, {name: value}) for section, name in names for value in EDGE_VALUES]
    remaining_cases = cycle(random.Random(0).sample(cases, len(cases)))
    print(f"{len(cases):,} cases")

    def load_mutated_task(rng):
        recipe, section, override = next(remaining_cases)
        print(recipe.task, override)
        task = create_task(replace(recipe, **{section: getattr(recipe, section) | override}))
        return task, task.load_dataset("train")

    def check_loss_is_finite(result, rng):
        task, rows = result
        assert task.compute_losses(task.model.train(), task.collate([rows[0], rows[1]]))["loss"].isfinite()

    run_fuzz_test(load_mutated_task, check_loss_is_finite)
