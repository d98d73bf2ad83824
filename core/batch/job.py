"""What a batch computes, and where it runs."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from ..threads import resolve_thread_count


class Job[Item, Result](Protocol):
    """A small frozen dataclass of all the settings that determine the results.

    It is pickled for a cluster, so its paths are absolute. A resumed run compares its `repr`.
    """

    def start(self) -> Callable[[Item], Result]:
        """Load the model, on one thread, and return the function that processes one item.

        Called once in each process. Several threads may call that function at once, and a cluster
        that loses a worker calls it again for the same item.
        """


@dataclass(frozen=True)
class Execution:
    """How a batch is run. None of this changes its results."""

    threads: int | None = None  # at most, and by default, one for each usable core
    cluster: str | None = None  # the address of a Dask scheduler, used instead of local threads
    resume: bool = False
    # Processes instead of threads, for a job that holds the GIL. They import the main script
    # again, so it needs an `if __name__ == "__main__"` guard.
    processes: bool = False
    overwrite: bool = False  # discard an interrupted run's journal, and replace foreign outputs

    def __post_init__(self) -> None:
        resolve_thread_count(self.threads)  # validates it
