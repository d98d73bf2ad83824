"""The cross-encoders' scores of training pairs, cached on disk so that a stopped run resumes."""

import hashlib
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from slidewise.core.arrays import Array
from slidewise.ranker.pages.page import Page
from slidewise.ranker.signals.encoders.download import find_checkpoint
from slidewise.ranker.signals.encoders.encoder import Encoder

_RECORD = np.dtype([("key", "<u8"), ("score", "<f4")])


class Teacher:
    def __init__(self, name: str, work_directory: Path) -> None:
        self.encoder = Encoder(find_checkpoint(name))
        self.tokenise = lru_cache(maxsize=100_000)(self.encoder.tokenise)
        self.path = work_directory / f"{name.rpartition('/')[2]}.scores"
        saved = self.path.read_bytes() if self.path.exists() else b""
        records = np.frombuffer(saved, _RECORD, len(saved) // _RECORD.itemsize)
        self.scores = dict(zip(records["key"].tolist(), records["score"].tolist(), strict=True))
        self.saved_bytes = records.nbytes

    def score_pages(self, query: str, pages: Sequence[Page]) -> Array:
        keys = [_hash_pair(query, page) for page in pages]
        new = {key: page for key, page in zip(keys, pages, strict=True) if key not in self.scores}
        if new:
            texts = [f"{page.title} {page.text}" for page in new.values()]
            scores = self.encoder.score([(self.tokenise(query), self.tokenise(t)) for t in texts])
            records = list(zip(new, scores.tolist(), strict=True))
            self.scores.update(records)
            with self.path.open("ab") as file:
                file.truncate(self.saved_bytes)  # a killed run may have left half a record
                self.saved_bytes += file.write(np.array(records, _RECORD).tobytes())
        return np.array([self.scores[key] for key in keys])


def _hash_pair(query: str, page: Page) -> int:
    text = f"{query}\0{page.title}\0{page.text}".encode(errors="replace")
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest())
