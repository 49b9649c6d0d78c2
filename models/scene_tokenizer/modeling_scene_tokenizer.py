"""A game-specific video tokenizer. It encodes each frame as a `Scene`: the ids and positions of learned sprites."""

from typing import Any

import torch
from torch import nn
from transformers import initialization as init

from ..layers.patches import TokenizerOutput, compute_reconstruction_metrics, to_signal, to_uint8
from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import Array
from .configuration_scene_tokenizer import SceneTokenizerConfig
from .scene_decoder import SceneDecoder
from .scene_encoder import SceneEncoder
from .scene_schema import FRAME_GRID, VOCAB_SIZE, Scene

_FRAME_CHUNK_SIZE = 16  # keeps activations in the CPU cache, and memory use independent of the batch size
_BACKDROP_MATCH_ROWS = slice(1, None, 3)


class SceneTokenizer(MediaTokenizer):
    """Object detectors as the encoder, and a differentiable sprite renderer as the decoder.

    Args:
        config: The model's configuration.
    """

    config: SceneTokenizerConfig
    main_input_name = "videos"
    modality = "video"
    is_framewise = True
    min_reconstruction_psnr = 19  # any image is encoded as a scene of the game, so only the error reveals other video

    def __init__(self, config: SceneTokenizerConfig) -> None:
        super().__init__(config)
        self.finder = SceneEncoder(config.width)
        self.painter = SceneDecoder(config.backdrop_width)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear):
            init.normal_(module.weight, std=module.in_features**-0.5)
        elif isinstance(module, SceneDecoder):
            for parameter in module.parameters():
                init.zeros_(parameter)

    @property
    def codebook(self) -> torch.Tensor:
        """The bits of each id as -1 or 1, `(VOCAB_SIZE, 10)`. The ids are integer fields and have no learned vector."""
        shifts = torch.arange(VOCAB_SIZE.bit_length() - 1, device=self.device)
        bits = (torch.arange(VOCAB_SIZE, device=self.device)[:, None] >> shifts) % 2
        return (bits * 2 - 1).to(self.dtype)

    @property
    def grid(self) -> tuple[int, ...]:
        """`(config.frames, 14, 13)`."""
        return self.config.frames, *FRAME_GRID

    def forward(
        self,
        videos: Array,
        labels: Array,
        augmented: Array | None = None,
        sprites: Array | None = None,
        return_loss: bool = True,
    ) -> Any:
        """Compute the training loss. The encoder and the decoder are both supervised by `labels`.

        Args:
            videos: uint8 `(batch_size, frame_count, 128, 128, 3)`, the decoder's target.
            labels: The ground-truth ids, `(batch_size, frame_count, 14, 13)`.
            augmented: The encoder's input, with the shape of `videos`. Defaults to `videos`.
            sprites: A boolean mask of sprite pixels, `(batch_size, frame_count, 128, 128)`.
            return_loss: Ignored. It tells `Trainer` that the model computes its loss.

        Returns:
            A dict with the fields of `TokenizerOutput` and the losses of `SceneEncoder.compute_losses`. The PSNRs are
            those of decoding `labels` in training mode, and of encoding and then decoding in eval mode.
        """
        frames = self._flatten_frames(videos)
        scene = Scene.from_ids(self.check_ids(labels).flatten(0, 1))
        signal = to_signal(frames, self.dtype)
        encoder_input = signal if augmented is None else to_signal(self._flatten_frames(augmented), self.dtype)
        losses = self.finder.compute_losses(encoder_input, scene)
        sprite_mask = None if sprites is None else self.as_tensor(sprites).flatten(0, 1)[..., None]
        reconstruction = self.painter(scene if self.training else self._encode_scene(signal))
        error, psnr, sprite_psnr = compute_reconstruction_metrics(reconstruction, signal, sprite_mask, 1)
        return {**TokenizerOutput(sum(losses.values(), 100 * error), psnr, sprite_psnr), **losses}

    @torch.no_grad()
    def encode(self, media: Array) -> torch.Tensor:
        """Encode each frame independently.

        Args:
            media: uint8 `(batch_size, frame_count, 128, 128, 3)`.

        Returns:
            int64 `(batch_size, frame_count, 14, 13)`.
        """
        chunks = self._flatten_frames(media).split(_FRAME_CHUNK_SIZE)
        ids = [self._encode_scene(to_signal(chunk, self.dtype)).to_ids() for chunk in chunks]
        return torch.cat(ids).unflatten(0, (len(media), -1))

    @torch.no_grad()
    def decode(self, ids: Array) -> torch.Tensor:
        """Render each frame independently.

        Args:
            ids: Integer `(batch_size, frame_count, 14, 13)`.

        Returns:
            uint8 `(batch_size, frame_count, 128, 128, 3)`.
        """
        ids = self.check_frame_ids(ids)
        chunks = ids.flatten(0, 1).split(_FRAME_CHUNK_SIZE)
        frames = [to_uint8(self.painter(Scene.from_ids(chunk))) for chunk in chunks]
        return torch.cat(frames).unflatten(0, ids.shape[:2])

    def _flatten_frames(self, media: Array) -> torch.Tensor:
        return self.check_frames(media).flatten(0, 1)

    def _encode_scene(self, frames: torch.Tensor) -> Scene:
        scene = self.finder(frames)
        # The backdrop has too little contrast to classify its offset. The offset is instead the one that minimizes
        # the squared error on the pixels that the foreground does not cover, computed as a cross-correlation.
        is_uncovered = (self.painter.render_foreground(scene)[:, _BACKDROP_MATCH_ROWS, :, 3:] < 0.1).float()
        backdrops = self.painter.backdrops[:, :, _BACKDROP_MATCH_ROWS].transpose(1, 2).float()
        frame_terms = torch.cat([-2 * frames[:, _BACKDROP_MATCH_ROWS] * is_uncovered, is_uncovered], 3)
        backdrop_terms = torch.cat([backdrops, backdrops.square().sum(3, keepdim=True)], 3)
        width = self.config.backdrop_width
        products = torch.fft.rfft(frame_terms, width, 2).conj() * torch.fft.rfft(backdrop_terms, width, 2)[scene.theme]
        errors = torch.fft.irfft(products.sum((1, 3)), width)
        return scene._replace(backdrop=errors.argmin(1))
