"""A trained detector as it is stored. Loading one needs no training code."""

import os
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.storage.model_file import (
    ModelFile,
    load_model,
    save_model,
    translate_model_errors,
)

from .window import Window

SHIPPED = Path(__file__).parents[1] / "models" / "pedestrian.safetensors"
SHIPPED_PATHS = {"shipped": SHIPPED, "street": SHIPPED.with_name("street.safetensors")}

_KIND = "detector"
_WEIGHTS = "weights/"
# The names that files give to `Window`'s fields.
_WINDOW_KEYS = {
    "min_box_height": "least",
    "max_box_height": "most",
    "levels_per_octave": "levels_an_octave",
    "rescore": "second_look",
}


@dataclass(frozen=True)
class ObjectClass:
    """What a model detects."""

    name: str = "person"
    aspect_ratio: float = 0.41  # a typical box's width over its height

    def __post_init__(self) -> None:
        if not (
            isinstance(self.name, str) and self.name.strip() and 0 < self.aspect_ratio < np.inf
        ):
            raise ValueError(f"the class needs a name and a positive aspect ratio, got {self}")


@dataclass(frozen=True, eq=False)
class Model:
    """The network in two forms: as weights to train further, and as an ONNX graph to run."""

    window: Window
    network: dict[str, Any]  # for `core.layers.build_layer`
    weights: dict[str, Array]
    graph: bytes  # from what `window.compute_inputs` gives to each window's outputs
    calibration: tuple[float, float] = (1.0, 0.0)  # scale and shift of a detection's logit
    training: dict[str, Any] = field(default_factory=dict)  # the settings of the run that made it
    object_class: ObjectClass = ObjectClass()

    @classmethod
    def load(cls, path: str | os.PathLike[str] | None = None) -> Model:
        """A model file, a shipped model by name, or the default one."""
        path = get_model_path(path)
        file = load_model(path, _KIND)
        with translate_model_errors(path):
            scale, shift = map(float, file.settings["calibration"])
            if not (0 < scale < np.inf and np.isfinite(shift)):
                raise ValueError(f"calibration must have a positive scale, got {scale}, {shift}")
            return cls(
                _parse_window(file.settings["window"]),
                file.settings["network"],
                {
                    name.removeprefix(_WEIGHTS): array
                    for name, array in file.arrays.items()
                    if name.startswith(_WEIGHTS)
                },
                file.arrays["graph"].tobytes(),
                (scale, shift),
                file.settings["training"],
                ObjectClass(**file.settings.get("class", {})),
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        settings = {
            "window": {_WINDOW_KEYS.get(k, k): value for k, value in asdict(self.window).items()},
            "class": asdict(self.object_class),
            "network": self.network,
            "calibration": self.calibration,
            "training": self.training,
        }
        arrays = {_WEIGHTS + name: array for name, array in self.weights.items()}
        arrays["graph"] = np.frombuffer(self.graph, np.uint8)
        save_model(path, ModelFile(_KIND, settings, arrays))


def get_model_path(model: str | os.PathLike[str] | None) -> Path:
    """The file that `model` names. A file takes precedence over a shipped model of that name."""
    path = SHIPPED if model is None else Path(model)
    return path if path.is_file() else SHIPPED_PATHS.get(str(path), path)


def _parse_window(settings: dict[str, Any]) -> Window:
    names = {key: name for name, key in _WINDOW_KEYS.items()}
    fields: dict[str, Any] = {
        names.get(key, key): tuple(value) if isinstance(value, list) else value
        for key, value in settings.items()
    }
    return Window(**fields)
