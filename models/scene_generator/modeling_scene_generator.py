"""A game-specific generator over scene tokens and effect tokens."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from ..generation_utils import ClipGenerator, StoryGenerator
from ..modeling_utils import Array
from ..scene_tokenizer.scene_schema import THEME_COUNT, Y_COUNT, Scene
from ..utils.directions import reshape_to_grid, split_direction
from ..utils.distributed import sample_local_rows
from ..utils.sampling import Sampling, resolve_seeds
from .categorical_fields import FieldEmbedding, FieldHead
from .configuration_scene_generator import SceneGeneratorConfig
from .generation_scene import PAD_TOKEN_ID, SceneSampler
from .level_model import LevelModel
from .monster_model import MonsterModel
from .sequence_transformer import DecoderCache, SequenceTransformer
from .trajectory import (
    DELTA_Y,
    FIELD_SIZES,
    INPUT_SIZES,
    OBSERVED_CELL_SIZES,
    VIDEO_FEATURE_SIZES,
    Y,
    build_decoder_inputs,
    compute_camera_deltas,
    extract_video_features,
)


class SceneGenerator(ClipGenerator, StoryGenerator):  # type: ignore[misc]
    """Generates a video as a player trajectory, then a level and monsters for that trajectory.

    One transformer (`writer`) predicts trajectories, audio and captions from text, video or audio. Two small networks
    predict the level (`builder`) and the monsters' moves (`mover`).

    Args:
        config: The model's configuration.
    """

    config: SceneGeneratorConfig
    main_input_name = "source_ids"
    story_backend = "mugen_story.models.scene_generator.story_scene_backend:SceneStoryBackend"
    supports_real_video = False

    def __init__(self, config: SceneGeneratorConfig) -> None:
        super().__init__(config)
        width, modalities = config.width, config.modalities
        self.frame_count = modalities["video"]["grid"][0]
        # A text row is one token. An audio row is the tokens of one video frame.
        token_sizes = {
            name: [tokens["vocab_size"]] * (1 if name == "text" else tokens["grid"][0] // self.frame_count)
            for name, tokens in modalities.items()
            if name != "video"
        }
        input_sizes = {name: [*sizes, self.get_sequence_length(name)] for name, sizes in token_sizes.items()}
        source_sizes = input_sizes | {"video": [*VIDEO_FEATURE_SIZES, self.frame_count]}
        target_sizes = input_sizes | {"video": INPUT_SIZES + (OBSERVED_CELL_SIZES if config.continues else ())}
        sources = {direction.split("->")[0] for direction in config.directions}
        targets = {direction.split("->")[1] for direction in config.directions}
        self.writer = SequenceTransformer(
            {name: source_sizes[name] for name in sorted(sources)},
            {name: target_sizes[name] for name in sorted(targets)},
            width=width,
            num_heads=config.heads,
            encoder_layers=config.source_layers,
            decoder_layers=config.layers,
        )
        heads = {name: FieldHead(sizes, width) for name, sizes in token_sizes.items() if name in targets}
        heads["video"] = FieldHead(FIELD_SIZES, width, delta_field=DELTA_Y, total_count=Y_COUNT)
        self.heads = nn.ModuleDict(heads)
        self.builder = LevelModel(config.scenery_width)
        self.mover = MonsterModel(config.scenery_width)
        # One theme label per video is too weak a training signal, so themes are predicted from token counts instead.
        self.theme_votes = nn.Buffer(torch.zeros(modalities["text"]["vocab_size"], THEME_COUNT))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear | nn.Conv2d):
            init.normal_(module.weight, std=0.7 * module.weight[0].numel() ** -0.5)
        elif isinstance(module, nn.Embedding):
            summand_count = len(module.offsets) if isinstance(module, FieldEmbedding) else 4
            init.normal_(module.weight, std=0.7 * summand_count**-0.5)
        elif module is self:
            init.zeros_(self.theme_votes)

    def get_sequence_length(self, modality: str) -> int:
        """Return the number of rows in one clip.

        Args:
            modality: `"text"`, `"video"` or `"audio"`.

        Returns:
            The maximum token count for text, and otherwise the number of video frames.
        """
        return self.config.modalities["text"]["grid"][0] if modality == "text" else self.frame_count

    def forward(
        self,
        source_ids: torch.Tensor,
        target: torch.Tensor,
        direction: str = "text->video",
        frame_counts: torch.Tensor | None = None,
        observed_cells: torch.Tensor | None = None,
        level_inputs: Sequence[torch.Tensor] = (),
        monster_inputs: Sequence[torch.Tensor] = (),
        return_loss: bool = True,
    ) -> dict[str, torch.Tensor]:
        """Compute the training losses of one direction.

        Args:
            source_ids: int64 `(batch_size, *source_grid)`.
            target: Token ids for text or audio. For video, padded trajectories `(batch_size, 1 + frame_count, Y + 1)`
                that include the row before the first frame.
            direction: One of `config.directions`.
            frame_counts: The unpadded length of each trajectory, int64 `(batch_size,)`. Required for video.
            observed_cells: int64 `(batch_size, column_count, ROW_COUNT)`. Required for video if `config.continues`.
            level_inputs: The arguments of `LevelModel.forward`, or empty to skip its loss.
            monster_inputs: The arguments of `MonsterModel.forward`, or empty to skip its loss.
            return_loss: Ignored. It tells `Trainer` that the model computes its loss.

        Returns:
            The scalars `{direction}_loss`, `level_loss` and `monster_loss`, and their sum as `loss`.
        """
        source_modality, target_modality = split_direction(direction, self.config.directions)
        dropout = self.config.source_dropout if self.training else 0
        is_unconditional = sample_local_rows(self, torch.rand, len(target), device=self.device) < dropout
        cache = self.encode_source(
            source_ids, source=source_modality, target=target_modality, is_unconditional=is_unconditional
        )
        previous_y = None
        if target_modality == "video":
            assert frame_counts is not None
            previous_rows, rows = target[:, :-1], target[:, 1:]
            attention_mask = torch.arange(rows.shape[1], device=self.device) < frame_counts[:, None]
            inputs = build_decoder_inputs(
                previous_rows, first_frame=0, frame_counts=frame_counts, observed_cells=observed_cells
            )
            previous_y = previous_rows[..., Y][attention_mask]
        else:
            rows, attention_mask = self._to_rows(target_modality, target)
            inputs = _append_row_indices(F.pad(rows, (0, 0, 1, -1)))
        hidden_states, _ = self.writer(target_modality, inputs, attention_mask, cache)
        head: Any = self.heads[target_modality]
        losses = {f"{direction}_loss": head.compute_losses(hidden_states, rows[attention_mask], previous_y).sum()}
        if level_inputs:
            losses["level_loss"] = self.builder(*level_inputs)
        if monster_inputs:
            losses["monster_loss"] = self.mover(*monster_inputs)
        return {"loss": torch.stack(list(losses.values())).sum(), **losses}

    def encode_source(
        self, source_ids: torch.Tensor, *, source: str, target: str, is_unconditional: torch.Tensor
    ) -> DecoderCache:
        """Run the transformer's encoder.

        Args:
            source_ids: int64 `(batch_size, *source_grid)`.
            source: The source modality.
            target: The target modality.
            is_unconditional: Boolean `(batch_size,)`, True for samples whose source is dropped.

        Returns:
            The decoder's initial cache.
        """
        rows, attention_mask = self._to_rows(source, source_ids)
        return self.writer.encode(
            source,
            _append_row_indices(rows),
            attention_mask,
            is_unconditional=is_unconditional,
            is_time_aligned="text" not in (source, target),
        )

    def generate(
        self,
        input_ids: Array,
        *,
        direction: str | None = None,
        sampling: Sampling | None = None,
        seed: int | Sequence[int] | None = None,
        precision: str | None = None,
        on_token: Callable[[], Any] = lambda: None,
    ) -> torch.Tensor:
        """Sample target ids for `input_ids` in `direction` with `sampling` and `seed`; see `ClipGenerator.generate`.

        `on_token` is called once per sample. `precision` is ignored, because the model is too small to benefit.
        """
        source, target = split_direction(direction, self.config.directions)
        sampling = sampling or self.resolve_generation_options(None, {})[0]
        source_tokens = self.config.modalities[source]
        batch = reshape_to_grid(self.as_tensor(input_ids), source_tokens["grid"], source_tokens["vocab_size"])
        outputs = []
        with self.use_eval_mode(), torch.inference_mode(), torch.autocast(self.device.type, enabled=False):
            for ids, sample_seed in zip(batch, resolve_seeds(seed, len(batch))):
                sampler = SceneSampler(self, sampling, torch.Generator().manual_seed(sample_seed))
                if target == "video":
                    outputs.append(sampler.sample_video(source, [(ids, self.frame_count)]))
                else:
                    outputs.append(sampler.sample_sequence(source, ids, target))
                on_token()
        return torch.stack(outputs)

    def count_steps(self, modality: str, sample_count: int) -> int:
        """Return `sample_count` for every `modality`, because `generate` reports progress once per sample."""
        return sample_count

    def _to_rows(self, modality: str, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Return rows `(batch_size, length, field_count)` and their attention mask."""
        if modality == "text":
            max_length = int((ids != PAD_TOKEN_ID).sum(1).max().clamp(min=1))
            ids = ids[:, :max_length]
            is_first = torch.arange(ids.shape[1], device=ids.device) == 0
            return ids[..., None], (ids != PAD_TOKEN_ID) | is_first
        if modality == "video":
            scene = Scene.from_ids(ids)
            camera_deltas = compute_camera_deltas(scene, self.config.backdrop_width, self.config.parallax)
            rows = extract_video_features(scene, camera_deltas)
        else:
            rows = ids.unflatten(1, (self.frame_count, -1))
        return rows, torch.ones_like(rows[..., 0], dtype=torch.bool)


def _append_row_indices(rows: torch.Tensor) -> torch.Tensor:
    indices = torch.arange(rows.shape[1], device=rows.device)
    return torch.cat([rows, indices[:, None].expand(len(rows), -1, 1)], 2)
