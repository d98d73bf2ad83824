import errno
import io
import sys
from dataclasses import fields
from types import SimpleNamespace

import click
import pytest
from click.testing import CliRunner

from slidewise.core.batch import Execution
from slidewise.core.cli import console
from slidewise.core.cli.group import Program
from slidewise.core.cli.options import add_batch_options
from slidewise.core.cli.training import SETTINGS, add_training_options, show_training_progress
from slidewise.core.errors import InputError
from slidewise.core.optimisers import OPTIMISERS
from slidewise.core.schedules import DECAYS
from slidewise.core.training import Progress, Settings


@pytest.fixture
def run_command(monkeypatch):
    def invoke(function, *arguments):
        module = SimpleNamespace(command=click.command("go")(function))
        monkeypatch.setitem(sys.modules, "toy.go", module)
        return CliRunner().invoke(Program("toy", "toy", ["go", "never_imported"]), arguments)

    return invoke


@pytest.mark.parametrize(
    ("error", "code", "message"),
    [
        (InputError("bad\x1b[2J\nname"), 1, "Error: bad\\x1b[2J\\nname\n"),
        (OSError(errno.ENOSPC, "No space", "out.csv"), 1, "Error: out.csv: No space\n"),
        (click.UsageError("No."), 2, "Error: No; see `toy go --help`\n"),
        (KeyboardInterrupt(), 130, "Error: interrupted\n"),
        (BrokenPipeError(), 141, ""),
    ],
)
def test_a_failure_is_one_line_and_an_exit_code(run_command, error, code, message):
    def raise_error():
        raise error

    result = run_command(raise_error, "go")
    assert (result.exit_code, result.stderr, result.stdout) == (code, message, "")


def test_version_option_prints_the_version(run_command):
    assert run_command(lambda: None, "--version").stdout.startswith("slidewise 0.")


def test_batch_options_are_passed_as_one_object(run_command):
    actual = []
    command = add_batch_options(lambda execution: actual.append(execution))
    run_command(command, "go", "--threads", "3", "--resume")
    assert actual == [Execution(3, None, True)]


def test_only_the_training_options_given_override_the_settings(run_command):
    actual = {}
    run_command(
        add_training_options(lambda **values: actual.update(values)),
        "go",
        "--seed=0",
        "--decay=cosine",
    )
    assert actual == {"overrides": {"seed": 0, "decay": "cosine"}, "resume": False, "report": None}


def test_training_options_match_the_settings():
    assert set(SETTINGS) <= {field.name for field in fields(Settings)}
    assert set(SETTINGS["optimiser"][0].choices) == set(OPTIMISERS)
    assert set(SETTINGS["decay"][0].choices) == set(DECAYS)


def test_a_log_gets_a_line_each_tenth_of_a_run(capsys):
    with show_training_progress() as show:
        for step in range(101):
            show(Progress(step, 100, 0.5 if step else None, None, 0.0))
    lines = capsys.readouterr().err.splitlines()
    assert (len(lines), lines[-1]) == (11, "Training: step 100 of 100, loss 0.5")


def test_a_terminal_gets_a_bar_with_its_title_as_text(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stderr", Terminal())
    monkeypatch.setattr(console, "_BAR_DELAY_SECONDS", -1)
    with console.ProgressBar("[red]a.jpg", 7) as bar:
        bar.advance(3)
    assert "[red]a.jpg" in sys.stderr.getvalue()
    assert "3/7" in sys.stderr.getvalue()


def test_a_repeated_option_is_refused_unless_it_is_multiple(run_command):
    def create_command():
        @click.option("--model", "-m")
        @click.option("--zone", multiple=True)
        def print_options(model, zone):
            print(model, *zone)

        return print_options

    assert run_command(create_command(), "go", "-ma", "--zone=b", "--zone=c").stdout == "a b c\n"
    result = run_command(create_command(), "go", "-m", "a", "--model=b")
    assert (result.exit_code, result.stdout) == (2, "")
    assert "--model takes one value" in result.stderr


def test_passwords_in_errors_are_masked(run_command):
    def raise_error():
        raise InputError("cannot open rtsp://admin:p#@ss@camera.example/live")

    assert run_command(raise_error, "go").stderr.endswith("rtsp://admin:***@camera.example/live\n")
