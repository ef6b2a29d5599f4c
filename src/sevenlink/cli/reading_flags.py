"""The flags that say how to read a file of results."""

import argparse
import math
import re
from typing import Any

from sevenlink.cli.command import Arguments


def add_reading(command: argparse.ArgumentParser) -> None:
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
    add("--encoding", help="such as cp1251 (default: UTF-8, UTF-16 or Windows-1252)")
    add("--delimiter", help="one character, or tab (default: that of the header)")
    add("--sheet", help="the sheet of a workbook")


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
    return {
        "id": arguments.id,
        "scores": tuple(dict.fromkeys([*arguments.score, *arguments.judged] if arguments.score else [])),
        "group": arguments.group,
        "replicate": arguments.replicate,
        "ranges": dict(arguments.range),
        "lower_is_better": tuple(arguments.lower_is_better),
        "judged": tuple(arguments.judged),
        "pass_at": dict(arguments.pass_at),
        "encoding": arguments.encoding,
        "delimiter": arguments.delimiter,
        "sheet": arguments.sheet,
    }
