"""What the output rule costs in a directory of many small files.

python -m benchmarks.system.outputs [FILE_COUNT]
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.timing import format_duration, measure_seconds, print_table
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.output import whole_file

CONTENT = "0 0.5 0.5 0.1 0.3\n" * 5


def write_unrecorded(directory: Path, stems: list[str]) -> None:
    for stem in stems:
        with whole_file(directory / f"{stem}.txt", durable=False) as stream:
            stream.write(CONTENT)


def write_recorded(directory: Path, stems: list[str]) -> list[float]:
    """The seconds taken to check, to write, and to finish."""
    start = perf_counter()
    with Outputs() as outputs:
        claimed = outputs.claim_directory(directory, r"(.+)\.txt", stems)
        checked = perf_counter()
        for stem in stems:
            with claimed.open(f"{stem}.txt") as stream:
                stream.write(CONTENT)
        written = perf_counter()
    return [checked - start, written - checked, perf_counter() - written]


def claim_one_file(path: Path) -> None:
    with Outputs() as outputs:
        outputs.claim_file(path)


def generate_rows(scratch: Path, file_count: int) -> Iterator[list[str]]:
    stems = [f"{index:06}" for index in range(file_count)]
    seconds = measure_seconds(lambda: write_unrecorded(scratch / "plain", stems))
    yield ["Without the rule", "", format_duration(seconds), ""]
    for name in ("First run", "Rerun"):
        yield [name, *map(format_duration, write_recorded(scratch / "recorded", stems))]
    seconds = measure_seconds(lambda: claim_one_file(scratch / "recorded/results.csv"))
    yield ["One more file beside them", format_duration(seconds), "", ""]


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100_000
    with TemporaryDirectory() as name:
        header = [f"{count:,} files", "Check", "Write", "Finish"]
        print_table(header, generate_rows(Path(name), count))
