"""Tuned kernels behind the layers' plain NumPy functions.

`cpu` defines compiled functions with the plain ones' names and results. It is imported
on first use, because importing numba takes a third of a second.
"""

from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Concatenate

from ...arrays import Array

_MIN_KERNEL_SIZE = 1 << 14  # elements; a smaller input does not repay compilation


def use_kernel[**P, R](
    plain: Callable[Concatenate[Array, P], R],
) -> Callable[Concatenate[Array, P], R]:
    """Dispatch to the same-named kernel if the input is large. `__wrapped__` is `plain`."""

    @wraps(plain)
    def dispatch_call(x: Array, /, *args: P.args, **kwargs: P.kwargs) -> R:
        function = plain
        if x.size >= _MIN_KERNEL_SIZE and x.dtype.itemsize >= 4:
            function = getattr(import_module(f"{__name__}.cpu"), plain.__name__)
        return function(x, *args, **kwargs)

    return dispatch_call
