"""`sevenlink erase`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.removal_flags import add_removal_flags, removal_options


def register(commands: Commands) -> None:
    command = commands.add("erase", erase)
    sought = command.add_mutually_exclusive_group(required=True)
    sought.add_argument("--case", metavar="ID", help="the case with this id, in every suite unless --suite is given")
    sought.add_argument("--text", metavar="TEXT", help="whatever holds this text, in any letter case")
    add_removal_flags(command)


def erase(arguments: Arguments) -> Outcome:
    """remove a person's data from bundles, cache, labels and run records"""
    from sevenlink.report.retention import removal_lines

    done = api.erase(case=arguments.case, text=arguments.text, **removal_options(arguments))
    return Outcome(done.data(), removal_lines(done.data()), done.exit_code)
