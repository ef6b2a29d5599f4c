"""`sevenlink init`"""

import shlex
from pathlib import Path

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("init", init)
    command.add_argument("folder", metavar="DIR", nargs="?", default=".", help="where to write it (default: here)")
    command.add_argument(
        "--example",
        metavar="NAME",
        default="support",
        help=f"one of {', '.join(api.example_names())} (default: support)",
    )


def init(arguments: Arguments) -> Outcome:
    """write an example suite, and say how to run it"""
    files, about, command = api.write_example(arguments.example, Path(arguments.folder))
    lines = [*(f"Wrote {path}" for path in files), "", *about, "", f"Next: {shlex.join(command)}"]
    return Outcome({"files": list(map(str, files))}, lines)
