"""Device selection, detection of fast numeric formats, and cached constants on a device."""

import os
from collections.abc import Mapping
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch


def get_default_device() -> torch.device:
    """Select the device of the CLI and the demo.

    Returns:
        CUDA or Apple's MPS if available, and otherwise the CPU. `ACCELERATE_USE_CPU=true` selects the CPU.
    """
    if os.environ.get("ACCELERATE_USE_CPU", "").lower() in ("1", "true"):
        return torch.device("cpu")
    if torch.cuda.is_available():
        return torch.device("cuda")
    is_distributed = int(os.environ.get("WORLD_SIZE", "1")) > 1  # torch.distributed has no backend for MPS
    return torch.device("mps" if torch.backends.mps.is_available() and not is_distributed else "cpu")


def get_cpu_capabilities() -> Mapping[str, Any]:
    """Detect the CPU's instruction sets.

    Returns:
        `torch.cpu.get_capabilities()` or, if torch predates that function, the entries that select this package's
        kernels.
    """
    if hasattr(torch.cpu, "get_capabilities"):
        return torch.cpu.get_capabilities()
    probe_names = {
        "avx2": "avx2",
        "avx512_f": "avx512",
        "avx512_vnni": "vnni",
        "avx512_bf16": "avx512_bf16",
        "amx_bf16": "amx_tile",
    }
    return {name: getattr(torch.cpu, f"_is_{probe_name}_supported")() for name, probe_name in probe_names.items()}


def has_fast_bfloat16(device: torch.device) -> bool:
    """Detect native bfloat16 support. Emulated bfloat16 is slower than float32.

    Args:
        device: The device to inspect.

    Returns:
        Whether it has bfloat16 instructions.
    """
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    features = get_cpu_capabilities()
    return device.type == "cpu" and any(features.get(name) for name in ("avx512_bf16", "amx_bf16"))


@cache
def has_numba() -> bool:
    """Return whether numba is installed. A checkpoint's remote code may run without it, on torch's kernels."""
    return find_spec("numba") is not None


def has_fast_int16(device: torch.device) -> bool:
    """Detect whether float32 training should use `Int16Linear`.

    Args:
        device: The device to inspect.

    Returns:
        True for an x86 CPU that has no bfloat16 instructions and multiplies int16 faster than float32.
    """
    if device.type != "cpu" or has_fast_bfloat16(device) or not has_numba():
        return False
    features = get_cpu_capabilities()
    return bool(features.get("avx512_vnni" if features.get("avx512_f") else "avx2"))


def create_autocast(device: torch.device) -> torch.autocast:
    """Create a bfloat16 autocast context.

    Args:
        device: The device of the computation.

    Returns:
        A context manager, which is disabled unless `has_fast_bfloat16(device)`.
    """
    return torch.autocast(device.type, torch.bfloat16, enabled=has_fast_bfloat16(device))


def get_constant(values: tuple[int, ...], device: torch.device) -> torch.Tensor:
    """Return integers as a tensor, without a copy from the host at each call, which would synchronize a GPU.

    Args:
        values: The elements.
        device: The device of the result.

    Returns:
        int64 `(len(values),)`. It is shared between callers, so do not modify it.
    """
    if torch.compiler.is_compiling():  # Dynamo bypasses the cache, and Inductor fuses these fills
        return torch.stack([torch.full((), value, dtype=torch.long, device=device) for value in values])
    return _get_cached_constant(values, device)


@cache
@torch.inference_mode(False)  # the cached tensor may be used in training later
def _get_cached_constant(values: tuple[int, ...], device: torch.device) -> torch.Tensor:
    return torch.tensor(values, dtype=torch.long, device=device)
