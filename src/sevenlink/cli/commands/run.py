"""`sevenlink run`"""

from argparse import BooleanOptionalAction

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.cli.result_files import add_outputs, outcome
from sevenlink.cli.system_flags import add_system_flags, system_flags


def register(commands: Commands) -> None:
    command = commands.add("run", run)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    command.add_argument("--direct", action="store_true", default=None, help="run the same links without Prefect")
    command.add_argument("--fresh", action="store_true", help="observe every case again")
    command.add_argument("--baseline", metavar="RUN", help="compare with a run, a named baseline, or last-allowed")
    command.add_argument("--dask", metavar="ADDRESS", help="run shards on this Dask scheduler, or `local`")
    command.add_argument(
        "--stop-early",
        action=BooleanOptionalAction,
        help="stop as soon as every rule passes or a blocking one fails (default: the suite's gate.stop_early)",
    )
    command.add_argument(
        "--variant", metavar="NAME", help="one of the suite's variants, which has a history of its own"
    )
    add_system_flags(command)
    add_outputs(command)


def run(arguments: Arguments) -> Outcome:
    """take a suite through the seven links, and exit on its gate"""
    from sevenlink.report.screen import Meter

    with Meter() as meter:
        summary = api.run_suite(
            arguments.suite,
            store=arguments.store,
            direct=arguments.direct,
            fresh=arguments.fresh,
            baseline=arguments.baseline,
            sign_key=arguments.sign_key,
            stop_early=arguments.stop_early,
            dask=arguments.dask,
            progress=meter,
            variant=arguments.variant,
            **system_flags(arguments),
        )
    return outcome(summary, arguments)
