"""Our IDF1, MOTA and HOTA beside TrackEval's, on perturbed ground truth and on our own tracks."""

import argparse
import contextlib
import io
import tempfile
from pathlib import Path

import numpy as np
import trackeval

from benchmarks.timing import print_table
from slidewise.detector import evaluate_tracks, track_file


def perturb_tracks(truth: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Jittered boxes, with misses, duplicates and ids that change every 40 frames or so."""
    rows = truth[rng.random(len(truth)) > 0.1, :6]
    rows[:, 1] = rows[:, 1] * 100 + (rows[:, 0] + 7 * rows[:, 1]) // 40
    duplicates = rows[rng.random(len(rows)) < 0.1] + (0, 100_000, 0, 0, 0, 0)
    rows = np.vstack([rows, duplicates])
    rows[:, 2:] += rng.normal(0, 0.1, (len(rows), 4)) * rows[:, [4, 5, 4, 5]]
    return np.c_[rows, np.tile((1, -1, -1, -1), (len(rows), 1))]


def add_classes(truth: np.ndarray) -> np.ndarray:
    """MOT16's nine columns, with some ids as cars and as static people."""
    classes = np.array([1, 1, 1, 3, 7])[truth[:, 1].astype(int) % 5]
    return np.c_[truth[:, :6], truth[:, 6] * (classes == 1), classes, np.ones(len(truth))]


def score_with_trackeval(root: Path, benchmark: str, frame_count: int) -> list[float]:
    dataset = trackeval.datasets.MotChallenge2DBox(
        {
            "GT_FOLDER": str(root / "truth"),
            "TRACKERS_FOLDER": str(root / "trackers"),
            "BENCHMARK": benchmark,
            "SEQ_INFO": {"clip": frame_count},
            "SKIP_SPLIT_FOL": True,
        }
    )
    data = dataset.get_preprocessed_seq_data(dataset.get_raw_seq_data("ours", "clip"), "pedestrian")
    metrics = trackeval.metrics
    pairs = (metrics.Identity, "IDF1"), (metrics.CLEAR, "MOTA"), (metrics.HOTA, "HOTA")
    return [float(np.mean(metric().eval_sequence(data)[key])) for metric, key in pairs]


def format_rows(rows: np.ndarray) -> str:
    np.savetxt(text := io.StringIO(), rows, "%.8g", ",")
    return text.getvalue()


def compare_scores(truth: np.ndarray, tracks: str, benchmark: str) -> list[object]:
    with tempfile.TemporaryDirectory() as name:
        root = Path(name)
        files = root / "truth/clip/gt/gt.txt", root / "trackers/ours/data/clip.txt"
        for file, text in zip(files, (format_rows(truth), tracks), strict=True):
            file.parent.mkdir(parents=True)
            file.write_text(text)
        with contextlib.redirect_stdout(io.StringIO()):
            expected = score_with_trackeval(root, benchmark, int(truth[:, 0].max()))
        ours = evaluate_tracks(*files)
    actual = [ours.idf1, ours.mota, ours.hota]
    return [*actual, f"{np.abs(np.subtract(actual, expected)).max():.0e}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sequences", type=Path, nargs="+", help="each has gt.txt and video.mp4")
    rows = []
    for path in parser.parse_args().sequences:
        truth = np.loadtxt(path / "gt.txt", delimiter=",")
        perturbed = format_rows(perturb_tracks(truth, np.random.default_rng(0)))
        track_file(path / "video.mp4", output := io.StringIO(), format="mot")
        for name, tracks in (("Perturbed", perturbed), ("`detector track`", output.getvalue())):
            for benchmark, labels in (("MOT15", truth), ("MOT17", add_classes(truth))):
                scores = compare_scores(labels, tracks, benchmark)
                rows.append([path.name, name, benchmark, *scores])
    print_table(["Sequence", "Tracks", "Rules", "IDF1", "MOTA", "HOTA", "Largest difference"], rows)


if __name__ == "__main__":
    main()
