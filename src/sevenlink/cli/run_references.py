"""`--suite NAME` for every command that takes a run: `latest`, and a baseline's name, are read within that suite.
Likewise `--variant NAME`, without which `latest` is never a variant's run.

An argument names a run if its help includes RUN_HELP. Such arguments become ids before the handler sees them. A command
that passes the suite on by itself sets the default `run_references=()`.
"""

import argparse
import os

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments


def add_suite_flags(parser: argparse.ArgumentParser) -> None:
    """To this command and all below it."""
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for command in action.choices.values():
                add_suite_flags(command)
    if references := [action.dest for action in parser._actions if RUN_HELP in (action.help or "")]:
        if parser.get_default("run_references") is None:
            parser.set_defaults(run_references=references)
        if "--suite" not in parser._option_string_actions:
            parser.add_argument(
                "--suite", metavar="NAME", help="read `latest`, or a baseline's name, within this suite"
            )
        parser.add_argument("--variant", metavar="NAME", help="read `latest` within this variant's history")


def resolve_references(arguments: Arguments) -> None:
    suite, variant = getattr(arguments, "suite", None), getattr(arguments, "variant", None)
    if not (suite or variant):
        return

    def resolve(reference: str) -> str:
        is_location = "://" in reference or os.path.isfile(reference) or os.path.isfile(f"{reference}/bagit.txt")
        if is_location or reference == "last-allowed":  # a file of results and a bundle need no suite
            return reference
        return api.find_run(reference, store=arguments.store, suite=suite, variant=variant)

    for name in getattr(arguments, "run_references", ()):
        if given := getattr(arguments, name):
            setattr(arguments, name, [*map(resolve, given)] if isinstance(given, list) else resolve(given))
