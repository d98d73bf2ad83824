"""The IDF of each language's most frequent terms, from wordfreq's word frequencies."""

from collections import Counter
from itertools import islice
from pathlib import Path

import numpy as np
import wordfreq
from safetensors.numpy import save_file

from slidewise.core.arrays import Array
from slidewise.ranker.text.analyser import extract_terms
from slidewise.ranker.text.languages import ENGLISH, LANGUAGE_BY_TAG
from slidewise.ranker.text.statistics import IDF_STEPS, hash_terms
from slidewise.ranker.text.vocabulary import UNKNOWN_IDF

MAX_WORDS, MAX_TERMS = 60_000, 20_000  # per language
PASSAGE_WORDS = 50  # independent draws in a passage, allowing for words that come in bursts


def convert_to_idf(frequencies: Array) -> Array:
    """From frequencies per word to -log(fraction of passages that hold the term)."""
    return np.asarray(np.minimum(-np.log(-np.expm1(-PASSAGE_WORDS * frequencies)), UNKNOWN_IDF))


def write_language_tables(path: Path) -> None:
    arrays = {}
    for tag in sorted(wordfreq.available_languages().keys() & LANGUAGE_BY_TAG.keys()):
        if (language := LANGUAGE_BY_TAG[tag]) == ENGLISH:
            continue
        frequencies: Counter[str] = Counter()
        for word, frequency in islice(wordfreq.get_frequency_dict(tag).items(), MAX_WORDS):
            for term in extract_terms(word, language):
                frequencies[term] += frequency
        terms, totals = zip(*frequencies.most_common(MAX_TERMS), strict=True)
        hashes, indices = np.unique(hash_terms(terms), return_index=True)
        levels = np.rint(convert_to_idf(np.array(totals)) * IDF_STEPS).astype(np.uint8)
        arrays |= {f"{language}.hashes": hashes, f"{language}.idf": levels[indices]}
        wordfreq.get_frequency_dict.cache_clear()
    save_file(arrays, path)
