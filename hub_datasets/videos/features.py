"""A `datasets` column that stores an imported clip's mp4 or FLAC, and decodes it when a row is read."""

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mugen_story.hub_datasets.mugen.features import TERMINATOR, GameView

from .clip_format import decode_clip, decode_clip_audio


@dataclass
class VideoView(GameView):
    """The feature type of the media columns of imported videos.

    Its `modality` is "video", with the `options` `indices` and `size`, or "audio", with `sample_count`.
    """

    _type: str = field(default="VideoView", init=False, repr=False)

    def decode_example(self, value: bytes, token_per_repo_id: Any = None) -> Any:
        """Decode a stored value.

        Args:
            value: An mp4 or FLAC member, or an array that `map` stored.
            token_per_repo_id: Unused. `datasets` passes it.

        Returns:
            uint8 `(frames, height, width, 3)` for video, or float32 `(samples,)` for audio.
        """
        if value.startswith(np.lib.format.MAGIC_PREFIX):  # an array that `map` stored in this column
            return super().decode_example(value)
        value, options = value.removesuffix(TERMINATOR), json.loads(self.options)
        if self.modality == "audio":
            return decode_clip_audio(value, options["sample_count"])
        return decode_clip(value, options["indices"], tuple(options["size"]))
