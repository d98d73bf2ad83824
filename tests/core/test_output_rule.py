"""The output rule: replace only files that Slidewise wrote and nobody has modified since."""

import gzip
import os
import pickle
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from slidewise.core.errors import InputError
from slidewise.core.storage.claims import Outputs, list_recorded_files
from slidewise.core.storage.destination import open_destination, select_format
from slidewise.core.storage.manifest import MANIFEST_NAME
from slidewise.core.storage.output import whole_file

CROPS = r"(.+)\.\d+\.txt"


def write_file(path, text, overwrite=False, inputs=()):
    with Outputs(overwrite, inputs) as outputs:
        outputs.claim_file(path)
        with whole_file(path) as stream:
            stream.write(text)


def write_crops(path, counts, overwrite=False, source=""):
    with Outputs(overwrite) as outputs:
        directory = outputs.claim_directory(path, CROPS, dict.fromkeys(counts, source))
        directory = pickle.loads(pickle.dumps(directory))
        for stem, count in counts.items():
            for index in range(count):
                with directory.open(f"{stem}.{index}.txt", source=source) as stream:
                    stream.write(f"{stem} {index} of {count}")


def read_tree(directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return {path.relative_to(directory).as_posix(): path.read_text() for path in files}


def read_outputs(directory):
    return {name: text for name, text in read_tree(directory).items() if name != MANIFEST_NAME}


def test_a_file_that_is_edited_during_the_run_is_kept(tmp_path):
    write_file(tmp_path / "a.txt", "first")
    write_crops(tmp_path, {"b": 1})
    with Outputs() as outputs:
        outputs.claim_file(tmp_path / "a.txt")
        directory = outputs.claim_directory(tmp_path, CROPS, ["b"])
        for lock in tmp_path.glob(".*.lock"):  # the run began a while ago
            os.utime(lock, (0, 0))
        for name, opened in (
            ("a.txt", whole_file(tmp_path / "a.txt")),
            ("b.0.txt", directory.open("b.0.txt")),
        ):
            with pytest.raises(InputError, match="modified during the run"), opened:
                (tmp_path / name).write_text("edited")
    assert read_outputs(tmp_path) == {"a.txt": "edited", "b.0.txt": "edited"}


def test_own_file_is_replaced_and_only_the_manifest_is_added(tmp_path):
    for index in range(40):
        write_file(tmp_path / "out.csv", f"run {index}")
    assert read_outputs(tmp_path) == {"out.csv": "run 39"}
    assert len((tmp_path / MANIFEST_NAME).read_text().splitlines()) < 20
    assert list_recorded_files(tmp_path) == {"out.csv"}


def test_foreign_and_modified_files_need_overwrite(tmp_path):
    path = tmp_path / "out.csv"
    path.write_text("truth")
    with pytest.raises(InputError, match=r"not written by Slidewise.*--overwrite"):
        write_file(path, "first")
    assert read_tree(tmp_path) == {"out.csv": "truth"}
    write_file(path, "first", overwrite=True)
    status = path.stat()
    path.write_text("fixed")
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(InputError, match="modified"):
        write_file(path, "second")


def test_input_is_never_replaced(tmp_path):
    write_file(tmp_path / "pairs.csv", "pairs")
    (tmp_path / "link.csv").symlink_to("pairs.csv")
    with pytest.raises(InputError, match="also an input"):
        write_file(tmp_path / "link.csv", "scores", True, [None, tmp_path / "pairs.csv"])


def test_second_run_is_refused_until_the_first_ends(tmp_path):
    with Outputs() as outputs:
        outputs.claim_file(tmp_path / "new/out.csv")
        outputs.claim_directory(tmp_path / "crops", CROPS)
        with pytest.raises(InputError, match="another run"):
            write_file(tmp_path / "new/out.csv", "second", overwrite=True)
        with pytest.raises(InputError, match="another run"):
            write_crops(tmp_path / "crops", {"a": 1})
        with pytest.raises(InputError, match="two outputs"):
            outputs.claim_file(tmp_path / "new/../new/out.csv")
    assert list(tmp_path.iterdir()) == []
    write_file(tmp_path / "new/out.csv", "second")


def test_rerun_removes_stale_files_of_its_own_sources_only(tmp_path):
    write_crops(tmp_path / "rerun", {"a": 3, "clip/b": 2, "c": 1})
    (tmp_path / "rerun/notes.txt").write_text("mine")
    write_crops(tmp_path / "rerun", {"a": 1, "clip/b": 0})
    write_crops(tmp_path / "fresh", {"a": 1, "c": 1})
    assert read_tree(tmp_path / "rerun") == read_tree(tmp_path / "fresh") | {"notes.txt": "mine"}
    assert not (tmp_path / "rerun/clip").exists()


def test_failed_run_keeps_files_and_resumed_run_reuses_them(tmp_path):
    write_crops(tmp_path, {"a": 3})
    with pytest.raises(KeyboardInterrupt), Outputs() as outputs:
        outputs.claim_directory(tmp_path, CROPS)
        raise KeyboardInterrupt
    (tmp_path / "a.1.txt").unlink()
    (tmp_path / ".a.1.txt.0123abcd.part").write_text("left by a kill")
    with Outputs() as outputs:
        directory = outputs.claim_directory(tmp_path, CROPS)
        assert outputs.reuse_file(directory, "a.0.txt")
        assert not outputs.reuse_file(directory, "a.1.txt")
    assert list(read_outputs(tmp_path)) == ["a.0.txt"]


def test_file_from_another_source_is_refused(tmp_path):
    write_crops(tmp_path, {"door": 1}, source="monday")
    write_crops(tmp_path, {"door": 2}, source="monday")
    with pytest.raises(InputError, match="another input"):
        write_crops(tmp_path, {"door": 1}, source="tuesday")


def test_symlink_in_a_directory_is_never_followed(tmp_path):
    (tmp_path / "original.txt").write_text("original")
    (tmp_path / "crops").mkdir()
    (tmp_path / "crops/a.0.txt").symlink_to(tmp_path / "original.txt")
    with pytest.raises(InputError, match="symlink"):
        write_crops(tmp_path / "crops", {"a": 1})
    write_crops(tmp_path / "crops", {"a": 1}, overwrite=True)
    assert (tmp_path / "original.txt").read_text() == "original"


def test_copied_directory_and_truncated_manifest_stay_usable(tmp_path):
    write_crops(tmp_path / "first", {"a": 2})
    shutil.copytree(tmp_path / "first", tmp_path / "copy", copy_function=shutil.copyfile)
    with (tmp_path / "copy" / MANIFEST_NAME).open("ab") as manifest:
        manifest.write(b'\n\xff\x00\n7\n["a.5.txt", "12')
    write_crops(tmp_path / "copy", {"a": 1})
    assert list(read_outputs(tmp_path / "copy")) == ["a.0.txt"]


STEMS = st.sampled_from(["a", "b", "clip/a"])
RUNS = st.tuples(st.just("run"), st.dictionaries(STEMS, st.integers(0, 3)))
EDITS = st.tuples(st.sampled_from(["edit", "delete"]), st.tuples(STEMS, st.integers(0, 2)))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.lists(RUNS | EDITS, max_size=8))
def test_no_sequence_of_runs_loses_a_users_file(actions):
    with tempfile.TemporaryDirectory() as name:
        directory, expected = Path(name), {}
        for action, argument in actions:
            if action != "run":
                name = "{}.{}.txt".format(*argument)
                (directory / "clip").mkdir(exist_ok=True)
                (directory / name).write_text("user")
                expected[name] = "user"
                if action == "delete":
                    (directory / name).unlink()
                    del expected[name]
                continue
            claimed = [name for name in expected if name.split(".")[0] in argument]
            if any(expected[name] == "user" for name in claimed):
                with pytest.raises(InputError):
                    write_crops(directory, argument)
            else:
                write_crops(directory, argument)
                expected = {name: expected[name] for name in expected.keys() - claimed} | {
                    f"{stem}.{index}.txt": f"{stem} {index} of {count}"
                    for stem, count in argument.items()
                    for index in range(count)
                }
            assert read_outputs(directory) == expected


