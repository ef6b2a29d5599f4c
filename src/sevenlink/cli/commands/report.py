"""`sevenlink report`"""

from sevenlink import api
from sevenlink.cli.command import RUN_HELP, Arguments, Commands, Outcome
from sevenlink.report.destinations import Destination


def register(commands: Commands) -> None:
    command = commands.add("report", report)
    command.add_argument("run", metavar="RUN", help=RUN_HELP)
    command.add_argument(
        "--out", metavar="FILE", default="report.html", help="where to write it (default: report.html)"
    )


def report(arguments: Arguments) -> Outcome:
    """write a run's report as one HTML file"""
    run_id, html = api.html_report(arguments.run, store=arguments.store)
    destination = Destination("--out", arguments.out)
    destination.write(html)
    written = {"run_id": run_id, "path": str(destination.path), "bytes": len(html)}
    return Outcome(written, [f"Wrote the report of run {run_id} to {arguments.out}."])
