"""Trains the site classifiers that `ranker search` uses, on Debian's manuals.

    python -m data.ranker_recipe.site_classifiers WORK_DIRECTORY

APT needs a `deb-src` entry. It prints nDCG@10 under cross-validation that holds out whole
sites, then trains on all of them. Run it again whenever lite changes, since lite's logit is one of
the signals.
"""

import argparse
import re
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.losses import binary_cross_entropy
from slidewise.core.storage.model_file import ModelFile, save_model
from slidewise.core.training import ArrayTask, Examples, Settings, train
from slidewise.ranker import Ranker, SearchIndex, build_index, read_judgments
from slidewise.ranker.scoring.classifier import PairClassifier
from slidewise.ranker.search.querying.site_model import (
    COLUMNS,
    CONTEXT_SIGNALS,
    MODEL_KIND,
    PASSAGE_SIGNALS,
    SCREEN_SIGNALS,
    SHIPPED_PATH,
    SiteModel,
)
from slidewise.ranker.search.querying.site_vectors import VECTOR_SIGNALS
from slidewise.ranker.training.site.adapt import learn_vectors
from slidewise.ranker.training.site.feedback import JudgedQuery, compute_query_ndcg, measure_query
from slidewise.ranker.training.site.task import CandidateLists, SiteTask

from .handbook_sites import HANDBOOK_SITES, build_handbook_site
from .info_sites import INFO_SITES, build_info_site
from .sites import build_site
from .source_sites import SOURCE_SITES, build_source_site

FOLDS = (  # translations of one manual share a fold
    "octave zsh cmake groff gnome-en gnome-de gnome-zh gnome-ru".split(),
    "asymptote django sphinx grass guile lyx-en lyx-de lyx-fr lyx-ja".split(),
    "fftw exim lilypond-en lilypond-de lilypond-ja man-zh".split(),
    ["coreutils", "mate-en", "mate-ja", "mate-ko", "mate-zh", *HANDBOOK_SITES],
)
SITE_NAMES = [name for fold in FOLDS for name in fold]
QUERY_COUNT = 300  # a site
OFF_TOPIC_QUERY_COUNT = 60  # a site: other manuals' queries in its language
SMALL_SITE_QUERY_COUNTS = (4, 8, 20)  # a small site is the relevant pages of so many queries
PRIOR_PRECISION = 1000.0
PAIR_LOGIT_SCALE = 4
SETTINGS = Settings(learning_rate=0.015, steps=600, batch_size=128)
STAGE_SIGNALS = {
    "screen": SCREEN_SIGNALS,
    "full": (*SCREEN_SIGNALS, *PASSAGE_SIGNALS),
    "adapted": (*SCREEN_SIGNALS, *PASSAGE_SIGNALS, *VECTOR_SIGNALS),
}
# How far "adapted" departs from "full". Under 1, held-out sites gain a little less on average, and
# those that lose do so by much less.
ADAPTED_FRACTION = 0.6
CONFIDENCE_SIGNALS = (
    *("pair logit", "page coverage", "section and title coverage", "line coverage"),
    *("page spelling", "proximity", "query length", "query IDF", "unknown words"),
    *CONTEXT_SIGNALS,
)
CONFIDENCE_SETTINGS = Settings(learning_rate=0.02, steps=800, batch_size=512, l2=0.001)
OFF_TOPIC_WEIGHT = 0.25  # in all, against the answerable queries: a false warning costs more
QUERY_LENGTH_BINS = np.log([2.5, 6.5])

type SiteQueries = list[tuple[str, Mapping[str, float]]]  # each text, with its pages' grades


class MeasuredSite(NamedTuple):
    model: SiteModel  # only its vectors
    queries: list[JudgedQuery]
    off_topic_queries: list[JudgedQuery]
    small_site_queries: list[JudgedQuery]  # of both kinds; an off-topic one has no gains


