"""The `StoryPipeline` backend of `SceneGenerator`, which samples many sentences at a time."""

from collections.abc import Iterator
from itertools import groupby
from math import ceil
from typing import NamedTuple

import torch

from mugen_story.errors import MugenStoryError

from ..story_backend import StoryBackend, StoryChunk, StoryComponents, StoryRequest, StorySettings
from ..tokenization_text import encode_texts
from ..validation import check_tokenizer, warn_if_out_of_domain
from .generation_scene import SceneSampler
from .modeling_scene_generator import SceneGenerator
from .trajectory import MAX_SENTENCE_FRAMES

_PLANNING_HORIZON = 320  # frames per trajectory. A longer story continues from its last frames, as from a context


class _Segment(NamedTuple):
    sentence_index: int
    frame_count: int


def _group_segments(frame_counts: list[int]) -> Iterator[list[_Segment]]:
    """Split long sentences into equal segments with the same text, and group segments up to the planning horizon."""
    group: list[_Segment] = []
    for sentence_index, frame_count in enumerate(frame_counts):
        segment_count = ceil(frame_count / MAX_SENTENCE_FRAMES)
        for segment_index in range(segment_count):
            if sum(segment.frame_count for segment in group) >= _PLANNING_HORIZON:
                yield group
                group = []
            group.append(_Segment(sentence_index, (frame_count + segment_index) // segment_count))
    yield group


class SceneStoryBackend(StoryBackend):
    """Samples one request at a time, without autocast.

    Args:
        components: The pipeline's components.
        settings: The call's settings.

    Raises:
        MugenStoryError: If `settings` has scheduler settings.
    """

    model: SceneGenerator
    context_frames = 2  # enough for the player's position and velocity

    def __init__(self, components: StoryComponents, settings: StorySettings) -> None:
        super().__init__(components, settings)
        if settings.scheduler_overrides:
            name = min(settings.scheduler_overrides)
            raise MugenStoryError(f"{name} is for a MaskGiT, but the model is a scene generator. Omit {name}.")

    @staticmethod
    def check_components(components: StoryComponents) -> None:
        """Check that the model in `components` is trained for stories, and with these tokenizers."""
        config = components.generator.config
        if not config.continues:
            raise MugenStoryError(
                "The generator has continues=False, so it generates only single clips. Load it as a MugenPipeline."
            )
        check_tokenizer("video", components.video_tokenizer, expected=config.modalities["video"])
        check_tokenizer("text", components.text_tokenizer, expected=config.modalities["text"])

    def generate_chunks(self, requests: list[StoryRequest]) -> Iterator[StoryChunk]:
        """Yield one chunk per segment of each of `requests`. A story's texts and context are encoded once."""
        for _, group in groupby(requests, lambda request: request.story_index):
            story_requests = list(group)
            story = story_requests[0]
            text_ids = encode_texts(self.text_tokenizer, [*story.texts, story.background]).to(self.model.device)
            context_ids = None
            if story.context is not None:
                context_ids = self.video_tokenizer.encode(story.context[None])[0]
                warn_if_out_of_domain(self.video_tokenizer, story.context[None], context_ids[None])
            for request in story_requests:
                yield from self._generate_sample(
                    request, sentence_ids=text_ids[:-1], background_ids=text_ids[-1], context_ids=context_ids
                )

    def _generate_sample(
        self,
        request: StoryRequest,
        *,
        sentence_ids: torch.Tensor,
        background_ids: torch.Tensor,
        context_ids: torch.Tensor | None,
    ) -> Iterator[StoryChunk]:
        model = self.model
        sampler = SceneSampler(model, self.settings.sampling, request.rng)
        for segments in _group_segments(request.frame_counts):
            prompts = [(sentence_ids[segment.sentence_index], segment.frame_count) for segment in segments]
            with model.use_eval_mode(), torch.inference_mode(), torch.autocast(model.device.type, enabled=False):
                theme = sampler.choose_theme(background_ids) if context_ids is None else None
                ids = sampler.sample_video("text", prompts, context_ids=context_ids, theme=theme)
            context_ids = ids if context_ids is None else torch.cat([context_ids[-1:], ids])
            for segment, segment_ids in zip(segments, ids.split([segment.frame_count for segment in segments])):
                frames = self.video_tokenizer.decode(segment_ids[None])[0].cpu().numpy()
                yield StoryChunk(request.story_index, request.sample_index, segment.sentence_index, frames)
