"""Minimum scores of the shipped models on small frozen data sets, to catch a regression in CI."""

import pytest
import skimage.data

from slidewise.detector import Detector, read_labels
from slidewise.ranker import Ranker, evaluate, read_judgments


@pytest.mark.parametrize("model", ["shipped", "street"])
def test_detector_reaches_its_minimum_ap50(samples, model):
    evaluation = Detector.load(model).evaluate(read_labels(samples / "street.json"))
    assert evaluation.ap50 >= 0.95


def test_lite_ranker_reaches_its_minimum_ndcg(samples):
    evaluation = evaluate(read_judgments(samples / "collection", split="test"), Ranker.load())
    assert evaluation.systems[0].estimates["nDCG@10"].mean >= 0.9


@pytest.mark.parametrize(
    ("name", "count"), [("astronaut", 1), ("camera", 1), ("coffee", 0), ("rocket", 0)]
)
def test_default_detector_counts_the_people_in_everyday_photos(name, count):
    """scikit-image bundles these public-domain and CC0 photos."""
    assert len(Detector.load().detect(getattr(skimage.data, name)())) == count
