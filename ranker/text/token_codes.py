"""Text to packed token codes, through a bounded cache of white-space-delimited chunks."""

import operator
import re
import struct
from collections.abc import Callable

import numpy as np

from .analyser import (
    PUNCTUATION,
    SUBWORD,
    Token,
    analyse_text,
    compile_unicode_pattern,
    find_unaccented_term,
    fold_word,
    format_run_pattern,
    get_stemmer,
    get_stop_terms,
    stem_word,
)
from .languages import ENGLISH
from .vocabulary import DIGIT, NUMBER, UNKNOWN, Vocabulary

CODE = np.dtype([("term", np.int64), ("form", np.int32), ("row", np.int32)])
"""A token's code. Hashes let a word that no model has seen match itself.

`term` is the 64-bit hash of its term, or 0 for punctuation. `form` is a hash of its spelling,
with two flags in the low bits. `row` is its row in the vocabulary, or one of the markers below.
Hashes are Python's own, so codes are valid only in the process that made them.
"""
ALIAS_ROW, LINE_BREAK_ROW = -1, -2  # neither occupies a position
IS_INFORMATIVE, IS_KEYWORD = 1, 2  # not a stop word; neither a stop word nor a number

_KEYWORD_FLAGS = IS_INFORMATIVE | IS_KEYWORD
_CODE_STRUCT = struct.Struct("=qii")
_pack_code = _CODE_STRUCT.pack
LINE_BREAK = _pack_code(0, 0, LINE_BREAK_ROW)
_LINE_BREAK_CHUNK = "\x00"
_MAX_CACHED_CHUNKS = 200_000  # about 35 MB
_MAX_CACHED_LENGTH = 40
_MIN_HASH_TABLE_CHUNKS = 12_000  # more than a command meets in a few pages
_LEADING_PUNCTUATION = frozenset("$(\"'[“‘„«")
_TRAILING_PUNCTUATION = frozenset("%.,:?;!)\"']”’“»")
# No word or compound spans these. Only the captured ones give a token.
_SEPARATOR = re.compile(
    r"""([($%])|[!"&')*/;<=>@[\\\]^`{|}~’]"""
    r"|,(?=[0-9a-zA-Z])(?![0-9]{3})|(?<=[0-9])[-.](?=[0-9])"
)
_COMPOUND = re.compile(r"[a-zA-Z][a-zA-Z0-9]*+(?:(?:[-.]|__?)[a-zA-Z][a-zA-Z0-9]*+)++")
_ASCII_WORD = re.compile("[a-zA-Z0-9]+")
_COMPLEX_SCRIPT = re.compile("[^\x00-\u052f]")  # after Latin, Greek and Cyrillic
_FIRST_HAN = "\u2e80"
_HAN_RUN = f"({format_run_pattern('Han')})"
_COMMON_HAN = "[\u4e00-\u9fff]+"  # these need no folding
_TERM_BYTES = CODE["term"].itemsize
_ALIAS_SUFFIX = _pack_code(0, 0, ALIAS_ROW)[_TERM_BYTES:]


class _BoundedCache(dict[str, bytes]):
    def __init__(self, compute: Callable[[str], bytes]) -> None:
        self._compute = compute

    def __missing__(self, key: str) -> bytes:
        codes = self._compute(key)
        if len(key) <= _MAX_CACHED_LENGTH:
            if len(self) >= _MAX_CACHED_CHUNKS:
                self.clear()
            self[key] = codes
        return codes


