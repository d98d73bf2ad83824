"""LETOR (SVMlight) files: `grade qid:7 1:0.5 2:0.1 # comment`, one line a pair."""

import re
from array import array

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from .judgments import FeatureJudgments
from .lines import Lines
from .rows import parse_grade
from .runs import Run
from .tables import MAX_LINES_ABOVE_HEADER

MAX_FEATURES = 10_000  # of a LETOR row
MAX_FEATURE_VALUES = 1_000_000_000  # rows times features: 4 GB

# Published feature sets, by their size: the name, and the feature that is BM25 of the whole page.
_BM25_FEATURES = {46: ("LETOR 4.0", 25), 136: ("MSLR", 110)}
_START = re.compile(r"\s*\S+\s+qid:\S", re.IGNORECASE)
_FEATURE = re.compile(r"qid:|\s1:\S", re.IGNORECASE)
_REMEDY = "write 'grade qid:7 1:0.5 2:0.1' a line"


def is_letor(lines: Lines) -> bool:
    return any(_START.match(line.text) for line in lines.peek(MAX_LINES_ABOVE_HEADER))


def read_letor(lines: Lines) -> tuple[Array, Array, Array]:
    """Features (n, d), grades (n,) and query ids (n,). A feature that a line leaves out is 0.

    Feature 1 is column 0. A feature 0, which some libraries write, shifts all by one.
    """
    grades, counts, columns, values = array("i"), array("i"), array("h"), array("f")
    queries: list[str] = []
    for number, text in lines:
        fields = text.partition("#")[0].split()
        if not fields or fields[0].startswith("```"):
            continue
        if not queries and not _FEATURE.search(text):  # a title
            continue
        try:
            if not _START.match(text):
                raise ValueError(f"{text.strip()[:40]!r} has no qid; {_REMEDY}")
            grades.append(parse_grade(fields[0]))
            features = _parse_features(fields[2:])
        except ValueError as error:
            raise InputError(f"{lines.source}, line {number}: {error}") from None
        queries.append(fields[1][4:104])
        counts.append(len(features))
        columns.extend(features)
        values.extend(features.values())
    if not columns:
        raise InputError(f"{lines.source} holds no features; {_REMEDY}")
    indices = np.array(columns)
    indices -= min(indices.min(), 1)
    shape = (len(grades), int(indices.max()) + 1)
    if shape[0] * shape[1] > MAX_FEATURE_VALUES:
        raise InputError(f"{lines.source} has over {MAX_FEATURE_VALUES:,} values; use a sample")
    matrix = np.zeros(shape, np.float32)
    matrix[np.repeat(np.arange(len(grades), dtype=np.int32), counts), indices] = values
    return matrix, np.array(grades, np.int64), np.array(queries)


def _parse_features(fields: list[str]) -> dict[int, float]:
    features: dict[int, float] = {}
    for field in fields:
        name, _, text = field.partition(":")
        try:
            index, value = int(name), float(text)
        except ValueError:
            raise ValueError(f"{field[:40]!r} is not a feature; {_REMEDY}") from None
        if not abs(value) < 1e38:
            raise ValueError(f"feature {index} is {text[:40]}; give it a finite value")
        if not 0 <= index <= MAX_FEATURES or index in features:
            raise ValueError(f"feature {index}: number each once, from 1 to {MAX_FEATURES:,}")
        features[index] = value
    return features


def compute_feature_baseline(judgments: FeatureJudgments) -> tuple[str, Run]:
    """The name and run of the baseline where there is no text: BM25's feature, or the best one."""
    feature_count = judgments.features.shape[1]
    if feature_count in _BM25_FEATURES:
        source, number = _BM25_FEATURES[feature_count]
        name = f"feature {number} (BM25 in {source})"
    else:
        centred = judgments.labels - judgments.labels.mean()
        deviations = np.maximum(judgments.features.std(axis=0), 1e-12)
        number = int(np.argmax(centred.astype(np.float32) @ judgments.features / deviations)) + 1
        name = f"feature {number} (closest to the grades)"
    return name, judgments.group_by_query(judgments.features[:, number - 1])
