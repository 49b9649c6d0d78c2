"""Pipelines, which combine tokenizers and a generator for inference."""
