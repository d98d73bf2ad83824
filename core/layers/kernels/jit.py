"""Compiling a loop with numba."""

from collections.abc import Callable
from typing import Any

import numba

type Function = Callable[..., Any]


def compile_kernel(fastmath: Any = False) -> Callable[[Function], Function]:
    """Compile on first use, without the GIL, and cache the result on disk if possible."""

    def compile_function(function: Function) -> Any:
        try:
            return numba.njit(cache=True, nogil=True, fastmath=fastmath)(function)
        except RuntimeError:  # the installation and the home directory are both read-only
            return numba.njit(nogil=True, fastmath=fastmath)(function)

    return compile_function
