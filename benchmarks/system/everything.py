"""Every command and public call, at a base size and at ten times that, with peak memory.

python -m benchmarks.system.everything DATA [--only PATTERN]

Each figure comes from a process of its own. Commands are timed whole. Calls are timed once, on
input that the model has not seen, after the model is loaded.
"""

import argparse
import csv
import json
import re
import shlex
import sys
import tarfile
from collections.abc import Callable, Iterator
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.timing import (
    format_duration,
    get_program_path,
    measure_seconds,
    print_table,
    run_process,
    start_server,
)
from slidewise import core, detector, ranker

# Each line, and what its base size is. {0} is the directory of inputs, and {1} the number of steps.
COMMANDS = {
    "detector detect {0}/photos --output {0}/out.jsonl": "20 photos",
    "detector detect {0}/photos --draw {0}/drawn": "20 photos",
    "detector detect {0}/large.jpg": "1.2 megapixels",
    "detector detect {0}/video.mp4 --output {0}/out.csv": "20 frames",
    "detector track {0}/video.mp4 --output {0}/tracks.csv": "20 frames",
    "detector evaluate {0}/photos --report {0}/out.html": "20 photos",
    "detector train {0}/photos --steps {1} --output {0}/model": "20 photos, 10 steps",
    "detector export --output {0}/out.onnx": None,
    "ranker rank 'private data' {0}/pages": "10 web pages",
    "ranker rank 'private data' {0}/pages --explain": "10 web pages",
    "ranker rank 'private data' {0}/pages --model deep": "10 web pages",
    "ranker index {0}/pages --output {0}/index": "10 web pages",
    "ranker search {0}/index 'private data'": "10 web pages",
    "ranker score {0}/pairs.csv --output {0}/out.csv": "2,000 pairs",
    "ranker rerank {0}/collection --output {0}/out.run": "20 queries",
    "ranker evaluate {0}/collection --report {0}/out.html": "20 queries",
    "ranker train {0}/pairs.csv --output {0}/model": "2,000 pairs",
}


class Inputs:
    """The files of one size, and what the calls make of them before the clock starts."""

    def __init__(
        self, directory: Path, detector_model: str | None = None, ranker_model: str = "lite"
    ) -> None:
        self.directory, self.size = directory, int(directory.name)
        self._detector_model, self._ranker_model = detector_model, ranker_model

    def create_files(self, data: Path) -> None:
        import av

        from benchmarks.system import workloads

        workloads.create_photos(data, self.directory / "photos", 20 * self.size)
        workloads.create_pairs(data, self.directory / "pairs.csv", 2000 * self.size)
        workloads.create_collection(data, self.directory / "collection", 20 * self.size)
        photos = [Image.open(path) for path in sorted(self.directory.glob("photos/images/*"))]
        side = self.size**0.5
        large = Image.new("RGB", (int(1280 * side), int(960 * side)))
        corners = [(x, y) for x in range(0, large.width, 400) for y in range(0, large.height, 320)]
        for photo, corner in zip(cycle(photos), corners, strict=False):
            large.paste(photo, corner)
        large.save(self.directory / "large.jpg")
        with av.open(self.directory / "video.mp4", "w") as video:
            stream = video.add_stream("mpeg4", 25, width=640, height=480, bit_rate=4_000_000)
            for photo in photos:
                video.mux(stream.encode(av.VideoFrame.from_image(photo.resize((640, 480)))))
            video.mux(stream.encode())
        with tarfile.open(data / "relevance/web-pages.tar.xz") as archive:
            pages = [archive.extractfile(m) for m in archive if m.name.endswith(".html")]
            (self.directory / "pages").mkdir()
            for number, page in enumerate(islice(filter(None, pages), 10 * self.size)):
                (self.directory / f"pages/{number}.html").write_bytes(page.read())

    def load_pixels(self) -> Any:
        return np.asarray(Image.open(self.directory / "large.jpg"))

    def load_detector(self) -> Any:
        loaded = detector.Detector.load(*filter(None, [self._detector_model]))
        loaded.detect(np.zeros((100, 100, 3), np.uint8))
        return loaded

    def load_ranker(self, model: str | None = None) -> Any:
        loaded = ranker.Ranker.load(model or self._ranker_model)
        loaded.rank("warm up", ["warm up"])
        return loaded

    def read_pairs(self) -> list[tuple[str, str]]:
        with (self.directory / "pairs.csv").open(encoding="utf-8", newline="") as file:
            return [(row["query"], row["text"]) for row in csv.DictReader(file)]

    def read_texts(self) -> list[str]:
        return [text for _, text in self.read_pairs()[: 100 * self.size]]

    def create_table(self) -> tuple[Any, Any]:
        x = np.random.default_rng(0).normal(size=(5000 * self.size, 40))
        return x, x[:, 0] * x[:, 1]


