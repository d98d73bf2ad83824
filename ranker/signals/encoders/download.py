"""Where a pretrained encoder's files come from, and where its graph is cached."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slidewise.core.errors import ModelError
from slidewise.core.storage.downloads import download_model, get_cache_directory
from slidewise.core.storage.output import whole_file

FILES = ("config.json", "tokenizer.json", "model.safetensors")
ALLOW_OTHER_WEIGHTS = "SLIDEWISE_ALLOW_OTHER_ENCODERS"
_GRAPH_VERSION = 1  # increment it when bert.py builds another graph, to invalidate the cache


class Pin(NamedTuple):
    revision: str
    weights_sha256: str


PINS = {
    "cross-encoder/ms-marco-TinyBERT-L2-v2": Pin(
        "81d1926f67cb8eee2c2be17ca9f793c7c3bd20cc",
        "a0e7364ddf91ff7028f1102e1b91ac7a72e3db4061241bd84efe45c72c9af03a",
    ),
    "cross-encoder/ms-marco-MiniLM-L6-v2": Pin(
        "233902d25c440f23af6f7d6e94d2946bac0bee0a",
        "821d1aa69520101d6e0737f78a042ae25b19e5cb9160701909d10434f4aeb0ae",
    ),
}
"""The classifiers are calibrated to exactly these weights."""


def find_checkpoint(name: str, directory: Path | None = None) -> Path:
    """The directory of the Hugging Face model `name`: in `directory`, or else downloaded once."""
    if directory is None:
        if name not in PINS:
            raise ModelError(
                f"the encoder {name!r} has no pinned revision, so it is not downloaded; "
                "set SLIDEWISE_ENCODERS to a directory that holds a copy"
            )
        remedy = "set SLIDEWISE_ENCODERS to a directory that holds a copy"
        return download_model(name, PINS[name].revision, FILES, remedy)
    expected = directory / name.rpartition("/")[2]
    for checkpoint in (expected, directory / name):
        if all((checkpoint / file).is_file() for file in FILES):
            _verify_weights(checkpoint / "model.safetensors", name)
            return checkpoint
    raise ModelError(f"{expected} must hold {', '.join(FILES)}; copy them there from {name}")


def load_graph(checkpoint: Path, quantise: bool) -> bytes | Path:
    """The checkpoint's ONNX graph: built on first use, and cached if the cache is writable."""
    weights = (checkpoint / "model.safetensors").resolve()
    status = weights.stat()
    identity = (_GRAPH_VERSION, str(weights), status.st_size, status.st_mtime_ns, quantise)
    digest = hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    path = get_cache_directory() / f"{digest}.onnx"
    if os.path.isfile(path):
        return path

    from .bert import build_bert_graph

    graph = build_bert_graph(checkpoint, quantise)
    with suppress(OSError, ValueError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with whole_file(path, "wb") as file:
            file.write(graph)
    return graph


def _verify_weights(path: Path, name: str) -> None:
    if name not in PINS or os.environ.get(ALLOW_OTHER_WEIGHTS) == "1":
        return
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != PINS[name].weights_sha256:
            raise ModelError(
                f"{path} differs from revision {PINS[name].revision[:8]} of {name}, which the "
                f"scores are calibrated to; copy that revision, or set {ALLOW_OTHER_WEIGHTS}=1"
            )
