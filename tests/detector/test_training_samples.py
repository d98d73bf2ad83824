"""Crops, the validation split, label assignment and the loss."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from slidewise.detector.labels import LabelledImage
from slidewise.detector.network.window import Window
from slidewise.detector.training.assignment import assign_targets
from slidewise.detector.training.loss import compute_giou_loss, compute_loss
from slidewise.detector.training.samples.crops import Batch, Sampler, SamplingMix
from slidewise.detector.training.samples.dataset import Scene
from slidewise.detector.training.samples.split import has_objects, split_scenes
from slidewise.detector.training.samples.warp import warp_crop

WINDOW = Window(38.4, 320, 0.5, strides=(8, 16, 32))
BOX, NO_BOXES = np.array([[60, 30, 100, 130]], np.float32), np.zeros((0, 4), np.float32)
LOCATIONS = WINDOW.locate_windows(256, 256)


def write_scene(path, value=255, orientation=1):
    """A bright rectangle at BOX on black, stored with an EXIF orientation."""
    pixels = np.zeros((160, 200, 3), np.uint8)
    pixels[30:130, 60:100] = value
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(np.rot90(pixels) if orientation == 6 else pixels).save(path, exif=exif)
    return Scene(LabelledImage(path, 200, 160, BOX, NO_BOXES))


def make_frames(has_person):
    return [
        Scene(
            LabelledImage(Path(f"{n}.jpg"), 99, 99, BOX if flag else NO_BOXES, NO_BOXES, n, "v", n)
        )
        for n, flag in enumerate(has_person)
    ]


def make_batch(boxes, is_ignored):
    pixels, indices = np.zeros((1, 256, 256, 3), np.uint8), np.zeros(len(boxes), int)
    return Batch(pixels, np.array(boxes, np.float32), np.array(is_ignored), indices)


@pytest.mark.parametrize("orientation", [1, 6])
def test_boxes_follow_their_objects_into_the_crops(tmp_path, orientation):
    scene = write_scene(tmp_path / "a.png", orientation=orientation)
    sampler = Sampler([scene], WINDOW, SamplingMix(occluded=0, rotated=0))
    batch = sampler.sample_batch(24, 0, np.random.default_rng(0))
    boxes = batch.boxes.round().astype(int)
    large = (boxes[:, 2:] - boxes[:, :2] > 20).all(axis=1)
    assert large.sum() > 10
    for index, (x0, y0, x1, y1) in zip(batch.mosaic_indices[large], boxes[large], strict=True):
        assert (batch.pixels[index, y0 + 4 : y1 - 4, x0 + 4 : x1 - 4] > 130).mean() > 0.9


def test_a_set_too_large_for_memory_is_sampled_a_part_at_a_time(tmp_path):
    scenes = [write_scene(tmp_path / f"{value}.png", value) for value in (200, 250)]
    sampler = Sampler(scenes, WINDOW, SamplingMix(unaugmented=1), megapixels=0.04)
    batches = [sampler.sample_batch(8, step, np.random.default_rng(0)) for step in (0, 400)]
    assert [batch.pixels.max() for batch in batches] == [200, 250]


def test_warp_agrees_with_pillow():
    source = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    transform, out = np.array([[0.7, 0.1, 3], [0, 1.2, 2]]), np.zeros((30, 44, 3), np.uint8)
    swap = np.eye(4, dtype=np.float32)[[2, 1, 0]]
    warp_crop(source, transform, swap, np.zeros((3, 100), np.float32), out[:20, :30])
    expected = Image.fromarray(source).transform(
        (30, 20), Image.AFFINE, transform.ravel(), Image.BILINEAR
    )
    np.testing.assert_allclose(out[:20, :30], np.asarray(expected, int)[..., ::-1], atol=1)


def test_objects_are_assigned_to_windows_by_size_and_ignore_regions_have_no_loss():
    boxes = [[10, 10, 38, 78], [120, 0, 232, 256], [0, 130, 110, 256]]
    targets = assign_targets(
        make_batch(boxes, [False, False, True]), np.zeros((1, len(LOCATIONS), 5)), WINDOW
    )
    strides = LOCATIONS[targets.positives[1], 2]
    assert set(strides[targets.boxes[:, 0] == 10]) == {8}
    assert set(strides[targets.boxes[:, 0] == 120]) == {32}
    assert len(strides) == 16
    assert 0.7 < targets.scores.max() < 1
    x, y, _ = LOCATIONS[targets.weights[0] == 0].T
    assert len(x) > 100
    assert x.max() <= 110
    assert y.min() >= 130


def test_the_loss_gradient_matches_finite_differences():
    rng = np.random.default_rng(0)
    outputs = rng.normal(0, 0.3, (1, len(LOCATIONS), 5))
    batch = make_batch([[10, 10, 38, 78], [120, 0, 232, 256]], [False, False])
    arguments = assign_targets(batch, outputs, WINDOW), WINDOW, LOCATIONS
    for mask in np.eye(5):
        delta = 1e-6 * mask * rng.normal(size=outputs.shape)
        above, below = (compute_loss(outputs + sign * delta, *arguments)[0] for sign in (1, -1))
        expected = np.vdot(compute_loss(outputs, *arguments)[1], delta)
        assert (above - below) / 2 == pytest.approx(expected, rel=1e-3)


@given(st.integers(0, 2**16))
def test_giou_gradient_holds_for_disjoint_boxes_too(seed):
    rng = np.random.default_rng(seed)
    corner = rng.uniform(0, 50, (2, 8, 2))
    boxes, truth = np.concatenate([corner, corner + rng.uniform(5, 30, (2, 8, 2))], axis=2)
    delta = 1e-6 * rng.normal(size=boxes.shape)
    above, below = (compute_giou_loss(boxes + sign * delta, truth)[0] for sign in (1, -1))
    expected = (compute_giou_loss(boxes, truth)[1] * delta).sum(axis=1)
    np.testing.assert_allclose((above - below) / 2, expected, atol=1e-11)


@given(st.lists(st.booleans(), min_size=5, max_size=200), st.integers(0, 9))
def test_validation_frames_hold_objects_and_never_neighbour_a_training_frame(has_person, seed):
    training, validation = split_scenes(make_frames(has_person), seed)
    if sum(has_person) >= 5:
        assert validation
    if validation:
        assert any(map(has_objects, validation))
        assert any(map(has_objects, training))
        assert min(s.image.frame for s in validation) - max(s.image.frame for s in training) > 1


def test_a_video_whose_end_is_empty_still_validates_on_people():
    _, validation = split_scenes(make_frames([True] * 35 + [False] * 15), 0)
    assert sum(map(has_objects, validation)) == 7
