"""The `evaluate` module for FVD."""

from mugen_story.evaluation.metrics import base


class FVD(base.Frechet):
    """Frechet Video Distance: the Frechet distance between the I3D logits of generated and of real videos."""

    key = "fvd"
