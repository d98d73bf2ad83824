"""Tracking's accuracy, its cost beside detection's, and the gain from scanning only what changed.

DATA holds the sequences pets, tud-campus and kitti-17, each a video.mp4 and a gt.txt. Speeds are
CPU time on one thread, decoding included.
"""

import argparse
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.timing import print_table
from slidewise.detector import Detector, TrackingOptions, evaluate_tracks
from slidewise.detector.evaluation.track_measures import TrackEvaluation
from slidewise.detector.inputs.video import read_frames
from slidewise.detector.outputs.track_tables import write_tracks
from slidewise.detector.outputs.video import open_video_writer

STRIDES = {"pets": 2, "tud-campus": 8, "kitti-17": 3}  # each gives about three frames a second


@dataclass
class Run:
    results: list
    seconds: float
    scan_seconds: float
    tracking_seconds: float  # change detection, association and counting


def run_pipeline(detector: Detector, video: Path, stride: int = 1, full_scan: bool = False) -> Run:
    pipeline = detector.create_pipeline(TrackingOptions(["x=384,0,384,576"], full_scan=full_scan))
    run, start = Run([], 0, 0, 0), time.process_time()
    for frame in read_frames(video, stride):
        times = [time.process_time()]
        prepared = pipeline.prepare(frame, frame.number, frame.time)
        times.append(time.process_time())
        scanned = pipeline.scan(prepared)
        times.append(time.process_time())
        run.results.append(pipeline.update(prepared, scanned))
        run.scan_seconds += times[2] - times[1]
        run.tracking_seconds += times[1] - times[0] + time.process_time() - times[2]
    run.seconds = time.process_time() - start
    return run


def score_run(run: Run, sequence: Path) -> TrackEvaluation:
    with tempfile.NamedTemporaryFile("w") as file:
        write_tracks(run.results, file, "mot")
        file.flush()
        return evaluate_tracks(sequence, file.name)


def write_empty_scene(pets: Path, path: Path, frame_count: int = 250) -> None:
    """The median of PETS's frames, which shows nobody, with Gaussian noise of 4 levels."""
    frames = list(read_frames(pets / "video.mp4", 25))
    scene = np.median([frame.to_image().pixels for frame in frames], axis=0).astype(np.float32)
    noise = 4 * np.random.default_rng(0).standard_normal((2 * len(scene), *scene.shape[1:]), "f4")
    with open_video_writer(path, frames[0]) as write_frame:
        for index in range(frame_count):
            pixels = scene + noise[index * 37 % len(scene) :][: len(scene)]
            write_frame(pixels.clip(0, 255).astype(np.uint8), index / 25)


def measure_accuracy(detector: Detector, data: Path) -> Run:
    """Prints the table, and returns the run on every frame of pets."""
    rows, runs = [], {}
    for name, stride in STRIDES.items():
        runs[name] = run_pipeline(detector, data / name / "video.mp4")
        strided = run_pipeline(detector, data / name / "video.mp4", stride)
        scores = score_run(runs[name], data / name)
        rows.append(
            [name, scores.idf1, scores.mota, scores.hota, score_run(strided, data / name).idf1]
        )
    rows.append(["Mean", *np.mean([row[1:] for row in rows], axis=0).tolist()])
    print_table(["Sequence", "IDF1", "MOTA", "HOTA", "IDF1 at 3 frames/s"], rows)
    print("Crossings in pets, of 14 in and 18 out:", runs["pets"].results[-1].counts["lines"]["x"])
    return runs["pets"]


def measure_speed(detector: Detector, pets: Path, default: Run) -> None:
    full = run_pipeline(detector, pets / "video.mp4", full_scan=True)
    with tempfile.TemporaryDirectory() as directory:
        write_empty_scene(pets, path := Path(directory, "empty.mp4"))
        empty = [run_pipeline(detector, path, full_scan=flag) for flag in (True, False)]
    print_table(
        ["Frames/s", "Whole frames", "Default", "Gain"],
        [
            [
                name,
                *(f"{len(run.results) / run.seconds:.0f}" for run in runs),
                f"{runs[0].seconds / runs[1].seconds:.1f}x",
            ]
            for name, runs in (("pets", (full, default)), ("Empty, noisy scene", empty))
        ],
    )
    print(f"IDF1 on pets with whole frames: {score_run(full, pets).idf1:.3f}")
    print(
        f"Tracking on pets: {1000 * full.tracking_seconds / len(full.results):.2f} ms a frame, "
        f"{full.tracking_seconds / full.scan_seconds:.1%} of scanning it whole"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model")
    arguments = parser.parse_args()
    detector = Detector.load(arguments.model, threads=1)
    measure_speed(detector, arguments.data / "pets", measure_accuracy(detector, arguments.data))


if __name__ == "__main__":
    main()
