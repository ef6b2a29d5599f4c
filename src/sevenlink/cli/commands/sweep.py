"""`sevenlink sweep`"""

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.cli.commands.rank import METRIC_HELP
from sevenlink.cli.result_files import add_no_content
from sevenlink.cli.system_flags import add_system_flags, system_flags


def register(commands: Commands) -> None:
    command = commands.add("sweep", sweep)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    command.add_argument("--variant", metavar="NAME", action="append", help="only this variant; repeatable")
    command.add_argument("--metric", metavar="ID", help=METRIC_HELP)
    command.add_argument("--direct", action="store_true", default=None, help="as for run")
    command.add_argument("--fresh", action="store_true", help="as for run")
    for flag, value in (("--baseline", "RUN"), ("--dask", "ADDRESS"), ("--sign-key", "FILE")):
        command.add_argument(flag, metavar=value, help="as for run")
    add_system_flags(command)
    add_no_content(command)


def sweep(arguments: Arguments) -> Outcome:
    """run each of a suite's variants under one budget, and rank them"""
    from sevenlink.report.ranking import sweep_lines
    from sevenlink.report.screen import Meter

    with Meter() as meter:
        found = api.sweep(
            arguments.suite,
            store=arguments.store,
            direct=arguments.direct,
            variants=arguments.variant or (),
            metric=arguments.metric,
            fresh=arguments.fresh,
            baseline=arguments.baseline,
            sign_key=arguments.sign_key,
            dask=arguments.dask,
            progress=meter,
            **system_flags(arguments),
        )
    return Outcome(found.model_dump(mode="json"), sweep_lines(found), found.exit_code)
