"""A query: its validation, and its words as one language reads them."""

from typing import NamedTuple

import numpy as np

from slidewise.core.errors import InputError

from .analyser import QueryWord, analyse_query
from .statistics import get_language_idf
from .token_codes import TokenEncoder
from .vocabulary import UNKNOWN

MAX_QUERY_CHARACTERS = 20_000
QUERY_WORDS = 64  # a longer query is matched on its rarest words


class Query(NamedTuple):
    text: str
    words: list[QueryWord]
    codes: list[tuple[int, int, int]]  # the fields of each word's CODE
    general_idf: list[float]


def validate_query(text: str) -> None:
    if not isinstance(text, str):
        raise InputError(f"query must be a str, got {type(text).__name__}")
    if not text.strip():
        raise InputError("query is blank; give at least one word")
    if len(text) > MAX_QUERY_CHARACTERS:
        raise InputError(f"query is over {MAX_QUERY_CHARACTERS:,} characters; shorten it")


def encode_query(text: str, encoder: TokenEncoder) -> Query:
    words = analyse_query(text, encoder.language)
    if is_long := len(words) > QUERY_WORDS:
        first_indices = {word.term: index for index, word in reversed(list(enumerate(words)))}
        words = [words[index] for index in sorted(first_indices.values())]
    codes = [encoder.compute_code(word.term, word.word) for word in words]
    idf = [encoder.vocabulary.idf.item(row) for _, _, row in codes]
    if not encoder.uses_vectors:  # only numbers have rows
        language_idf = get_language_idf([word.term for word in words], encoder.language).tolist()
        idf = [
            language_idf[index] if row == UNKNOWN else idf[index]
            for index, (_, _, row) in enumerate(codes)
        ]
    if not is_long:
        return Query(text, words, codes, idf)
    rarest = np.sort(np.argsort(-np.array(idf), kind="stable")[:QUERY_WORDS]).tolist()
    return Query(
        text, [words[i] for i in rarest], [codes[i] for i in rarest], [idf[i] for i in rarest]
    )
