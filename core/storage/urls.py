"""Credentials in URLs: masking them in output, and encoding them for clients."""

import re
from urllib.parse import quote, unquote

MASK = "***"

# Users type passwords unencoded, so the password runs to the last "@" and may hold # ? / or @.
# The exception is "http://host:port/path", where the path may hold an "@" of its own.
_USER_INFO = (
    r"(?<=://)(?P<http>(?<=http://)|(?<=https://))?+"
    r"(?P<user>[^\s:/?#\[]*):(?(http)(?!\d{1,5}/))(?P<password>%s)@"
)
_CREDENTIALS_IN_URL = re.compile(_USER_INFO % ".*", re.DOTALL)
_CREDENTIALS_IN_TEXT = re.compile(_USER_INFO % r"(?:(?!://)\S){0,1024}")
# IP cameras and webhooks also take credentials as parameters.
_SECRET_PARAMETER = re.compile(
    r"([?&;/_](?:password|passwd|pass|pwd|loginpas|token|api_?key|secret)=)[^&\s'\"]+",
    re.IGNORECASE,
)


def mask_url(url: str) -> str:
    """One URL with *** for its password, which may hold spaces. Other strings are unchanged."""
    return mask_passwords(_CREDENTIALS_IN_URL.sub(rf"\g<user>:{MASK}@", url, count=1))


def mask_passwords(text: str) -> str:
    """`text`, such as a library's error message, with *** for the password of each URL in it."""
    if "://" not in text:
        return text
    text = _CREDENTIALS_IN_TEXT.sub(rf"\g<user>:{MASK}@", text)
    return _SECRET_PARAMETER.sub(rf"\1{MASK}", text)


def encode_credentials(url: str) -> str:
    """`url` with its user and password percent-encoded once, so that any client parses it."""

    def encode_match(match: re.Match[str]) -> str:
        parts = (
            unquote(part, errors="surrogateescape") for part in match.group("user", "password")
        )
        return ":".join(quote(part, safe="", errors="surrogateescape") for part in parts) + "@"

    return _CREDENTIALS_IN_URL.sub(encode_match, url, count=1)
