"""The model of a batch: how it is named, sent to workers and run."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from slidewise.core.batch import Execution

from ..ranker import Ranker
from ..scoring.model import SHIPPED_NAMES, Model, list_weight_files


@dataclass(frozen=True)
class ModelReference:
    """A model that each process loads once. Only its name is pickled."""

    name: str  # "lite", "deep" or an absolute path, since a worker has another working directory

    @classmethod
    def from_name(cls, model: str | Path) -> Self:
        return cls(str(model if model in SHIPPED_NAMES else Path(model).absolute()))

    def __reduce__(self) -> tuple[type[Self], tuple[str]]:
        return type(self), (self.name,)

    @cached_property
    def model(self) -> Model:
        return Model.load(self.name)

    def create_ranker(self, shortlist: int | None = None) -> Ranker:
        return Ranker(self.model, threads=1, shortlist=shortlist)

    def list_files(self) -> list[Path]:
        """What must not change before a batch is resumed. An upgrade changes the shipped models."""
        return list_weight_files(self.name)

    def select_execution(self, execution: Execution | None, overwrite: bool) -> Execution:
        """The encoders run well on threads. `lite` holds the GIL, so only processes help it."""
        execution = execution or Execution()
        execution = replace(execution, overwrite=overwrite or execution.overwrite)
        if self.model.encoders:
            return replace(execution, processes=False)
        if execution.threads or execution.processes:
            return execution
        return replace(execution, threads=1)
