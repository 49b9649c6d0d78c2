"""A framewise video tokenizer that trains in minutes on a CPU."""

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from ..layers.patches import (
    MatrixConvolution,
    TokenizerOutput,
    compute_reconstruction_metrics,
    extract_windows,
    patchify,
    to_signal,
    to_uint8,
    unpatchify,
)
from ..layers.quantizers import FiniteScalarQuantizer
from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import Array, add_standard_options
from ..utils.activation_checkpointing import CheckpointingModule
from ..utils.devices import get_constant
from ..utils.distributed import sample_local_rows
from ..utils.module_inspection import read_table
from .configuration_compact_video_tokenizer import PATCH_SIZE, TOKEN_STRIDE, CompactVideoTokenizerConfig

# Chunks make peak memory independent of the batch size. On a CPU they also keep activations in the cache.
_CPU_CHUNK_FRAMES, _GPU_CHUNK_FRAMES = 64, 2048


class _ResidualBlock(CheckpointingModule):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(channels)
        self.mix = MatrixConvolution(3, 3, channels, channels, padding=1)
        self.out = nn.Linear(channels, channels)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.run_checkpointed(self._compute_residual, x)

    def _compute_residual(self, x: torch.Tensor) -> torch.Tensor:
        hidden = self.norm(x)
        if not isinstance(self.mix, MatrixConvolution):  # an adapter treats it as a linear layer
            hidden = extract_windows(hidden, 3)
        return self.out(F.silu(self.mix(hidden)))


def _create_blocks(channels: int, count: int) -> nn.Sequential:
    return nn.Sequential(*(_ResidualBlock(channels) for _ in range(count)))


