"""This checkout's speed beside an earlier release's, both with that release's models.

python -m benchmarks.system.release DATA CHECKOUT [--only PATTERN] [--repeats N]

CHECKOUT has the release, installed in its `.venv`. The inputs are those of `everything` at ten
times the base size. Each figure is the best of several processes, which the two run in turns.
"""

import argparse
import re
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.system.everything import Inputs
from benchmarks.timing import format_duration, print_table, run_process

# {0} is the directory of inputs, {1} the detector's model file, and {2} lite's.
COMMANDS = [
    "detector detect {0}/photos/images/000001.jpg --model {1}",
    "detector detect {0}/photos --format jsonl --model {1}",
    "detector detect {0}/large.jpg --model {1}",
    "detector detect {0}/video.mp4 --format csv --model {1}",
    "ranker rank 'private data' {0}/pages/0.html --model {2}",
    "ranker rank 'private data' {0}/pages --model {2}",
    "ranker score {0}/pairs.csv --model {2}",
    "ranker rerank {0}/collection --model {2}",
]
CALLS = [
    "Detector.detect",
    "Page.from_html",
    "Ranker.rank",
    "Ranker.rank, prepared",
    "Ranker.score, no query twice",
    "Index, Index.search",
]


def measure_case(case: str, python: Path, arguments: list[Path]) -> float:
    directory, detector_model, ranker_model = arguments
    if case in CALLS:
        models = ["--detector-model", detector_model, "--ranker-model", ranker_model]
        module = "benchmarks.system.everything"
        return float(run_process([python, "-m", module, directory, "--call", case, *models]).stdout)
    name, *words = shlex.split(case.format(*(shlex.quote(str(each)) for each in arguments)))
    return run_process([python.with_name(name), *words]).seconds


def generate_rows(
    pythons: list[Path], arguments: list[Path], only: str, repeats: int
) -> Iterator[list[str]]:
    for case in filter(re.compile(only).search, COMMANDS + CALLS):
        times = [[measure_case(case, each, arguments) for each in pythons] for _ in range(repeats)]
        release, current = map(min, zip(*times, strict=True))
        label = re.sub(r"\{0\}/| --model .*", "", case)
        yield [f"`{label}`", *map(format_duration, (release, current)), f"{current / release:.2f}x"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    pythons = [options.checkout / ".venv/bin/python", Path(sys.executable)]
    models = ["detector/models/pedestrian.safetensors", "ranker/models/lite.safetensors"]
    with TemporaryDirectory() as scratch:
        inputs = Inputs(Path(scratch, "10"))
        inputs.create_files(options.data)
        arguments = [inputs.directory, *(options.checkout / name for name in models)]
        rows = generate_rows(pythons, arguments, options.only, options.repeats)
        print_table(["Command or call", "The release", "This checkout", "Ratio"], rows)


if __name__ == "__main__":
    main()
