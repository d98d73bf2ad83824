"""Retraining, top to bottom: examples, signals, training, fine-tuning, the guard, the verdict."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from slidewise.core.errors import InputError
from slidewise.core.threads import one_blas_thread
from slidewise.core.training import (
    History,
    Progress,
    Settings,
    compute_fingerprint,
    select_model,
    train,
)

from ..formats.judgments import Judgments
from ..scoring.cascade import load_encoders
from ..scoring.model import LEXICAL, Model
from ..text.languages import AUTO, resolve_language
from ..text.statistics import TermStatistics
from .adaptation import adapt_classifier, extend_feature_model, extend_text_model
from .diagnosis import diagnose_training
from .examples import TRAINING_NEGATIVES, Data, Example, split_examples
from .fine_tuning import MIN_TUNING_QUERIES, fine_tune
from .lists import QueryGroups
from .measurement import CachedEncoder, Measurer, compute_example_ndcg
from .result import Figures, Outcome
from .task import ClassifierStages, RankingTask

SETTINGS = Settings(learning_rate=0.01, weight_decay=1.0, batch_size=32, steps=800, validations=20)
MAX_HIDDEN_UNITS = 4096  # in all the layers of a deeper classifier
_MIN_CALIBRATION_PAIRS = 100  # with fewer held-out pairs, the training pairs are used too


@dataclass(frozen=True)
class Plan:
    """How to retrain. What is left as None follows the starting model."""

    start: Model | None = None  # None starts from scratch, with lexical signals only
    hidden: Sequence[int] | None = None  # the sizes of hidden layers; () for logistic
    signals: Sequence[str] = ()  # the user's, from `Page.signals`
    language: str | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)  # of `SETTINGS`
    validation: Data = ()  # held-out queries, in place of a fraction of the data
    checkpoint: Path | None = None
    resume: bool = False
    threads: int | None = None


def retrain(
    data: Data,
    plan: Plan,
    progress: Callable[[Progress], None] | None = None,
    measuring: Callable[[int, int], None] | None = None,
) -> Outcome:
    """Train on judgments. The outcome's model ranks held-out queries no worse than the start.

    `measuring` is told how many queries have had their signals measured, and of how many.
    """
    settings = SETTINGS.updated(**plan.overrides)
    if plan.hidden and not (min(plan.hidden) > 0 and sum(plan.hidden) <= MAX_HIDDEN_UNITS):
        raise InputError(
            f"hidden sizes must be positive and sum to at most {MAX_HIDDEN_UNITS}, "
            f"got {list(plan.hidden)}"
        )
    language = resolve_language(plan.language or (plan.start.language if plan.start else AUTO))
    training, validation = split_examples(data, plan.validation, language, settings.seed)
    initial = _build_initial_model(plan, data, [*training, *validation], language)
    encoders = list(map(CachedEncoder, load_encoders(initial, plan.threads)))
    if encoders:  # the large encoder would take minutes for each hundred queries
        validation = [example.limit_negatives(TRAINING_NEGATIVES) for example in validation]

    def report_measured(count: int) -> None:
        if measuring:
            measuring(count, len(training) + len(validation))

    measurer = Measurer(initial, encoders)
    groups = (
        measurer.build_groups(training, report_measured),
        measurer.build_groups(validation, lambda count: report_measured(len(training) + count)),
    )
    is_mined = any(example.mined_count for example in training)
    with one_blas_thread:
        task, history = _fit_classifiers(initial, *groups, settings, plan, progress)
        diagnosis = diagnose_training(
            task,
            history,
            lambda changed, hidden, first, second: _fit_classifiers(
                initial, first, second, changed, Plan(plan.start, hidden)
            )[0],
            SETTINGS,
            bool(plan.validation),
        )
        record = {"queries": len(training), "settings": asdict(history.settings)}
        models = [_finish_model(replace(initial, training=record), task, is_mined)]
        if len(training) >= MIN_TUNING_QUERIES and initial.matcher and not history.interrupted:
            models += _fine_tune_model(models[0], training, validation, encoders, history.settings)

    def evaluate_model(model: Model) -> tuple[Model, Figures]:
        return model, Measurer(model, encoders).compute_figures(validation)

    candidates = list(map(evaluate_model, models))
    selection = select_model(
        evaluate_model(plan.start) if plan.start else None,
        sorted(candidates, key=lambda candidate: -candidate[1].ndcg),
        lambda figures: -figures.ndcg,
    )
    return Outcome(
        selection.model,
        _describe_data(data, training, validation),
        Figures(compute_example_ndcg([example.bm25 for example in validation], validation)),
        selection.before,
        selection.after,
        selection.improved,
        history,
        diagnosis,
        tuple(_list_notes([figures for _, figures in candidates], selection.improved, is_mined)),
    )


def _build_initial_model(
    plan: Plan, data: Data, examples: Sequence[Example], language: str
) -> Model:
    widths = [example.features.shape[1] for example in examples if example.features is not None]
    if widths:
        return extend_feature_model(plan.start, max(widths))
    pages = (page for each in data if isinstance(each, Judgments) for page in each.pages.values())
    statistics = TermStatistics.from_pages(pages, language)
    return extend_text_model(plan.start, plan.signals, language, statistics)


def _fit_classifiers(
    model: Model,
    training: QueryGroups,
    validation: QueryGroups,
    settings: Settings,
    plan: Plan,
    progress: Callable[[Progress], None] | None = None,
) -> tuple[RankingTask, History]:
    rng, classifiers = np.random.default_rng(settings.seed), {}
    for stage, old in model.classifiers.items():
        rows = training.is_lexical == (stage == LEXICAL)
        x = training.x[rows][:, [model.columns.index(name) for name in old.signals]]
        hidden = old.hidden if plan.hidden is None or not len(x) else plan.hidden
        classifiers[stage] = adapt_classifier(old, old.signals, x, hidden, rng)
        if not len(x):  # weight decay alone would erode it
            classifiers[stage].freeze()
    stages = ClassifierStages(classifiers, model.columns)
    if plan.start:  # the user's fraction of relevant pages may be far from the model's
        stages.calibrate(training)
    task = RankingTask(stages, training, validation, settings, plan.start is not None)
    history = train(
        stages,
        task,
        settings,
        checkpoint=plan.checkpoint,
        resume=plan.resume,
        progress=progress,
        data=compute_fingerprint(*training, *validation) if plan.checkpoint else "",
    )
    return task, history


def _finish_model(model: Model, task: RankingTask, is_mined: bool) -> Model:
    """`model` with the task's classifiers, calibrated on the held-out pairs."""
    assert task.validation is not None
    groups, both = task.validation, QueryGroups.concatenate([task.training, task.validation])
    task.model.calibrate(groups if groups.weights.sum() >= _MIN_CALIBRATION_PAIRS else both)
    flagged_count = both.weights @ (task.model.forward(both) >= 0)
    # Mined negatives have no true base rate, and a low one leaves a calibrated flag unused.
    if is_mined or flagged_count < both.weights @ both.relevant / 4:
        task.model.balance_flag(both)
    return replace(model, classifiers=task.model.classifiers)


