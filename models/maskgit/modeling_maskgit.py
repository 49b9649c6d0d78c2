"""MaskGiT (Chang et al., 2022): a transformer that predicts the masked tokens of a video window, given a sentence."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module
from math import prod
from typing import Any, NamedTuple

import torch
from torch import nn
from torch.nn import functional as F
from transformers import GenerationConfig
from transformers.utils import ModelOutput

from ..generation_utils import StoryGenerator
from ..layers.attention import to_autocast_dtype
from ..layers.embeddings import EmbeddingTables, MaskedEmbedding, init_transformer_weights
from ..layers.losses import IGNORE_INDEX, compute_token_losses, project_logits
from ..layers.rotary import apply_rotary_embedding, compute_rotary_embedding
from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import Array, add_standard_options
from ..utils.distributed import all_reduce_sum, get_rank_and_world_size, sample_local_rows
from ..utils.module_inspection import read_table
from ..utils.sampling import resolve_seeds
from .configuration_maskgit import MaskGiTConfig
from .plan_conditioning import PlanEmbedding
from .text_encoders import FrozenTextEncoder, TextEncoder, create_blocks


@dataclass
class MaskGiTOutput(ModelOutput):
    """Output of `MaskGiT.forward`.

    Args:
        loss: The mean cross-entropy of the scored tokens, plus `config.plan_weight` times `plan_loss`.
        accuracy: The top-1 accuracy of the scored tokens.
        plan_loss: The mean cross-entropy of the plan fields. None for a model without a plan.
        logits: `(scored_token_count, vocab_size)`, in token order.
        hidden_states: With `output_hidden_states`, the input embeddings and each block's output, of which the last is
            normalized. Each is `(batch_size, prod(grid), hidden_size)`.
    """

    loss: torch.Tensor | None = None
    accuracy: torch.Tensor | None = None
    plan_loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None


class PromptCache(NamedTuple):
    """The conditioning that is constant while one span of tokens is sampled.

    Args:
        key_values: For each layer, `(2, batch_size, num_heads, length, head_size)`: the text and any previous tokens.
        summary: `(batch_size, 1, hidden_size)`, added to every input embedding.
    """

    key_values: list[torch.Tensor]
    summary: torch.Tensor


class MaskGiT(StoryGenerator):
    """A masked-token transformer over a window of context frames and new frames.

    A window has two spans of tokens, the context and the new frames. Attention is bidirectional within a span, and the
    second span also attends to the first. With `config.full_attention`, the window is a single span. Every layer also
    attends to the text.

    Args:
        config: The model's configuration.
    """

    config: MaskGiTConfig
    main_input_name = "video_ids"
    compiled_methods = ("_apply_block", "_apply_plan_block", "_score_logits")
    hidden_module_names = ("text_blocks", "blocks")
    supports_gradient_checkpointing = True
    _no_split_modules = ["TransformerBlock"]  # noqa: RUF012
    story_backend = "mugen_story.models.maskgit.story_maskgit_backend:MaskGiTStoryBackend"

    def __init__(self, config: MaskGiTConfig) -> None:
        super().__init__(config)
        width, video = config.width, config.video
        self.mask_id = video["vocab_size"]
        self.context_length = config.context_steps * prod(video["grid"][1:])
        self.last_span_start = 0 if config.full_attention else self.context_length
        self.video = MaskedEmbedding(width, config.hint_size, video["vocab_size"], video["grid"], video["code_size"])
        self.text_encoder = (
            FrozenTextEncoder(config.pretrained_text, width) if config.pretrained_text else TextEncoder(config)
        )
        self.text_norm = nn.LayerNorm(width)
        self.no_text = nn.Embedding(1, width)
        self.summarise = nn.Linear(width, width, bias=False)
        # Projections from the text features to each layer's keys and values.
        self.text_blocks = nn.ModuleList(nn.Linear(width, 2 * width, bias=False) for _ in range(config.layers))
        self.blocks = create_blocks(config, config.layers)
        self.norm = nn.LayerNorm(width)
        self.plan: PlanEmbedding | None = None
        if config.plan:
            self.plan = PlanEmbedding(
                width,
                config.plan,
                frame_count=config.context_frames + config.new_frames,
                grid=video["grid"],
                factorized=config.factorized_plan,
            )
        self.timing = nn.Embedding(2 * (config.timing_frames + 1), width) if config.timing_frames else None
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        init_transformer_weights(module)

    def get_input_embeddings(self) -> nn.Module:
        """Return the embedding of the text's `input_ids`."""
        encoder = self.text_encoder
        return encoder.words if isinstance(encoder, TextEncoder) else encoder.frozen.get_input_embeddings()

    @add_standard_options
    def forward(
        self,
        video_ids: Array,
        masked: Array,
        input_ids: Array,
        attention_mask: Array,
        labels: Array | None = None,
        plan_ids: Array | None = None,
        draft_ids: Array | None = None,
        return_loss: bool = True,
        timing: Array | None = None,
        return_logits: bool = True,
        *,
        output_hidden_states: bool | None = None,
    ) -> MaskGiTOutput:
        """Compute the cross-entropy of the masked tokens.

        A sample with any masked context token is generated from text alone: its context is also conditioned on its
        plan, and its `draft_ids` and `timing` are ignored.

        Args:
            video_ids: Integer `(batch_size, *grid)`.
            masked: Boolean `(batch_size, *grid)`, True for the tokens to mask and predict.
            input_ids: The text, int64 `(batch_size, text_length)`.
            attention_mask: `(batch_size, text_length)`, 0 for padding.
            labels: The targets, `(batch_size, *grid)`, with -100 for tokens to ignore. Defaults to `video_ids`.
            plan_ids: Integer `(batch_size, frame_count, field_count)`. Required if the model has a plan.
            draft_ids: The result of `create_drafts` for the new frames. Used only with a plan.
            return_loss: Ignored. It tells `Trainer` that the model computes its loss.
            timing: As for `create_prompt_cache`.
            return_logits: Whether to return the logits. Selecting them synchronizes a GPU.
            output_hidden_states: Whether to return the hidden states.

        Returns:
            The losses, the accuracy and the logits.
        """
        ids = self.check_grid_ids(video_ids, self.video.grid, self.mask_id)
        is_masked = self.as_tensor(masked).bool().flatten(1)
        targets = ids if labels is None else self.as_tensor(labels).long().flatten(1)
        dropout = self.config.caption_dropout if self.training else 0
        is_unconditional = sample_local_rows(self, torch.rand, len(ids), device=self.device) < dropout
        is_context_masked = is_masked[:, : self.context_length].any(1)
        if timing is not None:
            timing = self.as_tensor(timing).masked_fill(is_context_masked[:, None], -1)
        cache = self.create_prompt_cache(self.encode_text(input_ids, attention_mask), is_unconditional, timing)
        tables = self.video.compute_tables()
        ids = ids.masked_fill(is_masked, self.mask_id)

        span_outputs, plan_losses = [], []
        block_inputs: list[torch.Tensor] | None = [] if output_hidden_states else None
        for start, end in self.get_token_spans():
            conditioning: torch.Tensor | float = 0.0
            if self.plan is not None:
                if plan_ids is None:
                    raise ValueError(f"plan_ids is required, because the model has plan={self.config.plan}.")
                is_new_span, context_frames = start > 0, self.config.context_frames
                frames = slice(context_frames, None) if is_new_span else slice(0, context_frames)
                plan = self.as_tensor(plan_ids).long()[:, frames]
                plan_losses.append(self.plan.compute_loss(self._transform_plan(plan, frames.start, cache), plan))
                drafts = None
                if is_new_span and draft_ids is not None:
                    drafts = self.as_tensor(draft_ids).flatten(1).masked_fill(is_context_masked[:, None], self.mask_id)
                uses_plan = is_context_masked | is_new_span
                conditioning = self.embed_conditioning(plan, drafts, tables) * uses_plan[:, None, None]
            hidden_states, cache = self.transform_span(
                ids, start, end, cache, tables, conditioning=conditioning, block_inputs=block_inputs
            )
            span_outputs.append(hidden_states)

        is_scored = is_masked & (targets >= 0)
        hidden_states, targets = torch.cat(span_outputs, 1), targets.masked_fill(~is_scored, IGNORE_INDEX)
        all_hidden_states = None
        if block_inputs:
            layer_count = len(self.blocks)
            layer_inputs = (torch.cat(block_inputs[index::layer_count], 1) for index in range(layer_count))
            all_hidden_states = (*layer_inputs, self.norm(hidden_states))
        score_logits = self._score_logits
        # On a GPU, scoring every position is faster than the synchronization that selecting the masked ones needs.
        if return_logits or not hidden_states.is_cuda:
            hidden_states, targets = hidden_states[is_scored], targets[is_scored]
            score_logits = MaskGiT._score_logits  # not the compiled method, because the shape changes at each step
        logits = project_logits(self.norm(hidden_states), tables.head)
        # The processes' losses are averaged, and each process has a different number of scored tokens.
        _, world_size = get_rank_and_world_size(self)
        mean_token_count = all_reduce_sum(self, is_scored.sum()).clamp(min=1) / world_size
        loss_sum, correct_count = score_logits(logits, targets, self.mask_id)
        loss, plan_loss = loss_sum / mean_token_count, None
        if plan_losses:
            plan_loss = torch.stack(plan_losses).mean()
            loss = loss + self.config.plan_weight * plan_loss
        return MaskGiTOutput(
            loss=loss,
            accuracy=correct_count / mean_token_count,
            plan_loss=plan_loss,
            logits=logits[:, : self.mask_id] if return_logits else None,
            hidden_states=all_hidden_states,
        )

    def generate(
        self,
        input_ids: Array,
        generation_config: GenerationConfig | None = None,
        logits_processor: Sequence[Callable[..., torch.Tensor]] | None = None,
        *,
        attention_mask: Array,
        context_ids: Array | None = None,
        timing: Array | None = None,
        scheduler: Any = None,
        tokenizer: MediaTokenizer | None = None,
        streamer: Any = None,
        seed: int | Sequence[int] | None = None,
        **options: Any,
    ) -> torch.Tensor:
        """Sample the tokens of one window. `StoryPipeline` samples longer videos. Both require this package.

        Args:
            input_ids: The text, int64 `(batch_size, text_length)`.
            generation_config: Overrides `self.generation_config`.
            logits_processor: Each is called at each step, after guidance, with one row for each candidate position:
                its window's unmasked ids `(rows, count)` and its logits `(rows, vocab_size)`.
            attention_mask: `(batch_size, text_length)`, 0 for padding.
            context_ids: Integer `(batch_size, context_steps, height, width)`. If None, the context is sampled too.
            timing: As for `create_prompt_cache`.
            scheduler: A `MaskScheduler`. None selects its defaults.
            tokenizer: The video tokenizer. Required if the model has `config.drafts`.
            streamer: Its `put` receives `input_ids` and then, after each step, the window `(batch_size, prod(grid))`
                with `mask_id` for masked tokens. Its `end` is called last.
            seed: Sample `i` uses `seed + i`, or entry `i` of a list. None takes a seed from torch's generator.
            **options: As for `MugenGPT.generate`.

        Returns:
            int64 `(batch_size * num_return_sequences, *grid)`, including the context.
        """
        sampling, sequence_count = self.resolve_generation_options(generation_config, options)
        if self.plan is not None and self.config.drafts and tokenizer is None:
            raise ValueError("tokenizer is required, because the model has drafts=True. Pass the video tokenizer.")
        context_grid = [self.config.context_steps, *self.video.grid[1:]]
        if context_ids is not None:
            context_ids = self.check_grid_ids(context_ids, context_grid, self.mask_id)
            context_ids = context_ids.unflatten(1, context_grid).repeat_interleave(sequence_count, 0)
        if timing is not None:
            timing = self.as_tensor(timing).repeat_interleave(sequence_count, 0)
        seeds = resolve_seeds(seed, len(input_ids) * sequence_count)
        rngs = [torch.Generator().manual_seed(sample_seed) for sample_seed in seeds]
        # An import statement would make diffusers a requirement of the checkpoint's remote code.
        generation = import_module("mugen_story.models.maskgit.generation_maskgit")
        scheduler = scheduler or generation.MaskScheduler()
        with self.use_eval_mode():
            sampler = generation.WindowSampler(self, scheduler, sampling, tokenizer, logits_processor, streamer)
            text_features = self.encode_text(input_ids, attention_mask).repeat_interleave(sequence_count, 0)
            if streamer is not None:
                streamer.put(self.as_tensor(input_ids).cpu())
            ids = sampler.sample_window(context_ids, text_features, rngs, None if context_ids is None else timing)
            if ids.shape[1] < self.video.grid[0]:  # only the context's span is sampled
                ids = sampler.sample_window(ids, text_features, rngs, timing)
        if streamer is not None:
            streamer.end()
        return ids

    def predict_plan_field(
        self, plan: torch.Tensor, first_frame: int, index: int, cache: PromptCache
    ) -> tuple[torch.Tensor, PromptCache]:
        """Predict one field of a plan, with a cache of the fields before it.

        Args:
            plan: int64 `(batch_size, frame_count, field_count)`, valid before the flat `index`.
            first_frame: The index of the plan's first frame in the window.
            index: The field to predict, counting through the frames.
            cache: The result of the call for `index - 1`, or the span's cache for index 0.

        Returns:
            The float32 logits `(batch_size, field_size)`, and the cache for the next call.
        """
        assert self.plan is not None
        hidden_states = to_autocast_dtype(self.plan.embed_next(plan, first_frame, index) + cache.summary)
        key_values = []
        for block, past_key_values in zip(self.blocks, cache.key_values):
            hidden_states, layer_key_values = self._apply_plan_block(block, hidden_states, past_key_values)
            key_values.append(layer_key_values)
        start, end = self.plan.ranges[index % plan.shape[2]]
        logits = self.plan.head(self.norm(hidden_states))[:, 0, start:end].float()
        return logits, PromptCache(key_values, cache.summary)

    def embed_conditioning(
        self, plan: torch.Tensor, draft_ids: torch.Tensor | None, tables: EmbeddingTables
    ) -> torch.Tensor:
        """Embed the plan and the draft of one span.

        Args:
            plan: int64 `(batch_size, frame_count, field_count)`, for the span's frames.
            draft_ids: int64 draft tokens of the span, with `mask_id` for none. They are embedded with the output
                projection's weights, so that copying them is easy to learn.
            tables: The result of `self.video.compute_tables()`.

        Returns:
            `(batch_size, token_count, hidden_size)`.
        """
        assert self.plan is not None
        conditioning = self.plan.embed_conditioning(plan)
        if draft_ids is None:
            return conditioning
        draft_table = F.pad(tables.head, (0, 0, 0, 1)) * self.config.width**0.5
        return conditioning + F.embedding(draft_ids.flatten(1), draft_table)

    def get_token_spans(self) -> list[tuple[int, int]]:
        """Return the `(start, end)` of each span in a flattened window."""
        last_span = (self.last_span_start, self.video.length)
        return [(0, self.last_span_start), last_span] if self.last_span_start else [last_span]

    def encode_text(self, input_ids: Array, attention_mask: Array) -> torch.Tensor:
        """Run the text encoder.

        Args:
            input_ids: int64 `(batch_size, text_length)`.
            attention_mask: `(batch_size, text_length)`, 0 for padding.

        Returns:
            `(batch_size, text_length, hidden_size)`. Padding positions hold the mean of the other positions, so that
            attention to the text needs no mask.
        """
        is_token = self.as_tensor(attention_mask).bool()
        features = self.text_norm(self.text_encoder(self.as_tensor(input_ids), is_token))
        mean = (features * is_token[..., None]).sum(1, keepdim=True) / is_token.sum(1)[:, None, None]
        return torch.where(is_token[..., None], features, mean)

    def create_prompt_cache(
        self, text_features: torch.Tensor, is_unconditional: torch.Tensor, timing: Array | None = None
    ) -> PromptCache:
        """Project the text to each layer's keys and values.

        Args:
            text_features: The result of `encode_text`.
            is_unconditional: Boolean `(batch_size,)`. These texts are replaced by one learned embedding.
            timing: int64 `(batch_size, 2)`: the number of the sentence's frames before the new frames, and from the
                new frames on. -1 means unknown. Ignored if `config.timing_frames` is 0.

        Returns:
            The cache for a window's first span.
        """
        text_features = torch.where(is_unconditional[:, None, None], read_table(self.no_text, 1), text_features)
        key_values = [
            projection(text_features).unflatten(2, (2, self.config.heads, -1)).permute(2, 0, 3, 1, 4)
            for projection in self.text_blocks
        ]
        summary = self.summarise(text_features.mean(1, keepdim=True))
        if self.timing is not None and timing is not None:
            frame_counts, max_frames = self.as_tensor(timing), self.config.timing_frames
            timing_ids = frame_counts.clamp(0, max_frames) + (max_frames + 1) * torch.arange(2, device=self.device)
            summary = summary + (self.timing(timing_ids) * (frame_counts >= 0)[..., None]).sum(1, keepdim=True)
        return PromptCache(key_values, summary)

    def transform_span(
        self,
        ids: torch.Tensor,
        start: int,
        end: int,
        cache: PromptCache,
        tables: EmbeddingTables,
        *,
        conditioning: torch.Tensor | float = 0.0,
        query_indices: torch.Tensor | None = None,
        block_inputs: list[torch.Tensor] | None = None,
    ) -> tuple[torch.Tensor, PromptCache]:
        """Run the transformer on one span of a window.

        Args:
            ids: The flattened window, int64 `(batch_size, window_length)`, with `mask_id` for masked tokens.
            start: The span's first position.
            end: The position after its last.
            cache: The text and any previous span. For guidance, its batch may be several copies of that of `ids`.
            tables: The result of `self.video.compute_tables()`.
            conditioning: The result of `embed_conditioning`, which is added to the input embeddings.
            query_indices: int64 `(batch_size, query_count)`. The last layer computes only these positions of the span.
            block_inputs: A list to which each block's input is appended.

        Returns:
            The hidden states before the final norm, `(cache_batch_size, end - start or query_count, hidden_size)`, and
            the cache for the next span.
        """
        copy_count = len(cache.summary) // len(ids)
        embeddings = self.video.embed_window(ids, start, end, self.config.context_steps, tables) + conditioning
        hidden_states = to_autocast_dtype(embeddings.repeat(copy_count, 1, 1) + cache.summary)
        head_size = self.config.width // self.config.heads
        rotary = compute_rotary_embedding(self.video.grid, head_size, hidden_states.device)[start:end]
        key_values = []
        for block, past_key_values in zip(self.blocks, cache.key_values):
            indices = None
            if query_indices is not None and block is self.blocks[-1]:
                indices = query_indices.repeat(copy_count, 1)
            if block_inputs is not None:
                block_inputs.append(hidden_states)
            hidden_states, layer_key_values = self.run_checkpointed(
                self._apply_block, block, hidden_states, past_key_values, rotary, indices
            )
            key_values.append(layer_key_values)
        return hidden_states, PromptCache(key_values, cache.summary)

    def _transform_plan(self, plan: torch.Tensor, first_frame: int, cache: PromptCache) -> torch.Tensor:
        """Return the hidden states `(batch_size, frame_count * field_count, hidden_size)` that predict each field."""
        assert self.plan is not None
        hidden_states = to_autocast_dtype(self.plan.embed_sequence(plan, first_frame) + cache.summary)
        for block, past_key_values in zip(self.blocks, cache.key_values):
            hidden_states, _ = self.run_checkpointed(self._apply_plan_block, block, hidden_states, past_key_values)
        return self.norm(hidden_states)

    @staticmethod
    def _apply_block(
        block: nn.Module,
        hidden_states: torch.Tensor,
        past_key_values: torch.Tensor,
        rotary: torch.Tensor,
        query_indices: torch.Tensor | None,
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Attend to `past_key_values` and to all of `hidden_states`. Return the output and all keys and values."""
        key_values = []

        def compute_attention(qkv: torch.Tensor) -> torch.Tensor:
            query, key, value = apply_rotary_embedding(qkv, rotary)
            key_values.append(torch.cat([past_key_values.to(key.dtype), torch.stack([key, value])], 3))
            if query_indices is not None:
                query = query.take_along_dim(query_indices[:, None, :, None], 2)
            return F.scaled_dot_product_attention(query, key_values[0][0], key_values[0][1])

        return block(hidden_states, compute_attention, query_indices=query_indices), key_values[0]

    @staticmethod
    def _apply_plan_block(
        block: nn.Module, hidden_states: torch.Tensor, past_key_values: torch.Tensor
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Like `_apply_block`, with causal attention within `hidden_states` and no rotary embedding."""
        key_values = []

        def compute_attention(qkv: torch.Tensor) -> torch.Tensor:
            key_values.append(torch.cat([past_key_values.to(qkv.dtype), qkv[1:]], 3))
            keys, values = key_values[0].unbind()
            query_count = qkv.shape[3]
            causal_mask = keys.new_ones(query_count, keys.shape[2], dtype=torch.bool).tril(past_key_values.shape[3])
            return F.scaled_dot_product_attention(qkv[0], keys, values, causal_mask if query_count > 1 else None)

        return block(hidden_states, compute_attention), key_values[0]

    @staticmethod
    def _score_logits(logits: torch.Tensor, labels: torch.Tensor, vocab_size: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Return the summed cross-entropy, and the number of correct predictions."""
        is_correct = logits[..., :vocab_size].argmax(-1) == labels
        return compute_token_losses(logits, labels, vocab_size).sum(), is_correct.sum()