class CompactVideoTokenizer(MediaTokenizer):
    """A convolutional autoencoder with finite scalar quantization, with one token for 16x16 pixels of a single frame.

    Args:
        config: The model's configuration.
    """

    config: CompactVideoTokenizerConfig
    main_input_name = "videos"
    modality = "video"
    is_framewise = True
    input_embedding_name = "from_pixels"
    supports_gradient_checkpointing = True
    _no_split_modules = ["_ResidualBlock"]  # noqa: RUF012
    hidden_module_names = (
        "fine_encoder_blocks",
        "coarse_encoder_blocks",
        "coarse_decoder_blocks",
        "fine_decoder_blocks",
        "head_blocks",
    )
    compiled_methods = ("_encode_frames", "_compute_reconstruction_metrics")

    def __init__(self, config: CompactVideoTokenizerConfig) -> None:
        super().__init__(config)
        fine_channels, coarse_channels = config.width, 2 * config.width
        _, rows, columns = self.grid
        self.quantizer = FiniteScalarQuantizer(config.levels)
        self.from_pixels = nn.Linear(3 * PATCH_SIZE**2, fine_channels)
        self.fine_encoder_blocks = _create_blocks(fine_channels, config.encoder_blocks)
        self.coarse_encoder_blocks = nn.Sequential(
            nn.Linear(4 * fine_channels, coarse_channels), *_create_blocks(coarse_channels, config.encoder_blocks)
        )
        self.to_latents = nn.Sequential(nn.LayerNorm(coarse_channels), nn.Linear(coarse_channels, len(config.levels)))
        self.from_codes = nn.Sequential(
            nn.Linear(len(config.levels), coarse_channels), nn.SiLU(), nn.Linear(coarse_channels, coarse_channels)
        )
        # The floor and the player's column have fixed positions in the frame, so position embeddings help the decoder.
        self.positions = nn.Embedding(rows * columns, coarse_channels)
        self.coarse_decoder_blocks = nn.Sequential(
            *_create_blocks(coarse_channels, config.decoder_blocks), nn.Linear(coarse_channels, 4 * fine_channels)
        )
        self.fine_decoder_blocks = _create_blocks(fine_channels, config.decoder_blocks)
        # A linear head would confine every patch to a subspace with as many dimensions as there are channels.
        self.head_blocks = nn.Sequential(nn.Linear(fine_channels, 4 * fine_channels), nn.SiLU())
        self.to_pixels = nn.Linear(4 * fine_channels, 3 * PATCH_SIZE**2)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear):
            init.normal_(module.weight, std=(0.1 if module is self.to_pixels else 1) * module.in_features**-0.5)

    @property
    def codebook(self) -> torch.Tensor:
        """The code of each id, float32 `(vocab_size, len(config.levels))`."""
        return self.quantizer.dequantize(torch.arange(self.quantizer.vocab_size, device=self.device))

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of one clip's ids, `(frames, height / 16, width / 16)`."""
        return self.config.frames, *(length // TOKEN_STRIDE for length in self.frame_size)

    @add_standard_options
    def forward(
        self,
        videos: Array,
        sprites: Array | None = None,
        return_loss: bool = True,
        *,
        output_hidden_states: bool | None = None,
    ) -> TokenizerOutput:
        """Reconstruct videos, and compute the training loss.

        Args:
            videos: uint8 `(batch_size, frames, height, width, 3)`.
            sprites: A mask `(batch_size, frames, height, width)` of the pixels that have `config.sprite_weight`.
            return_loss: Ignored. Its presence tells `Trainer` that the model returns a loss without labels.
            output_hidden_states: Whether to return the output of each block.

        Returns:
            The loss, the PSNRs and the ids.
        """
        videos = self.check_frames(videos)
        frames = videos.flatten(0, 1)
        sprite_masks = None if sprites is None else self.as_tensor(sprites).flatten(0, 1)
        with self.record_hidden_states(output_hidden_states) as get_hidden_states:
            codes, ids, saturation = self._encode_frames(frames)
            if self.training and self.config.code_noise:
                codes = self._add_code_noise(codes)
            loss, psnr, sprite_psnr = self._compute_reconstruction_metrics(codes, frames, sprite_masks)
        return TokenizerOutput(
            loss=loss + saturation,
            psnr=psnr,
            sprite_psnr=sprite_psnr,
            ids=ids.unflatten(0, videos.shape[:2]),
            hidden_states=get_hidden_states(),
        )

    @torch.no_grad()
    def encode(self, media: Array) -> torch.Tensor:
        """Encode uint8 `media` `(batch_size, frames, H, W, 3)` to ids `(batch_size, frames, H / 16, W / 16)`."""
        videos = self.check_frames(media)
        ids = [self._encode_frames(frames)[1] for frames in self._split_frames(videos)]
        return torch.cat(ids).unflatten(0, videos.shape[:2])

    @torch.no_grad()
    def decode(self, ids: Array) -> torch.Tensor:
        """Decode `ids` `(batch_size, frames, H / 16, W / 16)` to uint8 `(batch_size, frames, H, W, 3)`."""
        ids = self.check_frame_ids(ids)
        frames = []
        for chunk in self._split_frames(ids):
            patches = self._decode_patches(self.quantizer.dequantize(chunk).to(self.dtype))
            frames.append(unpatchify(to_uint8(patches), PATCH_SIZE))
        return torch.cat(frames).unflatten(0, ids.shape[:2])

    @staticmethod
    def _split_frames(clips: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return clips.flatten(0, 1).split(_GPU_CHUNK_FRAMES if clips.is_cuda else _CPU_CHUNK_FRAMES)

    def _encode_frames(self, frames: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """Return the codes, the ids and the saturation penalty of uint8 (N, H, W, 3)."""
        patches = to_signal(patchify(frames, PATCH_SIZE), next(self.from_pixels.parameters()).dtype)
        fine = self.fine_encoder_blocks(self.from_pixels(patches))
        latents = self.to_latents(self.coarse_encoder_blocks(patchify(fine, 2)))
        codes, ids = self.quantizer(latents)
        return codes, ids, self.quantizer.compute_saturation_penalty(latents)

    def _add_code_noise(self, codes: torch.Tensor) -> torch.Tensor:
        uniform = sample_local_rows(self, torch.rand, *codes.shape, device=codes.device)
        probability = self.config.code_noise / 2
        steps = (uniform < probability).float() - (uniform > 1 - probability).float()
        level_spacing = 2 / (get_constant(tuple(self.config.levels), codes.device) - 1)
        noisy = (codes + steps * level_spacing).clamp(-1, 1).to(codes.dtype)
        return codes + (noisy - codes).detach()

    def _compute_reconstruction_metrics(
        self, codes: torch.Tensor, frames: torch.Tensor, sprite_masks: torch.Tensor | None
    ) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        patches = to_signal(patchify(frames, PATCH_SIZE), torch.float32)
        if sprite_masks is not None:
            sprite_masks = patchify(sprite_masks[..., None].expand(-1, -1, -1, 3), PATCH_SIZE)
        return compute_reconstruction_metrics(
            self._decode_patches(codes), patches, sprite_masks, self.config.sprite_weight
        )

    def _decode_patches(self, codes: torch.Tensor) -> torch.Tensor:
        coarse = self.from_codes(codes)
        positions = read_table(self.positions, coarse.shape[1] * coarse.shape[2])
        coarse = coarse + positions.view(coarse.shape[1:]).to(coarse.dtype)
        fine = self.fine_decoder_blocks(unpatchify(self.coarse_decoder_blocks(coarse), 2))
        return self.to_pixels(self.head_blocks(fine))