def _fine_tune_model(
    model: Model,
    training: Sequence[Example],
    validation: Sequence[Example],
    encoders: Sequence[CachedEncoder],
    settings: Settings,
) -> Iterator[Model]:
    """The classifiers are refitted on a third of the queries, which the tuning has not seen."""
    order = np.random.default_rng(settings.seed).permutation(len(training))
    shuffled, count = [training[index] for index in order], len(training) // 3
    if tuned := fine_tune(model, shuffled[count:], settings.seed):
        measurer = Measurer(tuned, encoders)
        groups = measurer.build_groups(shuffled[:count]), measurer.build_groups(validation)
        task, _ = _fit_classifiers(tuned, *groups, settings, Plan(tuned))
        yield _finish_model(tuned, task, any(example.mined_count for example in training))


def _describe_data(data: Data, training: Sequence[Example], validation: Sequence[Example]) -> str:
    examples = [*training, *validation]
    grades = np.concatenate([example.grades for example in examples])
    summary = (
        f"{len(examples):,} queries, {len(validation):,} of them held out; "
        f"{len(grades):,} pairs, {np.count_nonzero(grades):,} of them relevant"
    )
    if mined_count := sum(example.mined_count for example in examples):
        page_count = sum(len(each.pages) for each in data if isinstance(each, Judgments))
        summary += f" and {mined_count:,} mined as negatives by searching {page_count:,} pages"
    return f"{summary}."


def _list_notes(candidates: Sequence[Figures], improved: bool, is_mined: bool) -> Iterator[str]:
    if is_mined:
        yield "Precision and recall are among each query's judged pages and BM25's 4 best others."
    if len(candidates) > 1:
        plain, tuned = (figures.ndcg for figures in candidates)
        yield (
            f"Tuning the matcher and the word vectors too gave nDCG@10 {tuned:.3f} against "
            f"{plain:.3f}, so it was {'kept' if improved and tuned > plain else 'discarded'}."
        )
    if not improved:
        yield "Training did not rank the held-out queries better, so the starting model was kept."
