"""`sevenlink plan`"""

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.cli.system_flags import add_system_flags, system_flags


def register(commands: Commands) -> None:
    command = commands.add("plan", plan)
    command.add_argument("suite", metavar="SUITE", help=SUITE_HELP)
    command.add_argument("--fresh", action="store_true", help="as for run")
    command.add_argument("--baseline", metavar="RUN", help="as for run")
    command.add_argument(
        "--variant", metavar="NAME", help="one of the suite's variants, which has a history of its own"
    )
    add_system_flags(command)


def plan(arguments: Arguments) -> Outcome:
    """say what a run would do, why, and what it could decide; call nothing"""
    from sevenlink.report.terminal import plan_lines

    found = api.plan(
        arguments.suite,
        store=arguments.store,
        fresh=arguments.fresh,
        baseline=arguments.baseline,
        variant=arguments.variant,
        **system_flags(arguments),
    )
    return Outcome(found, plan_lines(found))
