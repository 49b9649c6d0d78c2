"""Helpers for tests of the game engine."""

from mugen_story import Level
from mugen_story.hub_datasets.game.events import INTERACTIONS


def create_corridor_level(tiles="", monsters=()):
    """Return a flat level with Mugen at x = 2, and the characters of `tiles` starting at x = 5."""
    air = "A" + "." * 62 + "A"
    rows = ["A" + "S" * 62 + "A", f"A....{tiles:.<58}A", *[air] * 10, "A" * 64]
    return Level(seed=0, maze=rows, spawn=(2, 1), monsters=list(monsters), theme=0)


def list_interaction_kinds(episode):
    return [event.kind for event in episode.events if event.kind in INTERACTIONS]
