"""Training the pair classifiers, on lists that the matcher has never seen."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.training import Settings, train
from slidewise.ranker.scoring.classifier import PairClassifier
from slidewise.ranker.scoring.model import LEXICAL
from slidewise.ranker.signals.table import SIGNALS
from slidewise.ranker.training.adaptation import PENALTIES, adapt_classifier, create_classifier
from slidewise.ranker.training.examples import FLAG_NEGATIVES
from slidewise.ranker.training.lists import QueryGroups
from slidewise.ranker.training.task import ClassifierStages, RankingTask

from .tables import COLUMNS, LEXICAL_SIGNALS, RANDOM_RANK, Table

# A URL's depth and length mean something only within one site.
UNUSED = ("address depth", "address length")
STAGE_SIGNALS = {
    "lite": [name for name in SIGNALS if name not in (*UNUSED, "partial words")],
    LEXICAL: [name for name in LEXICAL_SIGNALS if name not in UNUSED],
}
HIDDEN = (32,)
LINEAR_SETTINGS = Settings(learning_rate=0.03, batch_size=64, steps=600)
NETWORK_SETTINGS = {
    "lite": Settings(learning_rate=0.005, weight_decay=0.5, batch_size=64, steps=2000),
    LEXICAL: Settings(learning_rate=0.005, weight_decay=1, batch_size=96, steps=1500),
}
ADDED_WEIGHTS = {"lite": {"learned match": 0.4, "page BM25": 2}, LEXICAL: {"page BM25": 3}}
"""Logits for each unit of a signal, added after fitting; chosen on the held-out sites and sources.

Fitting underweights these general signals, in favour of what is particular to the training sources.
"""
LITE_ECHO_WEIGHT = -5.0  # puts an echo below 98% of held-out answers, and near a random page
SITE_LISTS = {"index": 7000, "summary": 1200, "question": 400, "link": 1000}  # sampled, by kind
PASSAGE_LISTS = {
    "msmarco-sample": 2000,
    "wikiqa": 800,
    "keywords": 1500,
    "sentence": 1000,
    "short": 1000,
}
DEFAULT_LISTS = 700  # for any other source
OTHER_WEIGHT = 0.2  # in the binary loss, of a pair that calibration does not count


def compute_logits(classifier: PairClassifier, table: Table) -> Array:
    return classifier.forward(table.x[:, [COLUMNS.index(name) for name in classifier.signals]])


def find_flag_rows(table: Table) -> Array:
    """A probability means: among the relevant pages and BM25's four best others."""
    negatives = np.flatnonzero(
        (table.labels == 0) & (table.ranks >= 0) & (table.ranks < RANDOM_RANK)
    )
    is_counted = table.labels > 0
    is_counted[negatives[np.argsort(table.ranks[negatives], kind="stable")[:FLAG_NEGATIVES]]] = True
    return is_counted


def convert_table(table: Table, other_weight: float = 0) -> QueryGroups:
    """Random pages count in full, so that an unrelated page gets a probability near 0."""
    is_counted = find_flag_rows(table) | (table.ranks == RANDOM_RANK)
    weights = np.where(is_counted, 1, other_weight).astype(np.float32)
    x = table.x.copy()
    x[:, COLUMNS.index("stuffing")] = 0  # its weight is set, not learnt
    return QueryGroups(
        x, table.labels, table.labels, weights, np.zeros(len(x), np.bool_), np.array([len(x)])
    )


def sample_training_groups(tables: Sequence[Table]) -> QueryGroups:
    """Repeats lists so that each source and kind of query has its configured count."""
    tables = [each for each in tables if each.query_list.is_retrieved]
    indices = defaultdict(list)
    for index, table in enumerate(tables):
        source, kind = table.query_list.source, table.query_list.kind
        if table.query_list.is_site:
            indices[kind, SITE_LISTS[kind]].append(index)
        else:
            key = kind if kind in PASSAGE_LISTS else source
            indices[key, PASSAGE_LISTS.get(key, DEFAULT_LISTS)].append(index)
    rng = np.random.default_rng(0)
    sample = [np.resize(rng.permutation(rows), count) for (_, count), rows in indices.items()]
    groups = (convert_table(each, OTHER_WEIGHT) for each in tables)
    return QueryGroups.concatenate(groups).select_queries(np.concatenate(sample))


def fit_classifier(
    start: PairClassifier,
    signals: Sequence[str],
    hidden: Sequence[int],
    groups: QueryGroups,
    settings: Settings,
) -> PairClassifier:
    x = groups.x[:, [COLUMNS.index(name) for name in signals]]
    classifier = adapt_classifier(start, signals, x, hidden, np.random.default_rng(settings.seed))
    stages = ClassifierStages({"lite": classifier}, COLUMNS)
    train(stages, RankingTask(stages, groups, None, settings), settings)
    return classifier


def add_weights(classifier: PairClassifier, weights: Mapping[str, float]) -> None:
    """Add to the linear weights. `weights` are in logits for each unit of the raw signal."""
    for name, weight in weights.items():
        index = classifier.signals.index(name)
        classifier.linear.weight.value[index] += weight * classifier.standardise.deviation[index]


def calibrate_classifier(classifier: PairClassifier, tables: Sequence[Table]) -> None:
    """Calibrate, then shift the bias so that precision equals recall."""
    kinds = ("question", "index", "summary", "keywords", "short")
    groups = QueryGroups.concatenate(convert_table(t) for t in tables if t.query_list.kind in kinds)
    stages = ClassifierStages({"lite": classifier}, COLUMNS)
    stages.calibrate(groups)
    stages.balance_flag(groups)
    for name, weight in PENALTIES.items():  # calibration has scaled them
        classifier.linear.weight.value[classifier.signals.index(name)] = weight


def train_stage(stage: str, tables: Sequence[Table]) -> PairClassifier:
    """ "lite" learns from English pages. The lexical classifier learns from every language.

    The linear part is trained first, so that it still ranks well if a user removes the network.
    """
    tables = [
        table
        for table in tables
        if table.query_list.split == "classifier"
        and (stage == LEXICAL or not table.is_lexical.any())
    ]
    signals, groups = STAGE_SIGNALS[stage], sample_training_groups(tables)
    classifier = fit_classifier(create_classifier(signals), signals, (), groups, LINEAR_SETTINGS)
    classifier = fit_classifier(classifier, signals, HIDDEN, groups, NETWORK_SETTINGS[stage])
    add_weights(classifier, ADDED_WEIGHTS[stage])
    calibrate_classifier(classifier, tables)
    if stage == "lite":
        classifier.linear.weight.value[signals.index("echo")] = LITE_ECHO_WEIGHT
    return classifier
