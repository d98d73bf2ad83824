from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from slidewise.detector import Detector
from slidewise.detector.inputs.frames import Frame
from slidewise.detector.inputs.video import read_frames
from slidewise.detector.outputs.blur import GapFiller, blur_boxes


def measure_detail(pixels, box):
    x0, y0, x1, y1 = np.rint(box).astype(int)
    return np.abs(np.diff(np.asarray(pixels, float)[y0:y1, x0:x1], 2, axis=1)).mean()


def test_a_box_loses_its_detail_and_the_rest_is_unchanged():
    noise = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8)
    blurred = np.asarray(blur_boxes(noise, np.array([[20.0, 10, 40, 60], [95, 95, 130, 130]])))
    assert blurred[5:65, 15:45].std() < 10 < blurred[70:90].std()
    assert np.array_equal(blurred[66:90], noise[66:90])


def test_missed_frames_are_interpolated_and_track_ends_are_held():
    def get_box(number):
        return np.array([[10.0 * number, 0, 10 * number + 40, 100]])

    filler, outputs = GapFiller(), []
    for number in range(60):
        frame = Frame(number, number / 10, 0.1, Image.new("RGB", (1, 1)))
        is_detected = 10 <= number < 14 or 26 <= number < 30
        outputs += filler.push(frame, get_box(number)[: int(is_detected)])
    outputs += filler.flush()
    assert [frame.number for frame, _ in outputs] == list(range(60))
    for number in range(10, 30):
        assert np.abs(outputs[number][1] - get_box(number)).max(axis=1).min() < 1e-6
    assert [frame.number for frame, boxes in outputs if len(boxes)] == list(range(5, 35))


@pytest.mark.parametrize("options", [[], ["--threshold", 1], ["--exclude", "0,0,1,1"]])
def test_a_photo_is_blurred_whatever_is_reported_and_loses_its_metadata(
    run_detector, save_image, walker, walker_box, options
):
    exif = Image.Exif()
    exif[0x8825] = {1: "N"}  # GPS
    assert Image.open(save_image(walker, "in/a.png", exif=exif)).getexif()
    result = run_detector("detect", "in", "--blur", "out", *options)
    assert "still visible" in result.stderr
    assert result.stdout == run_detector("detect", "in", *options).stdout
    blurred = Image.open("out/a.png")
    assert not blurred.getexif()
    assert measure_detail(blurred, walker_box) < measure_detail(walker, walker_box) / 5


def test_a_frame_that_the_detector_missed_is_blurred_after_resuming(
    run_detector, save_video, walker, walker_box, monkeypatch
):
    detect, calls = Detector.detect, []

    def mock_missed_detection(*arguments, **options):
        calls.append(1)
        if len(calls) == 4:
            raise KeyboardInterrupt
        return detect(*arguments, **options)[: None if len(calls) == 1 else 0]

    monkeypatch.setattr(Detector, "detect", mock_missed_detection)
    command = ["detect", save_video([walker] * 5, "in/a.mp4"), "--blur", "out", "-o", "a.csv"]
    run_detector(*command, "--threads", 1, code=130)
    assert not Path("out/a.mp4").exists()
    run_detector(*command, "--resume")
    details = [
        measure_detail(f.to_image().pixels, walker_box) for f in read_frames(Path("out/a.mp4"))
    ]
    assert len(details) == 5 and max(details) < measure_detail(walker, walker_box) / 3
