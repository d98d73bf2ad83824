"""Where text results go, and the format that an output's name selects."""

import gzip
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import IO

from ..errors import InputError
from .output import StrPath, is_stream, whole_file

# Suffixes that promise a particular format. Any other, such as .txt or .out, promises none.
_FORMAT_SUFFIXES = frozenset(
    ".csv .tsv .json .jsonl .ndjson .xml .yaml .yml .html .htm .md .pdf .doc .docx .xls .xlsx .ods "
    ".parquet .feather .arrow .db .sqlite .npy .npz .pkl .pickle .h5 .hdf5 .mat "
    ".onnx .safetensors .tflite .pt .pth .pb .engine .mlmodel .mlpackage .gguf "
    ".zip .tar .tgz .gz .bz2 .xz .zst .7z "
    ".jpg .jpeg .png .gif .bmp .tif .tiff .webp .heic .heif .avif .svg "
    ".mp4 .m4v .mov .avi .mkv .webm .ts".split()
)


def select_format(
    path: StrPath | None,
    suffixes_by_format: Mapping[str, Sequence[str]],
    requested: str | None = None,
    *,
    allow_gzip: bool = True,
) -> str:
    """The format to write to `path`: `requested`, or the first that lists the path's suffix.

    The first format is the default. A name that promises any other format is refused. Pass
    `allow_gzip=False` unless the file is written through `open_destination`.
    """
    candidates = [requested] if requested else list(suffixes_by_format)
    if path is None or is_stream(path):
        return candidates[0]
    name = Path(path).name.lower()
    suffix = Path(name.removesuffix(".gz") if allow_gzip else name).suffix
    for candidate in candidates:
        if suffix in suffixes_by_format[candidate]:
            return candidate
    if suffix not in _FORMAT_SUFFIXES:
        return candidates[0]
    valid = dict.fromkeys(suffix for each in candidates for suffix in suffixes_by_format[each])
    subject = f"{requested} output" if requested else "this output"
    raise InputError(
        f"{path}: {subject} cannot be written as {suffix}; "
        f"end the name with {' or '.join(valid) or '.txt'}"
    )


@contextmanager
def open_destination(output: StrPath | IO[str] | None) -> Iterator[IO[str]]:
    """A text stream: `output` itself, standard output for None or "-", or else an atomic file.

    The file is compressed if its name ends in .gz.
    """
    if output is None:
        output = "-"
    if not isinstance(output, str | os.PathLike):
        yield output
    elif Path(output).suffix.lower() != ".gz":
        with whole_file(output) as stream:
            yield stream
    else:
        with (
            whole_file(output, "wb") as file,
            gzip.GzipFile("", "wb", 6, file, mtime=0) as compressed,
            io.TextIOWrapper(compressed, "utf-8", "backslashreplace", newline="") as stream,
        ):
            yield stream
