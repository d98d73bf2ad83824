"""Offsets to a site's logits, learnt from its clicks or judgments: a sparse linear model.

Each feature is a 64-bit hash, so a model holds no query and no page id.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import NamedTuple

import numpy as np

from slidewise.core.arrays import Array

from ..storage import forward_index as layout
from ..storage.pages import Analysis
from .query import SiteQuery

# The value of each kind of feature, and so the deviation of its prior, in logits.
_DIRECTORY_VALUE = 0.4
_PAGE_VALUE = 0.5
_TITLE_TERMS_NORM = 0.5
_PAGE_AND_QUERY_TERMS_NORM = 1.0


class OffsetFeatures(NamedTuple):
    """A sparse matrix with a row for each candidate of one query."""

    rows: Array
    keys: Array
    values: Array
    pair_keys: Array  # (candidates,): the page together with the whole query; its value is 1


@dataclass(frozen=True, eq=False)
class Offsets:
    keys: Array  # int64, sorted; at least one
    weights: Array

    def get_weights(self, keys: Array) -> Array:
        """0 for an unknown key."""
        indices = np.minimum(self.keys.searchsorted(keys), len(self.keys) - 1)
        return np.where(self.keys[indices] == keys, self.weights[indices], 0)

    def compute_offsets(self, features: OffsetFeatures) -> Array:
        products = self.get_weights(features.keys) * features.values
        return np.asarray(
            np.bincount(features.rows, products) + self.get_weights(features.pair_keys)
        )


def extract_offset_features(
    query: SiteQuery, page_ids: Sequence[str], analyses: Sequence[Analysis]
) -> OffsetFeatures:
    """Each page's directory, its id, its title's terms, and its id with each term of the query."""
    query_terms = {
        layout.hash_term(next(iter(w.term_weights))) for w in query.words if w.term_weights
    }
    query_key = _hash_text(" ".join(query.text.casefold().split()))
    rows, keys, values, pair_keys = list[int](), list[int](), [], []
    for row, (page_id, analysis) in enumerate(zip(page_ids, analyses, strict=True)):
        page_key = _hash_text(page_id)
        title_length = np.frombuffer(analysis.lines, layout.LINE, 1)["token_count"][0] - 1
        title_codes = np.frombuffer(analysis.codes, layout.CODE, title_length)
        for group, norm in (
            ([_hash_text(page_id.rpartition("/")[0] + "/\n")], _DIRECTORY_VALUE),
            ([page_key], _PAGE_VALUE),
            ([*set((title_codes >> layout.TERM_SHIFT).tolist())], _TITLE_TERMS_NORM),
            ([page_key ^ term for term in query_terms], _PAGE_AND_QUERY_TERMS_NORM),
        ):
            keys += group
            values += [norm / max(len(group), 1) ** 0.5] * len(group)
        rows += [row] * (len(keys) - len(rows))
        pair_keys.append(page_key ^ query_key)
    return OffsetFeatures(
        np.array(rows), np.array(keys, np.int64), np.array(values), np.array(pair_keys, np.int64)
    )


def _hash_text(text: str) -> int:
    return int.from_bytes(blake2b(text.encode(), digest_size=8).digest(), signed=True)
