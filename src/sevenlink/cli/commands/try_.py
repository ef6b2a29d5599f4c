"""`sevenlink try`"""

from sevenlink import api
from sevenlink.cli.command import SUITE_HELP, Arguments, Commands, Outcome
from sevenlink.cli.result_files import add_no_content
from sevenlink.cli.system_flags import add_system_flags, system_flags


def register(commands: Commands) -> None:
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
    command.add_argument(
        "--variant", metavar="NAME", help="one of the suite's variants, which has a history of its own"
    )
    add_system_flags(command)
    add_no_content(command)


def try_cases(arguments: Arguments) -> Outcome:
    """show prompts, outputs and verdicts for a few cases, and what changed; decide nothing"""
    from sevenlink.report.tried import tried_lines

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
