"""Reading pages: what is kept, how fast beside Trafilatura, and how the cost grows with size.

python -m benchmarks.ranker.pages DATA [quality] [speed] [growth]
"""

import json
import random
import sys
import tarfile
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from benchmarks.timing import format_duration, measure_seconds, measure_side_by_side, print_table
from slidewise.ranker import Page, Ranker
from slidewise.ranker.pages.html import hints

REPEAT_COUNT = 3


def read_saved_pages(data: Path) -> tuple[dict[str, bytes], dict]:
    """Each page's bytes, and its expected snippets, by file name."""
    with tarfile.open(data / "relevance/web-pages.tar.xz") as archive:
        files = {Path(m.name).name: archive.extractfile(m).read() for m in archive if m.isfile()}
    expected = json.loads(files["expected.json"])
    return {name: files[name] for name in sorted(expected)}, expected


def extract_with_trafilatura(pages: Mapping[str, bytes]) -> dict[str, str]:
    import trafilatura
    from trafilatura.meta import reset_caches

    reset_caches()
    return {
        name: trafilatura.extract(html, include_comments=False) or ""
        for name, html in pages.items()
    }


def extract_with_slidewise(pages: Mapping[str, bytes]) -> dict[str, str]:
    for cached in (hints._get_names_hint, hints._get_name_hint):  # as if every site were new
        cached.cache_clear()
    parsed = {name: Page.from_html(html) for name, html in pages.items()}
    return {name: f"{page.title} {page.text}" for name, page in parsed.items()}


EXTRACTORS = {"Slidewise": extract_with_slidewise, "Trafilatura": extract_with_trafilatura}


def format_kept_fraction(texts: Mapping[str, str], expected: dict, kind: str) -> str:
    matches = [
        " ".join(snippet.split()) in " ".join(text.split())
        for name, text in texts.items()
        for snippet in expected[name][kind]
    ]
    return f"{sum(matches) / len(matches):.1%} ({sum(matches)} of {len(matches)})"


def measure_quality(data: Path) -> None:
    pages, expected = read_saved_pages(data)
    texts = {name: extract(pages) for name, extract in EXTRACTORS.items()}
    print_table(
        ["Reader", "Main text kept", "Boilerplate kept"],
        (
            [name, *(format_kept_fraction(each, expected, kind) for kind in ("with", "without"))]
            for name, each in texts.items()
        ),
    )


def measure_speed(data: Path) -> None:
    pages, _ = read_saved_pages(data)
    calls = {name: lambda extract=extract: extract(pages) for name, extract in EXTRACTORS.items()}
    times = measure_side_by_side(calls, REPEAT_COUNT)
    print_table(
        ["Reader", "Time a page", "Speed"],
        (
            [name, format_duration(seconds / len(pages)), f"{times['Trafilatura'] / seconds:.1f}x"]
            for name, seconds in times.items()
        ),
    )


def generate_text(words: Iterable[str], separator: str, full_stop: str, byte_count: int) -> bytes:
    """One paragraph of random sentences."""
    rng, words = random.Random(0), list(words)
    sentences = [separator.join(rng.choices(words, k=12)) + full_stop for _ in range(20_000)]
    mean_size = len("".join(sentences).encode()) / len(sentences)
    return "".join(rng.choices(sentences, k=int(byte_count / mean_size))).encode()


def measure_growth(data: Path) -> None:
    rng = random.Random(0)
    english = ["".join(rng.choices("etaoinshrdlu", k=rng.randint(2, 9))) for _ in range(5000)]
    chinese = ["".join(chr(0x4E00 + rng.randrange(3000)) for _ in range(2)) for _ in range(5000)]
    cases: dict[str, tuple[int, Callable[[int], bytes], Callable[[bytes], Page]]] = {
        "Latin letters": (
            3_000_000,
            lambda n: generate_text(english, " ", ". ", n),
            Page.from_text,
        ),
        "Chinese": (3_000_000, lambda n: generate_text(chinese, "", "。", n), Page.from_text),
        "`![a` as Markdown": (200_000, lambda n: b"![a" * (n // 3), Page.from_markdown),
        "HTML paragraphs": (200_000, lambda n: b"<p>a <b>b</b>." * (n // 14), Page.from_html),
    }

    def measure_case(name: str) -> list[str]:
        byte_count, generate, read = cases[name]
        Ranker.load(threads=1).rank("warm-up", [read(generate(10_000))])
        times = []
        for content in (generate(byte_count), generate(10 * byte_count)):
            ranker = Ranker.load(threads=1)
            query = "自行车" if name == "Chinese" else "bicycle repair"
            times.append(measure_seconds(lambda: ranker.rank(query, [read(content)])))  # noqa: B023
        growth = f"{times[1] / times[0]:.1f}x"
        return [name, f"{byte_count / 1e6:g} MB", *map(format_duration, times), growth]

    header = ["Page", "Size", "Reading and ranking", "At ten times the size", "Growth"]
    print_table(header, map(measure_case, cases))


if __name__ == "__main__":
    sections = {"quality": measure_quality, "speed": measure_speed, "growth": measure_growth}
    for section in sys.argv[2:] or sections:
        sections[section](Path(sys.argv[1]))
