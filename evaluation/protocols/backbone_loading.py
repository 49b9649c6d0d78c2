"""Loading of the backbones for one report, and queries of their capabilities."""

from collections.abc import Sequence
from typing import Any

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.evaluation.backbones import BACKBONES, Backbone, load_backbone
from mugen_story.evaluation.judges.event_judge import EventJudge

GAME_BACKBONES = ("retriever", "event_reader")


def load_backbones(specs: Sequence[str] | None, defaults: Sequence[str], art: str) -> list[Backbone]:
    """Load backbones, and append a number to any duplicate display name.

    Args:
        specs: Entries of the form "NAME" or "NAME=WEIGHTS".
        defaults: The entries to load if `specs` is empty or None.
        art: Name of the data's art pack, or "none" for real video.

    Returns:
        The backbones, in order.

    Raises:
        MugenStoryError: If one of `GAME_BACKBONES` was trained on other art, or there are two event readers.
    """
    backbones: list[Any] = []
    for spec in specs or defaults:
        name, _, weights = (field.strip() for field in spec.partition("="))
        check_choice("backbone", name := name.lower(), [*BACKBONES, "event_reader"])
        backbone: Any = EventJudge(weights or None) if name == "event_reader" else load_backbone(name, weights or None)
        if name in GAME_BACKBONES and backbone.config.art not in (None, art):
            data_description = "is real video" if art == "none" else f"uses the {art} art"
            example = "clip, or a retriever=DIRECTORY trained on it" if art == "none" else f"{name}=DIRECTORY"
            raise MugenStoryError(
                f"The {backbone.name} was trained on the {backbone.config.art} art, and the data {data_description}. "
                f"Choose other backbones with --backbone, as in --backbone {example}."
            )
        if name == "event_reader" and find_event_judge(backbones):
            raise MugenStoryError("--backbone lists event_reader twice. Pass at most one.")
        if any(other.name == backbone.name for other in backbones):
            backbone.name += f" {len(backbones) + 1}"
        backbones.append(backbone)
    return backbones


def has_feature_method(backbone: Any, method: str) -> bool:
    """Check whether a backbone supports a feature method.

    `hasattr` is not sufficient, because a retriever defines every method but may lack some modalities.

    Args:
        backbone: The backbone.
        method: "frames", "video", "audio", "texts" or "quality".

    Returns:
        Whether the method can be called.
    """
    if not hasattr(backbone, "modalities"):
        return hasattr(backbone, method)
    if method == "frames":
        return "video" in backbone.modalities and backbone.config.style == "compact"
    return method.removesuffix("s") in backbone.modalities


def find_event_judge(backbones: Sequence[Backbone]) -> EventJudge | None:
    """Find the event judge among backbones.

    Args:
        backbones: The backbones of a report.

    Returns:
        The first `EventJudge`, or None.
    """
    return next((backbone for backbone in backbones if isinstance(backbone, EventJudge)), None)
