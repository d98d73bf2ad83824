"""Users' text, escaped for spreadsheets, terminals and markup, which would interpret it."""

import re

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_NUMBER = re.compile(r"[+-]?(?:[0-9]+(?:[.,][0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
# Control codes, line separators, bidirectional overrides and lone surrogates.
_TERMINAL_CONTROLS = re.compile(
    r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]",
)
_ILLEGAL_IN_MARKUP = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def escape_for_spreadsheet(cell: object) -> object:
    """Put ' before text that a spreadsheet would run as a formula. Numbers stay exact."""
    if isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell):
        return "'" + cell
    return cell


def escape_for_terminal(text: str) -> str:
    """`text` on one line, with each control character written as a backslash escape."""
    return _TERMINAL_CONTROLS.sub(lambda match: ascii(match[0])[1:-1], text)


def escape_for_markup(text: str) -> str:
    """`text` with U+FFFD for each character that XML and HTML cannot hold, even escaped."""
    return _ILLEGAL_IN_MARKUP.sub("\ufffd", text)
