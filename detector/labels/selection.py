"""Which images a path stands for: a file that the user named decides, and splits stay apart."""

import os
from collections import defaultdict
from pathlib import Path

from slidewise.core.errors import InputError

from .class_lists import NAMES_FILES, YAML_SUFFIXES, ClassList, find_yaml, read_class_list
from .coco import JSON_SUFFIXES
from .discovery import FORMAT_NAMES, find_labels, read_backgrounds, read_label_file
from .pairing import LabelDirectory, select_files
from .raw import ImageAnnotations, RawLabels
from .splits import (
    ALL_SPLITS,
    SplitChoice,
    find_split_lists,
    get_directory_split,
    get_file_split,
    get_list_root,
    get_yaml_splits,
    is_image_list,
    read_image_list,
    resolve_yaml_entry,
)
from .yolo import read_yolo

PER_IMAGE_FORMATS = ("VOC", "YOLO", "LabelMe")  # an image with no label file is a background


def read_raw_labels(path: Path, choice: SplitChoice) -> RawLabels:
    if path.is_dir():
        return _read_directory(path, choice)
    name = path.name.lower()
    if name.endswith(YAML_SUFFIXES):
        class_list = read_class_list(path)
        if get_yaml_splits(class_list):
            return _read_yaml_split(class_list, choice, class_list)
        return _read_by_name(LabelDirectory(path.parent), choice, class_list)
    if name.endswith(".names") or name in NAMES_FILES:
        return _read_directory(path.parent, choice, read_class_list(path))
    if name.endswith(".ini"):
        return _read_directory(path.parent, choice)
    if name.endswith(".txt") and is_image_list(path):
        return _read_entries([path], get_list_root(path), None)
    raw = read_label_file(path)
    if choice.requested not in (None, ALL_SPLITS) or any(image.split for image in raw.images):
        _select_split_by_name(raw, path.parent, choice)
    return raw


def _read_directory(root: Path, choice: SplitChoice, named: ClassList | None = None) -> RawLabels:
    """Splits come from a data.yaml, from lists of images, or from directory and file names."""
    description = find_yaml(root)
    if description and (splits := get_yaml_splits(description)):
        entries = [entry for entries in splits.values() for entry in entries]
        if any(resolve_yaml_entry(entry, description) for entry in entries):  # or it is stale
            return _read_yaml_split(description, choice, named or description)
    if len(lists := find_split_lists(root)) > 1:
        names = choice.select(lists, root)
        raw = _read_entries([lists[name] for name in names], root, named)
        raw.split = "+".join(names)
        return raw
    return _read_by_name(LabelDirectory(root), choice, named)


def _read_by_name(
    directory: LabelDirectory, choice: SplitChoice, class_list: ClassList | None
) -> RawLabels:
    root, files, split = directory.root, directory.files, None
    # Choosing first avoids parsing the other splits' JSON, which may be hundreds of megabytes.
    splits = {
        file: get_file_split(file, root)
        for file in select_files(files, *JSON_SUFFIXES)
        if "instances" in file.name.lower()
    }
    if len(available := set(splits.values())) > 1 and None not in available:
        names = choice.select(set(filter(None, available)), root)
        files, split = [file for file in splits if splits[file] in names], "+".join(names)
    raw = find_labels(directory, files, class_list) or read_backgrounds(directory)
    raw.split = split
    if not split:
        _select_split_by_name(raw, root, choice)
    return raw


def _select_split_by_name(raw: RawLabels, root: Path, choice: SplitChoice) -> None:
    get_label_split = get_directory_split if raw.format in PER_IMAGE_FORMATS else get_file_split
    splits = [
        image.split
        or (image.label_file and get_label_split(image.label_file, root))
        or get_directory_split(image.path, root)
        for image in raw.images
    ]
    available = set(filter(None, splits))
    if choice.requested == ALL_SPLITS:
        raw.split = "+".join(choice.select(available, root)) or None
    elif choice.requested or len(available) > 1:
        (raw.split,) = choice.select(available, root)
        raw.images = [i for i, split in zip(raw.images, splits, strict=True) if split == raw.split]
    elif None not in splits:
        raw.split = next(iter(available), None)


