"""Comparing and displaying the names of object classes."""

import re
import unicodedata

PERSON = "person"  # the class of the shipped model

_PERSON_NAMES = re.compile(
    r"(person|pedestrian|human|man|men|woman|women|child|children|boy|girl|adult)s?"
    r"|(person|pedestrian|human) (standing|walking)|(standing|walking) person"
)


def normalise_class_name(name: str) -> str:
    """`name` without the case, Unicode form and punctuation in which label files differ."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return " ".join(re.sub(r"[-_()]|[.,;]+\s*$", " ", folded).split())


def is_person(name: str) -> bool:
    """Whether `name` denotes one person, so that the conventions for people apply."""
    return bool(_PERSON_NAMES.fullmatch(normalise_class_name(name)))


def describe_count(count: int, class_name: str) -> str:
    """Such as "1 person" or "3 people". Other names are not inflected: "3 x raccoon"."""
    if class_name == PERSON:
        return "1 person" if count == 1 else f"{count} people"
    return f"{count} x {class_name}"
