"""Feature extractors for frames, video, audio and text, each with the preprocessing of its protocol."""

from importlib import import_module

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.evaluation.backbones.base import Backbone
from mugen_story.files import PathLike

__all__ = ["BACKBONES", "Backbone", "load_backbone"]

BACKBONES = {
    "i3d": "i3d.MugenI3D",
    "i3d_torchscript": "i3d_torchscript.StoryBenchI3D",
    "vggsound": "vggsound.VGGSound",
    "inception": "inception.Inception",
    "clip": "clip.CLIP",
    "xclip": "clip.XCLIP",
    "dover": "dover.DOVER",
    "retriever": "retriever.Retriever",
}


def load_backbone(name: str, weights: PathLike | None = None) -> Backbone:
    """Load a backbone by name.

    Args:
        name: A key of `BACKBONES`.
        weights: Path of a weights file, or for "clip", "xclip" and "retriever" a directory or Hub id. Defaults to the
            pinned weights, or to the starter for "retriever".

    Returns:
        The backbone, in eval mode on the default device.

    Raises:
        MugenStoryError: If `name` is unknown, the weights cannot be loaded, or a required torchvision is missing.
    """
    check_choice("backbone", name, BACKBONES)
    module_name, class_name = BACKBONES[name].split(".")
    try:
        module = import_module(f"{__name__}.{module_name}")
    except ModuleNotFoundError as error:
        if not str(error.name).startswith("torchvision"):
            raise
        raise MugenStoryError(f"The backbone {name} requires torchvision. Run: pip install torchvision") from None
    return getattr(module, class_name)(weights)
