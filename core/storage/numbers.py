"""Numbers and field separators, as spreadsheets of any locale write them."""

import csv
import math
import re
from collections.abc import Iterator, Sequence

SEPARATORS = "\t;|,"  # the comma is last, because it may be a decimal mark

_DECIMAL_COMMA = re.compile(r"[+-]?\d*,\d+([eE][+-]?\d+)?")
_PLAIN = re.compile(r"-?[0-9]*\.?[0-9]*")
_AMBIGUOUS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9]\d{0,2}(?P<mark>[., '])\d{3}(?:(?P=mark)\d{3})*(?:(?!(?P=mark))[.,]\d+)?"
)
_TOTAL_LABEL = re.compile(r"(grand )?totals?:?|sum:?", re.IGNORECASE)
# Full-width forms, the minus sign, no-break spaces and the typographic apostrophe.
_ASCII_FORMS = str.maketrans("０１２３４５６７８９．，＋－−\u00a0\u202f’", "0123456789.,+--  '")


def parse_number(value: object, separator: str | None = None) -> float:
    """A finite number, as any locale writes it. Raises ValueError with a user's message.

    "1,234" is ambiguous. So is "1.234" if the table's `separator` is ";", which spreadsheets
    write only in locales that group thousands with a point.
    """
    text = "" if value is None else str(value).strip()
    if isinstance(value, str) and (separator == ";" or not _PLAIN.fullmatch(text)):
        text = _normalise_number(text.translate(_ASCII_FORMS), separator)
    try:
        number = float(value if isinstance(value, bool) else text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"expected a finite number such as 1234.5, got {text[:40]!r}")
    return number


def _normalise_number(text: str, separator: str | None) -> str:
    """`text` with a decimal point and no thousands separators."""
    ambiguous = _AMBIGUOUS.fullmatch(text)
    if ambiguous and (ambiguous[1] == "," or separator == ";"):
        raise ValueError(f"{text!r} is ambiguous; write it with no thousands separator")
    if not ambiguous and (grouped := _GROUPED.fullmatch(text)):
        text = text.replace(grouped["mark"], "")
    return text.replace(",", ".") if _DECIMAL_COMMA.fullmatch(text) else text


def is_total_row(cells: Sequence[str]) -> bool:
    """Whether a row is a spreadsheet's "Total", followed only by numbers and empty cells."""
    label, *others = [cell for cell in map(str.strip, cells) if cell] or [""]
    return bool(_TOTAL_LABEL.fullmatch(label) and others) and not any(
        character.isalpha() for cell in others for character in cell
    )


def guess_separators(line: str, max_fields: int = 10_000) -> Iterator[tuple[str, list[str]]]:
    """Each separator that could split `line`, with its fields: most fields first.

    Ties follow the order of `SEPARATORS`. The caller takes the first that fits its format.
    """
    splits = []
    for separator in SEPARATORS:
        if line.count(separator) < max_fields:
            try:
                fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            except csv.Error:  # an oversized field or a stray line end
                continue
            splits.append((separator, fields))
    yield from sorted(splits, key=lambda split: -len(split[1]))


def split_fields(line: str, min_fields: int) -> tuple[str | None, list[str]]:
    """The separator and fields of a row with no header, such as a YOLO, MOT or TREC line.

    Takes the first of `SEPARATORS` that gives at least `min_fields`; otherwise splits at white
    space, and the separator is None. Commas in "0 0,5 0,5 0,2 0,4" are decimal marks.
    """
    line = line.strip().strip(SEPARATORS + " ")
    for separator in SEPARATORS:
        if line.count(separator) < min_fields - 1:
            continue
        if separator == "," and '"' not in line and re.search(r"\d +[-\d]", line):
            continue
        try:
            fields = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        except csv.Error as error:
            raise ValueError(f"invalid delimited row ({error})") from None
        return separator, [field.strip() for field in fields]
    return None, line.replace('"', "").split()
