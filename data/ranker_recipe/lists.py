"""Training lists from passage collections: a query, its candidate pages and their labels.

Besides the collections' own queries, lists are made from keyword forms of them, from sentences
used as long queries, and from synthetic web queries, which only the cross-encoders label.
"""

import json
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from random import Random

import bm25s
from bm25s.stopwords import STOPWORDS_EN_PLUS

from slidewise.ranker import read_judgments
from slidewise.ranker.formats.judgments import Judgments
from slidewise.ranker.pages.page import Page
from slidewise.ranker.text.analyser import extract_terms

MAX_QUERIES = {  # by source
    **{"msmarco-sample": 1000, "msmarco-dev": 7100, "wikiqa": 3100, "nq-sample": 5000},
    **{"boolq": 1500, "squad-shifts": 4000, "lotte-answers": 7000, "stackexchange": 5000},
    **{"science-titles": 4300, "skeptics": 1100, "cosqa": 1000},
    **{"squad": 500, "trecqa": 300, "fiqa-answers": 500},
}
VALIDATION_SOURCES = ("squad", "trecqa", "fiqa-answers")  # nothing is trained on these
JUDGED_SOURCES = ("msmarco-sample", "wikiqa", "trecqa")  # these label negatives too
LIST_SIZES = {"matcher": 8, "classifier": 20, "validation": 30}  # by split
STOP_WORDS = frozenset(STOPWORDS_EN_PLUS)
_SENTENCE_END = re.compile(r"(?<=[a-z0-9) ][.?!])\s+(?=[A-Z])")


@dataclass(frozen=True)
class QueryList:
    source: str
    kind: str  # "judged", "question", "keywords", "sentence", "short"... or a site's kind
    split: str  # what it trains, "matcher" or "classifier"; or "validation"
    query: str
    pages: tuple[Page, ...]
    labels: tuple[int, ...] | None  # None where only the cross-encoders score the pages
    ranks: tuple[int, ...] = ()  # BM25's, from 0

    @property
    def is_site(self) -> bool:
        return self.source not in MAX_QUERIES

    @property
    def is_retrieved(self) -> bool:
        """Whether BM25 ranks a relevant page high enough for a list of this length."""
        pairs = zip(self.labels or (), self.ranks, strict=False)
        return any(label and rank < len(self.pages) for label, rank in pairs)


class Pool:
    """Pages from which BM25 mines hard negatives."""

    def __init__(self, pages: Sequence[Page], language: str = "english") -> None:
        self.pages, self.language = list(dict.fromkeys(pages)), language
        self.indices = {page: index for index, page in enumerate(self.pages)}
        self.index = bm25s.BM25(k1=1.2, b=0.75)
        terms = [extract_terms(f"{p.title} {p.text}", language, aliases=True) for p in self.pages]
        self.index.index(terms, show_progress=False)

    def fill(
        self, query: str, pages: Sequence[Page], size: int
    ) -> tuple[tuple[Page, ...], tuple[int, ...]]:
        """`pages`, then BM25's best others, up to `size` in all; and each one's BM25 rank."""
        words = extract_keywords(query) if self.language == "english" else query
        scores = self.index.get_scores(extract_terms(words or query, self.language) or ["?"])
        best = (-scores).argpartition(min(size, len(scores) - 1))[:size]
        mined = (self.pages[i] for i in sorted(best, key=lambda i: (-scores[i], i)) if scores[i])
        candidates = tuple(dict.fromkeys([*pages, *mined]))[:size]
        selected = scores[[self.indices[page] for page in candidates]]
        return candidates, tuple(int((scores >= score).sum()) - 1 for score in selected)


def select_split(key: str) -> str:
    """By a hash of the relevant page, so that the classifier sees pages new to the matcher."""
    return "classifier" if zlib.crc32(key.encode()) % 10 < 2 else "matcher"


def extract_keywords(query: str) -> str:
    return " ".join(word for word in re.findall(r"\w+", query.lower()) if word not in STOP_WORDS)


def read_source(data_directory: Path, source: str) -> Judgments:
    """A source's judgments, without the SQuAD items that the XQuAD test sets translate."""
    data = read_judgments(data_directory / "relevance/train" / source, "train")
    assert isinstance(data, Judgments)
    if source != "squad":
        return data
    path = data_directory / "relevance/test/xquad-exclude-from-squad.json"
    excluded = {name for names in json.loads(path.read_text()).values() for name in names}
    labels = {q: judged for q, judged in data.labels.items() if not excluded & {q, *judged}}
    pages = {name: page for name, page in data.pages.items() if name not in excluded}
    return Judgments(name=data.name, queries=data.queries, labels=labels, pages=pages)


