"""The manual is true: its examples run, its links resolve, its reference is current."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from importlib import import_module
from itertools import takewhile
from pathlib import Path
from types import ModuleType

import click
import pytest

from slidewise.core.storage.reading import describe_size
from slidewise.detector.cli import main as detector
from slidewise.ranker.cli import main as ranker

CHECKOUT = Path(__file__).parents[1]
# Set MANUAL_CHECKOUT to a checkout of a release, to run its manual's examples on this code.
MANUAL = Path(os.environ.get("MANUAL_CHECKOUT", CHECKOUT))
PAGES = [
    path
    for pattern in ("README.md", "data/README.md", "docs/**/*.md", "*/models/README.md")
    for path in sorted(MANUAL.glob(pattern))
]
EXAMPLE = re.compile(r"^```(python|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMANDS = {
    f"{program.name} {name}": program.get_command(click.Context(program), name)
    for program in (detector, ranker)
    for name in program.list_commands(click.Context(program))
}


def get_page_name(page):
    return str(page.relative_to(MANUAL))


@pytest.mark.parametrize(
    "page", [page for page in PAGES if EXAMPLE.search(page.read_text("utf-8"))], ids=get_page_name
)
def test_examples_run(page, samples, tmp_path, monkeypatch):
    """A page's `python` blocks, and the `$` lines of its `console` blocks, in order."""
    shutil.copytree(samples, tmp_path / "data" / "samples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setitem(sys.modules, "example", namespace := ModuleType("example"))
    text = page.read_text("utf-8")
    for block in EXAMPLE.finditer(text):
        if block[1] == "python":
            lines_above = "\n" * text.count("\n", 0, block.start(2))
            exec(compile(lines_above + block[2], page, "exec"), vars(namespace))
            continue
        for line in re.findall(r"^\$ (.*)", block[2].replace("\\\n", ""), re.MULTILINE):
            result = subprocess.run(line, shell=True, input="", capture_output=True, text=True)
            assert result.returncode == 0, f"{line}\n{result.stderr}"
            assert "Error: " not in result.stderr, line  # a pipe would hide the exit code


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_shell_examples_parse(page):
    """The commands of `sh` blocks, which need data or never exit, use options that exist."""
    blocks = re.findall(r"^```sh\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    pattern = r"(?:^|[|\"] )((?:detector|ranker) [a-z]+) (.*)"
    for name, line in re.findall(pattern, "".join(blocks).replace("\\\n", ""), re.MULTILINE):
        words = shlex.split(line, comments=True)
        arguments = takewhile(lambda word: word not in ("|", ">", ">>", "<", "&", "&&"), words)
        COMMANDS[name].make_context(name, list(arguments), **detector.context_settings)


def list_anchors(page):
    """The anchors that GitHub gives a page's headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", re.sub(r"\]\([^)]*\)", "", prose), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=get_page_name)
def test_links_and_anchors_resolve(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text("utf-8"), flags=re.DOTALL)
    broken = []
    for link in re.findall(r"\]\((?!https?:)([^)\s]+)", prose):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken.append(link)
    assert broken == []


def test_the_command_reference_is_current():
    reference = runpy.run_path(CHECKOUT / "docs" / "write_commands.py")["format_reference"]()
    assert (CHECKOUT / "docs" / "commands.md").read_text("utf-8") == reference, "run `make docs`"


@pytest.mark.parametrize("name", COMMANDS)
def test_help_explains_every_option_and_shows_an_example_that_parses(name):
    command = COMMANDS[name]
    options = [option for option in command.params if isinstance(option, click.Option)]
    assert [option.name for option in options if not option.help] == []
    examples = re.findall(rf"\b{name}\b([^|>\n]*)", (command.epilog or "").replace("\\\n", ""))
    assert examples
    for example in examples:
        command.make_context(name, shlex.split(example, comments=True), **detector.context_settings)


def test_the_limits_are_those_in_the_code():
    table = re.findall(r"\| ([^|]+) \| `(MAX_\w+)` \|", (CHECKOUT / "docs/limits.md").read_text())
    documented = {name: limit for limit, name in table}
    for package in ("core", "detector", "ranker"):
        for path in (CHECKOUT / package).rglob("*.py"):
            for name in re.findall(r"^MAX_\w+", path.read_text("utf-8"), re.MULTILINE):
                parts = path.relative_to(CHECKOUT).with_suffix("").parts
                value = int(getattr(import_module(".".join(["slidewise", *parts])), name))
                spellings = (f"{value:,}", describe_size(value), f"{value // 10**6:,} megapixels")
                assert documented.pop(name, "no row") in spellings, name
    assert documented == {}
