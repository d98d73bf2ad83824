"""nDCG@10 of lite and deep beside BM25 and the cross-encoders; the flag; answers against echoes.

Usage: python -m benchmarks.ranker.quality DATA [--model MODEL]... [--part PART]...
"""

import argparse
import tarfile
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from random import Random

import numpy as np

from benchmarks.timing import print_table
from slidewise.core.arrays import Array
from slidewise.ranker import Index, Page, Ranker, read_judgments
from slidewise.ranker.evaluation.decision import measure_decision
from slidewise.ranker.evaluation.measures import measure_queries
from slidewise.ranker.formats.judgments import Judgments
from slidewise.ranker.formats.runs import Run, read_run
from slidewise.ranker.text.stop_words import STOP_WORDS

COLLECTIONS = {
    **{"trec-dl-2019": "test", "trec-dl-2020": "test"},
    **{"scifact": "sample", "nfcorpus": "sample", "cranfield": "sample"},
}
SITES = ("postgresql", "libreoffice-en", "libreoffice-de", "libreoffice-zh")
PEERS = {"TinyBERT-L2": "tinybert-l2", "MiniLM-L6": "minilm-l6"}
HELD_OUT_SOURCES = ("squad", "fiqa-answers")  # the recipe trains on neither
MEASURE = "nDCG@10"
SAMPLE_QUERIES = 300  # of XQuAD and of the held-out sources
PARTS = ("collections", "sites", "others", "flag")

type Scores = dict[str, dict[str, Array]]  # nDCG@10 by system, by set, for each query


def load_judgments(path: Path, split: str | None = None, run: Path | None = None) -> Judgments:
    judgments = read_judgments(path, split, run)
    assert isinstance(judgments, Judgments)
    return judgments


def search_collection(judgments: Judgments, depth: int) -> Judgments:
    """`judgments` with our first stage's best pages as its candidates."""
    index = Index(judgments.pages)
    run = {query: index.search(judgments.queries[query], depth) for query in judgments.labels}
    return replace(judgments, candidates=run)


def sample_queries(judgments: Judgments) -> Judgments:
    queries = Random(0).sample(sorted(judgments.labels), SAMPLE_QUERIES)
    return replace(judgments, labels={query: judgments.labels[query] for query in queries})


@cache
def load_site(directory: Path) -> Judgments:
    with tempfile.TemporaryDirectory() as root, tarfile.open(directory / "pages.tar.xz") as archive:
        archive.extractall(root, filter="data")
        pages_directory = next(Path(root).glob("pages"), Path(root))
        judgments = read_judgments(
            directory / "qrels/test.tsv",
            collection=pages_directory,
            queries=directory / "queries.jsonl",
        )
    assert isinstance(judgments, Judgments)
    return search_collection(judgments, 50)


def rerank(ranker: Ranker, judgments: Judgments) -> Run:
    prepare = cache(lambda page_id: ranker.prepare([judgments.pages[page_id]])[0])
    run = {}
    for query, candidates in (judgments.candidates or {}).items():
        ids = [page_id for page_id in candidates if page_id in judgments.pages]
        hits = ranker.rank(judgments.queries[query], map(prepare, ids))
        run[query] = {ids[hit.index]: float(-rank) for rank, hit in enumerate(hits)}
    return run


def iterate_sets(root: Path, part: str) -> Iterator[tuple[str, Judgments, dict[str, Run]]]:
    """Each set's name, its judgments with candidates, and its baselines' runs."""
    if part == "collections":
        for name, split in COLLECTIONS.items():
            directory = root / "test" / name
            path = directory / f"candidates/{split}.trec.gz"
            runs = {peer: read_run(directory / f"peers/{f}.trec.gz") for peer, f in PEERS.items()}
            yield name, load_judgments(directory, split, path), {"BM25": read_run(path)} | runs
    elif part == "sites":
        for name in SITES:
            judgments = load_site(root / "sites" / name)
            yield name, judgments, {"BM25": judgments.candidates or {}}
    else:
        for tag in "ar", "hi", "ru":
            judgments = load_judgments(root / f"test/xquad-{tag}", "test")
            judgments = search_collection(sample_queries(judgments), 50)
            yield f"xquad-{tag}", judgments, {"BM25": judgments.candidates or {}}
        for name, judgments in (
            ("esci-us", load_judgments(root / "test/esci-us", "test")),
            ("stanford-web", load_judgments(root / "stanford-web/dev.csv.gz")),
        ):
            index = Index(judgments.pages)
            run = {q: index.score(judgments.queries[q], ids) for q, ids in judgments.labels.items()}
            yield name, replace(judgments, candidates=run), {"BM25": run}


