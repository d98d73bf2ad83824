"""Rebuild the shipped rankers.

    python -m data.ranker_recipe.train DATA --work DIR [--start MODEL] [--output DIR]

DATA holds relevance/train/, with one BEIR directory a source. This needs the `deep` and `recipes`
extras, and Debian's apt-get to download the manuals. The cross-encoders' scores take most of the
time. They are cached in the work directory, so a stopped run resumes from there.
"""

import argparse
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.threads import one_blas_thread
from slidewise.ranker.scoring.model import LEXICAL, SHIPPED, Model
from slidewise.ranker.signals.encoders.download import PINS
from slidewise.ranker.text.statistics import LANGUAGE_TABLES

from .combine import compute_logits, train_stage
from .distil import build_matcher_data, train_matcher
from .encoder_stages import build_encoder_stage, score_shortlists
from .frequencies import write_language_tables
from .lists import (
    MAX_QUERIES,
    VALIDATION_SOURCES,
    QueryList,
    build_passage_lists,
    build_short_answer_lists,
)
from .site_lists import SITE_BUILDERS, VALIDATION_SITES, build_site_lists
from .tables import Table, build_tables, create_probe_scorer
from .teachers import Teacher
from .validation import measure_sources, print_figures
from .vectors import build_vocabulary, replace_vectors

ENCODERS = tuple(PINS)  # the small one, then the large
SCREEN_SIZE = 60  # pages that deep's small encoder reads


def train_base(
    lists: Sequence[QueryList], start: Model | None, teachers: Sequence[Teacher]
) -> Model:
    """The vectors and the matcher. `start` supplies the stems, classes and initial matcher."""
    if start:
        vocabulary = replace_vectors(start.vocabulary)
    else:
        seen = [each for each in lists if each.split == "matcher" and not each.is_site][::4]
        texts = [text for each in seen for text in (each.query, *(p.text for p in each.pages[:3]))]
        vocabulary = build_vocabulary(list(dict.fromkeys(texts)))
    data = build_matcher_data(lists, vocabulary, *teachers)
    return Model({}, vocabulary, train_matcher(*data, start.matcher if start else None))


def train_models(
    base: Model, tables: Sequence[Table], teachers: Sequence[Teacher], output: Path
) -> None:
    """Train the classifiers, print their held-out figures, and save lite and deep."""
    classifiers = {stage: train_stage(stage, tables) for stage in ("lite", LEXICAL)}
    record = {
        "sources": [name for name in MAX_QUERIES if name not in VALIDATION_SOURCES],
        "sites": [name for name in SITE_BUILDERS if not name.startswith(VALIDATION_SITES)],
    }
    lite = replace(base, classifiers=dict(classifiers), training=record)
    lite.save(output / "lite.safetensors")

    def score_table(table: Table) -> Array:
        english, other = (compute_logits(classifiers[s], table) for s in ("lite", LEXICAL))
        return np.where(table.is_lexical, other, english)

    print_figures("lite", measure_sources(tables, score_table))
    shortlists = score_shortlists(tables, classifiers["lite"], create_probe_scorer(base), teachers)
    for stage in "screen", "full":
        classifiers[stage] = build_encoder_stage(stage, classifiers["lite"], shortlists)
    for stage in "lite", "screen", "full":
        figures = measure_sources(shortlists, partial(compute_logits, classifiers[stage]))
        print_figures(f"{stage}, on lite's shortlists", figures)
    deep = replace(lite, classifiers=classifiers, encoders=ENCODERS, screen_size=SCREEN_SIZE)
    deep.save(output / "deep.safetensors", shares_base=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("data", type=Path)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--start", help="a model whose stems and matcher to start from")
    parser.add_argument("--output", type=Path, default=SHIPPED)
    arguments = parser.parse_args()
    for directory in arguments.work, arguments.output:
        directory.mkdir(parents=True, exist_ok=True)
    start = Model.load(arguments.start) if arguments.start else None
    write_language_tables(arguments.output / LANGUAGE_TABLES.name)
    lists = [each for name in MAX_QUERIES for each in build_passage_lists(arguments.data, name)]
    lists += build_short_answer_lists(arguments.data)
    for name, build_site in SITE_BUILDERS.items():
        lists += build_site_lists(build_site(name, arguments.work))
    teachers = [Teacher(name, arguments.work) for name in ENCODERS]
    with one_blas_thread:
        base = train_base(lists, start, teachers)
        train_models(base, build_tables(base, lists), teachers, arguments.output)


if __name__ == "__main__":
    main()
