"""Commands that take scores which exist already: compare and import."""

import argparse
import math
import re
from typing import TYPE_CHECKING

from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.reporting import add_outputs, outcome
from sevenlink.errors import ConfigError

if TYPE_CHECKING:
    from sevenlink import importers
    from sevenlink.engine.run import Run

_FILE_HELP = "an Inspect AI log, promptfoo's JSON, lm-eval's samples, or any table of scores"


def register(commands: Commands) -> None:
    command = commands.add("compare", compare)
    command.add_argument("candidate", metavar="CANDIDATE", help=f"a file of results, or a run: {RUN_HELP}")
    command.add_argument("baseline", metavar="BASELINE", help="likewise, or last-allowed")
    command.add_argument("--policy", metavar="FILE", help="decide under this policy, not the candidate's own")
    add_outputs(command)
    _add_reading(command)
    command = commands.add("import", import_file)
    command.add_argument("file", metavar="FILE", help=_FILE_HELP)
    command.add_argument("--policy", metavar="FILE", help="decide under this policy")
    command.add_argument("--baseline", metavar="RUN", help="compare with a run, last-allowed, or another file")
    command.add_argument("--name", help="the suite that the run belongs to (default: the task's or the file's name)")
    add_outputs(command)
    _add_reading(command)


def _add_reading(command: argparse.ArgumentParser) -> None:
    command._negative_number_matcher = re.compile(r"-\.?\d")  # or argparse takes the range -1,1 for a flag
    add = command.add_argument_group("reading a file").add_argument
    add("--id", metavar="COLUMN", help="the column that names each case")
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


def _reading(arguments: Arguments) -> "importers.Options":
    from sevenlink import importers

    return importers.Options(
        id=arguments.id,
        scores=tuple(dict.fromkeys(arguments.score)),
        group=arguments.group,
        replicate=arguments.replicate,
        ranges=dict(arguments.range),
        lower_is_better=tuple(arguments.lower_is_better),
        encoding=arguments.encoding,
        delimiter=arguments.delimiter,
        sheet=arguments.sheet,
    )


def import_file(arguments: Arguments) -> Outcome:
    """make a run from another tool's results or a table of scores, and exit on its gate"""
    return _from_file(arguments, arguments.file, "import", arguments.name)


def _from_file(arguments: Arguments, url: str, kind: str, name: str | None) -> Outcome:
    from sevenlink.engine.run import Options
    from sevenlink.runs.from_file import from_file
    from sevenlink.store.objects import Store

    store, options = Store(arguments.store), Options(baseline=arguments.baseline, sign_key=arguments.sign_key)
    run = from_file(store, url, _reading(arguments), options, kind=kind, name=name, policy=arguments.policy)
    return _decided(run, arguments)


def _decided(run: "Run", arguments: Arguments) -> Outcome:
    """What was assumed of a file comes first, since every figure rests on it."""
    from sevenlink.flows import chain
    from sevenlink.report.text import wrap

    result = outcome(chain.evaluate(run), arguments)
    if not run.halt:
        result.lines[1:1] = [line for text in run.spec.assumptions for line in wrap(text, "Assumed: ")]
    return result


def compare(arguments: Arguments) -> Outcome:
    """compare two runs or two files of results, case by case"""
    from sevenlink import api, importers
    from sevenlink.engine.run import Options
    from sevenlink.runs.from_file import against_file, is_file, widened
    from sevenlink.store.objects import Store
    from sevenlink.vocabulary import Status

    candidate, baseline, policy = arguments.candidate, arguments.baseline, arguments.policy
    if is_file(candidate):
        return _from_file(arguments, candidate, "compare", None)
    store, reading = Store(arguments.store), _reading(arguments)
    if not is_file(baseline) and reading != importers.Options():
        raise ConfigError("usage", "--id, --score and the other flags for reading a file do not apply to two runs")
    summary, bundle = api.open_run(store, candidate)
    if summary.kind == "import":
        baseline = widened(store, baseline, summary.suite)
    options = Options(baseline=baseline, sign_key=arguments.sign_key)
    if is_file(baseline) and bundle and summary.status == Status.COMPLETE and summary.kind != "diagnosis":
        return _decided(against_file(store, bundle, baseline, reading, options, policy=policy), arguments)
    return outcome(api.gate(store, candidate, policy, options), arguments)
