"""The retriever's encoders: the three of the MUGEN paper, and small ones that train on a CPU.

Each maps the processor's output to one feature vector for each clip. Its `width` attribute is that vector's size.
"""

from typing import Any

import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from transformers import DistilBertConfig, DistilBertModel, ResNetConfig, ResNetModel

from ..utils.activation_checkpointing import CheckpointingModule
from ..utils.module_inspection import disable_base_gradients, is_unmodified, read_table
from .configuration_retriever import ATTENTION_HEADS

_KINETICS_MEAN, _KINETICS_STD = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
_SAMPLE_RATE, _SEGMENT_LENGTH, _HOP_LENGTH = 16_000, 512, 159  # of the paper's spectrogram


class S3DEncoder(CheckpointingModule):
    """The paper's video encoder: torchvision's S3D without its classifier."""

    width = 1024

    def __init__(self) -> None:
        super().__init__()
        try:
            from torchvision.models.video import S3D
        except ImportError:
            raise ValueError("The paper's video encoder requires torchvision. Run: pip install torchvision") from None
        self.backbone = S3D()
        self.backbone.classifier = nn.Identity()

    @staticmethod
    def preprocess(videos: torch.Tensor) -> torch.Tensor:
        """Normalize videos with the statistics of Kinetics.

        Args:
            videos: uint8 `(batch_size, frames, height, width, 3)`.

        Returns:
            float32 `(batch_size, 3, frames, height, width)`.
        """
        mean, std = (torch.tensor(values, device=videos.device) for values in (_KINETICS_MEAN, _KINETICS_STD))
        return ((videos / 255 - mean) / std).movedim(-1, 1)

    def forward(self, videos: torch.Tensor) -> torch.Tensor:
        """Encode uint8 `videos` `(batch_size, frames, 224, 224, 3)` to `(batch_size, width)`."""
        x = self.preprocess(videos).to(next(self.parameters()).dtype)
        if not self.gradient_checkpointing:
            return self.backbone(x)
        for stage in self.backbone.features:
            x = self.run_checkpointed(stage, x)
        return self.backbone.avgpool(x).mean((2, 3, 4))


def create_resnet18_config(**settings: Any) -> ResNetConfig:
    """Create the config of a ResNet-18 for single-channel spectrograms.

    Args:
        **settings: Further arguments of `ResNetConfig`.

    Returns:
        The config.
    """
    return ResNetConfig(
        num_channels=1, layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], **settings
    )


class ResNetEncoder(CheckpointingModule):
    """The paper's audio encoder: a ResNet-18 on log spectrograms."""

    width = 512

    def __init__(self) -> None:
        super().__init__()
        self.backbone = ResNetModel(create_resnet18_config())

    @staticmethod
    def preprocess(audio: torch.Tensor) -> torch.Tensor:
        """Compute the paper's input: the log spectrogram of the clip at 16 kHz, offset by 0.5 and repeated 10 times.

        Args:
            audio: Float `(batch_size, samples)`, of 3.2 s.

        Returns:
            float32 `(batch_size, 1, 257, time_steps)`, standardized for each clip.
        """
        with torch.autocast(audio.device.type, enabled=False):
            waveform = (F.interpolate(audio[:, None].float(), 51_200) + 0.5).repeat(1, 1, 10).clamp(-1, 1)
            segments = waveform.unfold(2, _SEGMENT_LENGTH, _HOP_LENGTH)
            # SciPy's default: a Tukey window that tapers an eighth of the segment at each end.
            indices = torch.arange(_SEGMENT_LENGTH, device=audio.device)
            taper = (torch.minimum(indices, _SEGMENT_LENGTH - indices) / (_SEGMENT_LENGTH / 8)).clamp(max=1)
            window = (1 - (torch.pi * taper).cos()) / 2
            power = torch.fft.rfft((segments - segments.mean(3, keepdim=True)) * window).abs().square()
            power[..., 1:-1] *= 2  # a one-sided spectrum
            log_power = (power / (_SAMPLE_RATE * window.square().sum()) + 1e-7).log().mT
            std, mean = torch.std_mean(log_power, (1, 2, 3), keepdim=True)
            return (log_power - mean) / (std + 1e-9)

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        """Encode `audio` `(batch_size, samples)` to `(batch_size, width)`."""
        x = self.preprocess(audio).to(self.backbone.dtype)
        if not self.gradient_checkpointing:
            return self.backbone(x).pooler_output.flatten(1)
        for stage in (self.backbone.embedder, *self.backbone.encoder.stages):
            x = self.run_checkpointed(stage, x)
        return self.backbone.pooler(x).flatten(1)


