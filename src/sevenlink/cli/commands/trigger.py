"""`sevenlink trigger`"""

import sys

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.result_files import add_files, outcome
from sevenlink.cli.system_flags import add_system_flags, system_flags
from sevenlink.core.values import printable
from sevenlink.errors import ConfigError


def register(commands: Commands) -> None:
    command = commands.add("trigger", trigger)
    command.add_argument("name", metavar="NAME", help="the name of a suite that is deployed or served")
    add_system_flags(command)
    command.add_argument("--ref", metavar="REF", help="the commit, branch or tag to evaluate, after deploy --git")
    command.add_argument(
        "--timeout", metavar="AGE", default="1h", help="then cancel the run and exit 5, such as 90s (default: 1h)"
    )
    command.add_argument("--no-wait", action="store_true", help="only start the run, and exit 0")
    add_files(command)


def trigger(arguments: Arguments) -> Outcome:
    """run a deployed suite, wait, and exit on its gate"""
    if arguments.store:
        raise ConfigError("usage", "trigger takes no --store: the run uses that of its deployment")
    if arguments.no_wait and arguments.report_files:
        raise ConfigError("usage", "with --no-wait there is no result for --junit or --summary")
    result = api.trigger(
        arguments.name,
        ref=arguments.ref,
        timeout=arguments.timeout,
        wait=not arguments.no_wait,
        report=lambda text: print(printable(text), file=sys.stderr, flush=True),
        **system_flags(arguments),
    )
    if isinstance(result, str):
        started = {"deployment": f"evaluate/{arguments.name.removeprefix('evaluate/')}", "flow_run_id": result}
        return Outcome(started, [f"Started the flow run {result}. Nothing is decided yet."])
    return outcome(result, arguments)
