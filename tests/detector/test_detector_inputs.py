"""What the Python API accepts, and what can be done with its results."""

import io
import json
import pickle
from dataclasses import replace

import numpy as np
from PIL import Image

from slidewise.detector import Detections, Detector, draw


def test_every_kind_of_image_gives_the_same_detections(detector, walker, save_image):
    path, expected = save_image(walker, "a.png"), detector.detect(walker)
    images = [path, path.read_bytes(), Image.open(io.BytesIO(path.read_bytes())), walker / 255]
    actual = [detector.detect(image) for image in images]
    for sources in (images, iter([walker]), walker, walker[None]):
        actual += [result.detections for result in Detector(detector.model, 2).stream(sources)]
    assert len(actual) == 11 and len(expected)
    for detections in actual:
        assert np.array_equal(detections.boxes, expected.boxes)
        assert np.array_equal(detections.scores, expected.scores)


def test_results_work_with_pillow_json_and_draw(detector, walker):
    (result,) = detector.stream([walker], zones=["0,0,1,1"])
    box, score = next(iter(result.detections))
    assert Image.fromarray(walker).crop(box).height > 100
    assert json.loads(json.dumps([*box, result.detections.scores[0]]))[-1] == score
    assert draw(walker, result).size == (192, 224)


def test_a_detector_can_be_pickled_after_use(detector, walker):
    expected = detector.detect(walker).boxes
    assert np.array_equal(pickle.loads(pickle.dumps(detector)).detect(walker).boxes, expected)


def test_detections_can_be_indexed_and_masked():
    detections = Detections(np.arange(12).reshape(3, 4), [0.9, 0.6, 0.3], 20, 20, 1, "dog")
    detections = replace(detections, track_ids=np.array([7, 8, 9]))
    assert detections[detections.scores > 0.5].track_ids.tolist() == [7, 8]
    assert (detections[-1].boxes.tolist(), detections[-1].class_name) == ([[8, 9, 10, 11]], "dog")
    assert [len(detections[index]) for index in (slice(1, None), [0, 2], [])] == [2, 2, 0]
