"""`sevenlink verify`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.key_flags import add_keys


def register(commands: Commands) -> None:
    command = commands.add("verify", verify)
    command.add_argument("target", metavar="BUNDLE_URL", help=f"a bundle's folder; or a run: {RUN_HELP}")
    add_keys(command)


def verify(arguments: Arguments) -> Outcome:
    """check a bundle, and recompute its scores, intervals and decisions"""
    from sevenlink.report.verification import verification_lines

    found = api.verify(
        arguments.target, store=arguments.store, public_keys=arguments.public_key, signoff_keys=arguments.signoff_key
    )
    return Outcome(found.model_dump(), verification_lines(found), found.exit_code)
