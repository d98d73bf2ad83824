import copy
import itertools
import os
import pkgutil
import signal
import socket
import threading
import time
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from slidewise.core.batch import Execution, cluster, map_job, run, run_batch
from slidewise.core.batch.ordered_map import map_in_order, run_chunk
from slidewise.core.errors import InputError, SlidewiseError
from slidewise.core.storage.output import whole_file

STARTS, PROCESSED = [], []


@dataclass(frozen=True)
class PowerJob:
    exponent: int = 2

    def start(self):
        STARTS.append(self)
        if self.exponent < 0:
            raise InputError("no such model")
        return self.process_item

    def process_item(self, number):
        if number < 0:
            raise InputError("negative")
        PROCESSED.append(number)
        return number**self.exponent


@pytest.fixture(autouse=True)
def reset_records():
    STARTS.clear()
    PROCESSED.clear()


@pytest.fixture(autouse=True)
def mock_core_count(monkeypatch):
    monkeypatch.setattr("slidewise.core.threads.count_usable_cores", lambda: 4)


@pytest.fixture(params=["one thread", "three threads", "cluster"])
def execution(request):
    if request.param == "cluster":
        return Execution(cluster=request.getfixturevalue("cluster_address"))
    return Execution(threads=1 if request.param == "one thread" else 3)


def write_batch(
    path, numbers, *, job=None, stop_after=None, resume=False, overwrite=False, **options
):
    with (
        run_batch(
            job or PowerJob(),
            numbers,
            Execution(1, resume=resume, overwrite=overwrite),
            output=path,
            **options,
        ) as r,
        whole_file(path) as stream,
    ):
        for count, (_, result) in enumerate(r, 1):
            stream.write(f"{result}\n")
            if count == stop_after:
                raise KeyboardInterrupt
    return [int(line) for line in path.read_text().split()]


def interrupt_batch(path, numbers, after, **options):
    with pytest.raises(KeyboardInterrupt) as raised:
        write_batch(path, numbers, stop_after=after, **options)
    PROCESSED.clear()
    return raised.value


def test_results_keep_the_order_and_the_model_loads_once(execution):
    assert list(map_job(PowerJob(), range(300), execution)) == [(n, n * n) for n in range(300)]
    assert len(STARTS) == 1


def test_read_ahead_of_an_infinite_input_is_bounded(execution):
    numbers = itertools.count()
    results = map_job(PowerJob(), numbers, execution)
    assert [result for _, result in itertools.islice(results, 4)] == [0, 1, 4, 9]
    results.close()
    assert next(numbers) < 100


@pytest.mark.parametrize("error_source", ["in the work", "in the input"])
def test_an_error_comes_after_the_results_before_it(execution, error_source):
    def generate_numbers():
        yield from range(40)
        if error_source == "in the input":
            raise InputError("negative")
        yield from (-1, 41)

    actual = []
    with pytest.raises(InputError, match="negative"):
        actual.extend(item for item, _ in map_job(PowerJob(), generate_numbers(), execution))
    assert actual == list(range(40))


def test_a_model_load_error_is_reported(execution):
    with pytest.raises(InputError, match="no such model"):
        list(map_job(PowerJob(-1), range(3), execution))


def test_a_slow_item_does_not_block_later_items():
    later_finished = threading.Event()

    class BlockingJob:
        def start(self):
            return lambda n: (
                later_finished.wait(30) if n == 0 else (n == 3 and later_finished.set())
            )

    results = list(map_job(BlockingJob(), range(5), Execution(threads=2)))
    assert results[0] == (0, True)
    assert [item for item, _ in results] == list(range(5))


def test_a_long_batch_moves_to_processes_and_reports_one_that_dies(monkeypatch):
    def generate_delayed_items():
        for number in itertools.count():
            time.sleep(0.002)
            yield f"{number}, __import__('os').getpid()"

    monkeypatch.setattr(run, "_PROCESS_DELAY_SECONDS", 0)
    # Another process cannot import this file, so the job is made of the standard library.
    job = SimpleNamespace(start=partial(copy.copy, eval))
    results = map_job(job, generate_delayed_items(), Execution(2, processes=True))
    remote_count = 0
    with pytest.raises(SlidewiseError, match="worker process died"):
        for index, (_, (number, process)) in enumerate(results):
            assert number == index
            remote_count += process != os.getpid()
            if remote_count == 20:
                os.kill(process, signal.SIGKILL)


def test_unreachable_scheduler_is_named(monkeypatch):
    monkeypatch.setattr(cluster, "CONNECT_TIMEOUT_SECONDS", 0.1)
    with socket.socket() as unused_socket:
        unused_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}"
        with pytest.raises(SlidewiseError, match=f"no Dask scheduler answers at {address}"):
            list(map_job(PowerJob(), [1], Execution(cluster=address)))


