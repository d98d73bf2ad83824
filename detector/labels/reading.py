"""Reading a labelled set: select its split and classes, then check it against its images."""

import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath

from ..class_names import PERSON
from .classes import select_classes
from .dataset import BACKGROUNDS, Labels, Summary
from .discovery import FORMAT_NAMES
from .pairing import LabelDirectory, select_images
from .raw import ImageAnnotations, RawLabels
from .selection import PER_IMAGE_FORMATS, read_raw_labels
from .sequences import assign_sequences
from .splits import SplitChoice
from .validation import validate_annotations


def read_labels(
    path: StrPath,
    classes: Sequence[str] | None = None,
    *,
    class_name: str = PERSON,
    split: str | None = None,
    default_splits: tuple[str, ...] = ("train",),
    clip: bool = True,
    need_images: bool = True,
) -> Labels:
    """Read a directory, a label file, a data.yaml or a list of images.

    A directory of images with no label files is a set of empty scenes. The boxes are those of the
    classes named like `class_name`, unless `classes` gives other names or ids. `split` is "train",
    "val", "test" or "all"; without it, a set with several splits gives the first of
    `default_splits` that it has. Without `clip`, boxes that leave the image stay as drawn. Without
    `need_images`, an image is not opened if the labels state its size.
    """
    path = Path(path)
    if not os.path.exists(path):
        raise InputError(f"{path}: no such file or directory; check the path")
    raw = read_raw_labels(path, SplitChoice(split, default_splits))
    _check_unique_images(raw.images)
    if raw.format in (*PER_IMAGE_FORMATS, "MOT") and not any(
        image.annotations or image.unboxed for image in raw.images
    ):
        raise InputError(
            f"{path}: no image has labels; if all are empty scenes, remove the empty label files"
        )
    requested = [classes] if isinstance(classes, str) else [str(name) for name in classes or ()]
    targets, ignored = select_classes(raw, requested, class_name, path)
    counts: Counter[str] = Counter()
    images, unreadable = [], []
    for image in raw.images:
        try:
            images.append(
                validate_annotations(
                    image, targets, ignored, counts, clip=clip, need_image=need_images
                )
            )
        except InputError as error:
            unreadable.append(str(error))
    if not images:
        cause = f"none of its images can be read ({unreadable[0]})" if unreadable else ""
        raise InputError(f"{path}: {cause or 'lists no labelled images; export it again'}")
    summary = Summary(
        tuple(sorted({str(category) for category in targets})) if raw.has_classes else (),
        raw.split,
        raw.names_file,
        unlisted_image_count=_count_unlisted_images(raw, path),
        unreadable=tuple(unreadable),
        **counts,
    )
    used = (item.category for image in raw.images for item in image.annotations)
    return Labels(
        path,
        raw.format,
        tuple(assign_sequences(images)),
        summary,
        tuple(dict.fromkeys(category.id for category in targets if category.id is not None)),
        tuple(dict.fromkeys(filter(None, [*raw.files, raw.names_file]))),
        class_name,
        tuple(dict.fromkeys([*raw.categories, *used])),
    )


def read_ground_truth(
    path: StrPath,
    classes: Sequence[str] | None = None,
    *,
    class_name: str = PERSON,
    split: str | None = None,
    need_images: bool = True,
) -> Labels:
    """Labels to evaluate against: the validation or test split, unclipped as in the benchmarks."""
    labels = read_labels(
        path,
        classes,
        class_name=class_name,
        split=split,
        default_splits=("val", "test"),
        clip=False,
        need_images=need_images,
    )
    if labels.format == BACKGROUNDS:
        raise InputError(f"{path}: no image has labels; add {FORMAT_NAMES} label files")
    if unreadable := labels.summary.unreadable:  # skipping them would change the figures
        more = f" ({len(unreadable) - 1:,} more cannot be read)" if len(unreadable) > 1 else ""
        raise InputError(unreadable[0] + more)
    return labels


def _check_unique_images(images: list[ImageAnnotations]) -> None:
    """An image with two entries would count twice, each time with only some of its boxes."""
    seen: dict[str, ImageAnnotations] = {}
    for image in images:
        if (other := seen.setdefault(os.path.abspath(image.path), image)) is image:
            continue
        if other.label_file != image.label_file:
            raise InputError(
                f"{other.label_file} and {image.label_file} both label {image.path}; "
                "name the one to use, or remove the other"
            )
        ids = "" if image.id is None else f", as ids {other.id} and {image.id}"
        raise InputError(
            f"{image.label_file}: lists {image.path} twice{ids}; merge the two entries"
        )


def _count_unlisted_images(raw: RawLabels, path: Path) -> int:
    """Images beside the listed ones, or anywhere in a directory that was read whole."""
    listed = {os.path.abspath(image.path) for image in raw.images}
    parents = filter(os.path.isdir, {os.path.dirname(image) for image in listed})
    images = select_images(file for parent in parents for file in Path(parent).glob("[!.]*"))
    if path.is_dir() and not raw.split:
        images += LabelDirectory(path).images
    return len({os.path.abspath(image) for image in images} - listed)
