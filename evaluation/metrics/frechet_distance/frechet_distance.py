"""The `evaluate` module for the Frechet distance on any features."""

from mugen_story.evaluation.metrics import base


class FrechetDistance(base.Frechet):
    """The Frechet distance between Gaussians fitted to generated and to real features."""

    key = "frechet_distance"
