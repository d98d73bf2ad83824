"""How to train, and the default settings of each kind of run."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from slidewise.core.errors import InputError
from slidewise.core.training import Settings

from ..network.model import Model
from ..scan import DEFAULT_MIN_HEIGHT

_COMMON = Settings(batch_size=8, minutes=2, clip=10, averaging=0.98, validations=5)
FINE_TUNING = replace(_COMMON, optimiser="muon", learning_rate=3e-4)
NEW_CLASS = replace(_COMMON, learning_rate=2e-4)
FALSE_POSITIVES = replace(
    _COMMON, learning_rate=3e-5, averaging=0, warmup=0, steps=400, validations=40, patience=3
)
FROM_SCRATCH = {
    "cnn": replace(
        _COMMON, optimiser="muon", learning_rate=4e-3, weight_decay=0.05, batch_size=16, minutes=10
    ),
    "hog": replace(_COMMON, learning_rate=1e-2),
    "linear": replace(_COMMON, learning_rate=1e-4),
}


@dataclass(frozen=True)
class Plan:
    """How to train. `overrides` changes fields of `core.training.Settings`."""

    start: Model | None = None  # None trains `architecture` from scratch
    architecture: str = "cnn"
    overrides: dict[str, Any] = field(default_factory=dict)
    min_height: float = DEFAULT_MIN_HEIGHT  # of the objects that matter
    checkpoint: Path | None = None
    resume: bool = False
    megapixels: float = 400  # of decoded images kept in memory, at four bytes a pixel
    diagnose: bool = True
    class_name: str | None = None  # None keeps the class of `start`, or else is "person"

    def __post_init__(self) -> None:
        if self.architecture not in FROM_SCRATCH:
            choices = ", ".join(FROM_SCRATCH)
            raise InputError(f"architecture must be one of {choices}, got {self.architecture!r}")
        name = self.class_name
        if name is not None and not (name.strip() and name.isprintable()):
            raise InputError(f"class_name must be printable text, got {name!r}")
