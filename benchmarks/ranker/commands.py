"""Time and peak memory of `ranker score` and `rerank`, and `evaluate` on saved runs.

python -m benchmarks.ranker.commands DATA [score] [rerank] [memory] [runs]
"""

import csv
import json
import random
import sys
import tempfile
from collections.abc import Iterator
from itertools import cycle, islice, starmap
from pathlib import Path

from benchmarks.timing import (
    format_duration,
    get_program_path,
    measure_seconds,
    print_table,
    run_process,
)
from slidewise.ranker import Ranker, read_judgments

SPLITS = {
    "trec-dl-2019": "test",
    "trec-dl-2020": "test",
    "scifact": "sample",
    "nfcorpus": "sample",
    "cranfield": "sample",
}


def generate_trec_pairs(
    data: Path, count: int, word_count: int | None = None
) -> Iterator[tuple[str, str]]:
    """TREC DL 2019's queries and candidates, repeated, each text cut to `word_count` words."""
    directory = data / "test/trec-dl-2019"
    judgments = read_judgments(directory, run=directory / "candidates/test.trec.gz")
    pairs = [
        (judgments.queries[query], " ".join(judgments.pages[name].text.split()[:word_count]))
        for query, names in judgments.candidates.items()
        for name in names
    ]
    return islice(cycle(pairs), count)


def write_pairs(path: Path, pairs: Iterator[tuple[str, str]]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "query", "text"])
        writer.writerows((number, *pair) for number, pair in enumerate(pairs))
    return path


def measure_score(data: Path, scratch: Path, count: int = 21_500) -> None:
    pairs = list(generate_trec_pairs(data, count))
    shuffled = random.Random(0).sample(pairs, count)
    distinct = [(f"{query} {row}", text) for row, (query, text) in enumerate(pairs[: count // 10])]
    ranker = Ranker.load(threads=1)
    seconds = measure_seconds(
        lambda: [ranker.score(pairs[start : start + 100]) for start in range(0, count, 100)]
    )

    def measure_row(name: str, rows: list[tuple[str, str]], threads: int = 1) -> list[object]:
        table = write_pairs(scratch / "pairs.csv", iter(rows))
        options = ["--threads", threads, "--output", scratch / "scored.csv"]
        result = run_process([get_program_path("ranker"), "score", table, *options])
        return [
            name,
            f"{len(rows):,}",
            format_duration(result.seconds),
            round(len(rows) / result.seconds),
        ]

    print_table(
        ["Work", "Pairs", "Time", "Pairs/s"],
        [
            [
                "`Ranker.score`, in memory",
                f"{count:,}",
                format_duration(seconds),
                round(count / seconds),
            ],
            measure_row("`ranker score --threads 1`, 100 rows a query", pairs),
            measure_row("The same, shuffled", shuffled),
            measure_row("The same, with another query on every row", distinct),
            measure_row("`ranker score --threads 2`, 100 rows a query", pairs * 5, threads=2),
        ],
    )


def measure_saved_runs(data: Path, scratch: Path) -> None:
    def measure_row(name: str, split: str) -> list[object]:
        directory = data / "test" / name
        values: list[object] = [name]
        for run in (f"candidates/{split}", "peers/tinybert-l2", "peers/minilm-l6"):
            options = ["--split", split, "--run", directory / f"{run}.trec.gz", "--format", "json"]
            result = run_process([get_program_path("ranker"), "evaluate", directory, *options])
            values.append(
                f"{json.loads(result.stdout)['systems'][0]['measures']['nDCG@10']['mean']:.4f}"
            )
        return values

    print_table(
        ["nDCG@10", "BM25", "TinyBERT-L2", "MiniLM-L6"], starmap(measure_row, SPLITS.items())
    )


def measure_rerank(data: Path, scratch: Path) -> None:
    directory = data / "test/scifact"
    run, output = ["--run", directory / "candidates/sample.trec.gz"], ["--output", scratch / "run"]
    commands = {
        "`rerank`, 80 queries, given a run": ["rerank", "--split", "sample", *run, *output],
        "`rerank`, 80 queries": ["rerank", "--split", "sample", *output],
    }
    runs = (
        (name, run_process([get_program_path("ranker"), *arguments, directory]))
        for name, arguments in commands.items()
    )
    print_table(
        ["SciFact", "Time", "Peak MB"],
        ([name, format_duration(result.seconds), round(result.peak_mb)] for name, result in runs),
    )


def measure_memory(data: Path, scratch: Path) -> None:
    def measure_row(count: int) -> list[object]:
        table = write_pairs(scratch / "pairs.csv", generate_trec_pairs(data, count, word_count=12))
        result = run_process(
            [get_program_path("ranker"), "score", table, "--output", scratch / "scored.csv"]
        )
        return [f"{count:,}", round(result.peak_mb)]

    print_table(["Pairs", "Peak MB"], map(measure_row, (100_000, 1_000_000)))


if __name__ == "__main__":
    sections = {
        "score": measure_score,
        "rerank": measure_rerank,
        "memory": measure_memory,
        "runs": measure_saved_runs,
    }
    for section in sys.argv[2:] or sections:
        with tempfile.TemporaryDirectory() as temporary_directory:
            sections[section](Path(sys.argv[1]) / "relevance", Path(temporary_directory))
