"""The 1D audio VQ-VAE of the MUGEN paper, which is one level of Jukebox."""

import torch
from torch import nn
from torch.nn import functional as F

from ..modeling_utils import Array, add_standard_options, check_audio
from ..utils.activation_checkpointing import CheckpointingModule
from .configuration_vqvae import AudioVQVAEConfig
from .modeling_vqvae import VQVAE, VQVAEOutput

_STFT_SETTINGS = ((2048, 240, 1200), (1024, 120, 600), (512, 50, 240))  # FFT size, hop length, window length


def compute_magnitude_spectrogram(
    audio: torch.Tensor, fft_size: int, hop_length: int, window_length: int
) -> torch.Tensor:
    """Compute the magnitude of the short-time Fourier transform, with a Hann window.

    Args:
        audio: Float `(batch_size, samples)`.
        fft_size: The size of the FFT.
        hop_length: The number of samples between windows.
        window_length: The number of samples in a window.

    Returns:
        `(batch_size, fft_size // 2 + 1, 1 + samples // hop_length)`.
    """
    hann_window = torch.hann_window(window_length, device=audio.device)
    return torch.stft(audio, fft_size, hop_length, window_length, hann_window, return_complex=True).abs()


class _ResidualBlock(nn.Sequential, CheckpointingModule):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__(
            nn.ReLU(),
            nn.Conv1d(width, width, 3, padding=dilation, dilation=dilation),
            nn.ReLU(),
            nn.Conv1d(width, width, 1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + self.run_checkpointed(super().forward, x)


class AudioVQVAE(VQVAE):
    """A VQ-VAE of dilated 1D convolutions. Lengths round down, so decoded audio may be up to one token shorter.

    Args:
        config: The model's configuration.
    """

    config: AudioVQVAEConfig
    main_input_name = "audio"
    modality = "audio"
    input_embedding_name = "encoder.0"
    _no_split_modules = ["_ResidualBlock"]  # noqa: RUF012

    def __init__(self, config: AudioVQVAEConfig) -> None:
        super().__init__(config)
        width, stage_count = config.width, config.compression.bit_length() - 1
        dilations = [config.dilation_growth**level for level in range(config.depth)]
        encoder_layers: list[nn.Module] = []
        decoder_layers: list[nn.Module] = []
        for stage in range(stage_count):
            encoder_layers += [nn.Conv1d(width if stage else 1, width, 4, stride=2, padding=1)]
            encoder_layers += [_ResidualBlock(width, dilation) for dilation in dilations]
            decoder_layers += [_ResidualBlock(width, dilation) for dilation in reversed(dilations)]
            decoder_layers += [
                nn.ConvTranspose1d(
                    width, width if stage < stage_count - 1 else config.code_size, 4, stride=2, padding=1
                )
            ]
        self.encoder = nn.Sequential(*encoder_layers, nn.Conv1d(width, config.code_size, 3, padding=1))
        self.decoder = nn.Sequential(
            nn.Conv1d(config.code_size, width, 3, padding=1),
            *decoder_layers,
            nn.Conv1d(config.code_size, 1, 3, padding=1),
        )
        self.post_init()

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of one clip's ids, `(samples // compression,)`."""
        return (self.config.samples // self.config.compression,)

    @add_standard_options
    def forward(
        self, audio: Array, return_loss: bool = True, *, output_hidden_states: bool | None = None
    ) -> VQVAEOutput:
        """Reconstruct audio, and compute the paper's loss.

        Args:
            audio: Float mono `(batch_size, samples)`.
            return_loss: Ignored. Its presence tells `Trainer` that the model returns a loss without labels.
            output_hidden_states: Whether to return the output of each block.

        Returns:
            The losses, the ids and the reconstruction.
        """
        signal = self.to_signal(audio)
        output = self.reconstruct(signal, output_hidden_states)
        reconstruction = output["reconstruction"][:, 0]
        original = signal[:, 0, : reconstruction.shape[1]].float()
        errors = []
        for stft_settings in _STFT_SETTINGS:
            difference = compute_magnitude_spectrogram(reconstruction, *stft_settings) - compute_magnitude_spectrogram(
                original, *stft_settings
            )
            errors.append(difference.flatten(1).norm(dim=1))
        output.reconstruction_loss = F.mse_loss(reconstruction, original) / self.config.signal_variance
        output.spectral_loss = torch.stack(errors).mean() / self.config.spectrum_norm
        output.loss = output["loss"] + output.reconstruction_loss + output.spectral_loss
        return output

    def to_signal(self, media: Array) -> torch.Tensor:
        """Validate `media`, and add a channel axis: `(batch_size, 1, samples)`."""
        return check_audio(self.as_tensor(media), self.config.compression).to(self.dtype)[:, None]

    def from_signal(self, signal: torch.Tensor) -> torch.Tensor:
        """Remove the channel axis of `signal`."""
        return signal[:, 0]