def prepare_site(name: str, work_directory: Path) -> tuple[SearchIndex, SiteQueries]:
    """Its index, and its index entries or summaries. Its other queries occur in its pages."""
    builders = dict.fromkeys(INFO_SITES, build_info_site)
    builders |= dict.fromkeys(SOURCE_SITES, build_source_site)
    builders |= dict.fromkeys(HANDBOOK_SITES, build_handbook_site)
    directory = builders.get(name, build_site)(name, work_directory)
    index_directory = work_directory / "indexes" / name
    build_index(directory / "pages", index_directory)
    data = read_judgments(
        directory / "qrels/train.tsv",
        collection=index_directory,
        queries=directory / "queries.jsonl",
    )
    queries: SiteQueries = [
        # LilyPond's Japanese entries start with their English originals.
        (re.sub(r"^[ -~]+ ", "", text) if name == "lilypond-ja" else text, data.labels[query_id])
        for query_id, text in data.queries.items()
        if query_id.startswith(("index", "summary"))
        and not (name.endswith(("-ja", "-ko", "-ru", "-zh")) and text.isascii())  # untranslated
    ]
    Random(0).shuffle(queries)
    return SearchIndex.open(index_directory), queries[:QUERY_COUNT]


def measure_site(
    index: SearchIndex, ranker: Ranker, model: SiteModel, queries: SiteQueries
) -> list[JudgedQuery]:
    snapshot = index.get_snapshot()
    measured = (measure_query(snapshot, ranker, model, *q, is_exhaustive=True) for q in queries)
    return list(filter(None, measured))


def measure_small_sites(
    index: SearchIndex, ranker: Ranker, queries: SiteQueries, off_topic: SiteQueries
) -> Iterator[JudgedQuery]:
    """Indexes of a few of the site's pages, since many users' sites are far smaller than these."""
    work_directory, name = index.directory.parents[1], index.directory.name
    rng = Random(name)
    for count in SMALL_SITE_QUERY_COUNTS:
        page_ids = {page_id for _, grades in rng.sample(queries, count) for page_id in grades}
        with TemporaryDirectory() as directory:
            for page_id in page_ids:
                (path := Path(directory, "pages", page_id)).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copy(work_directory / "sites" / name / "pages" / page_id, path)
            build_index(Path(directory, "pages"), Path(directory, "index"))
            answerable = [query for query in queries if page_ids & query[1].keys()][:15]
            sample = answerable + rng.sample(off_topic, min(len(off_topic), 15))
            small_index = SearchIndex.open(Path(directory, "index"))
            yield from measure_site(small_index, ranker, SiteModel({}), sample)


def measure_sites(work_directory: Path) -> dict[str, MeasuredSite]:
    sites, measured = {name: prepare_site(name, work_directory) for name in SITE_NAMES}, {}
    ranker = Ranker.load()
    for fold in FOLDS:
        for name in fold:
            index, queries = sites[name]
            texts = [
                text
                for other_name, (other_index, other_queries) in sites.items()
                if other_name not in fold and other_index.language == index.language
                for text, _ in other_queries
            ]
            texts = Random(name).sample(texts, min(len(texts), OFF_TOPIC_QUERY_COUNT))
            off_topic: SiteQueries = [(text, {}) for text in texts]
            model = learn_vectors(index.get_snapshot(), SiteModel({}), 0, None)[0]
            measured[name] = MeasuredSite(
                model,
                measure_site(index, ranker, model, queries),
                measure_site(index, ranker, SiteModel({}), off_topic),
                list(measure_small_sites(index, ranker, queries, off_topic)),
            )
    return measured


def create_classifier(signals: Sequence[str], values: Array) -> PairClassifier:
    """Standardised for `values`, which has COLUMNS."""
    classifier, values = PairClassifier(signals), values[:, list(map(COLUMNS.index, signals))]
    classifier.standardise.mean[:] = np.nanmean(values, axis=0)
    classifier.standardise.deviation[:] = np.nanstd(values, axis=0) + 1e-3
    return classifier


def train_site_model(sites: Sequence[MeasuredSite]) -> SiteModel:
    queries = [query for site in sites for query in site.queries if query.gains.any()]
    lists, classifiers = CandidateLists.stack([query[:3] for query in queries]), {}
    for stage, signals in STAGE_SIGNALS.items():
        classifiers[stage] = classifier = create_classifier(signals, lists.values[lists.mask])
        # Scaled up, lite's logit is shrunk less by the prior than the many weak signals.
        scales = np.where(np.array(signals) == "pair logit", PAIR_LOGIT_SCALE, 1)
        classifier.standardise.deviation /= scales
        task = SiteTask(classifier, lists, SETTINGS, PRIOR_PRECISION)
        train(task, task, SETTINGS)
        classifier.standardise.deviation *= scales
        classifier.linear.weight.value *= scales[:, None]
    full, adapted = (classifiers[stage].linear.weight.value for stage in ("full", "adapted"))
    adapted *= ADAPTED_FRACTION
    adapted[: len(full)] += (1 - ADAPTED_FRACTION) * full
    small = [query for site in sites for query in site.small_site_queries]
    off_topic = [query for site in sites for query in site.off_topic_queries]
    confidence = train_confidence(
        SiteModel(classifiers), *split_queries(queries + off_topic + small)
    )
    return SiteModel(classifiers | {"confidence": confidence})