FORMATS = {"table": [".txt"], "csv": [".csv"], "jsonl": [".jsonl"], "counts": [".csv"]}


@pytest.mark.parametrize(
    ("name", "requested", "expected"),
    [
        (None, None, "table"),
        ("-", "csv", "csv"),
        ("x.CSV.gz", None, "csv"),
        ("x.csv", "counts", "counts"),
        ("x.out", "jsonl", "jsonl"),
        ("run-0.5", None, "table"),
    ],
)
def test_name_selects_the_format(name, requested, expected):
    assert select_format(name, FORMATS, requested) == expected


@pytest.mark.parametrize(
    ("name", "requested"), [("x.xlsx", None), ("x.json.gz", None), ("x.csv", "jsonl")]
)
def test_name_of_another_format_is_refused(name, requested):
    with pytest.raises(InputError, match="cannot be written as"):
        select_format(name, FORMATS, requested)


def test_destination_compresses_by_name_and_dash_is_standard_output(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("x.csv.gz", "-", None):
        with open_destination(name) as stream:
            stream.write("é\n")
    assert gzip.decompress((tmp_path / "x.csv.gz").read_bytes()).decode() == "é\n"
    assert capsys.readouterr().out == "é\né\n"
    assert os.listdir() == ["x.csv.gz"]


def test_unwritable_output_is_refused_when_claimed(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(InputError, match="is a directory"):
        write_file(tmp_path, "text")
    with pytest.raises(InputError, match="not a writable directory"):
        write_file(tmp_path / "file/out", "text")


def test_temporary_file_of_a_killed_run_is_removed(tmp_path):
    for name in (".out[1].csv.0123abcd.part", ".other.csv.0123abcd.part"):
        (tmp_path / name).touch()
    write_file(tmp_path / "out[1].csv", "text")
    assert set(read_outputs(tmp_path)) == {"out[1].csv", ".other.csv.0123abcd.part"}


@pytest.mark.parametrize("name", [MANIFEST_NAME, ".out.csv.lock"])
def test_hidden_files_are_never_written_through_a_symlink(tmp_path, name):
    (tmp_path / "original").write_text("original")
    (tmp_path / name).symlink_to("original")
    with pytest.raises(OSError, match=name):
        write_file(tmp_path / "out.csv", "text")
    assert (tmp_path / "original").read_text() == "original"
