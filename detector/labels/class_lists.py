"""The files that describe a YOLO set: a list of class names, or a data.yaml."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import read_text

from .raw import MAX_YOLO_BYTES

NAMES_FILES = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
YAML_SUFFIXES = (".yaml", ".yml")

_CONVENTIONAL_STEMS = ("data", "dataset")
_SEARCHED_PARENT_COUNT = 3


@dataclass(frozen=True)
class ClassList:
    file: Path
    names: dict[int, str]
    settings: dict[str, Any] = field(default_factory=dict)  # all keys of a YAML file


def read_class_names(file: Path) -> list[str]:
    """One name a line."""
    lines = read_text(file, MAX_YOLO_BYTES).splitlines()
    return [line.strip() for line in lines if line.strip()]


def read_class_list(file: Path) -> ClassList:
    if file.suffix.lower() not in YAML_SUFFIXES:
        return ClassList(file, dict(enumerate(read_class_names(file))))
    settings = _read_yaml(file)
    names = settings.get("names")
    if isinstance(names, list):
        names = dict(enumerate(names))
    pairs = names.items() if isinstance(names, dict) else ()
    parsed = {
        int(key): name.strip() if isinstance(name, str) else ""
        for key, name in pairs
        if str(key).isdecimal() and len(str(key)) < 19
    }
    return ClassList(file, parsed, settings)


def find_yaml(directory: Path) -> ClassList | None:
    """The YAML file in `directory` that has class names."""
    files = sorted(file for suffix in YAML_SUFFIXES for file in directory.glob(f"*{suffix}"))
    files = [file for file in files if file.is_file() and not file.name.startswith(".")]
    conventional = [file for file in files if file.stem.lower() in _CONVENTIONAL_STEMS]
    for candidates in (conventional, files):
        lists = [entry for entry in map(read_class_list, candidates) if entry.names]
        for other in lists[1:]:
            if other.names != lists[0].names:
                raise InputError(
                    f"{lists[0].file} and {other.file} have different class names; "
                    "name the one to use"
                )
        if lists:
            return lists[0]
    return None


def find_class_list(label_directory: Path) -> ClassList | None:
    """The class list that is nearest above some label files."""
    start = Path(os.path.abspath(label_directory))
    for directory in (start, *start.parents[:_SEARCHED_PARENT_COUNT]):
        if class_list := find_yaml(directory):
            return class_list
        for name in NAMES_FILES:
            if (directory / name).is_file():
                return read_class_list(directory / name)
    return None


def _read_yaml(file: Path) -> dict[str, Any]:
    import yaml

    text = read_text(file, MAX_YOLO_BYTES)
    if "names" not in text and "train" not in text and "val" not in text:
        return {}
    # As typed or pasted: YAML itself forbids tabs as indentation, and a code fence.
    text = re.sub(r"(?m)^```.*", "", text).replace("\xa0", " ").expandtabs(4)
    try:
        settings = yaml.load(text, yaml.BaseLoader)  # strings only, so the class "no" stays one
    except (yaml.YAMLError, RecursionError) as error:
        if "names" not in text:  # some other program's configuration
            return {}
        reason = " ".join(str(error).replace('in "<unicode string>",', "at").split())[:160]
        raise InputError(f"{file}: not valid YAML ({reason}); fix its syntax") from None
    if not isinstance(settings, dict):
        return {}
    return {str(key).lower(): value for key, value in settings.items()}
