"""Defines how a command is registered, and the form of its answer."""

import argparse
import sys
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

from sevenlink.core.display import printable
from sevenlink.errors import ConfigError

Arguments = argparse.Namespace

SUITE_HELP = "a suite file, or a folder with a suite.yaml"


class Outcome(NamedTuple):
    """A command's answer: its JSON, its lines of text and its exit code."""

    data: Any  # printed with --json
    lines: list[str]  # printed otherwise
    exit_code: int = 0


PRINTED = Outcome(None, [])
"""A command returns this if it has already printed its answer, as a server does with `arguments.answer(outcome)`."""


class Parser(argparse.ArgumentParser):
    """An argument parser that raises ConfigError for a wrong call, instead of exiting."""

    def error(self, message: str) -> NoReturn:
        raise ConfigError("usage", f"{message}. See: {self.prog} --help")


def _filled(value: str) -> str:
    """Return a command-line argument unchanged, or raise ArgumentTypeError if it is empty.

    So `--policy "$POLICY"` with an unset variable is an error, and is not taken as no policy.
    """
    if not value:
        raise argparse.ArgumentTypeError("it is empty, perhaps because a variable is unset")
    return value


def tell(text: str) -> None:
    """Print a line about a command's progress on stderr, since stdout is kept for its answer."""
    print(printable(text), file=sys.stderr, flush=True)


class Commands:
    """Registers subcommands on an argument parser."""

    def __init__(self, parser: argparse.ArgumentParser) -> None:
        self._parser = parser
        self._commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)

    def list_under(self, heading: str) -> None:
        """Group the commands that were added since the last call under this heading in `--help`.

        This uses private attributes of argparse, which has no public way to do it.
        """
        self._parser.add_argument_group(heading)._group_actions += self._commands._choices_actions
        self._commands._choices_actions = []
        if self._parser._subparsers:
            self._parser._subparsers._group_actions = []

    def add(self, name: str, handler: Callable[[Arguments], Outcome]) -> argparse.ArgumentParser:
        """Add a command with --store and --json, using the handler's docstring as its help.

        The command's parser refuses empty text arguments and abbreviated flags. A handler imports what it needs itself,
        so that `--help` stays quick.
        """
        parser: argparse.ArgumentParser = self._commands.add_parser(
            name, help=handler.__doc__, description=handler.__doc__, allow_abbrev=False
        )
        parser.register("type", None, _filled)  # for every argument that has no type of its own
        parser.add_argument(
            "--store", metavar="URL", help="a folder or fsspec URL (default: SEVENLINK_STORE, or ./.sevenlink)"
        )
        parser.add_argument("--json", action="store_true", help="print one JSON document, and all else on stderr")
        parser.set_defaults(handler=handler)
        return parser

    def group(self, name: str, purpose: str) -> "Commands":
        return Commands(self._commands.add_parser(name, help=purpose, description=purpose))
