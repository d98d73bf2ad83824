"""Options that several commands share."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

MAX_THREADS = 1024

PATH = click.Path(path_type=Path, readable=False)  # the readers check, and name the remedy

threads_option = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREADS),
    metavar="N",
    help="Threads to use, at most one for each usable core.  [default: all]",
)

overwrite_option = click.option(
    "--overwrite",
    is_flag=True,
    help="Also replace outputs that Slidewise did not write, or that were modified since.",
)


def add_batch_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add --threads, --cluster and --resume, which reach the command as `execution`.

    The command's own `overwrite_option` is copied to `execution.overwrite`.
    """
    from ..batch.job import Execution  # commands without batches start 5 MB smaller without it

    @threads_option
    @click.option(
        "--cluster", metavar="ADDRESS", help="Run on the workers of this Dask scheduler instead."
    )
    @click.option("--resume", is_flag=True, help="Complete an interrupted run to this --output.")
    @wraps(command)
    def run_command(threads: int | None, cluster: str | None, resume: bool, **others: Any) -> None:
        overwrite = others.get("overwrite", False)
        command(execution=Execution(threads, cluster, resume, overwrite=overwrite), **others)

    return run_command
