"""Workers that are local processes, for work that holds the GIL."""

import multiprocessing
import os
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from contextlib import contextmanager
from threading import Thread
from typing import Any

from ..errors import SlidewiseError
from .job import Job
from .ordered_map import ChunkResult, run_chunk

_state: Future[Any] = Future()  # of a worker process: what `create_state` returned or raised


def create_process_pool(count: int, create_state: Callable[[], object]) -> ProcessPoolExecutor:
    """Processes that each call `create_state`, ignore Ctrl-C, and exit when this one does."""
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(count, context, _initialise_worker, (create_state,))


def call_with_state[Result](
    function: Callable[..., Result], /, *args: Any, **options: Any
) -> Result:
    """In a worker process, call `function` with the worker's state as its first argument."""
    return function(_state.result(), *args, **options)


class ProcessWorkers:
    chunk_size = 1

    def __init__(self, job: Job[Any, Any], count: int) -> None:
        self.worker_count = count
        self._pool = create_process_pool(count, job.start)
        with _block_interrupts():
            self._warm_up_tasks = [self.submit([]) for _ in range(count)]

    def is_ready(self) -> bool:
        return any(task.done() for task in self._warm_up_tasks)

    def submit(self, items: list[Any]) -> Future[ChunkResult]:
        try:
            return self._pool.submit(call_with_state, run_chunk, items)
        except BrokenExecutor as error:
            future: Future[ChunkResult] = Future()
            future.set_exception(error)
            return future

    def wait_for_result(self, future: Future[ChunkResult]) -> ChunkResult:
        try:
            return future.result()
        except BrokenExecutor as error:
            raise SlidewiseError(
                "a worker process died; if memory ran out, reduce --threads"
            ) from error

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)


@contextmanager
def _block_interrupts() -> Iterator[None]:
    """A process started in this block inherits the mask, so Ctrl-C cannot break its imports."""
    if not hasattr(signal, "pthread_sigmask"):  # Windows
        yield
        return
    previous_mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, previous_mask)


def _initialise_worker(create_state: Callable[[], object]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=_exit_with_parent, daemon=True).start()
    try:
        _state.set_result(create_state())
    except Exception as error:  # raised by each task, so that the parent can report it
        _state.set_exception(error)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
