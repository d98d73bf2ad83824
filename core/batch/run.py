"""Running a job over a stream of items."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import chain
from pathlib import Path
from time import monotonic
from typing import Any

from ..errors import InputError
from ..storage.locks import lock_output
from ..storage.output import StrPath, get_hidden_name, is_stream
from ..threads import resolve_thread_count
from .job import Execution, Job
from .journal import Journal, file_stamp, get_journal_path
from .ordered_map import map_in_order

DEFAULT_MAX_PROCESSES = 8  # about as many as one reader and writer can keep busy

_PROCESS_DELAY_SECONDS = 0.7  # starting processes would only slow a shorter batch


def map_job[Item, Result](
    job: Job[Item, Result],
    items: Iterable[Item],
    execution: Execution | None = None,
    *,
    is_long: bool = False,
) -> Generator[tuple[Item, Result]]:
    """Yield each item with its result, in order, reading only a few items ahead.

    `is_long` says that the batch will take over a second, so that any processes start at once.
    """
    execution = execution or Execution()
    if execution.cluster:
        from .cluster import ClusterWorkers

        with closing(ClusterWorkers(job, execution.cluster)) as cluster:
            yield from map_in_order(cluster, items)
        return
    process_item = job.start()
    count = resolve_thread_count(execution.threads)
    if count == 1:
        yield from ((item, process_item(item)) for item in items)
    elif execution.processes:
        count = count if execution.threads else min(count, DEFAULT_MAX_PROCESSES)
        delay = 0 if is_long else _PROCESS_DELAY_SECONDS
        yield from _map_on_processes(job, process_item, iter(items), count, delay)
    else:
        from .threads import ThreadWorkers

        with closing(ThreadWorkers(process_item, count)) as workers:
            yield from map_in_order(workers, items)


def _map_on_processes[Item, Result](
    job: Job[Item, Result],
    process_item: Callable[[Item], Result],
    items: Iterator[Item],
    count: int,
    delay_seconds: float,
) -> Iterator[tuple[Item, Result]]:
    """Work in this process until the batch has proved long and a worker process has loaded."""
    deadline = monotonic() + delay_seconds
    for item in items:
        yield item, process_item(item)
        if monotonic() > deadline:
            break
    else:
        return
    from .processes import ProcessWorkers

    with closing(ProcessWorkers(job, count)) as workers:
        for item in items:
            yield item, process_item(item)
            if workers.is_ready():
                break
        yield from map_in_order(workers, items)


@contextmanager
def run_batch[Item, Result](
    job: Job[Item, Result],
    items: Iterable[Item],
    execution: Execution,
    *,
    output: StrPath | None,
    key: Callable[[Item], str | bytes] = repr,
    encode: Callable[[Result], Any] = lambda result: result,
    decode: Callable[[Any], Result] = lambda value: value,
    depends_on: Iterable[StrPath | None] = (),
    is_reusable: Callable[[Item, Result], bool] = lambda item, result: True,
    is_failure: Callable[[Result], bool] = lambda result: False,
) -> Iterator[Iterator[tuple[Item, Result]]]:
    """`map_job`, with each result also kept in OUTPUT.journal until the block ends successfully.

    Write the whole output inside the block. A resumed run yields every item again, with results
    from the journal up to the first that it lacks, so the writer needs no knowledge of resuming.

    `key` must change when an item's content does. `encode` and `decode` convert a result to JSON
    values and back. `depends_on` names files, such as the model, that must not change in between.
    `is_reusable` says whether the files written with a journalled result still exist.
    `is_failure` identifies the result of a skipped item, such as a mistyped path: after one, a
    journal that holds unused results is kept.
    """
    if output is None or is_stream(output):
        if execution.resume:
            raise InputError("--resume needs --output, naming the file of the interrupted run")
        with closing(map_job(job, items, execution)) as results:
            yield results
        return

    reused_count, has_failure = 0, False

    def generate_results() -> Generator[tuple[Item, Result]]:
        nonlocal reused_count, has_failure
        remaining = iter(items)
        for first in remaining:
            recorded = journal.find_result(key(first))
            if recorded and is_reusable(first, result := decode(recorded[0])):
                reused_count += 1
                yield first, result
                continue
            with closing(map_job(job, chain([first], remaining), execution)) as results:
                for item, result in results:
                    has_failure = has_failure or is_failure(result)
                    journal.append_result(key(item), encode(result))
                    yield item, result

    settings = [repr(job), *(file_stamp(path) for path in depends_on if path is not None)]
    path = get_journal_path(output)
    path.parent.mkdir(parents=True, exist_ok=True)
    with lock_output(Path(output), path.with_name(f"{get_hidden_name(path.name)}.run")):
        journal = Journal(output, settings, execution)
        try:
            with closing(generate_results()) as results:
                yield results
        except BaseException as error:
            journal.close(keep=True)
            if journal.record_count:
                error.add_note(f"Finished work is kept in {path.name}: add --resume to continue.")
            raise
        journal.close(keep=has_failure and reused_count < journal.previous_count)
