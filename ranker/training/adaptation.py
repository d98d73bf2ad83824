"""Warm starts: a classifier or a model with more signals, that scores as the old one does."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError
from slidewise.core.layers import Sequential

from ..scoring.classifier import PairClassifier
from ..scoring.model import ENCODER_SIGNALS, EXTRA_PREFIX, LEXICAL, Model
from ..signals.table import SIGNALS
from ..text.statistics import TermStatistics

PENALTIES = {"stuffing": -24.0, "echo": -9.0}
"""Initial weights, in logits. Judged collections hold too little spam to learn them from."""
_SCRATCH_SIGNALS = ("page BM25", *PENALTIES)


def create_classifier(signals: Sequence[str]) -> PairClassifier:
    """A logistic classifier whose weights are 0, but for `PENALTIES`."""
    classifier = PairClassifier(signals)
    classifier.linear.weight.value[:, 0] = [PENALTIES.get(name, 0) for name in signals]
    return classifier


def adapt_classifier(
    old: PairClassifier,
    signals: Sequence[str],
    x: Array,
    hidden: Sequence[int],
    rng: np.random.Generator,
) -> PairClassifier:
    """A classifier of `signals`, standardised on the rows `x`, that starts where `old` is.

    New signals start with no effect. The hidden layers are kept if their sizes are.
    """
    new = PairClassifier(signals, hidden, rng)
    is_known = np.array([name in old.signals for name in signals])
    old_columns = [old.signals.index(name) for name in signals if name in old.signals]
    old_mean, old_deviation = (
        each[old_columns] for each in (old.standardise.mean, old.standardise.deviation)
    )
    mean, deviation = new.standardise.mean, new.standardise.deviation
    mean[is_known], deviation[is_known] = old_mean, old_deviation
    is_used = is_known.copy()
    is_used[is_known] = old.linear.weight.value[old_columns, 0] != 0
    varies = np.zeros(len(signals), np.bool_)
    for column, name in enumerate(signals):
        values = x[:, column][~np.isnan(x[:, column])]
        if len(values) and name not in PENALTIES:
            varies[column] = values.min() < values.max()
            if varies[column] or not is_known[column]:
                mean[column] = values.mean(dtype=np.float64)
            if varies[column]:
                # A signal that barely varies in `x` may vary more in use.
                min_deviation = deviation[column] / 2 if is_used[column] else 1e-30
                deviation[column] = max(values.std(dtype=np.float64), min_deviation)

    first_layers = [(old.linear, new.linear)]
    if old.network is not None and old.hidden == new.hidden:
        new.network = Sequential(new.get_network_layers()[0], *deepcopy(old.network.layers[1:]))
        first_layers.append((old.get_network_layers()[0], new.get_network_layers()[0]))
    elif new.network is not None:
        new.get_network_layers()[0].weight.value[~varies] = 0  # `x` cannot train these weights
    for source, target in first_layers:
        raw_weights = source.weight.value[old_columns] / old_deviation[:, None]
        target.weight.value[:] = 0
        target.weight.value[is_known] = raw_weights * deviation[is_known, None]
        target.bias.value[:] = source.bias.value + (mean[is_known] - old_mean) @ raw_weights
    return new


def extend_text_model(
    start: Model | None, extra_signals: Sequence[str], language: str, statistics: TermStatistics
) -> Model:
    """`start`, with classifiers that read every signal and the user's. None starts from scratch."""
    start = start or Model({"lite": create_classifier(_SCRATCH_SIGNALS)})
    if start.kind == "features":
        raise InputError("the starting model reads LETOR features, not text; use --from scratch")
    extra_signals = tuple(dict.fromkeys([*start.extra_signals, *extra_signals]))
    classifiers = {}
    for stage, old in start.classifiers.items():
        has_vectors = start.matcher is not None and stage != LEXICAL
        names = [name for name, each in SIGNALS.items() if has_vectors or not each.needs_vectors]
        if has_vectors:  # it scans each page's text, and the vectors cover what it would find
            names.remove("partial words")
        names += [EXTRA_PREFIX + name for name in extra_signals]
        names += [name for name in old.signals if name in ENCODER_SIGNALS]
        classifiers[stage] = _add_signals(old, names)
    return replace(
        start,
        classifiers=classifiers,
        language=language,
        statistics=statistics,
        extra_signals=extra_signals,
        site={},
    )


def extend_feature_model(start: Model | None, feature_count: int) -> Model:
    if start and start.kind != "features":
        raise InputError("the starting model reads text, not LETOR features; use --from scratch")
    count = max(feature_count, len(start.columns) if start else 0)
    names = [f"feature {number}" for number in range(1, count + 1)]
    old = start.classifiers["features"] if start else PairClassifier(names)
    return Model({"features": _add_signals(old, names)})


def _add_signals(old: PairClassifier, names: Sequence[str]) -> PairClassifier:
    no_rows = np.zeros((0, len(names)))
    return adapt_classifier(old, names, no_rows, old.hidden, np.random.default_rng(0))
