"""Workers that are threads of this process, sharing one loaded model."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from .ordered_map import ChunkResult, run_chunk


class ThreadWorkers:
    chunk_size = 1

    def __init__(self, process_item: Callable[[Any], Any], count: int) -> None:
        self.worker_count = count
        self._process_item = process_item
        self._pool = ThreadPoolExecutor(count, thread_name_prefix="slidewise")

    def submit(self, items: list[Any]) -> Future[ChunkResult]:
        return self._pool.submit(run_chunk, self._process_item, items)

    def wait_for_result(self, future: Future[ChunkResult]) -> ChunkResult:
        return future.result()

    def close(self) -> None:
        self._pool.shutdown(cancel_futures=True)
