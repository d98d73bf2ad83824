"""The public Detector with the shipped model."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from slidewise.core.errors import InputError
from slidewise.detector import Detector, Zones
from slidewise.detector.boxes import compute_pairwise_iou
from slidewise.detector.scan.scanner import Scanner
from slidewise.detector.scan.search import Search


def assert_detects(detections, *people, min_iou=0.6):
    assert len(detections.boxes) == len(people)
    assert (
        compute_pairwise_iou(np.array(people, np.float32), detections.boxes).max(axis=1) > min_iou
    ).all()
    assert (
        (detections.boxes >= 0) & (detections.boxes <= [detections.width, detections.height] * 2)
    ).all()


def resize_pixels(pixels, factor):
    size = round(pixels.shape[1] * factor), round(pixels.shape[0] * factor)
    return np.asarray(Image.fromarray(pixels).resize(size, Image.Resampling.BILINEAR))


def test_a_path_a_pil_image_and_an_array_agree(detector, street, samples):
    detections = detector.detect(samples / "street.jpg")
    assert len(detections) >= 4
    assert (np.diff(detections.scores) <= 0).all()
    assert (detections.width, detections.height, detections.min_height) == (768, 576, 48)
    for image in (street, Image.fromarray(street), np.asfortranarray(street)):
        assert np.array_equal(detector.detect(image).boxes, detections.boxes)


def test_a_rotated_photo_gives_upright_boxes(detector, walker, walker_box, save_image):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_detects(detector.detect(save_image(np.rot90(walker), "a.jpg", exif=exif)), walker_box)


@pytest.mark.parametrize("mode", ["L", "P", "RGBA", "CMYK", "I", "F"])
def test_the_person_is_found_in_every_colour_mode(detector, walker, walker_box, mode):
    assert_detects(detector.detect(Image.fromarray(walker).convert(mode)), walker_box)


@pytest.mark.parametrize("shape", [(1, 1), (127, 63), (8, 4000), (4000, 8)])
@pytest.mark.parametrize("min_height", [None, 24, 500])
def test_odd_sizes_give_an_empty_result(detector, shape, min_height):
    detections = detector.detect(Image.new("RGB", shape[::-1], "grey"), min_height)
    assert (detections.boxes.shape, detections.scores.shape) == ((0, 4), (0,))


def test_a_person_who_just_fits_is_found(detector, walker, walker_box):
    assert_detects(
        detector.detect(resize_pixels(walker[38:190, 59:134], 127 / 152)), [7, 6, 55, 120]
    )


@pytest.mark.parametrize(
    "window",
    [(76, 0, 192, 224), (0, 0, 117, 224), (0, 47, 192, 224), (0, 0, 192, 165), (0, 45, 192, 182)],
    ids=["left", "right", "top", "bottom", "whole height"],
)
def test_a_person_at_the_edge_is_found_and_clipped(detector, walker, walker_box, window):
    x0, y0, x1, y1 = window
    expected = np.clip(walker_box - [x0, y0] * 2, 0, [x1 - x0, y1 - y0] * 2)
    assert_detects(detector.detect(walker[y0:y1, x0:x1]), expected)


def compose_scene(street, *placements):
    """Bare pavement with people cut from the street photo, each at (left, feet, height)."""
    photo = Image.fromarray(street)
    scene, boxes = photo.crop((540, 280, 720, 335)).resize((240, 224)), []
    for outline, (left, feet, height) in placements:
        width = round(height * (outline[2] - outline[0]) / (outline[3] - outline[1]))
        person = photo.crop(outline).resize((width, height))
        darker_than_pavement = person.convert("L").point(lambda level: 8 * (130 - level))
        scene.paste(person, (left, feet - height), darker_than_pavement)
        boxes.append([left, feet - height, left + width, feet])
    return scene, boxes


IN_BLACK, IN_BLUE = (464, 219, 498, 305), (633, 188, 666, 274)


@pytest.mark.parametrize(
    "placements",
    [
        [(IN_BLACK, (80, 170, 120))],
        [(IN_BLACK, (80, 170, 120)), (IN_BLUE, (111, 178, 120))],
        [(IN_BLACK, (80, 175, 150)), (IN_BLUE, (114, 195, 85))],
    ],
    ids=["one alone", "two overlapping by a third", "a child before an adult"],
)
def test_overlapping_people_get_separate_detections(detector, street, placements):
    scene, boxes = compose_scene(street, *placements)
    assert_detects(detector.detect(scene), *boxes, min_iou=0.5)


def test_an_explicit_min_height_is_honoured_by_enlarging(detector, walker, walker_box):
    small = resize_pixels(walker, 0.25)
    assert len(detector.detect(small)) == 0
    detections = detector.detect(small, min_height=24)
    assert detections.min_height == 24
    assert_detects(detections, walker_box / 4)


def test_height_limits_drop_people(detector, walker, walker_box):
    assert len(detector.detect(walker, min_height=180)) == 0
    assert len(detector.detect(walker, max_height=100)) == 0
    assert_detects(detector.detect(walker, min_height=100, max_height=180), walker_box)


def test_the_default_min_height_grows_only_beyond_4k():
    sizes = [(640, 480), (3840, 2160), (2160, 4096), (8192, 4320), (16320, 12240)]
    assert [Search().resolve_min_height(*size) for size in sizes] == [48, 48, 48, 96, 228]
    assert Search(min_height=30).resolve_min_height(16320, 12240) == 30


def test_a_large_jpeg_is_decoded_reduced_and_boxed_at_full_size(
    detector, walker, walker_box, save_image
):
    path = save_image(resize_pixels(walker, 4.02), "a.jpg")
    assert Search(min_height=200).load(path).pixels.shape == (225, 193, 3)
    assert_detects(detector.detect(path, min_height=200), walker_box * 4.02)


def test_zones_select_by_the_bottom_centre_of_the_box(detector, walker, walker_box):
    floor, sky = "40,160 160,160 160,200 40,200", "0,0,1,0.5"
    for zones in (Zones([floor]), Zones(exclude=[sky]), Zones([sky, floor])):
        assert_detects(detector.detect(walker, zones=zones), walker_box)
    for zones in (Zones([sky]), Zones(exclude=[floor]), Zones([floor], [floor])):
        assert len(detector.detect(walker, zones=zones)) == 0


def test_zones_and_height_limits_reduce_scanned_pixels(detector, street, monkeypatch):
    classify, scanned = Scanner.classify_windows, []
    monkeypatch.setattr(
        Scanner, "classify_windows", lambda s, p: scanned.append(p.size) or classify(s, p)
    )

    def count_scanned_pixels(**options):
        scanned.clear()
        detector.detect(np.tile(street, (4, 2, 1)), **options)
        return sum(scanned)

    full_count = count_scanned_pixels()
    assert count_scanned_pixels(zones=Zones(["300,450,400,520"])) < 0.7 * full_count
    assert count_scanned_pixels(zones=Zones(exclude=["0.2,0,1,1"])) < 0.7 * full_count
    assert count_scanned_pixels(min_height=96) < full_count / 3
    assert count_scanned_pixels(max_height=60) < full_count


def test_the_heat_map_peaks_on_the_person(detector, walker, walker_box):
    heat = detector.heat_map(walker)
    row, column = np.unravel_index(heat.argmax(), heat.shape)
    assert walker_box[0] < (column + 0.5) / heat.shape[1] * 192 < walker_box[2]
    assert walker_box[1] < (row + 0.5) / heat.shape[0] * 224 < walker_box[3]
    assert 0 <= heat.min() < 0.1 < 0.5 < heat.max() <= 1


@pytest.mark.parametrize(
    "options",
    [
        {"threshold": 50},
        {"threshold": float("nan")},
        {"min_height": 0},
        {"min_height": float("inf")},
        {"min_height": 90, "max_height": 60},
        {"min_height": 1},
    ],
)
def test_invalid_options_are_refused(detector, street, options):
    with pytest.raises(InputError):
        detector.detect(np.tile(street, (2, 2, 1)), **options)


def test_threads_may_share_a_detector(detector, walker):
    images = [walker[:, shift:] for shift in range(12)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(Detector(detector.model).detect, images))
    for image, detections in zip(images, results, strict=True):
        np.testing.assert_allclose(detections.boxes, detector.detect(image).boxes, atol=1e-3)


def test_stream_keeps_order_and_never_hides_a_bad_file(walker, save_image, save_video, tmp_path):
    for name in ("10.png", "2.png", "sub/1.png", ".hidden.png"):
        save_image(walker, name)
    save_video([walker] * 3, "3.mp4")
    (tmp_path / "4.jpg").touch()
    detector, errors = Detector.load(threads=2), []
    results = detector.stream(tmp_path, stride=2, on_error=errors.append)
    expected = [("2", None), ("3", 0), ("3", 2), ("10", None), ("sub/1", None)]
    assert [(r.stem, r.frame, r.count) for r in results] == [(*pair, 1) for pair in expected]
    assert ["4.jpg" in str(error) for error in errors] == [True]
    with pytest.raises(InputError, match=r"4\.jpg"):
        list(detector.stream([tmp_path / "*.jpg"]))
