"""The site's unstemmed words: spelling correction, completion, and the parts of compounds."""

import re
from collections import defaultdict
from functools import cached_property

from ..storage.postings import Postings

MAX_VOCABULARY_WORDS = 300_000  # the most frequent words, which a typo may be corrected to

_MIN_CORRECTED_LENGTH = 3
_MIN_TWO_EDIT_LENGTH = 8
_MAX_CORRECTIONS = 4
_MAX_COMPOUNDS = 12
_MIN_PART_LENGTH = 4


class SiteVocabulary:
    """Methods return words with their document frequencies, most frequent first."""

    def __init__(self, postings: Postings) -> None:
        self._postings = postings

    def complete_word(self, prefix: str, limit: int) -> list[tuple[str, int]]:
        return self._postings.list_words(prefix, limit)

    def correct_word(self, word: str) -> list[tuple[str, int]]:
        """The nearest words: one edit away or, failing that for a long word, two."""
        from rapidfuzz.distance import OSA
        from rapidfuzz.process import extract

        if len(word) < _MIN_CORRECTED_LENGTH:
            return []
        for distance in range(1, 2 + (len(word) >= _MIN_TWO_EDIT_LENGTH)):
            matches = [
                (match, self._frequencies[match])
                for length in range(len(word) - distance, len(word) + distance + 1)
                for match, edit_count, _ in extract(
                    word,
                    self._words_by_length.get(length, []),
                    scorer=OSA.distance,
                    score_cutoff=distance,
                    limit=None,
                )
                if edit_count
            ]
            if matches:
                return sorted(matches, key=lambda each: (-each[1], each[0]))[:_MAX_CORRECTIONS]
        return []

    def find_compounds(self, stem: str) -> list[tuple[str, int]]:
        """Longer words that contain `stem`, as "tabellenzeile" contains "zeil"."""
        if len(stem) < _MIN_PART_LENGTH:
            return []
        text, compounds = self._joined_words, dict[str, int]()
        for match in re.finditer(re.escape(stem), text):
            word = text[text.rfind(" ", 0, match.start()) + 1 : text.find(" ", match.end())]
            if len(word) >= len(stem) + _MIN_PART_LENGTH:
                compounds[word] = self._frequencies[word]
                if len(compounds) == _MAX_COMPOUNDS:
                    break
        return list(compounds.items())

    def split_compound(self, word: str) -> list[str]:
        """The two most frequent words that `word` consists of; empty if there are none."""
        frequencies, best_parts, best_frequency = self._frequencies, [], 0
        for index in range(_MIN_PART_LENGTH - 1, len(word) - _MIN_PART_LENGTH + 2):
            head = word[index:]
            for modifier in {word[:index], word[:index].removesuffix("s")}:  # a linking "s"
                frequency = frequencies.get(modifier, 0) * frequencies.get(head, 0)
                if frequency > best_frequency:
                    best_parts, best_frequency = [modifier, head], frequency
        return best_parts

    @cached_property
    def _frequencies(self) -> dict[str, int]:
        return dict(self._postings.list_words("", MAX_VOCABULARY_WORDS))

    @cached_property
    def _joined_words(self) -> str:
        return " ".join(self._frequencies) + " "

    @cached_property
    def _words_by_length(self) -> dict[int, list[str]]:
        words = defaultdict(list)
        for word in self._frequencies:
            words[len(word)].append(word)
        return dict(words)
