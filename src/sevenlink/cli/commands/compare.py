"""`sevenlink compare`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.reading_flags import add_reading, reading
from sevenlink.cli.result_files import add_outputs, outcome


def register(commands: Commands) -> None:
    command = commands.add("compare", compare)
    command.add_argument("candidate", metavar="CANDIDATE", help=f"a file of results, or a run: {RUN_HELP}")
    command.add_argument("baseline", metavar="BASELINE", help=f"a file of results, last-allowed, or a run: {RUN_HELP}")
    command.add_argument("--policy", metavar="FILE", help="decide under this policy, not the candidate's own")
    add_outputs(command)
    add_reading(command)


def compare(arguments: Arguments) -> Outcome:
    """compare two runs or two files of results, case by case"""
    summary, assumptions = api.compare(
        arguments.candidate,
        arguments.baseline,
        reading(arguments),
        store=arguments.store,
        variant=arguments.variant,
        policy=arguments.policy,
        sign_key=arguments.sign_key,
    )
    return outcome(summary, arguments, assumptions)
