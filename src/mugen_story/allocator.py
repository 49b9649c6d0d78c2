"""Process-wide allocator settings, for entry points that own their process. Library code must not change them."""

import ctypes
import platform
from functools import cache

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # `mallopt` parameters, from glibc's malloc.h
_THRESHOLD_BYTES = 1 << 30


@cache
def keep_freed_memory() -> None:
    """Make glibc retain up to 1 GB of freed memory for reuse, for the rest of the process.

    By default, glibc returns large blocks to the operating system, and the page faults of allocating them again take
    a third of a model's time on a CPU. With another C library, this function does nothing.
    """
    if platform.libc_ver()[0] == "glibc":
        for parameter in (_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD):
            ctypes.CDLL(None).mallopt(parameter, _THRESHOLD_BYTES)
