"""The one directory walker: natural order, symlinks followed, hidden files skipped."""

import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path

# Metadata that archivers and network drives leave beside files, often with the same suffix.
_HIDDEN_PREFIXES = (".", "__MACOSX", "@eaDir", "$RECYCLE.BIN")
_DIGITS = re.compile(r"[0-9]+")


def get_natural_sort_key(name: str) -> str:
    """A sort key that puts frame2 before frame10."""
    return _DIGITS.sub(lambda digits: digits[0].zfill(20), name.casefold()) + "\0" + name


def walk_files(
    directory: str | Path, on_error: Callable[[OSError], None] | None = None
) -> Iterator[Path]:
    """Every file below `directory` that is not hidden, in natural order.

    A directory that cannot be listed is skipped, and reported to `on_error`.
    """
    for parent, names in walk_directories(directory, on_error):
        yield from (Path(parent, name) for name in sorted(names, key=get_natural_sort_key))


def walk_directories(
    directory: str | Path,
    on_error: Callable[[OSError], None] | None = None,
    *,
    include_hidden: bool = False,
) -> Iterator[tuple[str, list[str]]]:
    """Each directory with its unsorted file names. A symlink to an ancestor is not followed."""
    skipped = () if include_hidden else _HIDDEN_PREFIXES
    ancestors_by_path = {os.fspath(directory): frozenset([os.path.realpath(directory)])}
    for parent, children, names in os.walk(directory, onerror=on_error, followlinks=True):
        ancestors = ancestors_by_path.pop(parent)
        targets = {
            name: os.path.realpath(os.path.join(parent, name))
            for name in sorted(children, key=get_natural_sort_key)
            if not name.startswith(skipped)
        }
        children[:] = [name for name, target in targets.items() if target not in ancestors]
        for name in children:
            ancestors_by_path[os.path.join(parent, name)] = ancestors | {targets[name]}
        yield parent, [name for name in names if not name.startswith(skipped)]
