"""`sevenlink signoff`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("signoff", signoff)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--by", metavar="NAME", required=True, help="who answers for the release")
    command.add_argument("--reason", metavar="TEXT", required=True, help="why it may go ahead")
    command.add_argument("--sign-key", metavar="FILE", help="sign with this key (default: SEVENLINK_SIGN_KEY)")


def signoff(arguments: Arguments) -> Outcome:
    """release a run on a person's word; its decisions stay as they are"""
    from sevenlink.report.runs import signoff_lines

    summary = api.signoff(
        arguments.run, arguments.by, arguments.reason, store=arguments.store, sign_key=arguments.sign_key
    )
    return Outcome(summary.model_dump(mode="json"), signoff_lines(summary))
