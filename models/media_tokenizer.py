"""The base class of the video and audio tokenizers."""

from typing import Any

import torch

from .configuration_utils import get_height_width
from .modeling_utils import Array, MugenModel, check_videos


class MediaTokenizer(MugenModel):
    """Base class of the models that encode video or audio to token ids, and decode ids to video or audio.

    Attributes:
        modality: `"video"` or `"audio"`.
        is_framewise: Whether each video frame is encoded independently of the others.
        checks_id_range: Whether `check_ids` checks the range. That synchronizes the host with a GPU, so training
            disables it for ids that come from `encode`.
        min_reconstruction_psnr: In dB. Pipelines warn about an input video that reconstructs worse. None skips the
            check.
    """

    modality: str
    is_framewise = False
    checks_id_range = True
    min_reconstruction_psnr: float | None = None

    @property
    def frames_per_step(self) -> int | None:
        """The number of frames in each time step of ids after the first, which has one. None if not causal in time."""
        return 1 if self.is_framewise else None

    @property
    def frame_size(self) -> tuple[int, int]:
        """The `(height, width)` of a video tokenizer's frames, in pixels."""
        return get_height_width(self.config.size)

    @property
    def codebook(self) -> torch.Tensor:
        """The code vector of each id, `(vocab_size, code_size)`."""
        raise NotImplementedError

    @property
    def grid(self) -> tuple[int, ...]:
        """The shape of one clip's ids: `(steps, rows, columns)` for video, and `(steps,)` for audio."""
        raise NotImplementedError

    def encode(self, media: Array) -> torch.Tensor:
        """Encode a batch, without gradients.

        Args:
            media: uint8 video `(batch_size, frames, height, width, 3)`, or float audio `(batch_size, samples)`.

        Returns:
            int64 ids: `(batch_size, steps, rows, columns)` for video, or `(batch_size, steps)` for audio.
        """
        raise NotImplementedError

    def decode(self, ids: Array) -> torch.Tensor:
        """Decode a batch, without gradients.

        Args:
            ids: Integer ids, in the shape that `encode` returns.

        Returns:
            uint8 video `(batch_size, frames, height, width, 3)`, or float audio `(batch_size, samples)`.
        """
        raise NotImplementedError

    def check_ids(self, values: Array) -> torch.Tensor:
        """Validate the input of `decode`.

        Args:
            values: Must be a non-empty batch with as many further axes as `grid`, of ids in `[0, vocab_size)`.

        Returns:
            int64 ids of the same shape, on the model's device.
        """
        ids, vocab_size = self.as_tensor(values).long(), len(self.codebook)
        is_out_of_range = self.checks_id_range and ((ids < 0) | (ids >= vocab_size)).any()
        if ids.ndim != 1 + len(self.grid) or not ids.numel() or is_out_of_range:
            raise ValueError(
                f"Expected a batch of ids on a grid like {list(self.grid)}, from 0 to {vocab_size - 1}, got shape "
                f"{tuple(ids.shape)}. Use ids from this tokenizer's `encode`."
            )
        return ids

    def check_frames(self, media: Array) -> torch.Tensor:
        """Validate the videos for a tokenizer that accepts any number of frames of a fixed size.

        Args:
            media: Must be uint8 `(batch_size, frames, *frame_size, 3)`.

        Returns:
            The videos, on the model's device.
        """
        videos, size = check_videos(self.as_tensor(media)), self.config.size
        if videos.shape[2:4] != get_height_width(size):
            raise ValueError(f"Expected uint8 videos of {size} px, got {list(videos.shape[2:4])}. Use the processor.")
        return videos

    def check_frame_ids(self, values: Array) -> torch.Tensor:
        """Validate the ids for a tokenizer that accepts any number of frames of a fixed size.

        Args:
            values: Must be integer `(batch_size, frames, *grid[1:])`, in `[0, vocab_size)`.

        Returns:
            int64 ids of the same shape, on the model's device.
        """
        ids = self.check_ids(values)
        if ids.shape[2:] != self.grid[1:]:
            raise ValueError(f"Expected frames of {list(self.grid[1:])} ids, got {list(ids.shape[2:])}. Use `encode`.")
        return ids

    def describe_tokens(self) -> dict[str, Any]:
        """Describe this tokenizer's ids for a generator's config.

        Returns:
            An entry of `MugenGPTConfig.modalities`: `vocab_size`, `grid`, `code_size`, and the fingerprint as
            `tokenizer`.
        """
        vocab_size, code_size = self.codebook.shape
        return {
            "vocab_size": vocab_size,
            "grid": list(self.grid),
            "code_size": code_size,
            "tokenizer": self.compute_fingerprint(),
        }
