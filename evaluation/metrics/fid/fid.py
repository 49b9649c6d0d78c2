"""The `evaluate` module for FID."""

from mugen_story.evaluation.metrics import base


class FID(base.Frechet):
    """Frechet Inception Distance: the Frechet distance between the features of generated and of real frames."""

    key = "fid"
