"""Training lists from the sites: each query with BM25's best pages."""

import json
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from random import Random

from slidewise.ranker.pages.files import read_page
from slidewise.ranker.pages.page import Page
from slidewise.ranker.text.languages import ENGLISH, detect_collection_language

from .handbook_sites import build_handbook_site
from .info_sites import build_info_site
from .lists import LIST_SIZES, Pool, QueryList
from .sites import SITES, build_site
from .source_sites import build_source_site

SITE_BUILDERS = {
    **dict.fromkeys(SITES, build_site),
    **dict.fromkeys(("coreutils", "groff"), build_info_site),
    **dict.fromkeys(("lyx-en", "lyx-de", "mate-en", "mate-zh", "man-zh"), build_source_site),
    "handbook-index-zh": build_handbook_site,
}
VALIDATION_SITES = ("exim", "fftw", "lilypond")  # prefixes; nothing is trained on these
MAX_LINK_QUERIES = 80
MAX_VALIDATION_QUERIES = 350
FORM_WEIGHTS = {"whole": 5, "no URL": 3, "text": 1, "outline": 1}


def convert_page(page: Page, form: str) -> Page:
    """The page as callers often supply it: from a crawl, a table, or a list of headings."""
    match form:
        case "no URL":
            return replace(page, url="")
        case "text":
            return Page(page.text, page.title, language=page.language)
        case "outline":
            return Page(" ".join(page.headings), page.title, page.url, language=page.language)
    return page


def build_site_lists(directory: Path) -> Iterator[QueryList]:
    name, root = directory.name, directory / "pages"
    pages = {}
    for path in sorted(root.rglob("*.html")):
        page_id = path.relative_to(root).as_posix()
        pages[page_id] = replace(read_page(path), url=page_id)
    language = detect_collection_language(pages.values())
    pool, rng = Pool(list(pages.values()), language), Random(name)
    forms = {form: {p.url: convert_page(p, form) for p in pool.pages} for form in FORM_WEIGHTS}
    relevant = defaultdict(set)
    for line in (directory / "qrels/train.tsv").read_text("utf-8").splitlines()[1:]:
        query_id, page_id, _ = line.split("\t")
        relevant[query_id].add(page_id)
    lines = (directory / "queries.jsonl").read_text("utf-8").splitlines()
    records = [json.loads(line) for line in rng.sample(lines, len(lines))]
    is_validation = name.startswith(VALIDATION_SITES)
    links = [record for record in records if record["_id"].startswith("link")]
    records = [record for record in records if not record["_id"].startswith("link")]
    records = (
        records[:MAX_VALIDATION_QUERIES] if is_validation else records + links[:MAX_LINK_QUERIES]
    )
    for record in records:
        targets, kind = relevant[record["_id"]], record["_id"].partition("-")[0]
        split, form = "validation", "whole"
        if not is_validation:
            is_matcher = language == ENGLISH and zlib.crc32(min(targets).encode()) % 10 < 3
            split = "matcher" if is_matcher else "classifier"
            (form,) = rng.choices(list(FORM_WEIGHTS), list(FORM_WEIGHTS.values()))
        candidates, ranks = pool.fill(record["text"], [], LIST_SIZES[split])
        labels = tuple(int(page.url in targets) for page in candidates)
        if any(labels):
            converted = tuple(forms[form][page.url] for page in candidates)
            yield QueryList(name, kind, split, record["text"], converted, labels, ranks)
