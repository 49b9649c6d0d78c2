"""Helpers for the `checkpoint-N` directories that `Trainer` writes."""

import json
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch


def is_checkpoint_complete(checkpoint: Path) -> bool:
    """Check for a valid `trainer_state.json`, the last file that `Trainer` writes.

    Args:
        checkpoint: A `checkpoint-N` directory.

    Returns:
        Whether training can resume from `checkpoint`.
    """
    with suppress(OSError, ValueError):
        return bool(json.loads((checkpoint / "trainer_state.json").read_bytes()))
    return False


def list_complete_checkpoints(output_directory: Path) -> list[Path]:
    """List the checkpoints from which a run can resume.

    Args:
        output_directory: The run's directory.

    Returns:
        Complete `checkpoint-N` directories, in arbitrary order.
    """
    return [
        checkpoint
        for checkpoint in output_directory.glob("checkpoint-*")
        if checkpoint.name.partition("-")[2].isdecimal() and is_checkpoint_complete(checkpoint)
    ]


def get_checkpoint_step(checkpoint: Path) -> int:
    """Parse a checkpoint's optimizer step from its name.

    Args:
        checkpoint: A `checkpoint-N` directory.

    Returns:
        `N`.
    """
    return int(checkpoint.name.partition("-")[2])


def read_global_step(checkpoint: Path) -> int:
    """Read the optimizer step of a checkpoint that the user may have renamed.

    Args:
        checkpoint: A complete checkpoint.

    Returns:
        The number of steps that precede it.
    """
    return json.loads((checkpoint / "trainer_state.json").read_bytes())["global_step"]


@contextmanager
def wrap_write_errors(output_directory: Path) -> Iterator[None]:
    """Re-raise the I/O errors of `torch.save` as `OSError`. All other errors propagate unchanged.

    Args:
        output_directory: The directory to name in the message.

    Raises:
        OSError: If `torch.save` cannot write a file within the block, for example because the disk is full.
    """
    try:
        yield
    except RuntimeError as error:
        if not _is_torch_write_error(error):
            raise
        raise OSError(f"A checkpoint could not be written to {output_directory} ({error})") from error


def _is_torch_write_error(error: RuntimeError) -> bool:
    """Identify an error of torch's archive writer by its traceback, because it has no exception class of its own."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    is_within_save = any(frame.f_code is torch.save.__code__ for frame in frames)
    is_from_writer = frames[-1].f_globals is vars(torch.serialization)
    return type(error) is RuntimeError and is_within_save and is_from_writer