class DistilBertEncoder(nn.Module):
    """The paper's text encoder. Its weights are frozen, but its dropout is active in training.

    Args:
        settings: Arguments of `DistilBertConfig`.
    """

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__()
        self.backbone = DistilBertModel(DistilBertConfig(**settings)).requires_grad_(False)
        self.width = self.backbone.config.dim

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Encode `input_ids` and `attention_mask` `(batch_size, length)` to the first token's hidden state."""
        with disable_base_gradients(self.backbone):
            return self.backbone(input_ids, attention_mask).last_hidden_state[:, 0]


class _SelfAttention(nn.MultiheadAttention):
    """Self-attention that calls `out_proj` if it has an adapter or a hook. torch only reads that layer's weights."""

    def forward(self, x: torch.Tensor, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        if is_unmodified(self.out_proj, NonDynamicallyQuantizableLinear):
            return super().forward(x, *args, **kwargs)
        qkv = F.linear(x, self.in_proj_weight, self.in_proj_bias).unflatten(2, (3, self.num_heads, -1))
        padding_mask = kwargs["key_padding_mask"]
        attention_mask = None if padding_mask is None else ~padding_mask.bool()[:, None, None]
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = F.scaled_dot_product_attention(query, key, value, attention_mask)
        return self.out_proj(attended.transpose(1, 2).flatten(2)), None


class _EncoderLayer(nn.TransformerEncoderLayer):
    """A pre-norm layer that uses torch's fused inference kernel only if that bypasses no adapter."""

    def __init__(self, width: int) -> None:
        super().__init__(width, ATTENTION_HEADS, 2 * width, dropout=0.0, batch_first=True, norm_first=True)
        self.self_attn.__class__ = _SelfAttention

    def forward(self, x: torch.Tensor, padding_mask: torch.Tensor | None) -> torch.Tensor:  # type: ignore[override]
        fused_classes = _SelfAttention, NonDynamicallyQuantizableLinear, nn.Linear, nn.LayerNorm, nn.Dropout
        if all(module is self or is_unmodified(module, *fused_classes) for module in self.modules()):
            return super().forward(x, src_key_padding_mask=padding_mask)
        hidden = self.norm1(x)
        x = x + self.self_attn(hidden, hidden, hidden, key_padding_mask=padding_mask, need_weights=False)[0]
        return x + self.linear2(F.relu(self.linear1(self.norm2(x))))


class _SequenceEncoder(CheckpointingModule):
    """Pools a sequence with a transformer. It has position embeddings, because audio matches video by timing."""

    hidden_module_names = ("blocks",)

    def __init__(self, width: int, layer_count: int, length: int) -> None:
        super().__init__()
        self.width, self.length = width, length
        self.positions = nn.Embedding(length, width)
        self.norm = nn.LayerNorm(width)
        self.blocks = nn.ModuleList(_EncoderLayer(width) for _ in range(layer_count))

    def pool(self, steps: torch.Tensor, attention_mask: torch.Tensor | None = None) -> torch.Tensor:
        x = steps + read_table(self.positions, self.length)[: steps.shape[1]]
        for block in self.blocks:
            x = self.run_checkpointed(block, x, None if attention_mask is None else attention_mask == 0)
        weights = x.new_ones(x.shape[:2]) if attention_mask is None else attention_mask.to(x.dtype)
        return (self.norm(x) * weights[..., None]).sum(1) / weights.sum(1, keepdim=True)


class SmallVideoEncoder(_SequenceEncoder):
    """A CNN on each frame, and then a transformer over the frames.

    Args:
        width: The hidden size.
        layer_count: The number of transformer layers.
        size: The `(height, width)` of a frame, in multiples of 16 pixels.
        frames: The number of frames in a clip.
    """

    def __init__(self, width: int, layer_count: int, size: tuple[int, int], frames: int) -> None:
        super().__init__(width, layer_count, frames)
        self.stem = nn.Sequential(
            nn.Conv2d(6, 32, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(32, 48, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(48, 64, 3, stride=2, padding=1),
            nn.ReLU(),
            nn.Flatten(),
            nn.Linear(64 * (size[0] // 16) * (size[1] // 16), width),
            nn.LayerNorm(width),
        )

    def forward(self, videos: torch.Tensor) -> torch.Tensor:
        """Encode uint8 `videos` `(batch_size, frames, *size, 3)` to `(batch_size, width)`."""
        return self.pool(self.run_checkpointed(self.encode_frames, videos))

    def encode_frames(self, videos: torch.Tensor) -> torch.Tensor:
        """Apply the CNN to each frame and its difference from the next one, which shows the direction of motion.

        Args:
            videos: uint8 `(batch_size, frames, *size, 3)`.

        Returns:
            `(batch_size, frames, width)`.
        """
        frames = videos.to(self.norm.weight.dtype).div_(64).sub_(2)
        pairs = torch.cat([frames, frames.diff(dim=1, append=frames[:, -1:])], 4)
        return self.stem(pairs.flatten(0, 1).movedim(3, 1)).unflatten(0, videos.shape[:2])


class SmallAudioEncoder(_SequenceEncoder):
    """A transformer over a projected log spectrogram.

    Args:
        width: The hidden size.
        layer_count: The number of transformer layers.
        samples: The number of audio samples in a clip.
    """

    _HOP_LENGTH, _SPECTRA_PER_STEP = 735, 6

    def __init__(self, width: int, layer_count: int, samples: int) -> None:
        super().__init__(width, layer_count, samples // self._HOP_LENGTH // self._SPECTRA_PER_STEP)
        self.bands = nn.Sequential(nn.Linear(256, width), nn.ReLU())
        self.stem = nn.Sequential(nn.Linear(self._SPECTRA_PER_STEP * width, width), nn.LayerNorm(width))

    def forward(self, audio: torch.Tensor) -> torch.Tensor:
        """Encode `audio` `(batch_size, samples)` to `(batch_size, width)`."""
        window = torch.hann_window(self._HOP_LENGTH, device=audio.device)
        segments = audio.float().unfold(1, self._HOP_LENGTH, self._HOP_LENGTH) * window
        power = torch.view_as_real(torch.fft.rfft(segments, 768)[..., :256]).square().sum(-1)
        log_power = (power + 1e-2).log() / 4
        bands = self.bands(log_power.to(self.norm.weight.dtype))
        steps = bands.unfold(1, self._SPECTRA_PER_STEP, self._SPECTRA_PER_STEP).flatten(2)
        return self.pool(self.stem(steps))


class SmallTextEncoder(_SequenceEncoder):
    """A transformer over token embeddings.

    Args:
        width: The hidden size.
        layer_count: The number of transformer layers.
        vocab_size: The size of the text vocabulary.
        length: The maximum number of tokens.
    """

    def __init__(self, width: int, layer_count: int, vocab_size: int, length: int) -> None:
        super().__init__(width, layer_count, length)
        self.words = nn.Embedding(vocab_size, width)

    def forward(self, input_ids: torch.Tensor, attention_mask: torch.Tensor) -> torch.Tensor:
        """Encode `input_ids` and `attention_mask` `(batch_size, length)` to `(batch_size, width)`."""
        return self.pool(self.words(input_ids), attention_mask)
