"""A classifier that predicts Mugen's action and events in each frame, from the pixels of a video of any length."""

from dataclasses import dataclass

import torch
from torch import nn
from torch.nn import functional as F
from transformers import initialization as init
from transformers.utils import ModelOutput

from ..modeling_utils import Array, MugenModel, check_videos
from .configuration_event_reader import EventReaderConfig

_MAX_SHIFT = 14  # pixels in each direction between consecutive frames, which covers running at 5 fps
_BAND_COUNT = 4  # horizontal bands of the frame, whose motion is estimated separately
_FRAME_CHUNK_SIZE = 256
_DILATIONS = (1, 1, 2, 4)  # of the temporal blocks, repeated cyclically


@dataclass
class EventReaderOutput(ModelOutput):
    """Output of `EventReader.forward`.

    Args:
        loss: The cross-entropy, summed over labels and averaged over frames. None without `labels`.
        action_accuracy: The accuracy of the `action` label. None without `labels`.
        logits: float32 `(batch_size, frame_count, sum(config.classes.values()))`. See `EventReader.split_logits`.
    """

    loss: torch.Tensor | None = None
    action_accuracy: torch.Tensor | None = None
    logits: torch.Tensor | None = None


class _TemporalBlock(nn.Module):
    """A residual block with a dilated temporal convolution of kernel size 3."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.norm = nn.LayerNorm(width)
        self.mix = nn.Linear(3 * width, 2 * width)
        self.out = nn.Linear(2 * width, width)

    def forward(self, hidden_states: torch.Tensor) -> torch.Tensor:
        frame_count = hidden_states.shape[1]
        padded = F.pad(self.norm(hidden_states), (0, 0, self.dilation, self.dilation))
        taps = torch.cat([padded[:, tap * self.dilation :][:, :frame_count] for tap in range(3)], 2)
        return hidden_states + self.out(F.silu(self.mix(taps)))


class _SpatialPooling(nn.Module):
    """Add position embeddings to a feature map, project it, and concatenate its spatial maximum and mean."""

    def __init__(self, in_channels: int, out_channels: int, position_count: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(in_channels)
        self.places = nn.Embedding(position_count, in_channels)
        self.find = nn.Linear(in_channels, out_channels)

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        activations = self.find(self.norm(features.flatten(2).mT) + self.places.weight).relu()
        return torch.cat([activations.max(1).values, 4 * activations.mean(1)], 1)


class EventReader(MugenModel):
    """Per-frame event classifier.

    It encodes a full-resolution center strip, where the camera keeps Mugen, and a downsampled frame. It estimates
    horizontal motion by cross-correlating consecutive frames. Temporal convolutions then combine the frames.

    Args:
        config: The model's configuration.
    """

    config: EventReaderConfig
    main_input_name = "videos"
    hidden_module_names = ("blocks",)

    def __init__(self, config: EventReaderConfig) -> None:
        super().__init__(config)
        channels, stem_channels = config.channels, config.channels // 2
        feature_height, strip_feature_width = config.size // 8, 3 * config.size // 64
        self.close = nn.Sequential(  # the center strips of a frame and of the previous frame
            nn.Conv2d(6, stem_channels, 4, stride=4),
            nn.ReLU(),
            nn.Conv2d(stem_channels, channels, 4, stride=2, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            _SpatialPooling(channels, 3 * channels, feature_height * strip_feature_width),
        )
        self.wide = nn.Sequential(  # the frame at half resolution
            nn.Conv2d(3, stem_channels, 6, stride=4, padding=1),
            _SpatialPooling(stem_channels, stem_channels, feature_height**2),
        )
        motion_feature_count = _BAND_COUNT * (2 * _MAX_SHIFT + 1) + 1  # the correlations and the frame rate
        self.sliding = nn.Sequential(nn.Linear(motion_feature_count, channels), nn.ReLU())
        self.blocks = nn.Sequential(
            nn.Linear(7 * channels + 2 * stem_channels, config.width),
            *(_TemporalBlock(config.width, _DILATIONS[index % len(_DILATIONS)]) for index in range(config.layers)),
        )
        self.head = nn.Sequential(nn.LayerNorm(config.width), nn.Linear(config.width, sum(config.classes.values())))
        self.post_init()

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, nn.Linear | nn.Conv2d):
            init.kaiming_normal_(module.weight, nonlinearity="linear")
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.3)

    def forward(
        self, videos: Array, fps: Array | float, labels: Array | None = None, return_loss: bool = True
    ) -> EventReaderOutput:
        """Classify every frame.

        Args:
            videos: uint8 `(batch_size, frame_count, config.size, config.size, 3)`.
            fps: The frame rate of all videos, or `(batch_size,)` frame rates.
            labels: Integer `(batch_size, frame_count, len(config.classes))`, in alphabetical order of label name.
            return_loss: Ignored. It tells `Trainer` that the model computes its loss.

        Returns:
            The logits, and the loss and accuracy if `labels` is provided.
        """
        videos, size = check_videos(self.as_tensor(videos)), self.config.size
        if videos.shape[2:4] != (size, size):
            raise ValueError(f"Expected videos of {size} px, got {list(videos.shape[2:4])}. Resize them.")
        previous_frames = torch.cat([videos[:, :1], videos[:, :-1]], 1)
        frame_rates = torch.as_tensor(fps, device=self.device).reshape(-1, 1).expand(videos.shape[:2])
        chunks = (values.flatten(0, 1).split(_FRAME_CHUNK_SIZE) for values in (videos, previous_frames, frame_rates))
        features = torch.cat([self._encode_frames(frames, previous, rates) for frames, previous, rates in zip(*chunks)])
        logits = self.head(self.blocks(features.unflatten(0, videos.shape[:2]))).float()
        if labels is None:
            return EventReaderOutput(logits=logits)

        targets = self.as_tensor(labels).long().flatten(0, 1)
        logits_by_name = self.split_logits(logits.flatten(0, 1))
        losses = [
            F.cross_entropy(label_logits, targets[:, index], reduction="sum")
            for index, label_logits in enumerate(logits_by_name.values())
        ]
        accuracy = (logits_by_name["action"].argmax(1) == targets[:, 0]).float().mean()
        return EventReaderOutput(loss=torch.stack(losses).sum() / len(targets), action_accuracy=accuracy, logits=logits)

    def split_logits(self, logits: torch.Tensor) -> dict[str, torch.Tensor]:
        """Split concatenated logits by label. Labels are in alphabetical order, as in a saved config.

        Args:
            logits: `(..., sum(config.classes.values()))`.

        Returns:
            `(..., class_count)` by label name.
        """
        names = sorted(self.config.classes)
        return dict(zip(names, logits.split([self.config.classes[name] for name in names], -1)))

    def _encode_frames(
        self, frames: torch.Tensor, previous_frames: torch.Tensor, frame_rates: torch.Tensor
    ) -> torch.Tensor:
        def normalize_pixels(pixels: torch.Tensor) -> torch.Tensor:
            return pixels.to(self.dtype, memory_format=torch.contiguous_format).div_(64).sub_(2).movedim(3, 1)

        strip = slice(5 * self.config.size // 16, 11 * self.config.size // 16)
        strip_features = self.close(normalize_pixels(torch.cat([frames[:, :, strip], previous_frames[:, :, strip]], 3)))
        correlations = _compute_shift_correlations(frames, previous_frames)
        motion = torch.cat([correlations, (frame_rates[:, None] - 7.5) / 2], 1).to(self.dtype)
        frame_features = self.wide(normalize_pixels(frames[:, ::2, ::2]))
        return torch.cat([strip_features, frame_features, self.sliding(motion)], 1)


def _compute_shift_correlations(frames: torch.Tensor, previous_frames: torch.Tensor) -> torch.Tensor:
    """Cross-correlate the vertical edges of two frames, for each band and each horizontal shift."""
    green = torch.stack([frames[:, 1::2, :, 1], previous_frames[:, 1::2, :, 1]]).float()
    edges = green.diff(dim=3).unflatten(2, (_BAND_COUNT, -1))
    edges = edges / edges.norm(dim=(3, 4), keepdim=True).clamp(min=1)
    spectrum, previous_spectrum = torch.fft.rfft(edges, frames.shape[2] + 32)
    correlations = torch.fft.irfft((spectrum * previous_spectrum.conj()).sum(2))
    return 4 * correlations.roll(_MAX_SHIFT, 2)[..., : 2 * _MAX_SHIFT + 1].flatten(1)
