"""How well detections agree with labels."""

from ..labels import read_ground_truth
from .comparison import Comparison, compare
from .detection_files import read_detections
from .matching import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, ImageMatches, match_detections
from .measures import Curve
from .results import Evaluation, evaluate

__all__ = [
    "FALSE_POSITIVE",
    "IGNORED",
    "TRUE_POSITIVE",
    "Comparison",
    "Curve",
    "Evaluation",
    "ImageMatches",
    "compare",
    "evaluate",
    "match_detections",
    "read_detections",
    "read_ground_truth",
]