class TokenEncoder:
    """Encodes text in one language. Safe to share between threads.

    Without `uses_vectors`, every word has the vocabulary's row for unknown words.
    """

    def __init__(self, vocabulary: Vocabulary, language: str, uses_vectors: bool = True) -> None:
        self.vocabulary, self.language, self.uses_vectors = vocabulary, language, uses_vectors
        self._stop_terms = get_stop_terms(language)
        self._chunks = _BoundedCache(self._encode_chunk)
        self._han_pairs = _BoundedCache(self._encode_han_pair)
        self.full_stop = self.encode(".")

    def encode(self, text: str) -> bytes:
        """The `CODE` of each token, alias and line break of `text`."""
        chunks = text.replace("\n", f" {_LINE_BREAK_CHUNK} ").split()
        return b"".join(map(self._chunks.__getitem__, chunks))

    def count_tokens(self, chunks: list[str]) -> np.ndarray:
        """The cumulative number of positions at the end of each chunk."""
        codes = list(map(self._chunks.__getitem__, chunks))
        ends = np.cumsum(np.fromiter(map(len, codes), np.intp, len(codes))) // CODE.itemsize
        return np.append(0, np.cumsum(np.frombuffer(b"".join(codes), CODE)["row"] >= 0))[ends]

    def compute_code(self, term: str, word: str) -> tuple[int, int, int]:
        """The fields of a word's `CODE`."""
        return _CODE_STRUCT.unpack(self._encode_word(term, word))

    def _encode_word(self, term: str, word: str) -> bytes:
        row = UNKNOWN
        if self.uses_vectors:
            stem = term if self.language == ENGLISH else stem_word(word)
            row = self.vocabulary.find_row(stem, len(self._chunks) > _MIN_HASH_TABLE_CHUNKS)
        elif term.isdigit():
            row = self.vocabulary.find_row(term)
        form = hash(word) & 0x7FFF_FFFC
        if term not in self._stop_terms:
            form |= IS_INFORMATIVE if DIGIT <= row <= NUMBER else _KEYWORD_FLAGS
        return _pack_code(hash(term), form, row)

    def _encode_chunk(self, chunk: str) -> bytes:
        """Equals `_encode_tokens`, but builds common chunks from the cached codes of parts."""
        chunks = self._chunks
        if chunk.isalpha():
            if not chunk.isascii():
                if not _COMPLEX_SCRIPT.search(chunk):
                    return self._encode_accented_word(chunk)
            elif chunk.islower():
                return self._encode_word(get_stemmer(self.language)(chunk), chunk)
            elif chunk.istitle() or chunk.isupper():
                word = chunk.lower()
                return chunks.get(word) or self._encode_word(get_stemmer(self.language)(word), word)
            else:
                return self._encode_identifier(chunk)
        elif chunk.isalnum():
            if chunk.isascii():
                is_number = chunk.isdigit()
                return (
                    self._encode_word(chunk, chunk) if is_number else self._encode_identifier(chunk)
                )
        elif 1 < len(chunk) <= _MAX_CACHED_LENGTH:  # the limit bounds the recursion
            if chunk[-1] in _TRAILING_PUNCTUATION:
                return chunks[chunk[:-1]] + chunks[chunk[-1]]
            if chunk[0] in _LEADING_PUNCTUATION:
                return chunks[chunk[0]] + chunks[chunk[1:]]
            if _COMPOUND.fullmatch(chunk):
                return self._encode_compound(chunk)
        elif chunk in PUNCTUATION:
            return _pack_code(0, 0, self.vocabulary.find_row(chunk))
        elif chunk == _LINE_BREAK_CHUNK:
            return LINE_BREAK
        if not chunk.isascii() and max(chunk) >= _FIRST_HAN:
            if len(parts := compile_unicode_pattern(_HAN_RUN).split(chunk)) > 1:
                return b"".join(
                    self._encode_han_run(part) if index % 2 else chunks[part]
                    for index, part in enumerate(parts)
                )
        elif len(parts := _SEPARATOR.split(chunk)) > 1:
            return b"".join(map(chunks.__getitem__, filter(None, parts)))
        return self._encode_tokens(chunk)

    def _encode_identifier(self, spelling: str) -> bytes:
        """An ASCII word of mixed case or with digits: its code, then an alias for each subword."""
        if len(spelling) > _MAX_CACHED_LENGTH:
            return self._encode_tokens(spelling)
        word, subwords = spelling.lower(), SUBWORD.findall(spelling)
        code = self._encode_word(stem_word(word, self.language), word)
        if len(subwords) < 2:
            return code
        terms = [self._chunks[subword.lower()][:_TERM_BYTES] for subword in subwords]
        return code + _ALIAS_SUFFIX.join([*terms, b""])

    def _encode_compound(self, chunk: str) -> bytes:
        """The codes of its words, with the alias of their concatenation after the first."""
        words = _ASCII_WORD.findall(chunk)
        codes = b"".join(map(self._chunks.__getitem__, words))
        alias = _pack_code(hash(stem_word("".join(words).lower(), self.language)), 0, ALIAS_ROW)
        return codes[: CODE.itemsize] + alias + codes[CODE.itemsize :]

    def _encode_accented_word(self, spelling: str) -> bytes:
        word = fold_word(spelling)
        term = stem_word(word, self.language)
        code = self._encode_word(term, word)
        alias = find_unaccented_term(word, term, self.language)
        return code + _pack_code(hash(alias), 0, ALIAS_ROW) if alias else code

    def _encode_tokens(self, text: str) -> bytes:
        return b"".join(map(self._encode_token, analyse_text(text, self.language)))

    def _encode_token(self, token: Token) -> bytes:
        if token.is_alias:
            return _pack_code(hash(token.term), 0, ALIAS_ROW)
        if not token.term:
            return self._chunks[token.word]
        return self._encode_word(token.term, token.word)

    def _encode_han_run(self, run: str) -> bytes:
        """Chinese has no spaces to cache by, so it is cached by pairs of characters."""
        if not compile_unicode_pattern(_COMMON_HAN).fullmatch(run):
            return self._encode_tokens(run)
        pairs = map(operator.add, run, run[1:], strict=False)
        return b"".join(map(self._han_pairs.__getitem__, [*pairs, run[-1]]))

    def _encode_han_pair(self, pair: str) -> bytes:
        """The codes of the first character and, if there is a second, of the pair."""
        hashes = map(hash, dict.fromkeys([pair[0], pair]))
        return b"".join([_pack_code(h, h & 0x7FFF_FFFC | _KEYWORD_FLAGS, UNKNOWN) for h in hashes])
