"""`sevenlink expire`"""

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.removal_flags import add_removal_flags, removal_options


def register(commands: Commands) -> None:
    command = commands.add("expire", expire)
    command.add_argument("--older-than", metavar="AGE", required=True, help="such as 90d")
    command.add_argument(
        "--content", action="store_true", help="remove only inputs, outputs and reasons, and keep scores"
    )
    add_removal_flags(command)
    command.add_argument(
        "--sign-tombstones", action="store_true", help="also sign earlier tombstones that are unsigned"
    )


def expire(arguments: Arguments) -> Outcome:
    """remove old bundles, or their content, but those that baselines need"""
    from sevenlink.report.retention import removal_lines

    done = api.expire(
        arguments.older_than,
        content=arguments.content,
        sign_tombstones=arguments.sign_tombstones,
        **removal_options(arguments),
    )
    return Outcome(done.data(), removal_lines(done.data()), done.exit_code)
