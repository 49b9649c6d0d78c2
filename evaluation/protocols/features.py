"""A content-addressed cache of backbone features."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mugen_story.evaluation.array_cache import ArrayCache
from mugen_story.evaluation.backbones import Backbone

from .cases import Media


class FeatureCache:
    """Caches features in `Media.cache` and on disk, keyed by the content and the backbone's digest.

    Args:
        use_cache: Whether to use the disk cache under `HF_HOME`. The in-memory cache is always used.
    """

    def __init__(self, use_cache: bool = True) -> None:
        self.disk_cache = ArrayCache("features") if use_cache else None

    def get_media_features(self, backbone: Backbone, method: str, media: Media) -> np.ndarray:
        """Return the features of a video or waveform.

        Args:
            backbone: The feature extractor.
            method: Name of its method: "frames", "video", "audio", "quality" or "logits".
            media: The input.

        Returns:
            The output of that method.
        """
        modality = "audio" if method == "audio" else "video"
        fps_argument = (round(media.fps, 6),) if method in ("video", "logits") else ()
        key = f"{backbone.digest} {method} {media.digests[modality]} {fps_argument}"

        def compute_features() -> np.ndarray:
            # A static video, such as that of the frozen-frame baseline, needs only one forward pass.
            if method == "frames" and all(np.array_equal(frame, media.video[0]) for frame in media.video):
                return backbone.frames(media.video[:1]).repeat(len(media.video), 0)
            return getattr(backbone, method)(getattr(media, modality), *fps_argument)

        return self.get_or_compute(media, key, compute_features)

    def get_text_features(self, backbone: Backbone, texts: Sequence[str], owner: Media) -> np.ndarray:
        """Return the features of texts.

        Args:
            backbone: The feature extractor.
            texts: The texts.
            owner: The `Media` whose in-memory cache holds the result.

        Returns:
            Float32 array of shape `(text_count, feature_size)`.
        """
        key = f"{backbone.digest} texts {list(texts)!r}"
        return self.get_or_compute(owner, key, lambda: backbone.texts(list(texts)))

    def get_or_compute(self, owner: Media, key: str, compute: Callable[[], Any]) -> np.ndarray:
        """Look up an array in memory and then on disk, or compute and store it.

        Args:
            owner: The `Media` whose in-memory cache holds the result.
            key: A string that identifies the input and the computation.
            compute: Computes the array on a cache miss.

        Returns:
            The array.
        """
        if key not in owner.cache:
            owner.cache[key] = self.disk_cache.get_or_compute(key, compute) if self.disk_cache else compute()
        return owner.cache[key]
