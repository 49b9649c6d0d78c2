"""The `evaluate` module for FAD."""

from mugen_story.evaluation.metrics import base


class FAD(base.Frechet):
    """MUGEN's Frechet Audio Distance: the Frechet distance between the logits of generated and of real audio."""

    key = "fad"