def split_queries(queries: Sequence[JudgedQuery]) -> tuple[list[JudgedQuery], list[JudgedQuery]]:
    """The answerable queries, which have a relevant candidate, and the off-topic ones."""
    return [q for q in queries if q.gains.any()], [q for q in queries if not q.ideal_gains]


def train_confidence(
    model: SiteModel, answerable: Sequence[JudgedQuery], off_topic: Sequence[JudgedQuery]
) -> PairClassifier:
    """Tells the two kinds of query apart by their best hits' signals.

    Each language group, query length and size of site gets the same odds, so none predicts them.
    """
    values = select_best_rows(model, [*answerable, *off_topic])
    classifier = create_classifier(CONFIDENCE_SIGNALS, values)
    labels = (np.arange(len(values)) < len(answerable)).astype(int)
    names = "query length", "CJK", "other language", "small site"
    length, is_cjk, is_other, smallness = values[:, list(map(COLUMNS.index, names))].T
    keys = np.column_stack(
        [np.digitize(length, QUERY_LENGTH_BINS), is_cjk, is_other, smallness > 0.4]
    )
    groups = np.unique(keys, axis=0, return_inverse=True)[1]
    counts = np.ones((groups.max() + 1, 2))
    np.add.at(counts, (groups, labels), 1)
    weights = np.sqrt(counts[:, ::-1] / counts) * [OFF_TOPIC_WEIGHT, 1]
    x = values[:, list(map(COLUMNS.index, CONFIDENCE_SIGNALS))]
    examples = Examples(x, labels.astype(np.float32), weights[groups, labels].astype(np.float32))
    task = ArrayTask(classifier, binary_cross_entropy, examples, CONFIDENCE_SETTINGS)
    train(classifier, task, CONFIDENCE_SETTINGS)
    return classifier


def select_best_rows(model: SiteModel, queries: Sequence[JudgedQuery]) -> Array:
    rows = [q.values[model.compute_logits("full", q.values).argmax()] for q in queries]
    return np.array(rows).reshape(-1, len(COLUMNS))


def evaluate_site(model: SiteModel, site: MeasuredSite) -> list[float]:
    ndcg, adapted_ndcg = (
        np.mean([compute_query_ndcg(each, query) for query in site.queries])
        for each in (model, replace(model, vectors=site.model.vectors))
    )
    fractions = [
        np.mean(model.compute_logits("confidence", select_best_rows(model, queries)) >= 0)
        if queries
        else np.nan
        for both_kinds in (site.queries + site.off_topic_queries, site.small_site_queries)
        for queries in split_queries(both_kinds)
    ]
    return [ndcg, adapted_ndcg - ndcg, *fractions]


def cross_validate(measured: Mapping[str, MeasuredSite]) -> None:
    flagged = "Answerable flagged | Off-topic flagged"
    print(f"| Held-out site | nDCG@10 | Gain from vectors | {flagged} | Small sites: {flagged} |")
    rows = []
    for fold in FOLDS:
        model = train_site_model([site for name, site in measured.items() if name not in fold])
        for name in fold:
            rows.append(evaluate_site(model, measured[name]))
            print(f"| {name} |", *(f"{value:.3f} |" for value in rows[-1]))
    print("| Mean |", *(f"{value:.4f} |" for value in np.nanmean(rows, axis=0)))


def save_site_model(model: SiteModel, path: Path) -> None:
    save_model(path, ModelFile(MODEL_KIND, {"sites": SITE_NAMES}, model.to_arrays()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work_directory", type=Path)
    parser.add_argument("--output", type=Path, default=SHIPPED_PATH)
    arguments = parser.parse_args()
    measured = measure_sites(arguments.work_directory)
    cross_validate(measured)
    save_site_model(train_site_model(list(measured.values())), arguments.output)


if __name__ == "__main__":
    main()
