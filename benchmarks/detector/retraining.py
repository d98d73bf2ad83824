"""What `detector train` does for a camera, a new class, false positives and each architecture."""

import argparse
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import format_duration, get_program_path, print_table, run_process
from slidewise.detector import Detector
from slidewise.detector.inputs.video import read_frames


def train_detector(work: Path, *arguments: object) -> tuple[Detector, str]:
    """The trained detector, and the heading of its column."""
    output = work / "model.safetensors"
    result = run_process([get_program_path("detector"), "train", *arguments, "--output", output])
    return Detector.load(output), f"After {format_duration(result.seconds)} of training"


def extract_frames(sequence: Path, target: Path, part: slice) -> Path:
    """A part of a tracking sequence in the MOT layout."""
    indices = range(10**6)[part]
    (target / "img1").mkdir(parents=True)
    (target / "gt").mkdir()
    for frame in read_frames(sequence / "video.mp4"):
        if frame.number in indices:
            path = target / "img1" / f"{frame.number + 1:06d}.png"
            Image.fromarray(frame.to_image().pixels).save(path, compress_level=1)
    rows = (sequence / "gt.txt").read_text().splitlines(keepends=True)
    (target / "gt" / "gt.txt").write_text(
        "".join(r for r in rows if int(r.split(",")[0]) - 1 in indices)
    )
    return target


def copy_frames(source: Path, target: Path, part: slice) -> Path:
    document = json.loads((source / "annotations.json").read_text())
    document["images"] = sorted(document["images"], key=lambda image: image["file_name"])[part]
    image_ids = {image["id"] for image in document["images"]}
    document["annotations"] = [
        box for box in document["annotations"] if box["image_id"] in image_ids
    ]
    (target / "images").mkdir(parents=True)
    for image in document["images"]:
        shutil.copyfile(source / image["file_name"], target / image["file_name"])
    (target / "annotations.json").write_text(json.dumps(document))
    return target


def measure_camera(data: Path, work: Path, first: Path, later: Path) -> None:
    tuned, heading = train_detector(work, first)
    sets = [("The later frames", later, 40), ("Restored INRIA", data / "people/test/inria", 70)]
    rows = [
        (title, *(f"{d.evaluate(path, height).miss_rate:.1%}" for d in (Detector.load(), tuned)))
        for title, path, height in sets
    ]
    print_table(["Miss rate", "Shipped", heading], rows)


def measure_pets(data: Path, work: Path) -> None:
    """Train on the first 50 PETS frames, and test on the other 50."""
    source = data / "people/test/pets"
    first = copy_frames(source, work / "first", slice(50))
    measure_camera(data, work, first, copy_frames(source, work / "later", slice(50, None)))


def measure_kitti(data: Path, work: Path) -> None:
    """Train on 50 of KITTI-17's first 100 frames, and test on the remaining 45."""
    source = data / "people/tracking/kitti-17"
    first = extract_frames(source, work / "first", slice(0, 100, 2))
    measure_camera(data, work, first, extract_frames(source, work / "later", slice(100, None)))


def measure_raccoons(data: Path, work: Path) -> None:
    options = "--class-name", "raccoon", "--minutes", 5
    detector, heading = train_detector(work, data / "raccoons/train", *options)
    print_table(["Raccoons", heading], [("AP50", detector.evaluate(data / "raccoons/test").ap50)])


def measure_empty(data: Path, work: Path) -> None:
    """Train on nothing but the ten empty scenes that score highest."""
    shipped, test = Detector.load(), data / "people/test"
    scenes = sorted((test / "empty-scenes/images").iterdir())
    scenes.sort(key=lambda path: -shipped.detect(path, threshold=0.001).scores.max(initial=0))
    (work / "empty").mkdir()
    for path in scenes[:10]:
        shutil.copyfile(path, work / "empty" / path.name)
    tuned, heading = train_detector(work, work / "empty")
    before, after = (
        np.concatenate([m.label_scores for m in detector.evaluate(test / "inria").matches]) >= 0.5
        for detector in (shipped, tuned)
    )
    counts = [sum(len(d.detect(path)) for path in scenes[:10]) for d in (shipped, tuned)]
    rows = [
        ("False positives in those ten scenes", *counts),
        ("INRIA people still found", "100%", f"{after[before].mean():.1%}"),
    ]
    print_table(["", "Shipped", heading], rows)


def measure_architectures(data: Path, work: Path) -> None:
    """Train each from scratch, for the same few steps, on three of the training sources."""
    sources = [data / "people/train" / n for n in ("crowdhuman", "street-fashion", "inria-train")]
    rows = []
    for name in ("linear", "hog", "cnn"):
        options = "--from", "scratch", "--arch", name, "--steps", 1500, "--batch-size", 8
        result = train_detector(work, *sources, *options)[0].evaluate(
            data / "people/test/inria", 70
        )
        rows.append((f"`{name}`", f"{result.miss_rate:.1%}", result.ap50))
    print_table(["`--arch`", "Restored INRIA, miss rate", "AP50"], rows)


def main() -> None:
    functions = measure_pets, measure_kitti, measure_raccoons, measure_empty, measure_architectures
    parts = {function.__name__.removeprefix("measure_"): function for function in functions}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    for name in [arguments.only] if arguments.only else parts:
        with tempfile.TemporaryDirectory() as work:
            parts[name](arguments.data, Path(work))


if __name__ == "__main__":
    main()
