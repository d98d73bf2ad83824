"""Recognising the format of a directory's label files, or of one named file."""

import os
from pathlib import Path

from slidewise.core.errors import InputError

from .class_lists import ClassList
from .coco import JSON_SUFFIXES, read_coco
from .cvat import read_cvat
from .dataset import BACKGROUNDS
from .label_studio import read_label_studio
from .labelme import read_labelme
from .mot import read_mot
from .pairing import LabelDirectory, select_files
from .raw import ImageAnnotations, RawLabels
from .voc import read_voc
from .yolo import read_yolo

FORMAT_NAMES = "COCO, VOC, YOLO, MOT, CVAT, Label Studio or LabelMe"

_LABEL_SUFFIXES = (*JSON_SUFFIXES, ".xml", ".csv", ".txt", ".yaml", ".names")


def read_label_file(file: Path) -> RawLabels:
    directory, name, raw = LabelDirectory(file.parent), file.name.lower(), None
    if name.endswith(JSON_SUFFIXES):
        raw = read_coco([file], directory) or read_label_studio([file], directory)
        raw = raw or _drop_backgrounds(read_labelme([file], directory))
    elif name.endswith(".xml"):
        raw = read_cvat([file], directory) or _drop_backgrounds(read_voc([file], directory))
    elif name.endswith((".txt", ".csv", ".tsv", ".txt.gz")):
        raw = _drop_backgrounds(read_yolo([file], directory)) or read_mot([file])
    elif name.endswith((".zip", ".tar", ".tar.gz")):
        raise InputError(f"{file}: is an archive; extract it, and name the directory")
    if raw is None:
        raise InputError(f"{file}: has no {FORMAT_NAMES} labels; export it in one of those formats")
    return raw


def find_labels(
    directory: LabelDirectory, files: list[Path], class_list: ClassList | None = None
) -> RawLabels | None:
    """The labels among `files` in the first format that has any, or else those near `directory`.

    A `class_list` that the user named means that YOLO files take precedence.
    """
    json_files, xml_files = select_files(files, *JSON_SUFFIXES), select_files(files, ".xml")
    text_files = select_files(files, ".txt")
    return (
        (class_list and read_yolo(text_files, directory, class_list))
        or read_coco(json_files, directory)
        or read_voc(xml_files, directory)
        or read_mot([file for file in files if file.name.lower() == "gt.txt"])
        or (None if class_list else read_yolo(text_files, directory))
        or read_cvat(xml_files, directory)
        or read_label_studio(json_files, directory)
        or read_labelme(json_files, directory)
        or _find_nearby_labels(directory, class_list)
    )


def read_backgrounds(directory: LabelDirectory) -> RawLabels:
    """A directory without labels as empty scenes, unless its labels seem to be unreadable."""
    root = directory.root
    if not directory.images:
        raise InputError(f"{root}: contains no images and no labels; check the path")
    suspects = [
        file
        for file in select_files(directory.files, *_LABEL_SUFFIXES)
        if not file.name.lower().startswith(("readme", "licen"))
    ]
    suspects += filter(Path.is_dir, (root / n for n in ("labels", "annotations", "Annotations")))
    if suspects:
        raise InputError(
            f"{root}: no image has {FORMAT_NAMES} labels, although {suspects[0]} exists; "
            "export labels in one of those formats or, if all are empty scenes, move it away"
        )
    return RawLabels(BACKGROUNDS, [ImageAnnotations(path) for path in directory.images])


def _drop_backgrounds(raw: RawLabels | None) -> RawLabels | None:
    """One image's label file says nothing about the images beside it."""
    if raw:
        raw.images = [image for image in raw.images if image.label_file]
    return raw


def _find_nearby_labels(
    directory: LabelDirectory, class_list: ClassList | None
) -> RawLabels | None:
    """Labels kept beside a directory of images, which must not be read as empty scenes."""
    parent = Path(os.path.abspath(directory.root)).parent
    if (parent / "gt" / "gt.txt").is_file() and directory.root.name == "img1":
        return read_mot([parent / "gt" / "gt.txt"])
    files = directory.counterpart_files
    own_images = {os.path.abspath(image) for image in directory.images}
    for raw in (
        read_voc(select_files(files, ".xml"), directory),
        read_yolo(select_files(files, ".txt"), directory, class_list),
    ):
        if raw and any(i.annotations and os.path.abspath(i.path) in own_images for i in raw.images):
            return raw
    for nearby in (parent, parent / "annotations", parent.parent / "annotations"):
        # COCO's own layout has other tasks' files for the same images.
        listing = sorted(nearby.glob("*.*"), key=lambda f: ("instances" not in f.name, f.name))
        for file in select_files(listing, ".json", ".xml"):
            own_directory = LabelDirectory(directory.root, images=[])
            try:
                if file.suffix.lower() == ".xml":
                    raw = read_cvat([file], own_directory)
                else:
                    raw = read_coco([file], own_directory) or read_label_studio([file], directory)
            except InputError, OSError:  # the user did not name this file
                continue
            if raw and (images := [i for i in raw.images if os.path.abspath(i.path) in own_images]):
                raw.images = images
                return raw
    return None
