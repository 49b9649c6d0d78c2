"""The interface between `StoryPipeline` and the sampling loop of a `StoryGenerator`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from .media_tokenizer import MediaTokenizer
from .utils.sampling import Sampling


@dataclass(frozen=True, kw_only=True)
class StoryComponents:
    """The components of a `StoryPipeline`.

    Args:
        generator: The `StoryGenerator` whose `story_backend` receives these components.
        text_tokenizer: The text tokenizer.
        video_tokenizer: The video tokenizer.
        scheduler: A `MaskScheduler`, or None.
    """

    generator: Any
    text_tokenizer: PreTrainedTokenizerFast
    video_tokenizer: MediaTokenizer
    scheduler: Any


@dataclass(frozen=True, kw_only=True)
class StorySettings:
    """The settings of one pipeline call. A backend may ignore `precision` and `batch_size`.

    Args:
        sampling: The sampling settings.
        scheduler_overrides: The scheduler settings that the caller passed.
        precision: `"float32"` or `"bfloat16"`.
        batch_size: The maximum number of requests to sample at a time.
    """

    sampling: Sampling
    scheduler_overrides: dict[str, Any]
    precision: str
    batch_size: int


@dataclass(frozen=True, kw_only=True)
class StoryRequest:
    """One sample of one story to generate.

    Args:
        story_index: The story's index in the call.
        sample_index: The sample's index within its story.
        texts: The sentences.
        frame_counts: The number of frames for each sentence.
        background: The description of the scene, which is used if there is no context.
        context: uint8 `(backend.context_frames, height, width, 3)`, or None.
        rng: The source of this sample's random numbers.
    """

    story_index: int
    sample_index: int
    texts: list[str]
    frame_counts: list[int]
    background: str
    context: np.ndarray | None
    rng: torch.Generator


class StoryChunk(NamedTuple):
    """Consecutive new frames of one sentence, as yielded by `StoryPipeline.stream`.

    Args:
        story: The story's index in the call.
        sample: The sample's index within its story.
        sentence: The sentence's index within its story.
        frames: uint8 `(frame_count, height, width, 3)`.
    """

    story: int
    sample: int
    sentence: int
    frames: np.ndarray


class StoryBackend(ABC):
    """Generates the stories of one pipeline call. Each `StoryGenerator` names its subclass in `story_backend`.

    Args:
        components: The pipeline's components, which have passed `check_components`.
        settings: The call's settings.

    Attributes:
        context_frames: The number of frames that the backend requires in `StoryRequest.context`.
    """

    context_frames: int

    def __init__(self, components: StoryComponents, settings: StorySettings) -> None:
        self.model = components.generator
        self.text_tokenizer = components.text_tokenizer
        self.video_tokenizer = components.video_tokenizer
        self.settings = settings

    @staticmethod
    @abstractmethod
    def check_components(components: StoryComponents) -> None:
        """Check that the generator can generate stories with the other components.

        Args:
            components: The pipeline's components.

        Raises:
            MugenStoryError: If a component is missing or does not match the generator.
        """

    @abstractmethod
    def generate_chunks(self, requests: list[StoryRequest]) -> Iterator[StoryChunk]:
        """Generate all requests lazily.

        Args:
            requests: The samples to generate, grouped by story.

        Yields:
            The chunks of each request in order. Chunks of different requests may be interleaved.
        """
