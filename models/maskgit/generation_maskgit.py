"""Iterative sampling of one `MaskGiT` window, with classifier-free guidance."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import torch
from torch.nn import functional as F
from transformers import LogitsProcessorList

from ..media_tokenizer import MediaTokenizer
from ..schedulers.scheduling_maskgit import MaskScheduler
from ..utils.sampling import Sampling
from .modeling_maskgit import MaskGiT, PromptCache
from .plan_conditioning import compute_camera_offsets, create_drafts


class WindowSampler:
    """Samples the masked tokens of a window. Construct and use it under `torch.no_grad()`.

    Args:
        model: The model, in eval mode.
        scheduler: Selects the tokens to unmask at each step.
        sampling: The sampling settings.
        tokenizer: The video tokenizer. A model with `config.drafts` receives no drafts without it.
        logits_processor: As for `MaskGiT.generate`.
        streamer: Its `put` receives the window's ids after each step.

    Raises:
        ValueError: If `sampling` requests guidance from a model that was trained without caption dropout.
    """

    def __init__(
        self,
        model: MaskGiT,
        scheduler: MaskScheduler,
        sampling: Sampling,
        tokenizer: MediaTokenizer | None = None,
        logits_processor: Sequence[Callable[..., torch.Tensor]] | None = None,
        streamer: Any = None,
    ) -> None:
        if sampling.guidance_scale != 1 and not model.config.caption_dropout:
            raise ValueError(
                f"guidance_scale={sampling.guidance_scale} requires a model that was trained with caption_dropout. "
                "Use guidance_scale=1."
            )
        self.model = model
        self.scheduler = scheduler
        self.sampling = sampling
        self.tokenizer = tokenizer
        self.tables = model.video.compute_tables()
        self.logits_processor: Any = LogitsProcessorList(logits_processor or ())
        self.streamer = streamer

    def sample_window(
        self,
        context_ids: torch.Tensor | None,
        text_features: torch.Tensor,
        rngs: list[torch.Generator],
        timing: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """Sample the new frames of a window, or its context.

        Args:
            context_ids: int64 `(batch_size, context_steps, height, width)`. If None, the first span is sampled instead.
            text_features: The result of `MaskGiT.encode_text`.
            rngs: One CPU generator per sample.
            timing: As for `MaskGiT.create_prompt_cache`.

        Returns:
            int64 `(batch_size, steps, height, width)`: the window up to the end of the sampled span.
        """
        model, batch_size, device = self.model, len(text_features), text_features.device
        _, height, width = model.video.grid
        copy_count = 1 if self.sampling.guidance_scale == 1 else 2
        is_unconditional = torch.arange(copy_count * batch_size, device=device) >= batch_size
        timing = None if timing is None else timing.to(device).repeat(copy_count, 1)
        cache = model.create_prompt_cache(text_features.repeat(copy_count, 1, 1), is_unconditional, timing)
        ids = torch.full((batch_size, model.video.length), model.mask_id, device=device)
        start, end = model.get_token_spans()[0 if context_ids is None else -1]
        if context_ids is not None:
            ids[:, : model.context_length] = context_ids.flatten(1)
            if start:  # the context does not attend to the new frames, so its keys and values are computed once
                one_query = torch.zeros_like(ids[:, :1])  # the hidden states are discarded
                _, cache = model.transform_span(ids, 0, start, cache, self.tables, query_indices=one_query)

        conditioning: torch.Tensor | float = 0.0
        if model.plan is not None:
            plan = self._sample_plan(cache, rngs, has_context=context_ids is not None)
            drafts = None
            if context_ids is not None and model.config.drafts and self.tokenizer is not None:
                drafts = create_drafts(self.tokenizer, context_ids, compute_camera_offsets(plan, model.config.plan))
            conditioning = model.embed_conditioning(plan, drafts, self.tables)
            # The guided plan already encodes the sentence's action, so the new frames need no guidance. A context
            # still does, because its plan does not describe the background's appearance.
            if context_ids is not None:
                cache = PromptCache([layer[:, :batch_size] for layer in cache.key_values], cache.summary[:batch_size])

        span_grid = ((end - start) // (height * width), height, width)
        unmask_counts = self.scheduler.compute_unmask_counts(int((ids[0, start:end] == model.mask_id).sum()))
        for step, unmask_count in enumerate(unmask_counts, 1):
            span_ids = ids[:, start:end]
            candidates = self.scheduler.select_candidates(span_ids == model.mask_id, unmask_count, span_grid)
            hidden_states, _ = model.transform_span(
                ids, start, end, cache, self.tables, conditioning=conditioning, query_indices=candidates
            )
            # The output projection is linear, so guiding its input is equivalent to guiding the logits.
            logits = F.linear(self._apply_guidance(model.norm(hidden_states), batch_size), self.tables.head).float()
            if self.logits_processor:
                unmasked_ids = ids[ids != model.mask_id].view(batch_size, -1).repeat_interleave(logits.shape[1], 0)
                logits = self.logits_processor(unmasked_ids, logits.flatten(0, 1)).view_as(logits)
            ids[:, start:end] = self.scheduler.step(
                logits,
                candidates,
                span_ids,
                unmask_count=unmask_count,
                progress=step / len(unmask_counts),
                uniform=_sample_uniform(rngs, (candidates.shape[1], 2)).to(device),
                sampling=self.sampling,
            )
            if self.streamer is not None:
                self.streamer.put(ids.to("cpu", copy=True))
        return ids[:, :end].unflatten(1, (-1, height, width))

    def _apply_guidance(self, values: torch.Tensor, batch_size: int) -> torch.Tensor:
        """Combine the conditional and the unconditional half of `values`, if it has two."""
        if len(values) == batch_size:
            return values
        return torch.lerp(values[batch_size:], values[:batch_size], self.sampling.guidance_scale)

    def _sample_plan(self, cache: PromptCache, rngs: list[torch.Generator], *, has_context: bool) -> torch.Tensor:
        config, batch_size = self.model.config, len(rngs)
        first_frame = config.context_frames if has_context else 0
        frame_count = config.new_frames if has_context else config.context_frames
        uniform = _sample_uniform(rngs, (frame_count, len(config.plan))).to(cache.summary.device)
        plan = torch.zeros_like(uniform, dtype=torch.long)
        copy_count = len(cache.summary) // batch_size
        for index, (frame, field) in enumerate(product(range(frame_count), range(len(config.plan)))):
            logits, cache = self.model.predict_plan_field(plan.repeat(copy_count, 1, 1), first_frame, index, cache)
            logits = self._apply_guidance(logits, batch_size)
            plan[:, frame, field] = self.sampling.sample_ids(logits, uniform[:, frame, field])
        return plan


def _sample_uniform(rngs: list[torch.Generator], shape: tuple[int, ...]) -> torch.Tensor:
    return torch.stack([torch.rand(shape, generator=rng) for rng in rngs])
