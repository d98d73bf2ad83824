"""The files of a labelled set, and the image that each label belongs to."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path
from urllib.parse import unquote

from slidewise.core.errors import InputError

from ..inputs.images import IMAGE_SUFFIXES
from ..inputs.sources import walk_input_files
from .raw import ImageAnnotations, RawLabels

# Directories that the usual layouts keep side by side.
_COUNTERPARTS = {
    "images": ("labels", "annotations", "Annotations"),
    "labels": ("images",),
    "annotations": ("images", "JPEGImages"),
    "jpegimages": ("Annotations",),
}
_UPLOAD_PREFIX = re.compile(r"[0-9a-f]{8}(-|__)")  # Label Studio adds this to a file's name


class LabelDirectory:
    """The files below `root`, and below its counterpart: `labels/val` goes with `images/val`.

    Nothing is listed until it is needed, because a label file that locates its own images may
    lie in a very large directory. `images` replaces the images that would be listed.
    """

    def __init__(self, root: Path, images: list[Path] | None = None) -> None:
        self.root = root
        self._listed_images = images
        self._groups: dict[str, _ImageGroup] = {}

    @cached_property
    def files(self) -> list[Path]:
        return list(walk_input_files(self.root, frames=True))

    @cached_property
    def counterpart_files(self) -> list[Path]:
        counterpart = _find_counterpart(self.root)
        return list(walk_input_files(counterpart, frames=True)) if counterpart else []

    @cached_property
    def images(self) -> list[Path]:
        if self._listed_images is not None:
            return self._listed_images
        return select_images(self.files) or select_images(self.counterpart_files)

    def find_image_for_label(self, label_file: Path, stated_name: str = "") -> Path | None:
        """The image with the label file's stem, or else with the name that the file states."""
        stated_name = stated_name.replace("\\", "/").rpartition("/")[2]
        for name in (*_list_spellings(label_file.stem), *_list_spellings(stated_name)):
            if candidates := self._find_candidates(name, label_file):
                key = normalise_name(stated_name)
                exact = [image for image in candidates if normalise_name(image.name) == key]
                return _select_nearest_image(exact or candidates, label_file)
        return None

    def find_image_by_name(self, name: str, label_file: Path) -> Path | None:
        """The image at a path or URL that was written on another machine."""
        for spelling in _list_spellings(name.replace("\\", "/")):
            relative = spelling.lstrip("/")
            base_name = relative.rpartition("/")[2]
            if candidates := self._find_candidates(base_name, label_file.parent / relative):
                hint = label_file.parent / label_file.name.split(".")[0] / relative
                return _select_nearest_image(candidates, hint, f"{label_file}: {name}")
        return None

    def locate_image(self, name: str, label_file: Path, directories: Iterable[Path] = ()) -> Path:
        """The image that a file for many images calls `name`. The path need not exist.

        Exporters disagree about the directory that `name` is relative to. `directories` are
        tried first.
        """
        name = name.replace("\\", "/").replace("\0", "")
        parent = label_file.parent
        grandparent = Path(os.path.normpath(parent / ".."))
        split = label_file.name.split(".")[0].rpartition("_")[2]  # instances_val2017.json
        bases = (*directories, parent, parent / "images", grandparent / split)
        for base in (*bases, grandparent / "images" / split, grandparent / "images"):
            if os.path.isfile(base / name):
                return base / name
        if image := self.find_image_by_name(name, label_file):
            return image
        fallbacks = (grandparent / name, Path(name))
        if "://" in name:  # whose credentials and query must not appear in messages
            name = name.partition("?")[0].rpartition("/")[2]
        return next(filter(os.path.isfile, fallbacks), parent / name)

    def add_backgrounds(self, raw: RawLabels, orphans: list[ImageAnnotations]) -> None:
        """Add the images that lie among labelled ones but have no label file of their own.

        `orphans` are label files with boxes and no image. They may be those images' misnamed
        labels, so then no image is assumed to be a background.
        """
        labelled = {image.path for image in raw.images}
        parents = {path.parent for path in labelled}
        unlabelled = [p for p in self.images if p.parent in parents and p not in labelled]
        if orphans and unlabelled:
            for orphan in orphans:
                orphan.error = (
                    f"{orphan.label_file}: has no image, and {unlabelled[0]} has no label file; "
                    "give each label file its image's stem, or remove it"
                )
        else:
            raw.images += [ImageAnnotations(path) for path in unlabelled]
        order = {path: index for index, path in enumerate(self.images)}
        raw.images.sort(key=lambda image: order.get(image.path, len(order)))

    @cached_property
    def _images_by_name(self) -> dict[str, list[Path]]:
        """Keyed by name and by stem, in each of their spellings."""
        images: dict[str, list[Path]] = defaultdict(list)
        for image in self.images:
            for name in (image.name, image.stem):
                images[normalise_name(name)].append(image)
        encoded = [(unquote(name), paths) for name, paths in images.items() if "%" in name]
        for name, paths in encoded:
            images.setdefault(normalise_name(name), paths)
        return images

    def _find_candidates(self, name: str, label_file: Path) -> list[Path]:
        key = normalise_name(name)
        images = self._images_by_name.get(key, [])
        if len(images) < 2:
            return images
        if key not in self._groups:
            self._groups[key] = _ImageGroup(images)
        return self._groups[key].find_nearby_images(label_file)


