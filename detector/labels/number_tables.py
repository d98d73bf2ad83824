"""Rows of numbers with no fixed header, as in YOLO and MOT files."""

import re
from collections.abc import Iterator
from pathlib import Path

from slidewise.core.errors import InputError
from slidewise.core.storage.numbers import is_total_row, split_fields
from slidewise.core.storage.reading import read_text

from .raw import parse_coordinates

_MIN_FIELDS = 5
_NUMBER = re.compile(r"[-+.,\deE]*\d")


def read_number_rows(path: Path, max_bytes: int) -> Iterator[tuple[str, list[float]]]:
    """Each row's location and numbers. Comments, blank rows, titles and totals are skipped."""
    has_rows, title_location = False, None
    for line_number, line in enumerate(read_text(path, max_bytes).splitlines(), 1):
        location = f"{path}, line {line_number}"
        try:
            separator, fields = split_fields(line.partition("#")[0], _MIN_FIELDS)
        except ValueError as error:
            raise InputError(f"{location}: {error}; export the labels again") from None
        if not any(fields) or fields[0].startswith("```") or (has_rows and is_total_row(fields)):
            continue
        if not has_rows and _is_title(fields):
            title_location = title_location or location
        else:
            has_rows = True
            yield location, parse_coordinates(fields, location, separator)
    if title_location and not has_rows:  # which must not be read as an image without objects
        raise InputError(f"{title_location}: expected a row of numbers; export the labels again")


def _is_title(fields: list[str]) -> bool:
    is_numeric = [bool(_NUMBER.fullmatch(field)) for field in fields]
    return not is_numeric[0] and sum(is_numeric) < _MIN_FIELDS - 1
