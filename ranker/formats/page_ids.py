"""Matching the paths and URLs in judgments to the ids of a site's pages."""

from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from unicodedata import normalize
from urllib.parse import unquote, urlsplit

_MAX_PREFIX_SEGMENTS = 50
_IMPLIED_ENDINGS = ("", "/index.html", ".html", "/index.md", ".md")


def match_page_ids(names: Collection[str], page_ids: Collection[str]) -> dict[str, str]:
    """The page id for each of `names` that has one.

    A name may be an id, or a path or URL that ends in one. All names lose the same prefix, the one
    that matches most, so that a deleted `old/index.html` does not become `index.html`.
    """
    id_by_path = {_normalise_path(page_id): page_id for page_id in page_ids}
    known_ids = set(id_by_path.values())
    matches = {name: dict(_list_matches(name, id_by_path)) for name in names}
    votes = Counter(prefix for by_prefix in matches.values() for prefix in by_prefix)
    prefix = min(votes, key=lambda prefix: (-votes[prefix], len(prefix)), default="")
    resolved = {}
    for name, by_prefix in matches.items():
        if page_id := by_prefix.get(prefix) or (name if name in known_ids else by_prefix.get("")):
            resolved[name] = page_id
    return resolved


def _normalise_path(name: str) -> str:
    if "://" in name:
        with suppress(ValueError):
            parts = urlsplit(name)
            name = unquote(parts.path) + (f"?{parts.query}" if parts.query else "")
    segments = normalize("NFC", name).replace("\\", "/").split("/")
    return "/".join(segment for segment in segments if segment not in ("", "."))


def _list_matches(name: str, id_by_path: dict[str, str]) -> Iterator[tuple[str, str]]:
    """Each prefix without which `name` is a page, with that page's id; the best match is last."""
    path = _normalise_path(name)
    bare_path = unquote(path.partition("#")[0].partition("?")[0])
    for spelling in dict.fromkeys((bare_path, unquote(path), path)):
        segments = spelling.split("/")
        # Only a directory can be all prefix, and so be the home page.
        for count in range(min(len(segments) + name.endswith("/"), _MAX_PREFIX_SEGMENTS)):
            for ending in reversed(_IMPLIED_ENDINGS):
                rest = ("/".join(segments[count:]) + ending).lstrip("/")
                if rest in id_by_path:
                    yield "/".join(segments[:count]), id_by_path[rest]
