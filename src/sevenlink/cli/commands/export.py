"""`sevenlink export`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome


def register(commands: Commands) -> None:
    command = commands.add("export", export)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument("--out", metavar="DIR", required=True, help="a new or empty folder")
    command.add_argument("--no-content", action="store_true", help="leave out inputs, outputs, reasons and case ids")


def export(arguments: Arguments) -> Outcome:
    """write a run's evidence as a bag that someone else can verify"""
    from sevenlink.report.retention import export_lines

    exported = api.export(arguments.run, arguments.out, store=arguments.store, content=not arguments.no_content)
    return Outcome(exported, export_lines(exported))
