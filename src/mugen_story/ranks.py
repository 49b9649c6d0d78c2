"""Coordination of the processes that `torchrun` or `accelerate launch` started.

Outside `all_ranks()`, every function here acts as in a single process, so a distributed program can call the library
from one of its ranks. A single process imports neither torch nor Accelerate through this module.

Accelerate's `PartialState` creates the default process group, at the first collective call. It does not replace the
rest of this module:

- Constructing it blocks until all ranks join and fixes the backend, which would override Trainer's `ddp_backend` and
  `ddp_timeout`. The rank and the world size are therefore read from the launcher's environment variables.
- Its barrier has the default group's timeout of minutes, while one rank may work for hours.
- `accelerate.utils.gather_object` uses pickle, and this library never unpickles.
"""

import atexit
import base64
import io
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar

from mugen_story.errors import MugenStoryError

Value = TypeVar("Value")
_is_distributed = ContextVar("is_distributed", default=False)
_COLLECTIVE_TIMEOUT = timedelta(days=7)  # for a slow rank; gloo detects a terminated rank immediately


@contextmanager
def all_ranks() -> Iterator[None]:
    """Distribute dataset builds, sampling and scoring over the launcher's processes.

    Every rank must make the same calls within the block. On a machine with GPUs, each rank selects the one at its
    local rank. Without a launcher, this has no effect.
    """
    token = _is_distributed.set("LOCAL_RANK" in os.environ)
    try:
        if get_world_size() > 1:
            import torch

            if torch.cuda.is_available():
                torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % torch.cuda.device_count())
        yield
    finally:
        _is_distributed.reset(token)


def get_world_size() -> int:
    """Return the number of processes on all machines, or 1 outside `all_ranks()`."""
    return _read_launcher_variable("WORLD_SIZE", default=1)


def get_local_world_size() -> int:
    """Return the number of processes on this machine, or 1 outside `all_ranks()`."""
    return _read_launcher_variable("LOCAL_WORLD_SIZE", default=1)


def get_rank() -> int:
    """Return the global rank of this process, or 0 outside `all_ranks()`."""
    return _read_launcher_variable("RANK", default=0)


def is_main_process() -> bool:
    """Return whether `get_rank()` is 0."""
    return get_rank() == 0


def all_gather_object(value: Value) -> list[Value]:
    """Gather one value from each rank. This blocks until all ranks have called it.

    Args:
        value: JSON values and NumPy arrays, in any nesting. With several ranks, tuples become lists.

    Returns:
        The values in rank order.

    Raises:
        MugenStoryError: If another rank has terminated.
    """
    if get_world_size() == 1:
        return [value]
    import torch

    serialized = json.dumps(value, default=_serialize_array).encode()
    local_bytes = torch.frombuffer(bytearray(serialized), dtype=torch.uint8)
    sizes = [int(size) for size in _all_gather_tensor(torch.tensor([len(local_bytes)]))]
    buffers = _all_gather_tensor(torch.nn.functional.pad(local_bytes, (0, max(sizes) - len(local_bytes))))
    return [
        json.loads(buffer[:size].numpy().tobytes(), object_hook=_deserialize_array)
        for buffer, size in zip(buffers, sizes)
    ]


def wait_for_everyone() -> None:
    """Block until all ranks have called this function."""
    all_gather_object(None)


def run_on_main_process(function: Callable[[], Any]) -> None:
    """Call a function on the main process, between two barriers.

    Args:
        function: Takes no arguments. Its result is discarded.
    """
    wait_for_everyone()
    if is_main_process():
        function()
    wait_for_everyone()


def _read_launcher_variable(name: str, default: int) -> int:
    return int(os.environ.get(name, default)) if _is_distributed.get() else default


def _all_gather_tensor(tensor: Any) -> list[Any]:
    from torch import distributed

    group = _get_gloo_group()
    gathered = [tensor.new_empty(tensor.shape) for _ in range(get_world_size())]
    try:
        distributed.all_gather(gathered, tensor, group)
    except RuntimeError:
        raise MugenStoryError("Another process of this job has stopped. See its error, then launch again.") from None
    return gathered


@cache
def _get_gloo_group() -> Any:
    from torch import distributed

    if not distributed.is_initialized():
        _initialize_default_group()
    atexit.register(lambda: distributed.destroy_process_group() if distributed.is_initialized() else None)
    return distributed.new_group(backend="gloo", timeout=_COLLECTIVE_TIMEOUT)


def _initialize_default_group() -> None:
    """Create a default process group that Trainer can reuse, on a CPU or a GPU, if the program trains afterwards."""
    import torch
    from accelerate import PartialState
    from accelerate.utils import patch_environment

    has_cuda = torch.cuda.is_available()
    backend = "cpu:gloo,cuda:nccl" if has_cuda else "gloo"
    # PartialState rejects RTX 4000 GPUs unless these are set. This module sends nothing through NCCL.
    with patch_environment(NCCL_P2P_DISABLE=1, NCCL_IB_DISABLE=1):
        PartialState(cpu=not has_cuda, backend=backend)
    if not torch.distributed.is_initialized():  # the program had already created the singleton, without a group
        torch.distributed.init_process_group(backend)


def _serialize_array(array: Any) -> dict[str, Any]:
    import numpy as np

    if array.dtype == object:
        return {"__objects__": array.tolist()}
    np.save(file := io.BytesIO(), array)
    return {"__array__": base64.b64encode(file.getvalue()).decode()}


def _deserialize_array(fields: dict[str, Any]) -> Any:
    import numpy as np

    if "__objects__" in fields:
        return np.array(fields["__objects__"], object)
    return np.load(io.BytesIO(base64.b64decode(fields["__array__"]))) if "__array__" in fields else fields
