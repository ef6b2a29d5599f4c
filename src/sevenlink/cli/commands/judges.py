"""`sevenlink judges`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.group("judges", "measure a judge against people's labels").add("validate", validate)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    command.add_argument("--policy", metavar="FILE", help="take the bar and the confidence level from this policy")
    command.add_argument("--this-run-only", action="store_true", help="leave out labels of other runs' outputs")


def validate(arguments: Arguments) -> Outcome:
    """set a judge against the labels; exit 0 if it is validated, 1 if ruled out, 3 if undecided"""
    from sevenlink.report.judges import validation_lines
    from sevenlink.report.screen import Meter

    with Meter() as meter:
        found = api.validate_judge(
            arguments.run,
            arguments.criterion,
            store=arguments.store,
            policy=arguments.policy,
            this_run_only=arguments.this_run_only,
            progress=meter,
        )
    return Outcome(found, validation_lines(found, arguments.policy), found["exit_code"])
