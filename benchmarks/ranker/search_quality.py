"""nDCG@10 of site search: beside its peers, with typos, and after training on the site.

    python -m benchmarks.ranker.search_quality WORK_DIRECTORY SITE... [--parts PART...]

A SITE is a directory with `pages.tar.xz` or `pages/`, `queries.jsonl` and one file in `qrels/`.
The part "pagefind" needs Node.js, and Pagefind's extended binary as `pagefind` on the PATH.
"""

import argparse
import json
import subprocess
import sys
import tarfile
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from random import Random
from urllib.parse import unquote

import numpy as np
import regex

from benchmarks.timing import print_table
from slidewise.ranker import (
    Index,
    Model,
    Ranker,
    SearchIndex,
    adapt_to_site,
    build_index,
    read_judgments,
)

SEARCH_COUNT = 5000
CLICK_RATES = {True: 0.9, False: 0.1}  # of an examined page, by whether it is relevant
PAGEFIND_SCRIPT = """
import { readFileSync } from "node:fs";
const directory = process.argv[1];
const readUrl = (url) => readFileSync(String(url).split("?")[0].replace("file://", ""));
globalThis.fetch = async (url) => new Response(readUrl(url));
const pagefind = await import(`${directory}/pagefind.js`);
await pagefind.options({ basePath: `${directory}/`, baseUrl: "/" });
const rankings = [];
for (const query of JSON.parse(readFileSync(0, "utf8"))) {
  const { results } = await pagefind.search(query);
  const hits = await Promise.all(results.slice(0, 10).map((hit) => hit.data()));
  rankings.push(hits.map((hit) => hit.raw_url));
}
console.log(JSON.stringify(rankings));
"""

type Query = tuple[str, Mapping[str, int]]  # its text, and its pages' grades


@dataclass(frozen=True)
class Site:
    name: str
    pages: Path
    index: SearchIndex
    queries: list[Query]

    @cached_property
    def rankings(self) -> dict[str, dict[str, float]]:
        """The logits of each query's top ten, with the default model."""
        return {text: self.index.rank(text, top=10) for text, _ in self.queries}

    def measure_gain(self, queries: Sequence[Query], model: Model) -> float:
        search = partial(self.index.rank, top=10, ranker=Ranker(model))
        return measure_ndcg(queries, search) - measure_ndcg(queries, self.rankings.__getitem__)


def extract_pages(directory: Path, work_directory: Path) -> Path:
    if (directory / "pages").is_dir():
        return directory / "pages"
    target = work_directory / directory.name
    if not target.exists():
        with tarfile.open(directory / "pages.tar.xz") as archive:
            archive.extractall(target, filter="data")
    return target / "pages" if (target / "pages").is_dir() else target


def open_site(directory: Path, work_directory: Path, query_count: int | None = None) -> Site:
    pages, index = (
        extract_pages(directory, work_directory),
        work_directory / "indexes" / directory.name,
    )
    build_index(pages, index)
    qrels = next((directory / "qrels").iterdir())
    data = read_judgments(qrels, collection=index, queries=directory / "queries.jsonl")
    # A training site's link texts and questions occur in its pages.
    query_ids = [name for name in data.labels if not name.startswith(("link-", "question-"))]
    query_ids = Random(0).sample(query_ids, min(query_count or len(query_ids), len(query_ids)))
    queries = [(data.queries[name], data.labels[name]) for name in query_ids]
    return Site(directory.name, pages, SearchIndex.open(index), queries)


def measure_ndcg(queries: Sequence[Query], search: Callable[[str], Iterable[str]]) -> float:
    def compute_dcg(grades: Sequence[int]) -> float:
        return sum(grade / np.log2(rank + 2) for rank, grade in enumerate(grades[:10]))

    return float(
        np.mean(
            [
                compute_dcg([grades.get(page_id, 0) for page_id in search(text)])
                / compute_dcg(sorted(grades.values(), reverse=True))
                for text, grades in queries
            ]
        )
    )


def measure_ranking(site: Site) -> dict[str, float]:
    baseline = Index(dict(site.index.pages))
    answered = [
        site.rankings[t] for t, grades in site.queries if any(map(grades.get, site.rankings[t]))
    ]
    return {
        "BM25": measure_ndcg(site.queries, baseline.search),
        "First stage": measure_ndcg(site.queries, site.index.retrieve),
        "Search": measure_ndcg(site.queries, site.rankings.__getitem__),
        "Wrongly told that no page is good": float(
            np.mean([max(r.values()) < 0 for r in answered])
        ),
    }


