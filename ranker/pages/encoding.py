"""A page's bytes as text."""

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import MB, describe_size

MAX_PAGE_BYTES = 32 * MB  # of one page, decompressed


def check_page_size(byte_count: int) -> None:
    if byte_count > MAX_PAGE_BYTES:
        raise InputError(f"the page is over the limit of {describe_size(MAX_PAGE_BYTES)}; split it")


def decode_page(content: bytes | str, url: str = "", content_type: str | None = None) -> str:
    check_page_size(len(content))
    if isinstance(content, str):
        return content.removeprefix("\ufeff")
    from w3lib.encoding import html_to_unicode

    return html_to_unicode(content_type, _end_open_meta(content), url=url or None)[1]


def decode_text(content: bytes | str, url: str = "", content_type: str | None = None) -> str:
    """As `decode_page`, with line ends normalised to LF, which the HTML parser does itself."""
    return decode_page(content, url, content_type).replace("\r\n", "\n").replace("\r", "\n")


def convert_to_utf8(content: bytes | str, url: str = "", content_type: str | None = None) -> bytes:
    """As `decode_page`, but in UTF-8, which the HTML parser reads."""
    if isinstance(content, bytes) and _declares_utf8(content, content_type):
        check_page_size(len(content))
        return content  # saves a fifth of the time that a page takes to read
    return decode_page(content, url, content_type).encode(errors="replace")


def _declares_utf8(content: bytes, content_type: str | None) -> bool:
    from w3lib.encoding import html_body_declared_encoding, http_content_type_encoding, read_bom

    declared = http_content_type_encoding(content_type)
    declared = declared or html_body_declared_encoding(_end_open_meta(content))
    return declared == "utf-8" and read_bom(content)[0] is None


def _end_open_meta(content: bytes) -> bytes:
    """w3lib's encoding detector panics on content that ends in `<meta`."""
    return content + b" " if content[-5:].lower() == b"<meta" else content
