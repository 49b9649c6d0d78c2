"""Configuration of `EventReader`."""

from dataclasses import field

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig


@strict
class EventReaderConfig(MugenConfig):
    """Configuration of `EventReader`.

    Args:
        classes: The number of classes of each per-frame label, by the label's name.
        size: The height and width of a frame in pixels, a multiple of 32.
        lowest_fps: The minimum frame rate that the model is trained on.
        highest_fps: The maximum frame rate that the model is trained on.
        channels: The number of channels in the frame encoder.
        width: The hidden size of the temporal blocks.
        layers: The number of temporal blocks.
    """

    model_type = "mugen_event_reader"

    classes: dict[str, int] = field(default_factory=lambda: {"action": 6})
    size: int = 128
    lowest_fps: float | int = 5
    highest_fps: float | int = 10
    channels: int = 64
    width: int = 128
    layers: int = 5

    def validate_shape(self) -> None:
        """Raise `ValueError` if a size or frame rate is out of range."""
        if self.size < 32 or self.size % 32:
            raise ValueError(f"size must be a positive multiple of 32, got {self.size}.")
        for name, minimum in (("channels", 2), ("width", 1), ("layers", 0)):
            if (value := getattr(self, name)) < minimum:
                raise ValueError(f"{name} must be at least {minimum}, got {value}.")
        if not 0 < self.lowest_fps <= self.highest_fps <= 30:
            raise ValueError(
                f"Expected 0 < lowest_fps <= highest_fps <= 30, got {self.lowest_fps} and {self.highest_fps}."
            )
