"""The URL fragment that scrolls a browser to a heading."""

from selectolax.lexbor import LexborNode

_MAX_STEPS = 12  # nodes examined before a heading, and again inside it


def find_anchor(heading: LexborNode) -> str:
    """The id of `heading`, of an element inside it, or of the nearest that starts where it does."""
    if anchor := heading.id:
        return anchor
    for _, child in zip(range(_MAX_STEPS), heading.traverse(), strict=False):
        if anchor := _get_fragment(child):
            return anchor
    node = heading
    for _ in range(_MAX_STEPS):
        if (previous := node.prev) is not None:
            if previous.first_child is not None or (previous.text_content or "").strip():
                break
            node = previous
        elif (parent := node.parent) is not None and parent.tag != "body":
            node = parent
        else:
            break
        if anchor := _get_fragment(node):
            return anchor
    return ""


def _get_fragment(node: LexborNode) -> str:
    if not node.is_element_node:
        return ""
    return node.id or (node.attrs.sget("name") if node.tag == "a" else "")
