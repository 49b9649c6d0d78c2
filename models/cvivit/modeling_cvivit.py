"""C-ViViT (Villegas et al., 2022): a video tokenizer that is causal in time, for videos of any length."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from ..layers.attention import compute_sliding_window_attention
from ..layers.patches import TokenizerOutput, compute_reconstruction_metrics, patchify, to_signal, to_uint8, unpatchify
from ..layers.quantizers import FiniteScalarQuantizer, VectorQuantizer
from ..layers.rotary import apply_rotary_embedding, compute_rotary_embedding
from ..layers.transformer_block import TransformerBlock
from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import Array, add_standard_options, check_videos
from ..utils.activation_checkpointing import CheckpointingModule
from .configuration_cvivit import CViViTConfig

_CHUNK_TOKENS = 8192


@dataclass
class CViViTOutput(TokenizerOutput):
    """A `TokenizerOutput` with two more fields.

    Attributes:
        perplexity: The perplexity of the batch's code usage. None with finite scalar quantization.
        reconstruction: float32 `(batch_size, frames, height, width, 3)`, nominally in [-1, 1].
    """

    perplexity: torch.Tensor | None = None
    reconstruction: torch.Tensor | None = None


class _SpatialTransformer(CheckpointingModule):
    """A depthwise convolution and then attention, within each step of `(batch_size, steps, rows, columns, width)`."""

    hidden_module_names = ("blocks",)

    def __init__(self, config: CViViTConfig) -> None:
        super().__init__()
        self.head_size = config.width // config.heads
        self.neighbours = nn.Conv2d(config.width, config.width, 3, padding=1, groups=config.width)
        self.blocks = nn.ModuleList(TransformerBlock(config.width, config.heads) for _ in range(config.spatial_layers))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rotary = compute_rotary_embedding(x.shape[2:4], self.head_size, x.device)

        def compute_attention(qkv: torch.Tensor) -> torch.Tensor:
            return F.scaled_dot_product_attention(*apply_rotary_embedding(qkv, rotary))

        outputs = []
        for steps in x.flatten(0, 1).split(max(_CHUNK_TOKENS // len(rotary), 1)):
            tokens = (steps + self.neighbours(steps.movedim(3, 1)).movedim(1, 3)).flatten(1, 2)
            for block in self.blocks:
                tokens = self.run_checkpointed(block, tokens, compute_attention)
            outputs.append(tokens)
        return torch.cat(outputs).view(x.shape)


class _TemporalTransformer(CheckpointingModule):
    """Causal attention over time at each grid position. Its window is the training length, so any length works."""

    hidden_module_names = ("blocks",)

    def __init__(self, config: CViViTConfig) -> None:
        super().__init__()
        self.head_size = config.width // config.heads
        self.window_size = 1 + (config.frames - 1) // config.group
        self.blocks = nn.ModuleList(TransformerBlock(config.width, config.heads) for _ in range(config.temporal_layers))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rotary = compute_rotary_embedding(x.shape[1:2], self.head_size, x.device)
        tokens = x.movedim(1, 3).flatten(0, 2)
        for block in self.blocks:
            tokens = self.run_checkpointed(
                block,
                tokens,
                lambda qkv: compute_sliding_window_attention(*apply_rotary_embedding(qkv, rotary), self.window_size),
            )
        return tokens.unflatten(0, (len(x), *x.shape[2:4])).movedim(3, 1)


class CViViT(MediaTokenizer):
    """A transformer autoencoder that attends over space and, causally, over time.

    The first frame has its own time step of tokens, and every later step covers `config.group` frames.

    Args:
        config: The model's configuration.
    """

    config: CViViTConfig
    main_input_name = "videos"
    modality = "video"
    input_embedding_name = "from_first"
    supports_gradient_checkpointing = True
    _no_split_modules = ["TransformerBlock"]  # noqa: RUF012
    # Training checkpoints also contain the discriminator of the adversarial loss.
    _keys_to_ignore_on_load_unexpected = [r"^critic\."]  # noqa: RUF012

    def __init__(self, config: CViViTConfig) -> None:
        super().__init__(config)
        width, patch_values = config.width, 3 * config.patch**2
        code_size = len(config.levels) or config.code_size
        self.from_first, self.from_group = nn.Linear(patch_values, width), nn.Linear(config.group * patch_values, width)
        self.encoder = nn.Sequential(
            _SpatialTransformer(config), _TemporalTransformer(config), nn.LayerNorm(width), nn.Linear(width, code_size)
        )
        self.quantizer: FiniteScalarQuantizer | VectorQuantizer = (
            FiniteScalarQuantizer(config.levels)
            if config.levels
            else VectorQuantizer(config.vocab_size, code_size, decay=0.99, restart_below=0.01)
        )
        from_codes = nn.Linear(code_size, width), nn.SiLU(), nn.Linear(width, width)
        head = nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.SiLU()
        self.decoder = nn.Sequential(*from_codes, _TemporalTransformer(config), _SpatialTransformer(config), *head)
        self.to_first, self.to_group = (
            nn.Linear(2 * width, patch_values),
            nn.Linear(2 * width, config.group * patch_values),
        )
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear):
            gain = 0.1 if module in (self.to_first, self.to_group) else 0.7
            init.normal_(module.weight, std=gain * module.in_features**-0.5)
        elif isinstance(module, VectorQuantizer):
            module.reset_codebook()

    @property
    def codebook(self) -> torch.Tensor:
        """The code of each id, `(vocab_size, code_size)`."""
        if isinstance(self.quantizer, VectorQuantizer):
            return self.quantizer.codes
        return self.quantizer.dequantize(torch.arange(self.quantizer.vocab_size, device=self.device))

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of one training clip's ids, `(steps, rows, columns)`."""
        config = self.config
        return 1 + (config.frames - 1) // config.group, *(length // config.patch for length in config.frame_size)

    @property
    def frames_per_step(self) -> int:
        """The number of frames in each time step after the first."""
        return self.config.group

    @add_standard_options
    def forward(
        self,
        videos: Array,
        sprites: Array | None = None,
        return_loss: bool = True,
        *,
        output_hidden_states: bool | None = None,
    ) -> CViViTOutput:
        """Reconstruct videos, and compute the training loss.

        Args:
            videos: uint8 `(batch_size, frames, height, width, 3)`.
            sprites: A mask `(batch_size, frames, height, width)` of the pixels that have `config.sprite_weight`.
            return_loss: Ignored. Its presence tells `Trainer` that the model returns a loss without labels.
            output_hidden_states: Whether to return the output of each block.

        Returns:
            The loss, the PSNRs, the ids and the reconstruction.
        """
        signal = to_signal(self._check_videos(videos), self.dtype)
        with self.record_hidden_states(output_hidden_states) as get_hidden_states:
            latents, perplexity = self._compute_latents(signal), None
            if isinstance(self.quantizer, VectorQuantizer):
                codes, ids, commitment, perplexity = self.quantizer(latents)
                penalty = self.config.commitment_weight * commitment
            else:
                codes, ids = self.quantizer(latents)
                penalty = self.quantizer.compute_saturation_penalty(latents)
            reconstruction = self._decode_signal(codes)[:, : signal.shape[1]].float()
        sprite_mask = None if sprites is None else self.as_tensor(sprites)[..., None]
        loss, psnr, sprite_psnr = compute_reconstruction_metrics(
            reconstruction, signal, sprite_mask, self.config.sprite_weight
        )
        return CViViTOutput(
            loss=loss + penalty,
            psnr=psnr,
            sprite_psnr=sprite_psnr,
            ids=ids,
            perplexity=perplexity,
            reconstruction=reconstruction,
            hidden_states=get_hidden_states(),
        )

    def encode(self, media: Array) -> torch.Tensor:
        """Encode videos. An incomplete last group of frames is padded with its last frame.

        Args:
            media: uint8 `(batch_size, frames, height, width, 3)`, where `patch` divides the height and width.

        Returns:
            int64 `(batch_size, 1 + ceil((frames - 1) / group), height / patch, width / patch)`.
        """
        with self.use_eval_mode():
            signal = to_signal(self._check_videos(media), self.dtype)
            return self.quantizer(self._compute_latents(signal))[1]

    def decode(self, ids: Array) -> torch.Tensor:
        """Decode ids.

        Args:
            ids: Integer `(batch_size, steps, rows, columns)`.

        Returns:
            uint8 `(batch_size, 1 + (steps - 1) * group, rows * patch, columns * patch, 3)`.
        """
        with self.use_eval_mode():
            codes = self.codebook[self.check_ids(ids)].to(self.dtype)
            return to_uint8(self._decode_signal(codes))

    def _check_videos(self, media: Array) -> torch.Tensor:
        videos, patch = check_videos(self.as_tensor(media)), self.config.patch
        if videos.shape[2] % patch or videos.shape[3] % patch:
            raise ValueError(f"The frame height and width must be multiples of {patch}, got {list(videos.shape[2:4])}.")
        return videos

    def _compute_latents(self, signal: torch.Tensor) -> torch.Tensor:
        group = self.config.group
        patches = patchify(signal.flatten(0, 1), self.config.patch).unflatten(0, signal.shape[:2])
        padding_count = -(signal.shape[1] - 1) % group
        later_patches = torch.cat([patches[:, 1:], *[patches[:, -1:]] * padding_count], 1)
        groups = later_patches.unflatten(1, (later_patches.shape[1] // group, group)).movedim(2, 4).flatten(4)
        return self.encoder(torch.cat([self.from_first(patches[:, :1]), self.from_group(groups)], 1))

    def _decode_signal(self, codes: torch.Tensor) -> torch.Tensor:
        hidden = self.decoder(codes)
        later_patches = self.to_group(hidden[:, 1:]).unflatten(4, (self.config.group, 3 * self.config.patch**2))
        patches = torch.cat([self.to_first(hidden[:, :1]), later_patches.movedim(4, 2).flatten(1, 2)], 1)
        return unpatchify(patches.flatten(0, 1), self.config.patch).unflatten(0, patches.shape[:2])
