"""A game-specific audio tokenizer. Each token identifies the learned sound effect that starts at that time, if any."""

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init

from ..media_tokenizer import MediaTokenizer
from ..modeling_utils import Array, check_audio
from .configuration_effect_tokenizer import EffectTokenizerConfig

_FFT_SIZE = 512
_SPECTRA_PER_TOKEN = 3
_FREQUENCY_BIN_COUNT = 160


class EffectTokenizer(MediaTokenizer):
    """A spectrogram classifier as the encoder, and one learned waveform per effect as the decoder.

    Lengths round down, so decoded audio may be up to one token shorter than the input.

    Args:
        config: The model's configuration.
    """

    config: EffectTokenizerConfig
    main_input_name = "audio"
    modality = "audio"

    def __init__(self, config: EffectTokenizerConfig) -> None:
        super().__init__(config)
        width, stride = config.width, _SPECTRA_PER_TOKEN
        self.listener = nn.Sequential(  # the encoder
            nn.Conv1d(_FREQUENCY_BIN_COUNT, width, 3 * stride, stride=stride, padding=stride),
            nn.ReLU(),
            nn.Conv1d(width, width, 5, padding=2),
            nn.ReLU(),
            nn.Conv1d(width, config.vocab_size, 3, padding=1),
        )
        # One waveform chunk for each pair of an effect and the number of tokens since its onset.
        self.sounds = nn.Embedding(config.vocab_size * config.longest_sound, config.compression)
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Embedding):
            init.zeros_(module.weight)

    @property
    def codebook(self) -> torch.Tensor:
        """One-hot vectors, `(vocab_size, vocab_size)`."""
        return torch.eye(self.config.vocab_size, device=self.device, dtype=self.dtype)

    @property
    def grid(self) -> tuple[int, ...]:
        """`(token_count,)` of one clip."""
        return (self.config.samples // self.config.compression,)

    def forward(
        self, audio: Array, labels: Array, augmented: Array | None = None, return_loss: bool = True
    ) -> dict[str, torch.Tensor]:
        """Compute the training loss. The encoder and the decoder are both supervised by `labels`.

        Args:
            audio: Float `(batch_size, sample_count)`, the decoder's target.
            labels: The ground-truth ids, `(batch_size, token_count)`.
            augmented: The encoder's input, with the shape of `audio`. Defaults to `audio`.
            return_loss: Ignored. It tells `Trainer` that the model computes its loss.

        Returns:
            The scalars `loss`; `accuracy`, over the tokens at which an effect is present or predicted; and `error`,
            the squared error of encoding and then decoding, relative to the energy of `audio`.
        """
        audio, ids = self.as_tensor(audio), self.check_ids(labels)
        logits = self._compute_logits(audio if augmented is None else augmented)
        loss = F.cross_entropy(logits, ids) + 100 * F.mse_loss(self._synthesize_audio(ids), audio)
        predicted_ids = logits.argmax(1)
        is_onset = (ids > 0) | (predicted_ids > 0)
        return {
            "loss": loss,
            "accuracy": ((predicted_ids == ids) & is_onset).sum() / is_onset.sum().clamp(min=1),
            "error": (self.decode(predicted_ids) - audio).square().sum() / audio.square().sum().clamp(min=1e-6),
        }

    @torch.no_grad()
    def encode(self, media: Array) -> torch.Tensor:
        """Detect effect onsets.

        Args:
            media: Float mono audio, `(batch_size, sample_count)`.

        Returns:
            int64 `(batch_size, sample_count // config.compression)`.
        """
        return self._compute_logits(media).argmax(1)

    @torch.no_grad()
    def decode(self, ids: Array) -> torch.Tensor:
        """Synthesize audio. Each effect plays until the next one starts.

        Args:
            ids: Integer `(batch_size, token_count)`.

        Returns:
            float32 `(batch_size, token_count * config.compression)`.
        """
        return self._synthesize_audio(self.check_ids(ids))

    def _compute_logits(self, media: Array) -> torch.Tensor:
        compression = self.config.compression
        audio = check_audio(self.as_tensor(media), compression).float()
        window = torch.hann_window(_FFT_SIZE, device=self.device)
        spectra = torch.stft(audio, _FFT_SIZE, compression // _SPECTRA_PER_TOKEN, window=window, return_complex=True)
        log_magnitudes = spectra[:, :_FREQUENCY_BIN_COUNT].abs().log1p().to(self.dtype)
        return self.listener(log_magnitudes)[..., : audio.shape[1] // compression].float()

    def _synthesize_audio(self, ids: torch.Tensor) -> torch.Tensor:
        max_length = self.config.longest_sound
        positions = torch.arange(ids.shape[1], device=ids.device)
        onsets = (positions * (ids > 0)).cummax(1).values
        active_ids, offsets = ids.gather(1, onsets), positions - onsets
        chunks = self.sounds(active_ids * max_length + offsets.clamp(max=max_length - 1))
        is_active = (active_ids > 0) & (offsets < max_length)
        return (chunks * is_active[..., None]).flatten(1).float()
