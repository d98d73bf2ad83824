"""One request to `detector serve` on loopback, beside decoding and detecting in Python.

python -m benchmarks.detector.server
"""

import io
from collections.abc import Iterator
from contextlib import closing
from functools import partial
from http.client import HTTPConnection
from pathlib import Path

import httpx
from PIL import Image

from benchmarks.timing import (
    format_duration,
    get_program_path,
    measure_side_by_side,
    print_table,
    start_server,
)
from slidewise.detector import Detector

STREET = Path(__file__).parents[2] / "data/samples/street.jpg"
SIZES = [(320, 320), (640, 480), (1920, 1080)]  # Frigate sends the first


def post_form(connection: HTTPConnection, request: httpx.Request) -> None:
    connection.request("POST", request.url.path, request.read(), dict(request.headers))
    response = connection.getresponse()
    assert b"predictions" in response.read(), response.status


def generate_rows(url: str) -> Iterator[list[str]]:
    detector = Detector.load()
    with closing(HTTPConnection(url.removeprefix("http://"), timeout=60)) as connection:
        for size in SIZES:
            Image.open(STREET).resize(size).save(file := io.BytesIO(), "JPEG")
            jpeg = file.getvalue()
            request = httpx.Request("POST", f"{url}/v1/vision/detection", files={"image": jpeg})
            calls = {
                "python": partial(detector.detect, jpeg),
                "http": partial(post_form, connection, request),
            }
            python, http = measure_side_by_side(calls, repeats=25, warm_up=3).values()
            yield [
                "{}x{}".format(*size),
                *map(format_duration, (python, http)),
                f"{http / python:.2f}x",
            ]


if __name__ == "__main__":
    with start_server([get_program_path("detector"), "serve"]) as (server_url, _):
        print_table(
            ["JPEG", "`Detector.detect`", "HTTP request", "Ratio"], generate_rows(server_url)
        )
