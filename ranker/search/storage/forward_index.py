"""The layout of a page's forward index, from which the site signals are computed.

A page is a sequence of lines: its title, its URL, the texts of the links to it, and then its text.
"""

from zlib import crc32

import numpy as np

DERIVED_LAYOUT = 1
"""Saved in each index. Change it with the layout or the meaning of any derived data."""

TITLE, URL, INCOMING_LINK, HEADING, BODY, OUTGOING_LINK = range(6)
"""The kinds of line. OUTGOING_LINK is a line that is one link's text, as in a table of contents."""
KIND_COUNT = 6

LINE = np.dtype(
    [
        ("token_count", "<u4"),  # with aliases and the separator
        ("word_count", "<u4"),
        ("start", "<u4"),  # character offsets in the page's text
        ("end", "<u4"),
        ("section", "<u4"),  # 0 before the text; else the index in the page's sections, plus 1
        ("passage", "<u4"),  # 0 before the text
        ("weight", "<u2"),  # the pages that use a link text; a heading's level
        ("kind", "<u2"),
    ]
)
SUMMARY = np.dtype(
    [
        ("word_counts", "<f4", KIND_COUNT),
        ("incoming_links", "<f4"),
        ("link_density", "<f4"),  # the fraction of the text that is in links
    ]
)

# A token's code holds 24 bits of its term's hash, 7 of its spelling's, and an alias flag. Hashes
# only score pages: the postings, which decide what matches, hold the terms themselves.
CODE = np.dtype("<u4")
TERM_SHIFT = 8
SPELLING_MASK = 0xFE
ALIAS_FLAG = 1
SEPARATOR_CODE = 0  # ends each line


def hash_term(term: str) -> int:
    return crc32(term.encode()) >> TERM_SHIFT or 1


def hash_spelling(word: str) -> int:
    return crc32(word.encode()) & SPELLING_MASK
