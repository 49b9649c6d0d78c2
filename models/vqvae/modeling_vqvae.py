"""The base class of the video and audio VQ-VAEs."""

from dataclasses import dataclass

import torch
from torch import nn
from transformers import initialization as init
from transformers.utils import ModelOutput

from ..layers.quantizers import VectorQuantizer
from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import Array
from .configuration_vqvae import VQVAEConfig

_CUDA_BATCH_SIZE = 8


@dataclass
class VQVAEOutput(ModelOutput):
    """The output of a VQ-VAE's training pass.

    Attributes:
        loss: The weighted sum of the losses below.
        reconstruction_loss: The mean squared error, divided by the variance of the data.
        spectral_loss: The normalized multi-scale spectrogram loss, for audio only.
        commitment_loss: The commitment loss, before weighting.
        perplexity: The perplexity of the batch's code usage.
        latents: The encoder's output, `(batch_size, code_size, *grid)`.
        ids: int64 `(batch_size, *grid)`.
        reconstruction: The decoder's float32 output, channels first, on the scale of `to_signal`.
        hidden_states: With `output_hidden_states`, the output of each block of the encoder and then of the decoder.
    """

    loss: torch.Tensor | None = None
    reconstruction_loss: torch.Tensor | None = None
    spectral_loss: torch.Tensor | None = None
    commitment_loss: torch.Tensor | None = None
    perplexity: torch.Tensor | None = None
    latents: torch.Tensor | None = None
    ids: torch.Tensor | None = None
    reconstruction: torch.Tensor | None = None
    hidden_states: tuple[torch.Tensor, ...] | None = None


class VQVAE(MediaTokenizer):
    """An encoder, a `VectorQuantizer` and a decoder. Subclasses create the encoder and the decoder.

    Args:
        config: The model's configuration.
    """

    config: VQVAEConfig
    encoder: nn.Module
    decoder: nn.Module
    supports_gradient_checkpointing = True

    def __init__(self, config: VQVAEConfig) -> None:
        super().__init__(config)
        self.quantizer = VectorQuantizer(
            config.vocab_size, config.code_size, decay=config.codebook_decay, restart_below=config.restart_below
        )

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear | nn.modules.conv._ConvNd):  # torch's default, as in the original code
            init.kaiming_uniform_(module.weight, a=5**0.5)
        elif isinstance(module, VectorQuantizer):
            module.reset_codebook()

    @property
    def codebook(self) -> torch.Tensor:
        """The code of each id, `(vocab_size, code_size)`."""
        return self.quantizer.codes

    def to_signal(self, media: Array) -> torch.Tensor:
        """Validate and normalize a batch.

        Args:
            media: As for `encode`.

        Returns:
            The encoder's input, channels first, in the model's dtype.
        """
        raise NotImplementedError

    def from_signal(self, signal: torch.Tensor) -> torch.Tensor:
        """Invert `to_signal`.

        Args:
            signal: The decoder's output, channels first.

        Returns:
            A batch as `decode` returns it.
        """
        raise NotImplementedError

    def reconstruct(self, signal: torch.Tensor, output_hidden_states: bool | None = None) -> VQVAEOutput:
        """Encode, quantize and decode.

        Args:
            signal: From `to_signal`.
            output_hidden_states: Whether to return the output of each block.

        Returns:
            An output without reconstruction losses. Its `loss` is the weighted commitment loss.
        """
        with self.record_hidden_states(output_hidden_states) as get_hidden_states:
            latents = self.encoder(signal)
            codes, ids, commitment, perplexity = self.quantizer(latents.movedim(1, -1))
            reconstruction = self.decoder(codes.movedim(-1, 1)).float()
        return VQVAEOutput(
            loss=self.config.commitment_weight * commitment,
            commitment_loss=commitment,
            perplexity=perplexity,
            latents=latents,
            ids=ids,
            reconstruction=reconstruction,
            hidden_states=get_hidden_states(),
        )

    def encode(self, media: Array) -> torch.Tensor:
        """Encode a batch of `media` to the ids of the nearest codes, in eval mode."""
        with self.use_eval_mode():
            latents = [self.encoder(clips) for clips in self._split_batch(self.to_signal(media))]
            return self.quantizer.find_nearest_ids(torch.cat(latents).movedim(1, -1))

    def decode(self, ids: Array) -> torch.Tensor:
        """Decode a batch of `ids`, in eval mode."""
        with self.use_eval_mode():
            codes = self.codebook[self.check_ids(ids)].movedim(-1, 1).to(self.dtype)
            return torch.cat([self.from_signal(self.decoder(clips).float()) for clips in self._split_batch(codes)])

    def _split_batch(self, batch: torch.Tensor) -> tuple[torch.Tensor, ...]:
        """A clip of the paper's size has 250 MB of activations. One saturates a CPU, but a GPU needs several."""
        return batch.split(_CUDA_BATCH_SIZE if batch.is_cuda else 1)
