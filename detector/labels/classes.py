"""Selecting the classes of a labelled set that are the objects to detect."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from slidewise.core.errors import InputError

from ..class_names import PERSON, is_person, normalise_class_name
from .raw import Category, RawLabels

_IGNORED_NAMES = re.compile(r"ignored?( regions?)?|dont ?care")
# Beside a class for one person, these denote a group or a doubtful case.
_IGNORED_PERSON_NAMES = re.compile(
    r"people|crowd|(person|pedestrian) (group|other|sitting|fa)|sitting person|person\?"
    r"|person on vehicle|static person|distractor|reflection"
)
_MAX_LISTED_CLASSES = 30


def select_classes(
    raw: RawLabels, requested: Sequence[str] | None, class_name: str, path: Path
) -> tuple[list[Category], set[Category]]:
    """The target classes, those with most boxes first, and the classes that are ignore regions.

    The targets are the `requested` names or ids, or else the classes named like `class_name`.
    """
    box_counts = Counter(dict.fromkeys(raw.categories, 0))
    box_counts.update({category: 0 for image in raw.images for category in image.unboxed})
    box_counts.update(item.category for image in raw.images for item in image.annotations)
    categories = [category for category, _ in box_counts.most_common()]
    if not raw.has_classes:
        return categories, set()
    if requested:
        selected = set()
        for name in requested:
            matches = _match_name(name, categories) or [
                category for category in categories if str(category.id) == name.strip()
            ]
            if box_counts.total() and not matches:
                raise InputError(
                    f"{path}: has no class {name!r}; "
                    f"give --class one of {_list_classes(box_counts)}"
                )
            selected.update(matches)
    else:
        selected = set(_recognise_classes(class_name, box_counts))
        if box_counts.total() and not selected:
            raise InputError(
                f"{path}: has no class named {class_name!r} among {_list_classes(box_counts)}; "
                "select one with --class"
            )
    patterns = [_IGNORED_NAMES, *([_IGNORED_PERSON_NAMES] if is_person(class_name) else [])]
    ignored = {
        category
        for category in box_counts.keys() - selected
        if any(pattern.fullmatch(normalise_class_name(category.name)) for pattern in patterns)
    }
    return [category for category in categories if category in selected], ignored


def match_class_name(class_name: str, categories: Sequence[Category]) -> list[Category]:
    """The categories named like `class_name`: its plural too, and any synonym of "person"."""
    matches = _match_name(class_name, categories, plurals=True)
    if normalise_class_name(class_name) == PERSON or (is_person(class_name) and not matches):
        return [category for category in categories if is_person(category.name)]
    return matches


def _recognise_classes(class_name: str, box_counts: Counter[Category]) -> list[Category]:
    used = list(+box_counts)
    matches = match_class_name(class_name, list(box_counts))
    if any(box_counts[category] for category in matches):
        return matches
    if is_person(class_name) and (people := _match_name("people", used)):
        return people
    if len(used) == 1 and not re.search(r"[^\W\d]", used[0].name):
        return used  # the only class, and it has no name that says otherwise
    return matches


def _match_name(
    name: str, categories: Sequence[Category], *, plurals: bool = False
) -> list[Category]:
    def get_forms(text: str) -> set[str]:
        text = normalise_class_name(text)
        return {text, f"{text}s", f"{text}es"} if plurals else {text}

    return [
        category
        for category in categories
        if normalise_class_name(category.name) in get_forms(name)
        or normalise_class_name(name) in get_forms(category.name)
    ]


def _list_classes(box_counts: Counter[Category]) -> str:
    ranked = box_counts.most_common(_MAX_LISTED_CLASSES)
    listing = ", ".join(f"{category} ({count:,} boxes)" for category, count in ranked)
    remaining_count = len(box_counts) - len(ranked)
    return listing + (f" and {remaining_count} more" if remaining_count else "")
