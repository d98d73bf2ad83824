"""The classes.txt and data.yaml of a directory of YOLO labels."""

import json
import os
import re
from pathlib import Path

from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs
from slidewise.core.storage.manifest import Manifest, hash_file

from ..labels.class_lists import read_class_list
from ..labels.classes import match_class_name
from ..labels.raw import Category
from ..labels.splits import get_yaml_splits

_NAMES_FILE, _YAML_FILE = "classes.txt", "data.yaml"


def claim_yolo_metadata(
    outputs: Outputs, path: Path, class_name: str, image_directory: str
) -> dict[str, str]:
    """Claim the files that need writing, and return the content of each.

    A user's own file stays, provided that its class 0 is `class_name`. `image_directory` is
    relative to `path`, and is added to those that an earlier run listed.
    """
    files, directories = {}, [image_directory]
    for name in (_NAMES_FILE, _YAML_FILE):
        if (path / name).exists() and (names := read_class_list(path / name).names):
            first_class = Category(0, names.get(0, ""))
            if not match_class_name(class_name, [first_class]):
                raise InputError(
                    f"{path / name}: class 0 is {first_class.name!r}, expected {class_name!r}; "
                    "write to another directory"
                )
    if not (path / _NAMES_FILE).exists():
        files[_NAMES_FILE] = " ".join(class_name.split()) + "\n"
    yaml_path = path / _YAML_FILE
    if is_ours := _is_unmodified_output(yaml_path):
        listed = get_yaml_splits(read_class_list(yaml_path)).get("train", [])
        directories += [entry for entry in listed if os.path.isdir(path / entry)]
    if is_ours or not yaml_path.exists():
        entries = sorted(set(directories))
        # Ultralytics requires both splits. JSON values are valid YAML.
        split = entries[0] if len(entries) == 1 else entries
        settings = {"train": split, "val": split, "nc": 1, "names": [class_name]}
        files[_YAML_FILE] = "".join(
            f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items()
        )
    for name in files:
        outputs.claim_directory(path, re.escape(name))
    return files


def _is_unmodified_output(file: Path) -> bool:
    records = Manifest(file.parent).read_records(file.name).get(file.name, [])
    return file.is_file() and hash_file(file) in {record.digest for record in records}
