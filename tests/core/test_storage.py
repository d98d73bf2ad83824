import errno
import gzip
import io
import json
import os
import pickle
import sys
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays
from safetensors.numpy import save_file

from slidewise.core.errors import InputError, ModelError
from slidewise.core.storage import model_file
from slidewise.core.storage.escaping import (
    escape_for_markup,
    escape_for_spreadsheet,
    escape_for_terminal,
)
from slidewise.core.storage.model_file import (
    ModelFile,
    load_model,
    save_model,
    translate_model_errors,
)
from slidewise.core.storage.output import whole_file
from slidewise.core.storage.reading import MB, open_text, parse_json, read_bytes, read_text

ANY_TEXT = st.text(st.characters(exclude_categories=()))


def test_file_is_written_atomically(tmp_path):
    path = tmp_path / "new" / "out.txt"
    with whole_file(path) as stream:
        stream.write("行人\r\n")
        stream.flush()
        assert not path.exists()
    assert path.read_bytes() == "行人\r\n".encode()
    assert os.listdir(path.parent) == ["out.txt"]


@pytest.mark.parametrize("failure", [KeyboardInterrupt(), OSError(errno.ENOSPC, "No space")])
def test_a_failed_write_keeps_the_earlier_file(tmp_path, failure):
    path = tmp_path / "out.txt"
    path.write_text("earlier")
    with pytest.raises(type(failure)), whole_file(path) as stream:
        stream.write("half")
        raise failure
    assert path.read_text() == "earlier"
    assert os.listdir(tmp_path) == ["out.txt"]


def test_rewriting_keeps_symlinks_and_permissions(tmp_path):
    target, link = tmp_path / ("n" * 255), tmp_path / "link"
    target.touch(0o600)
    link.symlink_to(target)
    with whole_file(link, "wb") as stream:
        stream.write(b"new")
    assert link.is_symlink()
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (b"new", 0o600)


def test_a_pipe_is_written_to_and_not_replaced(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    reader = os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)
    with whole_file(pipe) as stream:
        stream.write("through")
    assert pipe.is_fifo()
    assert os.read(reader, 100) == b"through"
    os.close(reader)


@pytest.mark.parametrize("compress", [bytes, gzip.compress])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_text_reads_the_same_however_it_was_saved(tmp_path, compress, encoding):
    (path := tmp_path / "a").write_bytes(compress("café\u2028x\r\ntwo\rthree".encode(encoding)))
    with open_text(path, MB) as stream:
        assert list(stream) == ["café\u2028x\r\n", "two\r", "three"]


def test_standard_input_is_read_and_left_open(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(b"piped"))))
    assert read_text("-", MB) == "piped"
    assert not sys.stdin.closed


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b" " * (MB + 1), "limit of 1 MB"),
        (gzip.compress(b" " * (MB + 1)), "limit of 1 MB"),
        (gzip.compress(b"[1, 2, 3]")[:-9], "truncated"),
        ('"café au lait"'.encode("cp1252"), "save it as UTF-8"),
        (b"", "not valid JSON"),
        (b"[" * 500_000, "nested too deeply"),
        (None, "no such file"),
    ],
    ids=range(7),
)
def test_bad_input_is_named(tmp_path, content, cause):
    path = tmp_path / "labels.json"
    if content is not None:
        path.write_bytes(content)
    with pytest.raises(InputError, match=rf"labels\.json.*{cause}"):
        parse_json(read_text(path, MB), path.name)


def test_a_gzip_file_past_the_limit_is_refused_before_any_of_it_is_parsed(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"a,b\n" * MB))
    with pytest.raises(InputError, match="limit of 3 MB"):
        open_text(path, 3 * MB).__enter__()
    assert read_bytes(path, 4 * MB) == b"a,b\n" * MB


def test_input_within_the_limits_is_read(tmp_path):
    (path := tmp_path / "a").write_bytes(b"short line\n" * 100_000)
    assert len(read_bytes(path, 1_100_000)) == 1_100_000
    with open_text(path, None, line_limit=100) as stream:
        assert sum(1 for _ in stream) == 100_000
    path.write_bytes(b"x" * 200_000)
    with pytest.raises(InputError, match="line longer"), open_text(path, None, 100_000) as stream:
        stream.readline()


