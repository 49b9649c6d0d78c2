"""The `StoryPipeline` backend of `MaskGiT`, which slides a window along each story."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch

from mugen_story.errors import MugenStoryError

from ..media_tokenizer import MediaTokenizer
from ..schedulers.scheduling_maskgit import SCHEDULER_FIELDS, MaskScheduler
from ..story_backend import StoryBackend, StoryChunk, StoryComponents, StoryRequest, StorySettings
from ..validation import check_tokenizer
from .generation_maskgit import WindowSampler
from .modeling_maskgit import MaskGiT


def describe_window(tokenizer: MediaTokenizer, context_frames: int, new_frames: int) -> dict[str, Any]:
    """Describe the tokens of one window.

    Args:
        tokenizer: The video tokenizer.
        context_frames: The number of context frames in a window.
        new_frames: The number of new frames in a window.

    Returns:
        The value of `MaskGiTConfig.video`.

    Raises:
        MugenStoryError: If `tokenizer` is not causal in time, or its frame groups do not divide the window.
    """
    frames_per_step = tokenizer.frames_per_step
    if frames_per_step is None:
        raise MugenStoryError(
            f"A {type(tokenizer).__name__} is not a video tokenizer that is causal in time, so new frames would change "
            "the context's tokens. Use a C-ViViT or the compact video tokenizer."
        )
    if (context_frames - 1) % frames_per_step or new_frames % frames_per_step:
        raise MugenStoryError(
            f"The tokenizer encodes one frame, then groups of {frames_per_step}, which do not fit {context_frames} "
            f"context and {new_frames} new frames. Change context_frames and new_frames, or use another tokenizer."
        )
    step_count = 1 + (context_frames + new_frames - 1) // frames_per_step
    return tokenizer.describe_tokens() | {"grid": [step_count, *tokenizer.grid[1:]]}


class _WindowSpan(NamedTuple):
    sentence_index: int
    elapsed_frames: int  # of the sentence, before this window
    remaining_frames: int  # of the sentence, from this window on


@dataclass
class _StoryState:
    request: StoryRequest
    windows: Iterator[_WindowSpan]
    context: Any = None  # the latest `context_frames` frames
    context_ids: Any = None  # their tokens, or None if they must be encoded


class MaskGiTStoryBackend(StoryBackend):
    """Samples one window of up to `settings.batch_size` requests at a time. A finished request frees its slot.

    Args:
        components: The pipeline's components.
        settings: The call's settings.
    """

    model: MaskGiT

    def __init__(self, components: StoryComponents, settings: StorySettings) -> None:
        super().__init__(components, settings)
        self.context_frames = self.model.config.context_frames
        scheduler_defaults = {name: components.scheduler.config[name] for name in SCHEDULER_FIELDS}
        scheduler = MaskScheduler(**scheduler_defaults | settings.scheduler_overrides)
        with self._use_inference_context():
            self.sampler = WindowSampler(self.model, scheduler, settings.sampling, self.video_tokenizer)

    @staticmethod
    def check_components(components: StoryComponents) -> None:
        """Check that `components` has a scheduler, and the tokenizers that the model was trained with."""
        config = components.generator.config
        window_tokens = describe_window(components.video_tokenizer, config.context_frames, config.new_frames)
        if components.scheduler is None:
            raise MugenStoryError("scheduler is None, but a MaskGiT requires one. Pass a MaskScheduler.")
        check_tokenizer("video", components.video_tokenizer, expected=config.video, actual=window_tokens)
        check_tokenizer("text", components.text_tokenizer, expected=config.text)

    def generate_chunks(self, requests: list[StoryRequest]) -> Iterator[StoryChunk]:
        """Yield one chunk per window of each of `requests`."""
        pending = [_StoryState(request, self._iterate_windows(request.frame_counts)) for request in reversed(requests)]
        batch: list[tuple[_StoryState, _WindowSpan]] = []
        text_cache: dict[str, torch.Tensor] = {}
        while batch or pending:
            free_slot_count = self.settings.batch_size - len(batch)
            new_states = [pending.pop() for _ in range(min(free_slot_count, len(pending)))]
            batch += [(state, next(state.windows)) for state in new_states]
            with self._use_inference_context():
                self._initialize_contexts(new_states)
                texts = [state.request.texts[span.sentence_index] for state, span in batch]
                text_cache = self._encode_texts(texts, text_cache)
                videos = self._advance_batch(batch, torch.stack([text_cache[text] for text in texts]))
            for (state, span), frames in zip(batch, videos):
                yield StoryChunk(state.request.story_index, state.request.sample_index, span.sentence_index, frames)
            batch = [(state, next_span) for state, _ in batch if (next_span := next(state.windows, None))]

    def _iterate_windows(self, frame_counts: list[int]) -> Iterator[_WindowSpan]:
        for sentence_index, frame_count in enumerate(frame_counts):
            for elapsed_frames in range(0, frame_count, self.model.config.new_frames):
                yield _WindowSpan(sentence_index, elapsed_frames, frame_count - elapsed_frames)

    @contextmanager
    def _use_inference_context(self) -> Iterator[None]:
        """Enter eval mode and autocast. It is entered per window, so that it is not active while a chunk is yielded."""
        uses_bfloat16 = self.settings.precision == "bfloat16"
        with self.model.use_eval_mode(), torch.autocast(self.model.device.type, torch.bfloat16, enabled=uses_bfloat16):
            yield

    def _encode_texts(self, texts: list[str], cache: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Return the features of exactly `texts`, encoding only those that `cache` lacks."""
        if new_texts := [text for text in dict.fromkeys(texts) if text not in cache]:
            tokens = self.text_tokenizer(new_texts, padding="max_length", truncation=True, return_tensors="pt")
            features = self.model.encode_text(tokens["input_ids"], tokens["attention_mask"])
            cache = cache | dict(zip(new_texts, features))
        return {text: cache[text] for text in texts}

    def _initialize_contexts(self, states: list[_StoryState]) -> None:
        """Use each request's context, or sample one from its background."""
        for state in states:
            if state.request.context is not None:
                state.context = torch.from_numpy(state.request.context)
        states = [state for state in states if state.context is None]
        if not states:
            return
        backgrounds = [state.request.background for state in states]
        features = self._encode_texts(backgrounds, {})
        text_features = torch.stack([features[background] for background in backgrounds])
        ids = self.sampler.sample_window(None, text_features, [state.request.rng for state in states])
        ids = ids[:, : self.model.config.context_steps]
        for state, context_ids, context in zip(states, ids, self.video_tokenizer.decode(ids).cpu()):
            state.context_ids, state.context = context_ids, context

    def _advance_batch(
        self, batch: list[tuple[_StoryState, _WindowSpan]], text_features: torch.Tensor
    ) -> list[np.ndarray]:
        """Sample one window per state, update the states' contexts, and return the new frames."""
        tokenizer, context_frames = self.video_tokenizer, self.context_frames
        states = [state for state, _ in batch]
        for state in states:
            if state.context_ids is None:
                state.context_ids = tokenizer.encode(state.context[None])[0]
        windows = self.sampler.sample_window(
            torch.stack([state.context_ids for state in states]),
            text_features,
            rngs=[state.request.rng for state in states],
            timing=torch.tensor([(span.elapsed_frames, span.remaining_frames) for _, span in batch]),
        )

        frame_counts = [min(span.remaining_frames, self.model.config.new_frames) for _, span in batch]
        new_ranges = [slice(context_frames, context_frames + frame_count) for frame_count in frame_counts]
        if tokenizer.is_framewise:
            new_ids = torch.cat([ids[new_range] for ids, new_range in zip(windows, new_ranges)])
            videos = list(tokenizer.decode(new_ids[None])[0].cpu().split(frame_counts))
        else:
            videos = [tokenizer.decode(ids[None])[0, new_range].cpu() for ids, new_range in zip(windows, new_ranges)]

        for state, ids, frames in zip(states, windows, videos):
            # A causal tokenizer encodes a window's first frame separately, so the next context must be encoded again.
            state.context_ids = ids[len(frames) : context_frames + len(frames)] if tokenizer.is_framewise else None
            state.context = torch.cat([state.context, frames])[-context_frames:]
        return [frames.numpy() for frames in videos]
