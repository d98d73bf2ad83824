"""Finding the elements that are named like boilerplate but wrap the main text."""

from collections import defaultdict
from collections.abc import Iterator

from selectolax.lexbor import LexborNode

from .hints import Hint
from .paragraphs import Deferred, Splitter, measure_prose
from .visibility import Visibility

# How many times the prose outside it an element must hold to overrule its hint.
_OVERRULING_RATIO = {Hint.WEAK: 1.5, Hint.STRONG: 19.0}
_MAX_QUESTION_SIZE = 300  # bytes of prose; beside less than that, comments are the content
_MAX_PASSES = 4  # each opens one more level of nested wrappers
_WRAPPER_SELECTOR = "h1, main, [role=main], [itemprop=articleBody]"


def split_body(body: LexborNode, visibility: Visibility) -> Splitter:
    """Split `body`, deferring boilerplate but not its wrappers."""
    wrappers = dict.fromkeys(_find_wrapper_ids(body), Hint.WEAK)
    split = Splitter(body, visibility, wrappers)
    for _ in range(_MAX_PASSES):
        if not (misnamed := list(_find_misnamed_elements(split, visibility))):
            break
        wrappers.update((node.mem_id, Hint.NONE) for node in misnamed)
        split = Splitter(body, visibility, wrappers)
    return split


def _find_wrapper_ids(body: LexborNode) -> set[int]:
    """The elements around an `<h1>`, or around one that declares itself the main text."""
    ids: set[int] = set()
    for start in body.css(_WRAPPER_SELECTOR):
        node: LexborNode | None = start
        while node is not None and node.mem_id not in ids:
            ids.add(node.mem_id)
            node = node.parent
    return ids


def _find_misnamed_elements(split: Splitter, visibility: Visibility) -> Iterator[LexborNode]:
    """The deferred elements with so much of the page's prose that they must be the main text.

    Elements of one class, such as a forum's posts, count together.
    """
    prose_size = measure_prose(split.paragraphs)
    if not split.paragraphs:
        yield from (deferred.node for deferred in split.deferred if deferred.node.tag == "form")
    groups: defaultdict[tuple[str | None, str], list[Deferred]] = defaultdict(list)
    for deferred in split.deferred:
        if (tag := deferred.node.tag) != "nav":
            groups[tag, deferred.node.attrs.sget("class")].append(deferred)
    for group in groups.values():
        is_interleaved = len({deferred.position for deferred in group}) > 2
        is_weak = is_interleaved or prose_size < _MAX_QUESTION_SIZE
        min_size = prose_size * _OVERRULING_RATIO[Hint.WEAK if is_weak else group[0].hint]
        # Two cheap upper bounds of the prose come first, since most large groups are menus.
        size = sum([deferred.size for deferred in group])
        if size > min_size and size - sum(map(Deferred.measure_links, group)) > min_size:
            splits = (Splitter(deferred.node, visibility, None) for deferred in group)
            if sum(measure_prose(inner.paragraphs) for inner in splits) > min_size:
                yield from (deferred.node for deferred in group)
