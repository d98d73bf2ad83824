"""The detector as users run it: start-up, threads, large photos, video and long batches.

python -m benchmarks.detector.throughput DATA [startup threads sizes streaming video memory]
"""

import os
import statistics
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

from benchmarks.timing import (
    ProcessResult,
    format_duration,
    get_program_path,
    print_table,
    run_process,
)
from slidewise.detector import Detector

HOG_SCRIPT = Path(__file__).with_name("hog_peer.py")
# An installed package has its bytecode, so let the first run write it.
COMPILED = {"PYTHONDONTWRITEBYTECODE": ""}


def run_detect(*arguments: object) -> ProcessResult:
    return run_process([get_program_path("detector"), "detect", *arguments], env=COMPILED)


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def make_mosaic(frames: list[Path], width: int, height: int) -> Image.Image:
    """Street frames side by side, so that a larger image holds more people, not larger ones."""
    image = Image.new("RGB", (width, height))
    positions = [(x, y) for y in range(0, height, 576) for x in range(0, width, 768)]
    for index, position in enumerate(positions):
        image.paste(Image.open(frames[7 * index % len(frames)]), position)
    return image


def measure_startup(frames: list[Path], directory: Path) -> None:
    def measure_row(width: int, height: int, repeats: int) -> list[str]:
        photo = directory / "photo.jpg"
        Image.open(frames[40]).resize((width, height)).save(photo, quality=90)
        commands = [
            partial(run_detect, photo),
            partial(run_process, [sys.executable, HOG_SCRIPT, photo], env=COMPILED),
        ]
        runs = [[command().seconds for command in commands] for _ in range(1 + repeats)]
        ours, hog = np.median(runs[1:], axis=0)
        return [
            f"{width}x{height}",
            format_duration(ours),
            format_duration(hog),
            f"{ours / hog:.2f}x",
        ]

    header = ["Whole process, one photo", "`detector detect`", "OpenCV HOG script", "Ratio"]
    print_table(
        header, [measure_row(640, 480, 9), measure_row(768, 576, 9), measure_row(1920, 1080, 3)]
    )


def measure_threads(frames: list[Path], directory: Path) -> None:
    def measure_row(width: int, height: int, count: int) -> list[str]:
        photos = directory / f"photos-{width}"
        photos.mkdir()
        for index in range(min(count, 4)):
            Image.open(frames[20 * index]).resize((width, height)).save(photos / f"{index}.jpg")
        for index in range(4, count):
            os.link(photos / f"{index % 4}.jpg", photos / f"{index}.jpg")
        one, two = (run_detect(photos, "--threads", n).seconds for n in (1, 2))
        rates = [f"{count / seconds:.1f}" for seconds in (one, two)]
        return [f"{count} of {width}x{height}", *rates, f"{one / two:.2f}x"]

    header = ["Directory of JPEGs, images/s", "One thread", "Two threads", "Gain"]
    print_table(header, [measure_row(640, 480, 600), measure_row(4032, 3024, 16)])


def measure_sizes(frames: list[Path], directory: Path) -> None:
    detector = Detector.load(threads=1)

    def measure_row(width: int, height: int, min_height: int | None) -> list[str]:
        photo, megapixels = directory / "large.jpg", width * height / 1e6
        make_mosaic(frames, width, height).save(photo, quality=90)
        call = partial(detector.detect, photo, min_height)
        seconds = statistics.median(
            measure_cpu_seconds(call) for _ in range(31 if megapixels < 1 else 3)
        )
        options = ["--min-height", min_height] if min_height else []
        peak = run_detect(photo, "--threads", 1, *options).peak_mb
        cost = f"{1000 * seconds / megapixels:.1f}"
        return [
            f"{width}x{height}",
            f"{min_height or 'default'}",
            format_duration(seconds),
            cost,
            f"{peak:.0f}",
        ]

    cases = [(640, 480, 48), (1920, 1080, 48), (4000, 3000, 48), (8000, 6000, 48)]
    cases_at_default = [(8000, 6000, None), (16320, 12240, None)]
    header = ["JPEG, one thread", "`min_height`", "CPU time", "ms a megapixel", "Peak MB"]
    print_table(header, (measure_row(*case) for case in [*cases, *cases_at_default]))