def generate_calls(
    inputs: Inputs,
) -> Iterator[tuple[str, str | None, Callable[[], tuple[Any, ...]]]]:
    """A name, its base size, and a function that prepares the callable and its arguments."""
    directory, query = inputs.directory, "how long is a normal labour"

    def call_on_each(function: Callable[[Any], object], items: list[Any]) -> None:
        for item in items:
            function(item)

    def prepare_draw() -> tuple[Any, ...]:
        return (
            detector.draw,
            inputs.load_pixels(),
            inputs.load_detector().detect(inputs.load_pixels()),
        )

    def prepare_rank() -> tuple[Any, ...]:
        return (lite := inputs.load_ranker()).rank, query, lite.prepare(inputs.read_texts())

    def prepare_explain() -> tuple[Any, ...]:
        return inputs.load_ranker().explain, query, " ".join(inputs.read_texts())

    def prepare_search() -> tuple[Any, ...]:
        pages = {str(n): ranker.Page(text) for n, (_, text) in enumerate(inputs.read_pairs())}
        ranker.Index({"warm": ranker.Page("warm up")})
        return (lambda: ranker.Index(pages).search(query, 100),)

    def prepare_distinct_queries() -> tuple[Any, ...]:
        pairs = [(f"{row[0]} {n}", row[1]) for n, row in enumerate(inputs.read_pairs()[::10])]
        return inputs.load_ranker().score, pairs

    def prepare_fit() -> tuple[Any, ...]:
        x, y = inputs.create_table()
        return core.Classifier(epochs=20).fit, x, y > 0

    def prepare_predict() -> tuple[Any, ...]:
        x, y = inputs.create_table()
        return core.Classifier(epochs=1).fit(x[:500], y[:500] > 0).predict_proba, x

    def read_web_pages() -> list[bytes]:
        return [path.read_bytes() for path in directory.glob("pages/*")]

    photos, megapixels, passages = "20 photos", "1.2 megapixels", "100 passages"
    yield "Detector.load, first detect", None, lambda: (inputs.load_detector,)
    yield (
        "Detector.detect",
        megapixels,
        lambda: (inputs.load_detector().detect, inputs.load_pixels()),
    )
    yield (
        "Detector.heat_map",
        megapixels,
        lambda: (inputs.load_detector().heat_map, inputs.load_pixels()),
    )
    yield "draw", megapixels, prepare_draw
    yield (
        "Detector.stream",
        photos,
        lambda: (list, inputs.load_detector().stream(directory / "photos")),
    )
    yield (
        "Detector.evaluate",
        photos,
        lambda: (inputs.load_detector().evaluate, directory / "photos"),
    )
    yield "read_labels", photos, lambda: (detector.read_labels, directory / "photos")
    yield "Ranker.load, first rank", None, lambda: (inputs.load_ranker,)
    yield (
        "Page.from_html",
        "10 web pages",
        lambda: (call_on_each, ranker.Page.from_html, read_web_pages()),
    )
    markdown = ranker.Page.from_markdown
    yield (
        "Page.from_markdown",
        passages,
        lambda: (markdown, "\n\n## Part\n\n".join(inputs.read_texts())),
    )
    yield "read_pages", "10 web pages", lambda: (ranker.read_pages, [directory / "pages"])
    yield "Ranker.rank", passages, lambda: (inputs.load_ranker().rank, query, inputs.read_texts())
    yield (
        "Ranker.rank, deep",
        passages,
        lambda: (inputs.load_ranker("deep").rank, query, inputs.read_texts()),
    )
    yield "Ranker.prepare", passages, lambda: (inputs.load_ranker().prepare, inputs.read_texts())
    yield "Ranker.rank, prepared", passages, prepare_rank
    yield "Ranker.score", "2,000 pairs", lambda: (inputs.load_ranker().score, inputs.read_pairs())
    yield "Ranker.score, no query twice", "200 pairs", prepare_distinct_queries
    yield "Ranker.explain", "A page of 100 passages", prepare_explain
    yield "Index, Index.search", "2,000 passages", prepare_search
    yield "read_judgments", "2,000 pairs", lambda: (ranker.read_judgments, directory / "pairs.csv")
    yield "core.softmax", "5,000 rows of 40", lambda: (core.softmax, inputs.create_table()[0])
    yield "Classifier.fit", "5,000 rows of 40", prepare_fit
    yield (
        "Regressor.fit",
        "5,000 rows of 40",
        lambda: (core.Regressor(epochs=20).fit, *inputs.create_table()),
    )
    yield "Classifier.predict_proba", "5,000 rows of 40", prepare_predict


