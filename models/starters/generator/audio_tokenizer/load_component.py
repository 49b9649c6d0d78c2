"""Imported by `DiffusionPipeline.from_pretrained`. Requires the mugen-story package."""

from importlib import import_module

ComponentLoader = import_module("mugen_story.models.pipelines.components").ComponentLoader
