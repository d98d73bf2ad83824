"""Write docs/commands.md from the commands themselves. `make docs` runs this."""

from pathlib import Path

import click

from slidewise.detector.cli import main as detector
from slidewise.ranker.cli import main as ranker

INTRODUCTION = """\
# Commands

<!-- Written by docs/write_commands.py: change the commands' help, then run `make docs`. -->

Results go to standard output, or to `--output`; progress and messages go to standard error. Both
programs take `--version`, and every command takes `--help`, which prints what is below.

| Exit code | Meaning |
|---|---|
| 0 | Done |
| 1 | Failed, or skipped an input that could not be read. Standard error has a line for each cause |
| 2 | An unknown option, or a value that an option does not take |
| 130 | Interrupted with Ctrl-C |
| 141 | The reader of standard output, such as `head`, closed it |
"""


def format_reference() -> str:
    sections = [INTRODUCTION]
    for program in (detector, ranker):
        settings = {**program.context_settings, "terminal_width": 100}
        parent = click.Context(program, info_name=program.name, **settings)
        for name in program.list_commands(parent):
            command = program.get_command(parent, name)
            assert command is not None
            text = command.get_help(click.Context(command, parent, info_name=name))
            sections.append(f"## {program.name} {name}\n\n```text\n{text}\n```\n")
    return "\n".join(sections)


if __name__ == "__main__":
    Path(__file__).with_name("commands.md").write_text(format_reference(), encoding="utf-8")
