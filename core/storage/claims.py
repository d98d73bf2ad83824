"""The output rule: replace only files that Slidewise wrote and nobody has modified since.

    with Outputs(overwrite, inputs=[model, *photos]) as outputs:
        outputs.claim_file(report_path)
        crops = outputs.claim_directory(crops_path, r"(.+)\\.person-\\d+\\.jpg", stems)
        write_report(report_path)  # through `whole_file`, which records claimed files
        with crops.open("door.person-1.jpg", "wb") as file: ...

Claim every output before writing the first. A claim checks the existing files and locks the
output against a second run until the block ends.
"""

import os
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import IO, Any, Literal, Self

from ..errors import InputError
from .directories import walk_directories
from .locks import lock_output
from .manifest import MANIFEST_NAME, Manifest, Record, hash_file, hash_text
from .output import (
    TEMPORARY_NAME,
    StrPath,
    add_path_to_errors,
    get_hidden_name,
    is_stream,
    recorders,
    replace_atomically,
)

_COMPACTION_RECORD_COUNT = 16  # records of one file that trigger a rewrite of the manifest
_DIRECTORY_LOCK_NAME = f"{MANIFEST_NAME}.lock"


@dataclass(frozen=True)
class OutputDirectory:
    """A claimed directory. It can be pickled, so any worker may write to it."""

    path: Path  # absolute

    @contextmanager
    def open(
        self, name: str, mode: Literal["w", "wb"] = "w", *, source: str = ""
    ) -> Iterator[IO[Any]]:
        """Atomically write and record `name`, a relative path with "/" as its separator.

        A symlink at `name` is replaced, never followed. For `source`, see `claim_directory`.
        """
        lock_path = self.path / _DIRECTORY_LOCK_NAME
        record = partial(_record_replacement, self.path / name, self.path, lock_path, source=source)
        with (
            add_path_to_errors(self.path / name),
            replace_atomically(self.path / name, mode, False, record) as stream,
        ):
            yield stream


@dataclass
class _DirectoryClaim:
    records: dict[str, list[Record]]  # as they were before this run
    unmodified: dict[str, str] = field(default_factory=dict)  # claimed name -> digest
    reused: set[str] = field(default_factory=set)


class Outputs:
    """The outputs of one run. `inputs` are never replaced, even with `overwrite`."""

    def __init__(self, overwrite: bool = False, inputs: Iterable[StrPath | None] = ()) -> None:
        self._overwrite = overwrite
        self._inputs = inputs
        self._files: set[Path] = set()
        self._directories: dict[Path, _DirectoryClaim] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *details: object) -> None:
        with self._cleanup:
            if error_type is None:
                for directory, claim in self._directories.items():
                    _remove_stale_files(directory, claim)

    def claim_file(self, path: StrPath | None) -> None:
        """Check and lock a file that `whole_file` will write. None, "-" and devices are ignored."""
        if path is None or is_stream(path):
            return
        target = Path(os.path.realpath(path))
        if target.is_dir():
            raise InputError(f"{path} is a directory; give the name of a file to write")
        if target in self._files:
            raise InputError(f"{path} is named for two outputs; give each its own name")
        self._files.add(target)
        self._create_directory(target.parent, path)
        hidden_name = get_hidden_name(target.name)
        lock_path = target.with_name(f"{hidden_name}.lock")
        self._cleanup.enter_context(lock_output(Path(path), lock_path))
        manifest = Manifest(target.parent)
        history = manifest.read_records(target.name).get(target.name, [])
        if target.exists():
            self._refuse_input(path)
            if target.stat().st_size:  # an empty file, as mktemp creates, has nothing to lose
                self._verify_file(os.fspath(path), history)
        if len(history) > _COMPACTION_RECORD_COUNT:
            self._cleanup.callback(manifest.compact, {target.name})
        for name in os.listdir(target.parent):  # temporary files that a killed run left
            if name.startswith(hidden_name) and _get_temporary_prefix(name) == hidden_name:
                target.with_name(name).unlink(missing_ok=True)
        recorders[target] = partial(_record_replacement, target, target.parent, lock_path)
        self._cleanup.callback(recorders.pop, target, None)

    def claim_directory(
        self, path: StrPath, pattern: str, stems: Mapping[str, str] | Iterable[str] | None = None
    ) -> OutputDirectory:
        """Check and lock the files below `path` that this run may write.

        Those are the relative names that fully match the regular expression `pattern` and, if
        `stems` is given, whose group 1 is in `stems`. Any of them that an earlier run wrote and
        this one does not is removed when the block ends without an error. All other files are
        ignored. One directory may be claimed with several patterns.

        `stems` may map each stem to the `source` that `OutputDirectory.open` will be given: a
        string that identifies the input. A file written from another source is then refused.
        """
        directory = Path(os.path.realpath(path))
        if directory not in self._directories:
            self._create_directory(directory, path)
            self._cleanup.enter_context(lock_output(Path(path), directory / _DIRECTORY_LOCK_NAME))
            self._directories[directory] = _DirectoryClaim(Manifest(directory).read_records())
        claim = self._directories[directory]
        get_source = _create_source_lookup(directory, pattern, stems)
        for name in _list_relative_names(directory):
            file_path = os.path.join(path, name)
            parent, separator, base_name = name.rpartition("/")
            if prefix := _get_temporary_prefix(base_name):
                if get_source(parent + separator + prefix[1:]) is not None:
                    os.unlink(file_path)
            elif (
                not base_name.startswith(MANIFEST_NAME) and (source := get_source(name)) is not None
            ):
                self._refuse_input(file_path)
                if os.path.islink(file_path):
                    self._refuse_output(f"{file_path} is a symlink that Slidewise did not create")
                elif record := self._verify_file(file_path, claim.records.get(name, [])):
                    if source and record.source_digest not in ("", hash_text(source)):
                        self._refuse_output(
                            f"{file_path} was written from another input of that name"
                        )
                    claim.unmodified[name] = record.digest
        return OutputDirectory(directory)

    def reuse_file(self, directory: OutputDirectory, name: str) -> bool:
        """For a resumed run: whether `name` is as it was written. If so, it is not stale."""
        claim = self._directories[directory.path]
        if name in claim.unmodified:
            claim.reused.add(name)
        return name in claim.unmodified

    def _verify_file(self, path: str, history: list[Record]) -> Record | None:
        """The record that matches the file's content. Without one, `overwrite` is required."""
        digest = hash_file(path) if history else None
        for record in reversed(history):
            if record.digest == digest:
                return record
        cause = (
            "was modified after Slidewise wrote it" if history else "was not written by Slidewise"
        )
        self._refuse_output(f"{path} exists and {cause}")
        return None

    def _refuse_output(self, cause: str) -> None:
        if not self._overwrite:
            raise InputError(f"{cause}; choose another output, or pass --overwrite to replace it")

    def _refuse_input(self, path: StrPath) -> None:
        if _get_file_id(path) in self._input_ids:
            raise InputError(f"{path} is also an input; choose another output")

    @cached_property
    def _input_ids(self) -> set[tuple[int, int] | None]:
        return {_get_file_id(path) for path in self._inputs if path is not None} - {None}

    def _create_directory(self, directory: Path, output: StrPath) -> None:
        """Create `directory` and its parents, and remove them at the end if they are empty."""
        ancestors = [directory, *directory.parents]
        missing_count = next(index for index, path in enumerate(ancestors) if path.exists())
        existing = ancestors[missing_count]
        if not existing.is_dir() or not os.access(existing, os.W_OK):
            raise InputError(f"cannot write {output}: {existing} is not a writable directory")
        for missing in reversed(ancestors[:missing_count]):
            missing.mkdir(exist_ok=True)
            self._cleanup.callback(_remove_if_empty, missing)


