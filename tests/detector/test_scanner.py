from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slidewise.core.errors import ModelError
from slidewise.core.storage.model_file import load_model, save_model
from slidewise.detector import Detector
from slidewise.detector.boxes import compute_pairwise_iou
from slidewise.detector.network.compile import build_network, compile_model
from slidewise.detector.network.model import SHIPPED, Model, ObjectClass
from slidewise.detector.network.window import Window
from slidewise.detector.scan import pyramid
from slidewise.detector.scan.export import to_onnx
from slidewise.detector.scan.nms import apply_nms
from slidewise.detector.scan.resampling import halve_image, resize_image
from slidewise.detector.scan.scanner import Scanner

MULTISCALE = Window(38.4, 320, 0.5, strides=(8, 16, 32))
WINDOWS = [MULTISCALE, Window(48, 96, 2), Window(64, 81, 3)]


@pytest.fixture(scope="module")
def model():
    return Model.load()


@pytest.fixture(scope="module")
def scanner(model):
    return Scanner(model)


@pytest.fixture(scope="module")
def float_model(model):
    compiled = compile_model(build_network(model), model.window)
    return replace(compiled, calibration=model.calibration)


def test_the_stored_graph_is_the_stored_network_at_eight_bits(scanner, float_model, walker):
    exact = build_network(float_model).forward(walker[None]).reshape(-1, 5)
    np.testing.assert_allclose(Scanner(float_model).classify_windows(walker)[0], exact, atol=1e-2)
    assert np.abs(scanner.classify_windows(walker)[0] - exact).mean() < 0.12


def test_tiles_find_the_same_people(scanner, street, monkeypatch):
    whole, _ = scanner.scan(street, 48, threshold=0.8)
    monkeypatch.setattr(pyramid, "_MAX_TILE_SIDE", 256)
    tiled, _ = scanner.scan(street, 48)
    assert len(whole) >= 4
    assert ((compute_pairwise_iou(whole, tiled) > 0.8).sum(axis=1) == 1).all()


def test_a_threshold_only_filters(scanner, street):
    boxes, scores = scanner.scan(street, 48, threshold=0.01)
    confident, _ = scanner.scan(street, 48, threshold=0.6)
    np.testing.assert_array_equal(confident, boxes[scores >= 0.6])


def test_a_person_far_larger_than_any_window_gets_one_box(detector, walker, walker_box):
    enlarged = Image.fromarray(walker).resize((192 * 7, 224 * 7), Image.Resampling.BICUBIC)
    (box,) = detector.detect(enlarged).boxes
    assert compute_pairwise_iou(box[None], 7 * walker_box[None]) > 0.6


@pytest.mark.parametrize(("enlargement", "level_count"), [(1, 1), (3, 2)])
def test_the_second_level_is_scanned_only_for_a_large_candidate(
    model, walker, monkeypatch, enlargement, level_count
):
    image = Image.new("RGB", (640, 600), (128, 128, 128))
    image.paste(Image.fromarray(walker).resize((192 * enlargement, 224 * enlargement)))
    window = replace(model.window, max_box_height=256, levels_per_octave=1)
    scanner, shapes = Scanner(replace(model, window=window)), []
    classify = scanner.classify_batch
    monkeypatch.setattr(scanner, "classify_batch", lambda x: shapes.append(x.shape) or classify(x))
    assert len(scanner.scan(np.asarray(image), 48)[0]) == 1
    assert len(shapes) == level_count


def test_the_shipped_model_is_under_eight_megabytes():
    assert SHIPPED.stat().st_size < 8e6


def test_a_window_with_zero_outputs_proposes_its_prior_box():
    locations = MULTISCALE.locate_windows(64, 96)
    assert len(locations) == 8 * 12 + 4 * 6 + 2 * 3
    boxes = MULTISCALE.decode_boxes(np.zeros((2, 5)), locations[[13, -1]])
    assert boxes.tolist() == [[12 - 14, 12 - 34, 12 + 14, 12 + 34], [24, -88, 136, 184]]


@given(st.floats(8, 500), st.floats(1, 40), st.floats(0, 1), st.sampled_from(WINDOWS))
def test_every_requested_height_fits_the_window_at_some_level(min_height, ratio, power, window):
    height = min_height * ratio**power
    assert any(
        max(0.99 * window.min_box_height, level.min_size)
        <= height * level.scale
        <= min(1.01 * window.max_box_height, level.max_size)
        for level in pyramid.select_levels(window, min_height, min_height * ratio)
    )


