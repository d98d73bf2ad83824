"""Atomic writing: a file appears complete or not at all."""

import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, BinaryIO, Literal

StrPath = str | os.PathLike[str]

# Matches a temporary file's name. Group 1 is `get_hidden_name` of its target.
TEMPORARY_NAME = re.compile(r"(\..*)\.[0-9a-f]{8}\.part", re.DOTALL)

# For each real path that `claims.Outputs` holds in this process: the function that records a
# finished temporary file in the manifest. So `model.save(path)` needs no knowledge of claims.
recorders: dict[Path, Callable[[Path], None]] = {}


@contextmanager
def whole_file(
    path: StrPath, mode: Literal["w", "wb"] = "w", *, durable: bool = True
) -> Iterator[IO[Any]]:
    """Open a file that takes the name `path` only when the block ends without an error.

    Missing directories are created. Text is UTF-8 with untranslated line ends. `durable=False`
    skips fsync, for batches of many small files: those survive a kill, but not a power failure.
    """
    with add_path_to_errors(path):
        if is_stream(path):
            with _open_stream(path, mode) as stream:
                yield stream
            return
        target = Path(os.path.realpath(path))  # write through a symlink, not over it
        with replace_atomically(target, mode, durable, recorders.get(target)) as stream:
            yield stream


@contextmanager
def replace_atomically(
    target: Path, mode: str, durable: bool, record: Callable[[Path], None] | None
) -> Iterator[IO[Any]]:
    """Open a temporary file, pass its path to `record` when complete, and rename it to `target`."""
    target.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = target.with_name(f"{get_hidden_name(target.name)}.{os.urandom(4).hex()}.part")
    try:
        with _open_file(temporary_path, mode) as stream:
            with suppress(OSError):  # no earlier file, or a file system without modes
                temporary_path.chmod(target.stat().st_mode & 0o777)
            yield stream
            if durable:
                stream.flush()
                os.fsync(stream.fileno())
        if record:
            record(temporary_path)
        temporary_path.replace(target)
    except BaseException as error:
        with suppress(OSError):
            temporary_path.unlink()
        if isinstance(error, OSError) and error.filename == str(temporary_path):
            raise OSError(error.errno, error.strerror, os.fspath(target)) from error
        raise


@contextmanager
def add_path_to_errors(path: StrPath) -> Iterator[None]:
    """Give `path` to an OSError that names no file, as that of a full disk does not."""
    try:
        yield
    except OSError as error:
        if error.errno is not None and error.filename is None:
            error.filename = os.fspath(path)
        raise


def is_stream(path: StrPath) -> bool:
    """Whether `path` is "-", a device or a pipe: it can be written to, but not replaced."""
    if os.fspath(path) == "-":
        return True
    if os.path.abspath(path) in ("/dev/stdout", "/dev/stderr"):  # even if redirected to a file
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def open_for_append(path: Path) -> BinaryIO:
    """Open one of our hidden files, unbuffered. A symlink in its position is an OSError."""

    def open_descriptor(name: str, flags: int) -> int:
        return os.open(name, flags | getattr(os, "O_NOFOLLOW", 0), 0o666)

    return open(path, "ab", buffering=0, opener=open_descriptor)


def get_hidden_name(name: str) -> str:
    """The prefix of a file's temporary and lock files, truncated to leave room for a suffix."""
    return "." + os.fsencode(name)[:200].decode(errors="ignore")


@contextmanager
def _open_stream(path: StrPath, mode: str) -> Iterator[IO[Any]]:
    if os.fspath(path) == "-":
        yield sys.stdout.buffer if "b" in mode else sys.stdout
    else:
        with _open_file(Path(path), mode.replace("w", "a")) as stream:
            yield stream


def _open_file(path: Path, mode: str) -> IO[Any]:
    if "b" in mode:
        return path.open(mode)
    # A file name that is not valid Unicode is written as an escape, which JSON reads back.
    return path.open(mode, encoding="utf-8", errors="backslashreplace", newline="")
