"""Configuration of `EffectTokenizer`."""

from huggingface_hub.dataclasses import strict

from ..configuration_utils import MugenConfig


@strict
class EffectTokenizerConfig(MugenConfig):
    """Configuration of `EffectTokenizer`.

    Args:
        vocab_size: The number of effects plus one. Token 0 starts no effect.
        samples: Audio samples per clip, which sets the grid for generators. `encode` accepts any length.
        compression: Audio samples per token, a multiple of 3. The default is one frame of the game.
        longest_sound: The maximum duration of an effect, in tokens.
        width: The number of channels in the encoder.
        tracks: The tracks that the decoder reconstructs. The encoder's input may also contain music.
    """

    model_type = "mugen_effect_tokenizer"

    vocab_size: int = 9
    samples: int = 70_560
    compression: int = 735
    longest_sound: int = 30
    width: int = 96
    tracks: list[str] | tuple[str, ...] = ("effects",)

    def validate_shape(self) -> None:
        """Raise `ValueError` if a size is out of range."""
        for name, minimum in (("vocab_size", 2), ("longest_sound", 1), ("width", 1)):
            if (value := getattr(self, name)) < minimum:
                raise ValueError(f"{name} must be at least {minimum}, got {value}.")
        if self.compression < 1 or self.compression % 3:
            raise ValueError(f"compression must be a positive multiple of 3, got {self.compression}.")
