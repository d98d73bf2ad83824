"""The train, validation and test splits of a set, as its names and lists declare them."""

import os
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from slidewise.core.errors import InputError
from slidewise.core.storage.reading import read_text

from ..inputs.images import IMAGE_SUFFIXES
from .class_lists import ClassList
from .pairing import LabelDirectory
from .raw import MAX_LABEL_BYTES

SPLITS = ("train", "val", "test")
ALL_SPLITS = "all"

_SPLIT_WORD = r"(train|val|test)(?:ing|id|idation)?"
_SPLIT_DIRECTORY = re.compile(rf"(?:obj_)?{_SPLIT_WORD}(?:_data|[-_ ]?(?:\d+|set))?", re.IGNORECASE)
_SPLIT_IN_FILE_NAME = re.compile(rf"(?<![a-z]){_SPLIT_WORD}(?![a-z])", re.IGNORECASE)
_LIST_DIRECTORIES = ("", "ImageSets/Main")


@dataclass(frozen=True)
class SplitChoice:
    """The split that the user `requested`, or else the first available of the `defaults`."""

    requested: str | None
    defaults: tuple[str, ...]

    def __post_init__(self) -> None:
        if self.requested not in (None, ALL_SPLITS, *SPLITS):
            raise InputError(f"split must be train, val, test or all, got {self.requested!r}")

    def select(self, available: Collection[str], path: Path) -> list[str]:
        """The splits to read. A set with only one split is read whatever its name."""
        names = [name for name in SPLITS if name in available]
        if self.requested == ALL_SPLITS or (len(names) == 1 and not self.requested):
            return names
        candidates = [self.requested] if self.requested else self.defaults
        for name in candidates:
            if name in names:
                return [name]
        remedy = f"choose {' or '.join(names)} with --split" if names else "omit --split"
        raise InputError(f"{path}: has no {candidates[0]} split; {remedy}")


def parse_split_name(name: str) -> str | None:
    """The split that a name such as "Validation" or "train2017" denotes."""
    return _get_first_split([_SPLIT_DIRECTORY.fullmatch(name)])


def get_directory_split(path: Path, root: Path) -> str | None:
    """The split that one of `path`'s directories below `root` is named after."""
    components = os.path.relpath(path, root).split(os.sep)[:-1]
    return _get_first_split(_SPLIT_DIRECTORY.fullmatch(name) for name in components)


def get_file_split(file: Path, root: Path) -> str | None:
    """For a file that labels many images, whose own name counts too: instances_val2017.json."""
    return get_directory_split(file, root) or _get_first_split(
        [_SPLIT_IN_FILE_NAME.search(file.name)]
    )


def get_yaml_splits(class_list: ClassList) -> dict[str, list[str]]:
    """The directories and image lists that a data.yaml gives for each split."""
    splits = {}
    for key, value in class_list.settings.items():
        entries = value if isinstance(value, list) else [value]
        names = [e for e in entries if isinstance(e, str) and e not in ("", "null", "~")]
        if names and (split := parse_split_name(key)):
            splits[split] = names
    return splits


def resolve_yaml_entry(entry: str, class_list: ClassList) -> Path | None:
    """Resolve a split's path as Ultralytics does, and then as if the set had been moved."""
    parent, root = class_list.file.parent, class_list.settings.get("path")
    root = root.replace("\\", "/") if isinstance(root, str) else ""
    return _resolve_path(entry, [parent / root, parent, Path(root)], parent)


def find_split_lists(root: Path) -> dict[str, Path]:
    """Lists of images such as train.txt and val.txt, in Darknet's or VOC's layout."""
    files = (file for name in _LIST_DIRECTORIES for file in sorted((root / name).glob("*.txt")))
    return {
        split: file
        for file in files
        if (split := parse_split_name(file.stem)) and is_image_list(file)
    }


def is_image_list(file: Path) -> bool:
    """Whether a text file has image paths or stems, rather than rows of labels."""
    lines = _read_entries(file)[:20]
    if any(_has_image_suffix(line) for line in lines):
        return True
    is_split = bool(_SPLIT_IN_FILE_NAME.search(file.name)) or file.stem.lower() == "trainval"
    return is_split and bool(lines) and all(re.fullmatch(r"[^\s,;]+", line) for line in lines)


def get_list_root(file: Path) -> Path:
    """The root of the set that an image list belongs to."""
    is_voc = Path(os.path.abspath(file)).parent.parent.name.lower() == "imagesets"
    return Path(os.path.normpath(file.parent / "../..")) if is_voc else file.parent


def read_image_list(file: Path) -> list[Path]:
    """The listed images, in order. The path of a missing one is returned as written."""
    root = get_list_root(file)
    directory, images = LabelDirectory(root), []
    for entry in _read_entries(file):
        if _has_image_suffix(entry):
            path = _resolve_path(entry, [root, root / "..", Path()], root)
        else:
            path = None
        path = path or directory.find_image_by_name(entry, root / file.name)
        images.append(path or root / entry)
    return list(dict.fromkeys(images))


def _get_first_split(matches: Iterable[re.Match[str] | None]) -> str | None:
    return next((match[1].lower() for match in matches if match), None)


def _has_image_suffix(entry: str) -> bool:
    return os.path.splitext(entry)[1].lower() in IMAGE_SUFFIXES


def _read_entries(file: Path) -> list[str]:
    lines = (line.strip().strip('"') for line in read_text(file, MAX_LABEL_BYTES).splitlines())
    return [line.replace("\0", "") for line in lines if line and not line.startswith("#")]


def _resolve_path(entry: str, bases: list[Path], root: Path) -> Path | None:
    """`entry` below one of `bases`, or else its longest tail that exists below `root`."""
    parts = PurePosixPath(entry.replace("\\", "/")).parts
    split_indices = [i for i, part in enumerate(parts) if _SPLIT_DIRECTORY.fullmatch(part)]
    # The tail keeps the split's name, or "../valid/images" could resolve to every image.
    tail_count = split_indices[-1] + 1 if split_indices else len(parts)
    candidates = [base.joinpath(*parts) for base in bases]
    candidates += [root.joinpath(*parts[start:]) for start in range(1, tail_count)]
    existing = next(filter(os.path.exists, candidates), None)
    return existing and Path(os.path.normpath(existing))
