"""An autoregressive transformer that generates the tokens of one modality from those of another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any, cast

import torch
from torch import nn
from torch.nn import functional as F
from transformers import GenerationConfig, LogitsProcessorList
from transformers import initialization as init
from transformers.utils import ModelOutput

from ..generation_utils import ClipGenerator
from ..layers.attention import AttentionWindow, compute_causal_attention, to_autocast_dtype
from ..layers.embeddings import (
    CompactEmbedding,
    EmbeddingTables,
    PaperEmbedding,
    TokenEmbedding,
    init_transformer_weights,
)
from ..layers.losses import IGNORE_INDEX, compute_token_losses, project_logits
from ..layers.transformer_block import NORM_CLASSES, PaperLayerNorm, TransformerBlock
from ..modeling_utils import Array, add_standard_options
from ..utils.devices import has_fast_bfloat16
from ..utils.directions import split_direction
from ..utils.distributed import sample_local_rows
from ..utils.module_inspection import is_unmodified, read_table
from ..utils.sampling import Sampling, resolve_seeds, sample_uniform
from .configuration_gpt import MugenGPTConfig
from .generation_gpt import StaticDecoder, create_decoder, is_large_model
from .token_samplers import StaticTokenSampler, TokenSampler


@dataclass
class GPTOutput(ModelOutput):
    """The output of `MugenGPT`.

    Attributes:
        loss: The training loss, including the weighted plan loss and source loss.
        logits: `(batch_size, target_length, vocab_size)`, without plan tokens. Position `i` predicts target token `i`.
        plan_loss: The mean cross-entropy of the plan tokens, if the target has any.
        target_loss: The loss of the target, if the direction has `loss_weights`.
        source_loss: The mean cross-entropy of the source, likewise.
        source_logits: `(batch_size, source_length, source_vocab_size)`, likewise.
        hidden_states: With `output_hidden_states`, the input embeddings and each block's output, of which the last is
            normalized. Each is `(batch_size, source_length + target_length, width)`, including plan tokens.
    """

    loss: torch.Tensor | None = None
    logits: torch.Tensor | None = None
    plan_loss: torch.Tensor | None = None
    target_loss: torch.Tensor | None = None
    source_loss: torch.Tensor | None = None
    source_logits: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None


class MugenGPT(ClipGenerator):
    """A decoder-only transformer over the source's tokens followed by the target's.

    Both have fixed lengths, so batches need no padding masks.

    Args:
        config: The model's configuration.
    """

    config: MugenGPTConfig
    compiled_methods = ("_apply_block", "_compute_token_losses")
    hidden_module_names = ("blocks",)
    supports_gradient_checkpointing = True
    _no_split_modules = ["TransformerBlock"]  # noqa: RUF012
    _compute_token_losses = staticmethod(compute_token_losses)

    def __init__(self, config: MugenGPTConfig) -> None:
        super().__init__(config)
        width, paper_style = config.width, config.style == "paper"
        self.sides = nn.ModuleDict()  # one `TokenEmbedding` for each modality
        for name, modality in sorted(config.modalities.items()):
            layout = {key: value for key, value in modality.items() if key != "tokenizer"}
            self.sides[name] = (
                PaperEmbedding(width, **layout)
                if paper_style
                else CompactEmbedding(width, config.hint_size, factorized_plan=config.factorized_plan, **layout)
            )
        self.no_source = nn.Embedding(1, width) if config.source_dropout else None  # replaces a dropped source
        if paper_style:
            self.start = nn.Embedding(1, width)
        else:
            self.summarise = nn.Linear(width, width, bias=False)
        self.blocks = nn.ModuleList(
            TransformerBlock(width, config.heads, dropout=config.dropout, paper_style=paper_style)
            for _ in range(config.layers)
        )
        self.norm = (PaperLayerNorm if paper_style else nn.LayerNorm)(width)
        self.input_embedding_name = f"sides.{config.directions[0].split('->')[0]}"
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        init_transformer_weights(module, 0.02 if self.config.style == "paper" else 0.3)
        if isinstance(module, PaperEmbedding):  # overrides its children, which are initialized first
            init.zeros_(module.head.weight)
            init.normal_(module.tokens.weight, std=0.02 if module.code_size else 1.0)

    @property
    def fastest_precision(self) -> str:
        """bfloat16 on a GPU that supports it natively, int8 for a large model on the CPU, and otherwise float32."""
        if self.device.type != "cpu":
            return "bfloat16" if has_fast_bfloat16(self.device) else "float32"
        return "int8" if is_large_model(self.blocks) else "float32"

    def get_embedding(self, modality: str) -> TokenEmbedding:
        """Look up the embedding of a modality.

        Args:
            modality: A key of `config.modalities`.

        Returns:
            The module with its tables and its sequence layout.
        """
        return self.sides[modality]  # type: ignore[return-value]

    def remove_plan(self) -> None:
        """Remove the video's plan tokens and their weights in place, to fine-tune on data that has no plans."""
        self.sides["video"] = cast(CompactEmbedding, self.get_embedding("video")).copy_without_plan()
        del self.config.modalities["video"]["plan"]

    @add_standard_options
    def forward(
        self,
        input_ids: Array,
        labels: Array,
        plan_ids: Array | None = None,
        direction: str | None = None,
        return_logits: bool = True,
        *,
        attention_mask: Array | None = None,
        output_hidden_states: bool | None = None,
    ) -> GPTOutput:
        """Compute the teacher-forced cross-entropy of the target.

        Args:
            input_ids: The source, integer `(batch_size, *source_grid)` or `(batch_size, source_length)`.
            labels: The target, integer `(batch_size, *target_grid)` or `(batch_size, target_length)`. It is not
                shifted. A label of -100 is not scored, and is id 0 as the input of later positions.
            plan_ids: Integer `(batch_size, frames, plan_token_count)`. Required if the target has plan tokens.
            direction: One of `config.directions`. May be None if there is only one.
            return_logits: Whether to return the logits. False saves a copy of them.
            attention_mask: A text source's, 0 for padding. The model is trained to attend to padding. The paper style
                has one padding id for each position, at the end of the vocabulary, and substitutes those.
            output_hidden_states: Whether to return the hidden states.

        Returns:
            The losses and the logits.
        """
        modalities = self._split_direction(direction)
        source, target = map(self.get_embedding, modalities)
        labels = self.as_tensor(labels).long()
        is_ignored = labels == IGNORE_INDEX
        source_ids = self._check_source_ids(input_ids, attention_mask, source)
        sequence = self._check_ids(labels.masked_fill(is_ignored, 0), target)
        if target.plan:
            if plan_ids is None:
                raise ValueError("This model predicts plan tokens. Pass the `plan_ids` from its token shards.")
            sequence = target.insert_plan(sequence, self.as_tensor(plan_ids).long())

        dropout = self.config.source_dropout if self.training else 0
        is_unconditional = sample_local_rows(self, torch.rand, len(source_ids), device=self.device) < dropout
        tables = target.compute_tables()
        context_ids = target.prepend_start_token(sequence)[:, target.compute_context_indices(self.device)]
        prompt, summary = self._embed_prompt(
            source, source_ids, is_unconditional, target=target, start_ids=context_ids[:, :1], target_tables=tables
        )
        inputs = torch.cat([prompt, target.embed_targets(context_ids[:, 1:], 1, tables) + summary], 1)
        hidden_states = self._run_blocks(inputs, self._get_attention_window(source, target), output_hidden_states)
        source_hidden, target_hidden = hidden_states[-1].split([source_ids.shape[1], target.length], 1)
        logits = project_logits(target_hidden, target.get_head(tables))

        losses = self._compute_token_losses(logits, sequence, target.id_count).view(-1, target.frame_length)
        is_scored = ~is_ignored.reshape(len(losses), -1)
        scored_losses = losses * F.pad(is_scored, (len(target.plan), 0))
        loss = scored_losses[:, len(target.plan) :].mean() / is_scored.float().mean().clamp(min=1e-12)
        outputs: dict[str, Any] = {"hidden_states": hidden_states if output_hidden_states else None}
        if target.plan:
            outputs["plan_loss"] = losses[:, : len(target.plan)].mean()
            loss = loss + self.config.plan_weight * outputs["plan_loss"]
        if loss_weights := self.config.loss_weights.get("->".join(modalities)):
            source_logits = project_logits(source_hidden, source.get_head(source.compute_tables()))
            source_loss = self._compute_token_losses(source_logits, source_ids, source.vocab_size).mean()
            outputs |= {"target_loss": loss, "source_loss": source_loss}
            if return_logits:
                outputs["source_logits"] = source_logits[..., : source.vocab_size]
            source_weight, target_weight = loss_weights
            loss = (source_weight * source_loss + target_weight * loss) / (source_weight + target_weight)
        if return_logits:
            outputs["logits"] = target.strip_plan(logits)[..., : target.vocab_size]
        return GPTOutput(loss=loss, **outputs)

    def generate(
        self,
        input_ids: Array,
        generation_config: GenerationConfig | None = None,
        logits_processor: Sequence[Callable[..., torch.Tensor]] | None = None,
        *,
        direction: str | None = None,
        attention_mask: Array | None = None,
        streamer: Any = None,
        sampling: Sampling | None = None,
        seed: int | Sequence[int] | None = None,
        precision: str | None = None,
        on_token: Callable[[], Any] = lambda: None,
        return_plan: bool = False,
        **options: Any,
    ) -> Any:
        """Sample the target's tokens one at a time.

        Args:
            input_ids: The source, integer `(batch_size, *source_grid)` or `(batch_size, source_length)`.
            generation_config: Overrides `self.generation_config`.
            logits_processor: Each is called with the target's previous ids `(batch_size, count)` and the logits
                `(batch_size, vocab_size)`, after guidance and before temperature. Plan tokens are not passed to it.
            direction: One of `config.directions`. May be None if there is only one.
            attention_mask: As for `forward`.
            streamer: Its `put` receives the flattened source and then each step's ids `(batch_size,)`, without plan
                tokens. Its `end` is called last.
            sampling: Settings that replace those of the generation configs and of `options`.
            seed: Sample `i` uses `seed + i`, or entry `i` of a list. None takes a seed from torch's generator.
            precision: One of `PRECISIONS`, for the blocks' weights and the key/value cache. None keeps their dtype.
            on_token: Called after each token, to report progress.
            return_plan: Whether to also return the plan tokens.
            **options: `do_sample`, `temperature`, `top_k`, `top_p`, `guidance_scale` and `num_return_sequences`. They
                override the generation configs.

        Returns:
            int64 `(batch_size * num_return_sequences, *target_grid)`, without the source. With `return_plan`, a tuple
            of that and the plan ids `(batch_size * num_return_sequences, frames, plan_token_count)`.
        """
        configured_sampling, sequence_count = self.resolve_generation_options(generation_config, options)
        sampling = sampling or configured_sampling
        source, target = map(self.get_embedding, self._split_direction(direction))
        source_ids = self._check_source_ids(input_ids, attention_mask, source).repeat_interleave(sequence_count, 0)
        sample_count = len(source_ids)
        copy_count = 1 if sampling.guidance_scale == 1 else 2  # guidance appends an unconditional copy of the batch
        if copy_count == 2 and self.no_source is None:
            raise ValueError(
                f"guidance_scale is {sampling.guidance_scale}, but this model was trained without source_dropout. "
                "Use guidance_scale=1."
            )
        uniform = sample_uniform(resolve_seeds(seed, sample_count), target.length).to(self.device)
        is_unconditional = torch.arange(copy_count * sample_count, device=self.device) >= sample_count
        capacity, window = source_ids.shape[1] + target.length, self._get_attention_window(source, target)
        id_ranges = [target.get_id_range(index) for index in range(target.length)]
        ids = target.prepend_start_token(source_ids.new_zeros(sample_count, target.length))

        is_grid_token = [first == 0 for first, _ in id_ranges]
        processors = LogitsProcessorList(logits_processor or ())

        def process_logits(logits: torch.Tensor, index: int) -> torch.Tensor:
            if not is_grid_token[index]:
                return logits
            previous_ids: Any = target.strip_plan(ids[:, 1:])[:, : sum(is_grid_token[:index])]
            return processors(previous_ids, cast(Any, logits))

        if streamer is not None:
            streamer.put(source_ids.cpu())
        with self.use_eval_mode(), torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            tables, context_indices = target.compute_tables(), target.compute_context_indices(self.device)
            decoder = create_decoder(self.blocks, capacity, window, precision, self.device)
            head = target.get_head(tables)
            # A CUDA graph would run a logits processor or a hook only while it is captured.
            has_callbacks = processors or isinstance(head, nn.Module) or not is_unmodified(self.norm, *NORM_CLASSES)
            is_static = isinstance(decoder, StaticDecoder) and not has_callbacks
            sample_token = (StaticTokenSampler if is_static else TokenSampler)(
                decoder, self.norm, head, sampling, uniform, id_ranges, process_logits if processors else None
            )
            inputs, summary = self._embed_prompt(
                source,
                source_ids.repeat(copy_count, 1),
                is_unconditional,
                target=target,
                start_ids=ids[:, context_indices[:1]].repeat(copy_count, 1, 1),
                target_tables=tables,
            )
            for index in range(target.length):
                if index:  # on CUDA, these few launches overlap with the previous token's graph
                    inputs = target.embed_targets(ids.index_select(1, context_indices[index])[:, None], index, tables)
                    inputs = (torch.cat([inputs, inputs]) if copy_count == 2 else inputs) + summary
                ids[:, index + 1] = sample_token(inputs, index)
                if streamer is not None and is_grid_token[index]:
                    streamer.put(ids[:, index + 1].cpu())
                on_token()
        if streamer is not None:
            streamer.end()
        grid_ids = target.strip_plan(ids[:, 1:]).reshape(sample_count, *target.grid)
        return (grid_ids, target.extract_plan(ids[:, 1:])) if return_plan else grid_ids

    def count_steps(self, modality: str, sample_count: int) -> int:
        """Return the sequence length of `modality`, including plan tokens. It does not depend on `sample_count`."""
        return self.get_embedding(modality).length

    def _split_direction(self, direction: str | None) -> list[str]:
        return split_direction(direction, self.config.directions)

    def _get_attention_window(self, source: TokenEmbedding, target: TokenEmbedding) -> AttentionWindow | None:
        is_local = self.config.style == "compact" and self.config.local_attention and len(target.grid) == 3
        return AttentionWindow(prod(source.grid), target.frame_length) if is_local else None

    def _check_ids(self, values: Array, embedding: TokenEmbedding) -> torch.Tensor:
        return self.check_grid_ids(values, embedding.grid, embedding.vocab_size)

    def _check_source_ids(self, values: Array, attention_mask: Array | None, source: TokenEmbedding) -> torch.Tensor:
        ids = self._check_ids(values, source)
        if attention_mask is None or self.config.style != "paper":
            return ids
        padding_ids = torch.arange(source.vocab_size - source.length, source.vocab_size, device=ids.device)
        return torch.where(self.as_tensor(attention_mask).bool().flatten(1), ids, padding_ids)

    def _embed_prompt(
        self,
        source: TokenEmbedding,
        source_ids: torch.Tensor,
        is_unconditional: torch.Tensor,
        *,
        target: TokenEmbedding,
        start_ids: torch.Tensor,
        target_tables: EmbeddingTables,
    ) -> tuple[torch.Tensor, torch.Tensor | float]:
        """Return the inputs up to the one that predicts the first target token, and a summary to add to later ones."""
        tables = source.compute_tables()
        can_reuse_tables = is_unmodified(source, CompactEmbedding, PaperEmbedding)
        tokens = F.embedding(source_ids, tables.tokens) if can_reuse_tables else source(source_ids)
        if self.no_source is not None:
            tokens = torch.where(is_unconditional[:, None, None], read_table(self.no_source, 1), tokens)
        prompt = tokens + source.strip_plan(tables.positions[None])
        if self.config.style == "paper":
            return torch.cat([read_table(self.start, 1).expand(len(source_ids), 1, -1), prompt], 1), 0.0
        summary = self.summarise(tokens.mean(1, keepdim=True))
        return torch.cat([prompt, target.embed_targets(start_ids, 0, target_tables) + summary], 1), summary

    def _run_blocks(
        self, x: torch.Tensor, window: AttentionWindow | None, output_hidden_states: bool | None
    ) -> tuple[torch.Tensor, ...]:
        """Return the normalized output, preceded by each block's input if `output_hidden_states`."""
        x, block_inputs = to_autocast_dtype(x), []
        dropout = self.config.attention_dropout if self.training else 0
        for block in self.blocks:
            if output_hidden_states:
                block_inputs.append(x)
            x = self.run_checkpointed(self._apply_block, block, x, window, dropout)
        return *block_inputs, self.norm(x)

    @staticmethod
    def _apply_block(block: nn.Module, x: torch.Tensor, window: AttentionWindow | None, dropout: float) -> torch.Tensor:
        def compute_attention(qkv: torch.Tensor) -> torch.Tensor:
            query, key, value = qkv.unbind()
            return compute_causal_attention(query, key, value, window, dropout)

        return block(x, compute_attention)
