"""Count the correct verdicts of `ranker train` and `detector train` on staged runs.

python -m benchmarks.core.train_commands DATA ranker|detector [SEED] [PART_OF_A_NAME]
"""

import csv
import gzip
import json
import re
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from benchmarks.timing import get_program_path, print_table, run_process
from slidewise.core.arrays import Array
from slidewise.core.diagnosis import Trouble

type StagedRuns = dict[Trouble, list[tuple[str, str]]]  # each run's name and arguments

PAGES_PER_QUERY = 10


class Files:
    """Writes each run's input under a temporary directory."""

    def __init__(self, data: Path, directory: Path, seed: int) -> None:
        self.data, self.directory, self.rng = data, directory, np.random.default_rng(seed)

    def create_path(self, suffix: str = "") -> Path:
        return self.directory / f"{len(list(self.directory.iterdir()))}{suffix}"

    def write_features(
        self,
        query_count: int,
        feature_count: int,
        function: Callable[[Array], Array],
        shift: int = 0,
    ) -> Path:
        """LETOR rows. A page is relevant if `function` of its features, plus noise, is positive."""
        x = self.rng.normal(size=(query_count * PAGES_PER_QUERY, feature_count))
        grades = function(x) + self.rng.normal(0, 0.2, len(x)) > 0
        lines = (
            f"{grade:d} qid:{index // PAGES_PER_QUERY} "
            + " ".join(f"{column}:{value + shift:.3f}" for column, value in enumerate(row, 1))
            for index, (grade, row) in enumerate(zip(grades, x, strict=True))
        )
        (path := self.create_path(".txt")).write_text("\n".join(lines))
        return path

    def write_shuffled_pairs(self, source: Path) -> Path:
        with gzip.open(source, "rt", newline="") as stream:
            header, *rows = csv.reader(stream)
        labels = self.rng.permutation([row[-1] for row in rows])
        with (path := self.create_path(".csv")).open("w", newline="") as stream:
            shuffled = ([*row[:-1], label] for row, label in zip(rows, labels, strict=True))
            csv.writer(stream).writerows([header, *shuffled])
        return path

    def write_images(self, name: str, count: int, *, random_boxes: bool = False) -> Path:
        """A sample of a COCO directory. `random_boxes` puts one small box anywhere in each."""
        source = self.data / name
        document = json.loads((source / "annotations.json").read_text())
        images = self.rng.permutation(document["images"])[:count].tolist()
        image_ids = {image["id"] for image in images}
        boxes = [box for box in document["annotations"] if box["image_id"] in image_ids]
        if random_boxes:
            for image, box in zip(images, boxes := boxes[: len(images)], strict=True):
                size = np.array([image["width"], image["height"]]) * self.rng.uniform(0.25, 0.4)
                corner = self.rng.random(2) * ([image["width"], image["height"]] - size)
                box.update(image_id=image["id"], bbox=[*corner, *size])
        (directory := self.create_path()).mkdir()
        (directory / "images").symlink_to((source / "images").resolve())
        document |= {"images": images, "annotations": boxes}
        (directory / "annotations.json").write_text(json.dumps(document))
        return directory

    def write_sequence(self, name: str, count: int) -> Path:
        """Photos as the frames of a MOT sequence, whose last fifth is solarised and inverted."""
        source = self.write_images(name, count)
        document = json.loads((source / "annotations.json").read_text())
        (directory := self.create_path()).mkdir()
        for child in ("img1", "gt"):
            (directory / child).mkdir()
        numbers = {}
        for number, image in enumerate(document["images"], 1):
            frame, numbers[image["id"]] = Image.open(source / image["file_name"]), number
            if number > 0.8 * count:
                frame = ImageOps.invert(ImageOps.solarize(frame.convert("RGB"), 64))
                frame = frame.point(lambda value: value // 16)
            frame.convert("RGB").save(directory / "img1" / f"{number:06d}.jpg")
        rows = (
            [numbers[box["image_id"]], index, *box["bbox"], 1, 1, 1]
            for index, box in enumerate(document["annotations"], 1)
        )
        with (directory / "gt" / "gt.txt").open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
        return directory


def list_ranker_runs(files: Files) -> StagedRuns:
    def compute_plane(x: Array) -> Array:
        return np.asarray(x[:, 0] + x[:, 1] - 0.5)

    def compute_product(x: Array) -> Array:
        return np.asarray(x[:, 0] * x[:, 1] - 0.2)

    write, relevance = files.write_features, files.data / "relevance"
    letor, web = relevance / "mq2008/S1.txt.gz", relevance / "stanford-web/train.csv.gz"
    plane, product = write(300, 5, compute_plane), write(300, 5, compute_product)
    reversed_plane = write(60, 5, lambda x: -compute_plane(x))
    return {
        Trouble.HEALTHY: [
            ("MQ2008", f"{letor}"),
            ("stanford-web", f"{web}"),
            ("TREC QA", f"{relevance}/train/trecqa"),
            ("plane", f"{plane}"),
            ("product, 32 units", f"{product} --hidden 32"),
        ],
        Trouble.MODEL_BIAS: [
            ("product, logistic", f"{product}"),
            ("product, one unit", f"{product} --hidden 1"),
            ("ring, logistic", f"{write(150, 3, lambda x: 1 - np.hypot(x[:, 0], x[:, 1]))}"),
        ],
        Trouble.POOR_OPTIMISATION: [
            ("MQ2008, rate 0.000001", f"{letor} --learning-rate 1e-6"),
            ("plane, 3 steps", f"{plane} --steps 3"),
            ("product, rate 30", f"{product} --hidden 32 --learning-rate 30 --weight-decay 0"),
            ("stanford-web from scratch, 2 steps", f"{web} --from scratch --steps 2"),
        ],
        Trouble.OVERFITTING: [
            ("400 features, 110 queries", f"{write(110, 400, compute_plane)} --hidden 64"),
        ],
        Trouble.NO_SIGNAL: [
            ("stanford-web, shuffled", f"{files.write_shuffled_pairs(web)}"),
            ("noise", f"{write(200, 10, lambda x: 0 * x[:, 0])}"),
        ],
        Trouble.MISMATCH: [
            ("plane, other features", f"{plane} --validation {write(60, 5, compute_plane, 3)}"),
            ("plane, reversed labels", f"{plane} --validation {reversed_plane}"),
        ],
        Trouble.UNDECIDED: [
            ("plane, 10 queries", f"{write(10, 5, compute_plane)}"),
            ("the sample pairs", "data/samples/pairs.csv"),
        ],
    }


def list_detector_runs(files: Files) -> StagedRuns:
    write, new_class = files.write_images, "--class-name raccoon"
    raccoons = f"{files.data}/raccoons/train {new_class}"
    people = write("people/train/street-fashion", 120)
    return {
        Trouble.HEALTHY: [
            ("raccoons", f"{raccoons} --steps 200"),
            ("people, fine-tuned", f"{people} --steps 100"),
        ],
        Trouble.MODEL_BIAS: [
            ("people, linear", f"{write('people/train/voc', 400)} --arch linear --steps 200"),
        ],
        Trouble.POOR_OPTIMISATION: [
            ("raccoons, rate 1e-8", f"{raccoons} --steps 40 --learning-rate 1e-8"),
            ("raccoons, rate 0.004", f"{raccoons} --steps 40 --learning-rate 0.004"),
            ("raccoons, 10 steps", f"{raccoons} --steps 10"),
        ],
        Trouble.NO_SIGNAL: [
            (
                "random boxes",
                f"{write('raccoons/train', 160, random_boxes=True)} {new_class} --steps 100",
            ),
        ],
        Trouble.MISMATCH: [
            (
                "people, altered last frames",
                f"{files.write_sequence('people/train/street-fashion', 120)} --steps 40",
            ),
        ],
        Trouble.UNDECIDED: [
            ("people, 8 photos", f"{write('people/train/street-fashion', 8)} --steps 20"),
        ],
    }


def main(data: str, program: str, seed: str = "0", name_part: str = "") -> None:
    rows = []
    with tempfile.TemporaryDirectory() as directory:
        files = Files(Path(data), Path(directory), int(seed))
        runs = list_ranker_runs(files) if program == "ranker" else list_detector_runs(files)
        command = [get_program_path(program), "train", "--seed", seed, "--output"]
        for expected, staged in runs.items():
            for name, arguments in (run for run in staged if re.search(name_part, run[0])):
                output = files.create_path(".safetensors")
                text = run_process([*command, output, *arguments.split()]).stdout
                verdict = text[text.index("Verdict: ") :]
                actual = verdict.removeprefix("Verdict: ").partition(".")[0]
                rows.append((expected, name, "" if actual == expected else actual))
                print(f"{name}, staged as {expected}. {verdict}", file=sys.stderr)
    print_table(["Staged as", "Run", "Verdict, if wrong"], rows)
    print(f"Correct: {sum(not row[2] for row in rows)} of {len(rows)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
