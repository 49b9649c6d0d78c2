"""Configuration of `SceneGenerator`."""

from dataclasses import field
from typing import Any

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig
from ..scene_tokenizer.scene_schema import FRAME_GRID, VOCAB_SIZE
from ..utils.directions import check_directions

_MIN_FPS = 5  # at a lower frame rate, the player's movement per frame exceeds the range of its trajectory fields


def _create_default_modalities() -> dict[str, Any]:
    return {"text": {"vocab_size": 1024, "grid": [80]}, "video": {"vocab_size": VOCAB_SIZE, "grid": [16, *FRAME_GRID]}}


@strict
class SceneGeneratorConfig(MugenConfig):
    """Configuration of `SceneGenerator`.

    Args:
        modalities: The `vocab_size` and `grid` of each modality, as in `MugenGPTConfig`.
        directions: The trained directions, such as `"text->video"`.
        fps: The frame rate, at least 5.
        continues: Whether the model is trained to continue a video, which `StoryPipeline` requires.
        width: The hidden size of the transformer.
        layers: The number of decoder blocks.
        source_layers: The number of encoder blocks.
        heads: The number of attention heads.
        scenery_width: The hidden size of the level model and of the monster model.
        candidates: The number of trajectories that are sampled per prompt. The best one becomes the video.
        source_dropout: The probability of dropping a training sample's source, for classifier-free guidance.
        backdrop_width: The period of the backdrop in pixels, as in `SceneTokenizerConfig`.
        parallax: The backdrop's speed relative to the tiles.
    """

    model_type = "mugen_scene_generator"

    modalities: dict[str, Any] = field(default_factory=_create_default_modalities)
    directions: list[str] | tuple[str, ...] = ("text->video",)
    fps: float | int = 5
    continues: bool = False
    width: int = 128
    layers: int = 4
    source_layers: int = 2
    heads: int = 4
    scenery_width: int = 96
    candidates: int = 16
    source_dropout: float | int = 0.1
    backdrop_width: int = 512
    parallax: float | int = 0.4

    def validate_shape(self) -> None:
        """Raise `ValueError` if a setting is out of range or a direction is invalid."""
        minimums = dict.fromkeys(("width", "layers", "source_layers", "heads", "candidates"), 1)
        for name, minimum in (minimums | {"scenery_width": 3, "fps": _MIN_FPS}).items():
            if (value := getattr(self, name)) < minimum:
                raise ValueError(f"{name} must be at least {minimum}, got {value}.")
        if self.width % self.heads:
            raise ValueError(f"width must be a multiple of heads={self.heads}, got {self.width}.")
        if not 0 < self.source_dropout < 1:
            raise ValueError(f"source_dropout must be in (0, 1), got {self.source_dropout}.")
        check_directions(self.directions, self.modalities)
