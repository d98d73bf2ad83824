"""How reading labels and matching detections scale: time and memory at 1x and 10x the size."""

import argparse
import io
import tempfile
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.timing import format_duration, measure_median_seconds, print_table
from slidewise.detector.evaluation import evaluate
from slidewise.detector.labels import LabelledImage, read_labels


def prepare_clips(root: Path, count: int) -> Callable[[], object]:
    """`yolo/clipN/` for `frames/clipN/`, in which every file has the same name."""
    Image.new("RGB", (16, 16)).save(content := io.BytesIO(), "JPEG")
    for index in range(count):
        for kind, name, data in (
            ("frames", "000001.jpg", content.getvalue()),
            ("yolo", "000001.txt", b"0 0.5 0.5 0.2 0.4\n"),
        ):
            (directory := root / kind / f"clip{index}").mkdir(parents=True)
            (directory / name).write_bytes(data)
    return lambda: read_labels(root)


def prepare_crowd(root: Path, count: int) -> Callable[[], object]:
    """One image at a constant density, with a detection near each labelled box."""
    rng, side = np.random.default_rng(0), round(60 * count**0.5)
    corners = rng.uniform(0, side, (count, 2))
    boxes = np.hstack([corners, np.add(corners, (20, 50))])
    image = LabelledImage(root / "crowd.jpg", side, side, boxes, boxes[:0])
    detections = boxes + rng.normal(0, 2, boxes.shape), rng.random(count)
    return lambda: evaluate([image], [detections])


def measure_peak_bytes(call: Callable[[], object]) -> int:
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def measure_case(title: str, prepare: Callable, count: int) -> list[str]:
    with tempfile.TemporaryDirectory() as root:
        call = prepare(Path(root), count)
        seconds = measure_median_seconds(call, repeats=3, warm_up=0)
        megabytes = measure_peak_bytes(call) / 2**20
    return [title, f"{count:,}", format_duration(seconds), f"{megabytes:.0f}"]


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    cases = [
        ("Read label files of one name, each in its own directory", prepare_clips, 1_000),
        ("Evaluate people in one image", prepare_crowd, 5_000),
    ]
    print_table(
        ["Case", "Count", "Time", "Peak MB allocated"],
        (measure_case(title, prepare, n * k) for title, prepare, n in cases for k in (1, 10)),
    )


if __name__ == "__main__":
    main()