def test_resume_processes_only_the_remaining_items(tmp_path):
    path = tmp_path / "out"
    assert "--resume" in interrupt_batch(path, range(10), after=4).__notes__[0]
    assert os.listdir(tmp_path) == ["out.journal"]
    interrupt_batch(path, range(10), after=2, resume=True)
    interrupt_batch(path, range(10), after=7, resume=True)
    assert write_batch(path, range(10), resume=True) == [n * n for n in range(10)]
    assert PROCESSED == [7, 8, 9]
    assert os.listdir(tmp_path) == ["out"]


@given(st.integers(0, 500), st.binary(max_size=8))
def test_a_journal_truncated_anywhere_resumes_exactly(tmp_path, size, garbage):
    path, journal = tmp_path / "out", tmp_path / "out.journal"
    interrupt_batch(path, range(12), after=10)
    content = journal.read_bytes()
    journal.write_bytes(content[:size] + garbage * (size > content.index(b"\n")))
    assert write_batch(path, range(12), resume=True) == [n * n for n in range(12)]


def test_a_changed_input_is_processed_again(tmp_path):
    interrupt_batch(tmp_path / "out", [1, 2, 3, 4, 5], after=4)
    assert write_batch(tmp_path / "out", [1, 2, 9, 4], resume=True) == [1, 4, 81, 16]
    assert PROCESSED == [9, 4]


def test_other_settings_or_another_model_cannot_be_resumed(tmp_path):
    path, model = tmp_path / "out", tmp_path / "model"
    model.write_text("first")
    interrupt_batch(path, range(5), after=2, depends_on=[model])
    with pytest.raises(InputError, match="another model or other options"):
        write_batch(path, range(5), job=PowerJob(3), resume=True, depends_on=[model])
    model.write_text("the second")
    with pytest.raises(InputError, match="another model or other options"):
        write_batch(path, range(5), resume=True, depends_on=[model])
    assert write_batch(path, range(3), job=PowerJob(3), overwrite=True) == [0, 1, 8]


def test_resuming_needs_an_output_but_no_earlier_run(tmp_path):
    assert write_batch(tmp_path / "out", [3], resume=True) == [9]
    batch = run_batch(PowerJob(), [3], Execution(resume=True), output=None)
    with pytest.raises(InputError, match="needs --output"):
        batch.__enter__()


def test_a_users_file_is_not_mistaken_for_a_journal(tmp_path):
    (tmp_path / "out.journal").write_text("Dear diary\n")
    with pytest.raises(InputError, match="not a Slidewise journal"):
        write_batch(tmp_path / "out", [1])
    assert (tmp_path / "out.journal").read_text() == "Dear diary\n"


def test_finished_results_are_yielded_before_more_items_are_read():
    class ImmediateWorkers:
        worker_count, chunk_size = 8, 1

        def submit(self, items):
            future = Future()
            future.set_result(run_chunk(abs, items))
            return future

        def wait_for_result(self, future):
            return future.result()

    numbers = itertools.count()
    assert next(map_in_order(ImmediateWorkers(), numbers)) == (0, 0)
    assert next(numbers) == 1


def test_a_worker_without_slidewise_is_named_before_any_work(cluster_address, monkeypatch):
    monkeypatch.setattr(cluster, "_read_version", partial(pkgutil.resolve_name, "absent:VERSION"))
    with pytest.raises(SlidewiseError, match=r"worker tcp://.* needs Slidewise.*No module named"):
        list(map_job(PowerJob(), [1], Execution(cluster=cluster_address)))
    assert STARTS == []


def test_a_rerun_without_resume_keeps_the_journal(tmp_path):
    interrupt_batch(tmp_path / "out", range(5), after=3)
    with pytest.raises(InputError, match=r"--resume.*--overwrite"):
        write_batch(tmp_path / "out", range(5))
    write_batch(tmp_path / "out", range(5), resume=True)
    assert PROCESSED == [3, 4]


def test_a_mistyped_source_keeps_the_journal(tmp_path):
    interrupt_batch(tmp_path / "out", range(5), after=3)
    with pytest.raises(InputError, match="negative"):
        write_batch(tmp_path / "out", [9, -1], resume=True)
    write_batch(tmp_path / "out", [0, 7], resume=True, is_failure=lambda result: result == 49)
    PROCESSED.clear()
    assert write_batch(tmp_path / "out", range(5), resume=True) == [0, 1, 4, 9, 16]
    assert PROCESSED == [3, 4]


def test_a_result_whose_files_are_gone_is_processed_again(tmp_path):
    interrupt_batch(tmp_path / "out", range(4), after=3)
    write_batch(tmp_path / "out", range(4), resume=True, is_reusable=lambda item, _: item != 2)
    assert PROCESSED == [2, 3]


def test_a_concurrent_run_is_refused(tmp_path):
    with run_batch(PowerJob(), range(3), Execution(1), output=tmp_path / "out") as results:
        next(results)
        with pytest.raises(InputError, match="another run"):
            write_batch(tmp_path / "out", range(3), resume=True, overwrite=True)
        assert (tmp_path / "out.journal").exists()
