"""Word vectors and weights: a static retrieval embedding, converted to one vector for each stem.

A stem's vector is the frequency-weighted mean over its spellings of the sum of their word pieces'
vectors. Its direction is stored in four bits a component, and its norm gives the stem's weight.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import wordfreq
from safetensors.numpy import load_file
from scipy.cluster.vq import kmeans2
from scipy.linalg import orthogonal_procrustes
from tokenizers import Tokenizer

from slidewise.core.arrays import Array
from slidewise.core.storage.downloads import download_model
from slidewise.ranker.text.analyser import extract_terms, stem_word
from slidewise.ranker.text.vocabulary import SPECIAL, Vocabulary, compute_norms, pack_vectors

from .frequencies import convert_to_idf

EMBEDDING = "minishlab/potion-retrieval-32M"
REVISION = "6fc8051fab2a1e0ee76689cf08c853792ac285e7"
DIMENSIONS = 256  # the first of 512; the embedding is trained to be truncated
WEIGHT_EXPONENT = 0.6  # of a vector's norm; chosen on the held-out sources
MAX_WEIGHT = 120
STEM_COUNT = 64_000
COMMON_STEM_COUNT = 8_000  # these are selected by frequency alone, and define the clusters
SINGLETON_CLASS_COUNT, CLUSTER_COUNT = 140, 233
_MIN_SPELLING_RATIO = 1 / 30  # of a spelling's frequency to that of the stem's earlier spellings


def build_vocabulary(texts: Sequence[str]) -> Vocabulary:
    """A vocabulary of the stems that are most frequent in general English and in `texts`."""
    frequencies = count_stems(texts)
    # Rare long words tend to be technical terms, and rare short ones names and typos.
    stems = sorted(frequencies, key=lambda stem: -frequencies[stem])
    tail = sorted(stems[COMMON_STEM_COUNT:], key=lambda s: -frequencies[s] * min(len(s), 10) ** 2)
    stems = (stems[:COMMON_STEM_COUNT] + tail)[:STEM_COUNT]
    vectors, weights = embed_stems(stems)
    # A random rotation equalises the components' variances, which four bits need.
    vectors @= np.linalg.qr(np.random.default_rng(0).normal(size=(DIMENSIONS, DIMENSIONS)))[0]
    common_vectors = vectors[SINGLETON_CLASS_COUNT:COMMON_STEM_COUNT]
    centroids, _ = kmeans2(common_vectors, CLUSTER_COUNT, minit="points", rng=0)
    cosines = vectors @ centroids.T / compute_norms(centroids)
    classes = SINGLETON_CLASS_COUNT + cosines.argmax(axis=1)
    classes[:SINGLETON_CLASS_COUNT] = np.arange(SINGLETON_CLASS_COUNT)
    idf = convert_to_idf(np.array([frequencies[stem] for stem in stems]))
    special, order = Vocabulary.create_empty(), np.argsort(stems)
    return Vocabulary(
        [*SPECIAL, *sorted(stems)],
        _pack_with_special_rows(vectors[order]),
        np.concatenate([special.weights, weights[order]]),
        np.concatenate([special.idf, idf[order]]).astype(np.float16),
        np.concatenate([special.classes, len(SPECIAL) + classes[order]]).astype(np.uint16),
    )


def replace_vectors(start: Vocabulary) -> Vocabulary:
    """`start`'s stems, IDF and classes, with new vectors and weights.

    The vectors are rotated toward `start`'s, so that its matcher is a useful initialisation.
    """
    rows = np.arange(len(SPECIAL), len(start.stems))
    vectors, weights = embed_stems(start.stems[len(SPECIAL) :])
    importance = np.exp(-start.idf[rows, None].astype(np.float32) / 2)
    rotation, _ = orthogonal_procrustes(vectors * importance, start.unpack_vectors(rows))
    return replace(
        start,
        packed=_pack_with_special_rows(vectors @ rotation),
        weights=np.concatenate([start.weights[: len(SPECIAL)], weights]),
    )


def count_stems(texts: Sequence[str]) -> Mapping[str, float]:
    """Each stem's frequency per word: 0.7 of wordfreq's, plus 0.3 of that in `texts`."""
    counts = Counter(word for text in texts for word in extract_terms(text, "none"))
    total = counts.total()
    frequencies = Counter({word: 0.7 * f for word, f in _get_word_frequencies().items()})
    frequencies.update({word: 0.3 * (count - 0.8) / total for word, count in counts.items()})
    by_stem: dict[str, float] = defaultdict(float)
    for word, frequency in frequencies.items():
        if word.isascii() and word.isalnum() and word[0].isalpha():
            by_stem[stem_word(word)] += frequency
    return by_stem


def embed_stems(stems: Sequence[str]) -> tuple[Array, Array]:
    """Each stem's unit vector, and its uint8 weight from 1 to `MAX_WEIGHT`."""
    directory = download_model(EMBEDDING, REVISION, ("tokenizer.json", "model.safetensors"))
    tokeniser = Tokenizer.from_file(str(directory / "tokenizer.json")).compile()
    piece_vectors = load_file(directory / "model.safetensors")["embeddings"]
    spellings: dict[str, dict[str, float]] = {stem: {} for stem in stems}
    for word, frequency in _get_word_frequencies().items():  # most frequent first
        known = spellings.get(stem_word(word)) if word.isascii() and word.isalnum() else None
        if known is not None and frequency > _MIN_SPELLING_RATIO * sum(known.values()):
            known[word] = frequency
    vectors = np.zeros((len(stems), piece_vectors.shape[1]), np.float32)
    for vector, stem in zip(vectors, stems, strict=True):
        frequencies = spellings[stem] or {stem: 1.0}
        for word, frequency in frequencies.items():
            pieces = tokeniser.encode(word, add_special_tokens=False).ids
            vector += frequency / sum(frequencies.values()) * piece_vectors[pieces].sum(axis=0)
    weights = compute_norms(vectors) ** WEIGHT_EXPONENT
    weights = np.clip(np.rint(weights * MAX_WEIGHT / np.quantile(weights, 0.999)), 1, MAX_WEIGHT)
    vectors = vectors[:, :DIMENSIONS]
    return vectors / compute_norms(vectors)[:, None], weights.astype(np.uint8)


def _get_word_frequencies() -> dict[str, float]:
    return wordfreq.get_frequency_dict("en", "large")


def _pack_with_special_rows(vectors: Array) -> Array:
    return pack_vectors(np.vstack([np.zeros((len(SPECIAL), DIMENSIONS)), vectors]))
