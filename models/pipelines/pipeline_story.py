"""`StoryPipeline`: generate a video of any length from a sequence of sentences."""

import os
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from transformers import PreTrainedTokenizerFast

from mugen_story.errors import MugenStoryError, check_choice, check_count, check_prompts
from mugen_story.progress import create_progress_bar
from mugen_story.video_files import FrameResizer, Size, read_last_frames

from ..generation_utils import StoryGenerator
from ..media_tokenizer import MediaTokenizer
from ..schedulers.scheduling_maskgit import SCHEDULER_FIELDS, MaskScheduler
from ..story_backend import StoryBackend, StoryChunk, StoryComponents, StoryRequest, StorySettings
from ..utils.devices import has_fast_bfloat16
from ..utils.sampling import SAMPLING_FIELDS, Sampling
from ..validation import check_fps, check_output_size, check_video, resolve_alias, warn_if_truncated
from .pipeline_utils import BasePipeline, Generators, resolve_call_seeds

MAX_STORY_FRAMES = 100_000
_DEFAULT_SENTENCE_SECONDS = 2


@dataclass
class StoryPipelineOutput:
    """Output of `StoryPipeline`.

    Args:
        video: The new frames without the context, uint8 `(frame_count, height, width, 3)`. Passing `num_samples` adds
            a leading dimension. A batch of stories gives a list of such arrays, because their lengths differ.
        fps: The frame rate.
    """

    video: Any
    fps: float


class _Story(NamedTuple):
    texts: list[str]
    frame_counts: list[int]
    context: Any
    background: str


