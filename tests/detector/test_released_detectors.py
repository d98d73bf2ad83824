"""Files saved in format 1, which every later version must open. Never save them again."""

from pathlib import Path

import numpy as np
import pytest

from slidewise.detector import Detector
from slidewise.detector.network.compile import build_network
from slidewise.detector.scan.scanner import Scanner

PIXELS = (np.indices((128, 96, 3)).prod(axis=0) * 7 % 251).astype(np.uint8)
MIDDLE_WINDOW = {
    "cnn": [1.0496, 1.1806, -0.8894, 0.2493, -0.4275],
    "linear": [0.1508, 0.0381, -0.4298, -0.0594, 0.1445],
    "hog": [-0.3292, -0.0327, -0.0346, -0.0332, 0.11],
}


@pytest.mark.parametrize("architecture", MIDDLE_WINDOW)
def test_a_released_file_runs_and_can_be_trained_further(architecture):
    detector = Detector.load(Path(__file__).parent / "fixtures" / f"{architecture}.safetensors")
    model, expected = detector.model, MIDDLE_WINDOW[architecture]
    assert model.object_class.name == "person"
    assert model.calibration == (2, -0.5)
    assert model.window.rescore == (architecture == "cnn")
    np.testing.assert_allclose(
        Scanner(model).classify_windows(PIXELS)[0][8 * 12 + 6], expected, atol=0.01
    )
    outputs = build_network(model).forward(model.window.compute_inputs(PIXELS[None]))[0, 8, 6]
    np.testing.assert_allclose(outputs, expected, atol=0.05)
    assert len(detector.detect(PIXELS, threshold=0.1))
