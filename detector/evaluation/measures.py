"""Log-average miss rate, COCO's average precision, and counts at a threshold."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import InputError

from ..class_names import is_person
from ..labels import LabelledImage
from .matching import (
    IGNORED,
    PEDESTRIAN_ASPECT,
    TRUE_POSITIVE,
    ImageMatches,
    ScoredBoxes,
    assign_detections,
    match_detections,
)
from .thresholds import OperatingPoint, ThresholdSweep

MISS_RATE_POINTS = np.logspace(-2, 0, 9)  # false positives per image

_COCO_IOUS = np.linspace(0.5, 0.95, 10).tolist()
_COCO_RECALLS = np.linspace(0, 1, 101)
_COCO_DETECTIONS_PER_IMAGE = 100


@dataclass(frozen=True, eq=False)
class Curve:
    """Cumulative counts as the threshold falls past each detection that is not ignored."""

    scores: Array  # descending
    is_true_positive: Array
    image_indices: Array  # of each detection
    label_counts: Array  # of each image
    image_weights: Array  # how many times each image counts; 1 except in a bootstrap resample

    @classmethod
    def build(cls, scores: list[Array], outcomes: list[Array], label_counts: Array) -> Self:
        """From each image's scores and outcomes."""
        indices = np.repeat(np.arange(len(scores)), [len(values) for values in scores])
        all_scores, all_outcomes = np.concatenate(scores), np.concatenate(outcomes)
        order = np.argsort(-all_scores, kind="stable")
        order = order[all_outcomes[order] != IGNORED]
        is_true_positive = all_outcomes[order] == TRUE_POSITIVE
        weights = np.ones_like(label_counts)
        return cls(all_scores[order], is_true_positive, indices[order], label_counts, weights)

    def resample(self, image_weights: Array) -> Self:
        return replace(self, image_weights=image_weights)

    @property
    def recall(self) -> Array:
        label_count = max(int(self.label_counts @ self.image_weights), 1)
        return self._accumulate_counts(self.is_true_positive) / label_count

    @property
    def precision(self) -> Array:
        detection_counts = self._accumulate_counts(True).clip(1)
        precision: Array = self._accumulate_counts(self.is_true_positive) / detection_counts
        return precision

    @property
    def false_positives_per_image(self) -> Array:
        return self._accumulate_counts(~self.is_true_positive) / int(self.image_weights.sum())

    def compute_miss_rates(self, false_positive_rates: Array) -> Array:
        """The lowest miss rate within each number of false positives per image."""
        indices = np.searchsorted(self.false_positives_per_image, false_positive_rates, "right")
        rates: Array = 1 - np.append(0, self.recall)[indices]
        return rates

    def compute_log_average_miss_rate(self) -> float:
        return float(np.exp(np.log(self.compute_miss_rates(MISS_RATE_POINTS).clip(1e-10)).mean()))

    def compute_average_precision(self) -> float:
        """The mean, over 101 recalls, of the best precision at that recall or beyond."""
        envelope = np.maximum.accumulate(np.append(self.precision, 0)[::-1])[::-1]
        return float(envelope[np.searchsorted(self.recall, _COCO_RECALLS)].mean())

    def _accumulate_counts(self, mask: Array | bool) -> Array:
        return np.cumsum(self.image_weights[self.image_indices] * mask)


@dataclass(frozen=True, eq=False)
class Measures:
    """One detector's figures on one set. Those that need labelled boxes are None without any."""

    name: str  # of the model or the file of detections
    labels_description: str
    class_name: str
    threshold: float
    miss_rate: float | None
    ap50: float | None
    ap50_95: float | None
    labelled_images: Sequence[LabelledImage] = field(repr=False)
    matches: tuple[ImageMatches, ...] = field(repr=False)  # for each image, at IoU 0.5
    miss_curve: Curve = field(repr=False)
    precision_curve: Curve = field(repr=False)
    sweep: ThresholdSweep = field(repr=False)

    @classmethod
    def compute(
        cls,
        images: Sequence[LabelledImage],
        detections: Iterable[ScoredBoxes],
        *,
        threshold: float,
        min_height: float,
        class_name: str,
        name: str,
        labels_description: str,
    ) -> Self:
        if not images:
            raise InputError("labels must have at least one image")
        matches, miss_outcomes, coco_outcomes = [], [], []
        aspect = PEDESTRIAN_ASPECT if is_person(class_name) else None
        for image, (boxes, scores) in zip(images, detections, strict=True):
            boxes, scores = np.reshape(boxes, (-1, 4)), np.asarray(scores)
            is_tall = boxes[:, 3] - boxes[:, 1] >= min_height - 1e-4  # y + h - y may round down
            matches.append(match := match_detections(image, boxes[is_tall], scores[is_tall]))
            miss_outcomes.append(assign_detections(image, match.boxes, [0.5], aspect)[0][0])
            best_boxes = match.boxes[:_COCO_DETECTIONS_PER_IMAGE]
            coco_outcomes.append(assign_detections(image, best_boxes, _COCO_IOUS)[0])
        label_counts = np.array([len(image.boxes) for image in images])
        miss_curve = Curve.build([match.scores for match in matches], miss_outcomes, label_counts)
        best_scores = [match.scores[:_COCO_DETECTIONS_PER_IMAGE] for match in matches]
        curves = [
            Curve.build(best_scores, list(outcomes), label_counts)
            for outcomes in zip(*coco_outcomes, strict=True)
        ]
        precisions = [curve.compute_average_precision() for curve in curves]
        has_labels = bool(label_counts.any())
        return cls(
            name,
            labels_description,
            class_name,
            threshold,
            miss_curve.compute_log_average_miss_rate() if has_labels else None,
            precisions[0] if has_labels else None,
            float(np.mean(precisions)) if has_labels else None,
            images,
            tuple(matches),
            miss_curve,
            curves[0],
            ThresholdSweep(images, matches),
        )

    # The properties below are named after the keys of `measures`.
    @property
    def images(self) -> int:
        return len(self.labelled_images)

    @property
    def people(self) -> int:
        """The number of labelled boxes, whatever their class."""
        return self.sweep.label_count

    @property
    def precision(self) -> float | None:
        return self.operating_point.precision

    @property
    def recall(self) -> float | None:
        return self.operating_point.recall

    @property
    def hits(self) -> int:
        return self.operating_point.true_positives

    @property
    def false_alarms(self) -> int:
        return self.operating_point.false_positives

    @property
    def operating_point(self) -> OperatingPoint:
        return self.sweep.measure_at(self.threshold)

    def measures(self) -> dict[str, float | None]:
        """The main figures by name, ready for JSON."""
        names = "images people miss_rate ap50 ap50_95 threshold precision recall hits false_alarms"
        return {name: getattr(self, name) for name in names.split()}
