"""CVAT's own XML: shapes by image, or tracks through the frames of a video."""

import re
from collections import defaultdict
from pathlib import Path
from xml.etree.ElementTree import Element

from slidewise.core.errors import InputError

from ..class_names import normalise_class_name
from .pairing import LabelDirectory
from .raw import (
    Annotation,
    Box,
    Category,
    ImageAnnotations,
    RawLabels,
    enclose_points,
    enclose_rotated_box,
    merge_parts,
    parse_coordinates,
    parse_image_size,
)
from .sequences import attach_frames
from .splits import parse_split_name
from .xml_files import get_text, is_true, read_xml

_SHAPE_ATTRIBUTES = {
    "box": ("xtl", "ytl", "xbr", "ybr"),
    "ellipse": ("cx", "cy", "rx", "ry"),
    "mask": ("left", "top", "width", "height"),
}
_CUBOID_ATTRIBUTES = [
    axis + corner + face for face in "12" for corner in ("tl", "bl", "tr", "br") for axis in "xy"
]
_SHAPES_WITHOUT_AREA = ("points", "polyline", "skeleton")
_IGNORE_ATTRIBUTES = ("iscrowd", "is crowd", "difficult", "ignore")


def read_cvat(files: list[Path], directory: LabelDirectory) -> RawLabels | None:
    """The labels in those of `files` that are CVAT exports, or None if there is none."""
    raw = RawLabels("CVAT")
    for file in files:
        root = read_xml(file)
        if root is None or root.tag != "annotations":
            continue
        images = [_parse_image(item, file, directory) for item in root.findall("image")]
        raw.add_file(file, images or _parse_tracks(root, file))
        labels = root.iterfind("meta/*/labels/label")
        raw.categories += [Category(None, get_text(label, "name")) for label in labels]
    return raw if raw.files else None


def _parse_image(item: Element, file: Path, directory: LabelDirectory) -> ImageAnnotations:
    if not (name := item.get("name")):
        raise InputError(f"{file}: an <image> has no name attribute; export it again")
    subset = item.get("subset", "")  # in a project's export
    image = ImageAnnotations(
        directory.locate_image(name, file, [file.parent / "images" / subset]),
        size=parse_image_size(item.get("width"), item.get("height")),
        split=parse_split_name(subset),
    )
    _add_shapes(image, [(shape, shape) for shape in item], f"{file}, image {name}")
    return image


def _parse_tracks(root: Element, file: Path) -> list[ImageAnnotations]:
    """An export lists every frame of a track, interpolated ones included."""
    tracks, shapes_by_frame = root.findall("track"), defaultdict(list)
    if len({track.get("task_id") for track in tracks}) > 1:
        raise InputError(
            f"{file}: has tracks of several tasks, whose frame numbers name no file; "
            'export each task separately, or the project as "CVAT for images"'
        )
    for track in tracks:
        for shape in track:
            if not is_true(shape.get("outside", "")):
                (frame,) = parse_coordinates(
                    [shape.get("frame")], f"{file}, track {track.get('id')}"
                )
                shapes_by_frame[int(frame)].append((shape, track))
    if not shapes_by_frame:
        return []
    frame_range, images = _read_frame_range(root), []
    for image in attach_frames({frame: [] for frame in shapes_by_frame}, file, first_number=0):
        shapes = shapes_by_frame.get(image.frame or 0, [])
        if shapes or image.frame in frame_range:  # nobody saw the other frames
            _add_shapes(image, shapes, f"{file}, frame {image.frame}")
            images.append(image)
    return images


def _read_frame_range(root: Element) -> range:
    """The video's frames that the task or job showed."""

    def read_number(tag: str, default: int) -> int:
        match = re.search(r"[0-9]{1,9}", get_text(root, f"meta//{tag}"))
        return int(match[0]) if match else default

    step = read_number("frame_filter", 1) or 1  # "step=5"
    return range(read_number("start_frame", 0), read_number("stop_frame", 10**9) + 1, step)


def _add_shapes(
    image: ImageAnnotations, shapes: list[tuple[Element, Element]], location: str
) -> None:
    """Each shape comes with the element that has its label: its track, or itself."""
    parts = []
    for shape, owner in shapes:
        category = Category(None, owner.get("label", "").strip())
        if box := _parse_shape(shape, location):
            # Grouped outlines are the visible parts of one object.
            group_id = owner.get("group_id") if shape.tag in ("polygon", "mask") else None
            is_ignored = any(
                normalise_class_name(item.get("name", "")) in _IGNORE_ATTRIBUTES
                and is_true((item.text or "").strip())
                for item in shape.findall("attribute")
            )
            parts.append(
                (None if group_id == "0" else group_id, Annotation(box, category, is_ignored))
            )
        elif shape.tag in _SHAPES_WITHOUT_AREA:
            image.unboxed[category] = shape.tag
    image.annotations = merge_parts(parts)


def _parse_shape(shape: Element, location: str) -> Box | None:
    """The box around a shape; None for tags, points and lines, which enclose no object."""
    if shape.tag == "polygon":
        points = shape.get("points", "").replace(";", ",").split(",")
        return enclose_points(parse_coordinates(points, location), location)
    if shape.tag == "cuboid":
        return enclose_points(parse_coordinates([*map(shape.get, _CUBOID_ATTRIBUTES)], location))
    if shape.tag not in _SHAPE_ATTRIBUTES:
        return None
    values = [*map(shape.get, _SHAPE_ATTRIBUTES[shape.tag]), shape.get("rotation", 0)]
    x, y, third, fourth, degrees = parse_coordinates(values, location)
    if shape.tag == "mask":
        return x, y, x + third, y + fourth
    if shape.tag == "ellipse":
        box = x - third, y - fourth, x + third, y + fourth
        return enclose_rotated_box(box, degrees, ellipse=True)
    return enclose_rotated_box((x, y, third, fourth), degrees)
