"""Adapts the function of `Dataset.map` to columns that are decoded on access."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from datasets.formatting.formatting import LazyDict

from .episode import Episode
from .mugen.features import GameView


@dataclass(frozen=True)
class MapFunction:
    """Stores the media that `function` returns. Otherwise, `datasets` would also store all media that it only reads.

    Args:
        function: The function that was passed to `map`.
        views: The feature of each media column.
        batched: Whether `function` receives batches.
    """

    function: Callable[..., Any]
    views: dict[str, GameView]
    batched: bool

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """Call `function`, and encode its media columns.

        Args:
            inputs, *args, **kwargs: The arguments of `function`.

        Returns:
            The result of `function`.
        """
        outputs: Any = self.function(inputs, *args, **kwargs)
        if not isinstance(outputs, Mapping):
            return outputs
        # A `LazyDict` holds None for each column in `keys_to_format`, and `map` copies the stored value of those.
        if isinstance(outputs, LazyDict):
            outputs.data.update({name: self._encode_column(name, value) for name, value in outputs.data.items()})
            return outputs
        if isinstance(inputs, LazyDict):
            inputs.keys_to_format |= self.views.keys() & inputs.keys()
        return {name: self._encode_column(name, value) for name, value in outputs.items()}

    def _encode_column(self, name: str, value: Any) -> Any:
        if name not in self.views or value is None:
            return _convert_object_arrays(value)
        view = self.views[name]
        return [_encode_media(view, item) for item in value] if self.batched else _encode_media(view, value)


def _encode_media(view: GameView, value: Any) -> Any:
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor):
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    is_media = isinstance(value, Episode) or (isinstance(value, np.ndarray) and value.ndim and value.dtype != object)
    return view.encode_example(value) if is_media else value


def _convert_object_arrays(value: Any) -> Any:
    """The "numpy" format returns a list of structs as an object array, which Arrow cannot convert back."""
    if isinstance(value, np.ndarray) and value.dtype == object:
        return [_convert_object_arrays(item) for item in value]
    if isinstance(value, dict):
        return {name: _convert_object_arrays(item) for name, item in value.items()}
    return value