def build_passage_lists(data_directory: Path, source: str) -> Iterator[QueryList]:
    data, rng = read_source(data_directory, source), Random(source)
    queries = rng.sample(list(data.labels), min(len(data.labels), MAX_QUERIES[source]))
    if source in JUDGED_SOURCES:
        yield from _build_judged_lists(source, data, queries)
        return
    pool = Pool(list(data.pages.values()))
    for number, query_id in enumerate(queries):
        relevant = [name for name, grade in data.labels[query_id].items() if grade > 0]
        if not relevant:
            continue
        split = "validation" if source in VALIDATION_SOURCES else select_split(relevant[0])
        pages = [data.pages[name] for name in relevant]
        variants = {"question": data.queries[query_id]}
        if number % 4 == 0 and (keywords := extract_keywords(variants["question"]).split()):
            start = rng.randrange(max(len(keywords) - 3, 1))
            variants["keywords"] = " ".join(keywords[start : start + 4])
        for kind, query in variants.items():
            candidates, ranks = pool.fill(query, pages, LIST_SIZES[split])
            labels = tuple(int(page in pages) for page in candidates)
            yield QueryList(source, kind, split, query, candidates, labels, ranks)
        sentences = _SENTENCE_END.split(pages[0].text)
        query = sentences.pop(rng.randrange(len(sentences)))
        if number % 4 == 1 and len(sentences) >= 3 and 7 <= len(query.split()) <= 30:
            candidates, ranks = pool.fill(query, pages[:1], LIST_SIZES[split])
            candidates = (Page(" ".join(sentences), pages[0].title), *candidates[1:])
            labels = (1,) + (0,) * (len(candidates) - 1)
            yield QueryList(source, "sentence", split, query, candidates, labels, ranks)


def _build_judged_lists(source: str, data: Judgments, queries: list[str]) -> Iterator[QueryList]:
    """Each query's judged passages; and for Bing's candidates, synthetic queries too."""
    rng = Random(source)
    groups = {query: _group_passages(source, data, query) for query in queries}
    pool = Pool([page for passages in groups.values() for page in passages])
    templates = _extract_templates([data.queries[query] for query in queries])
    for query_id, passages in groups.items():
        query = data.queries[query_id]
        split = select_split(next(iter(data.labels[query_id])))
        split = "validation" if source in VALIDATION_SOURCES else split
        pages, ranks = pool.fill(query, list(passages), 16 if source == "msmarco-sample" else 10)
        labels = tuple(passages.get(page, 0) for page in pages)
        yield QueryList(source, "judged", split, query, pages, labels, ranks)
        for _ in range(8 if source == "msmarco-sample" and split == "matcher" else 0):
            sample = rng.sample(list(passages), min(len(passages), 8))
            query = _generate_query(sample[:2], templates, rng)
            yield QueryList(source, "synthetic", split, query, tuple(sample), None)


def build_short_answer_lists(data_directory: Path) -> Iterator[QueryList]:
    """WikiQA's answer sentences against BM25's best other sentences.

    No other source has texts this short, and without them the classifier takes one for an echo.
    """
    data = read_source(data_directory, "wikiqa")
    pool = Pool(list(data.pages.values()))
    for query_id, judged in data.labels.items():
        answers = [data.pages[name] for name, grade in judged.items() if grade]
        if answers and select_split(next(iter(judged))) == "classifier":
            query = data.queries[query_id]
            pages, ranks = pool.fill(query, answers, LIST_SIZES["classifier"])
            labels = tuple(int(page in answers) for page in pages)
            yield QueryList("wikiqa", "short", "classifier", query, pages, labels, ranks)


def _group_passages(source: str, data: Judgments, query_id: str) -> dict[Page, int]:
    """At most 12 passages with their grades. WikiQA's sentences are joined into passages."""
    judged, rng = data.labels[query_id], Random(query_id)
    passages: dict[Page, int] = {}
    texts, grade, word_count = [], 0, rng.randint(30, 65)
    for number, name in enumerate(judged, 1):
        texts.append(data.pages[name].text)
        grade = max(grade, judged[name])
        text = " ".join(texts)
        if source != "wikiqa" or number == len(judged) or len(text.split()) >= word_count:
            passages[Page(text)] = grade
            texts, grade, word_count = [], 0, rng.randint(30, 65)
    selected = sorted(passages, key=lambda page: (-passages[page], rng.random()))[:12]
    return {page: passages[page] for page in selected}


def _extract_templates(queries: Sequence[str]) -> list[str]:
    """Real queries with "@" for each run of uncommon words: "how long does @ last"."""
    split = [re.findall(r"\w+", query.lower()) for query in queries]
    counts = Counter(word for words in split for word in words)
    templates = []
    for words in split:
        masked = [word if word in STOP_WORDS or counts[word] >= 6 else "@" for word in words]
        template = " ".join(word for word, _ in groupby(masked))
        if 1 <= template.count("@") <= 2:
            templates.append(template)
    return templates


def _generate_query(passages: Sequence[Page], templates: Sequence[str], rng: Random) -> str:
    """Phrases from the passages, alone or in the template of a real query."""

    def sample_phrase() -> str:
        words = re.findall(r"\w+|[^\w\s]", rng.choice(passages).text.lower())
        grouped = groupby(words, lambda word: word.isalpha() and word not in STOP_WORDS)
        runs = [list(run) for is_content, run in grouped if is_content] or [["it"]]
        run = rng.choices(runs, [max(counts[word] for word in run) or 1 for run in runs])[0]
        start = rng.randrange(max(1, len(run) - 2))
        return " ".join(run[start : start + 3])

    counts = Counter(re.findall(r"\w+", " ".join(page.text for page in passages).lower()))
    template = rng.choice(templates) if rng.random() < 0.7 else rng.choice(["@", "@ @", "@ @ @"])
    for _ in range(template.count("@")):
        template = template.replace("@", sample_phrase(), 1)
    return " ".join(dict.fromkeys(template.split()))