def write_video(path: Path, images: list[Image.Image], repeats: int) -> Path:
    """H.264 at 30 frames a second and 8 Mbit/s: the images, over and over."""
    once = path.with_suffix(".once.mp4")
    with av.open(str(once), "w") as container:
        stream = container.add_stream("h264", 30, {"preset": "veryfast"})
        (stream.cctx.width, stream.cctx.height), stream.cctx.bit_rate = images[0].size, 8_000_000
        for image in [*images, None]:
            container.mux(stream.encode(image and av.VideoFrame.from_image(image)))
    with av.open(str(once)) as source, av.open(str(path), "w") as target:
        original = source.streams.video[0]
        copy = target.add_stream_from_template(original)
        for repeat in range(repeats):
            source.seek(0)
            for packet in source.demux(original):
                if packet.size:
                    packet.pts += repeat * original.duration
                    packet.dts += repeat * original.duration
                    packet.stream = copy
                    target.mux(packet)
    return path


def write_full_hd(frames: list[Path], directory: Path, count: int) -> Path:
    images = [Image.open(frame).resize((1920, 1080)) for frame in frames[:30]]
    return write_video(directory / "full-hd.mp4", images, count // 30)


def measure_streaming(frames: list[Path], directory: Path) -> None:
    clip, detector = write_full_hd(frames, directory, 30), Detector.load(threads=1)

    def decode_frames() -> Iterator[np.ndarray]:
        convert = partial(av.video.reformatter.VideoReformatter().reformat, threads=1)
        with av.open(str(clip)) as container:
            container.streams.video[0].cctx.thread_count = 1
            yield from (convert(f, format="rgb24").to_ndarray() for f in container.decode(video=0))

    arrays = list(decode_frames())
    calls = {
        "Decoding to RGB": lambda: deque(decode_frames(), 0),
        "`detect` on decoded frames": lambda: [detector.detect(array) for array in arrays],
        "`stream`": lambda: list(detector.stream(clip)),
    }
    seconds = np.median(
        [[measure_cpu_seconds(call) for call in calls.values()] for _ in range(3)], axis=0
    )
    rows = [[name, format_duration(total / 30)] for name, total in zip(calls, seconds, strict=True)]
    ratio_row = ["Speed of `stream` against its two parts", f"{seconds[:2].sum() / seconds[2]:.0%}"]
    print_table(["Full-HD H.264, one thread", "CPU time a frame"], [*rows, ratio_row])


def measure_video(frames: list[Path], directory: Path) -> None:
    run = run_detect(
        write_full_hd(frames, directory, 300),
        "--threads",
        2,
        "--output",
        directory / "detections.jsonl",
    )
    row = ["`detector detect`, 300 frames", f"{300 / run.seconds:.1f}", f"{run.peak_mb:.0f}"]
    print_table(["Full-HD H.264, two threads", "Frames/s", "Peak MB"], [row])


def measure_memory(frames: list[Path], directory: Path) -> None:
    small = Image.open(frames[0]).crop((450, 130, 578, 258))
    small.save(directory / "small.jpg")

    def measure_row(count: int) -> list[str]:
        photos = directory / f"many-{count}"
        photos.mkdir()
        for index in range(count):
            os.link(directory / "small.jpg", photos / f"{index}.jpg")
        clip = write_video(directory / f"many-{count}.mp4", [small] * 100, count // 100)
        runs = [
            run_detect(source, "--output", directory / "detections.json")
            for source in (photos, clip)
        ]
        return [f"{count:,}", *(f"{run.peak_mb:.0f}" for run in runs)]

    header = ["Images of 128x128, to COCO", "Directory, peak MB", "Video, peak MB"]
    print_table(header, (measure_row(count) for count in (1000, 10_000)))


PARTS: dict[str, Callable[[list[Path], Path], None]] = {
    part.__name__.removeprefix("measure_"): part
    for part in (
        measure_startup,
        measure_threads,
        measure_sizes,
        measure_streaming,
        measure_video,
        measure_memory,
    )
}

if __name__ == "__main__":
    if len(sys.argv) < 2 or not set(sys.argv[2:]) <= PARTS.keys():
        sys.exit(__doc__)
    street = sorted(Path(sys.argv[1], "people/test/pets/images").glob("*.jpg"))
    for name in sys.argv[2:] or PARTS:
        with tempfile.TemporaryDirectory() as scratch:
            PARTS[name](street, Path(scratch))