def _read_yaml_split(
    description: ClassList, choice: SplitChoice, class_list: ClassList
) -> RawLabels:
    splits, paths = get_yaml_splits(description), []
    names = choice.select(splits, description.file)
    for name in names:
        for entry in splits[name]:
            if (path := resolve_yaml_entry(entry, description)) is None:
                raise InputError(
                    f"{description.file}: the {name} path {entry!r} does not exist; correct it"
                )
            paths.append(path)
    raw = _read_entries(list(dict.fromkeys(paths)), description.file.parent, class_list)
    raw.split = "+".join(names)
    raw.files.append(description.file)
    return raw


def _read_entries(entries: list[Path], root: Path, class_list: ClassList | None) -> RawLabels:
    """The labels of the images in some directories and image lists, of the set at `root`."""
    images_by_entry: dict[Path, list[Path]] = {}
    parts: list[RawLabels] = []
    for entry in entries:
        if entry.is_dir():
            directories = [LabelDirectory(entry)]
            images_by_entry[entry] = directories[0].images
        else:
            images_by_entry[entry] = read_image_list(entry)
            directories = _group_images(images_by_entry[entry], root)
        if not images_by_entry[entry]:
            raise InputError(f"{entry}: has no images; check the path")
        for directory in directories:
            raw = find_labels(directory, directory.files, class_list) or read_yolo(
                select_files(LabelDirectory(root).files, ".txt"), directory, class_list
            )
            if raw and not entry.is_dir():
                raw.images = [image for image in raw.images if not image.error]
            parts += [raw] if raw else []
    if not parts:
        if not os.path.isfile(first := images_by_entry[entries[0]][0]):
            raise InputError(
                f"{entries[0]}: lists {first}, which does not exist; correct the paths"
            )
        raise InputError(f"{entries[0]}: none of its images has {FORMAT_NAMES} labels; add them")
    merged = _merge_parts(parts, [path for paths in images_by_entry.values() for path in paths])
    merged.files += filter(Path.is_file, entries)
    return merged


def _group_images(images: list[Path], root: Path) -> list[LabelDirectory]:
    """Directories that cover the existing images: one for all that are below `root`."""
    groups, absolute_root = defaultdict(list), os.path.abspath(root)
    for parent in dict.fromkeys(image.parent for image in images if os.path.isfile(image)):
        is_inside = Path(os.path.abspath(parent)).is_relative_to(absolute_root)
        groups[root if is_inside else parent].append(os.path.abspath(parent))
    return [
        LabelDirectory(base / os.path.relpath(os.path.commonpath(parents), base))
        for base, parents in groups.items()
    ]


def _merge_parts(parts: list[RawLabels], listed_images: list[Path]) -> RawLabels:
    """The labels of `listed_images`, and the label files that have no image."""
    first = parts[0]
    merged = RawLabels(first.format, names_file=first.names_file, has_classes=first.has_classes)
    by_path: dict[str, list[ImageAnnotations]] = defaultdict(list)
    for part in parts:
        merged.files += part.files
        merged.categories += part.categories
        for image in part.images:
            same_path = by_path[os.path.abspath(image.path)]
            if all(other.label_file != image.label_file for other in same_path) or image.id:
                same_path.append(image)
    orphans = [image for images in by_path.values() for image in images if image.error]
    for path, listed in {os.path.abspath(path): path for path in listed_images}.items():
        if path in by_path:
            merged.images += by_path[path]
        elif (first.format in PER_IMAGE_FORMATS and not orphans) or not os.path.exists(path):
            merged.images.append(ImageAnnotations(listed))
    merged.images += orphans
    return merged
