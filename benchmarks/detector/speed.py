"""Time for a 640x480 frame on one thread, beside NanoDet-Plus in ncnn and YOLO11n in OpenVINO.

PEERS holds nanodet-plus-m_416.param and .bin, and the 8-bit yolo11n.xml and .bin. The peers' times
include resizing and the network, but not decoding boxes or non-maximum suppression.
"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path

import ncnn
import numpy as np
import openvino
from PIL import Image

from benchmarks.timing import format_duration, measure_side_by_side, print_table
from slidewise.detector import Detector

WIDTH, HEIGHT = 640, 480
SETS = {"Street frames": ("pets", 10), "Everyday photos": ("photos", 26)}  # every Nth image
REFERENCE = "NanoDet-Plus, 416x416"


def load_nanodet(directory: Path, input_height: int) -> Callable[[np.ndarray], object]:
    network = ncnn.Net()
    network.opt.num_threads = 1
    network.load_param(str(directory / "nanodet-plus-m_416.param"))
    network.load_model(str(directory / "nanodet-plus-m_416.bin"))

    def run_network(frame: np.ndarray) -> object:
        conversion = ncnn.Mat.PixelType.PIXEL_RGB2BGR
        x = ncnn.Mat.from_pixels_resize(frame, conversion, WIDTH, HEIGHT, 416, input_height)
        x.substract_mean_normalize([103.53, 116.28, 123.675], [0.017429, 0.017507, 0.017125])
        extractor = network.create_extractor()
        extractor.input("data", x)
        return extractor.extract("output")

    return run_network


def load_yolo(directory: Path) -> Callable[[np.ndarray], object]:
    options = {"INFERENCE_NUM_THREADS": 1, "PERFORMANCE_HINT": "LATENCY"}
    network = openvino.Core().compile_model(directory / "yolo11n.xml", "CPU", options)
    inputs = np.full((1, 3, WIDTH, WIDTH), 114 / 255, np.float32)

    def run_network(frame: np.ndarray) -> object:
        np.multiply(frame.transpose(2, 0, 1), np.float32(1 / 255), out=inputs[0, :, :HEIGHT])
        return network(inputs)

    return run_network


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("peers", type=Path)
    arguments = parser.parse_args()
    frames = {
        title: [
            np.asarray(Image.open(path).convert("RGB").resize((WIDTH, HEIGHT)))
            for path in sorted((arguments.data / "people/test" / name / "images").iterdir())[::step]
        ]
        for title, (name, step) in SETS.items()
    }
    detector = Detector.load(threads=1)
    contenders = {
        "Default model": detector.detect,
        "Default model, `min_height=70`": partial(detector.detect, min_height=70),
        "`street`": Detector.load("street", threads=1).detect,
        REFERENCE: load_nanodet(arguments.peers, 416),
        "NanoDet-Plus, 416x320": load_nanodet(arguments.peers, 320),
        "YOLO11n, 640x640, 8 bits": load_yolo(arguments.peers),
    }
    columns = []
    for images in frames.values():
        seconds = measure_side_by_side(
            {name: lambda f=f, x=images: list(map(f, x)) for name, f in contenders.items()}
        )
        columns.append([format_duration(total / len(images)) for total in seconds.values()])
        columns.append([f"{seconds[REFERENCE] / total:.2f}x" for total in seconds.values()])
    titles = (cell for title in frames for cell in (title, "Speed"))
    print_table(["640x480, one thread", *titles], zip(contenders, *columns, strict=True))


if __name__ == "__main__":
    main()
