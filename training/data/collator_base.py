"""`DataCollator`, the base class of the collators that convert dataset rows to a model's inputs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from accelerate.utils import send_to_device
from torch.utils.data import default_collate

from mugen_story.errors import MugenStoryError
from mugen_story.models.media_tokenizer import MediaTokenizer
from mugen_story.models.utils.devices import create_autocast
from mugen_story.models.utils.distributed import sample_local_rows
from mugen_story.models.validation import to_numpy

Batch = dict[str, Any]
Row = Mapping[str, Any]
_CAPTION_COLUMNS = ("texts", "text", "manual_texts", "auto_text", "generated_texts")


class DataCollator(ABC):
    """Converts a list of rows to the keyword arguments of a model's `forward`.

    A call runs two stages. `stack_rows` is deterministic and uses no weights, so it suits a loader worker.
    `create_inputs` runs the frozen tokenizers and samples from torch's global generator, so it suits the GPU.

    Args:
        training: Whether to sample captions, directions, crops and masks. If false, equal rows give equal inputs.
        media_tokenizers: The frozen tokenizers that `create_inputs` runs, by modality.
    """

    def __init__(self, training: bool = True, media_tokenizers: Mapping[str, MediaTokenizer] | None = None) -> None:
        self.training = training
        # Not named `tokenizer`: `Trainer` would save that attribute over the model's files in each checkpoint.
        self.media_tokenizers = dict(media_tokenizers or {})

    def __call__(self, rows: Sequence[Any]) -> Batch:
        """Run `stack_rows` and `create_inputs`.

        Args:
            rows: Dataset items.

        Returns:
            The keyword arguments of the model's `forward`, on the CPU.
        """
        device = next((tokenizer.device for tokenizer in self.media_tokenizers.values()), "cpu")
        return send_to_device(self.create_inputs(send_to_device(self.stack_rows(rows), device)), "cpu")

    @abstractmethod
    def stack_rows(self, rows: Sequence[Any]) -> Batch:
        """Convert rows to tensors.

        Args:
            rows: Dataset items.

        Returns:
            The argument of `create_inputs`.
        """

    def create_inputs(self, batch: Batch) -> Batch:
        """Encode a batch, and sample its random inputs.

        Args:
            batch: From `stack_rows`, on the device of the tokenizers.

        Returns:
            The keyword arguments of the model's `forward`, on that device.
        """
        return batch

    def create_stack_function(self) -> Callable[[Sequence[Any]], Batch]:
        """Return `stack_rows` of a copy without tokenizers, so that pickling it for a worker copies no weights."""
        collator = copy.copy(self)
        collator.media_tokenizers = {}
        return collator.stack_rows

    def _encode_media(self, modality: str, media: torch.Tensor) -> torch.Tensor:
        tokenizer = self.media_tokenizers[modality]
        with create_autocast(tokenizer.device):
            return tokenizer.encode(media)

    def _sample_uniform(self, row_count: int, *shape: int, **options: Any) -> torch.Tensor:
        """Sample this rank's rows of the global batch, so that the values do not depend on the world size."""
        mode: Any = self  # only its `training` flag is read
        return sample_local_rows(mode, torch.rand, row_count, *shape, **options)


def get_column(rows: Sequence[Row], name: str) -> list[Any]:
    """Read a required column.

    Args:
        rows: The rows of a batch.
        name: The column's name.

    Returns:
        One value per row.

    Raises:
        MugenStoryError: If a row lacks the column, or its value is None.
    """
    for row in rows:
        if row.get(name) is None:
            raise _create_missing_column_error(row, repr(name))
    return [row[name] for row in rows]


def get_captions(row: Row) -> list[str]:
    """Collect a row's captions.

    Args:
        row: Has a string or a list of strings in any of `_CAPTION_COLUMNS`.

    Returns:
        The non-empty captions, in the order of those columns.

    Raises:
        MugenStoryError: If there are none.
    """
    values = [row[name] for name in _CAPTION_COLUMNS if row.get(name) is not None]
    captions = [text for value in values for text in ([value] if isinstance(value, str) else value) if text]
    if not captions:
        raise _create_missing_column_error(row, f"caption in any of {', '.join(_CAPTION_COLUMNS)}")
    return captions


def select_frames(video: Any, frame_count: int | None) -> np.ndarray:
    """Resample a clip in time.

    Args:
        video: An array or a tensor `(frames, ...)`.
        frame_count: The number of evenly spaced frames to select, or None for all.

    Returns:
        `(frame_count, ...)`.
    """
    video = to_numpy(video)
    if frame_count is None or frame_count == len(video):
        return video
    return video[np.arange(frame_count) * len(video) // frame_count]


def stack_videos(videos: Sequence[Any], frame_size: Sequence[int], frame_count: int | None) -> torch.Tensor:
    """Validate and stack clips.

    Args:
        videos: Each is uint8 `(frames, *frame_size, 3)`.
        frame_size: The expected `(height, width)`.
        frame_count: As for `select_frames`. With None, all clips must have equal lengths.

    Returns:
        uint8 `(len(videos), frame_count, *frame_size, 3)`.
    """
    arrays = [select_frames(video, frame_count) for video in videos]
    expected_shape = (len(arrays[0]), *frame_size, 3)
    for array in arrays:
        if array.shape != expected_shape or array.dtype != np.uint8:
            raise MugenStoryError(
                f"Expected each video to be uint8 {expected_shape}, got {array.dtype} {array.shape}. "
                "Load the dataset with the model's size and frames."
            )
    return default_collate(arrays)  # in a loader worker, this stacks directly into shared memory


def stack_audio(waveforms: Sequence[Any], sample_count: int) -> torch.Tensor:
    """Validate and stack waveforms.

    Args:
        waveforms: Each is float mono `(samples,)`.
        sample_count: The length to truncate or zero-pad each waveform to.

    Returns:
        float32 `(len(waveforms), sample_count)`.
    """
    audio = np.zeros((len(waveforms), sample_count), np.float32)
    for index, waveform in enumerate(map(to_numpy, waveforms)):
        if waveform.ndim != 1 or waveform.dtype.kind != "f":
            raise MugenStoryError(
                f"Expected float audio of shape (samples,), got {waveform.dtype} {waveform.shape}. "
                "Convert it with the model's processor."
            )
        audio[index, : len(waveform)] = waveform[:sample_count]
    return torch.from_numpy(audio)


def _create_missing_column_error(row: Row, description: str) -> MugenStoryError:
    return MugenStoryError(
        f"A row with the columns {sorted(row)} has no {description}. Pass remove_unused_columns=False to "
        "TrainingArguments, load that modality, and filter out the rows that lack it."
    )
