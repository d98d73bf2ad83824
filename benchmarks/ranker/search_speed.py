"""The speed of site search: queries, indexing, updates, and growth with the number of pages.

    python -m benchmarks.ranker.search_speed WORK_DIRECTORY SITE [--parts PART...]
        [--trec-dl DIRECTORY] [--reference-python PATH] [--sizes N...]

SITE is as for `search_quality`. A query's time is compared with that of lite ranking 100 TREC DL
passages in `--reference-python`, which may be another release's. "scale" indexes generated pages,
made of SITE's sentences, and keeps the indexes for "queries".
"""

import argparse
import json
import shutil
import statistics
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from random import Random

from benchmarks.ranker.search_quality import Site, open_site
from benchmarks.timing import (
    ONE_THREAD,
    format_duration,
    get_program_path,
    measure_seconds,
    measure_side_by_side,
    print_table,
    run_process,
)
from slidewise.ranker import SearchIndex

RANKER = get_program_path("ranker")
REFERENCE_SCRIPT = """
import statistics, sys, time
from slidewise.ranker import Ranker, read_judgments
data = read_judgments(sys.argv[1], "test", sys.argv[1] + "/candidates/test.trec.gz")
ranker, times = Ranker.load("lite", threads=1), []
for query, ids in [*data.candidates.items()] * 2:
    texts, start = [data.pages[name].text for name in ids], time.perf_counter()
    ranker.rank(data.queries[query], texts)
    times.append(time.perf_counter() - start)
print(statistics.median(times[len(times) // 2 :]))
"""


def measure_queries(site: Site, work_directory: Path, trec_dl: Path, python: str) -> None:
    """The index is warmed with half of the queries, and timed on the other half."""
    reference = json.loads(
        run_process([python, "-c", REFERENCE_SCRIPT, trec_dl], env=ONE_THREAD).stdout
    )
    rows = [["lite on 100 TREC DL passages", format_duration(reference), "", ""]]
    texts = [text for text, _ in site.queries]
    generated = sorted(work_directory.glob("indexes/generated-*"))
    for index in [site.index, *map(SearchIndex.open, generated)]:
        times = [measure_seconds(partial(index.search, text)) for text in texts][len(texts) // 2 :]
        median, slow = statistics.median(times), statistics.quantiles(times, n=20)[-1]
        name = f"`search` on {len(index.pages):,} pages"
        rows.append([name, *map(format_duration, (median, slow)), f"{median / reference:.2f}x"])
    print_table(["Query", "Median", "95th percentile", "Against lite"], rows)


def measure_indexing(site: Site, work_directory: Path) -> None:
    pages, output = work_directory / "copy", work_directory / "indexes/copy"
    for directory in (pages, output):
        shutil.rmtree(directory, ignore_errors=True)
    shutil.copytree(site.pages, pages)
    command = [RANKER, "index", pages, "--output", output]
    pagefind_output = work_directory / "pagefind"
    results = {
        "Pagefind": run_process(["pagefind", "--site", pages, "--output-path", pagefind_output]),
        "`ranker index`": run_process(command),
    }
    changed = pages / next(iter(site.queries[0][1]))
    changed.write_bytes(changed.read_bytes().replace(b"</p>", b" An added sentence.</p>"))
    results["Again, one page changed"] = run_process(command)
    print_table(
        [f"Indexing {len(site.index.pages):,} pages", "Time", "CPU time", "Largest process"],
        [
            [name, *map(format_duration, (r.seconds, r.cpu_seconds)), f"{r.peak_mb:.0f} MB"]
            for name, r in results.items()
        ],
    )


def measure_process(site: Site) -> None:
    query = site.queries[0][0]
    pages = [site.pages / page_id for page_id in Random(0).sample(list(site.index.pages), 10)]
    commands = {
        "`ranker rank` on ten pages": [RANKER, "rank", query, *pages],
        "`ranker search`": [RANKER, "search", site.index.directory, query],
    }
    times = measure_side_by_side({name: partial(run_process, c) for name, c in commands.items()})
    print_table(["Whole process", "Time"], [[k, format_duration(v)] for k, v in times.items()])


def generate_pages(site: Site, count: int) -> Iterator[str]:
    """Each mixes two of the site's pages, and adds links and words that no other page has."""
    rng = Random(0)
    pages = [(page.title, page.text.split("\n")) for page in site.index.pages.values()]
    for _ in range(count):
        (title, lines), (heading, other_lines), *targets = rng.sample(pages, 7)
        sections = [rng.sample(each, min(len(each), 10)) for each in (lines, other_lines)]
        first, second = ("<p>" + "<p>".join(each).replace("<!", "")[:1500] for each in sections)
        numbers = rng.sample(range(count), len(targets))
        links = [
            f'<a href="/{number // 1000}/{number}.html">{text}</a>'
            for number, (text, _) in zip(numbers, targets, strict=True)
        ]
        words = " ".join("".join(rng.choices("aeioubdgklmnprst", k=9)) for _ in range(3))
        yield (
            f'<meta charset="utf-8"><title>{title}</title><main><h1>{title}</h1>{first}'
            f"<h2>{heading}</h2>{second}<p>{words}: {', '.join(links)}</main>"
        )


def measure_scale(site: Site, work_directory: Path, sizes: Sequence[int]) -> None:
    rows = []
    for size in sizes:
        pages, output = work_directory / "generated", work_directory / f"indexes/generated-{size}"
        shutil.rmtree(output, ignore_errors=True)
        for number, html in enumerate(generate_pages(site, size)):
            (pages / f"{number // 1000}").mkdir(parents=True, exist_ok=True)
            (pages / f"{number // 1000}/{number}.html").write_text(html, encoding="utf-8")
        # One process, so that its CPU time and peak memory are those of the whole job.
        result = run_process([RANKER, "index", pages, "--output", output, "--threads", 1])
        disk_mb = sum(path.stat().st_size for path in output.rglob("*")) / 1e6
        cpu_time = format_duration(result.cpu_seconds)
        rows.append([f"{size:,}", cpu_time, f"{disk_mb:.0f} MB", f"{result.peak_mb:.0f} MB"])
        shutil.rmtree(pages)
    print_table(["Pages", "CPU time", "Disk", "Peak memory"], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("site", type=Path)
    parser.add_argument("--trec-dl", type=Path, help="TREC DL 2019, with its candidates")
    parser.add_argument("--reference-python", default=sys.executable)
    parser.add_argument("--sizes", type=int, nargs="+", default=[10_000, 100_000])
    names = ["scale", "queries", "indexing", "process"]
    parser.add_argument("--parts", nargs="+", choices=names, default=names)
    arguments = parser.parse_args()
    if "queries" in arguments.parts and not arguments.trec_dl:
        parser.error("the part 'queries' needs --trec-dl")
    work_directory = arguments.work_directory
    site = open_site(arguments.site, work_directory)
    if "scale" in arguments.parts:
        measure_scale(site, work_directory, arguments.sizes)
    if "queries" in arguments.parts:
        measure_queries(site, work_directory, arguments.trec_dl, arguments.reference_python)
    if "indexing" in arguments.parts:
        measure_indexing(site, work_directory)
    if "process" in arguments.parts:
        measure_process(site)


if __name__ == "__main__":
    main()