def measure_pagefind(site: Site) -> dict[str, float]:
    output = (site.index.directory.parent / f"{site.name}-pagefind").absolute()
    command = ["pagefind", "--site", site.pages, "--output-path", output, "--silent"]
    subprocess.run(command, check=True)
    (output / "package.json").write_text('{"type": "module"}')
    texts = [text for text, _ in site.queries]
    process = subprocess.run(
        ["node", "--input-type=module", "--eval", PAGEFIND_SCRIPT, output],
        input=json.dumps(texts),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    rankings = {
        text: [unquote(url + "index.html" * url.endswith("/")).lstrip("/") for url in urls]
        for text, urls in zip(texts, json.loads(process.stdout), strict=True)
    }
    return {"Pagefind": measure_ndcg(site.queries, rankings.__getitem__)}


def add_typo(text: str, rng: Random) -> str:
    """Delete, insert, replace or swap at any letter of a word that has four or more."""
    if not (words := list(regex.finditer(r"\p{Latin}{4,}", text))):
        return text
    word = rng.choice(words)
    offset = rng.randrange(word.start(), word.end() - 1)
    first, second = text[offset : offset + 2]
    letter = rng.choice(sorted(set("abcdefghijklmnopqrstuvwxyz") - {first.lower()}))
    pair = rng.choice([second, letter + first + second, letter + second, second + first])
    return text[:offset] + pair + text[offset + 2 :]


def measure_typos(site: Site) -> dict[str, float]:
    if site.index.language not in ("english", "german"):
        return {"Fraction kept with a typo": np.nan}
    rng = Random(0)
    misspelt = [(add_typo(text, rng), grades) for text, grades in site.queries]
    ndcg = measure_ndcg(misspelt, partial(site.index.rank, top=10))
    return {
        "Fraction kept with a typo": ndcg / measure_ndcg(site.queries, site.rankings.__getitem__)
    }


def measure_training(site: Site) -> dict[str, float]:
    return {"Gain without labels": site.measure_gain(site.queries, adapt_to_site(site.index).model)}


def simulate_clicks(site: Site, queries: Sequence[Query], path: Path) -> None:
    """Users examine rank k with probability 1 / k."""
    rng, rankings = Random(0), site.rankings
    with path.open("w") as log:
        for text, grades in rng.choices(queries, k=SEARCH_COUNT):
            clicked = [
                page_id
                for rank, page_id in enumerate(rankings[text], 1)
                if rng.random() < CLICK_RATES[grades.get(page_id, 0) > 0] / rank
            ]
            print(
                json.dumps({"query": text, "shown": [*rankings[text]], "clicked": clicked}),
                file=log,
            )


def measure_clicks(site: Site) -> dict[str, float]:
    """Each half of the queries is searched in turn, and the other half is then the new queries."""
    halves, gains = (site.queries[::2], site.queries[1::2]), []
    log = site.index.directory.parent / f"{site.name}-clicks.jsonl"
    for logged, new in (halves, halves[::-1]):
        simulate_clicks(site, logged, log)
        model = adapt_to_site(site.index, click_log=log).model
        gains.append([site.measure_gain(queries, model) for queries in (new, logged)])
    names = ("Gain from clicks: new queries", "Logged queries")
    return dict(zip(names, np.mean(gains, axis=0).tolist(), strict=True))


PARTS = {
    "pagefind": measure_pagefind,
    "ranking": measure_ranking,
    "typos": measure_typos,
    "training": measure_training,
    "clicks": measure_clicks,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("sites", type=Path, nargs="+")
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--queries", type=int, help="the size of a sample of each site's queries")
    arguments = parser.parse_args()
    results = {}
    for directory in arguments.sites:
        site = open_site(directory, arguments.work_directory, arguments.queries)
        results[site.name] = {
            k: v for part in arguments.parts for k, v in PARTS[part](site).items()
        }
        print(site.name, results[site.name], file=sys.stderr)
    rows = [[name, *result.values()] for name, result in results.items()]
    means = np.nanmean([row[1:] for row in rows], axis=0).tolist()
    print_table(["Site", *results[site.name]], [*rows, ["Mean", *means]])


if __name__ == "__main__":
    main()
