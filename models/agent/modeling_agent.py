"""The IMPALA-CNN policy of MUGEN's agents, which plays the game from pixels and velocity."""

import torch
from torch import nn

from ..modeling_utils import Array, MugenModel
from .configuration_agent import MugenAgentConfig


class _ResidualBlock(nn.Sequential):
    def __init__(self, channels: int) -> None:
        super().__init__(
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(channels, channels, 3, padding=1),
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x + super().forward(x)


class MugenAgent(MugenModel):
    """An IMPALA-CNN policy (Espeholt et al., 2018) with an additional input for the player's velocity.

    Args:
        config: The model's configuration.
    """

    config: MugenAgentConfig
    main_input_name = "pixels"

    def __init__(self, config: MugenAgentConfig) -> None:
        super().__init__(config)
        layers: list[nn.Module] = []
        for in_channels, channels in zip((3, *config.depths), config.depths):
            layers += [
                nn.Conv2d(in_channels, channels, 3, padding=1),
                nn.MaxPool2d(3, 2, 1),
                _ResidualBlock(channels),
                _ResidualBlock(channels),
            ]
        flattened_size = config.depths[-1] * (config.size >> len(config.depths)) ** 2
        # The image encoder, the velocity encoder and the policy head. Their names are keys of saved checkpoints.
        self.seeing = nn.Sequential(*layers, nn.ReLU(), nn.Flatten(), nn.Linear(flattened_size, config.features))
        self.feeling = nn.Linear(2, config.features, bias=False)
        self.acting = nn.Linear(config.features, config.actions)
        self.post_init()

    def extract_features(self, images: torch.Tensor, velocity: torch.Tensor) -> torch.Tensor:
        """Compute the features before the policy head.

        Args:
            images: Float `(batch_size, 3, size, size)`, in [0, 1].
            velocity: Float `(batch_size, 2)`.

        Returns:
            `(batch_size, config.features)`.
        """
        image_features = self.seeing(images.contiguous(memory_format=torch.channels_last))
        return (image_features + self.feeling(velocity)).relu()

    def forward(self, pixels: Array, velocity: Array) -> torch.Tensor:
        """Compute the action logits for a batch of the environment's observations.

        Args:
            pixels: uint8 `(batch_size, size, size, 3)`.
            velocity: Float `(batch_size, 2)`.

        Returns:
            `(batch_size, config.actions)`.
        """
        images = self.as_tensor(pixels).permute(0, 3, 1, 2).to(self.dtype) / 255
        return self.acting(self.extract_features(images, self.as_tensor(velocity).to(self.dtype)))
