"""Configuration of `MugenAgent`."""

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig


@strict
class MugenAgentConfig(MugenConfig):
    """Configuration of `MugenAgent`.

    Args:
        size: The side length of an observation, in pixels. It must be a multiple of `2 ** len(depths)`.
        depths: The number of channels of each convolutional stage. Each stage halves the resolution.
        features: The size of the feature vector before the policy head.
        actions: The number of discrete actions.
        frame_skip: The number of game frames for which each action is repeated.
        background: Whether observations include the level's background.
    """

    model_type = "mugen_agent"

    size: int = 64
    depths: list[int] | tuple[int, ...] = (16, 32, 32)
    features: int = 256
    actions: int = 7
    frame_skip: int = 1
    background: bool = False

    def validate_shape(self) -> None:
        """Raise `ValueError` if the sizes are inconsistent."""
        if not self.depths or min(self.features, *self.depths) < 1 or self.size % 2 ** len(self.depths):
            raise ValueError(
                "features must be positive, depths non-empty and positive, and size a multiple of "
                "2 ** len(depths), got "
                f"features={self.features}, depths={list(self.depths)} and size={self.size}."
            )
