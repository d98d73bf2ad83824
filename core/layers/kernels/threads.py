"""Dividing a kernel's rows among cores."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import pairwise

from ...threads import count_usable_cores

_MIN_WORK_PER_THREAD = 100_000  # units of work, of about one number moved each


@cache
def _get_pool(process: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(thread_name_prefix="slidewise-kernel")


def get_thread_count() -> int:
    """Every core that the process may use, or OMP_NUM_THREADS as for NumPy's own products."""
    core_count = count_usable_cores()
    requested = os.environ.get("OMP_NUM_THREADS", "")
    return min(max(int(requested), 1), core_count) if requested.isdigit() else core_count


def run_parallel(kernel: Callable[[int, int], object], count: int, work: int) -> None:
    """Call `kernel(start, stop)` concurrently on ranges that together cover `range(count)`."""
    parts = max(1, min(get_thread_count(), count, work // _MIN_WORK_PER_THREAD))
    first, *rest = pairwise(count * part // parts for part in range(parts + 1))
    futures = [_get_pool(os.getpid()).submit(kernel, *bounds) for bounds in rest]
    kernel(*first)
    for future in futures:
        future.result()
