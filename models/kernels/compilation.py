"""numba compilation with an optional disk cache.

The game and the models each have an identical copy of this file, because the game must not import torch, and a
checkpoint's code must not import this package.
"""

import logging
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any


def compile_kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Create a `numba.njit` decorator that caches machine code on disk if any cache directory is writable.

    Args:
        **options: Keyword arguments of `numba.njit`, except `cache`.

    Returns:
        The decorator.
    """
    njit = import_module("numba").njit  # transformers would treat an import statement as a checkpoint's requirement

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=True, **options)(function)
        except RuntimeError:  # NUMBA_CACHE_DIR, __pycache__ and the user's cache directory are all unwritable
            _log_missing_cache()
            return njit(**options)(function)

    return decorate


@cache
def _log_missing_cache() -> None:
    logging.getLogger(__name__).warning(
        "numba has no writable cache directory, so each process compiles again. Set NUMBA_CACHE_DIR to a writable one."
    )
