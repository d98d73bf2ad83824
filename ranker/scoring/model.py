"""Everything that a ranker has learnt, and its file."""

import os
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from slidewise.core.arrays import Array
from slidewise.core.errors import ModelError
from slidewise.core.storage.model_file import (
    ModelFile,
    load_model,
    save_model,
    translate_model_errors,
)

from ..signals.matcher import Matcher
from ..signals.table import SIGNALS
from ..signals.windows import Windowing
from ..text.languages import AUTO, resolve_language
from ..text.statistics import TermStatistics
from ..text.vocabulary import Vocabulary
from .classifier import PairClassifier

SHIPPED = Path(__file__).parents[1] / "models"
SHIPPED_NAMES = ("lite", "deep")
ENCODER_SIGNALS = ("small encoder", "large encoder")
EXTRA_PREFIX = "your "  # of the signals that come from `Page.signals`
STAGES = {"lite": ("lite",), "deep": ("lite", "screen", "full"), "features": ("features",)}
"""Each kind's classifiers. "screen" adds the small encoder's score, and "full" the large one's."""
LEXICAL = "lexical"
"""An optional classifier that scores pages in other languages than English, without vectors."""

_BASE_NAME = "lite.safetensors"
_FORMAT_1_WINDOWING = {"count": 3, "follows_sections": False}  # for files that record none


@dataclass(frozen=True, eq=False)
class Model:
    classifiers: Mapping[str, PairClassifier]  # by stage
    vocabulary: Vocabulary = field(default_factory=Vocabulary.create_empty)
    matcher: Matcher | None = None
    statistics: TermStatistics = field(default_factory=TermStatistics)
    language: str = AUTO
    extra_signals: tuple[str, ...] = ()  # the user's numbers, from `Page.signals`
    encoders: tuple[str, ...] = ()  # Hugging Face names: the small one, then the large
    training: Mapping[str, Any] = field(default_factory=dict)  # how it was trained
    windowing: Windowing = field(default_factory=Windowing)
    screen_size: int | None = None  # pages that the small encoder reads in `rank`; None for all
    site: Mapping[str, Array] = field(default_factory=dict)  # what `search` learnt of one index

    @property
    def kind(self) -> str:
        """One of "lite", "deep", and "features" for a model of LETOR rows."""
        return "features" if "features" in self.classifiers else "deep" if self.encoders else "lite"

    @cached_property
    def columns(self) -> list[str]:
        """The signals that any of its classifiers reads."""
        return list(dict.fromkeys(n for each in self.classifiers.values() for n in each.signals))

    @classmethod
    def load(cls, source: str | os.PathLike[str] = "lite") -> Model:
        """Open "lite", "deep" or a model file."""
        path = get_model_path(source)
        if not path.suffix and not os.path.lexists(path):
            raise ModelError(f"{source}: no such model; give lite, deep or a model file's path")
        file = load_model(path, "ranker")
        with translate_model_errors(path):
            model = _build_model(file)
            if model.encoders and model.matcher is None and _needs_vectors(model):
                model = _attach_base(model, path, file.settings.get("base"))
            _validate_model(model)
        return model

    def save(self, path: str | os.PathLike[str], *, shares_base: bool = False) -> None:
        """With `shares_base`, the vectors and matcher are left to a lite.safetensors beside it."""
        statistics, matcher = self.statistics, None if shares_base else self.matcher
        settings = {
            "classifiers": {
                stage: {"signals": classifier.signals, "hidden": classifier.hidden}
                for stage, classifier in self.classifiers.items()
            },
            "matcher": matcher and {"width": matcher.width},
            "statistics": {"pages": statistics.page_count, "mean_length": statistics.mean_length},
            "language": self.language,
            "extra_signals": self.extra_signals,
            "encoders": self.encoders,
            "training": self.training,
            "windowing": asdict(self.windowing),
            "screen_size": self.screen_size,
        }
        if shares_base:
            settings["base"] = {"file": _BASE_NAME, "matcher": _compute_matcher_checksum(self)}
        groups = {f"classifier.{stage}": each.state() for stage, each in self.classifiers.items()}
        vocabulary = Vocabulary.create_empty() if shares_base else self.vocabulary
        groups["vocabulary"] = vocabulary.to_arrays()
        groups["matcher"] = matcher.state() if matcher else {}
        groups["statistics"] = {"stems": statistics.hashes, "counts": statistics.frequencies}
        groups["site"] = dict(self.site)
        arrays = {
            f"{group}.{name}": array for group in groups for name, array in groups[group].items()
        }
        save_model(Path(path), ModelFile("ranker", settings, arrays))


