"""`ranker serve` under load on loopback, beside the Python API on the same requests.

python -m benchmarks.system.server DATA [SECONDS] [CLIENTS] [MODEL]
"""

import asyncio
import json
import re
import sys
import time
from collections import Counter
from itertools import cycle
from pathlib import Path

import httpx
import numpy as np
import psutil

from benchmarks.timing import format_duration, get_program_path, print_table, start_server
from slidewise.ranker import Ranker, read_judgments

HOST = "127.0.0.1"
HEALTH = b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n"


def read_requests(data: Path) -> list[tuple[str, list[str]]]:
    directory = data / "relevance/test/trec-dl-2019"
    judgments = read_judgments(directory, run=directory / "candidates/test.trec.gz")
    return [
        (judgments.queries[query], [judgments.pages[name].text for name in names])
        for query, names in judgments.candidates.items()
    ]


def measure_python_rate(requests: list[tuple[str, list[str]]], seconds: float, model: str) -> float:
    ranker, count = Ranker.load(model), 0
    for request in requests:
        ranker.rank(*request)
    start, iterator = time.perf_counter(), cycle(requests)
    while time.perf_counter() - start < seconds:
        ranker.rank(*next(iterator))
        count += 1
    return count / (time.perf_counter() - start)


class LoadGenerator:
    """Clients on bare sockets: an HTTP library would take the CPU that is being measured."""

    def __init__(self, port: int, seconds: float) -> None:
        self.port, self.end = port, time.perf_counter() + seconds
        self.statuses: Counter[int] = Counter()

    async def run_client(self, messages: list[bytes], pause: float = 0) -> list[float]:
        reader, writer = await asyncio.open_connection(HOST, self.port)
        latencies, iterator = [], cycle(messages)
        while (sent := time.perf_counter()) < self.end:
            writer.write(next(iterator))
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(re.search(rb"content-length: (\d+)", head)[1]))
            latencies.append(time.perf_counter() - sent)
            self.statuses[int(head.split()[1])] += 1
            await asyncio.sleep(pause)
        writer.close()
        return latencies

    async def sample_memory(self, process: psutil.Process) -> list[float]:
        samples, processes = [], [process, *process.children()]
        while time.perf_counter() < self.end:
            await asyncio.sleep(0.5)
            samples.append(sum(member.memory_info().rss for member in processes) / 2**20)
        return samples

    async def run(self, messages: list[bytes], clients: int, process: psutil.Process) -> list:
        tasks = (self.run_client(messages[n:] + messages[:n]) for n in range(clients))
        return await asyncio.gather(
            self.sample_memory(process), self.run_client([HEALTH], 0.1), *tasks
        )


def encode_request(query: str, documents: list[str]) -> bytes:
    body = json.dumps({"model": "lite", "query": query, "documents": documents}).encode()
    return b"POST /v2/rerank HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n%b" % (
        len(body),
        body,
    )


def get_cpu_seconds(process: psutil.Process) -> float:
    return sum(sum(member.cpu_times()[:2]) for member in [process, *process.children()])


def main(data: Path, seconds: int = 60, clients: int = 16, model: str = "lite") -> None:
    requests = read_requests(data)
    messages = [encode_request(*request) for request in requests]
    before = measure_python_rate(requests, seconds / 15, model)
    with start_server([get_program_path("ranker"), "serve", "--model", model]) as (url, process_id):
        httpx.get(f"{url}/health", timeout=60, trust_env=False)
        process = psutil.Process(process_id)
        cpu = get_cpu_seconds(process)
        load, start = LoadGenerator(httpx.URL(url).port, seconds), time.perf_counter()
        memory, health, *each = asyncio.run(load.run(messages, clients, process))
        elapsed = min(time.perf_counter() - start, seconds + max(map(max, each)))
        cpu = get_cpu_seconds(process) - cpu
    direct = (before + measure_python_rate(requests, seconds / 15, model)) / 2
    latencies = np.concatenate(each)
    served = (load.statuses[200] - len(health)) / elapsed

    def format_percentiles(times: list[float]) -> str:
        return ", ".join(map(format_duration, np.percentile(times, [50, 99, 100])))

    quarters = ", ".join(f"{part.max():.0f}" for part in np.array_split(memory, 4))
    print_table(
        [f"{clients} clients, {seconds} s, 100 passages a request", "Result"],
        [
            ["`Ranker.rank`, requests/s", f"{direct:.0f}"],
            ["Server, requests/s", f"{served:.0f} ({served / direct:.0%})"],
            ["Cores that the server kept busy", f"{cpu / elapsed:.1f}"],
            ["Responses, by status", ", ".join(f"{s}: {n:,}" for s, n in load.statuses.items())],
            ["Rerank latency: median, 99th percentile, longest", format_percentiles(latencies)],
            ["Health latency: median, 99th percentile, longest", format_percentiles(health)],
            ["Resident MB of all its processes, in each quarter of the run", quarters],
        ],
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:4]), *sys.argv[4:])
