"""The commands with which people label outputs and validate a judge."""

from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from sevenlink import api
from sevenlink.cli.command import Arguments, Commands, Outcome
from sevenlink.cli.flags import RUN_HELP, add_table_flags, add_trust, table_flags


def add_signing(command: ArgumentParser) -> None:
    purpose = "sign the labels, samples and validations that are stored, and read only signed ones"
    command.add_argument("--sign-key", metavar="FILE", help=f"{purpose} (default: SEVENLINK_SIGN_KEY)")
    add_trust(command)


def access(arguments: Arguments) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ("store", "sign_key", "trust")}


def register_labels(commands: Commands) -> None:
    labels = commands.group("labels", "have people label a judge's outputs")
    command = labels.add("export", export_labels)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    command.add_argument("--sample", metavar="N", type=int, default=200, help="how many outputs (default: 200)")
    command.add_argument("--out", metavar="FILE", required=True, help="the CSV file to write")
    command.add_argument("--seed", metavar="N", type=int, default=0, help="the seed of the draw (default: 0)")
    overlap = "the share of the sample, from 0 to 1, that is to go to two people (default: 0)"
    command.add_argument("--overlap", metavar="SHARE", type=float, default=0, help=overlap)
    command.add_argument(
        "--by", metavar="NAME", help="who is to label it: outputs that await a second label come first"
    )
    add_signing(command)
    command = labels.add("import", import_labels)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
    command.add_argument("file", metavar="FILE", help="a table with the columns case_id and label, at the least")
    command.add_argument("--run", metavar="RUN", required=True, help=f"the run whose outputs were labelled: {RUN_HELP}")
    command.add_argument("--by", metavar="NAME", help="who gave these labels")
    command.add_argument("--settle", action="store_true", help="these labels settle what people disagree on")
    add_table_flags(command.add_argument)
    add_signing(command)
    command = labels.add("status", status)
    add_signing(command)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")


def status(arguments: Arguments) -> Outcome:
    """show how far the samples are labelled, and where people disagree"""
    from sevenlink.report.text.labels import status_lines

    found = api.label_status(arguments.run, arguments.criterion, **access(arguments))
    return Outcome(found, status_lines(found))


def export_labels(arguments: Arguments) -> Outcome:
    """write a random sample of outputs for people to label, without the judge's verdicts"""
    from sevenlink.report.text.labels import export_lines

    found = api.export_labels(
        arguments.run,
        arguments.criterion,
        Path(arguments.out),
        sample=arguments.sample,
        seed=arguments.seed,
        overlap=arguments.overlap,
        by=arguments.by,
        **access(arguments),
    )
    return Outcome(found, export_lines(found))


def import_labels(arguments: Arguments) -> Outcome:
    """take people's labels into the store: all of the file, or none of it"""
    from sevenlink.report.text.labels import import_lines

    found = api.import_labels(
        arguments.run,
        arguments.criterion,
        Path(arguments.file),
        table_flags(arguments),
        by=arguments.by,
        settles=arguments.settle,
        **access(arguments),
    )
    return Outcome(found, import_lines(found))


def register_judges(commands: Commands) -> None:
    judges = commands.group("judges", "measure a judge against people's labels, and improve it")
    validating, trying = judges.add("validate", validate), judges.add("try", try_rubric)
    for command in (validating, trying):
        add_signing(command)
        command.add_argument("run", metavar="RUN", help=RUN_HELP)
        command.add_argument("--criterion", metavar="NAME", required=True, help="the judge's criterion")
        command.add_argument("--this-run-only", action="store_true", help="leave out labels of other runs' outputs")
    validating.add_argument("--policy", metavar="FILE", help="take the bar and the confidence level from this policy")
    trying.add_argument("--rubric", metavar="FILE", help="an edited rubric, to be tried on the same labels")


def try_rubric(arguments: Arguments) -> Outcome:
    """show each disagreement with people whole, and what an edited rubric fixes and breaks"""
    from sevenlink.report.text.labels import trial_lines
    from sevenlink.report.text.screen import Meter
    from sevenlink.usercode.project import Project

    with Meter() as meter:
        found = api.try_rubric(
            arguments.run,
            arguments.criterion,
            arguments.rubric and Project(Path.cwd()).read(arguments.rubric),
            this_run_only=arguments.this_run_only,
            progress=meter,
            **access(arguments),
        )
    return Outcome(found, trial_lines(found))


def validate(arguments: Arguments) -> Outcome:
    """set a judge against the labels; exit 0 if it is validated, 1 if ruled out, 3 if undecided"""
    from sevenlink.report.text.labels import validation_lines
    from sevenlink.report.text.screen import Meter

    with Meter() as meter:
        found = api.validate_judge(
            arguments.run,
            arguments.criterion,
            policy=arguments.policy,
            this_run_only=arguments.this_run_only,
            progress=meter,
            **access(arguments),
        )
    return Outcome(found, validation_lines(found, arguments.policy), found["exit_code"])
