"""A lock between processes that a kill releases and that leaves no file behind."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from ..errors import InputError
from .output import open_for_append


@contextmanager
def lock_output(output: Path, lock_path: Path) -> Iterator[None]:
    """Hold `lock_path` for the block, or raise InputError naming `output` if it is held.

    The lock file's modification time is the start of the block.
    """
    file = _try_lock(lock_path)
    if file is None:
        raise InputError(
            f"another run is writing {output}; wait for it to finish, or choose another output"
        )
    try:
        with suppress(PermissionError):  # another user's killed run left it
            os.utime(lock_path)
        yield
    finally:
        if sys.platform == "win32":  # an open file cannot be deleted there
            file.close()
        with suppress(OSError):
            lock_path.unlink()
        file.close()


# Not the filelock package: importing it would add a tenth to a command's start-up time.
if sys.platform == "win32":

    def _try_lock(path: Path) -> BinaryIO | None:
        try:
            path.unlink(missing_ok=True)  # fails while another process has it open
            return path.open("xb")
        except PermissionError, FileExistsError:
            return None

else:
    import fcntl

    def _try_lock(path: Path) -> BinaryIO | None:
        while True:
            file = open_for_append(path)
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                file.close()
                return None
            except OSError:  # a file system without locks
                return file
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(file.fileno()), path.stat()):
                    return file
            file.close()  # its previous holder unlinked it between `open` and `flock`
