"""The flags that several commands share, and the functions that read their values."""

import argparse
import json
import math
import os
import re
from collections.abc import Callable
from typing import Any

from sevenlink import api
from sevenlink.cli.command import Arguments
from sevenlink.core.values import dumps
from sevenlink.errors import ConfigError

RUN_HELP = "an id, a unique prefix, latest, latest~N or a baseline's name"


def add_keys(command: argparse.ArgumentParser) -> None:
    """Add --public-key and --signoff-key, which name the keys that must have signed a run and its sign-offs."""
    for flag, purpose in (
        ("--public-key", "require a signature by this key; repeat for several"),
        ("--signoff-key", "count only sign-offs by this public key; repeat for several (default: each --public-key)"),
    ):
        command.add_argument(flag, metavar="FILE", action="append", help=purpose)


def add_system_flags(command: argparse.ArgumentParser) -> None:
    """Add --system-version and --set, which override the suite's system."""
    command.add_argument("--system-version", metavar="V", help="in place of the suite's system.version")
    add_settings(command, "set a value in system.config, read as JSON or else as text; a.b sets b inside a; repeatable")


def add_variant(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--variant", metavar="NAME", help="one of the suite's variants, which has a history of its own"
    )


def add_dask(command: argparse.ArgumentParser) -> None:
    command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")


def add_settings(command: argparse.ArgumentParser, purpose: str) -> None:
    command.add_argument(
        "--set", metavar="KEY=VALUE", dest="system_config", action="append", type=_setting, help=purpose
    )


def settings(arguments: Arguments) -> dict[str, Any] | None:
    """Return the values of --set by key. Raise ConfigError if a key is given two different values."""
    given: dict[str, Any] = {}
    for key, value in arguments.system_config or ():
        if dumps(given.setdefault(key, value)) != dumps(value):
            raise ConfigError("bad_parameter", f"--set gives {key} two different values. Remove one.")
    return given or None


def add_trust(command: argparse.ArgumentParser) -> None:
    purpose = "with a signing key, also take from the store what this public key signed; repeatable"
    command.add_argument(
        "--trust", metavar="KEY", action="append", default=[], help=f"{purpose} (default: SEVENLINK_TRUST)"
    )


def system_flags(arguments: Arguments) -> dict[str, Any]:
    return {"system_version": arguments.system_version, "system_config": settings(arguments)}


def _setting(text: str) -> tuple[str, Any]:
    key, _, value = (part.strip() for part in text.partition("="))
    if not key or "=" not in text:
        raise argparse.ArgumentTypeError("write it as KEY=VALUE, such as temperature=0.2")
    if not value:
        raise argparse.ArgumentTypeError(f"{key} is empty, perhaps because a variable is unset. Empty text is '\"\"'")
    try:
        spelt = value.lower() if value.lower() in ("true", "false") else value
        return key, json.loads(spelt, parse_float=_finite, parse_constant=_finite)
    except (ValueError, RecursionError):
        return key, value if text.partition("=")[0].endswith(" ") else text.partition("=")[2]


def _finite(number: str) -> float:
    """Parse a number, and raise ValueError if it is not finite, so that NaN or an id such as 12e4567 stays text."""
    if not math.isfinite(value := float(number)):
        raise ValueError(number)
    return value


def add_suite_flags(parser: argparse.ArgumentParser) -> None:
    """Add --suite and --variant to every command that takes a run, in this parser and its subcommands.

    `latest` and a baseline's name are then looked up within that suite. Without --variant, `latest` is never a
    variant's run. An argument names a run if its help includes RUN_HELP.
    """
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
    """Replace each argument that names a run, such as `latest`, by that run's id within --suite and --variant.

    Nothing is done if neither flag is given. URLs, paths of files or bundles, and `last-allowed` are left as they are.
    A command that looks its runs up by itself opts out by setting the default `run_references=()`.
    """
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


