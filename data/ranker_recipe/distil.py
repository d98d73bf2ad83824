"""Training the matcher on the cross-encoders' scores and on the judgments."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cache

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.probability import softmax
from slidewise.core.training import Settings, train
from slidewise.ranker.pages.page import Page
from slidewise.ranker.signals.matcher import Matcher, MatcherInput
from slidewise.ranker.signals.windows import Windowing, select_windows
from slidewise.ranker.text.passages import format_passage, prepare_page
from slidewise.ranker.text.query import encode_query
from slidewise.ranker.text.token_codes import TokenEncoder
from slidewise.ranker.text.vocabulary import Vocabulary
from slidewise.ranker.training.matcher import (
    MatcherData,
    MatcherTask,
    build_compact_input,
    match_best_passages,
)

from .lists import LIST_SIZES, QueryList
from .teachers import Teacher

WIDTH = 48
SETTINGS = Settings(
    learning_rate=2e-3, weight_decay=0.2, batch_size=48, steps=3000, clip=2, validations=1
)
TEMPERATURE = 2.5  # the cross-encoders' logits run from -12 to 11
LARGE_TEACHER_LISTS = {  # by source and kind; the small teacher scores every list
    ("msmarco-sample", "judged"): 800,
    ("msmarco-sample", "synthetic"): 2500,
    ("msmarco-dev", "question"): 2000,
}
LARGE_TEACHER_WEIGHT = 0.7  # in a target, where it has scored the list
LABEL_GAIN = 0.4  # added to the teacher's softmax for a page that is judged relevant
VALIDATION_LISTS = 150  # per source


def build_matcher_data(
    lists: Sequence[QueryList], vocabulary: Vocabulary, small: Teacher, large: Teacher
) -> tuple[MatcherData, Array, Array]:
    """The data, and the indices of its training and validation queries."""
    encoder = TokenEncoder(vocabulary, "english")
    prepare = cache(lambda page: prepare_page(page, encoder))
    counts: Counter[tuple[str, str]] = Counter()
    selected, uses_large = [], []
    for each in lists:
        key = each.source, each.kind if each.split == "matcher" else each.split
        counts[key] += 1
        is_validation = each.split == "validation" and not each.is_site
        is_selected = each.split == "matcher" or (is_validation and counts[key] <= VALIDATION_LISTS)
        if is_selected and (query := encode_query(each.query, encoder)).words:
            size = LIST_SIZES["matcher"] if is_validation else None
            labels = each.labels and each.labels[:size]
            selected.append((replace(each, pages=each.pages[:size], labels=labels), query))
            uses_large.append(counts[key] <= LARGE_TEACHER_LISTS.get(key, 0))

    groups = [(query, list(map(prepare, each.pages))) for each, query in selected]
    inputs = MatcherInput.concatenate(list(map(build_compact_input, match_best_passages(groups))))
    targets, gains, labels, rows, validation_rows = [], [], [], [], []
    for index, (each, _) in enumerate(selected):
        pages = _extract_best_passages(groups[index]) if each.is_site else each.pages
        scores = small.score_pages(each.query, pages)
        if uses_large[index]:
            scores += LARGE_TEACHER_WEIGHT * (large.score_pages(each.query, pages) - scores)
        # A page that BM25 would not retrieve, beside negatives chosen for their BM25, would teach
        # that BM25 counts against a page. Bing's unselected passages are often relevant too.
        is_trusted = each.labels and each.kind != "judged" and each.is_retrieved
        label = np.array(each.labels if is_trusted else np.nan * scores)
        targets.append(scores / TEMPERATURE)
        gains.append(softmax(targets[-1]) + LABEL_GAIN * np.nan_to_num(label))
        labels.append(label)
        if each.split == "validation":
            validation_rows.append(index)
        else:  # real web queries are scarce
            rows += [index] * ((4 if each.kind == "judged" else 2) if uses_large[index] else 1)
    columns = (np.concatenate(each).astype(np.float32) for each in (targets, gains, labels))
    return MatcherData(inputs, *columns), np.array(rows), np.array(validation_rows)


def train_matcher(
    data: MatcherData,
    rows: Array,
    validation_rows: Array,
    start: Matcher | None,
    settings: Settings = SETTINGS,
) -> Matcher:
    """Trains `start` in place, or a new matcher."""
    rng = np.random.default_rng(settings.seed)
    matcher = start or Matcher(data.inputs.vectors.shape[1], WIDTH, rng)
    history = train(matcher, MatcherTask(matcher, data, rows, validation_rows, settings), settings)
    print("Matcher's loss on held-out sources:", [round(x, 3) for _, x in history.validations])
    return matcher


def _extract_best_passages(group: tuple) -> list[Page]:
    (matches,) = match_best_passages([group])
    windows = select_windows(matches.batch, Windowing(count=1))
    return [
        Page(format_passage(group[1][page], start, stop, with_heading=True))
        for page, start, stop in zip(*windows, strict=True)
    ]
