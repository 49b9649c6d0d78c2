"""Imported by `DiffusionPipeline.from_pretrained`. Requires the mugen-story package."""

from importlib import import_module

MugenPipeline = import_module("mugen_story").MugenPipeline
