from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from slidewise.core.errors import InputError
from slidewise.detector.evaluation import (
    FALSE_POSITIVE,
    IGNORED,
    TRUE_POSITIVE,
    compare,
    evaluate,
    match_detections,
    matching,
)
from slidewise.detector.labels import LabelledImage

NO_BOXES = np.zeros((0, 4))
PERSON = np.array([[0.0, 0, 41, 100]])


def make_image(boxes=NO_BOXES, ignore=NO_BOXES):
    return LabelledImage(Path("a.jpg"), 500, 500, np.array(boxes), np.array(ignore))


def to_xywh(box):
    return [*box[:2].tolist(), *(box[2:] - box[:2]).tolist()]


@given(st.integers(0, 1000), st.sampled_from([3, 130]))
@settings(max_examples=12)
def test_average_precision_agrees_with_pycocotools(seed, clutter):
    rng = np.random.default_rng(seed)

    def make_random_boxes(count, size):
        corners = rng.integers(0, 150, (count, 2))
        return np.hstack([corners, corners + rng.integers(size, 2 * size, (count, 2))]) * 1.0

    images = [
        make_image(make_random_boxes(rng.integers(n == 0, 7), 50), make_random_boxes(n % 2, 90))
        for n in range(5)
    ]
    detections, results, annotations = [], [], []
    for number, labelled in enumerate(images):
        near = np.repeat(labelled.boxes, 2, axis=0)
        boxes = np.vstack([near + rng.integers(-9, 9, near.shape), make_random_boxes(clutter, 30)])
        scores = rng.random(len(boxes)).round(1)  # with ties
        detections.append((boxes, scores))
        ids = {"image_id": number, "category_id": 1}
        results += [
            {**ids, "bbox": to_xywh(b), "score": s} for b, s in zip(boxes, scores, strict=True)
        ]
        for crowd, group in enumerate((labelled.boxes, labelled.ignore)):
            annotations += [{**ids, "bbox": to_xywh(b), "iscrowd": crowd, "area": 9} for b in group]
    truth = COCO()
    truth.dataset = {
        "info": {},
        "images": [{"id": number} for number in range(5)],
        "categories": [{"id": 1}],
        "annotations": [{**item, "id": n} for n, item in enumerate(annotations, 1)],
    }
    truth.createIndex()
    peer = COCOeval(truth, truth.loadRes(results), "bbox")
    peer.evaluate()
    peer.accumulate()
    peer.summarize()
    actual = evaluate(images, detections)
    assert [actual.ap50_95, actual.ap50] == pytest.approx(peer.stats[:2], abs=1e-9)


def test_the_miss_rate_is_the_geometric_mean_at_nine_points():
    # Half are matched before the one false positive, which is 0.1 per image, and 80% after it.
    detections = (
        [(PERSON, [0.9])] * 5 + [(PERSON, [0.3])] * 3 + [(PERSON + 200, [0.6]), (NO_BOXES, [])]
    )
    result = evaluate([make_image(PERSON)] * 10, detections)
    assert result.miss_rate == pytest.approx((0.5**4 * 0.2**5) ** (1 / 9))
    assert (result.recall, result.precision, result.false_alarms) == (0.5, 5 / 6, 1)


def test_only_the_miss_rate_of_people_tolerates_a_wrong_width():
    result = evaluate([make_image(PERSON)], [(np.array([[-40, 0, 81, 100]]), [0.9])])
    assert (result.miss_rate, result.ap50) == (pytest.approx(0, abs=1e-9), 0)
    detections = [(np.array([[-40, 0, 81, 100]]), [0.9])]
    assert evaluate([make_image(PERSON)], detections, class_name="bottle").miss_rate == 1


def test_duplicate_box_is_a_false_positive_and_one_in_a_crowd_is_ignored():
    boxes = np.vstack([PERSON, PERSON + 1, PERSON + 250])
    detections = match_detections(
        make_image(PERSON, [[200, 200, 500, 500]]), boxes, np.array([0.7, 0.8, 0.9])
    )
    assert detections.outcomes.tolist() == [IGNORED, TRUE_POSITIVE, FALSE_POSITIVE]
    assert detections.label_scores.tolist() == [0.8]


