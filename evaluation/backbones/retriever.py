"""A `MugenRetriever` as a backbone, which embeds video, audio and text as unit vectors in a shared space."""

import json
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch.nn import functional as F

from mugen_story.errors import MugenStoryError
from mugen_story.evaluation.backbones.base import Backbone, check_audio, check_texts, compute_window_starts, to_numpy
from mugen_story.evaluation.backbones.weights import hash_weights
from mugen_story.evaluation.fingerprints import compute_component_fingerprints
from mugen_story.files import PathLike
from mugen_story.models.loading import load_model, wrap_load_errors
from mugen_story.models.processing_mugen import MugenProcessor
from mugen_story.models.retriever.modeling_retriever import MugenRetriever
from mugen_story.models.starters import starter
from mugen_story.models.validation import check_fps, check_video


class Retriever(Backbone):
    """A trained or converted `MugenRetriever`.

    Input longer than the model's clip is embedded as the normalized mean over clip-length windows that cover it.

    Args:
        weights: Directory or Hub id of the retriever. Defaults to the starter.

    Attributes:
        fingerprints: The model's `compute_component_fingerprints`.
    """

    def __init__(self, weights: PathLike | None = None) -> None:
        weights = weights or starter("retriever")
        network = load_model(weights, MugenRetriever, "retriever", dtype=torch.float32)
        with wrap_load_errors(weights):
            self.processor = MugenProcessor.from_pretrained(str(network.name_or_path))
        self.config = network.config
        self.modalities = tuple(self.config.modalities)
        self.fingerprints = compute_component_fingerprints(network)
        fingerprint = hash_weights(network) + json.dumps(self.processor.to_dict(), sort_keys=True)
        super().__init__(f"{self.config.style} retriever", network, fingerprint, is_official=False)

    def video(self, video: np.ndarray, fps: float) -> np.ndarray:
        """Embed a video. One shorter than a clip is padded with its last frame.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.
            fps: Frame rate of `video`.

        Returns:
            Float32 unit vector of shape `(embedding_size,)`.
        """
        video, clip_frame_count, model_fps = check_video(video), self.config.frames, self.config.fps
        check_fps(fps)
        start_times = compute_window_starts(len(video) / fps, clip_frame_count / model_fps)
        times = start_times[:, None] + np.arange(clip_frame_count) / model_fps
        windows = np.minimum((times * fps + 1e-6).astype(int), len(video) - 1)
        return self._embed_windows("video", (self.processor(video=video[window]) for window in windows))

    @torch.inference_mode()
    def frames(self, video: np.ndarray) -> np.ndarray:
        """Encode each frame independently. Only a retriever with `style="compact"` supports this.

        Args:
            video: uint8 array of shape `(frame_count, height, width, 3)`.

        Returns:
            Float32 array of shape `(frame_count, feature_size)`.
        """
        self._check_modalities("video")
        if self.config.style != "compact":
            raise MugenStoryError(
                f"Frame features require style='compact', got style={self.config.style!r}. Choose another backbone."
            )
        resized = torch.cat(
            [self.processor.resize(torch.from_numpy(frame.copy())[None]) for frame in check_video(video)]
        )
        return to_numpy(self.network.encoders["video"].encode_frames(resized[:, None].to(self.device))[:, 0])

    def audio(self, samples: np.ndarray) -> np.ndarray:
        """Embed a waveform.

        Args:
            samples: Float mono array of shape `(sample_count,)` at 22,050 Hz.

        Returns:
            Float32 unit vector of shape `(embedding_size,)`.
        """
        samples, length = check_audio(samples), self.config.samples
        starts = compute_window_starts(len(samples), length).astype(int)
        return self._embed_windows("audio", (self.processor(audio=samples[start : start + length]) for start in starts))

    def texts(self, texts: list[str]) -> np.ndarray:
        """Embed texts one at a time, so that no result depends on another text's length.

        Args:
            texts: Strings. One that exceeds the context length is truncated, and keeps its end token.

        Returns:
            Float32 unit vectors of shape `(text_count, embedding_size)`.
        """
        return np.stack(
            [self._embed_windows("text", map(self.processor.encode_texts, [[text]])) for text in check_texts(texts)]
        )

    @torch.inference_mode()
    def get_logit_scale(self, first_modality: str, second_modality: str) -> float:
        """Return the factor that weights cosine similarities before those of a two-modality query are added.

        Args:
            first_modality: "video", "audio" or "text".
            second_modality: The modality that it is compared with.

        Returns:
            The learned logit scale of the pair.
        """
        self._check_modalities(first_modality, second_modality)
        return float(self.network.scale(first_modality, second_modality))

    @torch.inference_mode()
    def _embed_windows(self, modality: str, windows: Iterable[Mapping[str, Any]]) -> np.ndarray:
        self._check_modalities(modality)
        embeddings = torch.cat([self.network.embed(modality, inputs) for inputs in windows])
        return to_numpy(F.normalize(embeddings.mean(0), dim=0))

    def _check_modalities(self, *modalities: str) -> None:
        if not set(modalities) <= set(self.modalities):
            raise MugenStoryError(
                f"This retriever supports {' and '.join(self.modalities)}. "
                f"Pass one that supports {' and '.join(modalities)}."
            )