@given(st.integers(1, 300), st.integers(1, 300), st.floats(0.2, 2.5), st.sampled_from(WINDOWS))
def test_tile_cores_cover_each_pixel_of_a_level_once(width, height, scale, window):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pyramid, "_MAX_TILE_SIDE", 160)
        levels = pyramid.Pyramid(np.zeros((height, width, 3), np.uint8))
        counts = np.zeros(levels.get_size(scale)[::-1], int)
        for tile in levels.iterate_tiles(window, scale):
            x0, y0, x1, y1 = tile.core
            counts[tile.top + y0 : tile.top + y1, tile.left + x0 : tile.left + x1] += 1
            assert len(tile.pixels) >= y1
            assert tile.left % window.alignment == tile.top % window.alignment == 0
        assert (counts == 1).all()


@given(st.floats(0.51, 3), st.floats(0, 9), st.floats(0, 9))
def test_resizing_agrees_with_pillows_bilinear_sampling(scale, left, top):
    pixels = np.random.default_rng(0).integers(0, 256, (60, 70, 3), np.uint8)
    transform = np.array([1, 0, left, 0, 1, top]) / scale
    expected = Image.fromarray(pixels).transform((25, 20), Image.AFFINE, transform, Image.BILINEAR)
    actual = resize_image(pixels, scale, left, top, (25, 20))
    np.testing.assert_allclose(actual, np.asarray(expected, int), atol=3)


@given(st.integers(1, 20), st.integers(1, 20))
def test_halving_agrees_with_pillow(height, width):
    pixels = np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8)
    expected = np.asarray(Image.fromarray(pixels).reduce(2), int)
    np.testing.assert_allclose(halve_image(pixels), expected, atol=1)


@given(st.integers(0, 60), st.integers(0, 2**16))
def test_nms_is_sorted_and_ignores_the_order_of_windows(count, seed):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 100, (count, 2))
    boxes = np.hstack([corner, corner + rng.uniform(20, 60, (count, 2))])
    logits, shuffle = rng.normal(size=count), rng.permutation(count)
    merged, scores = apply_nms(MULTISCALE, boxes, logits, -20)
    assert (np.diff(scores) <= 0).all()
    assert min(count, 1) <= len(merged) <= count
    shuffled, _ = apply_nms(MULTISCALE, boxes[shuffle], logits[shuffle], -20)
    np.testing.assert_allclose(shuffled, merged, atol=1e-3)


@pytest.mark.parametrize("factor", [0.6, 1, 3])
def test_the_exported_graph_gives_the_boxes_of_detect(float_model, street, factor):
    image = Image.fromarray(street[100:, 200:]).resize((int(568 * factor), int(476 * factor)))
    expected = Detector(float_model).detect(image, threshold=0.6)
    session = onnxruntime.InferenceSession(to_onnx(float_model))
    boxes, scores = session.run(None, {"image": np.asarray(image)})
    ious = compute_pairwise_iou(expected.boxes, boxes)
    assert len(expected) >= 1
    assert (ious.max(axis=1) > 0.85).all()
    np.testing.assert_allclose(scores[ious.argmax(axis=1)], expected.scores, atol=0.05)
    assert (scores > 0.65).sum() <= len(expected)
    assert (np.diff(scores) <= 0).all()


def test_the_export_command_names_the_class_and_accepts_a_tiny_image(run_detector, model, street):
    replace(model, object_class=ObjectClass("raccoon", 1.1)).save("raccoon.safetensors")
    run_detector("export", "--model", "raccoon.safetensors", "--output", "raccoon.onnx")
    session = onnxruntime.InferenceSession("raccoon.onnx")
    assert session.get_modelmeta().custom_metadata_map == {"class_name": "raccoon"}
    assert session.run(None, {"image": street[:1, :1]})[0].shape == (0, 4)
    assert ".onnx" in run_detector("export", "--output", "people.tflite", code=1).stderr


def test_model_round_trips_through_a_file(model, tmp_path):
    changed = replace(model, calibration=(2.0, -1.0), object_class=ObjectClass("car", 1.5))
    changed.save(tmp_path / "m")
    copy = Model.load(tmp_path / "m")
    for name in ("calibration", "graph", "window", "object_class"):
        assert getattr(copy, name) == getattr(changed, name)
    assert all((copy.weights[name] == array).all() for name, array in model.weights.items())


@pytest.mark.parametrize(
    "change", [{"calibration": [-1, 0]}, {"window": {"least": 0}}, {"class": {"name": ""}}]
)
def test_invalid_settings_raise_a_model_error(change, tmp_path):
    file = load_model(SHIPPED, "detector")
    save_model(tmp_path / "m", replace(file, settings=file.settings | change))
    with pytest.raises(ModelError, match="corrupt"):
        Model.load(tmp_path / "m")
