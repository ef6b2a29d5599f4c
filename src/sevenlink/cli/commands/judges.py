"""The commands with which people label outputs and validate a judge."""

from pathlib import Path

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.cli.flags import add_table_flags, table_flags


def register_labels(commands: Commands) -> None:
    labels = commands.group("labels", "have people label a judge's outputs")
    command = labels.add("export", export_labels)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    command.add_argument("--sample", metavar="N", type=int, default=200, help="how many outputs (default: 200)")
    command.add_argument("--out", metavar="FILE", required=True, help="the CSV file to write")
    command.add_argument("--seed", metavar="N", type=int, default=0, help="the seed of the draw (default: 0)")
    command = labels.add("import", import_labels)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    command.add_argument("file", metavar="FILE", help="a table with the columns case_id and label, at the least")
    command.add_argument("--run", metavar="RUN", required=True, help=f"the run whose outputs were labelled: {RUN_HELP}")
    add_table_flags(command.add_argument)


def export_labels(arguments: Arguments) -> Outcome:
    """write a random sample of outputs for people to label, without the judge's verdicts"""
    from sevenlink.report.text.labels import export_lines

    found = api.export_labels(
        arguments.run,
        arguments.criterion,
        Path(arguments.out),
        store=arguments.store,
        sample=arguments.sample,
        seed=arguments.seed,
    )
    return Outcome(found, export_lines(found))


def import_labels(arguments: Arguments) -> Outcome:
    """take people's labels into the store: all of the file, or none of it"""
    from sevenlink.report.text.labels import import_lines

    found = api.import_labels(
        arguments.run,
        arguments.criterion,
        Path(arguments.file),
        store=arguments.store,
        **table_flags(arguments),
    )
    return Outcome(found, import_lines(found))


def register_judges(commands: Commands) -> None:
    command = commands.group("judges", "measure a judge against people's labels").add("validate", validate)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    command.add_argument("--policy", metavar="FILE", help="take the bar and the confidence level from this policy")
    command.add_argument("--this-run-only", action="store_true", help="leave out labels of other runs' outputs")


def validate(arguments: Arguments) -> Outcome:
    """set a judge against the labels; exit 0 if it is validated, 1 if ruled out, 3 if undecided"""
    from sevenlink.report.text.labels import validation_lines
    from sevenlink.report.text.screen import Meter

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
