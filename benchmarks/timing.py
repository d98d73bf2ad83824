"""Timing, memory and tables, for all the benchmarks."""

import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # for peers that run in ONNX Runtime

ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}

# A child's peak memory starts from its parent's, so a small interpreter launches it.
_LAUNCHER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
with open(sys.argv[1], "w") as report:
    print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss,
          os.waitstatus_to_exitcode(status), file=report)
"""


@dataclass(frozen=True)
class ProcessResult:
    """A whole process, measured."""

    seconds: float
    cpu_seconds: float
    peak_mb: float  # resident
    code: int
    stdout: str
    stderr: str


def measure_seconds(call: Callable[[], object]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def measure_side_by_side(
    calls: Mapping[str, Callable[[], object]], repeats: int = 5, warm_up: int = 1
) -> dict[str, float]:
    """Each call's median seconds. The calls are interleaved, so noise affects them equally."""
    times: dict[str, list[float]] = {name: [] for name in calls}
    for _ in range(warm_up + repeats):
        for name, call in calls.items():
            times[name].append(measure_seconds(call))
    return {name: statistics.median(samples[warm_up:]) for name, samples in times.items()}


def measure_median_seconds(call: Callable[[], object], repeats: int = 5, warm_up: int = 1) -> float:
    return measure_side_by_side({"": call}, repeats, warm_up)[""]


def get_program_path(name: str) -> str:
    """The path of `detector`, `ranker` or `dask` in the running Python's environment."""
    return str(Path(sys.executable).with_name(name))


def run_process(
    command: Sequence[object], *, env: Mapping[str, str] | None = None, check: bool = True
) -> ProcessResult:
    """Run a command to its end. `env` is added to this process's environment."""
    arguments = [str(argument) for argument in command]
    with tempfile.NamedTemporaryFile("r") as report:
        completed = subprocess.run(
            [sys.executable, "-S", "-c", _LAUNCHER, report.name, *arguments],
            env={**os.environ, **(env or {})},
            capture_output=True,
            text=True,
            errors="replace",
            check=True,
        )
        wall, cpu, peak, code = report.read().split()
    if check and int(code):
        raise RuntimeError(f"{' '.join(arguments)} ended with {code}:\n{completed.stderr}")
    peak_mb = int(peak) / (2**20 if sys.platform == "darwin" else 2**10)
    return ProcessResult(
        float(wall), float(cpu), peak_mb, int(code), completed.stdout, completed.stderr
    )


@contextmanager
def start_server(
    command: Sequence[object], api_key: str = "", **options: Any
) -> Iterator[tuple[str, int]]:
    """Run a `serve` command on a free loopback port. Yields its URL and process id."""
    arguments = [*map(str, command), "--host", "127.0.0.1", "--port", "0"]
    options["env"] = {**options.get("env", os.environ), "SLIDEWISE_API_KEY": api_key}
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, **options) as server:
        try:
            line = ""
            for line in server.stderr:
                if url := re.search(r"http://127\.0\.0\.1:\d+", line):
                    yield url[0], server.pid
                    return
            raise RuntimeError(f"{' '.join(arguments)} did not start: {line}")
        finally:
            server.terminate()


def format_duration(seconds: float) -> str:
    """Seconds to three significant figures, in ms or s."""
    if seconds < 0.9995:
        return f"{seconds * 1000:.3g} ms"
    return f"{seconds:.3g} s" if seconds < 999 else f"{seconds:.0f} s"


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Print a Markdown table, each row as soon as it is known. Floats get three decimals."""
    print("| " + " | ".join(header) + " |\n|" + "---|" * len(header))
    for row in rows:
        cells = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in row)
        print("| " + " | ".join(cells) + " |", flush=True)
    print()
