"""Markdown, read by rendering it to HTML."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator

import cmarkgfm

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import MB, describe_size

from .blocks import Block, Content
from .encoding import decode_text
from .html.reader import read_html

MAX_MARKDOWN_CHARACTERS = 2 * MB  # the parser needs up to 200 bytes of memory for each

_FRONT_MATTER = re.compile(
    r"(---|\+\+\+)[ \t]*\n(\w[\w-]*[ \t]*[:=].*?)\n\1[ \t]*$", re.DOTALL | re.MULTILINE
)
_FIELD = re.compile(r"^(title|lang|language)[ \t]*[:=](.*)", re.IGNORECASE | re.MULTILINE)
_EXPLICIT_ID = re.compile(r"\{:? ?#([\w.:-]{1,200}) ?\}$")
_NOT_IN_SLUG = re.compile(r"[^\w\- ]")


def read_markdown(content: bytes | str, url: str = "", *, with_links: bool = False) -> Content:
    markdown = decode_text(content, url).replace("\xa0", " ")
    if len(markdown) > MAX_MARKDOWN_CHARACTERS:
        limit = describe_size(MAX_MARKDOWN_CHARACTERS)
        raise InputError(f"the Markdown is over the limit of {limit}; split it")
    fields = {}
    if front_matter := _FRONT_MATTER.match(markdown):
        markdown = markdown[front_matter.end() :]
        for name, value in _FIELD.findall(front_matter[2]):
            fields[name.lower()] = value.strip().strip("\"'")
    html = cmarkgfm.markdown_to_html_with_extensions(
        markdown.encode(errors="replace").decode().replace("\0", ""),
        options=cmarkgfm.Options.CMARK_OPT_UNSAFE,  # passes inline HTML on to the HTML reader
        extensions=["table", "strikethrough"],
    )
    rendered = read_html(html, url, keep_boilerplate=True, with_links=with_links)
    blocks = list(_add_anchors(rendered.blocks))
    first_heading = next((block.text for block in blocks if block.level), "")
    return rendered._replace(
        blocks=blocks,
        title=fields.get("title") or rendered.title or first_heading,
        language=fields.get("lang") or fields.get("language") or "",
    )


def _add_anchors(blocks: Iterable[Block]) -> Iterator[Block]:
    """Give each heading its `{#id}`, or else a slug of its text as GitHub does."""
    slug_counts: Counter[str] = Counter()
    for block in blocks:
        if block.level and (explicit := _EXPLICIT_ID.search(block.text)) and explicit.start():
            yield Block(block.text[: explicit.start()].rstrip(), block.level, explicit[1])
        elif block.level and not block.anchor:
            slug = _NOT_IN_SLUG.sub("", block.text.lower()).replace(" ", "-")
            repeat_count = slug_counts[slug]
            slug_counts[slug] += 1
            yield block._replace(anchor=f"{slug}-{repeat_count}" if repeat_count else slug)
        else:
            yield block