class _ImageGroup:
    """Images with one name, indexed by directory: every video has a 000001.jpg."""

    def __init__(self, images: list[Path]) -> None:
        self._images = images
        self._by_location: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_component: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            self._by_location[location := _get_location(image)].append(image)
            for component in set(location):
                self._by_component[component].append(image)

    def find_nearby_images(self, label_file: Path) -> list[Path]:
        """The images in the matching directory, or else those that share its rarest components."""
        location = _get_location(label_file)
        if location in self._by_location:
            return self._by_location[location]
        groups = [self._by_component[name] for name in location if name in self._by_component]
        max_size = 2 * min(map(len, groups), default=0)
        rarest = dict.fromkeys(path for group in groups if len(group) <= max_size for path in group)
        return list(rarest) or self._images


def normalise_name(name: str) -> str:
    """A file name without the letter case and Unicode form in which file systems differ."""
    return unicodedata.normalize("NFC", name).casefold()


def select_files(files: Iterable[Path], *suffixes: str) -> list[Path]:
    return [file for file in files if file.name.lower().endswith(suffixes)]


def select_images(files: Iterable[Path]) -> list[Path]:
    return [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]


def _list_spellings(name: str) -> Iterator[str]:
    """`name`, then the file names that a web-based labelling tool may have derived it from."""
    yield name
    for part in name.split("?", 1):  # a signed URL, or Label Studio's /local-files/?d=PATH
        directory, slash, base_name = unquote(part.removeprefix("d=")).rpartition("/")
        yield directory + slash + base_name
        if prefix := _UPLOAD_PREFIX.match(base_name):
            yield directory + slash + base_name[prefix.end() :]
        yield base_name


def _get_components(file: Path) -> list[str]:
    return normalise_name(os.path.abspath(file)).split(os.sep)[:-1]


def _get_location(file: Path) -> tuple[str, ...]:
    """A file's directories, without those that distinguish images from labels."""
    return tuple(name for name in _get_components(file) if name not in _COUNTERPARTS)


def _find_counterpart(root: Path) -> Path | None:
    parts = Path(os.path.abspath(root)).parts
    for index in range(len(parts) - 1, 0, -1):
        for name in _COUNTERPARTS.get(parts[index].lower(), ()):
            if (counterpart := Path(*parts[:index], name, *parts[index + 1 :])).is_dir():
                return counterpart
    return None


def _select_nearest_image(images: list[Path], label_file: Path, subject: str = "") -> Path:
    """Of several images with one name, the one whose directories best match the label file's."""
    if len(images) == 1:
        return images[0]
    label_components = set(_get_components(label_file))

    def measure_distance(image: Path) -> tuple[int, int, bool]:
        components = set(_get_components(image))
        # "1.png.txt" beside "1.txt" leaves the latter to "1.jpg".
        has_own_label = os.path.exists(label_file.parent / (image.name + label_file.suffix))
        shared_count = len(components & label_components)
        return -shared_count, len(components) - shared_count, has_own_label

    best, second = sorted(images, key=measure_distance)[:2]
    if measure_distance(best) == measure_distance(second):
        raise InputError(f"{subject or label_file}: matches both {best} and {second}; rename one")
    return best