def list_recorded_files(directory: StrPath) -> set[str]:
    """The relative names that the manifest in `directory` records, modified since or not."""
    return set(Manifest(Path(directory)).read_records())


def _record_replacement(
    target: Path, directory: Path, lock_path: Path, content_path: Path, source: str = ""
) -> None:
    """Record the new content of `target`, unless somebody has written to it since the claim."""
    manifest, name = Manifest(directory), target.relative_to(directory).as_posix()
    with suppress(FileNotFoundError):
        if target.stat().st_ctime_ns > lock_path.stat().st_mtime_ns:
            digests = {record.digest for record in manifest.read_records(name).get(name, [])}
            if hash_file(target) not in digests and target.stat().st_size:
                raise InputError(
                    f"{target} was modified during the run, and was not replaced; "
                    "move it away, and repeat the run"
                )
    manifest.append_record(name, content_path, source)


def _create_source_lookup(
    directory: Path, pattern: str, stems: Mapping[str, str] | Iterable[str] | None
) -> Callable[[str], str | None]:
    """A function from a relative name to its source; None for a name that is not claimed."""
    ignores_case = (directory / _DIRECTORY_LOCK_NAME.upper()).exists()

    def normalise_name(name: str) -> str:
        return unicodedata.normalize("NFC", name).casefold() if ignores_case else name

    expression = re.compile(pattern, re.DOTALL | (re.IGNORECASE if ignores_case else 0))
    pairs = stems if isinstance(stems, Mapping) else dict.fromkeys(stems or (), "")
    sources = {normalise_name(stem): source for stem, source in pairs.items()}

    def get_source(name: str) -> str | None:
        if not (match := expression.fullmatch(name)):
            return None
        return "" if stems is None else sources.get(normalise_name(match[1]))

    return get_source


def _list_relative_names(directory: Path) -> Iterator[str]:
    for parent, names in walk_directories(directory, include_hidden=True):
        relative = Path(parent).relative_to(directory).as_posix()
        prefix = "" if relative == "." else f"{relative}/"
        yield from (prefix + name for name in names)


def _remove_stale_files(directory: Path, claim: _DirectoryClaim) -> None:
    manifest = Manifest(directory)
    written_names = claim.reused | {
        name
        for name, history in manifest.read_records().items()
        if history != claim.records.get(name)
    }
    for name in claim.unmodified.keys() - written_names:
        path = directory / name
        with suppress(FileNotFoundError):
            if hash_file(path) == claim.unmodified[name]:  # it may have been edited meanwhile
                path.unlink()
                for parent in Path(name).parents[:-1]:
                    _remove_if_empty(directory / parent)
    manifest.compact(written_names)


def _get_temporary_prefix(name: str) -> str | None:
    match = TEMPORARY_NAME.fullmatch(name)
    return match[1] if match else None


def _get_file_id(path: StrPath) -> tuple[int, int] | None:
    try:
        status = os.stat(path)
    except OSError, ValueError:
        return None
    return status.st_dev, status.st_ino


def _remove_if_empty(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()
