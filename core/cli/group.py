"""A program of subcommands that starts quickly and reports each failure in one line."""

import errno
import gc
import io
import os
import sys
import warnings
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from importlib import import_module
from typing import Any, NoReturn

import click

from ..errors import SlidewiseError
from ..threads import count_usable_cores, read_cpu_quota
from .console import print_status

FAILED, MISUSED, INTERRUPTED, PIPE_CLOSED = 1, 2, 130, 141  # exit codes

_GC_THRESHOLD = 100_000  # allocations between collections


def format_examples(*lines: str) -> str:
    """The `epilog` of a command: lines that --help shows unwrapped."""
    return "\b\nExamples:\n" + "\n".join(f"  {line}" for line in lines)


class Program(click.Group):
    """Subcommand NAME is `command` in the module `package.NAME`, imported on first use."""

    def __init__(self, name: str, package: str, commands: Sequence[str], **options: Any) -> None:
        settings = {"help_option_names": ["-h", "--help"], "max_content_width": 100}
        super().__init__(name, context_settings=settings, **options)
        self._package, self._names = package, list(commands)
        click.version_option(package_name="slidewise", message="slidewise %(version)s")(self)

    def __call__(self, *args: Any, **options: Any) -> Any:
        """Run as the whole process, with process-wide settings that the library must not make."""
        _reopen_closed_streams()
        if read_cpu_quota():  # BLAS follows the CPU affinity, but not a container's quota
            os.environ.setdefault("OMP_NUM_THREADS", str(count_usable_cores()))
        # After glibc frees a block this large, it keeps smaller ones for reuse. Otherwise each
        # image's buffers are returned to the system, and page-faulted in again.
        bytes(30 << 20)
        gc.set_threshold(_GC_THRESHOLD)  # imports allocate many objects, and no garbage
        try:
            return super().__call__(*args, **options)
        finally:
            gc.freeze()  # skips the collection at exit

    def list_commands(self, ctx: click.Context) -> list[str]:
        return self._names

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self._names:
            return None
        command: click.Command = import_module(f"{self._package}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, arguments = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeated_options(click.Context(command, ctx, name), arguments)
        return name, command, arguments

    def invoke(self, ctx: click.Context) -> Any:
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        try:
            try:
                # Libraries' warnings are for programmers, who can enable them with PYTHONWARNINGS.
                with warnings.catch_warnings(action=None if sys.warnoptions else "ignore"):
                    return super().invoke(ctx)
            finally:
                sys.stdout.flush()  # so that a write error is raised here, and not at exit
        except BrokenPipeError:
            _discard_output()
            ctx.exit(PIPE_CLOSED)
        except click.UsageError as error:
            command = (error.ctx or ctx).command_path
            message = f"{error.format_message().rstrip('.')}; see `{command} --help`"
            _exit_with_error(error, message, MISUSED)
        except SlidewiseError as error:
            _exit_with_error(error, str(error), FAILED)
        except OSError as error:
            _discard_output()
            _exit_with_error(error, _describe_os_error(error), FAILED)
        except MemoryError as error:
            _exit_with_error(error, "out of memory; use a smaller input or fewer threads", FAILED)
        except KeyboardInterrupt as error:
            _exit_with_error(error, "interrupted", INTERRUPTED)


def _refuse_repeated_options(ctx: click.Context, arguments: list[str]) -> None:
    """click would keep only the last value of an option that is not declared `multiple`."""
    _, _, parameters = ctx.command.make_parser(ctx).parse_args(list(arguments))
    for option, count in Counter(parameters).items():
        if (
            count > 1
            and isinstance(option, click.Option)
            and not (option.multiple or option.is_flag)
        ):
            name = max(option.opts, key=len)
            raise click.UsageError(f"{name} takes one value, but was given {count} times", ctx)


def _reopen_closed_streams() -> None:
    """Fill closed descriptors 0 to 2, which the next opened files would otherwise receive.

    Standard output is opened read-only, so that writing results to it fails with EBADF.
    """
    for name, flags, mode in (
        ("stdin", os.O_RDONLY, "r"),
        ("stdout", os.O_RDONLY, "w"),
        ("stderr", os.O_WRONLY, "w"),
    ):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, flags), mode, closefd=False))


def _describe_os_error(error: OSError) -> str:
    if error.errno == errno.EBADF and error.filename in (None, "-"):
        return "standard output is closed; redirect it to a file"
    prefix = f"{error.filename}: " if error.filename else ""
    return f"{prefix}{error.strerror or error}"


def _exit_with_error(error: BaseException, message: str, code: int) -> NoReturn:
    sentences = [message.replace("\n\t", " "), *getattr(error, "__notes__", ())]
    with suppress(OSError):
        print_status("Error: " + ". ".join(sentences))
    raise click.exceptions.Exit(code)


def _discard_output() -> None:
    """Drop output that cannot be written, or Python would retry at exit and print a traceback."""
    try:
        sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