def measure_server(inputs: Inputs) -> tuple[float, float]:
    """The seconds of one request to `ranker serve`, and the server's resident megabytes."""
    import httpx
    import psutil

    body = json.dumps({"query": "how long is a normal labour", "documents": inputs.read_texts()})
    with (
        start_server([get_program_path("ranker"), "serve"]) as (url, process_id),
        httpx.Client(base_url=url, trust_env=False, timeout=60) as client,
    ):
        client.get("/health").raise_for_status()
        elapsed = measure_seconds(
            lambda: client.post("/v2/rerank", content=body).raise_for_status()
        )
        return elapsed, psutil.Process(process_id).memory_info().rss / 2**20


def measure_command(line: str, inputs: Inputs) -> tuple[float, float]:
    name, *arguments = shlex.split(
        line.format(shlex.quote(str(inputs.directory)), 10 * inputs.size)
    )
    result = run_process([get_program_path(name), *arguments])
    return result.seconds, result.peak_mb


def measure_call(name: str, inputs: Inputs) -> tuple[float, float]:
    result = run_process([sys.executable, "-m", __spec__.name, inputs.directory, "--call", name])
    return float(result.stdout), result.peak_mb


def generate_rows(sizes: list[Inputs], only: str) -> Iterator[list[str]]:
    cases: list[tuple[str, str | None, Callable[[Inputs], tuple[float, float]]]] = []
    for line, base_size in COMMANDS.items():
        label = line.replace("{0}/", "").replace("{1}", "N")
        cases.append((label, base_size, partial(measure_command, line)))
    cases.append(("ranker serve, one request", "100 passages", measure_server))
    cases += [
        (name, base_size, partial(measure_call, name))
        for name, base_size, _ in generate_calls(sizes[0])
    ]
    for name, base_size, measure in cases:
        if re.search(only, name):
            figures = [measure(inputs) for inputs in (sizes if base_size else sizes[:1])]
            cells = [
                cell
                for elapsed, peak in figures
                for cell in (format_duration(elapsed), f"{peak:.0f} MB")
            ]
            yield [f"`{name}`", base_size or "", *cells, *[""] * (4 - len(cells))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", default="", help="a regular expression for the rows to run")
    parser.add_argument("--call", help=argparse.SUPPRESS)  # a child's job; DATA is then its inputs
    parser.add_argument("--detector-model", help=argparse.SUPPRESS)
    parser.add_argument("--ranker-model", default="lite", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.call:
        inputs = Inputs(options.data, options.detector_model, options.ranker_model)
        prepare = next(case[2] for case in generate_calls(inputs) if case[0] == options.call)
        print(measure_seconds(partial(*prepare())))
        return
    with TemporaryDirectory() as scratch:
        sizes = [Inputs(Path(scratch, size)) for size in ("1", "10")]
        for inputs in sizes:
            inputs.create_files(options.data)
        header = ["Command or call", "Base size", "Time", "Memory", "Time at 10x", "Memory at 10x"]
        print_table(header, generate_rows(sizes, options.only))


if __name__ == "__main__":
    main()
