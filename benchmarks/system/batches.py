"""Batches on a real Dask cluster over loopback, and their memory as the input grows.

python -m benchmarks.system.batches DATA [agreement] [scaling] [memory]
"""

import argparse
import filecmp
import json
import os
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from distributed import Client

from benchmarks.system import workloads
from benchmarks.timing import (
    ONE_THREAD,
    format_duration,
    get_program_path,
    print_table,
    run_process,
)

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
UNITS = {"detect": "photos", "score": "pairs", "rerank": "queries"}
ITEMS_PER_MINUTE = {"detect": 7000, "score": 750_000, "rerank": 6000}  # items, on one thread


def build_command(name: str, data: Path, scratch: Path, count: int) -> list[str]:
    """A batch command, without --output, over a new input of `count` items."""
    path = scratch / f"{name}-{count}"
    if name == "detect":
        source = workloads.create_photos(data, path, count)
        return [get_program_path("detector"), name, str(source), "--format", "jsonl"]
    if name == "score":
        return [get_program_path("ranker"), name, str(workloads.create_pairs(data, path, count))]
    return [get_program_path("ranker"), name, str(workloads.create_collection(data, path, count))]


@contextmanager
def start_cluster(size: int) -> Iterator[tuple[str, list[subprocess.Popen[bytes]]]]:
    """A scheduler's address, and its one-thread workers. All run in another directory than ours."""
    with TemporaryDirectory() as directory, ExitStack() as stack:

        def start_dask(*arguments: str) -> subprocess.Popen[bytes]:
            process = subprocess.Popen(
                [get_program_path("dask"), *arguments, *LOOPBACK_OPTIONS],
                cwd=directory,
                env=os.environ | ONE_THREAD,
                stderr=subprocess.DEVNULL,
            )
            stack.enter_context(process)
            stack.callback(process.kill)
            return process

        scheduler_file = Path(directory, "scheduler.json")
        scheduler = start_dask("scheduler", "--port", "0", "--scheduler-file", str(scheduler_file))
        while not (scheduler_file.exists() and scheduler_file.read_text().endswith("}")):
            if scheduler.poll() is not None:
                raise RuntimeError("the scheduler did not start")
            time.sleep(0.1)
        address = json.loads(scheduler_file.read_text())["address"]
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", directory]
        workers = [start_dask("worker", address, *options) for _ in range(size)]
        with Client(address) as client:
            client.wait_for_workers(size, timeout=60)
        yield address, workers


def compare_files(first: Path, second: Path) -> str:
    return "identical" if filecmp.cmp(first, second, shallow=False) else "DIFFERENT"


def check_agreement(name: str, data: Path, scratch: Path, scale: float) -> Iterator[list[object]]:
    count = int(ITEMS_PER_MINUTE[name] * scale / 10)
    arguments = build_command(name, data, scratch, count)
    local, threaded, clustered, after_kill = (scratch / f"out{n}" for n in range(4))
    run_process([*arguments, "--output", local, "--threads", 1])
    run_process([*arguments, "--output", threaded, "--threads", 2])
    with start_cluster(2) as (address, workers):
        run_process([*arguments, "--output", clustered, "--cluster", address])
        with subprocess.Popen([*arguments, "--output", after_kill, "--cluster", address]) as batch:
            while count_written_bytes(scratch) < local.stat().st_size / 3:
                if batch.poll() is not None:
                    raise RuntimeError("the batch ended before a worker could be killed")
                time.sleep(0.01)
            workers[0].kill()
    outputs = (threaded, clustered, after_kill)
    yield [
        f"`{name}`, {count:,} {UNITS[name]}",
        *(compare_files(local, output) for output in outputs),
    ]


def count_written_bytes(directory: Path) -> int:
    """The bytes of the unfinished output so far."""
    return sum(path.stat().st_size for path in directory.glob(".*.part"))


def measure_scaling(name: str, data: Path, scratch: Path, scale: float) -> Iterator[list[object]]:
    count = int(ITEMS_PER_MINUTE[name] * scale)
    arguments, elapsed = build_command(name, data, scratch, count), []
    for size in (1, 2):
        with start_cluster(size) as (address, _):
            output = scratch / f"out{size}"
            elapsed.append(
                run_process([*arguments, "--output", output, "--cluster", address]).seconds
            )
    assert compare_files(scratch / "out1", scratch / "out2") == "identical"
    yield [
        f"`{name}`, {count:,} {UNITS[name]}",
        *map(format_duration, elapsed),
        f"{elapsed[0] / elapsed[1]:.2f}x",
    ]


def measure_memory(name: str, data: Path, scratch: Path, scale: float) -> Iterator[list[object]]:
    min_count = int({"detect": 1000, "score": 100_000, "rerank": 1000}[name] * scale)
    for count in (min_count, 10 * min_count):
        command = build_command(name, data, scratch, count)
        result = run_process([*command, "--output", scratch / "out"])
        yield [f"`{name}`, {count:,} {UNITS[name]}", f"{result.peak_mb:.0f} MB"]


CHECKS = {
    "agreement": (check_agreement, ["Two threads", "Two workers", "One of them killed"]),
    "scaling": (measure_scaling, ["One worker", "Two workers", "Gain"]),
    "memory": (measure_memory, ["Peak memory"]),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checks", nargs="*", default=list(CHECKS))
    parser.add_argument("--commands", nargs="+", choices=list(UNITS), default=list(UNITS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every input's size")
    options = parser.parse_args()

    def generate_rows(check: str) -> Iterator[list[object]]:
        for name in options.commands:
            with TemporaryDirectory() as scratch:
                yield from CHECKS[check][0](name, options.data, Path(scratch), options.scale)

    for check in options.checks:
        print_table(["Batch", *CHECKS[check][1]], generate_rows(check))


if __name__ == "__main__":
    main()
