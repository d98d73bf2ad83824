"""Evaluating a detector, or saved detections, on a labelled set."""

import os
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Protocol, runtime_checkable

from slidewise.core.errors import InputError
from slidewise.core.storage.output import StrPath

from ..class_names import PERSON
from ..detections import Result
from ..inputs.sources import Source
from ..labels import LabelledImage, Labels, read_ground_truth
from .consistency import check_label_convention
from .detection_files import read_detections
from .matching import ScoredBoxes
from .measures import Measures

_MIN_SCORE = 0.01  # the curves need the low-scoring detections too


@runtime_checkable
class StreamingDetector(Protocol):
    """What evaluation needs of a `Detector`, which imports this module."""

    @property
    def class_name(self) -> str: ...

    def stream(
        self, sources: Any, min_height: float | None, threshold: float
    ) -> Iterable[Result]: ...


class Evaluation(Measures):
    """The result of `evaluate`."""

    def write_report(self, path: StrPath) -> None:
        """Write the figures, the curves and the worst errors as one HTML page."""
        from .report import write_evaluation_report

        write_evaluation_report(path, self)


def evaluate(
    labels: Labels | StrPath | Sequence[LabelledImage],
    detector: StreamingDetector | StrPath | Iterable[ScoredBoxes],
    *,
    threshold: float = 0.5,
    min_height: float | None = None,
    class_name: str | None = None,
    name: str | None = None,
    progress: Callable[[], object] | None = None,
    on_note: Callable[[str], object] | None = None,
) -> Evaluation:
    """Measure a detector, a file of detections, or each image's (boxes, scores) against labels.

    Detections shorter than `min_height` are dropped; shorter labelled boxes still count.
    `threshold` applies only to precision, recall and the counts, so saved detections should
    include low scores. `class_name` defaults to that of `labels` or the detector. `name` titles
    the results. `progress` is called after each image, and `on_note` with each assumption that
    reading a file of detections made.
    """
    if not 0 <= threshold <= 1:
        raise InputError(f"threshold must be from 0 to 1, got {threshold}")
    if not (min_height or 0) >= 0:
        raise InputError(f"min_height must be at least 0, got {min_height}")
    is_model = isinstance(detector, StreamingDetector)
    default_class = detector.class_name if isinstance(detector, StreamingDetector) else PERSON
    if isinstance(labels, str | os.PathLike):
        class_name = class_name or default_class
        labels = read_ground_truth(labels, class_name=class_name, need_images=is_model)
    images = labels.images if isinstance(labels, Labels) else labels

    detections: list[ScoredBoxes] = []
    if isinstance(detector, StreamingDetector):
        sources = [Source(str(image.path)) for image in images]
        for result in detector.stream(sources, min_height or None, min(threshold, _MIN_SCORE)):
            detections.append((result.detections.boxes, result.detections.scores))
            if progress:
                progress()
    elif not isinstance(detector, str | os.PathLike):
        detections = list(detector)
    elif isinstance(labels, Labels):
        detections, name = read_detections(detector, labels, on_note), name or os.fspath(detector)
    else:
        raise InputError("to evaluate a file of detections, labels must be a path or a Labels")
    if len(detections) != len(images):
        raise InputError(f"got detections for {len(detections)} images, expected {len(images)}")
    if isinstance(labels, Labels):
        check_label_convention(labels, detections)
        default_class = default_class if is_model else labels.class_name
    return Evaluation.compute(
        images,
        detections,
        threshold=threshold,
        min_height=min_height or 0,
        class_name=class_name or default_class,
        name=name or "the detector",
        labels_description=labels.describe() if isinstance(labels, Labels) else "",
    )
