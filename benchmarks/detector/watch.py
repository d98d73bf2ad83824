"""`detector watch` on a Motion JPEG camera on loopback: event latency, and memory over time.

python -m benchmarks.detector.watch {latency,memory} [--frames N]

The camera pans over the sample photo and back, so people keep crossing a line.
"""

import argparse
import io
import json
import socket
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Thread

import numpy as np
import psutil
from PIL import Image

from benchmarks.timing import format_duration, get_program_path, print_table

STREET = Path(__file__).parents[2] / "data/samples/street.jpg"
# Each benchmark's crop of the photo, frame size, frames a second, frame count and options.
SCENES = {
    "latency": ((0, 0, 640, 480), (1280, 960), 30, 600, ["--full-scan", "--threads", "1"]),
    "memory": ((220, 350, 380, 520), (80, 86), 250, 100_000, []),
}


def encode_frames(box: tuple[int, int, int, int], size: tuple[int, int], count: int) -> list[bytes]:
    """The parts of a multipart stream: `count` frames of a pan to the right, and back."""
    street, parts = Image.open(STREET), []
    for offset in np.linspace(0, 120, count):
        crop = (box[0] + offset, box[1], box[2] + offset, box[3])
        street.resize(size, box=crop).save(jpeg := io.BytesIO(), "JPEG")
        header = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n" % jpeg.tell()
        parts.append(header + jpeg.getvalue() + b"\r\n")
    return parts + parts[::-1]


def stream_frames(
    listener: socket.socket, parts: list[bytes], rate: int, count: int, on_frame: Callable[[], None]
) -> None:
    with listener.accept()[0] as connection, suppress(OSError):
        connection.recv(65536)
        connection.sendall(
            b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
        )
        start = time.perf_counter()
        for index, part in enumerate(islice(cycle(parts), count)):
            time.sleep(max(start + index / rate - time.perf_counter(), 0))
            on_frame()
            connection.sendall(part)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", choices=list(SCENES))
    parser.add_argument("--frames", type=int)
    arguments = parser.parse_args()
    box, size, rate, count, options = SCENES[arguments.scene]
    count = arguments.frames or count
    parts = encode_frames(box, size, rate)
    send_times, latencies, megabytes = [], [], []

    def record_frame() -> None:
        send_times.append(time.perf_counter())
        if len(send_times) % (count // 10) == 0:
            megabytes.append(psutil.Process(watcher.pid).memory_info().rss / 2**20)

    with socket.create_server(("127.0.0.1", 0)) as listener, TemporaryDirectory() as directory:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/video"
        command = [get_program_path("detector"), "watch", url, "--line", "middle=0.5,0,0.5,1"]
        command += [*options, "--snapshots", directory, "--snapshot-limit", "1"]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        ) as watcher:
            Thread(
                target=stream_frames, args=(listener, parts, rate, count, record_frame), daemon=True
            ).start()
            for event in map(json.loads, watcher.stdout):
                if event["type"] == "camera_offline":
                    watcher.terminate()
                elif event["type"] in ("track_start", "line_cross"):
                    latencies.append(time.perf_counter() - send_times[event["frame"]])
    print_table(
        [f"{count:,} frames of {size[0]}x{size[1]} at {rate} a second", "Result"],
        [
            ["Events", len(latencies)],
            [
                "From a frame to its event: median, longest",
                ", ".join(map(format_duration, np.percentile(latencies, [50, 100]))),
            ],
            ["Resident MB after each tenth", ", ".join(f"{value:.0f}" for value in megabytes)],
        ],
    )


if __name__ == "__main__":
    main()
