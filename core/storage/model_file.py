"""The one model file: safetensors arrays, with every setting in one JSON key. No pickle."""

import json
import os
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from ..arrays import Array
from ..errors import ModelError
from .output import StrPath, whole_file

FORMAT = 2  # increment it only for a change that the previous release would misread
MAX_MODEL_BYTES = 2**30

_KEY = "slidewise"


@dataclass(frozen=True)
class ModelFile:
    kind: str  # "detector", "ranker", "classifier"...
    settings: dict[str, Any]  # JSON values
    arrays: dict[str, Array]


def save_model(path: StrPath, file: ModelFile) -> None:
    """Write `file` atomically, with a checksum. Equal models give equal bytes."""
    # safetensors copies raw memory, which would reorder a transposed array.
    arrays = {name: np.asarray(array, order="C") for name, array in file.arrays.items()}
    settings = json.loads(json.dumps(file.settings, default=lambda value: value.tolist()))
    checksum = _compute_checksum(settings, arrays)
    header = {"format": FORMAT, "kind": file.kind, "settings": settings, "checksum": checksum}
    content = save(arrays, {_KEY: json.dumps(header)})
    if len(content) > MAX_MODEL_BYTES:
        raise ModelError(f"{path} would exceed the limit of 1 GB for a model; train a smaller one")
    with whole_file(path, "wb") as stream:
        stream.write(content)


def load_model(path: StrPath, kind: str) -> ModelFile:
    """Read a model of the given kind, or raise a ModelError that says what `path` is instead."""
    if not os.path.isfile(path):
        raise ModelError(f"{path}: no such model file; check the path")
    if os.path.getsize(path) > MAX_MODEL_BYTES:
        raise ModelError(f"{path} exceeds the limit of 1 GB for a model file")
    with open(path, "rb") as stream:
        start = stream.read(9)
    if start[8:] != b"{":
        pickled = start.startswith((b"\x80", b"PK\x03\x04"))
        description = (
            "a pickle or an archive, which is never opened" if pickled else "not a model file"
        )
        raise ModelError(f"{path} is {description}; give a .safetensors file that Slidewise saved")
    try:
        with translate_model_errors(path), safe_open(os.fspath(path), "numpy") as file:
            header = _parse_header(path, file.metadata() or {}, kind)
            names = file.keys()
            arrays = {name: file.get_tensor(name) for name in names}
            settings, actual = (
                dict(header["settings"]),
                _compute_checksum(header["settings"], arrays),
            )
    except SafetensorError as error:
        raise ModelError(f"{path} is truncated or corrupt; copy or train it again") from error
    if header.get("checksum", actual) != actual:  # format 1 may have none
        raise ModelError(f"{path} is corrupt (its checksum does not match); copy or train it again")
    return ModelFile(kind, settings, arrays)


@contextmanager
def translate_model_errors(path: StrPath) -> Iterator[None]:
    """Wrap the building of a model from its file: a missing or invalid entry is a ModelError."""
    try:
        yield
    except ModelError:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        MemoryError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        cause = f"no entry {error}" if isinstance(error, KeyError) else str(error)[:200]
        raise ModelError(f"{path} is corrupt ({cause}); copy or train it again") from error


def _compute_checksum(settings: dict[str, Any], arrays: dict[str, Array]) -> str:
    """The CRC-32 of the settings' JSON, then of each array's name, type, shape and bytes."""
    checksum = zlib.crc32(json.dumps(settings).encode())
    for name in sorted(arrays):
        array = arrays[name].astype(arrays[name].dtype.newbyteorder("<"), copy=False)
        checksum = zlib.crc32(json.dumps([name, array.dtype.name, array.shape]).encode(), checksum)
        checksum = zlib.crc32(array.reshape(-1).data, checksum)
    return f"crc32:{checksum:08x}"


def _parse_header(path: StrPath, metadata: dict[str, str], kind: str) -> dict[str, Any]:
    if _KEY not in metadata:
        raise ModelError(f"{path} holds another tool's weights; give a model that Slidewise saved")
    header = json.loads(metadata[_KEY])
    if header["format"] > FORMAT:
        raise ModelError(
            f"{path} has the newer model format {header['format']}; upgrade Slidewise to open it"
        )
    if header["kind"] != kind:
        raise ModelError(f"{path} is a {header['kind']} model, where a {kind} model is needed")
    return dict(header)
