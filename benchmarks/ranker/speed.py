"""Pairs a second of lite and deep, beside the cross-encoders in the same 8-bit runtime.

Usage: python -m benchmarks.ranker.speed DATA [PART...]
The parts are passages, pairs, html, scaling and process; and with sentence-transformers
installed, pytorch.

Every system meets each query and its candidates once, as raw strings, tokenising included, on one
thread. The systems alternate by query, so that noise affects them equally.
"""

import os
import sys
import tarfile
import tempfile
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.timing import (
    ONE_THREAD,
    format_duration,
    get_program_path,
    measure_seconds,
    print_table,
    run_process,
)
from slidewise.ranker import Model, Page, Ranker, read_judgments
from slidewise.ranker.formats.judgments import Judgments
from slidewise.ranker.signals.encoders.download import find_checkpoint
from slidewise.ranker.signals.encoders.encoder import Encoder

type Request = tuple[str, list[str]]
type System = Callable[[str, list[str]], object]

PEERS = {"lite": "TinyBERT-L2", "deep": "MiniLM-L6"}
PARTS = ("passages", "pairs", "html", "scaling", "process")
QUERY = "climate change and energy prices"


def load_requests(directory: Path, split: str) -> list[Request]:
    data = read_judgments(directory, split, directory / f"candidates/{split}.trec.gz")
    assert isinstance(data, Judgments) and data.candidates
    texts = {name: f"{page.title} {page.text}".strip() for name, page in data.pages.items()}
    return [(data.queries[q], [texts[name] for name in ids]) for q, ids in data.candidates.items()]


def load_web_pages(data: Path) -> list[bytes]:
    with tarfile.open(data / "relevance/web-pages.tar.xz") as archive:
        files = [archive.extractfile(member) for member in archive if "htm" in member.name]
        return [file.read() for file in files if file]


def create_systems(model: str, with_pytorch: bool) -> dict[str, System]:
    name = dict(zip(PEERS, Model.load("deep").encoders, strict=True))[model]
    systems: dict[str, System] = {
        model: Ranker.load(model, threads=1).rank,
        f"{PEERS[model]}, ONNX Runtime at 8 bits": Encoder(find_checkpoint(name)).read,
    }
    if with_pytorch:
        import torch
        from sentence_transformers import CrossEncoder

        torch.set_num_threads(1)
        systems[f"{PEERS[model]}, PyTorch"] = CrossEncoder(name, device="cpu").rank
    return systems


def compare_systems(systems: Mapping[str, System], requests: Sequence[Request]) -> None:
    """The first request warms each system up, and is not counted."""
    seconds = np.sum(
        [[measure_seconds(partial(s, *each)) for s in systems.values()] for each in requests][1:], 0
    )
    pair_count = sum(len(texts) for _, texts in requests[1:])
    print_table(
        [f"TREC DL 2019, {len(requests) - 1} queries", "Pairs/s", "Time against the first row"],
        [
            [name, f"{pair_count / each:,.0f}", f"{each / seconds[0]:.1f}x"]
            for name, each in zip(systems, seconds, strict=True)
        ],
    )


def measure_unique_pairs(data: Path) -> None:
    source = read_judgments(data / "relevance/train/msmarco-dev", "train")
    assert isinstance(source, Judgments)
    labels = list(source.labels.items())[:3000]
    pairs = [(source.queries[q], source.pages[next(iter(ids))].text) for q, ids in labels]
    seconds = measure_seconds(partial(Ranker.load(threads=1).score, pairs))
    print_table(["No query repeats", "Pairs/s"], [["lite", f"{len(pairs) / seconds:,.0f}"]])


def measure_html(data: Path) -> None:
    pages, ranker = load_web_pages(data), Ranker.load(threads=1)
    seconds = measure_seconds(lambda: ranker.rank(QUERY, map(Page.from_html, pages)))
    print_table(["Raw HTML to scores", "Pages/s"], [["lite", f"{len(pages) / seconds:,.0f}"]])


def measure_scaling(passages: Sequence[Request]) -> None:
    """One page of English or Chinese at two sizes. Characters follow a Zipf distribution."""
    english = " ".join(text for _, texts in passages for text in texts).encode() * 3
    characters = [chr(0x4E00 + index) for index in range(3000)] + ["，"]
    weights = [1 / (index + 1) for index in range(3000)] + [0.8]
    rows = []
    for size in 300_000, 3_000_000:
        chinese = "".join(Random(0).choices(characters, weights, k=size // 3))
        cases = (QUERY, english[:size].decode(errors="ignore")), (chinese[:4], chinese)
        seconds = [measure_seconds(partial(Ranker.load().rank, q, [text])) for q, text in cases]
        rows.append([f"{size / 1e6:g} MB", *map(format_duration, seconds)])
    print_table(["One page", "English", "Chinese"], rows)


def measure_process() -> None:
    samples = Path(__file__).parents[2] / "data/samples/pages"
    with tempfile.TemporaryDirectory() as directory:
        # As after an install, byte code is cached.
        env = ONE_THREAD | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": directory}
        command = [get_program_path("ranker"), "rank", QUERY, samples]
        runs = [run_process(command, env=env) for _ in range(10)][1:]
    median = sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]
    print_table(
        ["Whole process", "Time", "Peak MB"],
        [["lite, the sample pages", format_duration(median.seconds), f"{median.peak_mb:.0f}"]],
    )


def main(data: Path, parts: Sequence[str]) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    passages = load_requests(data / "relevance/test/trec-dl-2019", "test")
    if "passages" in parts or "pytorch" in parts:
        compare_systems(create_systems("lite", "pytorch" in parts), passages)
        compare_systems(create_systems("deep", "pytorch" in parts), passages[:11])
    if "pairs" in parts:
        measure_unique_pairs(data)
    if "html" in parts:
        measure_html(data)
    if "scaling" in parts:
        measure_scaling(passages)
    if "process" in parts:
        measure_process()


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit(__doc__)
    main(Path(sys.argv[1]), sys.argv[2:] or PARTS)
