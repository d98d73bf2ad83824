"""The output files of the `train` commands."""

from types import SimpleNamespace

import click
import pytest

from slidewise.core.cli.training import claim_training_files
from slidewise.core.errors import DivergenceError, InputError
from slidewise.core.storage.output import whole_file


def write_text(path, text):
    with whole_file(path) as stream:
        stream.write(text)


def run_command(directory, text, *, interrupted=False, diverges=False, **options):
    outcome = SimpleNamespace(
        model=SimpleNamespace(save=lambda path: write_text(path, text)),
        write_report=lambda path: write_text(path, text),
        history=SimpleNamespace(interrupted=interrupted),
    )
    paths = directory / "model.safetensors", directory / "report.html"
    options = {"overwrite": False, "resume": False} | options
    with claim_training_files(*paths, [], **options) as files:
        write_text(files.checkpoint, text)
        if diverges:
            raise DivergenceError("training diverged")
        files.save_outcome(outcome, [])


def read_outputs(directory):
    return {path.name: path.read_text() for path in directory.glob("[!.]*")}


def test_ctrl_c_saves_beside_a_finished_model_and_only_resume_continues(tmp_path):
    run_command(tmp_path, "finished")
    with pytest.raises(click.exceptions.Exit):
        run_command(tmp_path, "partial", interrupted=True)
    assert read_outputs(tmp_path) == {
        "model.safetensors": "finished",
        "report.html": "finished",
        "model.interrupted.safetensors": "partial",
        "report.interrupted.html": "partial",
        "model.safetensors.checkpoint": "partial",
    }
    with pytest.raises(InputError, match="unfinished run; pass --resume"):
        run_command(tmp_path, "restarted")
    run_command(tmp_path, "resumed", resume=True)
    assert read_outputs(tmp_path) == {"model.safetensors": "resumed", "report.html": "resumed"}


def test_a_foreign_file_is_replaced_only_with_overwrite(tmp_path):
    (tmp_path / "report.html").write_text("foreign")
    with pytest.raises(InputError, match="--overwrite"):
        run_command(tmp_path, "new", resume=True)
    assert read_outputs(tmp_path) == {"report.html": "foreign"}
    run_command(tmp_path, "new", overwrite=True)
    assert set(read_outputs(tmp_path).values()) == {"new"}


def test_a_diverged_run_does_not_block_the_next(tmp_path):
    with pytest.raises(DivergenceError):
        run_command(tmp_path, "diverged", diverges=True)
    assert read_outputs(tmp_path) == {}
