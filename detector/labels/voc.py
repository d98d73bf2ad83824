"""Pascal VOC labels: an XML file for each image, with corners counted from 1."""

from pathlib import Path
from xml.etree.ElementTree import Element

from slidewise.core.errors import InputError

from .pairing import LabelDirectory
from .raw import (
    Annotation,
    Box,
    Category,
    ImageAnnotations,
    RawLabels,
    enclose_points,
    enclose_rotated_box,
    parse_coordinates,
    parse_image_size,
)
from .xml_files import get_text, is_true, read_xml


def read_voc(files: list[Path], directory: LabelDirectory) -> RawLabels | None:
    """The labels in those of `files` that are VOC annotations, or None if there is none.

    LabelMe's older XML differs only in its outlines, so it is read here too.
    """
    raw, orphans = RawLabels("VOC"), []
    for file in files:
        root = read_xml(file)
        if root is None:
            root = Element("annotation")
        if root.tag != "annotation":
            continue
        # Direct children only: a person's head, hands and feet have boxes of their own.
        annotations = [
            _parse_object(item, f"{file}, object {number}")
            for number, item in enumerate(root.findall("object"), 1)
            if not is_true(get_text(item, "deleted"))
        ]
        path = directory.find_image_for_label(file, get_text(root, "filename"))
        size = parse_image_size(get_text(root, "size/width"), get_text(root, "size/height"))
        image = ImageAnnotations(path or file.with_suffix(".jpg"), annotations, size)
        raw.add_file(file, [image])
        if annotations and not path:
            orphans.append(image)
    if not raw.files:
        return None
    directory.add_backgrounds(raw, orphans)
    return raw


def _parse_object(item: Element, location: str) -> Annotation:
    category = Category(None, get_text(item, "name"))
    return Annotation(_parse_box(item, location), category, is_true(get_text(item, "difficult")))


def _parse_box(item: Element, location: str) -> Box:
    if item.find("bndbox") is None:
        points = [get_text(point, axis) for point in item.iterfind("polygon/pt") for axis in "xy"]
        if not points:
            raise InputError(f"{location}: has no <bndbox>; export it with boxes")
        return enclose_points(parse_coordinates(points, location))
    sides = [get_text(item, f"bndbox/{side}") for side in ("xmin", "ymin", "xmax", "ymax")]
    x0, y0, x1, y1 = enclose_points(parse_coordinates(sides, location))
    degrees = get_text(item, "attributes/attribute[name='rotation']/value") or 0  # CVAT's export
    return enclose_rotated_box((x0 - 1, y0 - 1, x1, y1), parse_coordinates([degrees], location)[0])
