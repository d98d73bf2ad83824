"""An index's directory: `index.json` names the one immutable generation that is current.

    index.json
    generation-0123456789abcdef/pages.sqlite
    generation-0123456789abcdef/postings/

An update writes a new generation, syncs it, and then replaces `index.json` atomically. Readers
therefore need no lock, and a kill or a full disk leaves the previous generation current.
"""

import json
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, fields
from pathlib import Path

from slidewise.core.errors import InputError
from slidewise.core.storage.locks import lock_output
from slidewise.core.storage.output import TEMPORARY_NAME, StrPath, whole_file

FORMAT_NAME = "slidewise-index"
FORMAT_VERSION = 1
MANIFEST_NAME = "index.json"
PAGES_NAME = "pages.sqlite"
POSTINGS_NAME = "postings"

_LOCK_NAME = ".index.lock"
_GENERATION_NAME = re.compile(r"generation-[0-9a-f]{16}")


@dataclass(frozen=True)
class Manifest:
    generation: str
    page_count: int
    analyser: str  # with `derived_layout`, decides whether the derived data can be used as it is
    derived_layout: int
    reader_version: int  # of the readers that extracted the stored text
    language: str  # as the user forced it, or empty
    base_url: str
    sources: list[str]  # digests, since a path or a URL may be private


def is_index(path: StrPath) -> bool:
    """Whether `path` is a directory that `ranker index` wrote, intact or not."""
    with suppress(OSError), open(Path(path, MANIFEST_NAME), "rb") as file:
        return FORMAT_NAME.encode() in file.read(100) or bool(_list_generations(Path(path)))
    return False


def list_index_files(directory: StrPath) -> list[Path]:
    """Every file of the index, so that no output replaces one."""
    return [path for path in Path(directory).rglob("*") if path.is_file()]


def read_manifest(directory: Path) -> Manifest:
    if not is_index(directory):
        cause = "is not an index" if directory.exists() else "does not exist"
        raise InputError(f"{directory} {cause}; build one with `ranker index SOURCE --output DIR`")
    try:
        values = json.loads((directory / MANIFEST_NAME).read_bytes())
        version = values["version"]
        if version <= FORMAT_VERSION:
            manifest = Manifest(*(values[field.name] for field in fields(Manifest)))
            if not _GENERATION_NAME.fullmatch(manifest.generation):
                raise ValueError(f"invalid generation {manifest.generation!r}")
            return manifest
    except (KeyError, TypeError, ValueError) as error:
        raise create_corruption_error(directory, error) from None
    raise InputError(
        f"{directory} has index format {version}, expected at most {FORMAT_VERSION}; "
        "upgrade Slidewise"
    )


def create_corruption_error(directory: Path, cause: Exception) -> InputError:
    return InputError(
        f"the index {directory} is corrupt or incomplete ({cause}); "
        "copy it again, or rebuild it with `ranker index --overwrite`"
    )


def has_foreign_files(directory: Path) -> bool:
    """Whether a directory without a manifest holds more than what a killed first run leaves."""
    return not all(
        name.startswith(".") or _GENERATION_NAME.fullmatch(name) for name in os.listdir(directory)
    )


@contextmanager
def lock_index(directory: Path) -> Iterator[None]:
    """Refuse a second writer."""
    with lock_output(directory, directory / _LOCK_NAME):
        yield


@contextmanager
def create_generation(directory: Path, source: Path | None) -> Iterator[Path]:
    """A new generation, with a copy of the generation `source`. Hold the lock meanwhile.

    On exit, whichever generation `index.json` does not name is deleted.
    """
    _remove_stale_files(directory)
    generation = directory / f"generation-{os.urandom(8).hex()}"
    try:
        generation.mkdir()
        if source:
            shutil.copyfile(source / PAGES_NAME, generation / PAGES_NAME)
        yield generation
    finally:
        _remove_stale_files(directory)
        if _get_current_generation(directory) != generation.name:
            shutil.rmtree(generation, ignore_errors=True)


def publish_generation(directory: Path, manifest: Manifest) -> None:
    """Make `manifest.generation` current. The postings' engine has synced its own files."""
    generation = directory / manifest.generation
    _sync_path(generation / PAGES_NAME)
    _sync_path(generation)
    with whole_file(directory / MANIFEST_NAME) as file:
        header = {"format": FORMAT_NAME, "version": FORMAT_VERSION}
        file.write(json.dumps(header | asdict(manifest), indent=2) + "\n")
    _sync_path(directory)  # before the previous generation is deleted


def _sync_path(path: Path) -> None:
    if path.is_dir() and os.name == "nt":  # Windows cannot open a directory
        return
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _list_generations(directory: Path) -> list[Path]:
    return [path for path in directory.iterdir() if _GENERATION_NAME.fullmatch(path.name)]


def _get_current_generation(directory: Path) -> str | None:
    """The current generation's name: empty before the first run ends, None if it is unknown."""
    try:
        return read_manifest(directory).generation
    except InputError:
        return None if is_index(directory) else ""


def _remove_stale_files(directory: Path) -> None:
    current = _get_current_generation(directory)
    for path in _list_generations(directory):
        if current is not None and path.name != current:
            shutil.rmtree(path, ignore_errors=True)  # on Windows, a reader may still hold it
    for path in directory.glob(f".{MANIFEST_NAME}.*"):
        if TEMPORARY_NAME.fullmatch(path.name):
            path.unlink()
