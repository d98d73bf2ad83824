"""The one count of usable cores, which caps every thread pool, and the one BLAS thread limit."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path
from threading import Lock
from typing import Any

from .errors import InputError


def count_usable_cores() -> int:
    """The cores that this process may use, given its CPU affinity and its container's quota."""
    core_count = os.process_cpu_count() or 1
    return min(core_count, read_cpu_quota() or core_count)


def resolve_thread_count(threads: int | None) -> int:
    """`threads`, capped at the usable cores. None means one thread for each."""
    if threads is not None and threads < 1:
        raise InputError(f"threads must be at least 1, got {threads}")
    core_count = count_usable_cores()
    return min(threads or core_count, core_count)


@cache
def read_cpu_quota(root: str = "/") -> int | None:
    """The smallest CPU quota of this process's cgroups, rounded up to cores. None if unlimited."""
    quotas = []
    for directory in _list_cgroup_directories(Path(root)):
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            with suppress(OSError, ValueError):  # no such file, or the quota is "max"
                fields = " ".join((directory / name).read_text() for name in names).split()
                quota, period = map(int, fields)
                if quota > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def _list_cgroup_directories(root: Path) -> Iterator[Path]:
    """The directories of this process's CPU cgroup and its ancestors."""
    try:
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:  # not Linux
        return
    for line in lines:
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            relative = Path(group.lstrip("/"))
            for ancestor in (relative, *relative.parents):
                yield root / "sys/fs/cgroup" / controllers / ancestor


class _BlasLimit:
    """`with one_blas_thread:` runs NumPy's matrix products on the calling thread.

    The limit is process-wide, so the first thread to enter sets it and the last to exit restores
    the host's setting. It is reentrant.
    """

    def __init__(self) -> None:
        self._lock = Lock()
        self._holder_count = 0
        self._libraries: list[Any] = []
        self._original_counts: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            if not self._holder_count:
                self._libraries = self._libraries or _find_blas_libraries()
                self._original_counts = [library.num_threads for library in self._libraries]
                self._set_thread_counts([1] * len(self._libraries))
            self._holder_count += 1

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self._holder_count -= 1
            if not self._holder_count:
                self._set_thread_counts(self._original_counts)

    def _set_thread_counts(self, counts: list[int]) -> None:
        from threadpoolctl import OpenBLASController

        for library, count in zip(self._libraries, counts, strict=True):
            library.set_num_threads(count)
        # Until this call, threadpoolctl ignores changes from every other thread.
        OpenBLASController.clear_controlling_thread()


def _find_blas_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


one_blas_thread = _BlasLimit()
