"""Inputs just within the limits, and far past them, under a cap on memory and processor time.

python -m benchmarks.system.limits [WORD]      only the cases with WORD in their name
"""

import gzip
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

from PIL import Image

from benchmarks.timing import format_duration, get_program_path, print_table, run_process

STREET = Path(__file__).parents[2] / "data/samples/street.jpg"
MAX_GIGABYTES, MAX_CPU_SECONDS = 4, 60  # of address space, and of processor time
MB = 2**20

DETECT = ["detector", "detect", "{}"]
LABELS = ["detector", "evaluate", "{}"]
RANK = ["ranker", "rank", "tides of the sea", "{}"]
SCORE = ["ranker", "score", "{}", "--output", "{}.out"]
JUDGMENTS = ["ranker", "evaluate", "{}"]
PROSE = b"<p>The Moon pulls hardest on the side of the Earth that faces it, making tides.</p>\n"

Content = bytes | Callable[[Path], object]


def create_gzip_bomb(start: bytes, filler: bytes, gigabytes: int = 8) -> bytes:
    """A small gzip file that decompresses to `start` and then gigabytes of `filler`."""
    return gzip.compress(start) + gzip.compress(filler * (8 * MB // len(filler))) * 128 * gigabytes


def create_blank_png(side: int) -> bytes:
    def encode_chunk(content: bytes) -> bytes:
        return (
            struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))
        )

    header = encode_chunk(b"IHDR" + struct.pack(">IIBBBBB", side, side, 1, 0, 0, 0, 0))
    pixels = encode_chunk(b"IDAT" + zlib.compress(bytes(side * (1 + side // 8))))
    return b"\x89PNG\r\n\x1a\n" + header + pixels + encode_chunk(b"IEND")


def write_large_photo(path: Path) -> None:
    Image.open(STREET).resize((16320, 12240), Image.Resampling.BILINEAR).save(path, quality=90)


def write_sparse_file(path: Path) -> None:
    with path.open("wb") as file:
        file.truncate(5000 * MB)


def create_entity_bomb() -> bytes:
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    return f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><annotation>&e12;</annotation>'.encode()


def generate_cases() -> Iterator[tuple[str, bool, str, Content, list[str]]]:
    """A name, whether it is within the limits, the file's name and content, and the command."""
    yield "A 200-megapixel JPEG", True, "a.jpg", write_large_photo, DETECT
    yield "The same, drawn", True, "a.jpg", write_large_photo, [*DETECT, "--draw", "{}.drawn"]
    yield "A 30 MB page of prose", True, "a.html", PROSE * (30 * MB // len(PROSE)), RANK
    yield "A 30 MB page that is one word", True, "a.txt", b"a" * 30 * MB, RANK
    yield "A page nested 1,500 deep", True, "a.html", b"<div>" * 1500 + PROSE, RANK
    query = " ".join(f"w{n}" for n in range(3400))
    page = PROSE * (MB // len(PROSE))
    yield (
        "A query of 3,400 words, on a 1 MB page",
        True,
        "a.html",
        page,
        [*RANK[:2], query, "{}"],
    )
    yield "A PNG of 1,600 megapixels", False, "a.png", create_blank_png(40_000), DETECT
    tiny = [*DETECT, "--min-height", "0.5"]
    yield "People from half a pixel tall", False, "a.jpg", STREET.read_bytes(), tiny
    yield (
        "COCO labels, 8 GB decompressed",
        False,
        "a.json.gz",
        create_gzip_bomb(b'{"images": [', b"{},"),
        LABELS,
    )
    yield "COCO labels nested a million deep", False, "a.json", b'{"images":' + b"[" * MB, LABELS
    yield "VOC labels with nested entities", False, "a.xml", create_entity_bomb(), LABELS
    yield (
        "MOT labels, 8 GB decompressed",
        False,
        "gt.txt.gz",
        create_gzip_bomb(b"", b"1,1,1,1,9,9,1,1,1\n"),
        LABELS,
    )
    yield (
        "A detector model of 5 GB",
        False,
        "a",
        write_sparse_file,
        [*DETECT[:2], str(STREET), "--model", "{}"],
    )
    yield (
        "A ranker model of 5 GB",
        False,
        "a.safetensors",
        write_sparse_file,
        [*RANK, "--model", "{}"],
    )
    yield "A page, 8 GB decompressed", False, "a.html.gz", create_gzip_bomb(b"", PROSE), RANK
    yield "A page nested a million deep", False, "a.html", b"<div>" * MB + PROSE, RANK
    yield "A page of five million elements", False, "a.html", b"<br>x" * 5 * MB, RANK
    yield "Markdown of 30 MB", False, "a.md", b"*a [b " * 5 * MB, RANK
    yield "A query of 100,000 letters", False, "a.html", PROSE, [*RANK[:2], "ab " * 33_333, "{}"]
    header = b"query,text,label\n"
    yield (
        "Pairs: a line, 8 GB decompressed",
        False,
        "a.csv.gz",
        create_gzip_bomb(header + b"q,", b"a"),
        SCORE,
    )
    cell = create_gzip_bomb(header + b'q,"', b"many short lines\n")
    yield "Pairs: an open quote, 8 GB decompressed", False, "a.csv.gz", cell, SCORE
    yield (
        "Pairs: blank lines, 8 GB decompressed",
        False,
        "a.csv.gz",
        create_gzip_bomb(header, b"\n"),
        SCORE,
    )
    yield "Pairs: a million columns", False, "a.csv", b"query,text" + b",c" * MB + b"\nq,t\n", SCORE
    rows = create_gzip_bomb(header, b"tides,Two tides a day,1\n")
    yield "Judgments: rows, 8 GB decompressed", False, "a.csv.gz", rows, JUDGMENTS
    yield (
        "LETOR rows, 8 GB decompressed",
        False,
        "a.txt.gz",
        create_gzip_bomb(b"", b"1 qid:1 1:0.5\n"),
        JUDGMENTS,
    )
    yield "LETOR feature number 10^9", False, "a.txt", b"1 qid:1 1000000000:1\n", JUDGMENTS


def run_case(is_valid: bool, file: str, content: Content, command: list[str]) -> list[str]:
    with TemporaryDirectory() as directory:
        path = Path(directory, file)
        path.write_bytes(content) if isinstance(content, bytes) else content(path)
        capped = f'ulimit -v {MAX_GIGABYTES * MB}; ulimit -t {MAX_CPU_SECONDS}; exec "$@"'
        arguments = [
            get_program_path(command[0]),
            *(word.replace("{}", str(path)) for word in command[1:]),
        ]
        result = run_process(["sh", "-c", capped, "sh", *arguments], check=False)
    message = result.stderr.replace(f"{directory}/", "").strip().removeprefix("Error: ")
    refused = result.code == 1 and "\n" not in message and "out of memory" not in message
    outcome = "Works" if result.code == 0 else f"Refused: {message}"
    if not (result.code == 0 if is_valid else refused):
        outcome = f"WRONG, exit code {result.code}: {message[-200:]!r}"
    return [format_duration(result.cpu_seconds), f"{result.peak_mb:.0f} MB", outcome]


if __name__ == "__main__":
    word = "".join(sys.argv[1:])
    rows = ([name, *run_case(*case)] for name, *case in generate_cases() if word in name)
    print_table(["Input", "Processor time", "Peak memory", "Outcome"], rows)
