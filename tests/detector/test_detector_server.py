"""DeepStack's detection route. tests/core/test_serving.py covers access, limits and workers."""

import io

import numpy as np
import pytest
from deepstack.core import DeepstackObject
from PIL import Image

from slidewise.detector import Detections, Detector
from slidewise.detector.server.app import DETECTION_PATH, create_app

KEY = {"api_key": "secret"}
SIDES = ("x_min", "y_min", "x_max", "y_max")


@pytest.fixture(scope="module")
def shipped_detector():
    return Detector.load(threads=1)


@pytest.fixture(scope="module")
def client(shipped_detector, start_server):
    with start_server(create_app(shipped_detector, **KEY)) as client:
        yield client


@pytest.fixture(scope="module")
def jpeg(samples):
    return (samples / "street.jpg").read_bytes()


def encode_blank_png(side):
    Image.new("1", (side, side)).save(content := io.BytesIO(), "PNG")
    return content.getvalue()


def test_deepstack_client_gets_the_python_detections(client, shipped_detector, jpeg):
    deepstack = DeepstackObject("127.0.0.1", client.base_url.port, "secret", 60, min_confidence=0.3)
    predictions, expected = deepstack.detect(jpeg), shipped_detector.detect(jpeg, threshold=0.3)
    assert {prediction["label"] for prediction in predictions} == {"person"}
    assert [prediction["confidence"] for prediction in predictions] == expected.scores.tolist()
    boxes = [[prediction[side] for side in SIDES] for prediction in predictions]
    np.testing.assert_allclose(boxes, expected.boxes, atol=0.5)


def test_key_is_accepted_in_the_form_or_the_header(client, jpeg):
    def post_image(**options):
        return client.post(DETECTION_PATH, files={"image": jpeg}, **options)

    assert post_image(data=KEY).json()["success"] is True
    assert post_image(headers={"Authorization": "Bearer secret"}).status_code == 200
    for form in ({}, {"api_key": ""}, {"api_key": "wrong"}):
        response = post_image(data=form)
        assert (response.status_code, response.json()["success"]) == (401, False)


def test_frigate_request_gets_at_most_twenty_predictions(start_server):
    class CrowdDetector:
        def detect(self, image, min_height, threshold):
            boxes, scores = np.tile([0.0, 0, 9, 9], (30, 1)), np.linspace(0.9, 0.6, 30)
            return Detections(boxes, scores, 9, 9, 48, class_name="raccoon")

    request = {"url": DETECTION_PATH, "files": {"image": encode_blank_png(9)}}
    with start_server(create_app(CrowdDetector())) as client:
        predictions = client.post(**request, data={"api_key": ""}).json()["predictions"]
        assert [prediction["label"] for prediction in predictions] == ["raccoon"] * 20
        assert len(client.post(**request, data={"min_confidence": 0.5}).json()["predictions"]) == 30
        assert (
            client.post(**request, headers={"Origin": "https://other.example"}).status_code == 403
        )


@pytest.mark.parametrize(
    ("transform", "form", "cause"),
    [
        (lambda jpeg: b"", {}, "empty"),
        (lambda jpeg: b"data/samples/street.jpg", {}, "not an image"),
        (lambda jpeg: jpeg[: len(jpeg) // 2], {}, "image"),
        (lambda jpeg: encode_blank_png(8000), {}, "limit of 50 megapixels"),
        (lambda jpeg: jpeg, {"min_confidence": "45"}, "min_confidence"),
        (lambda jpeg: jpeg, {"min_confidence": "nan"}, "min_confidence"),
    ],
)
def test_invalid_request_names_the_cause(client, jpeg, transform, form, cause):
    response = client.post(DETECTION_PATH, files={"image": transform(jpeg)}, data=KEY | form)
    assert response.status_code == 400
    assert cause in response.json()["error"]


def test_missing_image_is_named(client):
    response = client.post(DETECTION_PATH, data=KEY | {"image": "street.jpg"})
    assert (response.status_code, response.json()["error"][:7]) == (400, "'image'")
