"""A pretrained cross-encoder: a query and a passage in, one logit out."""

import json
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import ModelError, import_extra
from slidewise.core.inference.runtime import Session

from .download import load_graph

_QUERY_PIECES = 128  # a long query must leave space for the passage


class Encoder:
    """Safe to share between threads. Each of its `threads` runs whole pairs, unpadded."""

    def __init__(self, checkpoint: Path, threads: int = 1, quantise: bool = True) -> None:
        tokenizers = import_extra("tokenizers", "deep")
        try:
            config = json.loads((checkpoint / "config.json").read_bytes())
            self._max_pieces: int = config["max_position_embeddings"]
            editable = tokenizers.Tokenizer.from_file(str(checkpoint / "tokenizer.json"))
            editable.padding = editable.truncation = None
            self.tokeniser = editable.compile()
            graph = load_graph(checkpoint, quantise)
        except ModelError:
            raise
        except Exception as error:  # tokenizers and safetensors raise the base class
            raise ModelError(f"{checkpoint} is corrupt ({error}); download it again") from error
        self._start, self._separator = map(self.tokeniser.token_to_id, ("[CLS]", "[SEP]"))
        self.session = Session(graph, 1)
        self._threads = threads

    def tokenise(self, text: str) -> list[int]:
        """The word-piece ids of `text`."""
        text = text.encode(errors="replace").decode()  # the tokeniser refuses lone surrogates
        # With `encode_special_tokens`, "[SEP]" in a page is only text.
        encoding = self.tokeniser.encode(text, add_special_tokens=False, encode_special_tokens=True)
        return list(encoding.ids)

    def read(self, query: str, passages: Sequence[str]) -> Array:
        """One logit for each passage."""
        query_pieces, distinct = self.tokenise(query), list(dict.fromkeys(passages))
        scores = self.score([(query_pieces, self.tokenise(passage)) for passage in distinct])
        by_text = dict(zip(distinct, scores.tolist(), strict=True))
        return np.array([by_text[passage] for passage in passages])

    def score(self, pairs: Sequence[tuple[list[int], list[int]]]) -> Array:
        """One logit for each pair of a query's and a passage's pieces."""
        if self._threads == 1 or len(pairs) < 2:
            return np.array([self._score_pair(pair) for pair in pairs], np.float32)
        with ThreadPoolExecutor(self._threads) as pool:
            return np.array(list(pool.map(self._score_pair, pairs)), np.float32)

    def _score_pair(self, pair: tuple[list[int], list[int]]) -> float:
        query = [
            self._start,
            *pair[0][: min(_QUERY_PIECES, self._max_pieces // 2)],
            self._separator,
        ]
        capacity = self._max_pieces - len(query) - 1
        passage = pair[1]
        best = -np.inf
        # A passage that overflows is read in two or more overlapping parts, and none is truncated.
        for start in range(0, max(1, len(passage) - capacity // 4), capacity - capacity // 4):
            ids = np.array(
                [[*query, *passage[start : start + capacity], self._separator]], np.int64
            )
            segments = np.zeros_like(ids)
            segments[0, len(query) :] = 1
            best = max(best, float(self.session.run(ids, segments)[0][0, 0]))
        return best