@pytest.mark.parametrize("cell", ["=1+1", "+cmd", "-2+3", "@SUM(A1)", "\t=1", "\rx", "  =1", "＝1"])
def test_a_formula_stays_text(cell):
    assert escape_for_spreadsheet(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["-1.5", "+3e-4", "-0,5", "007", "a=b", "", -2, 0.5, None])
def test_numbers_and_plain_text_stay_exact(cell):
    assert escape_for_spreadsheet(cell) == cell


@given(ANY_TEXT)
def test_any_text_can_be_printed_on_one_line_and_put_in_xml(text):
    escaped = escape_for_terminal(f"\x1b[2J{text}\x9b\u202e")
    assert len(escaped.encode().decode().splitlines()) == 1
    assert not set(escaped) & set("\x1b\x9b\u202e")
    element = ElementTree.Element("name")
    element.text = escape_for_markup(text + "\x00")
    assert ElementTree.fromstring(ElementTree.tostring(element)).text.endswith("\ufffd")


@given(arrays.arrays(st.sampled_from(["f2", "f4", "i1", "u8"]), arrays.array_shapes(min_dims=0)))
def test_a_model_file_keeps_arrays_even_transposed(tmp_path, array):
    save_model(tmp_path / "m", ModelFile("k", {"name": "é", "n": np.int64(3)}, {"w": array.T}))
    loaded = load_model(tmp_path / "m", "k")
    assert loaded.settings == {"name": "é", "n": 3}
    np.testing.assert_array_equal(loaded.arrays["w"], array.T, strict=True)


def test_each_invalid_model_file_has_its_own_error(tmp_path, monkeypatch):
    weights = {"w": np.ones(100, np.float32)}
    save_model(tmp_path / "ranker", ModelFile("ranker", {}, weights))
    (tmp_path / "truncated").write_bytes((tmp_path / "ranker").read_bytes()[:-10])
    (tmp_path / "pickle").write_bytes(pickle.dumps(weights))
    (tmp_path / "empty").touch()
    save_file(weights, tmp_path / "foreign")
    save_file(weights, tmp_path / "newer", {"slidewise": json.dumps({"format": 99})})
    save_file(weights, tmp_path / "invalid", {"slidewise": "[]"})
    causes = {
        "ranker": "is a ranker model",
        "truncated": "truncated",
        "pickle": "never opened",
        "empty": "not a model file",
        "foreign": "another tool",
        "newer": "upgrade",
        "invalid": "corrupt",
        "absent": "no such",
    }
    for name, cause in causes.items():
        with pytest.raises(ModelError, match=f"{name}.*{cause}"):
            load_model(tmp_path / name, "detector")
    monkeypatch.setattr(model_file, "MAX_MODEL_BYTES", 100)
    with pytest.raises(ModelError, match="exceeds the limit"):
        load_model(tmp_path / "ranker", "ranker")


def test_a_missing_setting_is_a_model_error():
    with pytest.raises(ModelError, match="no entry 'layers'"), translate_model_errors("mine"):
        {}["layers"]


@given(st.integers(0, 399))
def test_a_changed_weight_byte_fails_the_checksum(tmp_path, offset):
    save_model(path := tmp_path / "m", ModelFile("k", {}, {"w": np.ones(100, np.float32)}))
    content = bytearray(path.read_bytes())
    content[-1 - offset] ^= 1
    path.write_bytes(content)
    with pytest.raises(ModelError, match="checksum"):
        load_model(path, "k")


def test_a_changed_setting_fails_the_checksum(tmp_path):
    save_model(path := tmp_path / "m", ModelFile("k", {"scale": 1.25}, {}))
    path.write_bytes(path.read_bytes().replace(b"1.25", b"7.25"))
    with pytest.raises(ModelError, match="checksum"):
        load_model(path, "k")
