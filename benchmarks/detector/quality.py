"""The shipped detectors' accuracy beside NanoDet-Plus, YOLO11n and HOG, with miss-rate curves."""

import argparse
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

from benchmarks.timing import print_table
from slidewise.core.reports.page import create_figure
from slidewise.detector import Detector
from slidewise.detector.boxes import compute_pairwise_coverage
from slidewise.detector.evaluation import Evaluation, evaluate, read_ground_truth
from slidewise.detector.inputs.images import load_image
from slidewise.detector.network.compile import build_network, compile_model
from slidewise.detector.network.model import Model
from slidewise.detector.scan.export import to_onnx

# Each set's title, and the height under which detections are dropped.
SETS = {
    "photos": ("Everyday photos", 40),
    "inria": ("Restored INRIA", 70),
    "pennfudan": ("Penn-Fudan", 70),
    "pets": ("PETS", 40),
}
PEERS = {"NanoDet-Plus": "nanodet", "YOLO11n": "yolo11n", "HOG": "hog"}
ROTATION_DEGREES = 20


def evaluate_sets(test: Path, detectors: dict[str, Detector]) -> dict[str, dict[str, Evaluation]]:
    results = {}
    for name, (title, min_height) in SETS.items():
        labels = read_ground_truth(test / name)
        own_height = None if name == "photos" else min_height  # photos run at default settings
        results[title] = {key: d.evaluate(labels, own_height) for key, d in detectors.items()}
        for peer, stem in PEERS.items():
            if (path := test / name / "peers" / f"{stem}.json.gz").exists():
                results[title][peer] = evaluate(labels, path, min_height=min_height)
    return results


def draw_curves(results: dict[str, dict[str, Evaluation]], path: Path) -> None:
    figure, rates = create_figure(13, 3.6), np.logspace(-2, 0, 200)
    for axes, (title, runs) in zip(
        figure.subplots(1, 4, sharey=True), results.items(), strict=True
    ):
        for name, run in runs.items():
            label = f"{name} {run.miss_rate:.1%}"
            axes.loglog(rates, run.miss_curve.compute_miss_rates(rates), label=label)
        axes.set(title=title, xlabel="False positives per image", xlim=(0.01, 1), ylim=(0.01, 1))
        axes.set_yticks([0.01, 0.03, 0.1, 0.3, 1], ["1%", "3%", "10%", "30%", "100%"])
        axes.grid(alpha=0.3)
        axes.legend(loc="lower left", fontsize=8)
    figure.axes[0].set_ylabel("Miss rate")
    figure.savefig(path, dpi=90)


def measure_rotated_recall(test: Path, detector: Detector) -> float:
    """The fraction of people whose rotated box's hull holds a detection of half its height."""
    is_found = []
    cos, sin = np.cos(np.radians(ROTATION_DEGREES)), np.sin(np.radians(ROTATION_DEGREES))
    matrix = np.array([[cos, sin], [-sin, cos]])
    for image in read_ground_truth(test / "inria").images:
        upright = Image.fromarray(load_image(image.path).pixels)
        rotated = upright.rotate(ROTATION_DEGREES, Image.Resampling.BILINEAR, expand=True)
        centres = (image.boxes[:, :2] + image.boxes[:, 2:] - upright.size) / 2 @ matrix.T
        centres += np.array(rotated.size) / 2
        halves = (image.boxes[:, 2:] - image.boxes[:, :2]) / 2 @ np.abs(matrix).T
        boxes = np.asarray(detector.detect(rotated).boxes)
        inside = compute_pairwise_coverage(boxes, np.hstack([centres - halves, centres + halves]))
        is_tall = (boxes[:, 3] - boxes[:, 1])[:, None] > halves[:, 1]
        is_found += ((inside > 0.8) & is_tall).any(axis=0).tolist()
    return float(np.mean(is_found))


def compare_runtimes(test: Path, model: Model, eight_bit: Evaluation) -> None:
    labels = read_ground_truth(test / "photos")
    exact = replace(model, graph=compile_model(build_network(model), model.window).graph)
    session = onnxruntime.InferenceSession(to_onnx(model, threshold=0.01))
    exported = [session.run(None, {"image": load_image(i.path).pixels}) for i in labels.images]
    rows = [
        ("`detect`, 8 bits", eight_bit.ap50),
        ("`detect`, float32", Detector(exact).evaluate(labels).ap50),
        ("`detector export`", evaluate(labels, exported).ap50),
    ]
    print_table(["Everyday photos", "AP50"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--curves", type=Path, default=Path("docs/images/miss-rates.png"))
    arguments = parser.parse_args()
    test = arguments.data / "people" / "test"
    detectors = {"Default": Detector.load(), "street": Detector.load("street")}

    results, names, rows = evaluate_sets(test, detectors), [*detectors, *PEERS], []
    for title, runs in results.items():
        rows.append([f"{title}, AP50", *(runs[n].ap50 if n in runs else "" for n in names)])
        cells = (f"{runs[n].miss_rate:.1%}" if n in runs else "" for n in names)
        rows.append([f"{title}, miss rate", *cells])
    print_table(["", *names], rows)
    draw_curves(results, arguments.curves)
    columns = [
        (
            f"{detector.evaluate(test / 'inria').recall:.1%}",
            f"{measure_rotated_recall(test, detector):.1%}",
            detector.evaluate(test / "empty-scenes").false_alarms,
        )
        for detector in detectors.values()
    ]
    titles = (
        "INRIA recall",
        f"The same, rotated by {ROTATION_DEGREES} degrees",
        "False positives in empty scenes",
    )
    print_table(["At default settings", *detectors], zip(titles, *columns, strict=True))
    compare_runtimes(test, detectors["Default"].model, results[SETS["photos"][0]]["Default"])


if __name__ == "__main__":
    main()
