import csv
import io
import json
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from slidewise.core.storage.claims import Outputs
from slidewise.detector import Detections, Result, draw, read_labels
from slidewise.detector.inputs.sources import Source, find_sources
from slidewise.detector.outputs.destination import Destination


def make_detections(boxes, width=200, height=200):
    boxes = np.array(boxes, np.float32).reshape(-1, 4)
    return Detections(boxes, np.full(len(boxes), 0.93, np.float32), width, height, 48)


def write_results(output, format_name, sources, results):
    destination = Destination(output, format_name, sources, results[0].detections.class_name)
    with Outputs() as outputs:
        destination.claim(outputs)
        destination.write(results)


def write_result(format_name, path=None, source="a.jpg", boxes=(10, 20, 50, 120), **fields):
    stream, detections = io.StringIO(), replace(make_detections(boxes), **fields)
    result = Result(source, detections, stem="a")
    write_results(path or stream, format_name, [Source(source, "a")], [result])
    return stream.getvalue()


def test_one_box_in_every_format(tmp_path):
    assert write_result("jsonl") == (
        '{"source": "a.jpg", "width": 200, "height": 200, "min_height": 48, '
        '"class_name": "person", '
        '"detections": [{"box": [10.0, 20.0, 50.0, 120.0], "score": 0.93}]}\n'
    )
    assert write_result("csv").splitlines()[1] == "a.jpg,,,200,200,48,1,10.0,20.0,50.0,120.0,0.93"
    assert write_result("counts").splitlines()[1] == "a.jpg,,,200,200,48,1"
    assert write_result("table").split()[-5:] == ["0.93", "10", "20", "50", "120"]
    assert write_result("mot") == "1,-1,11,21,40,100,0.93,-1,-1,-1\n"
    (annotation,) = json.loads(write_result("coco"))["annotations"]
    assert (annotation["id"], annotation["bbox"]) == (1, [10, 20, 40, 100])
    assert json.loads(write_result("coco-results"))[0]["bbox"] == [10, 20, 40, 100]
    write_result("yolo", tmp_path)
    assert (tmp_path / "a.txt").read_text() == "0 0.15 0.35 0.2 0.5\n"
    write_result("voc", tmp_path)
    sides = ElementTree.parse(tmp_path / "a.xml").find("object/bndbox")
    assert [side.text for side in sides] == ["11", "21", "50", "120"]


def test_an_image_with_no_detection_still_has_a_row():
    assert write_result("csv", boxes=()).splitlines()[1] == "a.jpg,,,200,200,48,0,,,,,"


def test_a_hostile_file_name_stays_text(tmp_path):
    name = '=cmd|"<a>\x1b[2J\r.jpg'
    assert json.loads(write_result("jsonl", source=name))["source"] == name
    _, row = csv.reader(io.StringIO(write_result("csv", source=name)))
    assert row[0].startswith("'=cmd")
    assert "\x1b" not in write_result("table", source=name)
    write_result("voc", tmp_path, name)
    assert ElementTree.parse(tmp_path / "a.xml").findtext("filename").startswith('=cmd|"<a>')


BOXES = st.tuples(*[st.integers(0, 30)] * 2, *[st.integers(31, 60)] * 2)


@given(
    st.lists(BOXES, min_size=1, max_size=3),
    st.lists(BOXES, max_size=3),
    st.lists(BOXES, max_size=2),
)
@settings(max_examples=8)
@pytest.mark.parametrize(
    ("name", "output"),
    [("coco", "a.json"), ("voc", "labels"), ("yolo", "labels"), ("mot", "gt.txt")],
)
def test_one_set_reads_back_the_same_from_every_format(name, output, first, second, third):
    with TemporaryDirectory() as root:
        images = Path(root, "images")
        images.mkdir()
        for file in ("1.jpg", "1.png", "classes.png"):
            Image.new("RGB", (70, 60)).save(images / file)
        sources, sets = find_sources([images]), [first, second, third]
        results = [
            Result(source.path, make_detections(boxes, 70, 60), stem=source.stem)
            for source, boxes in zip(sources, sets, strict=True)
        ]
        write_results(Path(root, output), name, sources, results)
        for image, result in zip(read_labels(root).images, results, strict=True):
            assert str(image.path) == result.source
            np.testing.assert_allclose(image.boxes, result.detections.boxes, atol=1e-3)


def test_labels_grow_with_the_image_and_stay_inside_it():
    def measure_label_fraction(side):
        box = [side * 0.99, 0, side, side / 2]
        drawn = np.asarray(
            draw(np.zeros((side, side, 3), np.uint8), make_detections(box, side, side))
        )
        return (drawn[: side // 20, : int(side * 0.985), 1] > 200).any(axis=1).sum() / side

    assert measure_label_fraction(600) == pytest.approx(0.022, abs=0.008)
    assert measure_label_fraction(2400) == pytest.approx(0.022, abs=0.008)


def test_the_list_has_only_sources_with_a_detection():
    assert write_result("list", source="a b.jpg") == "a b.jpg\t0.93000\n"
    assert write_result("list0", source="-a\n.jpg") == "./-a\n.jpg\0"
    assert write_result("list", boxes=()) == write_result("list0", boxes=()) == ""


def test_every_format_carries_the_class_name(tmp_path):
    for format_name in ("table", "jsonl", "csv", "counts", "coco"):
        text = write_result(format_name, class_name="red panda")
        assert "red panda" in text and "person" not in text and "people" not in text
    for format_name in ("voc", "yolo"):
        directory = tmp_path / format_name
        write_result(format_name, directory, str(directory / "a.jpg"), class_name="red: panda")
        Image.new("RGB", (200, 200)).save(directory / "a.jpg")
        assert read_labels(directory, class_name="red: panda").summary.classes == ("red: panda",)


def test_a_drawing_takes_a_result_and_labels_another_class():
    image, detections = np.zeros((200, 200, 3), np.uint8), make_detections([10, 40, 50, 120])
    person = np.asarray(draw(image, Result("a.jpg", detections)))
    assert np.array_equal(person, draw(image, detections))
    other = np.asarray(draw(image, replace(detections, class_name="raccoon"), ["0,.9,1,1"]))
    assert other[:40].sum() > 2 * person[:40].sum() and other[180].any()
