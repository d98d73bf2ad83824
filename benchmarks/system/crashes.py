"""Kill training and batch runs with SIGKILL at random moments, inspect what remains, and resume.

python -m benchmarks.system.crashes DATA
"""

import argparse
import random
import subprocess
import sys
from collections import Counter
from pathlib import Path
from subprocess import DEVNULL
from tempfile import TemporaryDirectory

from benchmarks.system import workloads
from benchmarks.timing import get_program_path, print_table, run_process
from slidewise.core.storage.model_file import load_model


def build_commands(data: Path, scratch: Path) -> dict[str, list[object]]:
    """Commands that write into `scratch/out`, and each take a few seconds."""
    photos = workloads.create_photos(data, scratch / "photos", 300)
    training_photos = workloads.create_photos(data, scratch / "training_photos", 20)
    pairs = workloads.create_pairs(data, scratch / "pairs.csv", 40_000)
    judged = workloads.create_pairs(data, scratch / "judged.csv", 3000)
    collection = workloads.create_collection(data, scratch / "collection", 300)
    output_directory = scratch / "out"
    arguments_by_command = {
        "detector detect": [photos, "--format", "coco", "--draw", output_directory / "drawn"],
        "detector train": [
            training_photos,
            "--steps",
            40,
            "--batch-size",
            8,
            "--report",
            output_directory / "report.html",
        ],
        "ranker score": [pairs],
        "ranker rerank": [collection],
        "ranker train": [judged, "--steps", 3000, "--report", output_directory / "report.html"],
    }
    return {
        name: [
            get_program_path(name.split()[0]),
            name.split()[1],
            *arguments,
            "--output",
            output_directory / "result",
        ]
        for name, arguments in arguments_by_command.items()
    }


def read_visible_files(directory: Path) -> dict[Path, bytes]:
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in files if not path.name.startswith(".")}


def is_intact(path: Path, content: bytes, expected: dict[Path, bytes]) -> bool:
    if path.suffix == ".checkpoint":
        return bool(load_model(path, "checkpoint").arrays)
    if path.suffix == ".html":  # it states how long the run took
        return content.endswith(b"</html>\n")
    return path.suffix == ".journal" or content == expected.get(path)


def run_trials(
    arguments: list[object], output_directory: Path, kills: int, rng: random.Random
) -> Counter[str]:
    seconds = run_process(arguments).seconds
    expected, counts = read_visible_files(output_directory), Counter[str]()
    while counts["kills"] < kills:
        for path in read_visible_files(output_directory):
            path.unlink()
        with subprocess.Popen(list(map(str, arguments)), stdout=DEVNULL, stderr=DEVNULL) as process:
            try:
                process.wait(rng.uniform(0, seconds))
                continue  # it finished first
            except subprocess.TimeoutExpired:
                process.kill()
        remaining = read_visible_files(output_directory)
        counts["kills"] += 1
        counts["saved"] += any(path.suffix in (".journal", ".checkpoint") for path in remaining)
        counts["corrupt"] += sum(not is_intact(*file, expected) for file in remaining.items())
        run_process([*arguments, "--resume"])
        actual = read_visible_files(output_directory)
        mismatches = {path for path in actual if not is_intact(path, actual[path], expected)}
        mismatches |= actual.keys() ^ expected.keys()
        counts["resumed"] += not mismatches
        if mismatches:
            print(f"After resuming {arguments[:2]}, {min(mismatches)} differs", file=sys.stderr)
    for path in read_visible_files(output_directory):
        path.unlink()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--kills", type=int, default=4, help="for each of the five commands")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--only", default="", help="only the commands with this in their name")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    with TemporaryDirectory() as directory:
        scratch = Path(directory)
        counts_by_command = {
            name: run_trials(arguments, scratch / "out", options.kills, rng)
            for name, arguments in build_commands(options.data, scratch).items()
            if options.only in name
        }
    columns = {
        "kills": "Kills",
        "saved": "With a journal or checkpoint left",
        "corrupt": "Corrupt files",
        "resumed": "Resumed to the uninterrupted run's bytes",
    }
    rows = (
        [f"`{name}`", *(counts[key] for key in columns)]
        for name, counts in counts_by_command.items()
    )
    print_table(["Command", *columns.values()], rows)
    sys.exit(any(t["corrupt"] or t["resumed"] < t["kills"] for t in counts_by_command.values()))


if __name__ == "__main__":
    main()
