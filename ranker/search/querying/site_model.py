"""The classifiers that order a site's candidates, and their place in a model file."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Self

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import ModelError
from slidewise.core.storage.model_file import load_model

from ...scoring.classifier import PairClassifier
from .offsets import Offsets
from .signals import SITE_SIGNALS
from .site_vectors import VECTOR_SIGNALS, SiteVectors

SHIPPED_PATH = Path(__file__).with_name("site.safetensors")
MODEL_KIND = "site ranker"

SCREEN_SIGNALS = (*SITE_SIGNALS, "first stage")
CONTEXT_SIGNALS = (
    *("CJK", "CJK query length", "other language", "other language query length"),
    *("small site", "small site unknown words"),
)
"""Equal for all candidates. A good page matches less of a query in German, or on a small site."""
PASSAGE_SIGNALS = ("pair logit", "literal matches")
"""Measured for the shortlist only, as the VECTOR_SIGNALS are."""
COLUMNS = (*SCREEN_SIGNALS, *PASSAGE_SIGNALS, *CONTEXT_SIGNALS, *VECTOR_SIGNALS)
STAGES = ("screen", "full", "adapted", "confidence")


@dataclass(frozen=True, eq=False)
class SiteModel:
    """The stage "screen" selects the shortlist, "full" orders it, and "confidence" scores its best.

    Training on a site adds its `vectors`, with which "adapted" replaces "full". Clicks or
    judgments add `offsets` to the logits.
    """

    classifiers: Mapping[str, PairClassifier]
    vectors: SiteVectors | None = None
    offsets: Offsets | None = None

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Self:
        """Read `Model.site`."""
        try:
            classifiers = {}
            for stage in STAGES:
                shape = json.loads(arrays["shapes"].tobytes())[stage]
                if unknown := set(shape["signals"]) - set(COLUMNS):
                    raise ValueError(f"this version has no signal {min(unknown)!r}")
                classifiers[stage] = PairClassifier(shape["signals"], shape["hidden"])
                classifiers[stage].load_state(_select_group(arrays, stage))
            vectors = offsets = None
            if "terms" in arrays:
                vectors = SiteVectors(arrays["terms"], arrays["vectors"].astype(np.float32))
            if "offsets" in arrays:
                offsets = Offsets(arrays["offset_keys"], arrays["offsets"])
            return cls(classifiers, vectors, offsets)
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(
                f"the model's site classifiers are invalid ({error}); retrain"
            ) from None

    @property
    def ordering_stage(self) -> str:
        return "adapted" if self.vectors else "full"

    def to_arrays(self) -> dict[str, Array]:
        shapes = {
            stage: {"signals": classifier.signals, "hidden": classifier.hidden}
            for stage, classifier in self.classifiers.items()
        }
        arrays = {"shapes": np.frombuffer(json.dumps(shapes).encode(), np.uint8)}
        for stage, classifier in self.classifiers.items():
            arrays |= {f"{stage}.{name}": array for name, array in classifier.state().items()}
        if self.vectors:
            arrays["terms"] = self.vectors.hashes
            arrays["vectors"] = self.vectors.vectors.astype(np.float16)
        if self.offsets:
            arrays["offset_keys"], arrays["offsets"] = self.offsets.keys, self.offsets.weights
        return arrays

    def compute_logits(self, stage: str, values: Array) -> Array:
        """`values` has one row a page, and COLUMNS."""
        classifier = self.classifiers[stage]
        return classifier.forward(values[:, _get_columns(tuple(classifier.signals))])


@cache
def load_shipped_site_model() -> SiteModel:
    return SiteModel.from_arrays(load_model(SHIPPED_PATH, MODEL_KIND).arrays)


@cache
def _get_columns(signals: tuple[str, ...]) -> Array:
    return np.array([COLUMNS.index(name) for name in signals])


def _select_group(arrays: Mapping[str, Array], group: str) -> dict[str, Array]:
    prefix = f"{group}."
    return {k.removeprefix(prefix): array for k, array in arrays.items() if k.startswith(prefix)}
