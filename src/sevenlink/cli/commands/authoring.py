"""The commands with which a suite is written and tried out."""

import json
import shlex
from itertools import takewhile
from pathlib import Path

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.cli.flags import RUN_HELP, add_system_flags, add_variant, system_flags
from sevenlink.cli.result_files import add_no_content
from sevenlink.core.display import count
from sevenlink.errors import ConfigError, nearest

_EXAMPLES = Path(__file__).parents[2] / "suites"


def register_init(commands: Commands) -> None:
    command = commands.add("init", init)
    command.add_argument("folder", metavar="DIR", nargs="?", default=".", help="where to write it (default: here)")
    command.add_argument(
        "--example",
        metavar="NAME",
        default="support",
        help=f"one of {', '.join(_example_names())} (default: support)",
    )


def init(arguments: Arguments) -> Outcome:
    """write an example suite, and say how to run it"""
    files, about, command = _write_example(arguments.example, Path(arguments.folder))
    lines = [*(f"Wrote {path}" for path in files), "", *about, "", f"Next: {shlex.join(command)}"]
    return Outcome({"files": list(map(str, files))}, lines)


def _example_names() -> list[str]:
    return sorted(suite.parent.name for suite in _EXAMPLES.glob("*/suite.yaml"))


def _write_example(name: str, folder: Path) -> tuple[list[Path], list[str], list[str]]:
    """Copy an example suite into a folder.

    Return the files written, the suite's opening comment, and the command that runs it. Raise ConfigError, and write
    nothing, if there is no example called `name` or if one of its files is already in the folder.
    """
    if name not in (examples := _example_names()):
        raise ConfigError("no_such_example", f"there is no example {name!r}. {nearest(name, examples)}")
    files = {folder / file.name: file for file in sorted((_EXAMPLES / name).iterdir()) if file.is_file()}
    if taken := [str(path) for path in files if path.exists()]:
        raise ConfigError("file_exists", f"init would overwrite {', '.join(taken)}. Give it another folder.")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path, source in files.items():
            path.write_bytes(source.read_bytes())
    except OSError as error:
        raise ConfigError("cannot_write", f"cannot write to {folder}: {error.strerror}") from None
    suite = folder / "suite.yaml"
    about = [line[2:] for line in takewhile(lambda line: line.startswith("# "), suite.read_text("utf-8").splitlines())]
    command = ["sevenlink", "run", str(suite)]
    if (stand_in := folder / "stand_in.py") in files:
        command = ["python", str(stand_in), *command]
    return list(files), about, command


def register_schema(commands: Commands) -> None:
    commands.add("schema", schema)


def schema(_: Arguments) -> Outcome:
    """print the JSON Schema of suite files, for editors"""
    from sevenlink.suite.models import Suite

    document = {"$schema": "https://json-schema.org/draft/2020-12/schema", **Suite.model_json_schema()}
    return Outcome(document, json.dumps(document, indent=2).splitlines())


def register_plan(commands: Commands) -> None:
    command = commands.add("plan", plan)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    command.add_argument("--fresh", action="store_true", help="as for run")
    command.add_argument("--baseline", metavar="RUN", help="as for run")
    add_variant(command)
    add_system_flags(command)


def plan(arguments: Arguments) -> Outcome:
    """say what a run would do, why, and what it could decide; call nothing"""
    from sevenlink.report.text.listings import plan_lines

    found = api.plan(
        arguments.suite,
        store=arguments.store,
        fresh=arguments.fresh,
        baseline=arguments.baseline,
        variant=arguments.variant,
        **system_flags(arguments),
    )
    return Outcome(found, plan_lines(found))


def register_try(commands: Commands) -> None:
    command = commands.add("try", try_cases)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    which = command.add_mutually_exclusive_group()
    which.add_argument("--sample", metavar="N", type=int, help="this many cases, the same each time (default: 10)")
    which.add_argument("--case", metavar="ID", nargs="+", action="extend", help="the cases with these ids")
    which.add_argument(
        "--failed",
        metavar="RUN",
        nargs="?",
        const="latest",
        help="the cases that failed in a run (default: the suite's latest)",
    )
    add_variant(command)
    add_system_flags(command)
    add_no_content(command)


def try_cases(arguments: Arguments) -> Outcome:
    """show prompts, outputs and verdicts for a few cases, and what changed; decide nothing"""
    from sevenlink.report.text.cases import tried_lines

    found = api.try_cases(
        arguments.suite,
        store=arguments.store,
        sample=arguments.sample,
        cases=arguments.case or (),
        failed=arguments.failed,
        variant=arguments.variant,
        **system_flags(arguments),
    )
    return Outcome(found, tried_lines(found), found["exit_code"])


def register_cases(commands: Commands) -> None:
    command = commands.group("cases", "turn a run's cases into a dataset").add("export", export_cases)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--failures", action="store_true", help="only the cases that failed a criterion")
    command.add_argument("--out", metavar="FILE", required=True, help="the JSONL file to write; it must not exist")


def export_cases(arguments: Arguments) -> Outcome:
    """write a run's cases as a dataset, such as a regression set from traces"""
    done = api.export_cases(arguments.run, arguments.out, store=arguments.store, failures=arguments.failures)
    lines = [f"Wrote {count(done['cases'], 'case')} of run {done['run_id']} to {done['file']}."]
    return Outcome(done, lines + [f"Note: {warning}" for warning in done["warnings"]])
