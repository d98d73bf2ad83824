"""A page with its tokens encoded, and the text of a range of those tokens."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from slidewise.core.arrays import Array

from ..pages.page import Page, Section
from .analyser import analyse_text
from .token_codes import CODE, LINE_BREAK, LINE_BREAK_ROW, TokenEncoder

TITLE, BODY, URL, HEADINGS = range(4)
"""The fields of a page, in the order of their codes."""
FIELD_COUNT = 4
EXCERPT_CHARACTERS = 4000

_MAX_LABEL = 300  # characters of a title or heading that an encoder reads
_MAX_CHUNK_CHARACTERS = 500
_MAX_UNSPLIT_CHARACTERS = 40  # an excerpt starts and ends inside a longer chunk


@dataclass(frozen=True, slots=True, eq=False)
class PreparedPage:
    """A page whose tokens have been encoded, for ranking against many queries."""

    page: Page
    encoder: TokenEncoder
    codes: bytes  # every field's, each ending in a line break; the last token is a full stop
    field_sizes: tuple[int, int, int, int]  # in bytes

    def __reduce__(self) -> tuple[Any, ...]:
        """It is pickled as its `Page`, since its codes are valid in this process only."""
        return _unwrap_page, (self.page,)

    def get_body_rows(self) -> Array:
        """The `row` of each code of the text."""
        count = self.field_sizes[BODY] // CODE.itemsize
        return np.frombuffer(self.codes, CODE, count, self.field_sizes[TITLE])["row"]


def _unwrap_page(page: Page) -> Page:
    return page


def prepare_page(page: Page, encoder: TokenEncoder) -> PreparedPage:
    encode = encoder.encode
    title = encode(page.title.replace("\n", " ")) if page.title else b""
    body = encode(page.text)
    url = encode(page.url.rpartition("://")[2].replace("/", " ")) if page.url else b""
    headings = encode("\n".join([*page.headings, "."])) if page.headings else encoder.full_stop
    extra = len(LINE_BREAK)
    sizes = len(title) + extra, len(body) + extra, len(url) + extra, len(headings) + extra
    return PreparedPage(page, encoder, LINE_BREAK.join([title, body, url, headings, b""]), sizes)


def extract_excerpt(prepared: PreparedPage, start: int, stop: int) -> tuple[str, int]:
    """The text of the body's tokens from `start` to before `stop`, with white space collapsed.

    Also returns the character offset of the line in which it starts.
    """
    text, encoder, rows = prepared.page.text, prepared.encoder, prepared.get_body_rows()
    positions = np.cumsum(rows >= 0)
    if start == 0 and stop >= positions[-1]:
        return _join_chunks(text.split(), encoder), 0
    lines, line_ends = text.split("\n"), positions[rows == LINE_BREAK_ROW]
    offset = 0
    if len(lines) == len(line_ends):  # it differs only if the text holds the marker itself
        first, last = np.searchsorted(line_ends, [start + 1, stop]).tolist()
        skipped = int(line_ends[first - 1]) if first else 0
        offset, start, stop = sum(map(len, lines[:first])) + first, start - skipped, stop - skipped
        text = " ".join(lines[first : last + 1])
    chunks = text.split()
    ends = encoder.count_tokens(chunks)
    first, last = np.searchsorted(ends, [start + 1, min(stop, ends[-1])]).tolist()
    selected = chunks[first : last + 1]
    # Text without spaces is one long chunk, which must be cut inside.
    if len(selected[-1]) > _MAX_UNSPLIT_CHARACTERS and stop < ends[last]:
        index = stop - 1 - (ends[last - 1] if last else 0)
        selected[-1] = selected[-1][: _find_token_span(chunks[last], index, encoder)[1]]
    index = start - (ends[first - 1] if first else 0)
    if len(chunks[first]) > _MAX_UNSPLIT_CHARACTERS and index:
        selected[0] = selected[0][_find_token_span(chunks[first], index, encoder)[0] :]
    return _join_chunks(selected, encoder), offset


def format_passage(prepared: PreparedPage, start: int, stop: int, with_heading: bool) -> str:
    """What a cross-encoder reads: the title, the section's heading and the window's text."""
    page = prepared.page
    text, offset = extract_excerpt(prepared, start, stop)
    section = find_section(page, offset) if with_heading and offset else None
    heading = section.heading if section and section.start < offset else ""
    return " ".join(filter(None, [page.title[:_MAX_LABEL], heading[:_MAX_LABEL], text]))


def find_section(page: Page, offset: int) -> Section | None:
    """The section that holds the character at `offset`."""
    return next((each for each in reversed(page.get_sections()) if each.start <= offset), None)


def _find_token_span(chunk: str, index: int, encoder: TokenEncoder) -> tuple[int, int]:
    """The character offsets of a chunk's token. Only the block that holds it is analysed."""
    blocks = _split_at_punctuation(chunk)
    ends = encoder.count_tokens(blocks)
    block = min(int(np.searchsorted(ends, index + 1)), len(blocks) - 1)
    offset = sum(map(len, blocks[:block]))
    tokens = [each for each in analyse_text(blocks[block], encoder.language) if not each.is_alias]
    if not tokens:
        return offset, offset + len(blocks[block])
    token = tokens[min(index - (ends[block - 1] if block else 0), len(tokens) - 1)]
    return offset + token.start, offset + token.end


def _split_at_punctuation(chunk: str) -> list[str]:
    return chunk.replace("。", "。 ").replace("，", "， ").split()


def _join_chunks(chunks: list[str], encoder: TokenEncoder) -> str:
    """Few tokens can span many characters, as in base64 data or a line of dashes."""
    if sum(map(len, chunks)) + len(chunks) > EXCERPT_CHARACTERS:
        truncated = (chunk[:_MAX_CHUNK_CHARACTERS] for chunk in chunks)
        chunks = [chunk for chunk in truncated if encoder.encode(chunk)]
    return " ".join(chunks)[:EXCERPT_CHARACTERS]