def add_reading(command: argparse.ArgumentParser) -> None:
    """Add the flags that say how to read another tool's file of results, such as --id, --score and --encoding."""
    command._negative_number_matcher = re.compile(r"-\.?\d")  # or argparse takes the range -1,1 for a flag
    add = command.add_argument_group("reading a file").add_argument
    add("--id", metavar="COLUMN", help="the column that names each case, or '#' if every row is a case of its own")
    add("--score", metavar="COLUMN", action="append", default=[], help="a score to take; repeatable")
    add("--group", metavar="COLUMN", help="cases with the same value here are one cluster")
    add("--replicate", metavar="COLUMN", help="tells apart the rows of one case")
    add(
        "--range",
        metavar="[SCORE=]LOW,HIGH",
        type=_range,
        action="append",
        default=[],
        help="the values that a score could take, unless it is pass or fail; repeatable",
    )
    add("--lower-is-better", metavar="SCORE", action="append", default=[], help="as for errors or cost; repeatable")
    add(
        "--judged",
        metavar="COLUMN",
        action="append",
        default=[],
        help="a score that a model gave, which gates only once validated on labels; repeatable",
    )
    add(
        "--pass-at",
        metavar="SCORE=MARK",
        type=_mark,
        action="append",
        default=[],
        help="the mark at which a score on a range counts as passed (default: the best score); repeatable",
    )
    add("--on-error", choices=("missing", "scored"), help="how a table's score counts if its row has an `error`")
    add("--same-score", action="store_true", help="compare the only score of each side, though their names differ")
    add_table_flags(add)


def add_table_flags(add: Callable[..., Any]) -> None:
    add("--encoding", help="of a text file that is not UTF-8 and has no byte-order mark, such as cp1252")
    add("--delimiter", help="one character, or tab (default: that of the header)")
    add("--sheet", help="the sheet of a workbook")
    add("--header-row", metavar="N", type=_row_number, help="the header's row; all above it is skipped")
    add("--quoting", choices=("standard", "none"), help="whether quotes enclose a CSV file's cells, or are text")
    add("--array", metavar="KEY", help="where the rows are, in a JSON object that holds several arrays")


def table_flags(arguments: Arguments) -> dict[str, Any]:
    """Return the values of --encoding, --delimiter and the other table flags, as keyword arguments of `read_table`."""
    from sevenlink.readers.tables import READING_SETTINGS

    return {name: getattr(arguments, name) for name in READING_SETTINGS}


def _row_number(text: str) -> int:
    if not (text.isdecimal() and 1 <= int(text) <= 1000):
        raise argparse.ArgumentTypeError(f"{text!r} is no row from 1 to 1000")
    return int(text)


def _range(text: str) -> tuple[str | None, tuple[float, float]]:
    name, _, bounds = text.rpartition("=")
    try:
        low, high = map(float, re.split(r",|:|\.\.", bounds.strip("[] ")))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is no range; write it like 0,10 or quality=1,5")
    return name or None, (low, high)


def _mark(text: str) -> tuple[str, float]:
    if not (found := re.fullmatch(r"(.+)=\s*(-?\d*\.?\d+)", text)):
        raise argparse.ArgumentTypeError(f"{text!r} is no mark; write it like quality=4")
    return found[1], float(found[2])


def reading(arguments: Arguments) -> dict[str, Any]:
    """Return the values of the flags that `add_reading` adds, as keyword arguments of `importers.Options`."""
    return {
        "id": arguments.id,
        "scores": tuple(dict.fromkeys([*arguments.score, *arguments.judged] if arguments.score else [])),
        "group": arguments.group,
        "replicate": arguments.replicate,
        "ranges": dict(arguments.range),
        "lower_is_better": tuple(arguments.lower_is_better),
        "judged": tuple(arguments.judged),
        "pass_at": dict(arguments.pass_at),
        "on_error": arguments.on_error,
        "same_score": arguments.same_score,
        **table_flags(arguments),
    }
