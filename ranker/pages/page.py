"""A page: the fields that the ranker reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .blocks import Block, Content
from .encoding import decode_text


class Section(NamedTuple):
    """A heading and the text up to the next heading: `page.text[start:end]`."""

    heading: str  # empty for the text before the first heading
    anchor: str  # the URL fragment without "#", not percent-encoded; empty if there is none
    start: int
    end: int
    level: int = 0  # 1 to 6, or 0 if unknown


@dataclass(frozen=True, slots=True)
class Page:
    """The main text of a page, with its title, URL and headings.

    `text` holds one paragraph a line, headings included. `signals` are the user's named numbers,
    such as PageRank, for a model that was trained with them. `language` is the tag that the page
    declares, in lower case ("de", "zh-cn"), or empty.
    """

    text: str
    title: str = ""
    url: str = ""
    headings: tuple[str, ...] = ()
    signals: Mapping[str, float] = field(default_factory=dict, hash=False)
    language: str = ""
    sections: tuple[Section, ...] = ()

    @classmethod
    def from_html(cls, html: bytes | str, url: str = "", content_type: str | None = None) -> Page:
        """Read HTML, leaving out navigation, scripts and hidden text.

        Bytes are decoded as a browser would; `content_type` is the HTTP header, if there was one.
        """
        from .html.reader import read_html  # imports the parser, which plain text does not need

        return cls.from_content(read_html(html, url, content_type), url)

    @classmethod
    def from_markdown(cls, markdown: bytes | str, url: str = "") -> Page:
        """Read Markdown. The title is the front matter's, or else the first heading."""
        from .markdown import read_markdown

        return cls.from_content(read_markdown(markdown, url), url)

    @classmethod
    def from_text(cls, text: bytes | str, url: str = "", content_type: str | None = None) -> Page:
        """Read plain text, in any encoding that a browser would recognise."""
        return cls(decode_text(text, url, content_type).strip(), url=url)

    @classmethod
    def from_content(cls, content: Content, url: str = "") -> Page:
        """Join a reader's blocks."""
        text = "\n".join([block.text for block in content.blocks])
        sections = _build_sections(content.blocks, len(text))
        headings = tuple(section.heading for section in sections if section.heading)
        language = content.language.strip().lower().replace("_", "-")
        return cls(text, content.title, url, headings, language=language, sections=sections)

    def get_sections(self) -> tuple[Section, ...]:
        """`sections` or, for a page built without them, a split at the lines in `headings`.

        They are in order and cover all of `text` but the line breaks between them.
        """
        if self.sections or not self.text:
            return self.sections
        if not self.headings:
            return (Section("", "", 0, len(self.text)),)
        headings = set(self.headings) - {""}
        blocks = [Block(line, int(line in headings)) for line in self.text.split("\n")]
        return _build_sections(blocks, len(self.text))


def _build_sections(blocks: Sequence[Block], text_length: int) -> tuple[Section, ...]:
    first_blocks: list[tuple[Block, int]] = []
    offset = 0
    for block in blocks:
        if block.level or block.anchor or not offset:
            first_blocks.append((block, offset))
        offset += len(block.text) + 1
    ends = [start - 1 for _, start in first_blocks[1:]] + [text_length]
    return tuple(
        Section(block.text if block.level else "", block.anchor, start, end, block.level)
        for (block, start), end in zip(first_blocks, ends, strict=False)
    )
