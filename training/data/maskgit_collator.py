"""The data collator for `MaskGiT`."""

from collections.abc import Sequence
from math import pi, prod
from typing import Any

import numpy as np
import torch

from mugen_story.errors import MugenStoryError, check_choice
from mugen_story.hub_datasets.stories.windows import Window
from mugen_story.models.layers.losses import IGNORE_INDEX
from mugen_story.models.maskgit.configuration_maskgit import MaskGiTConfig
from mugen_story.models.maskgit.plan_conditioning import compute_camera_offsets, create_drafts
from mugen_story.models.pipelines.pipeline_story import StoryPipeline
from mugen_story.models.utils.devices import create_autocast

from .collator_base import Batch, DataCollator, Row, get_captions, get_column, stack_videos
from .event_plans import EVENT_PLAN_SIZES, create_window_event_plans
from .plan_labels import create_window_plan

# For each of StoryBench's objectives, the probability of a generation window, whose context is masked too.
GENERATION_PROBABILITIES = {"gen": 1.0, "mix": 0.25, "cont": 0.0}


class MaskGiTCollator(DataCollator):
    """Creates the inputs of a `MaskGiT`: it encodes each window, and masks a random fraction of its tokens.

    A row is an item of `load_story_windows`, or a mapping with a `text` and a uint8 `video` of
    `config.context_frames + config.new_frames` frames at the tokenizer's frame size.

    Args:
        pipeline: Provides the model's config and the tokenizers. The model is not retained.
        objective: "cont" never masks the context, "gen" masks the complete window, and "mix" samples one of them for
            each row.
        background_share: The fraction of completely masked windows whose text is the story's background.
        context_noise: The maximum fraction of context tokens that are replaced, to simulate sampling errors.
        training: Whether masks come from torch's global generator. Otherwise they are seeded with the batch's token
            ids, and `context_noise` does not apply.
    """

    def __init__(
        self,
        pipeline: StoryPipeline,
        objective: str = "mix",
        background_share: float = 0.5,
        context_noise: float = 0.0,
        training: bool = True,
    ) -> None:
        self.config = pipeline.generator.config
        if not isinstance(self.config, MaskGiTConfig):
            raise MugenStoryError(f"Expected a pipeline with a MaskGiT, got a {type(pipeline.generator).__name__}.")
        check_choice("objective", objective, GENERATION_PROBABILITIES)
        for name, value in (("background_share", background_share), ("context_noise", context_noise)):
            if not 0 <= value <= 1:
                raise MugenStoryError(f"{name} must be in [0, 1], got {value}.")
        super().__init__(training, {"video": pipeline.video_tokenizer})
        self.text_tokenizer, self.frame_size = pipeline.text_tokenizer, pipeline.video_tokenizer.frame_size
        self.objective, self.background_share, self.context_noise = objective, background_share, context_noise

    def stack_rows(self, rows: Sequence[Any]) -> Batch:
        """Stack `rows`, or lists of rows. Texts are `(batch_size, 2, text_length)`: the sentence and the background."""
        items = [item for row in rows for item in (row if isinstance(row, list) else [row])]
        windows = [item if isinstance(item, Window) else self._create_window(item) for item in items]
        frame_count = self.config.context_frames + self.config.new_frames
        if frame_counts := {len(window.video) for window in windows} - {frame_count}:
            raise MugenStoryError(
                f"Expected windows of {frame_count} frames, got {min(frame_counts)}. Load them with load_story_windows."
            )
        texts = [text for window in windows for text in (window.text, window.background or window.text)]
        tokens = self.text_tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt")
        batch = {
            "videos": stack_videos([window.video for window in windows], self.frame_size, frame_count),
            "timing": torch.tensor([window.timing for window in windows]),
            "is_context_edited": torch.tensor([window.is_context_edited for window in windows]),
            "described_frames": torch.tensor([window.described_frames for window in windows]),
            "input_ids": tokens["input_ids"].unflatten(0, (len(windows), 2)),
            "attention_mask": tokens["attention_mask"].unflatten(0, (len(windows), 2)),
        }
        if self.config.plan:
            batch["plan_ids"] = torch.from_numpy(np.stack(self._create_plans(windows))).long()
        return batch

    def create_inputs(self, batch: Batch) -> Batch:
        """Encode and mask `batch`, and select each window's text."""
        config, tokenizer = self.config, self.media_tokenizers["video"]
        video_ids = self._encode_media("video", batch["videos"])
        (batch_size, *grid), device = video_ids.shape, video_ids.device
        generator = None if self.training else torch.Generator(device).manual_seed(int(video_ids.sum()))

        def sample_uniform(*shape: int) -> torch.Tensor:
            return self._sample_uniform(batch_size, *shape, generator=generator, device=device)

        steps = torch.arange(grid[0], device=device)[:, None, None]
        is_context = steps < config.context_steps
        is_generation = (sample_uniform() < GENERATION_PROBABILITIES[self.objective]) & ~batch["is_context_edited"]
        is_lead_in = is_generation & (sample_uniform() < self.background_share)

        token_noise = sample_uniform(*grid)
        mask_ratio = (pi / 2 * sample_uniform(1, 1, 1)).cos()
        masked = (token_noise < mask_ratio) & (is_generation[:, None, None, None] | ~is_context)
        target_steps = -(-batch["described_frames"] // (tokenizer.frames_per_step or 1))  # ceiling division
        is_padding = steps >= config.context_steps + target_steps[:, None, None, None]
        labels = video_ids.masked_fill(is_padding, IGNORE_INDEX)

        if self.training and self.context_noise:  # replace context tokens with other context tokens
            context_indices = (sample_uniform(prod(grid)) * (config.context_steps * prod(grid[1:]))).long()
            replacement_ids = video_ids.flatten(1).gather(1, context_indices).view_as(video_ids)
            token_noise = sample_uniform(*grid)
            noise_ratio = self.context_noise * sample_uniform(1, 1, 1)
            video_ids = torch.where((token_noise < noise_ratio) & is_context, replacement_ids, video_ids)

        text_index = torch.arange(batch_size, device=device), is_lead_in.long()
        inputs = {"video_ids": video_ids, "masked": masked, "labels": labels, "timing": batch["timing"]}
        inputs |= {name: batch[name][text_index] for name in ("input_ids", "attention_mask")}
        if "plan_ids" in batch:
            inputs["plan_ids"] = plan_ids = batch["plan_ids"]
            if config.drafts:
                with create_autocast(device):
                    camera_offsets = compute_camera_offsets(plan_ids[:, config.context_frames :], config.plan)
                    inputs["draft_ids"] = create_drafts(tokenizer, video_ids[:, : config.context_steps], camera_offsets)
        return inputs

    def _create_window(self, row: Row) -> Window:
        return Window(
            video=get_column([row], "video")[0],
            text=get_captions(row)[0],
            described_frames=self.config.new_frames,
            background=row.get("background"),
            sprite_mask=None,
            state=None,
            timing=(0, self.config.new_frames),
        )

    def _create_plans(self, windows: list[Window]) -> list[np.ndarray]:
        config, frame_size = self.config, max(self.frame_size)
        states = [window.state for window in windows if window.state is not None]
        if len(states) < len(windows):
            raise MugenStoryError(
                "The model has plan tokens, and a window has no game state. Use load_story_windows on game data, or "
                "set model.plan = None and model.config.plan = () to fine-tune on other videos."
            )
        if list(config.plan) == EVENT_PLAN_SIZES:
            return create_window_event_plans(
                windows, fps=config.fps, context_frames=config.context_frames, frame_size=frame_size
            )
        return [create_window_plan(episode, frame_indices, frame_size) for episode, frame_indices in states]
