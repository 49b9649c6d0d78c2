"""The base class of all model configs, and the limits on their values."""

from collections.abc import Mapping, Sequence
from math import prod
from typing import Any

from huggingface_hub.dataclasses import strict
from transformers import PreTrainedConfig

FORMAT_VERSION = 1

# Inclusive bounds by config key. A shape check of the weights is not enough, because many of these keys affect none.
_LIMITS: dict[str, tuple[float, float]] = {
    **dict.fromkeys(("size", "text_length"), (1, 4096)),
    **dict.fromkeys(("frames", "context_frames", "new_frames", "candidates"), (1, 1024)),
    **dict.fromkeys(("layers", "blocks", "depth"), (0, 256)),  # also applies to `*_layers` and `*_blocks`
    **dict.fromkeys(("vocab_size", "text_vocab_size", "levels", "grid"), (1, 1 << 20)),
    "dilation_growth": (1, 16),
    "fps": (0.01, 1000),
    "initial_temperature": (-50, 50),
    **dict.fromkeys(("samples", "longest_sound"), (1, 600 * 22_050)),
    **dict.fromkeys(("width", "scenery_width", "channels", "embedding_size"), (1, 16_384)),
    **dict.fromkeys(("code_size", "hint_size"), (0, 16_384)),  # 0 disables the feature
}
_PRODUCT_KEYS = ("levels", "grid")  # lists whose product is limited, instead of each element


def check_config_limits(settings: Mapping[str, Any]) -> None:
    """Reject config values that are out of range, before anything is allocated for them.

    Args:
        settings: Config values by key. Nested mappings are checked recursively, and keys without a limit are skipped.

    Raises:
        ValueError: If a value is outside its limits.
    """
    for name, value in settings.items():
        limit_key = name.rpartition("_")[2] if str(name).endswith(("_layers", "_blocks")) else name
        if isinstance(value, Mapping):
            check_config_limits(value)
        elif limit_key in _LIMITS:
            minimum, maximum = _LIMITS[limit_key]
            elements = value if isinstance(value, list | tuple) else [value]
            checked_values = [element for element in elements if isinstance(element, int | float)]
            subject = name
            if limit_key in _PRODUCT_KEYS:
                checked_values, subject = [prod(checked_values)], f"The product of {name}"
            if not all(minimum <= checked_value <= maximum for checked_value in checked_values):
                raise ValueError(f"{subject} must be in [{minimum:,}, {maximum:,}], got {value}.")


def get_height_width(size: int | Sequence[int]) -> tuple[int, int]:
    """Normalize the `size` of a config.

    Args:
        size: The side length of a square frame, or `(height, width)`, in pixels.

    Returns:
        `(height, width)`.
    """
    return (size, size) if isinstance(size, int) else (size[0], size[1])


def check_frame_size(size: int | Sequence[int], multiple: int) -> None:
    """Validate the `size` of a config.

    Args:
        size: The side length of a square frame, or `(height, width)`, in pixels.
        multiple: The value that must divide the height and the width.

    Raises:
        ValueError: If `size` has another form, or a length is not a positive multiple of `multiple`.
    """
    has_valid_form = isinstance(size, int) or len(size) == 2
    if not has_valid_form or any(length <= 0 or length % multiple for length in get_height_width(size)):
        raise ValueError(f"size must be a multiple of {multiple}, or [height, width] of such multiples, got {size}.")


@strict
class MugenConfig(PreTrainedConfig):
    """Base class of all model configs. `@strict` runs every `validate_*` method after initialization.

    Args:
        format_version: The version of the checkpoint format. A newer one than `FORMAT_VERSION` is rejected.
        art: The art pack that the training data was rendered with, or `"none"` for real video.
        origins: Every art pack and data source that contributed to the weights. They determine the license.
    """

    format_version: int = FORMAT_VERSION
    art: str | None = None
    origins: list[str] | tuple[str, ...] = ()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        cls._auto_class = None  # if inherited, it makes transformers copy the subclass's source file into checkpoints

    def validate_format_version(self) -> None:
        """Raise `ValueError` if a newer release saved this config."""
        if self.format_version > FORMAT_VERSION:
            raise ValueError(
                f"The model has format {self.format_version}, newer than {FORMAT_VERSION}. Upgrade mugen-story."
            )

    def validate_limits(self) -> None:
        """Raise `ValueError` if a value is outside the limits of `check_config_limits`."""
        check_config_limits(vars(self))
