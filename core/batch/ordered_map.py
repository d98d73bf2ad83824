"""The loop that all workers share: keep a few tasks in flight, and yield results in order."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

_TASKS_PER_WORKER = 4  # enough that one slow task does not leave the other workers idle


@dataclass(frozen=True)
class ChunkResult:
    """One task's results, up to its first error if there was one."""

    results: list[Any]
    error: Exception | None
    seconds: float


class Workers(Protocol):
    worker_count: int
    chunk_size: int  # items in each task

    def submit(self, items: list[Any]) -> Any:
        """Start a task, and return a future that has `done()`."""

    def wait_for_result(self, future: Any) -> ChunkResult: ...


def run_chunk[Item](process_item: Callable[[Item], object], items: list[Item]) -> ChunkResult:
    results, failure, start = [], None, perf_counter()
    try:
        for item in items:
            results.append(process_item(item))
    except Exception as error:
        failure = error
    return ChunkResult(results, failure, perf_counter() - start)


def map_in_order[Item](workers: Workers, items: Iterable[Item]) -> Iterator[tuple[Item, Any]]:
    """Yield each item with its result. An error comes after the results that precede it.

    Finished results are yielded before another item is read, so a slow source adds no backlog.
    """
    pending: deque[tuple[list[Item], Any]] = deque()

    def collect_oldest_task() -> Iterator[tuple[Item, Any]]:
        chunk, future = pending.popleft()
        result = workers.wait_for_result(future)
        yield from zip(chunk, result.results, strict=False)
        if result.error:
            raise result.error

    source, read_error, exhausted = iter(items), None, False
    while not exhausted:
        chunk: list[Item] = []
        try:
            for _ in range(workers.chunk_size):
                chunk.append(next(source))
        except StopIteration:
            exhausted = True
        except Exception as error:
            exhausted, read_error = True, error
        if chunk:
            pending.append((chunk, workers.submit(chunk)))
        while pending and (
            len(pending) >= _TASKS_PER_WORKER * workers.worker_count or pending[0][1].done()
        ):
            yield from collect_oldest_task()
    while pending:
        yield from collect_oldest_task()
    if read_error:
        raise read_error