def format_differences(ours: Mapping[str, Array], theirs: Mapping[str, Array]) -> list[str]:
    """For each set and for their mean, with a 95% interval from resampling each set's queries."""
    rng = np.random.default_rng(0)
    gains = [ours[name] - theirs[name] for name in ours]
    means = [gain.mean() for gain in gains]
    resampled = [rng.choice(gain, (5000, len(gain))).mean(axis=1) for gain in gains]
    pairs = zip([*means, np.mean(means)], [*resampled, np.mean(resampled, axis=0)], strict=True)
    return [
        "{:+.3f} ({:+.3f}, {:+.3f})".format(mean, *np.percentile(draws, [2.5, 97.5]))
        for mean, draws in pairs
    ]


def print_ranking(root: Path, part: str, rankers: Mapping[str, Ranker]) -> None:
    scores: Scores = {}
    for name, judgments, runs in iterate_sets(root, part):
        for system, run in (runs | {m: rerank(r, judgments) for m, r in rankers.items()}).items():
            values = measure_queries(judgments.labels, run, [MEASURE])[MEASURE]
            scores.setdefault(system, {})[name] = values
    header = [*scores["BM25"], "Mean"]
    means = {system: [float(v.mean()) for v in sets.values()] for system, sets in scores.items()}
    print_table([MEASURE, *header], [[s, *v, float(np.mean(v))] for s, v in means.items()])
    systems = list(scores)
    print_table(
        ["Difference", *header],
        [
            [f"{model} - {other}", *format_differences(scores[model], scores[other])]
            for model in rankers
            for other in systems[: systems.index(model)]
        ],
    )


def create_echoes(query: str, rng: Random) -> list[Page]:
    words = query.lower().rstrip("?").split()
    keywords = [word for word in words if word not in STOP_WORDS["english"]] or words
    return [Page(query), Page(" ".join(rng.sample(keywords, len(keywords))))]


def print_flag(root: Path, rankers: Mapping[str, Ranker]) -> None:
    """Each query has its first relevant page and BM25's four best others."""
    sets = {
        name: search_collection(sample_queries(load_judgments(root / "train" / name, "train")), 20)
        for name in HELD_OUT_SOURCES
    }
    sets |= {name: load_site(root / "sites" / name) for name in SITES[:2]}
    rows = []
    for name, judgments in sets.items():
        pairs, echo_pairs, labels, rng = [], [], [], Random(0)
        for query_id, grades in judgments.labels.items():
            query = judgments.queries[query_id]
            others = [each for each in (judgments.candidates or {})[query_id] if each not in grades]
            ids = [max(grades, key=grades.__getitem__), *others[:4]]
            pairs += [(query, judgments.pages[each]) for each in ids]
            labels += [True] + [False] * (len(ids) - 1)
            echo_pairs += [(query, echo) for echo in create_echoes(query, rng)]
        for model, ranker in rankers.items():
            scores, relevant = ranker.score(pairs), np.array(labels)
            decision, wins = measure_decision(scores, relevant), ""
            if name in HELD_OUT_SOURCES:
                echoes = ranker.score(echo_pairs).reshape(-1, 2).max(axis=1)
                wins = f"{np.mean(scores[relevant] > echoes):.1%}"
            figures = decision.precision, decision.recall, decision.calibration_error
            rows.append([model, name, *figures, wins])
    header = ["Model", "Source", "Precision", "Recall", "Calibration error", "Beats both echoes"]
    print_table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--model", action="append", help="default: lite and deep")
    parser.add_argument("--part", action="append", choices=PARTS)
    arguments = parser.parse_args()
    rankers = {name: Ranker.load(name) for name in arguments.model or ["lite", "deep"]}
    for part in arguments.part or PARTS:
        if part == "flag":
            print_flag(arguments.data / "relevance", rankers)
        else:
            print_ranking(arguments.data / "relevance", part, rankers)


if __name__ == "__main__":
    main()
