"""`sevenlink status`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("status", status)
    command.add_argument("--suite", metavar="NAME", help="only this suite")
    command.add_argument("--variant", metavar="NAME", help="this variant's last outcome, in place of the suite's own")


def status(arguments: Arguments) -> Outcome:
    """show each suite's last outcome; exit 5 if one did not complete or is overdue"""
    from sevenlink.report.status import status_lines

    found = api.status(store=arguments.store, suite=arguments.suite, ask_prefect=True, variant=arguments.variant)
    return Outcome(found, status_lines(found), found["exit_code"])