def test_short_detections_are_dropped_but_short_people_count():
    result = evaluate([make_image(PERSON)], [(PERSON, [0.9])], min_height=101)
    assert (result.people, result.recall, result.miss_rate, result.ap50) == (1, 0, 1, 0)


def test_empty_scenes_have_only_false_positives():
    result = evaluate([make_image()], [(PERSON, [0.9])])
    assert (result.miss_rate, result.ap50, result.recall, result.false_alarms) == (
        None,
        None,
        None,
        1,
    )
    with pytest.raises(InputError):
        evaluate([], [])


@given(st.integers(0, 1000))
@settings(max_examples=15)
def test_matching_in_blocks_equals_matching_at_once(monkeypatch, seed):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 300, (60, 2))
    labels = np.hstack([corners, corners + rng.uniform(10, 80, (60, 2))])
    boxes = np.repeat(labels, 2, axis=0) + rng.normal(0, 3, (120, 4))
    arguments = make_image(labels[:50], labels[50:]), boxes, [0.5, 0.75]
    expected = matching.assign_detections(*arguments)
    with monkeypatch.context() as patch:
        patch.setattr(matching, "_MAX_BLOCK_PAIRS", 20)
        np.testing.assert_equal(matching.assign_detections(*arguments), expected)


@pytest.fixture(scope="module")
def sweep():
    """Four images with a person, detected at 0.9, 0.7, 0.4 and never; and four empty ones."""
    detections = [(PERSON, [score]) for score in (0.9, 0.7, 0.4)] + [(NO_BOXES, [])]
    detections += [(np.vstack([PERSON, PERSON + 200]), [0.8, 0.6]), (PERSON, [0.3])]
    detections += [(NO_BOXES, [])] * 2
    return evaluate([make_image(PERSON)] * 4 + [make_image()] * 4, detections).sweep


def test_figures_by_threshold_count_boxes_and_images(sweep):
    low, high = sweep.tabulate([0.3, 0.6])
    assert (low.recall, low.false_positives, low.false_positives_per_image) == (0.75, 3, 3 / 8)
    assert (low.image_recall, low.image_false_positive_rate) == (0.75, 0.5)
    assert (high.recall, high.precision, high.image_false_positive_rate) == (0.5, 0.5, 0.25)


@pytest.mark.parametrize(
    ("rate", "per", "expected"),
    [(0, "box", 0.8001), (0.125, "box", 0.6001), (0.3, "box", 0.3001), (0.25, "image", 0.3001)],
)
def test_the_threshold_for_a_rate_is_the_lowest_that_meets_it(sweep, rate, per, expected):
    assert sweep.find_threshold(rate, per).threshold == expected
    assert sweep.find_threshold(5, per).threshold == pytest.approx(0.3, abs=2e-4)


def test_no_threshold_is_given_where_none_meets_the_rate():
    sweep = evaluate([make_image(PERSON)], [(PERSON + 200, [1.0])]).sweep
    assert sweep.find_threshold(0) is sweep.find_threshold(0.1, "image") is None


def test_a_resample_equals_repeating_the_images():
    rng = np.random.default_rng(0)
    detections = [(np.vstack([PERSON, PERSON + 200]), rng.random(2)) for _ in range(6)]
    images, counts = [make_image(PERSON)] * 5 + [make_image()], np.array([2, 0, 1, 0, 1, 2])
    indices = np.repeat(np.arange(6), counts)
    expected = evaluate([images[i] for i in indices], [detections[i] for i in indices])
    actual = evaluate(images, detections)
    assert actual.precision_curve.resample(counts).compute_average_precision() == expected.ap50
    miss_rate = actual.miss_curve.resample(counts).compute_log_average_miss_rate()
    assert miss_rate == pytest.approx(expected.miss_rate)


def test_a_comparison_separates_a_real_gain_from_noise():
    def evaluate_with_hits(count):
        detections = [(PERSON, [0.9])] * count + [(NO_BOXES, [])] * (40 - count)
        return evaluate([make_image(PERSON)] * 40, detections)

    small, large = (compare(evaluate_with_hits(20), evaluate_with_hits(n)) for n in (21, 36))
    assert not small.intervals["ap50"].excludes_zero
    assert large.intervals["ap50"].low > 0 > large.intervals["miss_rate"].high
    assert large.intervals["recall"].value == pytest.approx(0.4)
    assert [(image.index, image.misses) for image in small.changed_images] == [(20, (1, 0))]
