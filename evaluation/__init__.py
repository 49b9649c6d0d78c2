"""Evaluation: feature backbones, metrics, protocols, reports, human studies and clip search."""
