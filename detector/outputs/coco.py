"""Results as a COCO data set, or as COCO's bare list of results."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from slidewise.core.errors import InputError

from ..detections import Result
from ..labels import Labels
from ..labels.coco import IMAGE_DIRECTORY_KEY
from .naming import get_result_image_name
from .tables import round_detections

_SPOOLED_BYTES = 2**18


class CocoIds:
    """Image and category ids: those of a ground truth if there is one, or else counted from 1."""

    def __init__(self, labels: Labels | None = None) -> None:
        if labels and labels.format != "COCO":
            raise InputError(f"{labels.path}: has no COCO ids; give --ids-from a COCO file")
        self._labels = labels
        self._image_ids = {os.path.realpath(i.path): i.id for i in labels.images} if labels else {}
        self.category_id = labels.category_ids[0] if labels and labels.category_ids else 1

    def get_image_id(self, path: str, default: int) -> object:
        if self._labels is None:
            return default
        if (image_id := self._image_ids.get(os.path.realpath(path))) is None:
            raise InputError(f"{path} is not in {self._labels.path}; give only the images it lists")
        return image_id


def write_coco(
    results: Iterable[Result],
    stream: IO[str],
    ids: CocoIds,
    class_name: str,
    image_directory: str | None,
) -> None:
    """A whole data set, as labelling tools import it. Annotations keep their scores.

    `image_directory` is what each `file_name` is relative to, itself relative to the output.
    """
    header = {
        "info": {IMAGE_DIRECTORY_KEY: image_directory} if image_directory else {},
        "licenses": [],
        "categories": [{"id": ids.category_id, "name": class_name, "supercategory": class_name}],
    }
    stream.write(f'{json.dumps(header)[:-1]},\n"images": [')
    annotation_count = 0
    with SpooledTemporaryFile(_SPOOLED_BYTES, "w+") as annotations:
        for number, result in enumerate(results, 1):
            image_id = ids.get_image_id(result.source, number)
            image = {"id": image_id, "file_name": get_result_image_name(result)}
            size = {"width": result.detections.width, "height": result.detections.height}
            _write_array_item(image | size, number, stream)
            for record in _create_records(result, image_id, ids.category_id):
                annotation_count += 1
                area = round(record["bbox"][2] * record["bbox"][3], 2)
                extras = {"area": area, "iscrowd": 0, "segmentation": []}
                annotation = {"id": annotation_count, **record, **extras}
                _write_array_item(annotation, annotation_count, annotations)
        stream.write('\n],\n"annotations": [')
        annotations.seek(0)
        shutil.copyfileobj(annotations, stream)
    stream.write("\n]}\n")


def write_coco_results(results: Iterable[Result], stream: IO[str], ids: CocoIds) -> None:
    """The bare list that pycocotools loads beside a ground truth."""
    stream.write("[")
    records = (
        record
        for number, result in enumerate(results, 1)
        for record in _create_records(
            result, ids.get_image_id(result.source, number), ids.category_id
        )
    )
    for number, record in enumerate(records, 1):
        _write_array_item(record, number, stream)
    stream.write("\n]\n")


def _create_records(result: Result, image_id: object, category_id: int) -> Iterator[dict[str, Any]]:
    for (x0, y0, x1, y1), score in round_detections(result):
        bbox = [x0, y0, round(x1 - x0, 2), round(y1 - y0, 2)]
        yield {"image_id": image_id, "category_id": category_id, "bbox": bbox, "score": score}


def _write_array_item(record: dict[str, Any], number: int, stream: IO[str]) -> None:
    stream.write(("\n" if number == 1 else ",\n") + json.dumps(record))
