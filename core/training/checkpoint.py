"""Saving a run so that it can resume exactly."""

import hashlib
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from ..arrays import Array
from ..errors import TrainingError
from ..storage.model_file import ModelFile, load_model, save_model, translate_model_errors
from .settings import Settings
from .state import Run, TrainingState

_KIND = "checkpoint"


def compute_fingerprint(*parts: Array | str) -> str:
    """A short digest of arrays and strings, to detect whether a run's inputs have changed."""
    digest = hashlib.sha256()
    for part in parts:
        array = np.array(part.encode(errors="replace")) if isinstance(part, str) else part
        digest.update(f"{array.dtype}{array.shape}".encode())
        digest.update(np.ascontiguousarray(array).data)
    return digest.hexdigest()[:16]


def read_data_fingerprint(path: Path) -> str | None:
    """The `data` string of the run that saved a checkpoint; None if there is no such file."""
    if not path.exists():
        return None
    with translate_model_errors(path):
        return str(load_model(path, _KIND).settings["origin"]["data"])


class Checkpoint:
    """The checkpoint file of one run. Create it before the first step."""

    def __init__(self, path: Path, run: Run, data: str) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.path, self._run = path, run
        start = [part for item in sorted(run.model.state().items()) for part in item]
        self._origin = {"starting model": compute_fingerprint(*start), "data": data}

    def save(self) -> None:
        """Replace the file, atomically."""
        run = self._run
        run.check_finite_weights()
        seeds = run.rng.bit_generator.seed_seq
        assert isinstance(seeds, np.random.SeedSequence)
        record = {
            "origin": self._origin,
            "settings": asdict(run.settings),
            "ledger": asdict(run.state),
            "random": {"state": run.rng.bit_generator.state, "spawned": seeds.n_children_spawned},
        }
        arrays = self._collect_arrays()
        save_model(self.path, ModelFile(_KIND, record, arrays))

    def load(self) -> None:
        """Restore the run's state. A file of another run raises a TrainingError."""
        run, file = self._run, load_model(self.path, _KIND)
        with translate_model_errors(self.path):
            saved = Settings(**file.settings["settings"])
            state, random = TrainingState(**file.settings["ledger"]), file.settings["random"]
            if (steps := run.settings.steps) and steps > state.steps:  # extend the run
                saved = replace(saved, steps=steps, minutes=run.settings.minutes)
                state.steps, state.stale = steps, 0
            self._check_settings(asdict(saved), asdict(run.settings))
            for name, value in self._origin.items():
                if file.settings["origin"][name] != value:
                    raise self._create_error(f"the {name} has changed")
            seeds = np.random.SeedSequence(run.settings.seed, n_children_spawned=random["spawned"])
            run.rng = np.random.default_rng(seeds)
            run.rng.bit_generator.state = random["state"]
            for name, array in self._collect_arrays().items():
                array[...] = file.arrays[name].reshape(array.shape)
        run.state, run.optimiser.steps = state, state.step

    def _collect_arrays(self) -> dict[str, Array]:
        run = self._run
        groups = {
            "model": run.model.state(),
            "best": run.best,
            "average": run.average,
            "optimiser": {"memory": run.optimiser.slots},
        }
        return {
            f"{group}/{name}": array
            for group, arrays in groups.items()
            for name, array in arrays.items()
        }

    def _check_settings(self, saved: dict[str, object], current: dict[str, object]) -> None:
        for name, value in current.items():
            if saved[name] != value:
                raise self._create_error(f"it was saved with {name}={saved[name]}, not {value}")

    def _create_error(self, reason: str) -> TrainingError:
        return TrainingError(
            f"cannot resume from {self.path}: {reason}; "
            "repeat the first run's options, or delete the checkpoint to start again"
        )
