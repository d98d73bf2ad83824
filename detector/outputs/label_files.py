"""One result as the text of a VOC, YOLO or MOT label file."""

from pathlib import PurePosixPath
from xml.etree import ElementTree

from slidewise.core.storage.escaping import escape_for_markup

from ..detections import Result
from .naming import get_result_image_name
from .tables import round_detections


def format_voc(result: Result) -> str:
    width, height = result.detections.width, result.detections.height
    name, root = PurePosixPath(get_result_image_name(result)), ElementTree.Element("annotation")
    _add_children(root, folder=name.parent.name, filename=name.name)
    _add_children(ElementTree.SubElement(root, "size"), width=width, height=height, depth=3)
    for box, _ in round_detections(result):
        x0, y0, x1, y1 = (round(side) for side in box)
        item = ElementTree.SubElement(root, "object")
        is_truncated = x0 <= 0 or y0 <= 0 or x1 >= width or y1 >= height
        _add_children(item, name=result.detections.class_name, pose="Unspecified")
        _add_children(item, truncated=int(is_truncated), difficult=0)
        corners = ElementTree.SubElement(item, "bndbox")
        _add_children(corners, xmin=x0 + 1, ymin=y0 + 1, xmax=x1, ymax=y1)
    ElementTree.indent(root)
    return ElementTree.tostring(root, "unicode") + "\n"


def format_yolo(result: Result) -> str:
    """Five columns, because labelling tools refuse a sixth."""
    width, height = result.detections.width, result.detections.height
    rows = [
        ((x0 + x1) / 2 / width, (y0 + y1) / 2 / height, (x1 - x0) / width, (y1 - y0) / height)
        for (x0, y0, x1, y1), _ in round_detections(result)
    ]
    return "".join(f"0 {' '.join(_format_decimal(v, 6) for v in row)}\n" for row in rows)


def format_mot(result: Result, frame_number: int, track_ids: list[int] | None = None) -> str:
    """`frame_number` counts from 1. Without `track_ids`, every id is -1."""
    lines, ids = [], track_ids or [-1] * result.count
    for ((x0, y0, x1, y1), score), track_id in zip(round_detections(result), ids, strict=True):
        box = ",".join(_format_decimal(value, 2) for value in (x0 + 1, y0 + 1, x1 - x0, y1 - y0))
        lines.append(f"{frame_number},{track_id},{box},{_format_decimal(score, 5)},-1,-1,-1\n")
    return "".join(lines)


def _add_children(parent: ElementTree.Element, **children: object) -> None:
    for tag, value in children.items():
        ElementTree.SubElement(parent, tag).text = escape_for_markup(str(value))


def _format_decimal(value: float, decimals: int) -> str:
    return f"{value:.{decimals}f}".rstrip("0").rstrip(".")
