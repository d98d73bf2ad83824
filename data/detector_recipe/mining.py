"""Hard negative mining: what a model mistakes for a person in the scenes that hold none."""

from collections.abc import Sequence

from slidewise.core.arrays import Array
from slidewise.detector.network.model import Model
from slidewise.detector.scan.scanner import Scanner
from slidewise.detector.scan.search import Search
from slidewise.detector.training.samples.dataset import Scene

SEARCH = Search(min_height=38, threshold=0.2)


def list_crop_targets(model: Model, scenes: Sequence[Scene]) -> list[Array]:
    """Each scene's labelled boxes or, in a scene without any label, the model's detections."""
    scanner = Scanner(model, threads=None)
    return [
        image.boxes
        if len(image.boxes) + len(image.ignore)
        else SEARCH.run(scanner, SEARCH.load(image.path)).boxes
        for image in (scene.image for scene in scenes)
    ]