class StoryPipeline(BasePipeline):
    """Generates consecutive frames for each sentence of a story, optionally continuing a context video.

    The sampling settings are saved with the pipeline as its defaults, together with its frame size and frame rate.

    Args:
        generator: The story model.
        text_tokenizer: The text tokenizer that the generator was trained with.
        video_tokenizer: The video tokenizer that the generator was trained with.
        scheduler: The unmasking schedule. Required for a MaskGiT.
        temperature: The softmax temperature. 0 is greedy decoding.
        top_k: The number of most probable tokens to sample from. 0 disables the filter.
        top_p: The cumulative probability for nucleus sampling. 1 disables the filter.
        guidance_scale: The scale of classifier-free guidance. 1 disables it.
    """

    generator_class = StoryGenerator
    description = "story model"
    saved_settings = SAMPLING_FIELDS
    _optional_components: ClassVar[list[str]] = ["scheduler"]
    generator: StoryGenerator
    text_tokenizer: PreTrainedTokenizerFast
    video_tokenizer: MediaTokenizer
    scheduler: MaskScheduler

    def __init__(
        self,
        generator: StoryGenerator,
        text_tokenizer: PreTrainedTokenizerFast,
        video_tokenizer: MediaTokenizer,
        scheduler: MaskScheduler | None = None,
        temperature: float = 1.0,
        top_k: int = 0,
        top_p: float = 1.0,
        guidance_scale: float = 1.0,
    ) -> None:
        super().__init__()
        self.register_modules(
            generator=generator, text_tokenizer=text_tokenizer, video_tokenizer=video_tokenizer, scheduler=scheduler
        )
        self._check_components()
        self.register_to_config(temperature=temperature, top_k=top_k, top_p=top_p, guidance_scale=guidance_scale)
        self.register_to_config(_size=list(self.size), _fps=self.fps)

    @property
    def size(self) -> Size:
        """The `(height, width)` of generated frames."""
        return self.video_tokenizer.frame_size

    @property
    def fps(self) -> float:
        """The frame rate of generated video."""
        return self.generator.config.fps

    def __call__(
        self,
        texts: Any = None,
        frames_per_text: Any = None,
        context: Any = None,
        background: Any = None,
        seed: int | Sequence[int] | None = None,
        num_samples: int | None = None,
        *,
        prompt: Any = None,
        generator: Generators | None = None,
        **options: Any,
    ) -> StoryPipelineOutput:
        """Generate one story or a batch. For a batch, each of the first four arguments has one entry per story.

        Args:
            texts: The sentences, in order.
            frames_per_text: The number of frames for each sentence. Defaults to two seconds each.
            context: The video to continue: a file, or uint8 `(frame_count, height, width, 3)` of any size with at
                least one frame. One file may be shared by a batch.
            background: A description of the scene in which a story without context starts. Defaults to its first
                sentence. One string may be shared by a batch.
            seed: Sample `i`, counted story by story, uses `seed + i` or entry `i` of a list. None is a random seed.
            num_samples: The number of videos per story. None generates one, without a sample dimension.
            prompt: diffusers' name for `texts`.
            generator: A `torch.Generator`, or one for each sample, as an alternative to `seed`.
            **options: The other arguments of `stream`.

        Returns:
            The generated frames.

        Raises:
            MugenStoryError: If an argument is invalid, or the output would exceed the memory limit.
        """
        texts, frames_per_text = self._resolve_texts(texts, prompt, frames_per_text)
        is_batch = _is_batch(texts)
        sample_count = 1 if num_samples is None else num_samples
        chunks = self.stream(
            texts,
            frames_per_text,
            context=context,
            background=background,
            seed=seed,
            num_samples=sample_count,
            generator=generator,
            **options,
        )
        story_lengths = [int(np.sum(counts)) for counts in (frames_per_text if is_batch else [frames_per_text])]
        total_bytes = sample_count * sum(story_lengths) * prod(self.size) * 3
        check_output_size(sample_count, total_bytes, "Take the frames from `stream`.")

        videos = [np.empty((sample_count, length, *self.size, 3), np.uint8) for length in story_lengths]
        next_frame_indices = np.zeros((len(videos), sample_count), int)
        for chunk in chunks:
            start = next_frame_indices[chunk.story, chunk.sample]
            videos[chunk.story][chunk.sample, start : start + len(chunk.frames)] = chunk.frames
            next_frame_indices[chunk.story, chunk.sample] += len(chunk.frames)
        if num_samples is None:
            videos = [video[0] for video in videos]
        return StoryPipelineOutput(video=videos if is_batch else videos[0], fps=self.fps)

    def stream(
        self,
        texts: Any = None,
        frames_per_text: Any = None,
        context: Any = None,
        background: Any = None,
        seed: int | Sequence[int] | None = None,
        num_samples: int = 1,
        context_fps: float | None = None,
        precision: str | None = None,
        batch_size: int = 8,
        progress: bool = True,
        *,
        prompt: Any = None,
        generator: Generators | None = None,
        **settings: Any,
    ) -> Iterator[StoryChunk]:
        """Validate the arguments, and generate frames lazily. Memory use does not grow with a story's length.

        Args:
            texts: As for `__call__`.
            frames_per_text: As for `__call__`.
            context: As for `__call__`.
            background: As for `__call__`.
            seed: As for `__call__`.
            num_samples: The number of videos per story.
            context_fps: The frame rate of arrays in `context`. Defaults to the model's.
            precision: `"float32"` or `"bfloat16"`. Defaults to the faster one on the generator's device.
            batch_size: The number of samples that are generated at a time.
            progress: Whether to show a progress bar.
            prompt: As for `__call__`.
            generator: As for `__call__`.
            **settings: Overrides for `temperature`, `top_k`, `top_p` and `guidance_scale`, and for the scheduler's
                `num_steps`, `token_order` and `order_temperature`. None keeps the saved value.

        Returns:
            An iterator over chunks of a few frames. The chunks of each sample are in order.

        Raises:
            MugenStoryError: If an argument is invalid.
        """
        precision = precision or ("bfloat16" if has_fast_bfloat16(self.generator.device) else "float32")
        check_choice("precision", precision, ("float32", "bfloat16"))
        check_count("num_samples", num_samples, 1, 1000)
        check_count("batch_size", batch_size, 1, 4096)
        for name in settings:
            check_choice("option", name, (*SAMPLING_FIELDS, *SCHEDULER_FIELDS))
        self._check_components()
        texts, frames_per_text = self._resolve_texts(texts, prompt, frames_per_text)
        stories = _parse_stories(texts, frames_per_text, context=context, background=background)
        check_output_size(len(stories) * num_samples)
        warn_if_truncated(self.text_tokenizer, [text for story in stories for text in story.texts])
        overrides = {name: value for name, value in settings.items() if value is not None}
        try:
            seeds = iter(resolve_call_seeds(seed, generator, len(stories) * num_samples))
            backend = self._create_backend(overrides, precision=precision, batch_size=batch_size)
        except ValueError as error:  # models also run as remote code, so they cannot raise this package's error
            raise MugenStoryError(str(error)) from error

        requests = []
        for story_index, story in enumerate(stories):
            context_frames = None
            if story.context is not None:
                context_frames = self._load_context(story.context, context_fps, backend.context_frames)
            requests += [
                StoryRequest(
                    story_index=story_index,
                    sample_index=sample_index,
                    texts=story.texts,
                    frame_counts=story.frame_counts,
                    background=story.background,
                    context=context_frames,
                    rng=torch.Generator().manual_seed(next(seeds)),
                )
                for sample_index in range(num_samples)
            ]
        frame_count = sum(sum(request.frame_counts) for request in requests)
        return _report_progress(backend.generate_chunks(requests), frame_count, enabled=progress)

    def _resolve_texts(self, texts: Any, prompt: Any, frames_per_text: Any) -> tuple[Any, Any]:
        """Return `texts` or its alias `prompt`, and `frames_per_text` or its default."""
        texts = resolve_alias(texts=texts, prompt=prompt)
        if not isinstance(texts, Collection):
            raise MugenStoryError(f"texts or prompt must be a sentence or a list of sentences, got {texts!r}.")
        if frames_per_text is not None:
            return texts, frames_per_text
        frame_count = max(round(_DEFAULT_SENTENCE_SECONDS * self.fps), 1)
        if _is_batch(texts):
            return texts, [[frame_count] * len(check_prompts(sentences)) for sentences in texts]
        return texts, [frame_count] * len(check_prompts(texts))

    def _get_backend_class(self) -> type[StoryBackend]:
        return resolve_name(self.generator.story_backend)

    def _get_story_components(self) -> StoryComponents:
        return StoryComponents(
            generator=self.generator,
            text_tokenizer=self.text_tokenizer,
            video_tokenizer=self.video_tokenizer,
            scheduler=self.scheduler,
        )

    def _check_components(self) -> None:
        self._get_backend_class().check_components(self._get_story_components())

    def _create_backend(self, overrides: dict[str, Any], *, precision: str, batch_size: int) -> StoryBackend:
        settings = StorySettings(
            sampling=Sampling(**{name: overrides.get(name, self.config[name]) for name in SAMPLING_FIELDS}),
            scheduler_overrides={name: overrides[name] for name in SCHEDULER_FIELDS if name in overrides},
            precision=precision,
            batch_size=batch_size,
        )
        return self._get_backend_class()(self._get_story_components(), settings)

    def _load_context(self, context: Any, context_fps: float | None, frame_count: int) -> np.ndarray:
        """Return the last `frame_count` frames at the model's size and rate, repeating the first one if necessary."""
        if isinstance(context, str | os.PathLike):
            video, stride = read_last_frames(Path(context), frame_count, self.fps, self.size), 1.0
        else:
            context_fps = self.fps if context_fps is None else context_fps
            check_fps(context_fps, "context_fps")
            video, stride = check_video(context, "A context"), context_fps / self.fps
        frame_indices = np.rint(len(video) - 1 - stride * np.arange(frame_count)[::-1]).clip(min=0).astype(int)
        resize_frame = FrameResizer(self.size)
        return np.stack([resize_frame(frame) for frame in video[frame_indices]])