def get_model_path(source: str | os.PathLike[str]) -> Path:
    """The file of "lite", "deep" or a path."""
    return SHIPPED / f"{source}.safetensors" if source in SHIPPED_NAMES else Path(source)


def get_model_name(source: str | os.PathLike[str]) -> str:
    """One word for a run's tag or a table's row."""
    return "-".join(Path(source).stem.split()) or "model"


def list_weight_files(source: str | os.PathLike[str]) -> list[Path]:
    """The files on which a model's scores depend."""
    return sorted(SHIPPED.glob("*.safetensors")) if source in SHIPPED_NAMES else [Path(source)]


def _build_model(file: ModelFile) -> Model:
    def get_group(prefix: str) -> dict[str, Array]:
        return {
            name.removeprefix(f"{prefix}."): array
            for name, array in file.arrays.items()
            if name.startswith(f"{prefix}.")
        }

    settings = file.settings
    for name, array in file.arrays.items():
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            raise ValueError(f"{name} contains NaN or infinity")
    classifiers = {}
    for stage, shape in settings["classifiers"].items():
        classifiers[stage] = PairClassifier(shape["signals"], shape["hidden"])
        classifiers[stage].load_state(get_group(f"classifier.{stage}"))
    vocabulary = Vocabulary.from_arrays(get_group("vocabulary"))
    matcher = None
    if settings["matcher"]:
        matcher = Matcher(2 * vocabulary.packed.shape[1], settings["matcher"]["width"])
        matcher.load_state(get_group("matcher"))
    arrays, sizes = get_group("statistics"), settings["statistics"]
    statistics = TermStatistics(
        int(sizes["pages"]), float(sizes["mean_length"]), arrays["stems"], arrays["counts"]
    )
    screen_size = settings.get("screen_size")
    return Model(
        classifiers,
        vocabulary,
        matcher,
        statistics,
        resolve_language(settings["language"]),
        tuple(settings["extra_signals"]),
        tuple(settings["encoders"]),
        settings["training"],
        Windowing(**settings.get("windowing", _FORMAT_1_WINDOWING)),
        None if screen_size is None else int(screen_size),
        get_group("site"),
    )


def _attach_base(model: Model, path: Path, base: Mapping[str, Any] | None) -> Model:
    """Add the vectors and matcher that a deep file shares with the lite file of its release."""
    for base_path in path.with_name(_BASE_NAME), *([SHIPPED / _BASE_NAME] if base else []):
        if base_path.is_file():
            lite = _build_model(load_model(base_path, "ranker"))
            if base is None or base["matcher"] == _compute_matcher_checksum(lite):
                return replace(model, vocabulary=lite.vocabulary, matcher=lite.matcher)
    raise ModelError(
        f"{path} shares its word vectors with the {_BASE_NAME} that was saved with it; "
        "put both files in one directory"
    )


def _compute_matcher_checksum(model: Model) -> int:
    state = model.matcher.state() if model.matcher else {}
    return zlib.crc32(b"".join(state[name].tobytes() for name in sorted(state)))


def _needs_vectors(model: Model) -> bool:
    return any(name in SIGNALS and SIGNALS[name].needs_vectors for name in model.columns)


def _validate_model(model: Model) -> None:
    stages, statistics = set(model.classifiers) - {LEXICAL}, model.statistics
    if stages != set(STAGES[model.kind]) or len(model.encoders) not in (0, len(ENCODER_SIGNALS)):
        raise ValueError(f"a {model.kind} model needs the classifiers {STAGES[model.kind]}")
    known = {*SIGNALS, *(EXTRA_PREFIX + name for name in model.extra_signals)}
    known.update(ENCODER_SIGNALS if model.encoders else ())
    if model.kind != "features" and (unknown := set(model.columns) - known):
        raise ValueError(f"this version has no signal {min(unknown)!r}")
    if model.matcher is None and _needs_vectors(model):
        raise ValueError("the classifier reads learned signals, but there is no matcher")
    if statistics.hashes.shape != statistics.frequencies.shape or not statistics.mean_length > 0:
        raise ValueError("statistics must have one count for each stem, and mean_length > 0")
    if model.windowing.count not in range(1, 17):
        raise ValueError(f"windowing.count must be from 1 to 16, got {model.windowing.count}")
