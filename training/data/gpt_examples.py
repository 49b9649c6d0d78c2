"""A GPT's training examples from clips: video and audio for the collator to encode at each step."""

import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import InitVar, dataclass
from typing import Any

import numpy as np

from mugen_story.hub_datasets.clips.base import ClipDataset
from mugen_story.hub_datasets.clips.clip import Clip
from mugen_story.hub_datasets.episode import Episode
from mugen_story.hub_datasets.game.encounters import find_encounters
from mugen_story.hub_datasets.game.prompt_sampling import sample_prompt
from mugen_story.hub_datasets.game.rules import FPS
from mugen_story.media import SAMPLE_RATE
from mugen_story.models.media_tokenizer import MediaTokenizer

from .event_balancing import EXTRA_COPIES, get_balanced_indices
from .event_plans import EVENT_PLAN_SIZES, create_event_plan, find_targets, select_targets
from .plan_labels import create_clip_plan

_EXTRA_COPIES = EXTRA_COPIES | {"climbs down": 2}
_EXAMPLES_PER_CLIP = 4


@dataclass
class ClipExamples:
    """A map-style dataset of decoded clips. An example depends only on its index.

    An example has `texts`, a list of captions; `video`, uint8 `(frames, height, width, 3)`; `audio`, float32
    `(samples,)`; `plan`, uint8 `(frames, fields)`; and with `sample_prompts`, a `prompt`.

    Args:
        clips: One split.
        tokenizers: By modality. They determine the shapes, and whether an example has `video` and `audio`.
        plan_sizes: `PLAN_SIZES`, `EVENT_PLAN_SIZES`, or empty for no `plan`.
        sample_prompts: Whether to repeat each clip with new time offsets, and prompts sampled from its game state.
        balance_events: Whether to oversample clips with rare events.
    """

    clips: ClipDataset
    tokenizers: InitVar[Mapping[str, MediaTokenizer]]
    plan_sizes: Sequence[int]
    sample_prompts: bool
    balance_events: bool

    def __post_init__(self, tokenizers: Mapping[str, MediaTokenizer]) -> None:
        # The tokenizers are not retained, because each spawned worker would receive a copy of their weights.
        self.configs = {modality: tokenizer.config for modality, tokenizer in tokenizers.items()}
        if "video" in tokenizers:  # one time step of tokens may span several frames
            self.frame_size, self.step_count = tokenizers["video"].frame_size, tokenizers["video"].grid[0]
        self.clip_indices = np.arange(len(self.clips))
        if self.balance_events:
            auto_texts = (metadata["auto_text"] for metadata in self.clips.iterate_metadata())
            self.clip_indices = get_balanced_indices(auto_texts, _EXTRA_COPIES)

    def __len__(self) -> int:
        return len(self.clip_indices) * (_EXAMPLES_PER_CLIP if self.sample_prompts else 1)

    def __getitem__(self, index: int) -> dict[str, Any]:
        if not 0 <= index < len(self):
            raise IndexError(index)
        clip = self.clips[self.clip_indices[index % len(self.clip_indices)]]
        rng = random.Random(index)
        example: dict[str, Any] = {"texts": clip.texts}
        frame_count = self.configs["video"].frames if "video" in self.configs else None
        frame_indices = clip.get_frame_indices(frame_count)
        if self.sample_prompts:
            frame_indices = frame_indices + rng.randrange(clip.source.frame_count - frame_indices[-1])
            visible_episode = _get_episode(clip)[int(frame_indices[0]) : int(frame_indices[-1]) + 1]
            example["prompt"] = sample_prompt(visible_episode, find_encounters(visible_episode), rng)
        if "video" in self.configs:
            example["video"] = clip.read_frames(self.frame_size, frame_indices)
        if self.plan_sizes:
            step_frame_indices = frame_indices[0] + clip.get_frame_indices(self.step_count)
            example["plan"] = self._create_plan(_get_episode(clip), step_frame_indices)
        if "audio" in self.configs:
            config = self.configs["audio"]
            first_sample = frame_indices[0] * SAMPLE_RATE // FPS
            example["audio"] = clip.read_audio(config.tracks)[first_sample : first_sample + config.samples]
        return example

    def iterate_texts(self) -> Iterator[str]:
        """Yield every stored caption."""
        return self.clips.iterate_texts()

    def _create_plan(self, episode: Episode, frame_indices: np.ndarray) -> np.ndarray:
        if list(self.plan_sizes) != EVENT_PLAN_SIZES:
            return create_clip_plan(episode, frame_indices)
        targets = select_targets(find_targets(episode), frame_indices[0], frame_indices[-1])
        return create_event_plan(episode, frame_indices, targets, max(self.frame_size))


def _get_episode(clip: Clip) -> Episode:
    assert clip.episode is not None
    return clip.episode