def _report_progress(chunks: Iterator[StoryChunk], frame_count: int, *, enabled: bool) -> Iterator[StoryChunk]:
    with create_progress_bar("Generating", frame_count, "frame", enabled=enabled) as bar:
        for chunk in chunks:
            bar.update(len(chunk.frames))
            yield chunk


def _is_batch(texts: Any) -> bool:
    return not isinstance(texts, str) and len(texts) > 0 and isinstance(texts[0], list | tuple | np.ndarray)


def _broadcast_argument(name: str, value: Any, story_count: int) -> Any:
    """Return one entry per story. A string, a path or None applies to all stories."""
    if value is None or isinstance(value, str | os.PathLike):
        return [value] * story_count
    if not hasattr(value, "__len__") or len(value) != story_count:
        raise MugenStoryError(f"texts has {story_count} stories, so {name} must be a list of {story_count} entries.")
    return value


def _parse_stories(texts: Any, frames_per_text: Any, *, context: Any, background: Any) -> list[_Story]:
    if not _is_batch(texts):
        return [_parse_story(texts, frames_per_text, context=context, background=background)]
    all_frame_counts = _broadcast_argument("frames_per_text", frames_per_text, len(texts))
    contexts = _broadcast_argument("context", context, len(texts))
    backgrounds = _broadcast_argument("background", background, len(texts))
    return [
        _parse_story(sentences, frame_counts, context=story_context, background=story_background)
        for sentences, frame_counts, story_context, story_background in zip(
            texts, all_frame_counts, contexts, backgrounds
        )
    ]


def _parse_story(texts: Any, frames_per_text: Any, *, context: Any, background: Any) -> _Story:
    sentences, frame_counts = check_prompts(texts), np.atleast_1d(frames_per_text).tolist()
    if len(frame_counts) != len(sentences):
        raise MugenStoryError(
            f"frames_per_text must have one count per sentence, got {len(sentences)} sentences and "
            f"{len(frame_counts)} counts."
        )
    for frame_count in frame_counts:
        check_count("A sentence's number of frames", frame_count, 1, MAX_STORY_FRAMES)
    check_count("The story's number of frames", sum(frame_counts), 1, MAX_STORY_FRAMES)
    (background,) = check_prompts([background or sentences[0]])
    return _Story(sentences, frame_counts, context, background)
