"""Workers on a Dask cluster. The scheduler repeats the tasks of a worker that dies."""

import os
import pkgutil
from collections.abc import Callable
from concurrent.futures import CancelledError
from functools import lru_cache, partial
from importlib.metadata import version
from threading import Lock
from time import monotonic
from typing import Any

from ..errors import SlidewiseError, import_extra
from .job import Job
from .ordered_map import ChunkResult, run_chunk

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 60
VERSION = version("slidewise")

_TASK_SECONDS = 0.4  # long enough to hide the scheduler's few milliseconds for each task
_MAX_CHUNK_SIZE = 64
_POLL_SECONDS = 2


class ClusterWorkers:
    def __init__(self, job: Job[Any, Any], address: str) -> None:
        self._distributed = import_extra("distributed", "cluster")
        try:
            self._client = self._distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise SlidewiseError(
                f"no Dask scheduler answers at {address}; start one with `dask scheduler`, and "
                "give its address as tcp://HOST:PORT"
            ) from error
        self._job, self._address = job, address
        self._run_id = os.urandom(8).hex()
        self._task_count = 0
        self._verified_workers: set[str] = set()
        self._last_poll_time = self._last_worker_time = monotonic()
        self.chunk_size = self.worker_count = 1
        try:
            self._poll_workers()
            self._verify_scheduler()
        except BaseException:
            self.close()
            raise

    def submit(self, items: list[Any]) -> Any:
        self._task_count += 1
        # Bound into the function, or Dask would search the items for tasks of its own.
        return self._client.submit(
            partial(_run_task, self._run_id, self._job, items),
            key=f"slidewise-{self._run_id}-{self._task_count}",
            priority=-self._task_count,
        )

    def wait_for_result(self, future: Any) -> ChunkResult:
        while True:
            try:
                if monotonic() - self._last_poll_time >= _POLL_SECONDS:
                    self._poll_workers()
                result: ChunkResult = future.result(timeout=_POLL_SECONDS)
                break
            except TimeoutError:
                continue
            except self._distributed.KilledWorker as error:
                raise SlidewiseError(
                    f"one task killed several workers of {self._address}; give them more memory"
                ) from error
            except (CancelledError, OSError, RuntimeError) as error:
                raise SlidewiseError(f"lost the cluster at {self._address}: {error}") from error
        if result.results:
            target_size = int(_TASK_SECONDS * len(result.results) / max(result.seconds, 1e-6))
            self.chunk_size = max(1, min(target_size, 2 * self.chunk_size, _MAX_CHUNK_SIZE))
        return result

    def close(self) -> None:
        self._client.close()

    def _poll_workers(self) -> None:
        """Follow workers as they join and leave, and verify the installation of each new one."""
        self._last_poll_time = now = monotonic()
        thread_counts = self._client.nthreads()
        if new_workers := sorted(thread_counts.keys() - self._verified_workers):
            versions = self._client.run(_read_version, workers=new_workers, on_error="return")
            for address, actual in versions.items():
                if not isinstance(actual, OSError):  # the worker has just left
                    _check_version(f"worker {address}", actual)
            self._verified_workers.update(new_workers)
        if thread_counts:
            self.worker_count, self._last_worker_time = sum(thread_counts.values()), now
        elif now - self._last_worker_time > NO_WORKER_TIMEOUT_SECONDS:
            raise SlidewiseError(
                f"the cluster has no workers; start some with `dask worker {self._address}`"
            )

    def _verify_scheduler(self) -> None:
        """The scheduler unpickles each task, so it needs Slidewise too."""
        try:
            actual = self._client.run_on_scheduler(_read_version)
        except (ImportError, AttributeError) as error:
            actual = error
        _check_version(f"scheduler {self._address}", actual)


# Made of the standard library alone, so that a process without Slidewise can unpickle it.
_read_version = partial(pkgutil.resolve_name, f"{__name__}:VERSION")


def _check_version(process: str, actual: object) -> None:
    if actual != VERSION:
        state = f"has version {actual}" if isinstance(actual, str) else f"failed: {actual}"
        raise SlidewiseError(
            f"Dask {process} needs Slidewise {VERSION}, but {state}; install it there"
        )


def _run_task(run_id: str, job: Job[Any, Any], items: list[Any]) -> ChunkResult:
    try:
        with _load_lock:
            loaded = _get_job_cache(run_id)
            if not loaded:
                loaded.append(job.start())
    except Exception as error:
        return ChunkResult([], error, 0.0)
    return run_chunk(loaded[0], items)


_load_lock = Lock()


@lru_cache(maxsize=4)
def _get_job_cache(run_id: str) -> list[Callable[[Any], Any]]:
    """Where a worker keeps the loaded model of each of its latest runs."""
    return []
